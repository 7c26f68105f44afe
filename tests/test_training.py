import errno
import json
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cmbnet.errors import CmbnetError
from cmbnet.inference import load_model
from cmbnet.nets.network import Network
from cmbnet.nets.settings import HybridSettings
from cmbnet.training import budget, checkpoint
from cmbnet.training.callbacks import Progress
from cmbnet.training.crops import Crops
from cmbnet.training.data import SkyData
from cmbnet.training.fit import train
from cmbnet.training.images import Images
from cmbnet.units import pixel_arcmin

FIXTURES = Path(__file__).parent / "fixtures"
SMALL_UNET = (
    "model=unet5",
    "model.network.channels=[4,8]",
    "model.network.encoder_kernels=[4,4]",
    "model.network.decoder_kernels=[4,2]",
)


def weights(out):
    return checkpoint.read_checkpoint(out / "checkpoints/last.ckpt")["state_dict"]


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


@pytest.mark.parametrize(("model", "count"), [("unet8", 100_689_681), ("unet5", 6_265_419)])
def test_configs_are_the_papers_networks_and_recipe(compose, model, count):
    recipe = compose("experiment=paper", f"model={model}").model
    with torch.device("meta"):
        network = Network(recipe.network, bands=4, fields="T")
    assert sum(parameter.numel() for parameter in network.parameters()) == count
    assert (recipe.loss, recipe.optimizer, recipe.steps, recipe.repeats, recipe.batch) == ("l1", "adam", 10_000, 3, 12)
    np.testing.assert_allclose([recipe.lr_at(step) for step in (0, 3333, 9999)], [0.1, 0.1 * 1e-5 ** (1 / 3), 1e-6])


def test_training_noise_is_fresh_and_at_the_instruments_depth(tiny, data_dir):
    run = tiny(*SMALL_UNET, "skies.train=1", "nside=32")
    data = SkyData(run, data_dir)

    def images(draw):
        batch = {name: torch.as_tensor(x) for name, x in data.training[draw].items()}
        return data.transfer_batch_to_device(batch, torch.device("cpu"), 0)["images"].numpy()

    np.testing.assert_array_equal(images(0), images(0))
    depths = (images(0) - images(1)).std(axis=(0, 2, 3, 4)) * pixel_arcmin(32) / np.sqrt(2)
    np.testing.assert_allclose(depths, [77.4, 33, 46.8, 153.6], rtol=0.03)
    np.testing.assert_array_equal(data.validation[0]["images"], data.validation[0]["images"])


def test_an_epoch_visits_each_sky_once(tiny, data_dir):
    examples = Images(tiny().survey, "train", data_dir)
    epochs = [[examples[4 * epoch + i]["cmb"].tobytes() for i in range(4)] for epoch in range(3)]
    assert len(set(epochs[0])) == 4 and set(epochs[0]) == set(epochs[1])
    assert not epochs[0] == epochs[1] == epochs[2]


def test_crops_depend_on_the_draw_alone(tiny, data_dir):
    first, second = (Crops(tiny().survey, data_dir, HybridSettings(crop=8), batch=4) for _ in range(2))
    for draw in range(7):
        first[draw]
    np.testing.assert_array_equal(first[7]["images"], second[7]["images"])
    assert not np.array_equal(first[7]["images"], first[8]["images"])


@pytest.mark.parametrize("model", [("model=hybrid",), SMALL_UNET])
def test_an_interrupted_run_ends_with_the_same_weights(tiny, data_dir, tmp_path, monkeypatch, model):
    run = tiny(*model)
    train(run, tmp_path / "whole", data_dir=data_dir)

    def die_at_step_five(self, trainer, module, *_):
        if module.step == 5:
            raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Progress, "on_train_batch_end", die_at_step_five)
        train(run, tmp_path / "broken", data_dir=data_dir)
    assert load_model(tmp_path / "broken/checkpoints/last.ckpt").provenance["step"] == 3
    for _ in range(2):  # the second time there is nothing left to do
        train(run, tmp_path / "broken", data_dir=data_dir)
        assert_same_weights(tmp_path / "whole", tmp_path / "broken")


def test_accumulation_gives_the_whole_batchs_step(tiny, data_dir, tmp_path):
    options = ("model.network.mixed_precision=false", "model.optimizer=adam", "model.steps=1", "model.batch=4")
    for name, size in (("whole", 4), ("parts", 3)):
        train(tiny(*options, f"trainer.micro_batch={size}"), tmp_path / name, data_dir=data_dir)
    whole, parts = (
        checkpoint.read_checkpoint(tmp_path / name / "checkpoints/last.ckpt")["optimizer_states"][0]["state"]
        for name in ("whole", "parts")
    )
    assert any(state["exp_avg"].abs().max() > 0 for state in whole.values())
    torch.testing.assert_close(whole, parts, rtol=1e-3, atol=1e-6)


def test_tensorboard_has_curves_and_pictures(trained):
    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    assert {"train/loss", "train/lr", "train/examples_per_s", "val/loss", "val/mse_uk2"} <= set(
        events.Tags()["scalars"]
    )
    assert set(events.Tags()["images"]) == {"val/residual", "val/spectra"}
    assert events.PluginTagToContent("hparams")


def test_a_different_run_never_overwrites(tiny, trained, data_dir):
    before = (trained / "checkpoints/last.ckpt").read_bytes()
    with pytest.raises(CmbnetError, match="holds a run with a different"):
        train(tiny("model.lr=0.5"), trained, data_dir=data_dir)
    assert (trained / "checkpoints/last.ckpt").read_bytes() == before


def test_divergence_is_an_error_that_spares_the_last_good_checkpoint(tiny, data_dir, tmp_path, monkeypatch):
    def poison(self, trainer, module, *_):
        if module.step == 4:
            next(module.parameters()).data.fill_(np.nan)

    monkeypatch.setattr(Progress, "on_train_batch_start", poison)
    with pytest.raises(CmbnetError, match="diverged by step 5"):
        train(tiny(*SMALL_UNET), tmp_path, data_dir=data_dir)
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


def test_a_full_disk_spares_the_last_checkpoint(tmp_path, monkeypatch):
    path = tmp_path / "last.ckpt"
    path.write_bytes(b"earlier")

    def fill_the_disk(_, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_the_disk)
    with pytest.raises(CmbnetError, match="No space left"):
        checkpoint.write_checkpoint(path, {})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize(
    ("options", "message"),
    [(("nside=8192", "skies.train=2000"), r"needs [\d.]+ GB under"), (("model.batch=100000000",), "GB of memory")],
)
def test_a_job_that_is_too_large_is_refused(tiny, tmp_path, options, message):
    with pytest.raises(CmbnetError, match=message):
        budget.require_room(tiny(*options), tmp_path, tmp_path, device=torch.device("cpu"))


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_bad_checkpoints_are_refused_and_run_nothing(trained, tmp_path):
    good, bad = trained / "checkpoints/best.ckpt", tmp_path / "bad.ckpt"
    content = bytearray(good.read_bytes())
    with zipfile.ZipFile(good) as archive:
        largest = max(archive.infolist(), key=lambda entry: entry.file_size)
    flipped = content.copy()
    flipped[largest.header_offset + largest.file_size // 2] ^= 1
    for damaged in (flipped, content[: len(content) // 2], b""):
        bad.write_bytes(damaged)
        with pytest.raises(CmbnetError, match="damaged"):
            load_model(bad)
    for foreign, message in (
        ({"weights": torch.ones(1)}, "not a cmbnet"),
        (torch.ones(1), "not a cmbnet"),
        ({"cmbnet": Payload(tmp_path / "ran")}, "not a cmbnet"),
        ({"cmbnet": {"format": 99}}, "upgrade"),
    ):
        torch.save(foreign, bad)
        with pytest.raises(CmbnetError, match=message):
            load_model(bad)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["hybrid", "unet"])
def test_format_1_checkpoints_still_give_their_maps(name, tmp_path):
    shutil.copy(FIXTURES / f"checkpoint-format-1-{name}.ckpt", tmp_path / "best.ckpt")
    with np.load(FIXTURES / "checkpoint-format-1.npz") as recorded:
        np.testing.assert_allclose(
            load_model(tmp_path, device="cpu").clean(recorded["maps"]).cmb, recorded[name], atol=0.5
        )


def test_a_format_2_checkpoint_still_gives_its_map():
    model = load_model(FIXTURES / "checkpoint-format-2-hybrid.ckpt", device="cpu")
    with np.load(FIXTURES / "checkpoint-format-2.npz") as recorded:
        np.testing.assert_allclose(model.clean(recorded["maps"]).cmb, recorded["hybrid"], atol=0.5)


def test_a_format_1_run_carries_on_only_with_the_ilc_that_it_began_with(tiny, data_dir, tmp_path):
    began = "model.network.ilc={first_peak:100,large_scale_freedom:1.5,lean:false,fallback:false}"
    train(tiny(began), tmp_path, data_dir=data_dir)
    record = json.loads((tmp_path / "run.json").read_bytes())
    del record["model"]["network"]["ilc"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(CmbnetError, match=r"different model\.network\.ilc"):
        train(tiny(), tmp_path, data_dir=data_dir)
    assert train(tiny(began), tmp_path, data_dir=data_dir).exists()


def test_ranks_get_different_draws(tiny, data_dir):
    data, draws = SkyData(tiny("trainer.devices=2"), data_dir), []
    for rank in range(2):
        strategy = SimpleNamespace(root_device=torch.device("cpu"))
        data.trainer = SimpleNamespace(global_rank=rank, world_size=2, global_step=0, strategy=strategy)
        draws += data.train_dataloader().sampler
    assert sorted(draws) == list(range(6))
