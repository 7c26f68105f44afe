import copy
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cmbnet import ilc
from cmbnet.cleaners import checkpoint
from cmbnet.cleaners.networks import build_network
from cmbnet.cleaners.networks.images import Images
from cmbnet.errors import CmbnetError
from cmbnet.inference import load_model
from cmbnet.nets import precision
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator
from cmbnet.sphere.levels import remove_zero_levels
from cmbnet.training import cluster
from cmbnet.training.data import SkyData
from cmbnet.training.fit import train
from cmbnet.training.optimizers import Muon
from cmbnet.training.settings import Hardware
from cmbnet.units import pixel_arcmin

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SMALL_UNET = (
    "model=unet5_paper",
    "model.network.channels=[4,8]",
    "model.network.encoder_kernels=[4,4]",
    "model.network.decoder_kernels=[4,2]",
)
SMALL_RESIDUAL_UNET = ("model=unet5", *SMALL_UNET[1:], "model.network.crop=16")


def weights(out):
    return checkpoint.read_checkpoint(out / "checkpoints/last.ckpt")["state_dict"]


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def at_step(step, action):
    """A callback that acts once `step` batches have been trained on."""
    return LambdaCallback(on_train_batch_end=lambda trainer, module, *_: trainer.global_step == step and action(module))


def scalars(out, tag):
    return [event.value for event in EventAccumulator(str(out / "tensorboard")).Reload().Scalars(tag)]


@pytest.fixture(scope="module")
def finished(tiny, data_dir, tmp_path_factory):
    """A copy of the folder of a finished run of the small U-Net."""
    train(tiny(*SMALL_UNET), out := tmp_path_factory.mktemp("finished"), data_dir=data_dir)
    return lambda tmp_path: shutil.copytree(out, tmp_path / "finished")


@pytest.mark.parametrize(("model", "count"), [("unet8", 100_689_681), ("unet5", 6_265_419)])
def test_configs_are_the_papers_networks_and_recipe(compose, model, count):
    run = compose("experiment=paper", *(["model=unet5_paper"] if model == "unet5" else []))
    recipe = run.model
    for settings in (recipe.network, compose(f"model={model}").model.network):
        with torch.device("meta"):
            network = build_network(settings, run.survey)
        assert sum(parameter.numel() for parameter in network.parameters()) == count
    assert not recipe.network.linear_path
    assert (recipe.loss, recipe.optimizer, recipe.steps, recipe.repeats, recipe.batch) == ("l1", "adam", 10_000, 3, 12)
    np.testing.assert_allclose([recipe.lr_at(step) for step in (0, 3333, 9999)], [0.1, 0.1 * 1e-5 ** (1 / 3), 1e-6])


def test_the_loop_is_the_papers_recipe_written_plainly(tiny, data_dir, tmp_path):
    run = tiny(*SMALL_UNET, "model.lr=0.01", "model.network.mixed_precision=false")
    network = build_network(run.model.network, run.survey)
    batches, adam = network.training_batches(data_dir, size=2), torch.optim.Adam(network.parameters())
    for step, lr in enumerate(np.geomspace(0.01, 1e-6, 6)):
        batch = batches.finish({name: torch.as_tensor(x) for name, x in batches[step].items()})
        adam.param_groups[0]["lr"] = lr
        for _ in range(3):
            adam.zero_grad()
            torch.nn.functional.l1_loss(network.body(batch["images"][:, :, 0]), batch["cmb"] / 5).backward()
            adam.step()
    train(run, tmp_path, data_dir=data_dir)
    expected = {f"network.{name}": x for name, x in network.state_dict().items()}
    torch.testing.assert_close(weights(tmp_path), expected, rtol=1e-3, atol=1e-4)


def test_a_unet_learns(tiny, data_dir, tmp_path):
    options = "model.network.channels=[32,16] model.steps=300 model.repeats=1 model.lr=0.03 model.final_lr=0.001"
    run = tiny(*SMALL_UNET, *options.split(), "skies.train=16", "sky=fixed")
    maps, cmb = Simulator(run.survey).simulate("test", 0)
    maps += open_noise(run.survey, data_dir).draw("test", 0)
    cleaned = load_model(train(run, tmp_path, data_dir=data_dir)).clean(maps).cmb
    error, nothing, best_band = (
        np.abs(remove_zero_levels(x - cmb, run.survey.kept())).mean(axis=-1).min() for x in (cleaned, 0, maps)
    )
    assert error < 0.25 * min(nothing, best_band)


def test_training_noise_is_fresh_and_at_the_instruments_depth(tiny, data_dir):
    survey = tiny("skies.train=1", "nside=32", "noise=white").survey
    training, validation = Images(survey, "train", data_dir, batch=2), Images(survey, "val", data_dir)

    def images(draw):
        return training.finish({name: torch.as_tensor(x) for name, x in training[draw].items()})["images"].numpy()

    np.testing.assert_array_equal(images(0), images(0))
    depths = (images(0) - images(1)).std(axis=(0, 2, 3, 4)) * pixel_arcmin(32) / np.sqrt(2)
    np.testing.assert_allclose(depths, [77.4, 33, 46.8, 153.6], rtol=0.03)
    np.testing.assert_array_equal(validation[0]["images"], validation[0]["images"])


@pytest.mark.parametrize("options", [("mask=galactic", "bands=[217,100]"), ("noise=one_over_f",)])
def test_threads_stream_the_stores_skies_in_order(tiny, data_dir, options):
    survey = tiny(*options, "noise.level=1e-6").survey
    examples = Images(survey, "train", data_dir, batch=2)
    batches = map(examples.finish, examples.stream(range(4), threads=3, device=torch.device("cpu")))
    found = torch.cat([torch.cat([batch["images"], batch["cmb"][:, None]], dim=1) for batch in batches])
    for number, example in enumerate(found):
        sky, cmb = Simulator(survey).simulate("train", examples._sky_of(number))
        expected = remove_zero_levels(np.concatenate([sky, cmb[None]]), survey.kept())
        np.testing.assert_allclose(example, survey.layout().flatten(expected), rtol=1e-5, atol=0.01)


def test_an_epoch_visits_each_sky_once(tiny, data_dir):
    examples = Images(tiny().survey, "train", data_dir)
    epochs = [[examples[4 * epoch + i]["cmb"].tobytes() for i in range(4)] for epoch in range(3)]
    assert len(set(epochs[0])) == 4 and set(epochs[0]) == set(epochs[1])
    assert not epochs[0] == epochs[1] == epochs[2]


def test_crops_depend_on_the_draw_alone(tiny, data_dir):
    run = tiny("model.network.crop=8")
    first, second = (build_network(run.model.network, run.survey).training_batches(data_dir, size=4) for _ in range(2))
    for draw in range(7):
        first[draw]
    np.testing.assert_array_equal(first[7]["images"], second[7]["images"])
    assert not np.array_equal(first[7]["images"], first[8]["images"])


@pytest.mark.parametrize("model", [("model=hybrid",), SMALL_UNET, SMALL_RESIDUAL_UNET])
def test_an_interrupted_run_ends_with_the_same_weights(tiny, data_dir, tmp_path, model):
    run, out = tiny(*model), tmp_path / "broken"
    train(run, tmp_path / "whole", data_dir=data_dir)

    def die(_):
        raise MemoryError

    def step():
        return load_model(out / "checkpoints/last.ckpt").provenance["step"]

    # Ctrl-C within an epoch, a crash, and SIGTERM in an epoch's last step and in the run's last step.
    with pytest.raises(KeyboardInterrupt):
        train(run, out, data_dir=data_dir, callbacks=[at_step(1, lambda _: signal.raise_signal(signal.SIGINT))])
    assert step() == 1
    with pytest.raises(MemoryError):
        train(run, out, data_dir=data_dir, callbacks=[at_step(3, die)])
    assert step() == 1
    received = []
    earlier = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        for last in (3, 4, 6):
            with pytest.raises(CmbnetError, match="Stopped by SIGTERM"):
                terminate = at_step(last, lambda _: signal.raise_signal(signal.SIGTERM))
                train(run, out, data_dir=data_dir, callbacks=[terminate])
            assert step() == last
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert received == [signal.SIGTERM] * 3
    best = train(run, out, data_dir=data_dir)
    assert_same_weights(tmp_path / "whole", out)
    assert scalars(out, "val/mse_uk2") == scalars(tmp_path / "whole", "val/mse_uk2")
    assert load_model(best).provenance["step"] == load_model(tmp_path / "whole").provenance["step"]


def test_sigterm_stops_spawned_ranks_at_one_saved_step(tmp_path, data_dir):
    options = "nside=16 skies.train=4 skies.val=2 skies.test=2 model.steps=100000 model.batch=2 trainer.devices=2"
    command = [sys.executable, "-m", "cmbnet", "train", "trainer=cpu", *options.split(), *SMALL_UNET]
    with subprocess.Popen(
        [*command, f"data_dir={data_dir}", f"out={tmp_path}"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        output = b""
        while b"Epoch 0" not in output and process.poll() is None:
            output += os.read(process.stdout.fileno(), 4096)
        time.sleep(1)
        process.terminate()
        output += process.communicate(timeout=60)[0]
    assert process.returncode == 128 + signal.SIGTERM, output
    assert 0 < load_model(tmp_path / "checkpoints/last.ckpt").provenance["step"] < 20_000
    assert output.count(b"Stopped by SIGTERM") == output.count(b"model=unet5") == 1
    assert not any(word in output for word in (b"Warning", b"deprecated", b"distributed", b"Traceback")), output


def test_the_best_checkpoint_follows_the_typical_error_when_bright_pixels_raise_the_mse(tiny, data_dir, tmp_path):
    def score(trainer, module):
        module._sums = np.array([step := trainer.global_step, 1 / step, step, 1])  # loss, errors, squares, pixels

    best = train(
        tiny(*SMALL_UNET), tmp_path, data_dir=data_dir, callbacks=[LambdaCallback(on_validation_epoch_end=score)]
    )
    assert load_model(best).provenance["step"] == 6


def test_a_moved_run_is_extended_on_the_longer_schedule_and_keeps_its_best(tiny, data_dir, tmp_path, finished):
    out, longer = finished(tmp_path), tiny(*SMALL_UNET, "model.steps=10", "logger=csv")
    best = (out / "checkpoints/best.ckpt").read_bytes()
    rates = []

    def spoil(trainer, module, *_):
        rates.append(trainer.optimizers[0].param_groups[0]["lr"])
        module.network.body.decoder[-1].conv.bias.data.fill_(1e4)

    train(longer, out, data_dir=data_dir, callbacks=[LambdaCallback(on_train_batch_start=spoil)])
    np.testing.assert_allclose(rates, np.geomspace(0.1, 1e-6, 10)[6:])
    last = checkpoint.read_checkpoint(out / "checkpoints/last.ckpt")
    assert (last["cmbnet"]["step"], last["optimizer_states"][0]["state"][0]["step"]) == (10, 30)
    assert (out / "checkpoints/best.ckpt").read_bytes() == best
    with pytest.raises(CmbnetError, match=r"different model\.steps.*at least its 10"):
        train(tiny(*SMALL_UNET), out, data_dir=data_dir)


def test_init_starts_from_a_checkpoints_weights(tiny, trained, data_dir, tmp_path):
    frozen = (f"init={trained}", "model.lr=1e-12", "model.final_lr=1e-12", "model.steps=1")
    tuned = load_model(train(tiny(*frozen, "noise.level=2"), tmp_path, data_dir=data_dir))
    start = load_model(trained)
    torch.testing.assert_close(dict(tuned.network.named_parameters()), dict(start.network.named_parameters()))
    torch.testing.assert_close(tuned.network.body.rotation, start.network.body.rotation)
    assert tuned.provenance["init"] == str(trained)
    for other, message in (
        (SMALL_UNET, "is of model=hybrid"),
        (("bands=[100,143]",), "with 4 bands"),
        (("model.network.channels=[8]",), "another network"),
    ):
        with pytest.raises(CmbnetError, match=message):
            train(tiny(*frozen, *other), tmp_path / "other", data_dir=data_dir)
    assert not (tmp_path / "other").exists()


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


def test_threads_with_shares_of_a_batch_take_the_whole_batchs_steps_and_repeat_exactly(tiny, data_dir, tmp_path):
    run = tiny("model.network.mixed_precision=false", "model.optimizer=adam", "model.batch=5", "model.steps=4")
    earlier, during = torch.get_num_threads(), []
    try:
        for name, threads in (("whole", 1), ("shared", 3), ("again", 3)):
            torch.set_num_threads(threads)
            watch = LambdaCallback(on_after_backward=lambda *_: during.append(torch.get_num_threads()))
            train(run, tmp_path / name, data_dir=data_dir, callbacks=[watch])
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(earlier)
    assert during == [1] * 12
    assert_same_weights(tmp_path / "shared", tmp_path / "again")
    torch.testing.assert_close(weights(tmp_path / "shared"), weights(tmp_path / "whole"), rtol=1e-3, atol=1e-4)
    assert scalars(tmp_path / "shared", "val/loss") == pytest.approx(scalars(tmp_path / "whole", "val/loss"), rel=1e-4)


def test_tensorboard_has_curves_and_pictures(trained):
    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    assert {"train/loss", "train/lr", "train/examples_per_s", "val/loss", "val/mse_uk2"} <= set(
        events.Tags()["scalars"]
    )
    assert set(events.Tags()["images"]) == {"val/residual", "val/spectra"}
    assert events.PluginTagToContent("hparams")


def test_tensorboard_has_the_best_ilcs_score_at_each_validation(tiny, data_dir, tmp_path, finished):
    survey, errors = tiny().survey, []
    beams, target = survey.observed.beams(47), survey.observed.target_beam(47)
    for index in range(2):
        maps, cmb = Simulator(survey).simulate("val", index)
        maps += open_noise(survey, data_dir).draw("val", index)
        residuals = np.stack([ilc.fit(maps, beams, target, method=name).cmb - cmb for name in ilc.METHODS])
        errors.append(np.square(remove_zero_levels(residuals, survey.kept())).mean(axis=(1, 2)))
    logged = scalars(finished(tmp_path), "val/best_ilc_mse_uk2")
    assert logged == pytest.approx([np.mean(errors, axis=0).min()] * 2, rel=0.05)


def test_a_different_run_never_overwrites(tiny, trained, data_dir):
    before = (trained / "checkpoints/last.ckpt").read_bytes()
    with pytest.raises(CmbnetError, match="holds a run with a different"):
        train(tiny("model.lr=0.5"), trained, data_dir=data_dir)
    assert (trained / "checkpoints/last.ckpt").read_bytes() == before


@pytest.mark.parametrize("damage", [b"", b'{"survey": {"ins', b"[]", None])
def test_a_damaged_run_json_is_written_again(tiny, data_dir, tmp_path, finished, damage):
    record = finished(tmp_path) / "run.json"
    whole = record.read_bytes()
    record.unlink() if damage is None else record.write_bytes(damage)
    train(tiny(*SMALL_UNET), record.parent, data_dir=data_dir)
    assert json.loads(record.read_bytes()) == json.loads(whole)


@pytest.mark.parametrize(
    "name", ["run.json", "checkpoints/best.ckpt", "checkpoints/last.ckpt", "metrics.json", "report.html"]
)
def test_a_file_of_the_users_is_never_replaced(tiny, data_dir, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(CmbnetError, match=name):
        train(tiny(), tmp_path, data_dir=data_dir)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ['{"mine": 1}']


def test_divergence_is_an_error_that_spares_the_last_good_checkpoint(tiny, data_dir, tmp_path):
    poison = at_step(4, lambda module: next(module.parameters()).data.fill_(np.nan))
    with pytest.raises(CmbnetError, match="diverged by step 5"):
        train(tiny(*SMALL_UNET), tmp_path, data_dir=data_dir, callbacks=[poison])
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("nside=8192 skies.train=2000", "GB"),
        ("skies.train=1000000000", r"needs [\d.,]+ .B under"),
        ("model.batch=100000000", "GB of memory"),
        ("model.network.channels=[1000000]", "GB"),
        ("model.steps=1000000000", "lower model.steps"),
        ("trainer.devices=100000 model.batch=100000", "GB of memory"),
    ],
)
def test_a_job_that_is_too_large_is_refused_at_once(tiny, tmp_path, options, message):
    started = time.process_time()
    with pytest.raises(CmbnetError, match=message):
        train(tiny(*options.split()), tmp_path / "run", data_dir=tmp_path / "data")
    assert time.process_time() - started < 3 and not (tmp_path / "run").exists()


def test_ranks_get_different_draws(tiny, data_dir):
    draws = []
    for rank in range(2):
        data = SkyData(tiny("trainer.devices=2"), None, data_dir)
        data.training = range(100)
        strategy = SimpleNamespace(root_device=torch.device("cpu"))
        data.trainer = SimpleNamespace(global_rank=rank, world_size=2, global_step=0, strategy=strategy)
        draws += data.train_dataloader()
    assert sorted(draws) == list(range(6))


@pytest.mark.parametrize(
    ("job_name", "tasks", "start_method", "first"),
    [
        ("train", 2, "popen", False),
        ("bash", 2, "spawn", True),
        ("interactive", 2, "spawn", True),
        ("x", 1, "spawn", True),
    ],
)
def test_slurm_starts_the_ranks_unless_the_job_is_interactive(monkeypatch, job_name, tasks, start_method, first):
    for key, value in {"JOB_NAME": job_name, "NTASKS": tasks, "NTASKS_PER_NODE": tasks, "PROCID": tasks - 1}.items():
        monkeypatch.setenv(f"SLURM_{key}", str(value))
    hardware = Hardware(accelerator="cpu", devices=2)
    assert cluster.trainer_options(hardware)["strategy"]._start_method == start_method
    assert cluster.is_first_rank(hardware) == first
    with pytest.raises(CmbnetError, match=r"trainer\.nodes"):
        cluster.trainer_options(hardware.replace(nodes=2))


def test_apples_gpu_is_chosen_where_torch_reports_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    chosen = [cluster.trainer_options(Hardware(accelerator=name))["accelerator"] for name in ("auto", "gpu", "cpu")]
    assert chosen == ["mps", "mps", "cpu"]


@pytest.mark.parametrize("bfloat16", [True, False])
def test_muon_is_torchs_and_uses_bfloat16_only_where_the_hardware_has_it(monkeypatch, bfloat16):
    monkeypatch.setattr(precision, "_CPU_HAS_BFLOAT16", bfloat16)
    rng = torch.Generator().manual_seed(0)
    ours = [torch.nn.Parameter(0.01 * torch.randn(shape, generator=rng)) for shape in ((8, 20), (20, 8))]
    theirs = copy.deepcopy(ours)
    optimizers = Muon(ours, 0.1), torch.optim.Muon(theirs, 0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = second.grad = torch.randn(first.shape, generator=rng)
        for optimizer in optimizers:
            optimizer.step()
    difference = max(((a - b).norm() / b.norm()).item() for a, b in zip(ours, theirs, strict=True))
    assert difference < 1e-6 if bfloat16 else 1e-4 < difference < 0.05
