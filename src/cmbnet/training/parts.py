"""Building the parts of a run that a user names by `_target_`."""

import inspect
from typing import Any

from cmbnet.errors import CmbnetError
from cmbnet.targets import instantiate
from cmbnet.training.settings import Target


def build_part(spec: Target, *args: Any, where: str, kind: Any, **offered: Any) -> Any:
    """An instance of `kind`. Of the `offered` arguments it gets those that it takes and that `spec` doesn't give."""
    named = instantiate(spec | {"_partial_": True}, where=where)
    try:
        taken = {key: x for key, x in offered.items() if key in inspect.signature(named.func).parameters}
        part = named.func(*args, *named.args, **taken | named.keywords)
    except Exception as error:
        raise CmbnetError(f"{where}: {spec['_target_']} can't be built: {' '.join(str(error).split())}") from error
    if not isinstance(part, kind):
        raise CmbnetError(f"{where}: {spec['_target_']} gives a {type(part).__name__}, and must give a {kind.__name__}")
    return part


def build_parts(group: dict[str, Target], *, where: str, kind: type, **offered: Any) -> list[Any]:
    """`build_part` for each entry of a group of loggers or callbacks."""
    return [build_part(spec, where=f"{where}.{name}".rstrip("."), kind=kind, **offered) for name, spec in group.items()]
