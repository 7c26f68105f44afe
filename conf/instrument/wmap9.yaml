# WMAP's nine-year band maps in their version smoothed to 1°. The depths are approximate, and apply before that smoothing.
name: wmap9
target_fwhm_arcmin: 60
smoothed_fwhm_arcmin: 60
bands:
  - {name: K, ghz: 22.8, fwhm_arcmin: 52.8, depth_uk_arcmin: 330}
  - {name: Ka, ghz: 33, fwhm_arcmin: 39.6, depth_uk_arcmin: 340}
  - {name: Q, ghz: 40.7, fwhm_arcmin: 30.6, depth_uk_arcmin: 350}
  - {name: V, ghz: 60.7, fwhm_arcmin: 21.0, depth_uk_arcmin: 510}
  - {name: W, ghz: 93.3, fwhm_arcmin: 13.2, depth_uk_arcmin: 750}
