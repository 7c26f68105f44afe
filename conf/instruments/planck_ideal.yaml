# Planck with Gaussian beams and single frequencies.
# The depths at 545 and 857 GHz and the 1/f terms are fits to the FFP10 noise simulations.
name: planck_ideal
target_fwhm_arcmin: 7.27
default_bands: [100, 143, 217, 353]
bands:
  - {name: 30, ghz: 30, fwhm_arcmin: 32.29, depth_uk_arcmin: 150, pol_depth_uk_arcmin: 210}
  - {name: 44, ghz: 44, fwhm_arcmin: 27.94, depth_uk_arcmin: 162, pol_depth_uk_arcmin: 240}
  - {name: 70, ghz: 70, fwhm_arcmin: 13.08, depth_uk_arcmin: 210, pol_depth_uk_arcmin: 300}
  - {name: 100, ghz: 100, fwhm_arcmin: 9.66, depth_uk_arcmin: 77.4, pol_depth_uk_arcmin: 118,
     ell_knee: 24, alpha: 1.47, mjy_sr_per_k: 244.1}
  - {name: 143, ghz: 143, fwhm_arcmin: 7.27, depth_uk_arcmin: 33, pol_depth_uk_arcmin: 70.2,
     ell_knee: 62, alpha: 1.36, mjy_sr_per_k: 371.74}
  - {name: 217, ghz: 217, fwhm_arcmin: 5.01, depth_uk_arcmin: 46.8, pol_depth_uk_arcmin: 105,
     ell_knee: 91, alpha: 1.53, mjy_sr_per_k: 483.69}
  - {name: 353, ghz: 353, fwhm_arcmin: 4.86, depth_uk_arcmin: 153.6, pol_depth_uk_arcmin: 439,
     ell_knee: 208, alpha: 2.03, mjy_sr_per_k: 287.45}
  - {name: 545, ghz: 545, fwhm_arcmin: 4.67, depth_uk_arcmin: 960, mjy_sr_per_k: 58.04}
  - {name: 857, ghz: 857, fwhm_arcmin: 4.22, depth_uk_arcmin: 25500, mjy_sr_per_k: 2.27}
