import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cmbnet.cleaners.checkpoint import read_checkpoint
from cmbnet.cli.config import choices
from cmbnet.cli.main import COMMANDS, main
from cmbnet.cli.overrides import quote_override
from cmbnet.inference import load_model

TINY = ["nside=16", "skies.train=4", "skies.val=3", "skies.test=2"]
TINY += ["model.steps=6", "model.batch=2", "trainer.validations=2"]
BARE = ["baselines=[]", "paired_skies=0", "report=false"]  # the rest of an evaluation takes longer than such a run
CMBNET = [sys.executable, "-m", "cmbnet"]


def cmbnet(folder, *arguments):
    done = subprocess.run([*CMBNET, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("c.*")}


@pytest.mark.parametrize("group", ["experiment", "model", "sky", "randomization", "scale", "trainer"])
def test_every_choice_composes_and_changes_something(compose, group):
    context = ["sky=fixed"] if group == "randomization" else []
    usable = [choice for choice in choices(group) if choice != "folder"]  # that one needs a user's files
    runs = [compose(*context, f"{group}={choice}").model_dump_json(exclude={"labels"}) for choice in usable]
    assert len(set(runs)) == len(runs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nside=100", "nside=100: must be a power of two"),
        ("train modle=unet8", "there is no option modle"),
        ("train model=unet9", "choose from any_instrument, custom, hybrid, unet5, unet5_paper, unet8"),
        ("train bands=[143,999]", "no band 999"),
        ("train model.lr=fast", "model.lr='fast'"),
        ("train trainer.devices=5", "shared equally"),
        ("train region=12", "face=12"),
        ("train instrument=nowhere.yaml", "no such file"),
        ("train baselines=[smica]", "baselines"),
        ("train -m nside=16,100", "nside=100"),
        ("simulate part=2 parts=2", "part=2"),
        ("evaluate ckpt=nowhere", "nowhere"),
        ("fit", "no command"),
    ],
)
def test_a_wrong_value_is_one_line_and_leaves_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message) as stop:
        main(arguments.split())
    assert "\n" not in str(stop.value) and not capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [*([command, "--help"] for command in COMMANDS), ["train", "nside=3"]])
def test_help_and_errors_load_nothing_heavy(arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *CMBNET[1:], *arguments], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "cmbnet.errors" in imported
    assert not imported & {"torch", "healpy", "astropy", "matplotlib", "zarr", "camb", "pysm3", "scipy"}


@given(st.text("ab /=()é'&#;", min_size=1).map(lambda text: f"x{text}.fits"))
def test_awkward_paths_survive_hydra(path):
    def parsed(argument):
        return OverridesParser.create().parse_override(quote_override(argument, sweep=False)).value()

    assert parsed(f"mask={path}") == path
    assert parsed(f"maps=[{path}, b.fits]") == [path, "b.fits"]


def test_a_killed_run_carries_on_and_its_checkpoint_stands_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["train", *TINY, "model.steps=40", "skies.train=12", "trainer.validations=4", *BARE]
    main([*command, "out=whole", "data_dir=whole-data"])
    printed = capsys.readouterr().out
    assert "scale=quick" in printed.splitlines()[0] and "sky=random" in printed.splitlines()[0]

    for sign_of_life in ("data/*/train-*/target/c.1.*", "run é=1/checkpoints/last.ckpt"):
        with subprocess.Popen([*CMBNET, *command, "out=run é=1"], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not any(tmp_path.glob(sign_of_life)):
                time.sleep(0.02)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    cmbnet(tmp_path, *command, "out=run é=1")
    whole, resumed = (read_checkpoint(tmp_path / run / "checkpoints/last.ckpt") for run in ("whole", "run é=1"))
    torch.testing.assert_close(whole["state_dict"], resumed["state_dict"], rtol=0, atol=0)
    assert contents(tmp_path / "data") == contents(tmp_path / "whole-data")

    (tmp_path / "whole/checkpoints/best.ckpt").rename(tmp_path / "moved.ckpt")
    shutil.rmtree(tmp_path / "data")
    main(["evaluate", "ckpt=moved.ckpt", "out=again", *BARE])
    first, again = (json.loads((tmp_path / run / "metrics.json").read_text()) for run in ("whole", "again"))
    assert again["mse_uk2"] == pytest.approx(first["mse_uk2"])


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_split_simulation_gives_the_same_store(tmp_path, launcher):
    main(["simulate", *TINY, f"data_dir={tmp_path}/whole"])
    cmbnet(tmp_path, "simulate", "-m", *TINY, "parts=2", "part=0,1", f"hydra/launcher={launcher}")
    assert contents(tmp_path / "data") == contents(tmp_path / "whole") != {}


@pytest.mark.parametrize("launcher", [["joblib", "hydra.launcher.n_jobs=2"], ["submitit_local"]], ids=lambda x: x[0])
def test_a_parallel_sweep_shares_one_store_and_compares(tmp_path, launcher):
    sweep = ["experiment=one_band,noise_50", f"hydra/launcher={launcher[0]}", *launcher[1:], "out=sweep"]
    cmbnet(tmp_path, "train", "-m", *TINY, *BARE, *sweep)
    assert len(list((tmp_path / "data").iterdir())) == 1
    assert {path.parent.name for path in tmp_path.glob("sweep/*/metrics.json")} == {
        "experiment=one_band",
        "experiment=noise_50",
    }
    main(["compare", f"runs={tmp_path}/sweep", f"out={tmp_path}/table"])
    assert "noise_50" in (tmp_path / "table/summary.csv").read_text(encoding="utf-8")


def test_two_ranks_inside_a_sweep_validate_each_sky_once(tmp_path):
    cmbnet(tmp_path, "train", "-m", *TINY, *BARE, "trainer=cpu", "trainer.devices=2", "seed=1,2", "out=sweep")
    assert [path.name for path in tmp_path.iterdir() if path.name != "data"] == ["sweep"]
    run = tmp_path / "sweep/seed=1"
    assert len(list(run.glob("tensorboard/events*"))) == 1

    model = load_model(run / "checkpoints/last.ckpt", device="cpu")
    skies, errors = model.network.validation_batches(tmp_path / "data"), []
    for index in range(3):
        sky = skies.finish({name: torch.as_tensor(x) for name, x in skies[index].items()})
        errors.append((model.network(sky["images"], sky["kept"]).cmb - sky["cmb"]).square().mean().item())
    logged = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("val/mse_uk2")[-1].value
    assert logged == pytest.approx(sum(errors) / 3, rel=1e-2)
