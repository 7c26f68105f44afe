"""`cmbnet predict`: clean observed maps."""

from pathlib import Path
from typing import Any

from cmbnet.io.ownership import replaceable
from cmbnet.io.results import check_out
from cmbnet.prediction.options import PredictOptions
from cmbnet.resources import keep_freed_memory, wait_briefly


def run(config: dict[str, Any], out: Path) -> None:
    options = PredictOptions.parse(config)
    check_out(out, "predict", [*options.maps, *options.other_paths()])

    from cmbnet.prediction.job import Job
    from cmbnet.report.prediction_summary import summary, write_prediction, write_skies

    wait_briefly()
    if options.ckpt:
        keep_freed_memory()
    job = Job(options, out)
    check_out(out, "predict", job.paths())
    replaceable(out, "predict", [f"{job.component}.fits"], job.paths())
    if job.skies:
        metrics, written = write_skies(job, out, report=options.report)
    else:
        metrics = (findings := job.run()).metrics
        written = write_prediction(findings, out, inputs=job.paths(), report=options.report)
    print(summary(metrics), *(f"{role}: {path}" for role, path in written.items()), sep="\n")
