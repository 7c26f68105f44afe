import os
from pathlib import Path

import pytest
from astropy.utils.data import conf
from hypothesis import settings

conf.allow_internet = False
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def sky_data():
    """The folder of public WMAP, Planck and PySM data."""
    if not os.environ.get("CMBNET_SKY_DATA"):
        pytest.skip("CMBNET_SKY_DATA doesn't name a folder of real sky data")
    return Path(os.environ["CMBNET_SKY_DATA"]).resolve()


@pytest.fixture(scope="session")
def compose():
    """The run that `cmbnet train` makes of some overrides."""
    from cmbnet.cli.launch import compose_run

    return lambda *overrides: compose_run(list(overrides))


@pytest.fixture(scope="session")
def tiny(compose):
    """Like `compose`, for a run that takes a second."""
    sizes = "nside=16 skies.train=4 skies.val=2 skies.test=2 model.steps=6 model.batch=2 trainer.validations=2"
    return lambda *overrides: compose("trainer=cpu", *sizes.split(), *overrides)


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="session")
def trained(tiny, data_dir, tmp_path_factory):
    """The folder of a briefly trained hybrid."""
    from cmbnet.training.fit import train

    out = tmp_path_factory.mktemp("run")
    train(tiny("model.steps=150", "model.batch=8", "skies.train=16"), out, data_dir=data_dir)
    return out
