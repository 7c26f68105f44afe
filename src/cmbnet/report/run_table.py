"""A row of settings and scores for each of many runs, from their metrics alone."""

import csv
from collections.abc import Mapping
from pathlib import Path

from cmbnet.errors import CmbnetError
from cmbnet.report.summary import HeadedRows, Metrics, checks_held
from cmbnet.report.text import Cell

_SETUP = ("model", "sky", "galaxy_seen_in_training", "instrument", "fields", "nside", "skies", "seed", "hardware")
_SCORES = {
    "mse_uk2": "MSE, µK²",
    "high_latitude_mse_uk2": "at |b| > 20°, µK²",
    "spectrum_mse_uk4": "spectrum MSE, µK⁴",
    "best_baseline": "best baseline",
    "best_baseline_mse_uk2": "its MSE, µK²",
}
_NOT_LABELS = ("version", "step", "trained_on", "sha256")  # the rest of a checkpoint's provenance is its run's labels

type Row = dict[str, Cell]


class RunTable:
    """Each run's labels, which include a sweep's values, then what was tested, then the scores."""

    def __init__(self, runs: Mapping[str, Metrics]) -> None:
        self._runs = list(runs)
        labels, setups, self._scores = zip(*(_parts(name, metrics) for name, metrics in runs.items()), strict=True)
        self.settings: dict[str, list[Cell]] = {}
        """Each column of labels and setup, with a value for every run."""
        setup = {key: [each[key] for each in setups] for key in setups[0]}
        self._chosen = ["model", "sky", "nside", "seed"]
        for key in dict.fromkeys(["experiment", "scale", *(key for each in labels for key in each)]):
            values = [each.get(key, "") for each in labels]
            if key in setup and any(label not in ("", str(own)) for label, own in zip(values, setup[key], strict=True)):
                key = f"swept_{key}"  # such as training's seed, where the test skies have another
            self.settings[key] = values
            self._chosen.append(key)
        self.settings |= setup

    def shared(self) -> Row:
        """The settings that are the same in every run."""
        return {key: values[0] for key, values in self.settings.items() if len(set(values)) == 1}

    def brief(self) -> HeadedRows:
        """The choices in which the runs differ, and their main scores."""
        varying = self._varying()
        rows = [[row[key] for key in ("run", *varying, *_SCORES, "checks_held")] for row in self._rows()]
        return ["run", *varying, *_SCORES.values(), "checks held"], rows

    def names(self) -> list[str]:
        """Short names for curves: the choices that differ, or where those don't tell runs apart, their folders."""
        keys = [key for key in self._varying() if key in ("experiment", "model", "scale", "sky")]
        names = [", ".join(str(row[key]) for key in keys) for row in self._rows()]
        return names if keys and len(set(names)) == len(names) else self._runs

    def write_csv(self, path: Path) -> None:
        rows = self._rows()
        with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
            keys = list(dict.fromkeys(key for row in rows for key in row))
            writer = csv.DictWriter(file, keys, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow({key: _inert(key) for key in keys})
            writer.writerows({key: _inert(cell) for key, cell in row.items()} for row in rows)

    def _varying(self) -> list[str]:
        return [key for key, values in self.settings.items() if key in self._chosen and len(set(values)) > 1]

    def _rows(self) -> list[Row]:
        return [
            {"run": name, **{key: values[i] for key, values in self.settings.items()}, **self._scores[i]}
            for i, name in enumerate(self._runs)
        ]


def _parts(name: str, metrics: Metrics) -> tuple[Row, Row, Row]:
    try:
        return _labels(metrics), _setup(metrics), _scores(metrics)
    except (KeyError, TypeError, AttributeError) as error:
        raise CmbnetError(f"{name}: its metrics.json is damaged ({error!r}): evaluate that run again") from None


def _labels(metrics: Metrics) -> Row:
    records = metrics["provenance"]
    keys = dict.fromkeys(key for record in records for key in record if key not in _NOT_LABELS)
    trained = {key: "+".join(dict.fromkeys(str(record.get(key, "")) for record in records)) for key in keys}
    return {**trained, **metrics.get("labels", {})}


def _setup(metrics: Metrics) -> Row:
    setup = {key: metrics[key] for key in (*_SETUP, "noise", "noise_level", "sky_fraction")}
    return {**setup, "bands": " ".join(metrics["bands"])}


def _scores(metrics: Metrics) -> Row:
    baselines = {name: scores for name, scores in metrics["methods"].items() if name != metrics["model"]}
    own = {key: metrics[key] for key in (*_SCORES, "median_mse_uk2", "raw_mse_uk2", "rms_uk")}
    rivals = {f"{name}_mse_uk2": scores["mse_uk2"] for name, scores in baselines.items()}
    return {
        **own,
        "checks_held": checks_held(metrics),
        # A method called `median` mustn't take the place of the model's median_mse_uk2.
        **{f"baseline_{key}" if key in own else key: mse for key, mse in rivals.items()},
        **{f"check_{key}": check["value"] for key, check in metrics["checks"].items()},
    }


def _inert(cell: Cell) -> Cell:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first. A number is no formula."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell
    return cell if cell.removeprefix("-").replace(".", "", 1).isdecimal() else f"'{cell}"
