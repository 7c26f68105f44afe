"""Saved weights, on other maps and on folders of simulations."""

import json

import healpy as hp
import numpy as np
import pytest
import yaml
from many_components import DESCRIBED, INSTRUMENT, SPECTRA, alone, noise, sky, write_bands

import cmbnet
from cmbnet.cli.main import main
from cmbnet.errors import CmbnetError
from cmbnet.prediction.weights import read_weights

GAINS = np.float32([1, 1, 1.02, 1, 0.98, 1, 1])[:, None, None]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    (folder / "seven.yaml").write_text(yaml.safe_dump(DESCRIBED))
    options = [f"instrument={folder}/seven.yaml", f"maps={write_bands(folder, sky())}", "mask=galactic"]
    main(["predict", *options, "method=nilc", "report=false", f"out={folder}/out"])
    return folder / "out"


@pytest.mark.parametrize(
    "options",
    [{"method": "nilc", "fields": "TQU"}, {"component": "y"}, {"component": "dust"}, {"component": "foregrounds"}],
    ids=str,
)
def test_the_parts_add_up_to_the_whole(options, tmp_path):
    whole = cmbnet.clean(GAINS * sky(), INSTRUMENT, mask="galactic", **options)
    assert whole.calibration.correction is not None
    whole.weights.write(tmp_path / "weights.npz")
    parts = (alone("cmb"), sum(map(alone, list(SPECTRA)[1:])), noise())
    total = sum(cmbnet.clean(GAINS * part, weights=tmp_path).map for part in parts)
    assert (np.abs(total - whole.map).max(axis=-1) < 2e-4 * whole.map.std(axis=-1)).all()


@pytest.mark.parametrize("maps", ["{}", "{}/*/noise_*.fits", "[{}]"])
def test_a_folder_of_simulations_goes_through_in_one_command(fitted, tmp_path, maps):
    for number in range(3):
        write_bands(tmp_path / f"sims/mc{number}", noise(number), "noise")
    globs = ",".join(f"{tmp_path}/sims/*/noise_{int(name):03}.fits" for name in INSTRUMENT.names)
    given = maps.format(globs if maps.startswith("[") else tmp_path / "sims")
    main(["predict", f"weights={fitted}", f"maps={given}", f"report={maps == '{}'}", f"out={tmp_path}/out"])
    each = np.array([hp.read_map(tmp_path / f"out/skies/mc{number}/cmb.fits") for number in range(3)])
    expected = cmbnet.clean(noise(2), weights=fitted)
    np.testing.assert_allclose(each[2, expected.kept], expected.cmb[0, expected.kept], atol=1e-5)
    mean, scatter = hp.read_map(tmp_path / "out/cmb.fits", field=None)[:, expected.kept]
    np.testing.assert_allclose(mean, each[:, expected.kept].mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(scatter, each[:, expected.kept].std(axis=0, ddof=1), atol=1e-5)
    assert list(json.loads((tmp_path / "out/metrics.json").read_text())["skies"]) == ["mc0", "mc1", "mc2"]


def test_the_same_maps_give_the_same_result_and_the_weights_are_never_replaced(fitted, tmp_path):
    options = ["predict", f"weights={fitted}", f"maps={fitted.parent}/band_*.fits", "report=false"]
    main([*options, f"out={tmp_path}"])
    np.testing.assert_allclose(*(hp.read_map(each / "cmb.fits") for each in (tmp_path, fitted)), atol=2e-3)
    with pytest.raises(SystemExit, match="is an input"):
        main([*options, f"out={fitted}"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "hilc"}, "leave method= out"),
        ({"deproject": ["tsz"]}, "leave deproject= out"),
        ({"nside": 16}, "fitted for nside=32"),
        ({"fields": "QU"}, "fitted for fields=T"),
        ({"instrument": "planck"}, "another instrument"),
        ({"maps": noise()[:3]}, "aren't HEALPix maps of the bands"),
        ({"maps": noise()[..., : 12 * 16**2]}, "coarser than the 32"),
        ({"weights": "absent"}, "no such file"),
    ],
)
def test_what_contradicts_the_weights_is_refused(fitted, options, message):
    with pytest.raises(CmbnetError, match=message):
        cmbnet.clean(**{"maps": noise(), "weights": fitted} | options)


def test_a_file_that_is_damaged_newer_or_names_other_code_is_refused(fitted, tmp_path):
    path = tmp_path / "weights.npz"
    with np.load(fitted / "weights.npz") as file:
        arrays = dict(file)
    for old, new, message in (
        (b'version": 1', b'version": 2', "upgrade cmbnet"),
        (b'"needlet"', b'"os:getcwd"', "damaged"),
    ):
        np.savez(path, **arrays | {"record": np.frombuffer(arrays["record"].tobytes().replace(old, new), np.uint8)})
        with pytest.raises(CmbnetError, match=message):
            read_weights(path)
    for content in ((fitted / "weights.npz").read_bytes()[:-500], b"", b"text"):
        path.write_bytes(content)
        with pytest.raises(CmbnetError, match="damaged"):
            read_weights(path)
