"""The public `parse` and `interpret`, which take StableHLO as well as HLO."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from slicewise import extensions
from slicewise.extras import MissingExtraError
from slicewise.hlo import interpreter, parser
from slicewise.hlo.errors import ParseError
from slicewise.hlo.ir import Module
from slicewise.hlo.variables import Variables
from slicewise.passes.collector import collector_paused

_FILE_NAME = re.compile(r"[^\n{}]{1,200}\.(?:hlo|txt|mlir)")


@collector_paused()
def parse(text: str, filename: str = "<text>") -> Module:
    """The verified module that HLO or StableHLO text spells. Errors name `filename`."""
    if isinstance(text, str) and _FILE_NAME.fullmatch(text):
        raise ParseError(f"{text!r} is a file's name: pass its text, from Path(...).read_text()")
    try:
        return parser.parse(text, filename)
    except parser.StableHloText:
        pass
    try:
        converted = extensions.stablehlo_to_hlo(text, filename)
    except MissingExtraError as error:
        message = f"{filename}: this is StableHLO, and reading {error}"
        raise MissingExtraError(message, name=error.name) from None
    return parser.parse(converted, f"{filename} (as HLO)")


def interpret(
    module: Module | str,
    *args: Any,
    variables: Variables | None = None,
    externals: Mapping[str, Callable[..., Any]] | None = None,
) -> Any:
    """Run a module, or its text, in NumPy, and return new arrays in nested tuples.

    Only reference arguments are modified.
    """
    if not isinstance(module, Module):
        module = parse(module)
    return interpreter.interpret(module, *args, variables=variables, externals=externals)
