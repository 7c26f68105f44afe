"""Reconstruct the low-ℓ a_ℓm of a temperature map from the sky outside a cut."""

import logging
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from cmbnet.cutsky.settings import Method
from cmbnet.errors import CmbnetError

if TYPE_CHECKING:
    import numpy as np

logger = logging.getLogger(__name__)


class Options(Method):
    """The keys of conf/reconstruct.yaml."""

    seed: NonNegativeInt
    map: str | None
    mask: str
    unit: str | None
    fwhm_arcmin: NonNegativeFloat | None
    noise_uk_arcmin: NonNegativeFloat
    theory: str
    residual: str
    residual_unit: str | None
    residual_skies: PositiveInt
    data_dir: str
    realizations: int = Field(ge=0, le=100_000)
    compare: bool


def run(config: dict[str, Any], out: Path) -> None:
    options = Options.parse(config)
    if not options.map:
        raise CmbnetError("give the map to reconstruct, as in: cmbnet reconstruct map=cmb.fits mask=mask.fits")
    method = Method.parse({key: getattr(options, key) for key in Method.model_fields})

    import numpy as np

    from cmbnet.cutsky.cut_map import read_cut_map, write_alm
    from cmbnet.cutsky.harmonics import to_alm
    from cmbnet.cutsky.study import study
    from cmbnet.io.atomic import replacing, write_json
    from cmbnet.report.cutsky import ranking_table, reconstruction_page
    from cmbnet.report.text import columns, show
    from cmbnet.rng import generator

    theory_cl = _theory(options.theory)
    sky = read_cut_map(
        options.map,
        options.mask,
        unit=options.unit,
        fwhm_arcmin=options.fwhm_arcmin,
        noise_uk_arcmin=options.noise_uk_arcmin,
    )
    mask_name = "the built-in Galactic mask" if options.mask == "galactic" else options.mask
    logger.info("Reconstructing %s with %s, which keeps %.1f%%", options.map, mask_name, 100 * sky.mask.mean())
    residuals, template = _residuals(options, sky.mask)
    result = study(sky, theory_cl, method, residuals, compare=options.compare)
    estimator = result.estimator

    inputs = {"map": options.map, "mask": options.mask, "theory": options.theory}
    cards = {key.upper(): Path(value).name for key, value in inputs.items()}
    cards |= {"CREATOR": f"cmbnet {version('cmbnet')}", "METHOD": method.estimator}
    write_alm(out / "alm.fits", to_alm(result.modes), {**cards, "KERNEL": method.width_deg, "BEAMSIZE": 0.0})
    draws = estimator.realizations(sky.values, options.realizations, rng=generator(options.seed, "realizations"))
    with replacing(out / "modes.npz") as scratch:
        np.savez(
            scratch,
            ell=estimator.ell,
            m=estimator.m,
            modes=result.modes,
            covariance=estimator.covariance,
            bias=result.score.bias,
            realizations=draws,
            realizations_alm=to_alm(draws),
        )
    write_json(out / "metrics.json", {**inputs, "residual": options.residual, **result.plain()})
    facts = {**inputs, "mask": mask_name}
    reconstruction_page(result, name=Path(options.map).name, template=template, facts=facts).write(out)

    print(f"Residuals: {template}")
    print(columns(*ranking_table(result.ranking)))
    for reason in result.ranking.unavailable:
        print(f"Not compared: {reason}")
    print(f"Used {method.label}: {result.modes.size} modes up to ℓ = {method.lmax}, Z = {show(result.score.z())} µK²")
    print(f"Wrote alm.fits, modes.npz, metrics.json and report.html in {out}")


def _theory(source: str) -> np.ndarray:
    if source == "camb":
        from cmbnet.sky.cmb import fiducial_spectra

        return fiducial_spectra(2048)[0]
    from cmbnet.cutsky.theory import read_theory

    return read_theory(source)


def _residuals(options: Options, mask: np.ndarray) -> tuple[np.ndarray, str]:
    """Residual maps (template, pixel), and the words for them."""
    from cmbnet.cutsky.ranking import galactic_bar
    from cmbnet.sphere.fits import open_map

    if options.residual == "bar":
        return galactic_bar(mask)[None], "the paper's Galactic bar, an illustration and no measurement of this map"
    path = Path(options.residual).expanduser()
    if not path.exists():
        raise CmbnetError(f"{path}: no such file: residual= takes bar, a FITS map, a checkpoint or a run folder")
    if path.is_dir() or path.suffix == ".ckpt":
        residuals = _test_residuals(path, options)
        return residuals, f"the errors of the model in {path} on {len(residuals)} of its test skies"
    file = open_map(path, unit=options.residual_unit, unit_option="residual_unit")
    return file.read(check=False).values, f"the map in {path}"


def _test_residuals(path: Path, options: Options) -> np.ndarray:
    import numpy as np
    from tqdm import trange

    from cmbnet.inference import load_model
    from cmbnet.simulation.noise import open_noise
    from cmbnet.simulation.skies import Simulator

    model = load_model(path)
    survey = model.survey
    if survey.fields != "T":
        raise CmbnetError(f"{path} recovers {survey.fields}: residual= needs a model of temperature")
    simulator, noise = Simulator(survey), open_noise(survey, Path(options.data_dir).expanduser())
    residuals = []
    for index in trange(min(options.residual_skies, survey.skies.test), desc="test residuals", unit="sky"):
        bands, target = simulator.simulate("test", index)
        cleaned = model.clean(bands + noise.draw("test", index))
        residual = (cleaned.cmb - target)[0]
        residuals.append(np.where(cleaned.kept, residual - residual[cleaned.kept].mean(), 0))
    return np.array(residuals)
