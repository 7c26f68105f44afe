# LiteBIRD (PTEP 2023, 042F01), with one band for each frequency. Depths in T are those in Q and U over √2.
name: litebird
target_fwhm_arcmin: 70.5
bands:
  - {name: 40, ghz: 40, fwhm_arcmin: 70.5, depth_uk_arcmin: 26.46, pol_depth_uk_arcmin: 37.42}
  - {name: 50, ghz: 50, fwhm_arcmin: 58.5, depth_uk_arcmin: 23.66, pol_depth_uk_arcmin: 33.46}
  - {name: 60, ghz: 60, fwhm_arcmin: 51.1, depth_uk_arcmin: 15.07, pol_depth_uk_arcmin: 21.31}
  - {name: 68, ghz: 68, fwhm_arcmin: 41.6, depth_uk_arcmin: 11.93, pol_depth_uk_arcmin: 16.87}
  - {name: 78, ghz: 78, fwhm_arcmin: 36.9, depth_uk_arcmin: 8.53, pol_depth_uk_arcmin: 12.07}
  - {name: 89, ghz: 89, fwhm_arcmin: 33.0, depth_uk_arcmin: 7.99, pol_depth_uk_arcmin: 11.3}
  - {name: 100, ghz: 100, fwhm_arcmin: 37.8, depth_uk_arcmin: 4.64, pol_depth_uk_arcmin: 6.56}
  - {name: 119, ghz: 119, fwhm_arcmin: 33.6, depth_uk_arcmin: 3.24, pol_depth_uk_arcmin: 4.58}
  - {name: 140, ghz: 140, fwhm_arcmin: 30.8, depth_uk_arcmin: 3.39, pol_depth_uk_arcmin: 4.79}
  - {name: 166, ghz: 166, fwhm_arcmin: 28.9, depth_uk_arcmin: 3.94, pol_depth_uk_arcmin: 5.57}
  - {name: 195, ghz: 195, fwhm_arcmin: 28.0, depth_uk_arcmin: 4.14, pol_depth_uk_arcmin: 5.85}
  - {name: 235, ghz: 235, fwhm_arcmin: 24.7, depth_uk_arcmin: 7.63, pol_depth_uk_arcmin: 10.79}
  - {name: 280, ghz: 280, fwhm_arcmin: 22.5, depth_uk_arcmin: 9.76, pol_depth_uk_arcmin: 13.8}
  - {name: 337, ghz: 337, fwhm_arcmin: 20.9, depth_uk_arcmin: 15.52, pol_depth_uk_arcmin: 21.95}
  - {name: 402, ghz: 402, fwhm_arcmin: 17.9, depth_uk_arcmin: 33.55, pol_depth_uk_arcmin: 47.45}
