"""Figures of the simulated Galaxy: how it compares with another, and what randomization does to its spectra."""

from collections.abc import Mapping, Sequence

import healpy as hp
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmbnet.instrument.bandpass import Passband, passband
from cmbnet.instrument.bands import Band
from cmbnet.report.canvas import INK, chart, legend, line_style, literal, logarithmic
from cmbnet.report.maps import Panel, sky_maps
from cmbnet.sky.components import Component, by_name, emission
from cmbnet.sky.galaxy import Galaxies
from cmbnet.sky.randomization import randomize
from cmbnet.sky.settings import Randomization, Sky
from cmbnet.sphere.transforms import analysis
from cmbnet.units import cmb_per_rj

_LATITUDE_EDGES = np.array([0, 1, 2.5, 5, 10, 20, 40, 60, 90])
_GHZ = np.geomspace(20, 857, 14)
_MAP_GHZ = (30, 100, 353)
_UNPERTURBED = Randomization(exponent="none")


def galaxy_maps(skies: Mapping[str, tuple[Sky, int]], nside: int) -> Figure:
    """A row of maps for each (sky, key), on one logarithmic scale per frequency."""
    panels = []
    for label, (sky, key) in skies.items():
        components = Galaxies(sky, _UNPERTURBED, nside).components(key)
        for ghz, floor in zip(_MAP_GHZ, (10, 1, 3), strict=True):
            decades = np.log10(np.maximum(_uk_rj(components, ghz, nside)[0] / floor, 1))
            panels.append(Panel(f"{label}, {ghz} GHz", decades, 4, f"log T/{floor} µK_RJ", signed=False))
    figure = sky_maps(panels, columns=len(_MAP_GHZ))
    figure.suptitle(f"Galactic emission, Nside {nside}", fontsize=10)
    return figure


def resemblance(templates: Mapping[str, Sky], nside: int, *, random_skies: int = 24) -> Figure:
    """Latitude profiles, spectra and polarization of templates, over the range of as many `sky=random` Galaxies."""
    figure, grid = chart(3, 3, height=8.4)
    drawn = [statistics(Sky(), nside, key=key) for key in range(random_skies)]
    named = {label: statistics(sky, nside) for label, sky in templates.items()}
    handles = {}
    for axes, (title, (x_label, x, _)) in zip(grid.flat, drawn[0].items(), strict=True):
        curves = np.array([one[title][2] for one in drawn])
        handles[f"sky=random, range of {random_skies}"] = axes.fill_between(
            x, *np.percentile(curves, (0, 100), 0), color="#d5dbe5"
        )
        for i, (label, one) in enumerate(named.items()):
            (handles[label],) = axes.plot(x, one[title][2], **line_style(i))
        _label(axes, title, x_label)
    legend(figure, handles)
    figure.supxlabel(f"Nside {nside}, no beam. Profiles are medians in bands of latitude.", fontsize=9)
    return figure


def statistics(sky: Sky, nside: int, *, key: int = 0) -> dict[str, tuple[str, np.ndarray, np.ndarray]]:
    """The curves of `resemblance` for one Galaxy: title -> (x label, x, y)."""
    intensity, polarization = (Galaxies(sky, _UNPERTURBED, nside, spin=spin).components(key) for spin in (0, 2))
    latitude = np.abs(hp.pix2ang(nside, np.arange(12 * nside**2), lonlat=True)[1])
    zone = np.digitize(latitude, _LATITUDE_EDGES[1:-1])
    t = {ghz: _uk_rj(intensity, ghz, nside) for ghz in _MAP_GHZ}
    p = {ghz: _uk_rj(polarization, ghz, nside, stokes=2) for ghz in (30, 353)}

    def profile(values: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
        zones = [zone == i for i in np.unique(zone)]
        x, y = np.array([[latitude[z].mean(), np.median(values[z])] for z in zones]).T
        return "|b|, degrees", x, y

    spectrum = np.array([_uk_rj(intensity, ghz, nside)[0] for ghz in _GHZ])
    window = np.clip((latitude - 15) / 15, 0, 1).astype(np.float32) ** 2
    ell, (tt,) = _binned_dl(t[353] * window, nside)
    _, (ee, bb) = _binned_dl(p[353] * window, nside)
    return {
        **{f"Brightness at {ghz} GHz, µK_RJ": profile(t[ghz][0]) for ghz in _MAP_GHZ},
        "Mean at |b| > 20°, µK_RJ": ("GHz", _GHZ, spectrum[:, latitude > 20].mean(axis=1)),
        "Mean at |b| < 2.5°, µK_RJ": ("GHz", _GHZ, spectrum[:, latitude < 2.5].mean(axis=1)),
        "TT at 353 GHz off the plane, D_ℓ in µK_RJ²": ("ℓ", ell, tt),
        **{f"Polarization at {ghz} GHz, %": profile(100 * np.hypot(*p[ghz]) / t[ghz][0]) for ghz in p},
        "BB / EE at 353 GHz off the plane": ("ℓ", ell, bb / ee),
    }


def randomization_spectra(
    sky: Sky, cases: Mapping[str, Randomization], nside: int, *, ghz: float = 143, keys: Sequence[int] = (0, 1, 2)
) -> Figure:
    """Each component's spectrum in a few skies over its template's, for each case (Wang et al. 2022, Fig. 18)."""
    template = by_name(Galaxies(sky, _UNPERTURBED, nside).template)
    figure, grid = chart(2, len(template), height=5.6, sharex=True)
    handles = {}
    for (above, below), (name, parts) in zip(grid.T, template.items(), strict=True):
        ell, (reference,) = _binned_dl(_uk_rj(parts, ghz, nside), nside)
        for i, (label, case) in enumerate(cases.items()):
            for key in keys:
                _, (dl,) = _binned_dl(_uk_rj(randomize(parts, case, key, nside=nside), ghz, nside), nside)
                (handles[label],) = above.plot(ell, dl, **line_style(i))
                below.plot(ell, dl / reference, **line_style(i))
        (handles["template"],) = above.plot(ell, reference, color=INK, linestyle="--", linewidth=1, zorder=10)
        _label(above, f"{name}: D_ℓ, µK_RJ²", "")
        below.update_datalim([(ell[0], 0.5), (ell[0], 2)])
        _label(below, "simulated / template", "ℓ")
    legend(figure, handles)
    figure.supxlabel(f"sky={sky.kind}, Nside {nside}, {ghz:g} GHz, full sky, {len(keys)} skies per case", fontsize=9)
    return figure


def _label(axes: Axes, title: str, x_label: str) -> None:
    axes.set_title(literal(title), fontsize=9.5)
    axes.set_xlabel(x_label, fontsize=9)
    logarithmic(axes, "xy")


def _monochromatic(ghz: float) -> Passband:
    return passband(Band(name=f"{ghz:g}", ghz=ghz, fwhm_arcmin=0, depth_uk_arcmin=1))


def _uk_rj(components: list[Component], ghz: float, nside: int, *, stokes: int = 1) -> np.ndarray:
    return emission(components, _monochromatic(ghz), (stokes, 12 * nside**2)) / np.float32(cmb_per_rj(ghz))


def _binned_dl(maps: np.ndarray, nside: int) -> tuple[np.ndarray, np.ndarray]:
    """Bin centres, and D_ℓ (stokes, bin) in logarithmic bins up to where the analysis is accurate."""
    lmax = 5 * nside // 2
    ell = np.arange(lmax + 1)
    dl = ell * (ell + 1) / (2 * np.pi) * np.array([hp.alm2cl(a.astype(complex)) for a in analysis(maps, lmax)])
    starts = np.unique(np.geomspace(8, lmax + 1, 13).astype(int))[:-1]
    widths = np.diff(starts, append=lmax + 1)
    return starts + (widths - 1) / 2, np.add.reduceat(dl, starts, axis=1) / widths
