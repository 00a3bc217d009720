"""How `slicewise.jit` says that a function is its own: the name gets a suffix with the options.

JAX keeps the name of a jitted function through every transformation and into the module that it
compiles, as the module's own name or that of a function in it. So no rule of slicewise's is needed.
"""

from __future__ import annotations

import re
from typing import Any

from slicewise.options import Options

_MARK = re.compile(r"\.slicewise((?:\.[a-z_]+-[A-Za-z0-9]+)*)(?:_\d+)*$")
_DEFAULTS = vars(Options())


def marked(name: str, options: Options) -> str:
    """Such as `step.slicewise.threads-2`."""
    given = (f".{key}-{value}" for key, value in vars(options).items() if value != _DEFAULTS[key])
    return f"{name}.slicewise{''.join(given)}"


def options_of(name: str) -> Options | None:
    """None for a name without a mark. JAX may have numbered the name, to make it unique."""
    if (mark := _MARK.search(name)) is None:
        return None
    pairs = (each.split("-") for each in mark[1].split(".")[1:])
    return Options(**{key: _value(text) for key, text in pairs})


def _value(text: str) -> Any:
    return int(text) if text.isdecimal() else {"True": True, "False": False}.get(text, text)
