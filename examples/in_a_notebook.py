"""Clean maps and look at the result: python in_a_notebook.py 'planck/band_*.fits'."""

import sys

import cmbnet

# The maps may also be a list of files or a (band, pixel) array, and the instrument a YAML file or a dict.
result = cmbnet.clean(sys.argv[1], instrument="planck")
print(result, f"has an rms of {result.summary()['rms_uk']:.0f} µK")
result.plot().savefig("cmb.png")  # in a notebook, end a cell with `result`
result.write("cmb.fits")
