"""What a researcher swaps: the network, loss, optimiser, scheduler, loggers and callbacks."""

import csv
import json
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.nn import functional

from cmbnet.cleaners.checkpoint import read_checkpoint
from cmbnet.cleaners.networks import build_network
from cmbnet.cleaners.networks.base import Estimate
from cmbnet.errors import CmbnetError
from cmbnet.inference import load_model
from cmbnet.training.fit import train
from cmbnet.training.losses import Loss

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EXAMPLES = Path(__file__).parents[1] / "examples"
TINY = "trainer=cpu nside=16 skies.train=4 skies.val=2 skies.test=2 model.batch=2 trainer.validations=2".split()  # noqa: SIM905
LINEAR = ("model=custom", "model.network._target_=torch.nn.Conv2d", "model.network.kernel_size=1")


@pytest.fixture
def example(tmp_path, monkeypatch, data_dir):
    """Runs an example as a script, in a new folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    (tmp_path / "data").symlink_to(data_dir)

    def run(name, *options):
        monkeypatch.setattr(sys, "argv", [name, *TINY, *options])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return tmp_path / "outputs"

    return run


def last(out):
    return read_checkpoint(out / "checkpoints/last.ckpt")


def column(out, name):
    rows = [row for path in sorted(out.rglob("metrics.csv")) for row in csv.DictReader(path.read_text().splitlines())]
    return [float(row[name]) for row in rows if row.get(name)]


def test_the_example_of_a_custom_network_learns_and_is_scored(example):
    outputs = example(
        "custom_network", "skies.train=16", "model.steps=300", "model.lr=0.01", "baselines=[]", "paired_skies=0"
    )
    assert len((EXAMPLES / "custom_network.py").read_text().splitlines()) < 30
    assert (outputs / "custom/report.html").exists()
    methods = json.loads((outputs / "masked/metrics.json").read_text())["methods"]
    assert methods["custom"]["mse_uk2"] < min(methods["ilc"]["mse_uk2"], 2 * methods["nilc"]["mse_uk2"])


def test_the_example_of_swapped_parts_uses_each(example):
    out = example("swap_parts", "model.steps=10", "report=false", "paired_skies=0", "baselines=[]") / "swapped"
    group = last(out)["optimizer_states"][0]["param_groups"][0]
    assert group["weight_decay"] == 0.001 and not (out / "tensorboard").exists()
    adam = torch.optim.Adam([nn.Parameter(torch.ones(1))])
    schedule, expected = torch.optim.lr_scheduler.OneCycleLR(adam, 0.003, total_steps=10), []
    for _ in range(10):
        expected.append(adam.param_groups[0]["lr"])
        adam.step()
        schedule.step()
    assert column(out, "lr-RAdam") == pytest.approx(expected)
    assert len(column(out, "weights/norm")) == 2


def test_the_example_extends_a_run_and_tunes_it(example):
    outputs = example("fine_tune", "model.steps=4")
    assert [last(outputs / name)["cmbnet"]["step"] for name in ("base", "tuned")] == [8, 4]
    base, tuned = (load_model(outputs / name).network.body for name in ("base", "tuned"))
    assert 0 < (tuned.head.bias - base.head.bias).abs().max() < 4 * 0.0005 < base.head.bias.abs().max()


def test_a_checkpoint_never_imports_its_class(tiny, data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_net.py").write_text("from torch.nn import Conv2d as Net")
    run = tiny(*LINEAR, "model.network._target_=my_net.Net", "mask=galactic", "fields=QU")
    best = train(run, "run", data_dir=data_dir)
    del sys.modules["my_net"]
    with pytest.raises(CmbnetError, match=r"best\.ckpt: .* network=my_net\.Net$"):
        load_model(best)
    by_class = load_model(best, network=nn.Conv2d)
    assert "my_net" not in sys.modules and by_class.network.body.weight.shape == (2, 8, 1, 1)
    torch.testing.assert_close(
        load_model(best, network="my_net.Net").network.state_dict(), by_class.network.state_dict()
    )
    with pytest.raises(CmbnetError, match="weights of another network"):
        load_model(best, network=partial(nn.Conv2d, bias=False))

    # Nor does it build an argument that names code.
    content = read_checkpoint(best)
    content["cmbnet"]["run"]["model"]["network"]["bias"] = {"_target_": "os.mkdir", "path": "made"}
    torch.save(content, "edited.ckpt")
    with pytest.raises(CmbnetError, match="none can be a _target_"):
        load_model("edited.ckpt", network="torch.nn.Conv2d")
    assert not Path("made").exists()


def test_a_factory_with_dropout_resumes_exactly_and_spares_the_users_random_numbers(tiny, data_dir, tmp_path):
    def net(in_channels, out_channels):
        return nn.Sequential(nn.Conv2d(in_channels, 8, 1), nn.Dropout(), nn.Conv2d(8, out_channels, 1))

    def crash(trainer, *_):
        if trainer.global_step == 5:
            raise MemoryError

    run = tiny("model=custom", "model.scheduler._target_=torch.optim.lr_scheduler.CosineAnnealingLR")
    state = torch.get_rng_state()
    train(run, tmp_path / "whole", data_dir=data_dir, network=net)
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(MemoryError):
        train(run, tmp_path, data_dir=data_dir, network=net, callbacks=[LambdaCallback(on_train_batch_end=crash)])
    train(run, tmp_path, data_dir=data_dir, network=net)
    torch.testing.assert_close(last(tmp_path)["state_dict"], last(tmp_path / "whole")["state_dict"], rtol=0, atol=0)


@pytest.mark.parametrize("whiten", [True, False])
def test_a_custom_networks_inputs_are_of_order_one(tiny, data_dir, whiten):
    run = tiny(*LINEAR, f"model.network.whiten_bands={whiten}")
    network = build_network(run.model.network, run.survey, source=nn.Conv2d)
    batches = network.training_batches(data_dir, size=4)
    network.adapt(batches, trained=False)
    batch = batches.finish({name: torch.as_tensor(x) for name, x in batches[0].items()})
    assert network.scale_uk.item() == pytest.approx(batch["cmb"].std().item(), rel=0.02)
    if whiten:
        typical = torch.einsum("ij,bjsrc->ibsrc", network.mixing, batch["images"]).abs().flatten(1).median(1).values
        assert typical.min() > 0.1 and typical.max() < 1.5
    else:
        torch.testing.assert_close(network.mixing, torch.eye(4) / network.scale_uk)


@pytest.mark.parametrize(
    ("choice", "truth"),
    [
        ("l1", functional.l1_loss),
        ("mse", functional.mse_loss),
        ("huber", partial(functional.huber_loss, delta=3.0)),
        ({"_target_": "torch.nn.SmoothL1Loss", "beta": 0.5}, partial(functional.smooth_l1_loss, beta=0.5)),
        ({"_target_": "torch.nn.MSELoss", "reduction": "none"}, functional.mse_loss),
        ({"_target_": "torch.nn.functional.l1_loss", "_partial_": True}, functional.l1_loss),
        ({"_target_": "torch.nn.functional.l1_loss"}, functional.l1_loss),
    ],
)
def test_a_loss_is_torchs_on_the_kept_pixels(choice, truth):
    estimate, cmb = 20 * torch.randn(2, 3, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    kept = cmb < 5
    found = Loss(choice)(Estimate(estimate), cmb, kept, scale_uk=5.0)
    torch.testing.assert_close(found, truth(estimate[kept] / 5, cmb[kept] / 5, reduction="sum"))


def test_lightnings_own_callbacks_and_a_plateau_scheduler_work(tiny, data_dir, tmp_path):
    plateau = "_target_=torch.optim.lr_scheduler.ReduceLROnPlateau patience=0 threshold=0.9"
    options = "model.steps=20 trainer.validations=10 model.optimizer=adamw model.loss=mse callbacks=early_stopping"
    run = tiny(
        *LINEAR,
        *options.split(),
        *(f"model.scheduler.{option}" for option in plateau.split()),
        "callbacks.early_stopping.min_delta=1e9",
    )
    every_third = ModelCheckpoint(tmp_path / "mine", "{step}", every_n_epochs=3, save_top_k=-1)
    train(run, tmp_path, data_dir=data_dir, logger=CSVLogger(tmp_path), callbacks=[every_third])
    assert last(tmp_path)["cmbnet"]["step"] == 8  # the first score, and three that are no better
    np.testing.assert_allclose(column(tmp_path, "train/lr")[::2], [3e-3, 3e-3, 3e-4, 3e-5], rtol=1e-6)
    assert load_model(tmp_path / "mine/step=6.ckpt", network=nn.Conv2d).provenance["step"] == 6


def test_a_loggers_arguments_are_not_recorded(tiny, data_dir, tmp_path):
    options = ("logger=none", "logger._target_=lightning.pytorch.loggers.CSVLogger", "logger.name=secret")
    train(tiny(*LINEAR, *options), tmp_path, data_dir=data_dir)
    assert len(column(tmp_path / "secret", "val/mse_uk2")) == 2
    assert "secret" not in (tmp_path / "run.json").read_text() + str(last(tmp_path)["cmbnet"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("model=custom", r"model\.network\._target_="),
        ("model=custom model.network._target_=no.Such", "no.Such can't be built"),
        ("model=custom model.network._target_=torch.nn.Conv2d", "kernel_size"),
        ("model=custom model.optimizer=muon", "only the hybrid"),
        ("model.network.chanels=[4]", "chanels"),
        ("model.loss=l2", "choose l1, mse, huber"),
        ("model.optimizer.momentum=0.9", "_target_"),
        ("model.optimizer._target_=torch.optim.SGD model.optimizer.momentun=0.9", "model.optimizer: .*momentun"),
        ("model.scheduler._target_=torch.optim.lr_scheduler.StepLR", "model.scheduler: .*step_size"),
        ("callbacks.early_stopping.patience=2", "early_stopping has no _target_"),
        ("callbacks.x._target_=torch.nn.ReLU", "must give a Callback"),
    ],
)
def test_a_wrong_part_is_refused_in_one_line_before_any_work(tiny, tmp_path, options, message):
    with pytest.raises(CmbnetError, match=message) as refusal:
        train(tiny(*options.split()), tmp_path / "run", data_dir=tmp_path / "data")
    assert "\n" not in str(refusal.value) and not list(tmp_path.iterdir())


def test_a_network_that_changes_the_images_size_is_refused(tiny, data_dir, tmp_path):
    with pytest.raises(CmbnetError, match=r"must return a tensor of shape \(2, 1, 64, 48\)"):
        train(tiny(*LINEAR, "model.network.kernel_size=3"), tmp_path, data_dir=data_dir)
