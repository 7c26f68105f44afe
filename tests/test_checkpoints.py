import errno
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from cmbnet.cleaners.checkpoint import read_checkpoint, write_checkpoint
from cmbnet.errors import CmbnetError
from cmbnet.inference import load_model
from cmbnet.observations import Observations
from cmbnet.training.fit import train

FIXTURES = Path(__file__).parent / "fixtures"


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_bad_checkpoints_are_refused_and_run_nothing(tmp_path):
    good, bad = FIXTURES / "checkpoint-format-2-hybrid.ckpt", tmp_path / "bad.ckpt"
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
        ({"cmbnet": {"format": 2}}, "doesn't describe its run"),
        (read_checkpoint(good) | {"state_dict": {}}, "weights of another network"),
    ):
        torch.save(foreign, bad)
        with pytest.raises(CmbnetError, match=message):
            load_model(bad)
    assert not (tmp_path / "ran").exists()


def test_a_full_disk_spares_the_last_checkpoint(tmp_path, monkeypatch):
    path = tmp_path / "last.ckpt"
    path.write_bytes(b"earlier")

    def fill_the_disk(_, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_the_disk)
    with pytest.raises(CmbnetError, match="No space left"):
        write_checkpoint(path, {})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize("name", ["hybrid", "unet"])
def test_a_format_2_checkpoint_still_gives_its_map(name):
    model = load_model(FIXTURES / f"checkpoint-format-2-{name}.ckpt", device="cpu")
    with np.load(FIXTURES / "checkpoint-format-2.npz") as recorded:
        maps, expected = recorded["maps"], recorded[name]
    uncalibrated = model.fit(Observations.of(maps, model.survey.observed, model.survey.kept())).cleaned.cmb
    assert np.std(uncalibrated - expected) < 0.005 * expected.std()
    assert np.std(model.clean(maps).cmb - expected) < 0.03 * expected.std()


def test_a_format_2_run_carries_on_with_its_optimisers_state(tiny, data_dir, tmp_path):
    out = shutil.copytree(FIXTURES / "run-format-2", tmp_path / "run")
    before = read_checkpoint(out / "checkpoints/last.ckpt")
    run = tiny(
        "instrument=planck_ideal",
        "noise=white",
        "bands=[100,143,217]",
        "model.network.channels=[4]",
        "model.network.mixed_precision=false",
    )
    train(run, out, data_dir=data_dir)
    after = read_checkpoint(out / "checkpoints/last.ckpt")
    assert (before["cmbnet"]["step"], after["cmbnet"]["step"], after["global_step"]) == (3, 6, 6)
    assert after["optimizer_states"][0]["state"][0]["step"] == 6
    assert json.loads((out / "run.json").read_bytes())["format"] == 3
    # Adam moves a weight by about the learning rate at most, so the last three steps took theirs from the schedule.
    moved = (after["state_dict"]["network.body.head.bias"] - before["state_dict"]["network.body.head.bias"]).abs().max()
    assert moved == pytest.approx(sum(map(run.model.lr_at, range(3, 6))), rel=0.15)


def test_cleaning_imports_nothing_of_training_and_leaves_the_allocator_alone():
    script = f"""
import sys, numpy, cmbnet.resources
cmbnet.resources.keep_freed_memory = None
from cmbnet.inference import load_model
load_model({str(FIXTURES / "checkpoint-format-2-hybrid.ckpt")!r}).clean(
    numpy.load({str(FIXTURES / "checkpoint-format-2.npz")!r})["maps"]
)
print([name for name in sys.modules if name.startswith(("cmbnet.training", "lightning"))])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b"[]"
