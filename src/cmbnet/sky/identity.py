"""A digest of a user's object that changes whenever what it computes might, so that its store is never stale."""

import hashlib
import io
import os
import pickle
import sys
import sysconfig
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from cmbnet.errors import CmbnetError

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))


def name_of(value: Any) -> str:
    """The dotted name of a function or a class, or of an object's class."""
    definition = _definition(value)
    return f"{definition.__module__}.{definition.__qualname__}"


def identify(value: Any) -> str:
    """A digest of the state, the contents of files that it names, and the user's code and constants that it reaches.

    Compiled code stands for the source, so that it works in notebooks and comments don't count.
    """
    stream = io.BytesIO()
    try:
        _Describer(stream, package=_definition(value).__module__.partition(".")[0]).dump(value)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise CmbnetError(
            f"sky.components: {name_of(value)} holds something that can't be recorded ({error}): "
            "keep only data in it, and open files when it is called"
        ) from error
    return hashlib.sha256(stream.getbuffer()).hexdigest()[:12]


def importable(value: Any) -> bool:
    """Whether a new process could unpickle it."""
    try:
        pickle.dumps(value)
    except AttributeError, TypeError, pickle.PicklingError:
        return False
    return _definition(value).__module__ != "__main__" or hasattr(sys.modules["__main__"], "__file__")


def sha256(path: str | Path) -> str:
    """The digest of a file's contents."""
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _definition(value: Any) -> Any:
    value = value.func if isinstance(value, partial) else value
    return value if hasattr(value, "__qualname__") else type(value)


class _Describer(pickle.Pickler):
    """Pickle walks any object's state. This makes it write the user's code, where it would write only a name."""

    def __init__(self, stream: io.BytesIO, *, package: str) -> None:
        super().__init__(stream, protocol=5)
        self.fast = True  # without the memo, equal objects give equal bytes whether or not they are one object
        self._package = package
        self._seen: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> Any:
        match value:
            case str() | Path() if os.path.isfile(value):  # noqa: PTH113
                return sha256(value)
            case set() | frozenset():
                return sorted(map(repr, value))
            case CodeType():
                return [value.co_code, value.co_consts, [name.encode() for name in value.co_names]]
            case ModuleType():
                return value.__name__.encode()
            case staticmethod() | classmethod():
                return [value.__func__]
            case MethodType():
                return [value.__func__, value.__self__]
            case property():
                return [value.fget]
            case cached_property():
                return [value.func]
        definition = _definition(value)
        if isinstance(value, partial) or not self._is_users(getattr(definition, "__module__", None)):
            return name_of(value).encode() if isinstance(value, FunctionType) else None
        if id(value) in self._seen:
            return list(self._seen).index(id(value))
        self._seen[id(value)] = value
        match value:
            case FunctionType():
                closure = [cell.cell_contents for cell in value.__closure__ or ()]
                reached = self._reached(value.__globals__, _names(value.__code__))
                return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, reached]
            case type():
                return [value.__bases__, [item for item in vars(value).items() if _is_behaviour(*item)]]
            case _ if hasattr(value, "__wrapped__"):
                return [value.__wrapped__]
        return [value.__reduce_ex__(5)[1:3]]

    def _reached(self, scope: dict[str, Any], names: list[str]) -> list[Any]:
        """The globals that code with these names may use, looking one step into the user's own modules."""
        found = [scope[name] for name in names if name in scope]
        modules = [one for one in found if isinstance(one, ModuleType) and self._is_users(one.__name__)]
        return found + [vars(module)[name] for module in modules for name in names if name in vars(module)]

    def _is_users(self, module: str | None) -> bool:
        package = (module or "builtins").partition(".")[0]
        if package == self._package:
            return True
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        return package != "cmbnet" and file is not None and not file.startswith(_LIBRARY_FOLDERS)


def _names(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return [*code.co_names, *inner]


def _is_behaviour(name: str, member: Any) -> bool:
    """Whether a class's member is a method or a constant, and not the bookkeeping of Python or of a base class."""
    if isinstance(member, FunctionType | staticmethod | classmethod | property | cached_property):
        return not name.startswith("__") or name in ("__call__", "__init__", "__post_init__")
    return not name.startswith(("__", "_abc_")) and not isinstance(member, MemberDescriptorType)
