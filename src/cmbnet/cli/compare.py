"""`cmbnet compare`."""

from pathlib import Path
from typing import Any

from cmbnet.errors import CmbnetError
from cmbnet.report.runs import read_runs
from cmbnet.settings import Settings


class Options(Settings):
    """The keys of conf/compare.yaml."""

    runs: str | tuple[str, ...] | None
    seed: int


def run(config: dict[str, Any], out: Path) -> None:
    paths = Options.parse(config).runs or ()
    runs = read_runs([paths] if isinstance(paths, str) else paths)
    if (out / "metrics.json").exists():
        raise CmbnetError(f"{out} holds a run, whose report this would replace: choose another out=")

    from cmbnet.report.compare import comparison_table, write_comparison
    from cmbnet.report.text import columns

    page = write_comparison(runs, out)
    print(f"{columns(*comparison_table(runs))}\nTable: {out / 'summary.csv'}\nReport: {page}")
