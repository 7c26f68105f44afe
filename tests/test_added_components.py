import importlib
import json
import pickle
import sys
from functools import partial
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from astropy import units
from toy_surveys import TOY, survey

from cmbnet.cli.main import main
from cmbnet.errors import CmbnetError
from cmbnet.simulation.building import for_testing, load_sky
from cmbnet.simulation.skies import Simulator, open_skies
from cmbnet.simulation.survey import Survey
from cmbnet.sky.components import Component, Continuum
from cmbnet.sky.settings import Sky

EXAMPLES = Path(__file__).parents[1] / "examples"
MODULE = """
import numpy as np
import {name}_helper as helper
from cmbnet.sky.components import Component, Continuum

GHZ = 30

class Glow:
    def __init__(self, level=1.0, file=None):
        self.level, self.file = level, file

    def __call__(self, nside, stokes, rng):
        return Component("glow", self.level * helper.flat(nside), Continuum(GHZ, -2.0))

def unrelated():
    return 1
"""
HELPER = "import numpy as np\ndef flat(nside):\n    return np.ones(12 * nside**2)\n"


def dipole(nside, stokes, rng, *, index=-2.0):
    x = hp.pix2vec(nside, np.arange(12 * nside**2))[0]
    return Component("dipole", np.tile(x, (len(stokes), 1)), Continuum(30, index))


def noisy(nside, stokes, rng):
    return Component("noisy", rng.normal(size=12 * nside**2), Continuum(30))


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    """Writes and rewrites `glow.py` and a module that it imports, as a user who edits them between commands."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("glow", "glow_helper"):
            sys.modules.pop(name, None)

    def write(old="\0", new=""):
        (tmp_path / "glow.py").write_text(MODULE.format(name="glow").replace(old, new))
        (tmp_path / "glow_helper.py").write_text(HELPER.replace(old, new))
        forget()
        importlib.invalidate_caches()

    write()
    yield write
    forget()


def glowing(**arguments):
    return survey(sky=load_sky({"components": [{"_target_": "glow.Glow", **arguments}]}))


@pytest.mark.parametrize("sky", [Sky(instrument_errors=False), Sky(kind="fixed")], ids=lambda sky: sky.kind)
def test_a_component_adds_its_emission_through_each_beam_and_changes_nothing_else(sky):
    plain, added = (Simulator(survey(nside=16, sky=sky.replace(components=more))) for more in ([], [dipole]))
    (before, target), (after, same_target) = plain.simulate("val", 0), added.simulate("val", 0)
    np.testing.assert_array_equal(target, same_target)
    x = hp.pix2vec(16, np.arange(3072))[0]
    for found, observed in zip(after - before, TOY.select().bands, strict=True):
        ghz = observed.ghz * units.GHz
        jy_sr = ((observed.ghz / 30) ** -2 * units.uK).to("Jy/sr", units.brightness_temperature(ghz))
        uk_cmb = jy_sr.to_value("uK", units.thermodynamic_temperature(ghz))
        beam = hp.gauss_beam(np.radians(observed.fwhm_arcmin / 60), 1)[1]
        assert np.polyfit(x, found[0], 1)[0] == pytest.approx(uk_cmb * beam, rel=2e-3)


def test_each_sky_and_each_component_has_its_own_repeatable_draws():
    simulator = Simulator(survey(sky=Sky(components=[noisy, noisy])))
    skies = [("train", 0), ("train", 0), ("train", 1), ("test", 0)]
    draws = [part.amplitude.sum() for sky in skies for part in simulator.galaxy(*sky)[-2:]]
    assert draws[:2] == draws[2:4] and len(set(draws)) == 6


def test_a_store_is_named_by_a_components_arguments_files_and_code(user_module, tmp_path):
    def folder(**arguments):
        return open_skies(glowing(**arguments), "val", tmp_path / "data").path.parent

    first, file = folder(), tmp_path / "template.txt"
    assert folder(level=1.0) == first
    user_module("return 1", "return 2  # used by nothing")
    assert folder() == first
    assert (
        open_skies(survey(sky=Sky(components=[sys.modules["glow"].Glow()])), "val", tmp_path / "data").path.parent
        == first
    )
    others = [open_skies(survey(), "val", tmp_path / "data").path.parent, folder(level=2.0)]
    for text in "ab":
        file.write_text(text)
        others.append(folder(file=str(file)))
    for old, new in (("-2.0", "-3.0"), ("GHZ = 30", "GHZ = 40"), ("np.ones(", "2 * np.ones(")):
        user_module(old, new)
        others.append(folder())
    assert len({first, *others}) == 8


def test_functions_are_told_apart_by_what_they_hold():
    def closing_over(values):
        return lambda nside, stokes, rng: Component("x", values, Continuum(30))

    given = [dipole, partial(dipole, index=-1), partial(dipole, index=-3), *map(closing_over, np.eye(2, 768))]
    assert len({Sky(components=[one]).components[0].digest for one in given}) == 5
    assert Sky(components=[closing_over(np.ones(768))]) == Sky(components=[closing_over(np.ones(768))])
    sent = pickle.loads(pickle.dumps(Sky(components=given)))  # as to a loader's process
    assert sent == Sky(components=given) and [bool(one.draw) for one in sent.components] == [True] * 3 + [False] * 2


def test_a_record_opens_its_store_but_never_imports_code(user_module, tmp_path):
    live = glowing(level=2.0).replace(skies={"train": 1, "val": 1, "test": 3})
    stored = open_skies(pickle.loads(pickle.dumps(live)), "test", tmp_path)
    user_module()
    recorded = Survey.parse(json.loads(json.dumps(live.plain())))
    assert recorded == live and recorded.sky.components[0].arguments == {"level": 2.0}
    fewer = open_skies(for_testing(recorded, count=2), "test", tmp_path)
    assert (fewer.path, len(fewer)) == (stored.path, 2)
    np.testing.assert_array_equal(fewer.cmb(1), Simulator(survey()).cmb("test", 1)[0])
    with pytest.raises(CmbnetError, match=r"name the sky again.*_target_:glow.Glow,level:2.0"):
        open_skies(for_testing(recorded, count=4), "test", tmp_path)
    with pytest.raises(CmbnetError, match=r"only .*load_sky builds"):
        Survey.parse(live.plain() | {"sky": {"components": [{"_target_": "glow.Glow"}]}})
    assert "glow" not in sys.modules


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Continuum, "is no foreground"),
        (lambda nside, stokes, rng: np.ones(768), "returned ndarray"),
        (lambda nside, stokes, rng: Component("x", np.ones(192), Continuum(30)), "at Nside 8 or finer"),
        (lambda nside, stokes, rng: Component("x", np.ones((3, 768)), Continuum(30)), "one row for each of T"),
        (lambda nside, stokes, rng: Component("x", np.full(768, hp.UNSEEN), Continuum(30)), "finite value"),
        (lambda nside, stokes, rng: Component("x", np.ones(768), Continuum(30, np.nan)), "not finite in band 100"),
    ],
)
def test_a_faulty_component_gets_one_line(given, message):
    with pytest.raises(CmbnetError, match=message):
        Simulator(survey(sky=Sky(components=[given]))).simulate("val", 0)


def test_the_example_trains_and_is_evaluated_without_its_code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(EXAMPLES)
    haze = "sky.components=[{_target_:own_foreground.Haze,index:-2.6}]"
    shared = [f"data_dir={tmp_path / 'data'}", "baselines=[]", "report=false"]
    sizes = "nside=16 skies.train=2 skies.val=1 skies.test=2 model.steps=2 model.batch=2 trainer=cpu paired_skies=0"
    main(["train", haze, *shared, *sizes.split(), f"out={tmp_path / 'run'}"])

    def evaluate(out, *more):
        main(["evaluate", f"ckpt={tmp_path / 'run'}", *shared, *more, f"out={tmp_path / out}"])
        return json.loads((tmp_path / out / "metrics.json").read_bytes())

    del sys.modules["own_foreground"]
    stored = evaluate("stored")
    assert "own_foreground" not in sys.modules and stored["sky"] == "random + own_foreground.Haze"
    again = evaluate("again", "sky=random", haze, "paired_skies=0", "skies=3")
    errors = [one["methods"][one["model"]]["sky_mse_uk2"] for one in (stored, again)]
    assert len(errors[1]) == 3 and errors[1][:2] == errors[0]
