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
