"""Modules as text, which parses back to the same module."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from slicewise.hlo.attributes import KIND_OF_KEY
from slicewise.hlo.ir import Computation, DimLabels, Instruction, Module, WindowDim
from slicewise.hlo.literals import print_literal
from slicewise.hlo.ops import OPS, REQUIRED
from slicewise.hlo.types import PRED

Names = Mapping[Any, str]  # Of instructions and computations.

_NOT_IN_A_NAME = re.compile(r"[^\w.\-]", re.ASCII)
_KEYWORDS = {"ROOT", "ENTRY", "HloModule", "module"}
_NEEDS_ESCAPE = re.compile(r'[^ -~]|["\\]')
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\r": r"\r", '"': r"\"", "\\": r"\\"}
# XLA's parser insists on these even when they are empty.
_ALWAYS_PRINTED = {
    *("dimensions", "kind", "algorithm", "largest", "transpose_a"),
    *("offset_dims", "collapsed_slice_dims", "start_index_map"),
    *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
}


def print_module(module: Module) -> str:
    header = [f"HloModule {_identifier(module.name)}"]
    if module.input_output_alias:
        aliases = (
            f"{_integers(output)}: ({number}, {_integers(path)}, may-alias)"
            for output, (number, path) in module.input_output_alias.items()
        )
        header.append(f"input_output_alias={{ {', '.join(aliases)} }}")
    if module.buffer_donors:
        donors = (f"({number}, {_integers(path)})" for number, path in module.buffer_donors)
        header.append(f"buffer_donor={{ {', '.join(donors)} }}")
    computations = module.computations
    names = unique_names(computations)
    blocks = [print_computation(computation, names) for computation in computations]
    blocks[-1] = f"ENTRY {blocks[-1]}"
    return "\n\n".join([", ".join(header), *blocks]) + "\n"


def print_computation(computation: Computation, names: Names | None = None) -> str:
    """`names` are those of the module's computations, where their own may repeat."""
    local = unique_names(computation.instructions)
    for instruction in computation.instructions:
        for callee in instruction.called:
            local[callee] = _name(callee, names)
    lines = [f"{_name(computation, names)} {{"]
    for instruction in computation.instructions:
        prefix = "  ROOT " if instruction is computation.root else "  "
        lines.append(prefix + print_instruction(instruction, local))
    return "\n".join([*lines, "}"])


def print_instruction(instruction: Instruction, names: Names | None = None) -> str:
    opcode, attrs = instruction.opcode, dict(instruction.attrs)
    if opcode == "parameter":
        inside = str(attrs.pop("number"))
    elif attrs.get("literal") is not None:
        inside = print_literal(attrs.pop("literal"))
    else:
        inside = ", ".join(_name(operand, names) for operand in instruction.operands)
    parts = [f"{_name(instruction, names)} = {instruction.type} {opcode}({inside})"]
    if opcode == "conditional" and instruction.operands[0].array.element is PRED:
        for key, branch in zip(("true", "false"), attrs.pop("branch_computations"), strict=True):
            parts.append(f"{key}_computation={_name(branch, names)}")
    defaults = OPS[opcode].attributes if opcode in OPS else {}
    for key, value in attrs.items():
        if not _goes_without_saying(key, value, defaults.get(key, REQUIRED)):
            parts.append("type=TOTALORDER" if key == "total_order" else _pair(key, value, names))
    if instruction.metadata:
        fields = (f"{key}={_scalar(value)}" for key, value in instruction.metadata.items())
        parts.append(f"metadata={{{' '.join(fields)}}}")
    return ", ".join(parts)


def unique_names(things: Iterable[Instruction | Computation]) -> dict[Any, str]:
    """A name for each that the parser accepts. The first to have a name keeps it."""
    wanted = {thing: _identifier(thing.name) for thing in things}
    taken = set(wanted.values())
    suffixes: dict[str, int] = {}
    names = {}
    for thing, base in wanted.items():
        name = base
        if base in suffixes:
            while name in taken:
                suffixes[base] += 1
                name = f"{base}.{suffixes[base]}"
            taken.add(name)
        else:
            suffixes[base] = 0
        names[thing] = name
    return names


def quote(text: str) -> str:
    """A string as C writes it, which is how XLA does."""
    return f'"{_NEEDS_ESCAPE.sub(_escape, text)}"'


def _escape(match: re.Match[str]) -> str:
    encoded = match[0].encode("utf-8", "surrogatepass")
    return _ESCAPES.get(match[0]) or "".join(f"\\{byte:03o}" for byte in encoded)


def _identifier(name: str) -> str:
    name = _NOT_IN_A_NAME.sub("_", name) or "_"
    return f"%{name}" if name in _KEYWORDS else name


def _name(thing: Instruction | Computation, names: Names | None) -> str:
    return (names and names.get(thing)) or _identifier(thing.name)


def _goes_without_saying(key: str, value: Any, default: Any) -> bool:
    if value is None:
        return True
    if key in ("operand_layout", "result_layout"):
        return list(value) == sorted(value, reverse=True)
    return key not in _ALWAYS_PRINTED and not isinstance(value, np.ndarray) and value == default


def _pair(key: str, value: Any, names: Names | None) -> str:
    kind = KIND_OF_KEY[key]
    if isinstance(value, Computation):
        return f"{key}={_name(value, names)}"
    if kind == "computations":
        return f"{key}={{{', '.join(_name(each, names) for each in value)}}}"
    return f"{key}={_FORMATS[kind](value)}"


def _scalar(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return quote(value) if isinstance(value, str) else str(value)


def _integers(values: Iterable[int]) -> str:
    return f"{{{','.join(map(str, values))}}}"


def _slice(ranges: Iterable[tuple[int, int, int]]) -> str:
    parts = (":".join(map(str, bounds if bounds[2] != 1 else bounds[:2])) for bounds in ranges)
    return f"{{{', '.join(f'[{part}]' for part in parts)}}}"


def _padding(rows: Iterable[tuple[int, int, int]]) -> str:
    return "x".join("_".join(map(str, row if row[2] else row[:2])) for row in rows)


def _window(window: tuple[WindowDim, ...]) -> str:
    fields = (
        ("size", [dim.size for dim in window], None),
        ("stride", [dim.stride for dim in window], 1),
        ("pad", [f"{dim.low}_{dim.high}" for dim in window], "0_0"),
        ("lhs_dilate", [dim.base_dilation for dim in window], 1),
        ("rhs_dilate", [dim.window_dilation for dim in window], 1),
        ("rhs_reversal", [int(dim.reversed) for dim in window], 0),
    )
    parts = (
        f"{key}={'x'.join(map(str, values))}"
        for key, values, default in fields
        if set(values) != {default}
    )
    return f"{{{' '.join(parts)}}}"


def _labels(labels: DimLabels) -> str:
    lhs, kernel, output = (
        "".join(f"{roles}0123456789"[axes.index(axis)] for axis in range(len(axes)))
        for axes, roles in zip(labels, ("bf", "oi", "bf"), strict=True)
    )
    return f"{lhs}_{kernel}->{output}"


def _dictionary(entries: Mapping[str, Any]) -> str:
    return f"{{{', '.join(f'{key} = {_scalar(value)}' for key, value in entries.items())}}}"


_FORMATS: dict[str, Callable[[Any], str]] = {
    "integer": str,
    "integers": _integers,
    "real": str,
    "flag": _scalar,
    "word": _identifier,
    "string": quote,
    "slice": _slice,
    "padding": _padding,
    "window": _window,
    "labels": _labels,
    "dictionary": _dictionary,
    "pairs": json.dumps,
    "options": json.dumps,
    "type": lambda type_: quote(str(type_)),
}
