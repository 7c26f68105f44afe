"""What only TensorBoard is given: pictures of a validation sky, a chart with the best ILC, and a table of runs."""

from typing import Any

import lightning
import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib.figure import Figure
from torch.utils.tensorboard.summary import hparams

from cmbnet.simulation.survey import Survey
from cmbnet.sphere.transforms import alm_ell, analysis


class TensorBoardExtras(lightning.Callback):
    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        for writer in _writers(trainer):
            chart = ["Multiline", ["val/mse_uk2", "val/best_ilc_mse_uk2"]]
            writer.add_custom_scalars({"validation": {"MSE of the network and the best ILC, µK²": chart}})
            # Lightning's own way to list a score beside the settings would add a false first point to its curve.
            for summary in hparams(module.summary(), dict.fromkeys(("val/loss", "val/mse_uk2"))):
                writer.file_writer.add_summary(summary)

    def on_validation_end(self, trainer: lightning.Trainer, module: Any) -> None:
        # The network for any instrument is validated on crops, which make no map.
        for writer in [] if module.run.model.network.any_instrument else _writers(trainer):
            for name, figure in _figures(module.run.survey, *module.example).items():
                writer.add_figure(f"val/{name}", figure, trainer.global_step - 1)


def _writers(trainer: lightning.Trainer) -> list[Any]:
    loggers = trainer.loggers if trainer.is_global_zero else []
    return [logger.experiment for logger in loggers if isinstance(logger, TensorBoardLogger)]


def _figures(survey: Survey, cmb: np.ndarray, residual: np.ndarray) -> dict[str, Figure]:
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
