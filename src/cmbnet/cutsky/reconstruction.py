"""One map's reconstruction, with all that helps to judge it."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cmbnet.cutsky.cut_map import CutMap
from cmbnet.cutsky.estimator import Estimator
from cmbnet.cutsky.harmonics import to_alm
from cmbnet.cutsky.ranking import Ranking, Score
from cmbnet.cutsky.residuals import Residuals
from cmbnet.cutsky.settings import Response
from cmbnet.io.atomic import write_json
from cmbnet.io.results import writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMAT: dict[str, Any] = {"format_version": 1, "command": "reconstruct"}


@dataclass(frozen=True)
class Spectrum:
    """The QML estimate of C_ℓ in µK², its standard error and the theory."""

    ell: np.ndarray
    cl: np.ndarray
    sigma: np.ndarray
    theory: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    """What `reconstruct` returns. Modes are real, in µK, and labelled by `ell` and `m`."""

    inputs: dict[str, str]
    """The names of the map, the mask and the theory."""
    sky: CutMap
    response: Response
    """The beam that was removed, and the noise that the errors include."""
    beam_measured: bool
    estimator: Estimator
    modes: np.ndarray
    chi2: float
    """Per mode, of the map against the theory and the response."""
    realizations: np.ndarray
    """(draw, mode): constrained realisations."""
    residuals: Residuals
    ranking: Ranking
    spectrum: Spectrum | None
    scan: dict[float, tuple[float, float]]
    """The nominal (ML, Wiener) variance of the paper's setting for each top-hat diameter."""

    def __repr__(self) -> str:
        method = self.estimator.method
        return f"<Reconstruction of {self.sky.name} to ℓ = {method.lmax}: {method.label}, Z = {self.score.z():.4g} µK²>"

    @property
    def ell(self) -> np.ndarray:
        return self.estimator.ell

    @property
    def m(self) -> np.ndarray:
        return self.estimator.m

    @property
    def alm(self) -> np.ndarray:
        """The modes as complex coefficients in healpy's order, with zero monopole and dipole."""
        return to_alm(self.modes)

    @property
    def covariance(self) -> np.ndarray:
        """Of the modes' errors, in µK²."""
        return self.estimator.covariance

    @property
    def score(self) -> Score:
        """The chosen estimator's place in the ranking."""
        return next(score for score in self.ranking.scores if score.method == self.estimator.method)

    def plain(self) -> dict[str, Any]:
        """The results, for JSON."""
        estimator, score, spectrum = self.estimator, self.score, self.spectrum
        bias2 = np.mean(score.bias**2, axis=0)
        modes = {
            "ell": estimator.ell,
            "m": estimator.m,
            "value_uk": self.modes,
            "sigma_uk": np.sqrt(score.variance),
            "bias_uk": score.bias.mean(axis=0),
            "z_uk2": score.variance + bias2,
        }
        return {
            **_FORMAT,
            **self.inputs,
            "residual": self.residuals.source,
            "estimator": estimator.method.estimator,
            "label": estimator.method.label,
            "leak_free": estimator.method.leak_free,
            "z_uk2": score.z(),
            "bias2_uk2": score.bias2,
            "variance_uk2": score.z(0),
            "sky_fraction": float(self.sky.mask.mean()),
            "source_fraction": self.sky.source_fraction,
            "chi2_per_mode": self.chi2,
            **self.ranking.plain(),
            "method": estimator.method.plain(),
            "response": self.response.plain(),
            "beam_measured": self.beam_measured,
            "modes": {name: column.tolist() for name, column in modes.items()},
            "qml": spectrum
            and {
                "ell": spectrum.ell.tolist(),
                "cl_uk2": spectrum.cl.tolist(),
                "sigma_uk2": spectrum.sigma.tolist(),
                "theory_uk2": spectrum.theory.tolist(),
            },
            "diameter_scan": [
                {"diameter_deg": diameter, "ml_variance_uk2": ml, "wiener_variance_uk2": wiener}
                for diameter, (ml, wiener) in self.scan.items()
            ],
        }

    def plot(self) -> Figure:
        """The kept sky, and each estimator's map of the reconstructed multipoles."""
        from cmbnet.report.cutsky_figures import maps

        return maps(self)

    def write(self, out: Path | str, *, report: bool = True) -> None:
        """Write alm.fits, modes.npz, metrics.json and the report into a folder, together or not at all."""
        with writing(out, "reconstruct", [*self.inputs.values(), self.residuals.source]) as folder:
            self._write_alm(folder / "alm.fits")
            arrays: dict[str, Any] = {"ell": self.ell, "m": self.m, "modes": self.modes, "covariance": self.covariance}
            arrays |= {"realizations": self.realizations, "realizations_alm": to_alm(self.realizations)}
            np.savez(folder / "modes.npz", bias=self.score.bias, **arrays | _FORMAT)
            write_json(folder / "metrics.json", self.plain())
            if report:
                from cmbnet.report.cutsky import reconstruction_page

                reconstruction_page(self).write(folder)

    def _write_alm(self, path: Path) -> None:
        import healpy
        from astropy.io import fits

        method = self.estimator.method
        # Headers hold only ASCII.
        cards: dict[str, Any] = {key: ascii(Path(name).name)[1:-1] for key, name in self.inputs.items()}
        cards |= {"CREATOR": f"cmbnet {version('cmbnet')}", "METHOD": method.estimator, "KERNEL": method.width_deg}
        cards |= {"MAX-LPOL": method.lmax, "MAX-MPOL": method.lmax, "COORDSYS": "G", "BEAMSIZE": 0.0}
        healpy.write_alm(path, self.alm)
        with fits.open(path, mode="update") as file:
            file[1].header.update(cards, TUNIT2="uK_CMB", TUNIT3="uK_CMB")
