"""Maps on the sphere: transforms, beams, layouts, masks, spectra and FITS files."""
