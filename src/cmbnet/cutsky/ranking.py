"""Which estimator to trust, given a guess at the foregrounds left in a map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.cutsky.estimator import Estimator
from cmbnet.cutsky.harmonics import from_alm
from cmbnet.cutsky.settings import ESTIMATORS, Method, Response
from cmbnet.errors import CmbnetError
from cmbnet.sphere.arrays import as_maps, as_mask, with_data
from cmbnet.sphere.ordering import pixel_vectors, regrade
from cmbnet.sphere.transforms import analysis, nside_of

PAPER_FULL_SKY_Z = 33.0
"""Z in µK², for ℓ <= 10, of the paper's residual: 1% of WMAP7's ILC minus its V band."""


@dataclass(frozen=True)
class Score:
    """One estimator's `variance` (mode,) and `bias` (template, mode), and its `modes` for the map, if there is one."""

    method: Method
    variance: np.ndarray
    bias: np.ndarray
    modes: np.ndarray | None = None

    @property
    def bias2(self) -> float:
        """The total squared bias in µK², averaged over the templates."""
        return float(np.mean(np.sum(self.bias**2, axis=1)))

    def z(self, level: float = 1.0) -> float:
        """Z in µK², if the residuals are `level` times the template."""
        return float(self.variance.sum()) + level**2 * self.bias2


@dataclass(frozen=True)
class Ranking:
    """`scores` run from best to worst. `unavailable` says why each other estimator can't work with this cut."""

    scores: list[Score]
    unavailable: list[str]

    def crossovers(self) -> list[tuple[float, Score]]:
        """Each estimator that is ever the best, and the multiple of the template from which it is."""
        best = min(self.scores, key=lambda score: (score.z(0), score.bias2))
        found = [(0.0, best)]
        while rivals := [score for score in self.scores if score.bias2 < best.bias2 * (1 - 1e-9)]:
            levels = [math.sqrt(max(score.z(0) - best.z(0), 0) / (best.bias2 - score.bias2)) for score in rivals]
            level, best = min(zip(levels, rivals, strict=True), key=lambda pair: (pair[0], pair[1].bias2))
            found.append((level, best))
        return found

    def plain(self) -> dict[str, Any]:
        """The totals, for JSON."""
        return {
            "lmax": self.scores[0].method.lmax,
            "best": self.scores[0].method.label,
            "ranking": [
                {
                    "estimator": score.method.estimator,
                    "label": score.method.label,
                    "z_uk2": score.z(),
                    "bias2_uk2": score.bias2,
                    "variance_uk2": score.z(0),
                }
                for score in self.scores
            ],
            "crossovers": [{"from_level": level, "best": score.method.label} for level, score in self.crossovers()],
            "unavailable": self.unavailable,
        }


def rank(
    methods: Sequence[Method],
    residuals: ArrayLike,
    mask: ArrayLike,
    theory_cl: ArrayLike,
    *,
    response: Response | None = None,
    observed: ArrayLike | None = None,
    values: ArrayLike | None = None,
    prepared: Estimator | None = None,
) -> Ranking:
    """Score each method on residual maps (..., pixel), and apply it to the map `values` if that is given.

    `prepared` is an estimator for the same mask, which is then not made again.
    """
    residuals = np.atleast_2d(as_maps(residuals, name="the residuals"))
    if values is not None:
        values = as_maps(values)
        observed = with_data(values) & (observed is None or as_mask(observed, nside_of(values), name="`observed`"))
    scores, unavailable = [], []
    ready = {prepared.method: prepared} if prepared else {}
    # Wiener estimators go first, as each brings its ML estimator along.
    for method in sorted(dict.fromkeys(methods), key=lambda method: method.estimator != "tophat_wiener"):
        wiener = method.replace(estimator="tophat_wiener")
        try:
            if method.estimator == "tophat_ml" and wiener in ready:
                estimator = ready.pop(wiener).without_prior()
            else:
                estimator = ready.get(method) or Estimator(
                    mask, theory_cl, method, response=response, observed=observed
                )
        except CmbnetError as error:
            unavailable.append(str(error))
            continue
        if method == wiener:
            ready[method] = estimator
        modes = None if values is None else estimator.modes(values)
        scores.append(Score(method, estimator.variance, estimator.bias(residuals), modes))
    if not scores:
        raise CmbnetError(unavailable[0])
    return Ranking(sorted(scores, key=Score.z), unavailable)


def rivals_of(method: Method) -> list[Method]:
    """The four estimators with the options of `method`, and the paper's two 5° top-hats, without repeats."""
    methods = [method]
    for name in ESTIMATORS:
        same_kernel = method.leak_free and name.startswith("tophat")
        methods.append(method.replace(estimator=name, kernel_deg=method.kernel_deg if same_kernel else None))
    for name in ("tophat_ml", "tophat_wiener"):
        methods.append(method.replace(estimator=name, setting="paper", kernel_deg=None, edge_nside=None))
    labels = [method.label for method in methods]
    return [methods[labels.index(label)] for label in dict.fromkeys(labels)]


def galactic_bar(mask: ArrayLike, *, half_width_deg: float = 3.0) -> np.ndarray:
    """The paper's simplest residual (its Fig. 6): a cold bar along the Galactic plane, inside the cut.

    Its Nside is the mask's, up to 128. The paper gives no width or depth: this depth gives
    the whole bar the published Z of the paper's residual.
    """
    mask = as_mask(mask)
    nside = min(nside_of(mask), 128)
    bar = np.abs(pixel_vectors(nside)[:, 2]) <= math.sin(math.radians(half_width_deg))
    modes = from_alm(analysis(bar[None].astype(np.float32), 10)[0], 10)
    return np.where(bar & regrade(~mask, nside), -math.sqrt(PAPER_FULL_SKY_Z / np.sum(modes**2)), 0)


def low_ell_accuracy(
    residuals: ArrayLike, mask: ArrayLike, theory_cl: ArrayLike, fwhm_arcmin: float
) -> dict[str, Any] | None:
    """Whether a cleaned map gives better a_ℓm up to ℓ = 10 when used whole, or with the Galaxy cut away.

    `residuals` (sky, pixel) are cleaned minus true temperature maps. The result is `Ranking.plain()` with the Z of the
    whole map added as `full_sky_z_uk2`, or None below Nside 8. Maps are binned to Nside 64, which is several times
    faster than `Method`'s default and raises the cut-sky variance by about a tenth.
    """
    residuals = np.atleast_2d(as_maps(residuals, name="the residuals"))
    nside = nside_of(residuals)
    if nside < 8:
        return None
    methods = [Method(estimator=name, nside=min(nside, 16), grid_nside=64) for name in ESTIMATORS]
    observed = np.isfinite(residuals).all(axis=0)
    ranking = rank(methods, residuals, mask, theory_cl, response=Response(fwhm_arcmin=fwhm_arcmin), observed=observed)
    whole = next(score for score in ranking.scores if score.method.estimator == "full_sky")
    return {"full_sky_z_uk2": whole.z(), **ranking.plain()}
