# WMAP's nine-year band maps in their version smoothed to 1°.
# The depths apply before that smoothing. They are approximate: σ0 (1.43, 1.47, 2.19, 3.13 and 6.54 mK) over the square
# root of the number of samples that nine years put in a pixel, with 20% more variance for uneven coverage.
name: wmap9
target_fwhm_arcmin: 60
smoothed_fwhm_arcmin: 60
bands:
  - {name: K, ghz: 22.8, fwhm_arcmin: 52.8, depth_uk_arcmin: 290}
  - {name: Ka, ghz: 33, fwhm_arcmin: 39.6, depth_uk_arcmin: 295}
  - {name: Q, ghz: 40.7, fwhm_arcmin: 30.6, depth_uk_arcmin: 280}
  - {name: V, ghz: 60.7, fwhm_arcmin: 21.0, depth_uk_arcmin: 345}
  - {name: W, ghz: 93.3, fwhm_arcmin: 13.2, depth_uk_arcmin: 415}
