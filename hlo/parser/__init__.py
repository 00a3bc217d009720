"""HLO text to a verified module: `syntax` reads statements, and `linker` joins and checks them."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from pathlib import Path

from slicewise.hlo import limits
from slicewise.hlo.errors import ArgumentError, LimitError, UnsupportedError
from slicewise.hlo.ir import Module
from slicewise.hlo.parser.linker import link
from slicewise.hlo.parser.scanner import Scanner
from slicewise.hlo.parser.syntax import ModuleReader
from slicewise.hlo.parser.types import parse_type

__all__ = [
    "StableHloText",
    "is_stablehlo",
    "parse",
    "parse_type",
    "read_module_text",
    "statement_lines",
]

_MLIR = re.compile(
    r"""\s*+(?:\#\w++\s*+=|func\.func\s++(?:\w++\s++)?@|"(?:builtin\.module|func\.func)"
    |module\s*+(?:@|attributes\b|\{\s*+"?(?:func\.func|sdy\.mesh)\b(?!\s*+=)))""",
    re.VERBOSE,
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")


class StableHloText(UnsupportedError):
    """The text is StableHLO, which has to be converted to HLO first."""


def parse(text: str, filename: str = "<text>") -> Module:
    """The verified module that the text spells. Errors name `filename`."""
    if not isinstance(text, str):
        raise ArgumentError(f"expected HLO text as a str, not {type(text).__name__}")
    _check_size(len(text), filename)
    _refuse_binary(text, filename)
    scanner = Scanner(text.removeprefix("\ufeff"), filename)
    if _MLIR.match(scanner.text):
        raise StableHloText(f"{filename}: this is StableHLO; reading it needs the jax extra")
    return link(ModuleReader(scanner).read(), scanner)


def statement_lines(text: str) -> dict[tuple[str, str], int]:
    """The line of each instruction, by the name of its computation and its own."""
    scanner = Scanner(text.removeprefix("\ufeff"), "<text>")
    ends = [each.start() for each in re.finditer("\n", scanner.text)]
    return {
        (block.name, statement.name): bisect_left(ends, statement.position) + 1
        for block in ModuleReader(scanner).read().blocks.values()
        for statement in block.statements
    }


def is_stablehlo(text: str) -> bool:
    return bool(_MLIR.match(Scanner(text.removeprefix("\ufeff"), "<text>").text))


def read_module_text(path: str | os.PathLike[str]) -> str:
    """The text of a module's file. Raises OSError if it cannot be read."""
    file = Path(path)
    _check_size(file.stat().st_size, str(path))
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    _refuse_binary(text, str(path))
    return text


def _check_size(size: int, filename: str) -> None:
    try:
        limits.check_text_size(size)
    except LimitError as error:
        raise LimitError(f"{filename}: {error}") from None


def _refuse_binary(text: str, filename: str) -> None:
    # The tags and lengths of a proto's first fields are control characters.
    if _CONTROL_CHARACTER.search(text, 0, 1024):
        raise UnsupportedError(
            f"{filename}: this is not UTF-8 text; it looks like a binary proto. To get HLO text, "
            'use jax.jit(f).lower(*args).as_text("hlo"), or dump with --xla_dump_hlo_as_text'
        )
