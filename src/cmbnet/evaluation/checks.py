"""What a scientist needs before trusting a map, each with its target. A check with nothing to measure is left out."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cmbnet.evaluation.spectra import PAPER_LMAX
from cmbnet.metrics.moments import ratio
from cmbnet.metrics.spectra import broad_bins

TEMPERATURE_LMAX = 1000
TRANSFER_BIN = 10
"""With three paired skies, one low multipole's transfer function is uncertain by the 1% that it is held to."""


class Check(NamedTuple):
    """A measured `value`, which `holds` if it meets the `target`."""

    name: str
    measure: str
    value: float
    target: str
    holds: bool


def checks(scores: dict[str, Any], nside: int) -> dict[str, dict[str, Any]]:
    """Name -> measure, value, target and whether it holds, from one method's scores."""
    found = [*_spectra(scores["spectra"], nside), *_pixels(scores)]
    return {
        check.name: {"measure": check.measure, "value": check.value, "target": check.target, "holds": bool(check.holds)}
        for check in found
        if np.isfinite(check.value)
    }


def split_region(regions: dict[str, dict[str, Any]]) -> str:
    """Where the splits are judged. TT's noise bias shows only with the plane masked; EE and BB get no such help."""
    return "masked" if "masked" in regions and "EE" not in regions["kept"] else "kept"


def _reach(lmax: int, nside: int) -> int:
    """Maps that don't reach `lmax` are strong at their band limit, and alias by more than 1% above 2 Nside."""
    return lmax if lmax < 3 * nside else 2 * nside


def _worst(values: np.ndarray) -> float:
    return float(np.abs(values).max()) if values.size else np.nan


def _spectra(regions: dict[str, dict[str, Any]], nside: int) -> Iterator[Check]:
    lmax = _reach(TEMPERATURE_LMAX, nside)
    name, kept = next(iter(regions["kept"].items()))
    span = f"{name}, ℓ ≤ {min(lmax, round(kept['ell'][-1]))}"
    ell = kept["ell"][kept["ell"] <= lmax]
    for key, measure in {"transfer": "", "boosted_transfer": " at twice the CMB power"}.items():
        if key in kept and ell.size:
            modes = broad_bins(ell, width=TRANSFER_BIN) * (2 * ell + 1)
            value = 100 * _worst(modes @ kept[key][: ell.size] / modes.sum(axis=1) - 1)
            measure = f"Transfer function{measure}: largest departure from 1, % ({span}, Δℓ ≥ {TRANSFER_BIN})"
            yield Check(key, measure, value, "≤ 1", value <= 1)
    for region, spectra in regions.items():
        value = _worst(spectra[name]["scatter_over_cosmic_variance"][spectra[name]["ell"] <= lmax])
        key, where = ("scatter", "") if region == "kept" else ("masked_scatter", ", masked")
        measure = f"Spectrum's scatter over cosmic variance{where}: largest ({span})"
        yield Check(key, measure, value, "< 0.5", value < 0.5)
    cleanest = regions[split_region(regions)]
    if "splits" not in cleanest[name]:
        return
    if name == "EE":
        for each, spectrum in cleanest.items():
            yield _polarization(each, spectrum.get("nulled_splits", spectrum["splits"]), _reach(PAPER_LMAX, nside))
        return
    splits = cleanest[name]["splits"]
    noisy = (splits["ell"] > lmax / 2) & (splits["ell"] <= lmax)
    value = 100 * float(ratio(ratio(splits["bias_dl_uk2"], splits["true_dl_uk2"])[noisy].sum(), noisy.sum()))
    measure = f"Cross-spectrum of two splits: mean bias, % ({name}, {lmax // 2} < ℓ ≤ {lmax})"
    yield Check("split_bias", measure, value, "within ±1", abs(value) <= 1)


def _polarization(name: str, splits: dict[str, Any], lmax: int) -> Check:
    allowed = np.maximum(0.03 * np.abs(splits["true_dl_uk2"]), splits["error_dl_uk2"])
    inside = splits["ell"] <= lmax
    value = _worst(ratio(splits["bias_dl_uk2"], allowed)[inside])
    measure = f"Mean {name} from two splits: largest bias over the greater of 3% and its error bar (ℓ ≤ {lmax})"
    return Check(f"mean_{name.lower()}", measure, value, "≤ 1", value <= 1)


def _pixels(scores: dict[str, Any]) -> Iterator[Check]:
    value = scores["seam_rms_ratio"]
    yield Check("seams", "Residual rms at face edges over that inside", value, "0.95 to 1.05", abs(value - 1) <= 0.05)
    for region, intervals in scores.get("coverage", {}).items():
        for level, fraction in intervals.items():
            measure = f"Coverage of the {level}% interval at {region.replace('_', ' ')}, %"
            value, nominal = 100 * fraction, int(level)
            target = f"{nominal - 5} to {nominal + 5}"
            yield Check(f"coverage_{level}_{region}", measure, value, target, abs(value - nominal) <= 5)
    if parts := scores.get("training_range"):
        value = float(ratio(parts["outside"]["stated_rms_uk"], parts["inside"]["stated_rms_uk"]))
        yield Check(
            "outside_errors", "Stated error outside the training range over that inside", value, "> 1", value > 1
        )
