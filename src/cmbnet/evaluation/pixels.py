"""One method's errors in pixel space, gathered sky by sky."""

from collections import defaultdict
from typing import Any

import numpy as np

from cmbnet.cleaners.protocol import Cleaned
from cmbnet.metrics.maps import LatitudeZones, coverage, high_latitude
from cmbnet.metrics.moments import Moments, ratio
from cmbnet.metrics.seams import Seams
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.offsets import Offsets

INTERVALS = {"68": 0.9945, "95": 1.96}
"""The half-widths of Gaussian intervals, in standard deviations."""


class Regions:
    """The parts of a survey's sky that every method is scored on."""

    def __init__(self, survey: Survey) -> None:
        kept, high = survey.kept(), high_latitude(survey.nside)
        self.kept = Offsets(kept, dipole=survey.spin == 0)
        self.high = Offsets(kept & high, dipole=survey.spin == 0)
        self.latitudes = {"low_latitude": kept & ~high, "high_latitude": kept & high}
        self.zones = LatitudeZones(kept)
        self.seams = Seams(kept)


class PixelScores:
    """Call `add` for each sky, then `summary`."""

    def __init__(self, regions: Regions, fields: str) -> None:
        self._regions = regions
        self._fields = fields
        self._sums: defaultdict[str, Moments] = defaultdict(Moments)
        self._per_sky: list[float] = []

    def add(self, cleaned: Cleaned, truth: np.ndarray) -> np.ndarray:
        """Score one sky, and return its residual without monopole and dipole."""
        regions, sums = self._regions, self._sums
        raw = np.where(regions.kept.region, cleaned.cmb - truth, 0)
        residual = regions.kept.remove(raw)
        by_field = np.square(residual).sum(axis=-1, dtype=float) / regions.kept.size
        sums["by_field"].add(by_field)
        sums["mse"].add(by_field.mean())
        self._per_sky.append(by_field.mean())
        sums["high"].add(regions.high.mse(raw).mean())
        sums["raw"].add(np.square(raw).sum(dtype=float) / (len(raw) * regions.kept.size))
        sums["zones"].add(regions.zones.mean_square(residual))
        sums["seams"].add(regions.seams.mean_squares(residual))
        if cleaned.sigma is not None:
            # An error in the plane shifts the whole map's zero level, which the stated errors leave out.
            errors = np.where(regions.high.region, regions.high.remove(raw), residual)
            for name, region in regions.latitudes.items():
                sums[name].add([coverage(errors, cleaned.sigma, region, sigmas=z) for z in INTERVALS.values()])
        if cleaned.outside is not None:
            sigma = np.full_like(residual, np.nan) if cleaned.sigma is None else cleaned.sigma
            for name, part in {"outside": cleaned.outside, "inside": ~cleaned.outside}.items():
                region = part & regions.kept.region
                squares = [np.square(maps[:, region]).sum(dtype=float) / len(maps) for maps in (residual, sigma)]
                sums[name].add([region.sum(), *squares])
        return residual

    def summary(self) -> dict[str, Any]:
        sums = self._sums
        scores = {
            "mse_uk2": sums["mse"].mean,
            "mse_error_uk2": sums["mse"].error,
            "median_mse_uk2": np.median(self._per_sky),
            "sky_mse_uk2": self._per_sky,
            "rms_uk": np.sqrt(sums["mse"].mean),
            "high_latitude_mse_uk2": sums["high"].mean,
            "high_latitude_mse_error_uk2": sums["high"].error,
            "raw_mse_uk2": sums["raw"].mean,
            "field_mse_uk2": dict(zip(self._fields, sums["by_field"].mean, strict=True)),
            "latitude_rms_uk": np.sqrt(sums["zones"].mean),
            "seam_rms_ratio": self._regions.seams.rms_ratio(sums["seams"].mean),
        }
        if "low_latitude" in sums:
            scores["coverage"] = {
                name: dict(zip(INTERVALS, sums[name].mean, strict=True)) for name in self._regions.latitudes
            }
        if "outside" in sums:
            scores["training_range"] = {name: self._part(*sums[name].mean) for name in ("inside", "outside")}
        return scores

    def _part(self, size: float, squares: float, variances: float) -> dict[str, Any]:
        return {
            "fraction": size / self._regions.kept.size,
            "rms_uk": np.sqrt(ratio(squares, size)),
            "stated_rms_uk": np.sqrt(ratio(variances, size)),
        }
