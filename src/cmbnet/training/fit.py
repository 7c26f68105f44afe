"""A training run, from its settings to its checkpoints."""

import json
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import lightning
import torch
from filelock import FileLock, Timeout
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment

from cmbnet.cleaners.networks import build_network
from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import write_json
from cmbnet.resources import keep_freed_memory
from cmbnet.training.budget import require_room
from cmbnet.training.callbacks import Checkpoints, Progress, VerifiedCheckpointIO
from cmbnet.training.data import SkyData
from cmbnet.training.module import Separator
from cmbnet.training.settings import Run

log = logging.getLogger(__name__)


def train(run: Run, out: Path | str, *, data_dir: Path | str = "data") -> Path | None:
    """Simulate what is missing and train, or carry on with the same run in `out`.

    Returns the best checkpoint, or None on the ranks of a cluster job other than the first.
    """
    out, data_dir = Path(out).absolute(), Path(data_dir).absolute()
    last = out / "checkpoints" / "last.ckpt"
    keep_freed_memory()
    with _without_advice():
        trainer = _trainer(run, out)
        _check_folder(out, run)
        network = build_network(run.model.network, run.survey)
        require_room(run, network, out, data_dir, device=trainer.strategy.root_device)
        with _claim(out, run) if trainer.is_global_zero else nullcontext():
            data = SkyData(run, network, data_dir)
            if last.exists():
                log.info("Carrying on from %s", last)
            else:
                network.adapt(data.training, trained=False)
            try:
                trainer.fit(Separator(network, run), data, ckpt_path=last if last.exists() else None, weights_only=True)
            except torch.multiprocessing.ProcessRaisedException as error:
                if message := re.search(r"CmbnetError: (.*)\s*$", str(error)):
                    raise CmbnetError(message[1]) from None
                raise
    return last.with_name("best.ckpt") if trainer.is_global_zero else None


def _trainer(run: Run, out: Path) -> lightning.Trainer:
    hardware = run.trainer
    gpus = torch.cuda.device_count()
    on_gpu = hardware.accelerator == "gpu" or (hardware.accelerator == "auto" and gpus > 0)
    if on_gpu and gpus < hardware.devices:
        raise CmbnetError(
            f"trainer.devices={hardware.devices} on GPUs, but PyTorch sees {gpus}: lower it or use the CPU"
        )
    launched = hardware.ranks > 1 and int(os.environ.get("SLURM_NTASKS", 1)) == hardware.ranks
    if hardware.nodes > 1 and not launched:
        raise CmbnetError(
            f"trainer.nodes={hardware.nodes} needs a Slurm job of {hardware.ranks} tasks: see docs/scaling.md"
        )
    return lightning.Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=hardware.devices,
        num_nodes=hardware.nodes,
        # Lightning's plain `ddp` reruns the command line for each rank, which would replay a whole sweep.
        strategy="ddp" if launched else "ddp_spawn" if hardware.ranks > 1 else "auto",
        plugins=[VerifiedCheckpointIO()] if launched else [VerifiedCheckpointIO(), LightningEnvironment()],
        max_epochs=len(run.validation_steps()),
        reload_dataloaders_every_n_epochs=1,
        use_distributed_sampler=False,
        num_sanity_val_steps=0,
        log_every_n_steps=1,
        benchmark=on_gpu,
        logger=TensorBoardLogger(out, name="tensorboard", version="", default_hp_metric=False),
        callbacks=[Progress(), Checkpoints(out / "checkpoints")],
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _check_folder(out: Path, run: Run) -> None:
    """Refuse a folder that holds the results of anything but this very run. A run that saved nothing has none."""
    record = out / "run.json"
    if record.exists() and (out / "checkpoints").exists():
        earlier = Run.parse(json.loads(record.read_bytes()), where=str(record))
        if key := earlier.first_difference(run):
            raise CmbnetError(f"{out} holds a run with a different {key}: choose another out=, or delete it")
    elif any((out / name).exists() for name in ("checkpoints", "metrics.json", "report.html")):
        raise CmbnetError(f"{out} already holds other results: choose another out=")


@contextmanager
def _claim(out: Path, run: Run) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".lock").acquire(blocking=False)
    except Timeout:
        raise CmbnetError(f"another process is training in {out}: wait for it, or choose another out=") from None
    with lock:
        _check_folder(out, run)
        write_json(out / "run.json", run.plain())
        yield


@contextmanager
def _without_advice() -> Iterator[None]:
    """Lightning's banners and tips concern choices that cmbnet has made on purpose."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        yield
