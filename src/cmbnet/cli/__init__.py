"""The command line."""

from pathlib import Path

# A wheel has the configs inside the package; a checkout has them at its top.
_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
