"""Small instruments and surveys for the tests of simulated skies."""

from cmbnet.instrument.bands import Band, Instrument
from cmbnet.simulation.survey import Survey


def band(ghz, fwhm_arcmin=0, **more):
    return Band(name=f"{ghz}", ghz=ghz, fwhm_arcmin=fwhm_arcmin, depth_uk_arcmin=30, pol_depth_uk_arcmin=50, **more)


def instrument(*bands, **more):
    return Instrument(**{"name": "Toy/1", "bands": bands, "target_fwhm_arcmin": 200, **more})


TOY = instrument(band(30, 400), band(100, 300), band(143, 200), band(353, 150), default_bands=("100", "143", "353"))


def survey(**changes):
    return Survey.parse({"instrument": TOY, "nside": 8, "skies": {"train": 3, "val": 1, "test": 2}, **changes})


def chunks(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("c.*")}
