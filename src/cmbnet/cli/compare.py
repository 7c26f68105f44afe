"""`cmbnet compare`."""

from pathlib import Path
from typing import Any

from cmbnet.api import compare_into
from cmbnet.report.text import columns
from cmbnet.settings import Settings


class Options(Settings):
    """The keys of conf/compare.yaml."""

    runs: str | tuple[str, ...] | None
    seed: int
    report: bool = True


def run(config: dict[str, Any], out: Path) -> None:
    options = Options.parse(config)
    paths = [options.runs] if isinstance(options.runs, str) else options.runs or ()
    table = compare_into(out, paths, report=options.report)
    print(f"{columns(*table.brief())}\nTable: {out / 'summary.csv'}")
    if options.report:
        print(f"Report: {out / 'report.html'}")
