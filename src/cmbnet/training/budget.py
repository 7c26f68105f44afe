"""The disk and memory that a run needs, known before it starts."""

from pathlib import Path

import torch

from cmbnet.cleaners.networks import Network
from cmbnet.errors import CmbnetError
from cmbnet.resources import require_disk, require_memory
from cmbnet.simulation.skies import store_bytes
from cmbnet.training.settings import Run

_FIX = "lower trainer.micro_batch, model.batch or nside"
_RANK_BYTES = 5e8  # of a spawned process with torch


def require_room(run: Run, network: Network, out: Path, data_dir: Path, *, accelerator: str) -> None:
    """Refuse a run that can't fit, with the sizes."""
    survey, (pixels, features, cache) = run.survey, network.needs()
    weights = 4 * sum(parameter.numel() for parameter in network.parameters())

    stores = 0 if network.own_skies else store_bytes(survey, data_dir) * (1 + cache)
    require_disk(stores, data_dir, "simulating this run's skies")
    require_disk(7 * weights, out, "saving checkpoints")  # the best, and the last with Adam's state, old and new

    batch = run.model.batch // run.trainer.ranks
    examples = 4 * (len(survey.observed.bands) + 1) * len(survey.stokes) * pixels * batch
    # Autograd keeps about 16 bytes for each feature, and each level has half the features of the one above.
    activations = 16 * features * pixels * min(run.trainer.micro_batch or batch, batch)
    needed = 5 * weights + 2 * examples + activations
    if accelerator != "cuda":
        require_memory(
            (needed + (_RANK_BYTES if run.trainer.devices > 1 else 0)) * run.trainer.devices, "training", fix=_FIX
        )
    elif needed > (total := torch.cuda.get_device_properties(0).total_memory):
        raise CmbnetError(f"training needs about {needed / 1e9:.1f} GB on a GPU that has {total / 1e9:.1f} GB: {_FIX}")
