"""Building the parts that a user names by `_target_`. Never give this anything that was read from a checkpoint."""

import pkgutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cmbnet.errors import CmbnetError


def instantiate(spec: Mapping[str, Any], *args: Any, where: str, **kwargs: Any) -> Any:
    """`hydra.utils.instantiate` on plain data, with an error of one line that starts with the option `where`.

    As with `python -m`, modules in the working folder can be named.
    """
    import hydra.errors
    import hydra.utils

    if "_target_" not in spec:
        raise CmbnetError(f"{where} needs a _target_, such as {where}._target_=my_module.MyClass")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return hydra.utils.instantiate(
            dict(spec), *args, _convert_="all", _execution_whitelist_=list(_named(spec)), **kwargs
        )
    except (hydra.errors.InstantiationException, ImportError, AttributeError, ValueError) as error:
        reason = " ".join(str(error.__cause__ or error).split())[:300]
        raise CmbnetError(f"{where}: {spec['_target_']} can't be built: {reason}") from error


def _named(spec: Any) -> Iterator[str]:
    """What Hydra may build: each `_target_`, as it is written and as it is defined, since torch.nn re-exports."""
    if isinstance(spec, Mapping):
        if isinstance(name := spec.get("_target_"), str):
            found = pkgutil.resolve_name(name)
            yield from (name, f"{found.__module__}.{found.__qualname__}")
        spec = list(spec.values())
    for part in spec if isinstance(spec, list | tuple) else ():
        yield from _named(part)
