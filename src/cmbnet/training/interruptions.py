"""Saving a checkpoint when the process is asked to stop."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
import torch
from torch.multiprocessing import ProcessExitedException

from cmbnet.errors import CmbnetError

log = logging.getLogger(__name__)

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2)  # submitit sends the last before Slurm's time limit
_SIGNALLED = 128  # a shell's exit status for a signal is this plus its number
_GRACE_SECONDS = 60


class _Stopped(SystemExit):
    """It also ends a spawned rank, whose exit status then tells the signal."""

    code: int


class SaveOnSignal(lightning.Callback):
    """Lets the step or validation under way finish, saves `path`, and stops every rank at that same step."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.received = 0

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        # This replaces Lightning's handler, whose broadcast from within a step would put the ranks out of turn.
        # Lightning restores the process's own handlers when it ends.
        _handle(lambda number, _: setattr(self, "received", number))

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        number = self.received
        if trainer.world_size > 1:
            own = torch.tensor(number, device=trainer.strategy.root_device)
            number = int(trainer.strategy.reduce(own, reduce_op="max"))
        if number:
            trainer.save_checkpoint(self.path, weights_only=False)
            raise _Stopped(_SIGNALLED + number)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self.on_train_batch_start(trainer)


@contextmanager
def passing_signals_on(trainer: lightning.Trainer) -> Iterator[None]:
    """Pass signals on to spawned ranks, and once `SaveOnSignal` has saved, let the signal have its usual effect."""
    launcher: Any = trainer.strategy.launcher

    def forward(number: int, _: Any) -> None:
        if not getattr(launcher, "procs", None):
            raise _Stopped(_SIGNALLED + number)
        launcher.kill(number)

    earlier = _handle(forward)
    try:
        yield
        return
    except _Stopped as stopped:
        number = stopped.code - _SIGNALLED
    except ProcessExitedException as error:
        number = -error.exit_code if error.exit_code < 0 else error.exit_code - _SIGNALLED
        if number not in _SIGNALS:
            raise
    finally:
        for each, handler in earlier.items():
            signal.signal(each, handler)
    message = f"Stopped by {signal.Signals(number).name}: the same command with the same out= carries on"
    if trainer.is_global_zero:
        log.warning(message)
    if signal.getsignal(number) is signal.SIG_DFL:
        raise SystemExit(_SIGNALLED + number)  # which, unlike the signal itself, lets Python clean up
    signal.raise_signal(number)
    if os.environ.get("SUBMITIT_EXECUTOR") == "slurm":
        # submitit outlives the signal. It would take an error for the job's result, and not wait for it to be requeued.
        raise SystemExit(_SIGNALLED + number)
    raise CmbnetError(message)


def outlive_signals(worker: int) -> None:
    """For loader processes. Slurm signals them too, and they must last until their rank has saved."""
    _handle(lambda *_: signal.alarm(_GRACE_SECONDS))


def _handle(handler: Callable[[int, Any], Any]) -> dict[signal.Signals, Any]:
    """Install a handler, and return the earlier ones. Only the main thread gets signals."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    handled = [number for number in _SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    return {number: signal.signal(number, handler) for number in handled}
