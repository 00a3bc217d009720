"""Reads the attributes after an instruction, and the stack-frame tables that metadata cites."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from slicewise.hlo.attributes import KIND_OF_KEY, MEANINGLESS
from slicewise.hlo.custom_calls import SUPPORTED_TARGETS, describe_target
from slicewise.hlo.ops import OPS
from slicewise.hlo.parser import values
from slicewise.hlo.parser.scanner import Scanner
from slicewise.hlo.stacks import MOST_FRAMES, Frame, Metadata, as_metadata

KEY = re.compile(r"([A-Za-z_][A-Za-z0-9_\-]*+)\s*+=")
_TABLE = re.compile(r"(FileNames|FunctionNames|FileLocations|StackFrames)\b(?!\s*+[{(.\-])")
_ROW = re.compile(r'([0-9]{1,18})\s*+(?=["{])')
# Spellings that become another attribute once all are read.
_RESPELLED = {
    "compare": {"type": "word", "order": "word"},
    "conditional": {"true_computation": "computation", "false_computation": "computation"},
}


class Attributes(NamedTuple):
    """Shared by all the statements that spell the same."""

    values: dict[str, Any]  # Computations are still names.
    callees: tuple[str, ...] = ()
    unknown_target: str | None = None


def convert(scanner: Scanner, key: str, read: Callable[[str], Any]) -> Any:
    """The value at the scanner, as `read` understands it."""
    start = scanner.skip_space()
    text = scanner.value()
    try:
        return read(text)
    except ValueError as error:
        raise scanner.error(f"in {key}, expected {error}", start) from None


class AttributeReader:
    def __init__(self, scanner: Scanner, read_inline_computation: Callable[[], str]) -> None:
        self.scanner = scanner
        self.read_inline_computation = read_inline_computation
        self.tables: dict[str, dict[Any, Any]] = {}
        self._stacks: dict[Any, Metadata] = {}

    def read_tables(self) -> None:
        scanner = self.scanner
        while table := scanner.match(_TABLE):
            self._stacks.clear()
            rows = self.tables.setdefault(table[1], {})
            read = values.string if table[1].endswith("Names") else values.fields
            while row := scanner.match(_ROW):
                rows[int(row[1])] = convert(scanner, table[1], read)

    def read(self, opcode: str) -> tuple[Attributes, Metadata]:
        scanner = self.scanner
        op = OPS.get(opcode)
        keys = (*op.attributes, *op.notes, "device") if op else ()
        kinds = {key: KIND_OF_KEY[key] for key in keys}
        kinds |= _RESPELLED.get(opcode, {})
        found: dict[str, Any] = {}
        callees: list[str] = []
        metadata: Metadata = {}
        while scanner.accept_comma():
            match = scanner.require(KEY, "an attribute")
            key, kind = match[1], kinds.get(match[1])
            if key in found:
                raise scanner.error(f"the attribute {key} is given twice", match.start())
            if key == "metadata":
                metadata = self.read_metadata()
            elif op is None:
                scanner.value()  # The op is refused, once all that is missing is known.
            elif kind == "computation" and scanner.sees("{"):
                found[key] = self.read_inline_computation()
            elif kind in values.READERS and key != "number":
                found[key] = convert(scanner, key, values.READERS[kind])
            elif key in MEANINGLESS or opcode == "custom-call":  # Other targets have their own.
                scanner.value()
            else:
                raise scanner.error(f"{opcode} has no attribute {key}", match.start())
            if key in found and kind in ("computation", "computations"):
                callees += [found[key]] if kind == "computation" else found[key]
        self._respell(found)
        target = found.get("custom_call_target")
        unknown = None if target is None or target in SUPPORTED_TARGETS else describe_target(target)
        return Attributes(found, tuple(callees), unknown), metadata

    def _respell(self, found: dict[str, Any]) -> None:
        for key, total, others in (
            ("type", "TOTALORDER", ("FLOAT", "SIGNED", "UNSIGNED")),
            ("order", "TOTAL", ("PARTIAL",)),
        ):
            if key in found:
                spelled = found.pop(key)
                if spelled == total:
                    found["total_order"] = True
                elif spelled not in others:
                    raise self.scanner.error(f"a comparison has no {key} {spelled}")
        branches = [found.pop(f"{key}_computation", None) for key in ("true", "false")]
        if any(branches):
            if not all(branches) or "branch_computations" in found:
                raise self.scanner.error(
                    "expected either true_computation and false_computation, or branch_computations"
                )
            found["branch_computations"] = tuple(branches)

    def read_metadata(self) -> Metadata:
        metadata: Metadata = convert(self.scanner, "metadata", values.fields)
        frame = metadata.pop("stack_frame_id", None)
        if frame not in self._stacks:
            self._stacks[frame] = as_metadata(self._stack(frame))
        return metadata | self._stacks[frame]

    def _stack(self, number: Any) -> list[Frame]:
        # The first frame has no parent. Some versions of XLA write that as 0, and others as 1.
        shift = int((self._row("StackFrames", 1) or {}).get("parent_frame_id") == 1)
        frames: list[Frame] = []
        for _ in range(MOST_FRAMES):
            row = self._row("StackFrames", number) or {}
            location = self._row("FileLocations", row.get("file_location_id")) or {}
            file, line = self._row("FileNames", location.get("file_name_id")), location.get("line")
            if file is not None and isinstance(line, int) and Frame(file, line) not in frames[-1:]:
                frames.append(Frame(file, line))
            if not isinstance(parent := row.get("parent_frame_id"), int):
                break
            number = parent - shift
        return frames[::-1]

    def _row(self, table: str, number: Any) -> Any:
        return self.tables.get(table, {}).get(number)
