"""Surveys from plain options: files are read, users' components are built, and a folder's skies are divided."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from cmbnet.errors import CmbnetError
from cmbnet.instrument.files import load_instrument
from cmbnet.instrument.noise import Noise
from cmbnet.settings import Settings
from cmbnet.simulation.folder import listing
from cmbnet.simulation.noise import load_noise, noise_of
from cmbnet.simulation.survey import Counts, Nside, Region, Survey
from cmbnet.sky.settings import AddedComponent, Randomization, Sky
from cmbnet.sphere.packed import PackedMap
from cmbnet.targets import instantiate

log = logging.getLogger(__name__)


class _Counts(Settings):
    """The counts that were asked for. The others are the `default` ones, or shares of a folder's skies."""

    train: PositiveInt | None = None
    val: PositiveInt | None = None
    test: Annotated[int, Field(ge=2)] | None = None
    default: Counts


class _Options(Settings):
    """The options that a survey doesn't hold as they are given."""

    instrument: Any
    beams: bool
    region: str
    mask: str | None
    nside: Nside | None
    skies: _Counts


def build_survey(config: Mapping[str, Any]) -> Survey:
    """The survey of a `train` or `simulate` configuration. Files are read last, as that is the slow part."""
    options = _Options.parse({key: config[key] for key in _Options.model_fields})
    instrument = load_instrument(options.instrument)
    asked = options.skies.model_dump(exclude={"default"})
    survey = Survey.parse(
        {
            **{key: config[key] for key in ("bands", "fields", "randomization", "seed")},
            "instrument": instrument if options.beams else instrument.without_beams(),
            "nside": options.nside or config["scale"]["nside"],
            "sky": load_sky(config["sky"]),
            "skies": {split: count or getattr(options.skies.default, split) for split, count in asked.items()},
        }
    )
    if survey.sky.kind == "folder":
        survey = _divided(survey, asked)
        if options.nside is None:
            from cmbnet.simulation.folder.reading import coarsest_nside

            nside = coarsest_nside(survey.sky, survey.sky.listing["test"][0].name, survey.instrument, survey.bands)
            survey = survey.replace(nside=min(survey.nside, nside))
    survey = survey.replace(
        region=_region(options.region, survey),
        mask=None if options.mask in (None, "none") else _mask(str(options.mask), survey),
        noise=load_noise(config["noise"], survey.observed, survey.nside, stokes=survey.stokes),
    )
    survey = survey.replace(noise=noise_of(survey))
    if survey.mask is not None and not survey.kept().any():
        raise CmbnetError(f"mask={options.mask} leaves nothing of region={options.region}")
    return with_folder(survey) if survey.sky.kind == "folder" else survey


def load_sky(config: Sky | Mapping[str, Any] | str) -> Sky:
    """A kind of sky, or the `sky` group with its components built. Never give this what a checkpoint holds."""
    if isinstance(config, Sky):
        return config
    config = {"kind": config} if isinstance(config, str) else config
    specs = config.get("components") or []
    if not isinstance(specs, list | tuple):
        raise CmbnetError("sky.components must be a list, as in 'sky.components=[{_target_:my_module.Haze}]'")
    Sky.parse({**config, "components": []}, where="sky")  # a mistake here is found before any user's code runs
    return Sky.parse({**config, "components": [_component(spec) for spec in specs]}, where="sky")


def with_folder(survey: Survey) -> Survey:
    """A survey of `sky=folder` with its skies divided, and with what one of them shows: its patch, beam and noise."""
    asked = survey.sky.noisy
    survey = _inspected(survey if survey.sky.listing else _divided(survey, survey.skies.plain()), may_crop=True)
    if asked is None and survey.sky.noisy and survey.noise.level and noise_of(survey) != Noise():
        raise CmbnetError(
            f"the skies of {survey.sky.folder} may hold noise already, and noise= asks for some: "
            "give sky.noisy=false to add it, or sky.noisy=true if it describes the noise that they hold"
        )
    return survey


def for_testing(
    survey: Survey, *, sky: Sky | Mapping[str, Any] | str | None = None, count: int | None = None
) -> Survey:
    """A trained model's survey with another sky, or another number of test skies. None changes nothing.

    Of a folder, all the skies are tested on that training has not seen.
    """
    trained = survey.sky
    if count is not None:
        survey = survey.replace(skies={**survey.skies.plain(), "test": count})
    if sky is None and (trained.kind != "folder" or survey.skies.test <= len(trained.listing["test"])):
        return survey
    sky = trained if sky is None else load_sky(sky)
    if sky.kind != "folder":
        return survey.replace(sky=sky, randomization=survey.randomization if sky.has_template else Randomization())

    sky = _absolute(sky)
    if sky.folder == trained.folder:
        given = {key: value for key, value in sky if value != Sky.model_fields[key].default}
        sky = trained.replace(**given | {"components": sky.components})
    seen = [*trained.listing.get("train", ()), *trained.listing.get("val", ())]
    test = listing.unseen(sky, seen, count)
    skies = survey.skies.replace(test=len(test))
    survey = survey.replace(sky=sky.replace(listing={"test": test}), skies=skies, randomization=Randomization())
    survey = _inspected(survey, may_crop=False)
    log.info("%s: %s", sky.folder, _treatment(survey.sky))
    return survey


def describe(survey: Survey) -> str:
    """One line on what is simulated or read."""
    region, sky = survey.region, survey.sky
    where = "footprint" if region.footprint else "full sky" if region.face is None else f"face {region.face}"
    line = (
        f"sky={sky.label}, Nside {survey.nside}, {survey.instrument.name} {' '.join(survey.observed.names)}, "
        f"{survey.fields}, {where}{', masked' if survey.mask else ''}, "
        f"{survey.skies.train}/{survey.skies.val}/{survey.skies.test} skies"
    )
    return f"{line}; {_treatment(sky)}" if sky.kind == "folder" else line


def _treatment(sky: Sky) -> str:
    noise = (
        "the bands are used as they are (sky.noisy=false adds noise)" if sky.noisy else "noise is added to the bands"
    )
    return f"the truth has a beam of {sky.truth_fwhm_arcmin:g}′, and {noise}"


def _component(spec: Any) -> Any:
    if isinstance(spec, str):
        spec = {"_target_": spec}
    if not isinstance(spec, Mapping):
        return spec
    arguments = {key: value for key, value in spec.items() if key != "_target_"}
    return AddedComponent.of(instantiate(spec, where="sky.components"), arguments=arguments)


def _absolute(sky: Sky) -> Sky:
    return sky.replace(folder=str(Path(sky.folder or "").expanduser().resolve()))


def _divided(survey: Survey, counts: Mapping[Any, int | None]) -> Survey:
    sky = _absolute(survey.sky)
    splits = listing.divide(sky, counts)
    return survey.replace(sky=sky.replace(listing=splits), skies={name: len(part) for name, part in splits.items()})


def _inspected(survey: Survey, *, may_crop: bool) -> Survey:
    """With what the first test sky shows. Its gaps become the region's edge if `may_crop`, or else join the mask."""
    from cmbnet.simulation.folder.conversion import measured
    from cmbnet.simulation.folder.reading import read_sky

    first = read_sky(survey, survey.sky.listing["test"][0].name)
    kept = survey.kept()
    if not (kept & first.valid).any():
        raise CmbnetError(f"{first.folder} has no data in the sky that is used: check region= and mask=")
    if (kept & ~first.valid).any():
        if may_crop and survey.region == Region() and first.valid.mean() < 0.5:
            survey = survey.replace(region=Region(footprint=PackedMap.pack(first.valid)))
        else:
            survey = survey.replace(mask=PackedMap.pack(kept & first.valid))
    return survey.replace(sky=survey.sky.replace(**measured(survey, first)))


def _region(name: str, survey: Survey) -> Region:
    if name == "full":
        return Region()
    if name.lstrip("-").isdigit():
        return Region.parse({"face": int(name)}, where="region")
    from cmbnet.simulation.footprint import read_footprint

    return Region(footprint=PackedMap.pack(read_footprint(name, survey.nside, stokes=survey.stokes)))


def _mask(name_or_path: str, survey: Survey) -> PackedMap:
    from cmbnet.sphere.masks import read_mask

    return PackedMap.pack(read_mask(name_or_path, survey.nside, stokes=survey.stokes))
