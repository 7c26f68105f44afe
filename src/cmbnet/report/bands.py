"""Which of an instrument's bands see the CMB above their noise (Wang et al. 2022, Fig. 16)."""

import numpy as np
from matplotlib.figure import Figure

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.report.canvas import INK, chart, legend, line_style, logarithmic
from cmbnet.sky.cmb import fiducial_spectra


def band_choice(instrument: Instrument, *, spin: int = 0, noise_level: float = 1.0, lmax: int = 2500) -> Figure:
    """Each band's beam-smoothed CMB spectrum (TT, or EE for spin 2) against its white noise, and their ratio."""
    names = tuple(band.name for band in instrument.bands if not spin or band.pol_depth_uk_arcmin)
    if not names or noise_level <= 0:
        raise CmbnetError(f"{instrument.name} has no noisy band at spin {spin}, so there is nothing to choose from")
    native = instrument.select(names).replace(smoothed_fwhm_arcmin=None)
    ell = np.arange(2, lmax + 1)
    to_dl = ell * (ell + 1) / (2 * np.pi)
    signals = to_dl * (fiducial_spectra(lmax)[spin // 2] * native.beams(lmax, spin=spin) ** 2)[:, 2:]
    noises = to_dl * np.radians(noise_level * native.depths_uk_arcmin(spin=spin)[:, None] / 60) ** 2

    figure, ((left, right),) = chart(1, 2, height=3.9)
    lines = {}
    for i, (name, signal, noise) in enumerate(zip(names, signals, noises, strict=True)):
        above = ell[signal > noise]
        label = f"{name}: to ℓ = {above[-1]}" if above.size else f"{name}: always below"
        lines[label] = left.plot(ell, signal, **line_style(i))[0]
        left.plot(ell, noise, **line_style(i) | {"linestyle": "--", "linewidth": 0.9})
        right.plot(ell, signal / noise, **line_style(i))
    right.axhline(1, color=INK, linewidth=1)
    best = (signals / noises).max()
    left.set(title=f"Smoothed {'EE' if spin else 'TT'} (solid) and noise (dashed)", ylabel="Dℓ, µK²")
    left.set_ylim(1e-4 * signals.max(), 30 * signals.max())
    right.set(title="CMB over noise", ylim=(min(1e-2, best / 100), 3 * best))
    for axes in (left, right):
        axes.set(xlabel="multipole ℓ", xlim=(0, lmax))
        logarithmic(axes, "y")
    legend(figure, lines)
    return figure
