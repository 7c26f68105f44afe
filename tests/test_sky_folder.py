import json
import os
import runpy
import shutil
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_surveys import band, chunks, instrument, survey

from cmbnet.cli.main import main
from cmbnet.errors import CmbnetError
from cmbnet.simulation.building import for_testing, with_folder
from cmbnet.simulation.folder import listing
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator, open_skies, prepare_skies
from cmbnet.simulation.survey import Survey
from cmbnet.sky.cmb import fiducial_spectra
from cmbnet.sky.components import Component, Continuum
from cmbnet.sky.settings import Sky

NSIDE, LMAX = 16, 40
BEAMS = {100: 300, 143: 200, 353: 150}
TARGET = 200
THREE = instrument(*(band(ghz, fwhm) for ghz, fwhm in BEAMS.items()))
DUST = {100: 1.0, 143: 2.4, 353: 70.0}


def draw_alm(spectra, rng):
    """(3, alm) of T, E and B."""
    white = rng.normal(size=(3, hp.Alm.getsize(LMAX), 2)) @ [1, 1j] / np.sqrt(2)
    white[:, : LMAX + 1] = white[:, : LMAX + 1].real * np.sqrt(2)
    return np.array([hp.almxfl(alm, np.sqrt(cl)) for alm, cl in zip(white, spectra, strict=True)])


def seen(alm, fwhm_arcmin, nside=NSIDE):
    return hp.alm2map(alm.copy(), nside, fwhm=np.radians(fwhm_arcmin / 60))


def alms_of(index):
    rng = np.random.default_rng(index)
    dust = np.r_[0, 0, 300 * np.arange(2.0, LMAX + 1) ** -2.6] * [[1], [1e-3], [1e-3]]
    return draw_alm(fiducial_spectra(LMAX)[:3], rng), draw_alm(dust, rng)


def write_sky(
    folder,
    index,
    *,
    name="map_{ghz}.fits",
    truth_fwhm=TARGET,
    nside=NSIDE,
    depth=0,
    change=None,
    cards=None,
    rotation=None,
    **options,
):
    """`change` is applied to each (3, pixel) map, and `cards` gives the header's cards for a band or for None."""
    (cmb, dust), rng = alms_of(index), np.random.default_rng(1000 + index)
    cmb, dust = (rotation.rotate_alm(alm) if rotation else alm for alm in (cmb, dust))
    folder.mkdir(parents=True, exist_ok=True)
    sigma = depth / hp.nside2resol(nside, arcmin=True)
    maps = {ghz: seen(cmb + DUST[ghz] * dust, fwhm, nside) for ghz, fwhm in BEAMS.items()}
    maps = {ghz: values + sigma * rng.normal(size=values.shape) for ghz, values in maps.items()}
    for place, (ghz, values) in enumerate({**maps, None: seen(cmb, truth_fwhm, nside)}.items()):
        file = folder / (name.format(ghz=ghz, place=3 - place, index=index) if ghz else "truth.fits")
        header = list((cards(ghz) if cards else {}).items())
        values = change(values) if change else values
        hp.write_map(file, values, **{"column_units": "uK_CMB", "overwrite": True, "extra_header": header, **options})


def write_skies(root, count=4, *, first=0, **options):
    for index in range(first, first + count):
        write_sky(root / f"sky{index}", index, **options)
    return root


def folder_survey(root, *, sky=None, **changes):
    sky = {"kind": "folder", "folder": str(root), **(sky or {})}
    counts = {"train": 1, "val": 1, "test": 2}
    return with_folder(survey(**{"instrument": THREE, "nside": NSIDE, "sky": sky, "skies": counts, **changes}))


def assert_stored_as_made(made, data_dir, *, tolerance=2e-3):
    """The second test sky against healpy's maps of it, in the sky that is kept."""
    skies, kept = open_skies(made, "test", data_dir), made.kept()
    cmb, dust = alms_of(int(made.sky.listing["test"][1].name.removeprefix("sky")))
    rows = slice(1, 3) if made.spin else slice(1)
    expected = [
        [seen(cmb + DUST[ghz] * dust, fwhm)[rows] for ghz, fwhm in BEAMS.items()],
        seen(cmb, TARGET)[rows],
        [seen(cmb, fwhm)[rows] for fwhm in BEAMS.values()],
    ]
    for found, wanted in zip([*map(made.layout().unflatten, skies.read(1)), skies.cmb(1)], expected, strict=True):
        assert np.std((found - wanted)[..., kept]) < tolerance * np.std(wanted)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_skies(tmp_path_factory.mktemp("skies"), 6)


FORMS = {
    "plain": ({}, {}),
    "nested, in K": ({"change": lambda m: 1e-6 * hp.reorder(m, r2n=True), "nest": True, "column_units": "K_CMB"}, {}),
    "ecliptic, finer": ({"nside": 32, "rotation": hp.Rotator(coord="GE")}, {"input_frame": "ecliptic"}),
    "finer": ({"nside": 32}, {}),
    "no unit": ({"change": lambda m: m / 1000, "column_units": None}, {"unit": "mK"}),
    "bands by header": ({"name": "{place}.fits", "cards": lambda ghz: {"FREQ": f"{ghz}"} if ghz else {}}, {}),
    "numbered and zipped": ({"name": "sim{index:04}_0{ghz}GHz.fits.gz"}, {}),
    "unsmoothed truth": ({"truth_fwhm": 0}, {}),
    "beam in the header": ({"truth_fwhm": 120, "cards": lambda ghz: {} if ghz else {"BEAMSIZE": 120}}, {}),
    "beam as an option": ({"truth_fwhm": 260}, {"truth_fwhm_arcmin": 260}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_files_gives_the_same_skies(form, tmp_path):
    written, options = FORMS[form]
    root = write_skies(tmp_path / "in", **written)
    for fields in ("T", "QU"):
        assert_stored_as_made(folder_survey(root, sky=options, fields=fields), tmp_path / "data", tolerance=5e-3)


@pytest.mark.parametrize("blank", [hp.UNSEEN, 0])
def test_a_patch_becomes_the_region_or_the_mask(blank, tmp_path):
    inside = hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))[2] > 0.3
    root = write_skies(tmp_path / "in", change=lambda maps: np.where(inside, maps, blank))
    made = folder_survey(root)
    np.testing.assert_array_equal(made.region.footprint.unpack(), inside)
    assert_stored_as_made(made, tmp_path / "data", tolerance=0.03)
    tested = for_testing(survey(instrument=THREE, nside=NSIDE), sky={"kind": "folder", "folder": str(root)})
    assert tested.region.footprint is None and np.array_equal(tested.kept(), inside)


@pytest.mark.parametrize(("fields", "depth"), [("T", 0), ("T", 30), ("QU", 0), ("QU", 50)])
def test_noise_is_added_only_to_skies_that_have_none(fields, depth, tmp_path):
    made = folder_survey(write_skies(tmp_path / "in", depth=depth), fields=fields)
    noise = open_noise(made, tmp_path)
    sigma = (50 if fields == "QU" else 30) / hp.nside2resol(NSIDE, arcmin=True)
    assert made.sky.noisy == bool(depth)
    assert noise.draw("train", 3).std() == pytest.approx(0 if depth else sigma, rel=0.05)
    assert noise.draw("test", 0, 1).std() == pytest.approx(sigma, rel=0.05)


def test_noise_that_is_asked_for_on_top_of_noise_needs_a_word(tmp_path):
    root = write_skies(tmp_path, depth=30)
    with pytest.raises(CmbnetError, match=r"sky.noisy=false to add it"):
        folder_survey(root, noise={"level": 2})
    assert open_noise(folder_survey(root, noise={"level": 2}, sky={"noisy": False}), tmp_path).draw("val", 0).any()


@given(st.integers(4, 400), st.none() | st.integers(1, 390))
def test_splits_share_no_sky_and_by_default_use_all(count, train):
    skies = [listing.ListedSky(name=f"{i}", truth=f"{i}", files="") for i in range(count)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listing, "list_skies", lambda sky: skies)
        train = train and min(train, count - 3)
        splits = listing.divide(Sky(kind="folder", folder="x"), {"train": train, "val": None, "test": None})
    names = [one.name for part in splits.values() for one in part]
    assert len(set(names)) == len(names) and len(splits["test"]) >= 2 and len(splits["val"]) >= 1
    assert len(splits["train"]) == train if train else len(names) == count


def test_a_test_takes_every_sky_that_training_has_not_seen_even_from_a_copy(plain, tmp_path):
    trained = folder_survey(plain)
    used = {one.name for split in ("train", "val") for one in trained.sky.listing[split]}
    for index in range(6):
        shutil.copytree(plain / f"sky{index}", tmp_path / f"copy-sky{index}")
    tested = for_testing(Survey.parse(trained.plain()), sky={"kind": "folder", "folder": str(tmp_path)})
    assert {one.name[5:] for one in tested.sky.listing["test"]} == {f"sky{index}" for index in range(6)} - used
    assert for_testing(trained) == trained and for_testing(trained, count=3).skies.test == 3
    with pytest.raises(CmbnetError, match="has 4 skies that training has not seen"):
        for_testing(trained, count=5)
    assert for_testing(survey(instrument=THREE, nside=NSIDE), sky=Sky(kind="folder", folder=str(plain))).skies.test == 6


def test_files_are_converted_once_noticed_when_they_change_and_may_then_go(tmp_path):
    root, data = write_skies(tmp_path / "in"), tmp_path / "data"
    made = folder_survey(root)
    first = prepare_skies(made, data)
    times = {path: path.stat().st_mtime_ns for path in data.rglob("c.*")}
    assert [one.path for one in prepare_skies(folder_survey(root), data)] == [one.path for one in first]
    assert times == {path: path.stat().st_mtime_ns for path in data.rglob("c.*")}

    changed = root / made.sky.listing["train"][0].name
    write_sky(changed, 99)
    os.utime(changed / "truth.fits", ns=(1, 1))
    second = prepare_skies(made, data)
    assert [one.path == two.path for one, two in zip(first, second, strict=True)] == [False, True, True]
    np.testing.assert_allclose(
        made.layout().unflatten(second[0].read(0)[1])[0], seen(alms_of(99)[0], TARGET)[0], atol=1e-3
    )

    shutil.rmtree(root)
    assert_stored_as_made(Survey.parse(made.plain()), data)


def test_a_component_is_added_to_the_bands_of_a_folder(plain, tmp_path):
    def flat(nside, stokes, rng):
        return Component("flat", np.full(12 * nside**2, 100.0), Continuum(100))

    without, with_it = (open_skies(folder_survey(plain, sky={"components": c}), "val", tmp_path) for c in ([], [flat]))
    np.testing.assert_array_equal(without.read(0)[1], with_it.read(0)[1])
    assert (with_it.read(0)[0] - without.read(0)[0])[0].mean() == pytest.approx(128.7, rel=2e-3)


def replace_truth(sky, values):
    hp.write_map(sky / "truth.fits", values, column_units="uK_CMB", overwrite=True)


FAULTS = {
    "has no truth.fits": lambda sky, index: (sky / "truth.fits").unlink(),
    "no file for Toy/1's band 143": lambda sky, index: (sky / "map_143.fits").unlink(),
    "for band 100: say which": lambda sky, index: shutil.copy(sky / "map_100.fits", sky / "map_100_hm1.fits"),
    "the same truth.fits": lambda sky, index: write_sky(sky, 0),
    "is not the CMB in the bands": lambda sky, index: replace_truth(sky, seen(alms_of(50 + index)[0], TARGET)),
    r"a beam of about 3\d\d′": lambda sky, index: write_sky(sky, index, truth_fwhm=330),
    "give sky.unit=": lambda sky, index: hp.write_map(sky / "map_143.fits", seen(alms_of(0)[0], 0), overwrite=True),
    "coarser than the 16": lambda sky, index: write_sky(sky, index, nside=8),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_folder_gets_one_line_before_anything_is_stored(message, plain, tmp_path):
    root = shutil.copytree(plain, tmp_path / "in", ignore=shutil.ignore_patterns("sky[45]"))
    for index in range(4):
        FAULTS[message](root / f"sky{index}", index)
    with pytest.raises(CmbnetError, match=message) as error:
        prepare_skies(folder_survey(root), tmp_path / "data")
    assert "\n" not in str(error.value) and not chunks(tmp_path)


def test_a_later_sky_is_checked_like_the_first(tmp_path):
    root = write_skies(tmp_path / "in")
    made = folder_survey(root)
    name = made.sky.listing["train"][0].name
    replace_truth(root / name, seen(alms_of(50)[0], TARGET))
    with pytest.raises(CmbnetError, match=f"{name}: truth.fits is not the CMB"):
        open_skies(made, "train", tmp_path)
    write_sky(root / name, 50, change=lambda maps: np.where(np.arange(3072) < 9, hp.UNSEEN, maps))
    with pytest.raises(CmbnetError, match=f"{name} has no data in 9 pixels"):
        open_skies(made, "train", tmp_path)


def test_too_few_skies_or_none_are_refused(plain, tmp_path):
    with pytest.raises(CmbnetError, match="has 6 skies"):
        folder_survey(plain, skies={"train": 10**9, "val": 1, "test": 2})
    for root, message in ((plain / "sky0", "has no skies"), (tmp_path / "typo", "no such folder")):
        with pytest.raises(CmbnetError, match=message):
            folder_survey(root)
    with pytest.raises(CmbnetError, match="are not simulated"):
        Simulator(folder_survey(plain)).simulate("test", 0)


def test_the_example_is_converted_trained_on_and_evaluated(tmp_path, capsys):
    np.random.seed(0)  # noqa: NPY002  (healpy draws from it)
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/own_simulations.py"))
    example["write_skies"](tmp_path / "my skies", count=7, nside=16)
    example["write_skies"](tmp_path / "others", count=3, nside=32)
    folder = ["sky=folder", f"sky.folder={tmp_path / 'my skies'}"]
    data, quick = f"data_dir={tmp_path / 'data'}", ["baselines=[ilc]", "report=false"]
    main(["simulate", *folder, data])
    assert "Nside 16" in (printed := capsys.readouterr().out) and "4/1/2 skies" in printed and "is added" in printed
    converted = chunks(tmp_path / "data")
    main(["train", *folder, data, *quick, "model.steps=2", "model.batch=2", "trainer=cpu", f"out={tmp_path / 'run'}"])
    assert {name: chunk for name, chunk in chunks(tmp_path / "data").items() if "views" not in name.parts} == converted
    other = ["sky=folder", f"sky.folder={tmp_path / 'others'}"]
    main(["evaluate", f"ckpt={tmp_path / 'run'}", *other, data, *quick, "paired_skies=2", f"out={tmp_path / 'test'}"])
    for out, count in (("run", 2), ("test", 3)):
        metrics = json.loads((tmp_path / out / "metrics.json").read_bytes())
        assert metrics["skies"] == count and metrics["rms_uk"] < 15
        assert metrics["checks"]["transfer"]["value"] < 2
