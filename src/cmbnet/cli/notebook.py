"""`cmbnet.train`: training from Python with the command's own overrides, which is why it lives beside Hydra."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cmbnet.cli.launch import compose_config, new_folder
from cmbnet.cli.train import build_run
from cmbnet.errors import CmbnetError
from cmbnet.training.settings import Run


def train(
    run: Run | Sequence[str] | str = (),
    out: Path | str | None = None,
    *,
    data_dir: Path | str | None = None,
    config_dir: Path | str | None = None,
    **parts: Any,
) -> Path | None:
    """Train a network, and return its best checkpoint for `load_model` or `evaluate`.

    `run` is a `Run`, or the overrides of `cmbnet train` as a list or as one string, with the user's own configs in
    `config_dir`. `parts` are Python objects for `cmbnet.training.fit.train`: `network`, `logger` and `callbacks`.
    The same call with the same `out` carries on. A cluster job's other ranks get None.
    """
    if not isinstance(run, Run):
        overrides = shlex.split(run) if isinstance(run, str) else run
        if unread := [each for each in overrides if each.partition("=")[0] in ("baselines", "paired_skies", "report")]:
            raise CmbnetError(f"{unread[0]} is for the evaluation: call cmbnet.evaluate on the checkpoint")
        config = compose_config("train", overrides, config_dir=config_dir)
        run, out, data_dir = build_run(config), out or config["out"], data_dir or config["data_dir"]
    elif config_dir is not None:
        raise CmbnetError("config_dir goes with overrides, and a Run is already composed: give it to compose_run")

    from cmbnet.training import fit

    folder = Path(out).expanduser() if out else new_folder("train", run.model.name)
    return fit.train(run, folder, data_dir=Path(data_dir or "data").expanduser(), **parts)
