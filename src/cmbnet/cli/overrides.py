"""Letting users type paths as they are, though Hydra's grammar gives `=`, `(`, `~` and accents other meanings."""

import os
import re

_PLAIN = re.compile(r"[\w./:+\-*?@%|]*", re.ASCII)
_HYDRA_SYNTAX = re.compile(r"""['"{]|\$\{|(range|choice|glob|sort|shuffle)\(""")
_LIST_ITEM = re.compile(r"""\s*('[^']*'|"[^"]*"|[^,\[\]]*[^,\[\]\s])""")


def quote_override(argument: str, *, sweep: bool) -> str:
    """`key=value`, with the parts of the value that Hydra would misread put in quotes."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or _HYDRA_SYNTAX.match(value):
        return argument
    several = value.startswith("[") or (sweep and key != "out" and "," in value)
    if several and not os.path.exists(value):  # noqa: PTH110 - Path.exists fails on a list too long to be a name
        return (
            f"{key}={_LIST_ITEM.sub(lambda item: item[1] if _HYDRA_SYNTAX.match(item[1]) else quote(item[1]), value)}"
        )
    return f"{key}={quote(value)}"


def quote(text: str) -> str:
    """Text as one Hydra value."""
    if _PLAIN.fullmatch(text):
        return text
    text = os.path.expanduser(text)  # noqa: PTH111 - this may be no path at all, which Path would tidy
    return "'" + text.replace("${", "\\${").replace("'", "\\'") + "'"
