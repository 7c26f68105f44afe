"""Cleaning observed maps, and describing the result.

planck = load_instrument("planck")
maps = read_observations(files, planck).maps
prediction = predict(maps, method="nilc", instrument=planck)  # or predict(maps, model=load_model(run))
prediction.write(Path("cmb.fits"))
"""

from cmbnet.prediction.cleaning import Prediction, predict
from cmbnet.prediction.comparison import Comparison, compare
from cmbnet.prediction.power import Spectra, spectra

__all__ = ["Comparison", "Prediction", "Spectra", "compare", "predict", "spectra"]
