# The Simons Observatory's small-aperture telescopes, for a survey of 10% of the sky.
# The 1/f terms are those of Q and U. The atmosphere's much larger noise in T is not described.
name: so_sat
target_fwhm_arcmin: 30
bands:
  - {name: 27, ghz: 27, fwhm_arcmin: 91, depth_uk_arcmin: 35, pol_depth_uk_arcmin: 49.5, ell_knee: 15, alpha: 2.4}
  - {name: 39, ghz: 39, fwhm_arcmin: 63, depth_uk_arcmin: 21, pol_depth_uk_arcmin: 29.7, ell_knee: 15, alpha: 2.4}
  - {name: 93, ghz: 93, fwhm_arcmin: 30, depth_uk_arcmin: 2.6, pol_depth_uk_arcmin: 3.68, ell_knee: 25, alpha: 2.5}
  - {name: 145, ghz: 145, fwhm_arcmin: 17, depth_uk_arcmin: 3.3, pol_depth_uk_arcmin: 4.67, ell_knee: 25, alpha: 3}
  - {name: 225, ghz: 225, fwhm_arcmin: 11, depth_uk_arcmin: 6.3, pol_depth_uk_arcmin: 8.91, ell_knee: 35, alpha: 3}
  - {name: 280, ghz: 280, fwhm_arcmin: 9, depth_uk_arcmin: 16, pol_depth_uk_arcmin: 22.63, ell_knee: 40, alpha: 3}
