"""B modes and r, which write and plot themselves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from cmbnet.calibration import Calibration
from cmbnet.instrument.bands import Instrument
from cmbnet.io.atomic import write_json
from cmbnet.io.results import writing
from cmbnet.observations import Observations
from cmbnet.resources import describe_cpu
from cmbnet.sky.theory import Theory
from cmbnet.sphere.fits import write_map
from cmbnet.sphere.transforms import nside_of
from cmbnet.tensors.bandpowers import Bandpowers
from cmbnet.tensors.sacc_file import write_sacc
from cmbnet.tensors.scalar_maps import e_and_b
from cmbnet.tensors.settings import Analysis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
"""Of this command's metrics.json and bandpowers.npz."""
_UNLIKELY = 0.005
_SIGMAS = 3.0
_LEAST_SHIFT = 0.5  # of a smaller mask's error: its r moves by this much even if it keeps nearly all the information


class MaskTest(NamedTuple):
    """r on one mask."""

    sky_fraction: float
    r: float
    r_sigma: float


@dataclass(frozen=True, eq=False, repr=False)
class BModes:
    """What `cmbnet.bmodes` finds. Read `warnings` first."""

    r: float
    """It may be negative, so that its mean over skies is the true one."""
    r_sigma: float
    r_upper_95: float
    """For a flat prior on r ≥ 0."""
    r_without_residual: float
    """What the fit gives if foregrounds are taken to leave nothing."""
    profile: tuple[np.ndarray, np.ndarray]
    """Values of r ≥ 0, and -2 ln L at each, less its least."""
    chi2: float
    dof: int
    lensing: tuple[float, float]
    """The fitted amplitude of lensing's BB, and its error."""
    masks: tuple[MaskTest, ...]
    """The given mask, then the smaller ones."""
    ee: Bandpowers
    bb: Bandpowers
    residual: np.ndarray
    """The fitted foreground residual in those first bins of `bb` that r comes from, as D_ℓ. It is not subtracted."""
    cleaner_bb: Bandpowers
    """That of the cleaner's own halves, to compare."""
    theory: Theory
    cmb: np.ndarray
    """(Q or U, pixel) in µK_CMB at the instrument's target beam; zero where not `kept`."""
    halves: tuple[np.ndarray, ...]
    kept: np.ndarray
    compact_count: int
    """How many compact residuals were subtracted."""
    method: str
    instrument: Instrument
    pixel_window: bool
    frame: str
    settings: Analysis
    calibration: Calibration
    apply: Callable[[Observations], np.ndarray]
    """Cleans other maps of the same bands alike, linearly."""
    inputs: tuple[str, ...] = ()

    @property
    def nside(self) -> int:
        return nside_of(self.cmb)

    @cached_property
    def eb(self) -> np.ndarray:
        """(E or B, pixel): `cmb` as two scalar maps."""
        return e_and_b(self.cmb, self.kept)

    @property
    def p_value(self) -> float:
        """The chance of a worse fit, if the model is right."""
        return float(chdtrc(self.dof, self.chi2))

    @property
    def warnings(self) -> list[str]:
        """The reasons not to trust r."""
        found = []
        if self.p_value < _UNLIKELY:
            found.append(
                f"The model does not fit the spectra: χ² = {self.chi2:.1f} for {self.dof} degrees of freedom, "
                f"p = {self.p_value:.1g}. Do not trust r. Try a smaller mask, and check the beams and the halves."
            )
        if self.r < -_SIGMAS * self.r_sigma:
            found.append(
                f"r is {-self.r / self.r_sigma:.1f}σ below zero, so the maps lack power that the model has. "
                "Check their beams and units, and set lmin= above any scales that were filtered out."
            )
        for mask in self.masks[1:]:
            allowed = np.sqrt(max(mask.r_sigma**2 - self.r_sigma**2, (_LEAST_SHIFT * mask.r_sigma) ** 2))
            if abs(mask.r - self.r) > _SIGMAS * allowed:
                found.append(
                    f"r depends on the mask: on {mask.sky_fraction:.0%} of the sky it is {mask.r:.2g} ± "
                    f"{mask.r_sigma:.2g}. The Galaxy leaves more than the model allows for, so use a smaller mask."
                )
        return found

    def metrics(self) -> dict[str, Any]:
        """Plain data, as in metrics.json."""
        keys = ("warnings", "r", "r_sigma", "r_upper_95", "r_without_residual", "chi2", "dof", "p_value")
        parts = {"lensing_dl_uk2": self.theory.lensing, "tensor_dl_uk2": self.theory.tensor}
        model = {key: self.bb.expected(cl).tolist() for key, cl in parts.items()}
        return {
            **{key: getattr(self, key) for key in keys},
            "command": "bmodes",
            "format_version": FORMAT_VERSION,
            "lensing_amplitude": self.lensing[0],
            "lensing_amplitude_sigma": self.lensing[1],
            "masks": [mask._asdict() for mask in self.masks],
            "likelihood": {"r": self.profile[0].tolist(), "minus_2_ln_l": self.profile[1].tolist()},
            "bandpowers": {
                "EE": self.ee.plain(),
                "BB": self.bb.plain() | model | {"residual_dl_uk2": self.residual.tolist()},
            },
            "r_lmax": int(self.bb.edges[self.residual.size] - 1),
            "compact_residuals": self.compact_count,
            "method": self.method,
            "instrument": self.instrument.name,
            "bands": list(self.instrument.names),
            "nside": self.nside,
            "frame": self.frame,
            "fwhm_arcmin": self.instrument.target_fwhm_arcmin,
            "pixel_window": self.pixel_window,
            "sky_fraction": float(self.kept.mean()),
            "settings": self.settings.plain(),
            "calibration": self.calibration.plain(),
            "inputs": list(self.inputs),
            "hardware": describe_cpu(),
        }

    def plot(self) -> Figure:
        """BB over the lensing and tensor curves, as a matplotlib figure."""
        from cmbnet.report.bmodes_figures import bb_figure

        return bb_figure(self)

    def __str__(self) -> str:
        estimate = f"r = {self.r:.2g} ± {self.r_sigma:.2g}; r < {self.r_upper_95:.2g} at 95%"
        fit = f"χ² = {self.chi2:.1f} for {self.dof} degrees of freedom, p = {self.p_value:.2g}"
        return "\n".join([*(f"warning: {warning}" for warning in self.warnings), f"{estimate} ({fit})"])

    def __repr__(self) -> str:
        return f"<BModes: {self}>"

    def write(self, out: Path | str, *, report: bool = True) -> None:
        """The files of `cmbnet bmodes`, all or none, in the folder `out`."""
        cards = {"CREATOR": f"cmbnet {version('cmbnet')}", "METHOD": self.method, "INSTRUME": self.instrument.name}
        header: dict[str, Any] = {
            "valid": self.kept, "fwhm_arcmin": self.instrument.target_fwhm_arcmin, "pixel_window": self.pixel_window,
            "frame": self.frame, "cards": cards | {"BANDS": ",".join(self.instrument.names)},
        }  # fmt: skip
        spectra = {"ee": self.ee, "bb": self.bb}
        arrays: dict[str, Any] = {
            f"{name}_{key}": array for name, each in spectra.items() for key, array in vars(each).items()
        }
        with writing(out, "bmodes", self.inputs) as folder:
            halves = {
                f"{key}_HALF{n}": m for n, half in enumerate(self.halves, 1) for key, m in zip("QU", half, strict=True)
            }
            write_map(folder / "cmb.fits", self.cmb, fields="QU", extra=halves, **header)
            write_map(folder / "eb.fits", self.eb[:0], fields="", extra={"E": self.eb[0], "B": self.eb[1]}, **header)
            np.savez(folder / "bandpowers.npz", format_version=FORMAT_VERSION, bb_residual=self.residual, **arrays)
            write_sacc(folder / "bandpowers.sacc", self.ee, self.bb, self.residual, cards)
            write_json(folder / "metrics.json", self.metrics())
            if report:
                from cmbnet.report.bmodes import bmodes_page  # matplotlib takes a while to import

                bmodes_page(self).write(folder)
