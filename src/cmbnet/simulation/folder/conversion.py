"""A user's skies as the items of a store."""

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.settings import digest
from cmbnet.simulation.folder.listing import refreshed
from cmbnet.simulation.folder.measuring import TruthBeam, is_noise_free
from cmbnet.simulation.folder.reading import UserSky, read_sky
from cmbnet.simulation.simulator import Simulator
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.transforms import analysis, filter_alm, synthesis

_FAINTEST_BEAM = 1e-3
"""Where the truth's beam is below this, rounding and aliasing outweigh what is left of the CMB."""


def measured(survey: Survey, sky: UserSky) -> dict[str, float | bool]:
    """`truth_fwhm_arcmin` and `noisy`, as the survey gives them or else as this one of its skies shows them."""
    fwhm = survey.sky.truth_fwhm_arcmin
    fwhm = sky.stated_fwhm_arcmin if fwhm is None else fwhm
    truth_beam, target = TruthBeam(sky, survey.observed), survey.observed.target_fwhm_arcmin
    if fwhm is None:
        fwhm = truth_beam.likeliest([target, 0.0])
    truth_beam.require(fwhm)
    lost = gaussian_beam(fwhm, survey.lmax) < 30 * _FAINTEST_BEAM * gaussian_beam(target, survey.lmax)
    if lost.any():
        raise CmbnetError(
            f"{sky.folder}: truth.fits, at a beam of {fwhm:g}′, lacks the detail of the {target:g}′ that is to be "
            f"recovered: give a sharper truth, lower nside=, or an instrument= with target_fwhm_arcmin: {fwhm:g}"
        )
    noisy = survey.sky.noisy
    if noisy is None:
        noisy = not is_noise_free(sky, _at_beams(survey, sky, fwhm)[:-1], survey.observed)
    return {"truth_fwhm_arcmin": fwhm, "noisy": noisy}


def recipe(survey: Survey, split: Split) -> list[list[str]]:
    """What a split's files are now, as plain data."""
    if not survey.sky.listing:
        raise CmbnetError(
            f"the skies of {survey.sky.folder} have no splits yet: call cmbnet.simulation.building.with_folder(survey)"
        )
    return [[one.name, one.files] for one in refreshed(survey.sky).get(split, ())]


def options(survey: Survey) -> dict[str, object]:
    """The settings that determine what is made of the files, as plain data."""
    chosen = survey.sky.model_dump(mode="json", exclude={"kind", "components", "presets", "listing"})
    return chosen | {"names": survey.observed.names, "mask": survey.mask and digest(survey.mask.plain())}


def convert(survey: Survey, split: Split, index: int, simulator: Simulator) -> dict[str, np.ndarray]:
    """The bands with any added components, the target, and the CMB in each band, as whole maps."""
    sky = read_sky(survey, survey.sky.listing[split][index].name)
    if gaps := np.count_nonzero(survey.kept() & ~sky.valid):
        raise CmbnetError(
            f"{sky.folder} has no data in {gaps} pixels of the sky that is used: "
            "give a mask= that hides every sky's gaps"
        )
    fwhm_arcmin = survey.sky.truth_fwhm_arcmin or 0.0
    TruthBeam(sky, survey.observed).require(fwhm_arcmin)
    cmb = _at_beams(survey, sky, fwhm_arcmin)
    bands = sky.bands + simulator.foregrounds(split, index) if survey.sky.components else sky.bands
    return {"sky": bands, "target": cmb[-1], "cmb": cmb[:-1]}


def _at_beams(survey: Survey, sky: UserSky, fwhm_arcmin: float) -> np.ndarray:
    """(band + 1, stokes, pixel): the truth at each band's beam, and then at the target beam."""
    instrument, lmax, spin = survey.observed, survey.lmax, survey.spin
    wanted = np.vstack([instrument.beams(lmax, spin=spin), instrument.target_beam(lmax, spin=spin)])
    own = gaussian_beam(fwhm_arcmin, lmax, spin=spin)
    ratios = wanted / np.maximum(own, _FAINTEST_BEAM)
    ratios[np.isclose(wanted, own, atol=0).all(axis=1)] = 1
    alm = analysis(inpaint(sky.truth, sky.valid), lmax, iterations=3)
    # Pixels hold detail that no analysis recovers. Only the change is transformed, so that the detail stays.
    kept = np.minimum(ratios[:, -1], 1).astype(np.float32)
    changes = [synthesis(filter_alm(alm, ratio - end), survey.nside) for ratio, end in zip(ratios, kept, strict=True)]
    return (kept[:, None, None] * sky.truth + np.stack(changes)) * sky.valid
