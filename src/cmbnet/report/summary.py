"""An evaluation's key figures as tables and sentences, for its page and for the terminal."""

from collections.abc import Mapping
from typing import Any

from cmbnet.report.text import Cell, columns, show

Metrics = Mapping[str, Any]
HeadedRows = tuple[list[str], list[list[Cell]]]

_METHOD_COLUMNS = {
    "MSE, µK²": "mse_uk2",
    "±": "mse_error_uk2",
    "median, µK²": "median_mse_uk2",
    "at |b| > 20°, µK²": "high_latitude_mse_uk2",
    "raw MSE, µK²": "raw_mse_uk2",
    "rms, µK": "rms_uk",
    "spectrum MSE, µK⁴": "spectrum_mse_uk4",
    "seconds a sky": "seconds_per_sky",
}


def stamp(metrics: Metrics) -> str:
    """What every figure must be read with."""
    seen = {True: " (seen in training)", False: " (not seen in training)", None: ""}[metrics["galaxy_seen_in_training"]]
    return f"{metrics['sky']} sky{seen}, Nside {metrics['nside']}, {metrics['hardware']}"


def method_table(metrics: Metrics) -> HeadedRows:
    rows = [[name, *(scores[key] for key in _METHOD_COLUMNS.values())] for name, scores in metrics["methods"].items()]
    return ["method", *_METHOD_COLUMNS], rows


def check_table(metrics: Metrics) -> HeadedRows:
    header = ["measure", "value", "target", "holds"]
    return header, [[check[key] for key in header] for check in metrics["checks"].values()]


def checks_held(metrics: Metrics) -> str:
    return f"{sum(check['holds'] for check in metrics['checks'].values())} of {len(metrics['checks'])}"


def summary(metrics: Metrics) -> str:
    """A few lines for the terminal."""
    lines = [
        f"{metrics['fields']} on {metrics['skies']} test skies: {stamp(metrics)}",
        columns(*method_table(metrics)),
        f"{checks_held(metrics)} checks hold",
    ]
    failed = [check for check in metrics["checks"].values() if not check["holds"]]
    return "\n".join(
        lines + [f"  {each['measure']}: {show(each['value'])}, target {each['target']}" for each in failed]
    )
