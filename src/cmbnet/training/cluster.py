"""The devices and processes that a run trains on."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy

from cmbnet.errors import CmbnetError
from cmbnet.nets.precision import gpus
from cmbnet.resources import keep_freed_memory
from cmbnet.training.settings import Hardware


def trainer_options(hardware: Hardware) -> dict[str, Any]:
    """The arguments of `lightning.Trainer` that say where it runs. `plugins` is a list that can be added to."""
    accelerator, count = ("cpu", 0) if hardware.accelerator == "cpu" else gpus()
    if (count or hardware.accelerator == "gpu") and count < hardware.devices:
        raise CmbnetError(
            f"trainer.devices={hardware.devices} on GPUs, but PyTorch sees {count}: lower it or use trainer=cpu"
        )
    job = _job(hardware)
    strategy: DDPStrategy | str = "auto"
    if job:
        strategy = DDPStrategy(find_unused_parameters=hardware.find_unused_parameters)
    elif hardware.ranks > 1:
        # Lightning's plain DDP reruns the command line for each rank, which would replay a whole sweep.
        strategy = _SpawnedRanks(start_method="spawn", find_unused_parameters=hardware.find_unused_parameters)
    return {
        "accelerator": accelerator,
        "devices": hardware.devices,
        "num_nodes": hardware.nodes,
        "strategy": strategy,
        "plugins": [job or LightningEnvironment()],
        "benchmark": accelerator == "cuda",
    }


def is_first_rank(hardware: Hardware) -> bool:
    """False in all but one of the processes that a cluster has started for a run."""
    job = _job(hardware)
    return job is None or job.global_rank() == 0


@contextmanager
def without_banners() -> Iterator[None]:
    """Leave out Lightning's notes on the hardware and its tips. Its warnings still show."""
    levels = _raise_log_levels()
    try:
        with _without_srun_hint():
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


@contextmanager
def _without_srun_hint() -> Iterator[None]:
    """Wherever Slurm is installed, Lightning warns that a run may need `srun`. cmbnet then starts the ranks itself."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The `srun` command is available")
        yield


def _raise_log_levels() -> dict[logging.Logger, int]:
    levels = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    for logger in levels:
        logger.setLevel(logging.WARNING)
    return levels


class _SpawnedRanks(DDPStrategy):
    def setup_environment(self) -> None:
        """This runs in each new process, which is cmbnet's own."""
        _raise_log_levels()
        keep_freed_memory()
        super().setup_environment()


@_without_srun_hint()
def _job(hardware: Hardware) -> ClusterEnvironment | None:
    """The job that has started a process for each rank, if there is one. Otherwise the ranks are spawned."""
    job: ClusterEnvironment | None = None
    try:
        if hardware.ranks > 1 and TorchElasticEnvironment.detect():
            job = TorchElasticEnvironment()
        elif hardware.ranks > 1 and SLURMEnvironment.detect():
            job = SLURMEnvironment(auto_requeue=False)  # Lightning would keep a checkpoint of its own for that
        if job and job.world_size() > 1:
            job.validate_settings(hardware.devices, hardware.nodes)
            if job.world_size() != hardware.ranks:
                raise ValueError(f"it has {job.world_size()}, and they make {hardware.ranks}")
            return job
    except (RuntimeError, ValueError) as error:
        raise CmbnetError(f"the job's tasks don't suit trainer.devices and trainer.nodes: {error}") from None
    if hardware.nodes > 1:
        raise CmbnetError(
            f"trainer.nodes={hardware.nodes} needs a Slurm job of {hardware.ranks} tasks: see docs/scaling.md"
        )
    return None
