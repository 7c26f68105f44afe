# The CMB-S4 bands of Wang et al. 2022. Their depths are used for Q and U; those in T are lower by √2.
name: cmbs4
target_fwhm_arcmin: 10.7
bands:
  - {name: 85, ghz: 85, fwhm_arcmin: 27.0, depth_uk_arcmin: 1.13, pol_depth_uk_arcmin: 1.6}
  - {name: 95, ghz: 95, fwhm_arcmin: 24.2, depth_uk_arcmin: 0.92, pol_depth_uk_arcmin: 1.3}
  - {name: 145, ghz: 145, fwhm_arcmin: 15.9, depth_uk_arcmin: 1.41, pol_depth_uk_arcmin: 2.0}
  - {name: 155, ghz: 155, fwhm_arcmin: 14.8, depth_uk_arcmin: 1.41, pol_depth_uk_arcmin: 2.0}
  - {name: 220, ghz: 220, fwhm_arcmin: 10.7, depth_uk_arcmin: 3.68, pol_depth_uk_arcmin: 5.2}
  - {name: 270, ghz: 270, fwhm_arcmin: 8.5, depth_uk_arcmin: 5.02, pol_depth_uk_arcmin: 7.1}
