"""`cmbnet simulate`."""

from pathlib import Path
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from cmbnet.resources import keep_freed_memory
from cmbnet.settings import Settings
from cmbnet.simulation.building import build_survey, describe


class _Options(Settings):
    data_dir: str
    part: NonNegativeInt
    parts: PositiveInt

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.part >= self.parts:
            raise ValueError(f"part={self.part} must be below parts={self.parts}")
        return self


def run(config: dict[str, Any], out: Path) -> None:
    options = _Options.parse({key: config[key] for key in _Options.model_fields})
    survey = build_survey(config)
    print(describe(survey), flush=True)

    from cmbnet.simulation.skies import prepare_skies, store_bytes

    keep_freed_memory()
    splits = prepare_skies(survey, Path(options.data_dir).expanduser(), part=(options.part, options.parts))
    total = sum(map(len, splits))
    done = total - sum(skies.store.count_missing() for skies in splits)
    print(f"{done} of {total} skies ({store_bytes(survey) / 1e9:.2f} GB when complete) are in {splits[0].path.parent}")
