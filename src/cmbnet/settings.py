"""Validated, immutable settings that round-trip through plain data."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from cmbnet.errors import CmbnetError

# A wheel has the configs inside the package; a checkout has them at its top.
_PACKAGE = Path(__file__).resolve().parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


class Settings(BaseModel):
    """Unknown keys, NaN and infinity are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, data: Any, *, where: str = "") -> Self:
        """Build from plain data, or fail with one line that names the first wrong key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            if key and not isinstance(first["input"], Mapping):
                key += f"={first['input']!r:.60}"
            reason = first["msg"].removeprefix("Value error, ")
            raise CmbnetError(": ".join(part for part in (where, key, reason) if part)) from None

    def plain(self) -> dict[str, Any]:
        """Only dicts, lists, strings and numbers: safe in JSON and in checkpoints."""
        return self.model_dump(mode="json")

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return self.parse({**dict(self), **changes})


def digest(plain: Any) -> str:
    """A short name for plain data, the same on every machine."""
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:12]
