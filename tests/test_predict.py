import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import healpy as hp
import numpy as np
import pytest
import yaml
from astropy.io import fits

from cmbnet.cleaners.protocol import Cleaned
from cmbnet.cli.main import main
from cmbnet.errors import CmbnetError
from cmbnet.inference import Model
from cmbnet.instrument.files import load_instrument
from cmbnet.prediction import Prediction, compare, predict, spectra
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.beams import pixel_window
from cmbnet.sphere.fits import SkyMap, read_map
from cmbnet.sphere.masks import galactic_mask

made = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("stand_ins.py"))))
NSIDE, TARGET = 32, 150
FWHM, DUST = {100: 180, 143: 150, 217: 120}, {100: 1, 143: 3, 217: 10}
CMB = made.cmb_alm(2 * NSIDE)
TRUTH = made.observe(CMB, NSIDE, TARGET)
ALL = np.ones(12 * NSIDE**2, bool)


def band_maps(*, noise_uk=0.05, seed=0):
    """(band, IQU, pixel)."""
    # Dust on the largest scales would correlate with the CMB by chance, which an ILC mistakes for signal.
    dust = np.stack([hp.almxfl(part, np.arange(2 * NSIDE + 1) > 20) for part in made.cmb_alm(2 * NSIDE, seed=9)])
    maps = np.stack([made.observe(CMB + DUST[ghz] * dust, NSIDE, fwhm) for ghz, fwhm in FWHM.items()])
    return (maps + noise_uk * np.random.default_rng(seed).standard_normal(maps.shape)).astype(np.float32)


MAPS = band_maps()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps") / "my é=maps"
    folder.mkdir()
    depth = {"depth_uk_arcmin": 5.5, "pol_depth_uk_arcmin": 5.5}
    bands = [{"ghz": ghz, "fwhm_arcmin": fwhm, **depth} for ghz, fwhm in FWHM.items()]
    (folder / "toy.yaml").write_text(yaml.safe_dump({"name": "<b>$toy", "bands": bands, "target_fwhm_arcmin": TARGET}))
    for ghz, iqu in zip(FWHM, MAPS, strict=True):
        made.write_planck(folder / f"{ghz}.fits", iqu, ghz)
    hp.write_map(folder / "truth.fits", TRUTH * 1e-3, dtype=np.float32)
    return folder


@pytest.fixture(scope="module")
def toy(folder):
    return load_instrument(folder / "toy.yaml")


def command(folder, out, *options, method="hilc"):
    maps = ",".join(str(folder / f"{ghz}.fits") for ghz in FWHM)
    main(["predict", f"method={method}", f"instrument={folder}/toy.yaml", f"maps=[{maps}]", f"out={out}", *options])
    return json.loads((out / "metrics.json").read_text())


def untrained(instrument, kind, fields="T"):
    from cmbnet.cleaners.networks import build_network
    from cmbnet.nets.settings import HybridSettings, UNetSettings

    settings = UNetSettings(channels=(4,), encoder_kernels=(4,), decoder_kernels=(4,), mixed_precision=False)
    if kind == "hybrid":
        settings = HybridSettings(channels=(8, 8), mixed_precision=False)
    survey = Survey(instrument=instrument, nside=NSIDE, fields=fields, skies={"train": 1, "val": 1, "test": 2})
    network = build_network(settings, survey).eval()
    return Model(kind, survey, {"sha256": "0" * 64, "step": 0}, network)


def test_the_command_writes_a_map_metrics_and_a_report(folder, tmp_path):
    options = (f"reference={folder}/truth.fits", "reference_unit=mK", "mask=galactic", "pixel_window=false")
    metrics = command(folder, tmp_path, *options)
    cmb, header = hp.read_map(tmp_path / "cmb.fits", h=True)
    header, kept = dict(header), galactic_mask(NSIDE)
    assert [header[key] for key in ("TUNIT1", "ORDERING", "COORDSYS", "BEAMSIZE", "PIXWIN", "METHOD")] == [
        "uK_CMB", "RING", "G", TARGET, False, "hilc",
    ]  # fmt: skip
    assert np.array_equal(hp.mask_bad(cmb), ~kept)
    residual = hp.remove_dipole(np.where(kept, cmb - TRUTH[0], hp.UNSEEN))[kept]
    assert residual.std() < 0.1 * TRUTH[0].std()
    assert metrics["reference"]["rms_uk"]["all"] == pytest.approx(residual.std(), rel=1e-3)
    for curve in metrics["reference"]["spectra"]["dl_uk2"]["reference"], metrics["spectra"]["dl_uk2"]["auto"]:
        assert np.mean(curve["TT"][1:6]) == pytest.approx(1000, rel=0.07)
    assert read_map(tmp_path / "cmb.fits").fwhm_arcmin == TARGET
    page = (tmp_path / "report.html").read_text()
    assert page.count("data:image/png") == 8 and "&lt;b&gt;$toy" in page and "<b>$toy" not in page


def test_a_network_is_scored_beside_an_ilc(folder, toy, tmp_path, monkeypatch):
    monkeypatch.setattr("cmbnet.prediction.choosing.load_model", lambda path, network: untrained(toy, "hybrid", "U"))
    options = ("ckpt=run", f"reference={folder}/truth.fits", "reference_unit=mK", "baselines=[hilc]")
    metrics = command(folder, tmp_path, *options, method="null")
    u, header = hp.read_map(tmp_path / "cmb.fits", h=True)
    assert [dict(header)[key] for key in ("TTYPE1", "TTYPE2", "CKPT", "CKPTSTEP")] == ["U_STOKES", "U_SIGMA", "run", 0]
    assert metrics["reference"]["rms_uk"]["all"] == pytest.approx(np.std(u - TRUTH[2]), rel=1e-3)
    assert metrics["baselines"]["hilc"]["rms_uk"]["all"] < 0.25 * TRUTH[2].std() and metrics["spectra"] is None
    for option, message in (("nside=16", "trained for nside=32"), ("instrument=cmbs4", "another instrument")):
        with pytest.raises(SystemExit, match=message):
            command(folder, tmp_path, *options, option, method="null")


def test_polarization_from_halves_alone(folder, tmp_path):
    halves = []
    for half in (1, 2):
        maps = zip(FWHM, band_maps(seed=half), strict=True)
        halves.append(",".join(str(made.write_planck(tmp_path / f"{half}_{ghz}.fits", m, ghz)) for ghz, m in maps))
    options = ("fields=QU", "maps=[]", f"halves=[[{halves[0]}],[{halves[1]}]]", "pixel_window=false")
    found = command(folder, tmp_path / "out", *options)["spectra"]
    curves, ell = found["dl_uk2"], np.array(found["ell"][10:55])
    # With next to no noise, the error is the cosmic variance of the whole sky.
    errors = np.array(found["error_uk2"]["nulled_cross"]["EE"][10:55])
    assert np.mean(errors / np.sqrt(2 / (2 * ell + 1))) == pytest.approx(10, rel=0.1)
    assert found["theory_dl_uk2"]["EE"][0] == pytest.approx(0.031, rel=0.02)
    for cross in (curves["cross"], curves["nulled_cross"]):
        assert np.mean(cross["EE"][10:55]) == pytest.approx(10, rel=0.1)
        assert np.mean(cross["BB"][10:55]) == pytest.approx(2.5, rel=0.1)
    assert np.std(hp.read_map(tmp_path / "out/cmb.fits", field=(0, 1)) - TRUTH[1:]) < 0.25 * TRUTH[1:].std()


def test_the_cross_spectrum_has_no_noise_bias(toy):
    halves = [band_maps(noise_uk=40, seed=seed)[:, 0] for seed in (1, 2)]
    halves[0][1, 500] = np.nan
    maps = np.mean([band_maps(noise_uk=40, seed=seed)[:, 0] for seed in (1, 2)], axis=0)
    powers = spectra(predict(maps, method="ilc", instrument=toy, halves=halves, pixel_window=False))
    high = (powers.ell > 35) & (powers.ell < 60)
    auto, cross, noise = (powers.curves[name][0, high].mean() for name in ("auto", "cross", "noise"))
    assert auto > 1.5 * cross and cross == pytest.approx(1000, rel=0.15)
    assert auto - noise == pytest.approx(cross, rel=0.01)
    pulls = (powers.curves["cross"] - 1000)[0, 8:60] / powers.errors["cross"][0, 8:60]
    assert pulls.std() == pytest.approx(1, abs=0.25)


def test_spectra_undo_the_pixel_window(toy):
    plain, averaged = (
        spectra(predict(MAPS[:, 0], method="ilc", instrument=toy, pixel_window=w)) for w in (False, True)
    )
    window = pixel_window(NSIDE, 95)[np.round(plain.ell).astype(int)]
    np.testing.assert_allclose(averaged.curves["auto"] * window**2, plain.curves["auto"], rtol=1e-4)


@pytest.mark.parametrize("how", ["ilc", "hilc", "nilc", "unet", "hybrid"])
def test_zero_levels_and_bad_pixels(toy, how, tmp_path):
    options = {"model": untrained(toy, how)} if how in ("unet", "hybrid") else {"method": how, "instrument": toy}
    clean = predict(MAPS[:, 0], **options)
    shifted = predict(MAPS[:, 0] + np.array([[3e3], [-800], [2e4]]), **options)
    assert np.abs(shifted.cmb - clean.cmb).max() < 2e-3 * clean.cmb.std()

    spoilt, bad = MAPS[:, 0].copy(), [700, 9000]
    spoilt[0, bad[0]], spoilt[2, bad[1]] = hp.UNSEEN, np.nan
    prediction = predict(list(spoilt), **options)
    assert np.flatnonzero(~prediction.kept).tolist() == bad
    far = ALL.copy()
    for pixel in bad:
        far[hp.query_disc(NSIDE, hp.pix2vec(NSIDE, pixel), np.radians(12))] = False
    assert np.std((prediction.cmb - clean.cmb)[0, far]) < 0.01 * clean.cmb.std()

    prediction.write(tmp_path / "cmb.fits")
    columns = ["I_STOKES", "I_SIGMA", "OUTSIDE"] if how == "hybrid" else ["I_STOKES"]
    assert fits.getdata(tmp_path / "cmb.fits").names == columns
    assert (prediction.summary()["outside_training"] is None) == (how != "hybrid")


@pytest.mark.parametrize(("nside", "fwhm", "window"), [(64, 60, False), (16, 600, False), (32, 300, True)])
def test_a_reference_at_another_resolution(toy, nside, fwhm, window):
    alm = np.stack([hp.almxfl(part, pixel_window(nside, 2 * NSIDE) ** window) for part in CMB])
    values = made.observe(alm, nside, fwhm)[:1].astype(np.float32) + 500
    prediction = Prediction(Cleaned(TRUTH[:1].astype(np.float32), ALL), "T", "truth", toy, pixel_window=False)
    comparison = compare(prediction, SkyMap(values, np.ones(values.size, bool), fwhm, window))
    assert (comparison.kept.size, comparison.fwhm_arcmin) == (12 * min(nside, NSIDE) ** 2, max(fwhm, TARGET))
    assert comparison.rms_uk["all"] < 0.005 * TRUTH[0].std()
    assert comparison.spectra.curves["reference"][0, 8:25].mean() == pytest.approx(1000, rel=0.15)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("network=my.Net", "needs ckpt="),
        ("ckpt=run", "either ckpt="),
        ("method=smica", "'ilc', 'hilc' or 'nilc'"),
        ("instrument=null", "needs instrument="),
        ("bands=[100,143]", "has 3 files"),
        ("bands=[143,100,217]", "in the order 100,143,217"),
        ("nside=64", "coarser than the 64"),
        ("nside=16384", "power of two from 8 to 8192"),
        ("unit=uK", "can't be in uK"),
        ("unit=[K,K]", "2 entries for 3 maps"),
        ("halves=[a.fits,b.fits]", "two lists of maps"),
        ("mask=absent.fits", "absent.fits: no such file"),
        ("reference={}/truth.fits", "no unit.*reference_unit="),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(folder, tmp_path, option, message):
    with pytest.raises(SystemExit, match=message) as caught:
        command(folder, tmp_path / "out", option.format(folder))
    assert "\n" not in str(caught.value) and not (tmp_path / "out").exists()


def test_inputs_and_other_results_are_never_replaced(folder, tmp_path):
    (tmp_path / "metrics.json").write_text('{"mse": 1}')
    with pytest.raises(SystemExit, match="not from cmbnet predict"):
        command(folder, tmp_path)
    (tmp_path / "metrics.json").write_text('{"command": "predict"}')
    (tmp_path / "cmb.fits").write_bytes((folder / "truth.fits").read_bytes())
    with pytest.raises(SystemExit, match="is an input"):
        command(folder, tmp_path, f"reference={tmp_path}/cmb.fits")
    assert (tmp_path / "cmb.fits").read_bytes() == (folder / "truth.fits").read_bytes()


def test_a_patch_too_small_for_spectra_is_still_cleaned(toy):
    prediction = predict(MAPS[:, 1:], method="ilc", instrument=toy, mask=np.arange(ALL.size) < 24)
    assert prediction.kept.sum() == 24 and spectra(prediction) is None


def test_bad_arrays(toy):
    for maps, options, message in (
        (MAPS[:2, 0], {}, "aren't HEALPix maps of the bands 100, 143, 217"),
        (MAPS[:, [0, 1, 2, 0]], {}, r"has shape \(4, 12288\)"),
        ([MAPS[0, 0], MAPS[1, 0], MAPS[2, 1:]], {}, "differ in shape"),
        (MAPS[:, 0, :1000], {}, "aren't HEALPix maps"),
        (MAPS[:, 0], {"mask": ~ALL}, "empty mask"),
        (MAPS[:, 0], {"mask": ALL[:1000]}, "mask has shape"),
        (MAPS[:, 0], {"halves": [MAPS[:, 0]]}, "two sets"),
    ):
        with pytest.raises(CmbnetError, match=message):
            predict(maps, method="ilc", instrument=toy, **options)


def test_real_wmap_against_smica(sky_data, tmp_path):
    maps = ",".join(str(sky_data / f"wmap9/wmap_band_smth_imap_r7_9yr_{b}_v5.fits") for b in ("K", "Ka", "Q", "V", "W"))
    reference = [f"reference={sky_data}/planck/map_smica_nside_128.fits", "reference_unit=uK"]
    mask = f"analysis_mask={sky_data}/masks/com_mask_cutoff_0.9_nside_128.fits"
    main(["predict", "method=nilc", "instrument=wmap9", f"maps=[{maps}]", *reference, mask, f"out={tmp_path}"])
    scores = json.loads((tmp_path / "metrics.json").read_text())["reference"]
    assert scores["rms_uk"]["mask"] < 5.6
    peak = np.interp(220, scores["spectra"]["ell"], scores["spectra"]["dl_uk2"]["reference"]["TT"])
    assert peak == pytest.approx(5730, rel=0.05)  # the first acoustic peak
