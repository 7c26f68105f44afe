"""Choosing a command, and turning errors into one line."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from cmbnet.cli.config import choices
from cmbnet.errors import CmbnetError
from cmbnet.settings import CONF

COMMANDS = {
    "train": "simulate what is missing, train a network and evaluate it",
    "evaluate": "score a checkpoint on test skies, beside the ILC baselines",
    "simulate": "fill a store of simulated skies",
    "predict": "clean observed maps, with a network or an ILC",
    "bmodes": "measure B modes and the tensor-to-scalar ratio r from polarized maps",
    "reconstruct": "recover the largest scales from a cut sky",
    "compare": "put many runs in one table and one set of figures",
}
_COMMON = """Every command also takes:
  seed=N            the seed of every random draw
  out=DIR           where files go (default: a new folder under outputs/)
  report=false      the results without the page and its figures
  -m                sweep over values that are separated by commas
  --config-dir DIR  a folder of your own configs, such as DIR/experiment/mine.yaml
  --cfg job         show the whole configuration, and run nothing"""


def main(argv: Sequence[str] | None = None) -> None:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    # Training imports Triton, which reports a skipped collection as a leak.
    if argv is None and command != "train":
        _collect_less()
    try:
        if command in ("-h", "--help"):
            print(_overview())
        elif command == "--version":
            print(f"cmbnet {version('cmbnet')}")
        elif command not in COMMANDS:
            raise CmbnetError(f"there is no command {command!r}: choose from {', '.join(COMMANDS)}")
        elif {"-h", "--help"} & set(arguments):
            print(_help(command))
        else:
            from cmbnet.resources import tidy_thread_setting

            tidy_thread_setting()  # before any library reads it
            if command == "bmodes":  # its many small matrices make BLAS's threads spin, if other programs run too
                os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

            from cmbnet.cli.launch import launch

            launch(command, arguments)
    except (CmbnetError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: the job ran out of memory: lower its resolution or size, or raise the limit on memory")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


def _collect_less() -> None:
    """Searching imported modules for garbage, as they load and again at exit, takes a sixth of a small job's time."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _overview() -> str:
    commands = "\n".join(f"  {name:<12} {does}" for name, does in COMMANDS.items())
    return (
        f"usage: cmbnet COMMAND [key=value ...]\n\n{commands}\n\n{_COMMON}\n\n`cmbnet COMMAND --help` lists its keys."
    )


def _help(command: str) -> str:
    """The command's config file with its comments, and with each group shown as its choices."""
    lines = []
    for line in (CONF / f"{command}.yaml").read_text(encoding="utf-8").splitlines():
        name, _, default = line.removeprefix("  - ").partition(": ")
        if line == "  - survey":
            lines += (CONF / "survey.yaml").read_text(encoding="utf-8").splitlines()[1:]
        elif line.startswith("  - ") and (CONF / name).is_dir():
            lines.append(f"{name}: {default}  # {', '.join(choices(name))}")
        elif line not in ("defaults:", "  - base", "  - _self_"):
            lines.append(line)
    return "\n".join([f"usage: cmbnet {command} [key=value ...]", "", *lines, "", _COMMON])
