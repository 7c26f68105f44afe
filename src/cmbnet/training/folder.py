"""A run's folder: whether it may be trained in, and how far its run has come."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cmbnet.cleaners.checkpoint import FORMAT_VERSION, read_checkpoint
from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import write_json
from cmbnet.io.ownership import owner
from cmbnet.io.results import check_out
from cmbnet.training.settings import Run

log = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.best = path / "checkpoints" / "best.ckpt"
        self.last = path / "checkpoints" / "last.ckpt"

    def steps_taken(self, run: Run) -> int | None:
        """How far this run has come here; None if it must start. Refuses a folder that holds any other's files."""
        check_out(self.path, "train")
        if self.last.exists():
            # The checkpoint says whose it is, so a run.json beside it that is damaged or missing is written again.
            checkpoint = read_checkpoint(self.last)
            self._require_same(run, checkpoint, self.last)
            if "optimizer_states" not in checkpoint:
                raise CmbnetError(f"{self.last} holds only weights: start from it with init= and another out=")
            step = int(checkpoint["cmbnet"]["step"])
            if step == run.model.steps and not self.best.exists():
                raise CmbnetError(f"{self.best} is missing from a finished run: put it back, or raise model.steps")
            return step
        if self.best.exists():
            self._require_same(run, read_checkpoint(self.best), self.best)
        elif owner(self.path):
            raise CmbnetError(f"{self.path} already holds other results: choose another out=")
        elif self.record.exists() and not self._has_own_record():
            raise CmbnetError(f"{self.record} is damaged or not cmbnet's: move it, or choose another out=")
        return None

    @contextmanager
    def claim(self, run: Run, taken: int | None) -> Iterator[None]:
        """Keep other processes out, and record the run. `taken` is what `steps_taken` gave."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise CmbnetError(f"another process is training in {self.path}: wait, or choose another out=") from None
        with lock:
            if self.steps_taken(run) != taken:
                raise CmbnetError(f"another process has just trained in {self.path}: run the command again")
            write_json(self.record, {"format": FORMAT_VERSION, **run.plain()})
            if taken is not None:
                log.info("Carrying on from step %d of %s", taken, self.last)
            yield

    def _require_same(self, run: Run, checkpoint: dict[str, Any], path: Path) -> None:
        earlier = Run.parse(checkpoint["cmbnet"].get("run"), where=str(path))
        if key := earlier.first_difference(run):
            fix = f"give at least its {earlier.model.steps}" if key == "model.steps" else "delete it"
            raise CmbnetError(f"{self.path} holds a run with a different {key}: choose another out=, or {fix}")
        if path == self.best and earlier.model.steps != run.model.steps:
            raise CmbnetError(f"{self.last} is missing, so that run can't be extended: use init= and another out=")

    def _has_own_record(self) -> bool:
        try:
            return {"survey", "model", "trainer"} <= json.loads(self.record.read_bytes()).keys()
        except ValueError, AttributeError:
            return False
