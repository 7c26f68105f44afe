"""What the command line makes of paths, users' config files and sweeps. No command is really run."""

from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cmbnet.cli import evaluate, predict, train
from cmbnet.cli.launch import compose_config, compose_run
from cmbnet.cli.main import COMMANDS, main
from cmbnet.errors import CmbnetError

EXAMPLE = Path(__file__).parents[1] / "examples" / "my_configs"
GLOBAL = "# @package _global_\n"


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """Run a command line in an empty folder, and get the config and folder that each job would have."""
    seen = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_DEPRECATION_WARNINGS_AS_ERRORS", "1")
    for module in (train, evaluate, predict):
        monkeypatch.setattr(module, "run", lambda config, out: seen.append((config, str(out))))

    def run(*arguments):
        seen.clear()
        main(arguments)
        return list(seen)

    return run


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize("name", ["1.10", "2027_01_05", "null", "True", "1e3", "[a]", "{a:1}", "a,b", "range(2)"])
def test_folders_are_as_typed(jobs, name):
    ((config, out),) = jobs("evaluate", f"out={name}", f"data_dir={name}", "mask=null")
    assert (out, config["data_dir"], config["mask"]) == (name, name, None)


@given(st.text("0a1e_. /=()[]{}é'\"&#;,\\$:", min_size=1).map(lambda text: f"1{text}0"))
@example("a\\${b}\\")
def test_any_path_survives(path):
    assert compose_config("predict", [f"mask={path}"])["mask"] == path


def test_listed_paths_may_have_commas_and_brackets(jobs):
    names = ["a,1.fits", "b[2].fits", "c].fits", "[d.fits", "1.10", "it's é=1.fits"]
    for name in names:
        write(name)
    listed = ",".join(names)
    halves = "[[a,1.fits:I, [d.fits],['x,y',1_[12]*]]"
    ((config, _),) = jobs("predict", f"maps=[{listed}]", f"halves={halves}", "bands=[030,044,1.10]")
    assert config["maps"] == names
    assert config["halves"] == [["a,1.fits:I", "[d.fits"], ["x,y", "1_[12]*"]]
    assert config["bands"] == ["030", "044", "1.10"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict maps=[a].fits,b.fits]", "commas and brackets.*in quotes"),
        ("predict maps=[a.fits,b.fits", "close each list"),
        ("predict maps=a.fits b.fits", "b.fits is not key=value"),
        ("predict --out x", "key=value"),
        ("predict out=", "empty"),
        ("train +nsdie=16", "no option nsdie .did you mean nside"),
        ("train +scale.nsdie=16", "no option scale.nsdie"),
        ("train +scale.budgets.hybrid.full.step=1", "no option scale.budgets.hybrid.full.step"),
        ("train seed=1,2", "add -m"),
        ("train nside=${nope}", "'nope' not found"),
        ("evaluate randomization=case2", "no option randomization"),
        ("train ~nside", "nside can't be removed"),
        ("train model={a", "can't be read"),
        ("train hydra/launcher=joblib", "add -m"),
        ("train --config-dir nowhere", "nowhere is not a folder"),
        ("evaluate -m seed=1,1", "share the folder seed=1"),
        ("evaluate -m seed=1,2 +sede=1", "no option sede"),
    ],
)
def test_mistakes_are_one_line(jobs, arguments, message):
    with pytest.raises(SystemExit, match=message) as stop:
        jobs(*arguments.split())
    assert "\n" not in str(stop.value) and not list(Path().iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_report_and_refuses_unknown_keys(command):
    assert compose_config(command, ["report=false"])["report"] is False
    with pytest.raises(CmbnetError, match="no option extra"):
        compose_config(command, ["+extra=1"])


def test_the_example_experiment_applies_everywhere(jobs):
    overlay = ["--config-dir", str(EXAMPLE), "experiment=quiet_pair", "nside=16"]
    run = compose_run(overlay[2:], config_dir=EXAMPLE)
    assert run == compose_run(overlay)
    assert (run.survey.bands, run.survey.noise.level, run.labels["experiment"]) == (("143", "217"), 0.5, "quiet_pair")
    assert compose_config("simulate", overlay)["noise"]["kind"] == "one_over_f"
    swept = jobs("train", *overlay, "-m", "noise.level=0.1,0.5", "out=1.10")
    assert [out for _, out in swept] == ["1.10/noise.level=0.1", "1.10/noise.level=0.5"]
    assert [(config["baselines"], config["labels"]["noise.level"]) for config, _ in swept] == [
        (["nilc"], "0.1"),
        (["nilc"], "0.5"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("experiment/mine", GLOBAL + "nsdie: 16", "no option nsdie"),
        ("experiment/mine", GLOBAL + "skies: {trian: 2}", "skies.trian"),
        ("experiment/mine", "---\n" + GLOBAL + "nside: 16", r"mine.yaml would be ignored: make `# @package _global_`"),
        ("experiment/mine", "nside: 16", "mine.yaml would be ignored: add `# @package _global_`"),
        ("experiment/mine", GLOBAL + "model: unet8", "override /model: unet8"),
        ("experiment/mine", GLOBAL + "bands: [030, 044]", "reads 030 in bands as 24"),
        ("experiment/mine", GLOBAL + "bands: [30", "mine.yaml"),
        ("experiment/mine", GLOBAL + "hydra: {sweeper: {params: {seed: '1,2'}}}", "add -m"),
        ("experiment/two_band", GLOBAL + "nside: 16", "two_band.yaml would be ignored.*rename it"),
        ("site/home", "data_dir: elsewhere", "no option site.*@package _global_"),
    ],
)
def test_an_overlay_is_never_ignored(jobs, monkeypatch, name, text, message):
    monkeypatch.setattr(train, "run", lambda config, out: train.build_run(config))
    write(f"own/{name}.yaml", text)
    choice = name.replace("/", "=").replace("site", "+site")
    with pytest.raises(SystemExit, match=message) as stop:
        jobs("train", "--config-dir", "own", choice)
    assert "\n" not in str(stop.value)


def test_groups_and_sweeps_of_ones_own(jobs):
    write("own é=1/site/home.yaml", GLOBAL + "data_dir: ${disk.root}/skies\nout: '1.10'")
    write("own é=1/disk/big.yaml", "root: /big")
    write("own é=1/experiment/seeds.yaml", GLOBAL + "hydra: {mode: MULTIRUN, sweeper: {params: {seed: '3,4'}}}")
    swept = jobs("train", "--config-dir=own é=1", "+site=home", "+disk=big", "experiment=seeds")
    assert [(config["seed"], config["data_dir"], out) for config, out in swept] == [
        (3, "/big/skies", "1.10/seed=3"),
        (4, "/big/skies", "1.10/seed=4"),
    ]


def test_swept_paths_and_lists_become_labels(jobs):
    write("a=1,b=2/checkpoints/best.ckpt")
    swept = jobs("evaluate", "-m", "ckpt=a=1,b=2,1.10", "baselines=[ilc,{_target_:my.Method}],[]", "out=s")
    assert [config["ckpt"] for config, _ in swept] == ["a=1,b=2"] * 2 + ["1.10"] * 2
    assert swept[2][0]["baselines"] == ["ilc", {"_target_": "my.Method"}]
    assert swept[2][0]["labels"] == {"ckpt": "1.10", "baselines": "[ilc,{_target_:my.Method}]"}


def test_a_users_class_takes_any_argument_without_a_plus(jobs):
    swept = jobs("train", "-m", "model.loss._target_=torch.nn.HuberLoss", "model.loss.delta=1,2", "out=s")
    assert [out for _, out in swept] == ["s/model.loss.delta=1", "s/model.loss.delta=2"]
    assert swept[1][0]["model"]["loss"] == {"_target_": "torch.nn.HuberLoss", "delta": 2}


def test_a_sweep_replaces_only_its_own_record(jobs):
    for _ in range(2):
        assert len(jobs("evaluate", "-m", "seed=1,2", "out=s")) == 2
    with pytest.raises(SystemExit, match=r"multirun\.yaml is not from cmbnet predict"):
        jobs("predict", "-m", "seed=3,4", "out=s")


def test_showing_the_config_runs_nothing(jobs, capsys):
    assert not jobs("train", "--config-dir", str(EXAMPLE), "experiment=quiet_pair", "-m", "seed=1,2", "--cfg", "job")
    assert "level: 0.5" in capsys.readouterr().out
