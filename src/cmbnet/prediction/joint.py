"""The spectra of a result in T, Q and U: TT and TE, in the bins of EE and BB."""

import math
from dataclasses import replace

import ducc0
import numpy as np
from numpy.typing import ArrayLike

from cmbnet.prediction import power
from cmbnet.prediction.power import Spectra, gaussian_error, narrowed
from cmbnet.prediction.result import Prediction
from cmbnet.resources import threads
from cmbnet.sky.theory import planck_2018_spectra
from cmbnet.sphere import beams
from cmbnet.sphere.holes import small_holes
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.spectra_bins import Bins, Window, cross_spectrum
from cmbnet.sphere.transforms import analysis


def spectra(prediction: Prediction, *, mask: ArrayLike | None = None) -> Spectra | None:
    """`power.spectra` for any result. That of TQU has TT, EE, BB and TE, and the foregrounds have none."""
    if prediction.component == "foregrounds":
        return None
    if not prediction.split:
        return power.spectra(prediction, mask=mask)
    kept = narrowed(np.logical_and.reduce([each.kept for each in (prediction.cleaned, *prediction.halves)]), mask)
    if (polarized := power.spectra(prediction.split[1], mask=kept)) is None:
        return None
    estimator = _TemperatureAndE(prediction, kept, _edges(polarized.ell))
    whole, *halves = (estimator.alm(each.cmb) for each in (prediction.cleaned, *prediction.halves))
    parts = {"auto": [whole]} | ({"cross": [(halves[0] + sign * halves[1]) / 2 for sign in (1, -1)]} if halves else {})
    powers = {key: [estimator.dl(alm) for alm in each] for key, each in parts.items()}
    curves = {"auto": powers["auto"][0][0]}
    if halves:
        (mean, _), (noise, _) = powers["cross"]
        curves |= {"cross": mean - noise, "noise": noise}
    errors = {
        key: gaussian_error(estimator.modes, *((own[:1], np.stack([own[0], ee]), own) for own, ee in each))
        for key, each in powers.items()
    }

    def stacked(others: dict[str, np.ndarray], own: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Only EE and BB need their foregrounds nulled."""
        return {key: np.insert(others[key.removeprefix("nulled_")], [1], each, axis=0) for key, each in own.items()}

    theory = None if polarized.theory is None else np.insert(estimator.theory, [1], polarized.theory, axis=0)
    names, curves, errors = (
        ("TT", *polarized.names, "TE"),
        stacked(curves, polarized.curves),
        stacked(errors, polarized.errors),
    )
    return replace(polarized, names=names, curves=curves, errors=errors, theory=theory)


class _CrossWindow(Window):
    """A window for T, which is put on Q and U too and then couples TE."""

    def coupling(self, lmax: int) -> np.ndarray:
        assert self.values is not None
        alm = analysis(self.values[None], 3 * self.nside - 1)
        matrix = np.empty((1, lmax + 1, 3 * self.nside))
        ducc0.misc.experimental.coupling_matrix_rect(cross_spectrum(alm, alm), (1,), matrix, nthreads=threads())
        return matrix[0] * (2 * np.arange(3 * self.nside) + 1)


class _TemperatureAndE:
    """D_ℓ of TT and TE between `edges`, corrected for the mask, the beam and the pixel window."""

    def __init__(self, prediction: Prediction, kept: np.ndarray, edges: np.ndarray) -> None:
        nside, self._kept = prediction.nside, kept
        region = kept | small_holes(kept, spin=0)
        self._window, cross = (kind(nside, None if region.all() else region, 0) for kind in (Window, _CrossWindow))
        self._bins = Bins(self._window, edges), Bins(cross, edges)
        ell = np.arange(3 * nside)
        scalar, tensor = (
            prediction.instrument.target_beam(ell[-1], spin=spin)
            * beams.pixel_window(nside, ell[-1], spin=spin) ** prediction.pixel_window
            for spin in (0, 2)
        )
        flat = 2 * np.pi * (ell >= 2) / np.maximum(ell * (ell + 1.0), 1)
        self._of_unit_dl = [
            bins.expect(flat * scalar * other[None]) for bins, other in zip(self._bins, (scalar, tensor), strict=True)
        ]
        self._ee_of_unit_dl, self.modes = self._bins[1].expect(flat * tensor[None] ** 2)[0], self._bins[0].modes
        cl = planck_2018_spectra(ell[-1])
        seen = (
            self._bins[0].expect(cl["TT"] * scalar[None] ** 2),
            self._bins[1].expect(cl["TE"] * scalar * tensor[None]),
        )
        self.theory = np.vstack(seen) / np.vstack(self._of_unit_dl)

    def alm(self, maps: np.ndarray) -> np.ndarray:
        """(2, alm): the windowed T and E of (3, pixel) maps."""
        maps, lmax, window = inpaint(maps, self._kept), self._bins[0].lmax, self._window.values
        e = analysis(maps[1:], lmax, iterations=1) if window is None else analysis(maps[1:] * window, lmax)
        return np.stack([self._window.alm(maps[:1], lmax)[0], e[0]])

    def dl(self, alm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(2, bin): TT and TE. Then EE through the same window, roughly, for TE's error."""
        tt, te, ee = cross_spectrum(alm[[0, 0, 1]], alm[[0, 1, 1]])[:, None]
        decoupled = np.vstack([bins.decouple(pseudo) for bins, pseudo in zip(self._bins, (tt, te), strict=True)])
        return decoupled / np.vstack(self._of_unit_dl), self._bins[1].decouple(ee)[0] / self._ee_of_unit_dl


def _edges(centres: np.ndarray) -> np.ndarray:
    """Of bins that run on from ℓ = 2. Over a <= ℓ < b, the mean of ℓ(ℓ + 1) is (a² + ab + b² - 1) / 3."""
    edges = [2]
    for ell in centres:
        edges.append(round((math.sqrt(12 * ell * (ell + 1) + 4 - 3 * edges[-1] ** 2) - edges[-1]) / 2))
    return np.array(edges)
