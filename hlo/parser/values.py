"""From the text of an attribute to its value. Each reader raises ValueError with what it wants."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from slicewise.hlo.errors import Error
from slicewise.hlo.ir import DimLabels, Leaf, WindowDim
from slicewise.hlo.parser.scanner import NAME, STRING, unquote
from slicewise.hlo.parser.types import parse_type
from slicewise.hlo.types import Path, Type

_INTEGER = re.compile(r"\s*+-?[0-9]{1,20}\s*+")
_STRING = re.compile(STRING)
_NAME = re.compile(rf"\s*+%?({NAME})\s*+")
_RANGE = re.compile(r"\s*+\[([^:\]]*+):([^:\]]*+)(?::([^:\]]*+))?\]\s*+")
_FIELD = re.compile(rf"[\s,]*+(\w++)\s*+=\s*+({STRING}|\{{[^{{}}]*+\}}|[^\s,]++)", re.ASCII)
_LABELS = re.compile(r"([bf0-9]++)_([io0-9]++)->([bf0-9]++)")
_ENTRY = re.compile(
    rf"[\s,]*+({NAME})\s*+=\s*+((?>{STRING}|<[^<>]*+>|\[[^\[\]]*+\]|\{{[^{{}}]*+\}}|[^,\"<\[{{])++)"
)
_LEAF = r"\(([^,()]*+),\s*+(\{[^{}]*+\})\s*+(?:,\s*+(?:may|must)[-_]alias\s*+)?\)"
_DONOR = re.compile(rf"[\s,]*+{_LEAF}")
_ALIAS = re.compile(rf"[\s,]*+(\{{[^{{}}]*+\}})\s*+:\s*+{_LEAF}")


def integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise ValueError("a 64-bit integer")
    return int(text.strip())


def real(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("a number") from None


def _inside(text: str) -> str:
    if text[:1] != "{" or text[-1:] != "}":
        raise ValueError("a list in braces")
    return text[1:-1].strip()


def _items(text: str) -> list[str]:
    inside = _inside(text)
    return inside.split(",") if inside else []


def _whole(pattern: re.Pattern[str], text: str, wanted: str) -> re.Match[str]:
    match = pattern.fullmatch(text)
    if match is None:
        raise ValueError(wanted)
    return match


def _repeated(pattern: re.Pattern[str], text: str, wanted: str) -> list[tuple[str, ...]]:
    inside, position, found = _inside(text), 0, []
    while position < len(inside):
        match = pattern.match(inside, position)
        if match is None:
            raise ValueError(wanted)
        found.append(match.groups())
        position = match.end()
    return found


def integers(text: str) -> tuple[int, ...]:
    return tuple(map(integer, _items(text)))


def flag(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("true or false")
    return text.lower() == "true"


def name(text: str) -> str:
    return _whole(_NAME, text, "a name")[1]


def names(text: str) -> tuple[str, ...]:
    return tuple(map(name, _items(text)))


def string(text: str) -> str:
    return unquote(_whole(_STRING, text, "a string in double quotes")[0])


def ranges(text: str) -> tuple[tuple[int, ...], ...]:
    matches = (_whole(_RANGE, item, "ranges such as [0:4] or [0:4:2]") for item in _items(text))
    return tuple(tuple(map(integer, match.groups("1"))) for match in matches)


def padding(text: str) -> tuple[tuple[int, ...], ...]:
    rows = [tuple(map(integer, row.split("_"))) for row in text.split("x")]
    if any(len(row) not in (2, 3) for row in rows):
        raise ValueError("low_high or low_high_interior for each dimension, joined by x")
    return tuple((*row, 0)[:3] for row in rows)


_WINDOW_FIELDS = {
    "size": ("size",),
    "stride": ("stride",),
    "pad": ("low", "high"),
    "lhs_dilate": ("base_dilation",),
    "rhs_dilate": ("window_dilation",),
    "rhs_reversal": ("reversed",),
}


def window(text: str) -> tuple[WindowDim, ...]:
    wanted = f"size and any of {', '.join(list(_WINDOW_FIELDS)[1:])}, each for every dimension"
    given = {key: value.split("x") for key, value in _repeated(_FIELD, text, wanted)}
    dims: list[dict[str, Any]] = [{} for _ in given.get("size", ())]
    for key, entries in given.items():
        if key not in _WINDOW_FIELDS or len(entries) != len(dims):
            raise ValueError(wanted)
        for dim, entry in zip(dims, entries, strict=True):
            numbers = entry.split("_")
            if len(numbers) != len(_WINDOW_FIELDS[key]):
                raise ValueError(wanted)
            dim.update(zip(_WINDOW_FIELDS[key], map(integer, numbers), strict=True))
    return tuple(WindowDim(**dim) for dim in dims)


def labels(text: str) -> DimLabels:
    wanted = "labels such as b01f_01io->b01f"
    axes = []
    for spelled, roles in zip(
        _whole(_LABELS, text, wanted).groups(), ("bf", "oi", "bf"), strict=True
    ):
        expected = f"{roles}0123456789"[: max(len(spelled), 2)]
        if sorted(spelled) != sorted(expected):
            raise ValueError(wanted)
        axes.append(tuple(map(spelled.index, expected)))
    return DimLabels(*axes)


def dictionary(text: str) -> dict[str, Any]:
    """An MLIR dictionary such as `{uplo = 76 : ui8}`. Other configurations are for XLA alone."""
    try:
        entries = _repeated(_ENTRY, string(text) if text.startswith('"') else text, "")
    except ValueError:
        return {}
    return {key: _typed_value(value.strip()) for key, value in entries}


def _typed_value(text: str) -> Any:
    if _STRING.fullmatch(text):
        return unquote(text)
    bare = text.partition(":")[0].strip()
    for read in (integer, flag, float):
        try:
            return read(bare)
        except ValueError:
            continue
    return text


def pairs(text: str) -> Any:
    return _as_tuples(_json(text))


def options(text: str) -> dict[str, Any]:
    entries = _json(text)
    if not isinstance(entries, dict):
        raise ValueError("a JSON object")
    return {key: _as_tuples(value) for key, value in entries.items()}


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("JSON") from None


def _as_tuples(value: Any, depth: int = 4) -> Any:
    if not isinstance(value, list):
        return value
    if depth == 0:
        raise ValueError("lists that are nested less deeply")
    return tuple(_as_tuples(each, depth - 1) for each in value)


def quoted_type(text: str) -> Type:
    try:
        return parse_type(string(text))
    except Error:
        raise ValueError("a type in double quotes") from None


def fields(text: str) -> dict[str, str | int]:
    """The strings and integers of `{key=value key=value}`."""
    found: dict[str, str | int] = {}
    for key, value in _repeated(_FIELD, text, 'fields such as {op_name="add" source_line=3}'):
        if value[0] == '"':
            found[key] = string(value)
        elif _INTEGER.fullmatch(value):
            found[key] = int(value)
    return found


def aliases(text: str) -> dict[Path, Leaf]:
    entries = _repeated(_ALIAS, text, "entries such as {0}: (1, {}, may-alias)")
    found = {integers(out): (integer(number), integers(path)) for out, number, path in entries}
    if len(found) < len(entries):
        raise ValueError("at most one entry for each result")
    return found


def donors(text: str) -> tuple[Leaf, ...]:
    entries = _repeated(_DONOR, text, "entries such as (1, {})")
    return tuple((integer(number), integers(path)) for number, path in entries)


READERS: dict[str, Callable[[str], Any]] = {
    "integer": integer,
    "integers": integers,
    "real": real,
    "flag": flag,
    "word": name,
    "string": string,
    "computation": name,
    "computations": names,
    "slice": ranges,
    "padding": padding,
    "window": window,
    "labels": labels,
    "dictionary": dictionary,
    "pairs": pairs,
    "options": options,
    "type": quoted_type,
}
