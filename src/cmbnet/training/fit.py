"""A training run, from its settings to its checkpoints."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

import lightning
import torch
from lightning.pytorch.callbacks import ProgressBar, TQDMProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from cmbnet.cleaners.checkpoint import describe, load_weights, read_checkpoint
from cmbnet.cleaners.networks import ModuleSource, Network, build_network
from cmbnet.errors import CmbnetError
from cmbnet.inference import find_checkpoint
from cmbnet.training.budget import require_room
from cmbnet.training.checkpoints import BestCheckpoint, LastCheckpoint, VerifiedCheckpointIO
from cmbnet.training.cluster import is_first_rank, trainer_options, without_banners
from cmbnet.training.data import SkyData
from cmbnet.training.folder import RunFolder
from cmbnet.training.interruptions import SaveOnSignal, passing_signals_on
from cmbnet.training.module import Separator
from cmbnet.training.parts import build_parts
from cmbnet.training.settings import Run
from cmbnet.training.tensorboard import TensorBoardExtras

_LOGGED_POINTS = 200


def train(
    run: Run,
    out: Path | str,
    *,
    data_dir: Path | str = "data",
    network: ModuleSource | None = None,
    logger: Logger | Sequence[Logger] | Literal[False] | None = None,
    callbacks: Sequence[lightning.Callback] = (),
) -> Path | None:
    """Simulate what is missing and train, or carry on with the same run in `out`, which `run` may lengthen.

    `network` is the class or factory of `model=custom`, in place of its `_target_`. `logger` replaces the run's
    loggers, and `callbacks` are added to its own. Returns the best checkpoint, or None on the ranks of a cluster job
    other than the first.
    """
    folder, data_dir = RunFolder(Path(out).expanduser().absolute()), Path(data_dir).expanduser().absolute()
    settings, source = run.model.network.with_source(network)
    run = run.replace(model=run.model.replace(network=settings))
    options, first = trainer_options(run.trainer), is_first_rank(run.trainer)
    taken = folder.steps_taken(run)
    with torch.device("meta"):  # so that a network too large is refused before it takes its memory
        outline = build_network(settings, run.survey, source=source)
    require_room(run, outline, folder.path, data_dir, accelerator=options["accelerator"])

    with without_banners(), _one_line_errors():
        # Every part is built before the first file is written, so that a mistake in one shows at once.
        module = _module(run, build_network(settings, run.survey, source=source), resumed=taken is not None)
        trainer = _trainer(run, folder, taken or 0, options, logger, callbacks)
        with folder.claim(run, taken) if first else nullcontext():
            data = SkyData(run, module.network, data_dir)
            data.prepare_data()  # before the ranks connect: they would time out waiting for a long simulation
            if taken != run.model.steps:
                _fit(trainer, module, data, None if taken is None else folder.last)
    return folder.best if first else None


def _fit(trainer: lightning.Trainer, module: Separator, data: SkyData, last: Path | None) -> None:
    """Train, and leave the process's signal handlers, threads and random numbers as they were."""
    with passing_signals_on(trainer), torch.random.fork_rng(devices=[]):
        try:
            trainer.fit(module, data, ckpt_path=last, weights_only=True)
        finally:
            module.release_threads()


def _module(run: Run, network: Network, *, resumed: bool) -> Separator:
    if run.init and not resumed:
        path = find_checkpoint(run.init)
        checkpoint = read_checkpoint(path)
        about = describe(checkpoint, path)
        theirs, ours = (
            f"{len(survey.observed.bands)} bands and fields={survey.fields}" for survey in (about.survey, run.survey)
        )
        if about.network.kind != run.model.network.kind or (theirs != ours and not about.network.any_instrument):
            raise CmbnetError(f"init={run.init} is of model={about.name} with {theirs}: train the same, or drop init=")
        load_weights(network, checkpoint, path)
    module = Separator(network, run, trained=resumed or run.init is not None)
    module.configure_optimizers()
    return module


def _trainer(
    run: Run, folder: RunFolder, taken: int, options: dict[str, Any], logger: Any, callbacks: Sequence[Any]
) -> lightning.Trainer:
    if logger is None:
        logger = build_parts(run.logger, where="logger", kind=Logger, save_dir=str(folder.path)) or False
    callbacks = [*build_parts(run.callbacks, where="callbacks", kind=lightning.Callback), *callbacks]
    interval = min([max(run.model.steps // _LOGGED_POINTS, 1), *map(len, run.epochs_after(taken))])
    if not any(isinstance(callback, ProgressBar) for callback in callbacks):
        callbacks.append(TQDMProgressBar(refresh_rate=interval))
    # Lightning runs the checkpoints last, in this order, so last.ckpt knows the latest best score.
    saving = [SaveOnSignal(folder.last), BestCheckpoint(folder.best), LastCheckpoint(folder.last)]
    options["plugins"].append(VerifiedCheckpointIO())
    return lightning.Trainer(
        **options,
        default_root_dir=folder.path,
        logger=logger,
        callbacks=[*callbacks, TensorBoardExtras(), *saving],
        max_epochs=len(run.validation_steps()),
        max_steps=run.model.steps,
        reload_dataloaders_every_n_epochs=1,
        use_distributed_sampler=False,
        num_sanity_val_steps=0,
        log_every_n_steps=interval,
        enable_model_summary=False,
    )


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except MisconfigurationException as error:
        raise CmbnetError(" ".join(str(error).split())) from error
    except torch.multiprocessing.ProcessRaisedException as error:  # it holds a spawned rank's traceback
        if message := re.search(r"(?:CmbnetError|MisconfigurationException): (.*)\s*$", str(error)):
            raise CmbnetError(message[1]) from None
        raise
