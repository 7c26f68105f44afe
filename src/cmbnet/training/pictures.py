"""TensorBoard's pictures of a validation sky."""

import numpy as np
from matplotlib.figure import Figure

from cmbnet.simulation.survey import Survey
from cmbnet.sphere.transforms import alm_ell, analysis


def validation_figures(survey: Survey, cmb: np.ndarray, residual: np.ndarray) -> dict[str, Figure]:
    """From (tile, field, row, column) images. They show the first field, as the network sees it."""
    layout = survey.layout()
    cmb, residual = (layout.join(tiles[:, 0]) for tiles in (cmb, residual))

    picture = Figure(figsize=(6, 6), layout="constrained")
    axes = picture.subplots()
    limit = float(np.quantile(np.abs(residual), 0.99)) or 1.0
    picture.colorbar(axes.imshow(residual, cmap="RdBu_r", vmin=-limit, vmax=limit), label="µK")
    axes.set(title=f"Residual in {survey.fields[0]}", xticks=[], yticks=[])

    spectra = Figure(figsize=(6, 4), layout="constrained")
    axes = spectra.subplots()
    ell = np.arange(2, survey.lmax + 1)
    true, error = analysis(layout.unflatten(np.stack([cmb, residual]))[:, None], survey.lmax)[:, 0]
    for label, alm in (("true", true), ("recovered", true + error), ("residual", error)):
        power = np.bincount(alm_ell(survey.lmax), np.abs(alm) ** 2)[2:] / (ell + 1)
        axes.semilogy(ell, ell * (ell + 1) * power / (2 * np.pi) + 1e-12, label=label, linewidth=1)
    axes.set(xlabel="ℓ", ylabel="pseudo-$D_\\ell$ [µK²]")
    axes.legend()
    return {"residual": picture, "spectra": spectra}
