# The Simons Observatory's large-aperture telescope, for a survey of 40% of the sky. The depths are of white noise alone.
name: so_lat
target_fwhm_arcmin: 2.2
bands:
  - {name: 27, ghz: 27, fwhm_arcmin: 7.4, depth_uk_arcmin: 71, pol_depth_uk_arcmin: 100.41}
  - {name: 39, ghz: 39, fwhm_arcmin: 5.1, depth_uk_arcmin: 36, pol_depth_uk_arcmin: 50.91}
  - {name: 93, ghz: 93, fwhm_arcmin: 2.2, depth_uk_arcmin: 8, pol_depth_uk_arcmin: 11.31}
  - {name: 145, ghz: 145, fwhm_arcmin: 1.4, depth_uk_arcmin: 10, pol_depth_uk_arcmin: 14.14}
  - {name: 225, ghz: 225, fwhm_arcmin: 1.0, depth_uk_arcmin: 22, pol_depth_uk_arcmin: 31.11}
  - {name: 280, ghz: 280, fwhm_arcmin: 0.9, depth_uk_arcmin: 54, pol_depth_uk_arcmin: 76.37}
