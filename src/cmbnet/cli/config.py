"""From a composed configuration to validated settings."""

from typing import Any

import yaml

from cmbnet.errors import CmbnetError
from cmbnet.instrument.files import load_instrument
from cmbnet.settings import CONF, Settings
from cmbnet.simulation.noise import load_noise
from cmbnet.simulation.survey import Region, Survey
from cmbnet.sphere.packed import PackedMap


def choices(name: str) -> list[str]:
    """The choices of a config group."""
    return sorted(path.stem for path in (CONF / name).glob("*.yaml"))


def group(name: str, choice: str) -> dict[str, Any]:
    """One choice of a config group, as plain data."""
    if choice not in choices(name):
        raise CmbnetError(f"there is no {name}/{choice}: choose from {', '.join(choices(name))}")
    return dict(yaml.safe_load((CONF / name / f"{choice}.yaml").read_bytes()))


class _Choices(Settings):
    """The options that name something to be loaded."""

    instrument: str
    beams: bool
    region: str
    mask: str | None


def build_survey(config: dict[str, Any]) -> Survey:
    """The survey of a `train` or `simulate` configuration. Files are read last, as that is the slow part."""
    named = _Choices.parse({key: config[key] for key in _Choices.model_fields})
    instrument = load_instrument(named.instrument)
    given = {key: config[key] for key in ("bands", "nside", "fields", "sky", "randomization", "skies", "seed")}
    survey = Survey.parse({**given, "instrument": instrument if named.beams else instrument.without_beams()})

    if named.region == "full":
        region = Region()
    elif named.region.lstrip("-").isdigit():
        region = Region.parse({"face": int(named.region)}, where="region")
    else:
        region = Region(footprint=_mask(named.region, survey.nside))
    survey = survey.replace(
        region=region,
        mask=None if named.mask in (None, "none") else _mask(str(named.mask), survey.nside),
        noise=load_noise(config["noise"], survey.observed, survey.nside, stokes=survey.stokes),
    )
    if survey.mask is not None and not survey.kept().any():
        raise CmbnetError(f"mask={named.mask} leaves nothing of region={named.region}")
    return survey


def describe(survey: Survey) -> str:
    """One line on what is simulated."""
    region = survey.region
    where = "footprint" if region.footprint else "full sky" if region.face is None else f"face {region.face}"
    return (
        f"sky={survey.sky.kind}, Nside {survey.nside}, {survey.instrument.name} {' '.join(survey.observed.names)}, "
        f"{survey.fields}, {where}{', masked' if survey.mask else ''}, "
        f"{survey.skies.train}/{survey.skies.val}/{survey.skies.test} skies"
    )


def _mask(name_or_path: str, nside: int) -> PackedMap:
    from cmbnet.sphere.masks import read_mask

    return PackedMap.pack(read_mask(name_or_path, nside))
