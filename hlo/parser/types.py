"""Reads types, and the layouts that may follow them."""

from __future__ import annotations

import re

from slicewise.hlo import limits
from slicewise.hlo.errors import LimitError
from slicewise.hlo.parser.scanner import Scanner
from slicewise.hlo.types import (
    ELEMENT_TYPES,
    F32,
    TOKEN,
    ArrayType,
    Dim,
    ListType,
    RefType,
    TupleType,
    Type,
)

# The layout must look like one, since a signature's result is followed by a body in braces.
ARRAY = r"\w++\s*+\[[^\[\]]*+\](?:\s*+\{[0-9,\s]*+(?::[^{}]*+)?\})?"
STARTS_TYPE = re.compile(r"\(|\w++\s*+\[|(?:ref|list)\s*+<")

_ARRAY = re.compile(ARRAY)
_WRAPPER = re.compile(r"(ref|list)\s*+<")
_DIM = re.compile(r"([0-9]++)|\?|[A-Za-z_][A-Za-z0-9_]*+|(<=)\s*+[0-9]++")
_OTHER_XLA_ELEMENT = re.compile(r"[su][124]|f[468]e\w{1,12}|opaque")

Layout = str | None  # The text between the braces. Only a bitcast ever looks at it.


class TypeReader:
    """Equal spellings give one object, which makes most later comparisons an identity test."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.known: dict[str, tuple[Type, Layout]] = {}

    def read(self, depth: int = 0) -> tuple[Type, Layout]:
        scanner = self.scanner
        start = scanner.skip_space()
        try:
            limits.check_nesting(depth, "types")
            if match := scanner.match(_ARRAY):
                if match[0] not in self.known:
                    self.known[match[0]] = self._array(match[0], start)
                return self.known[match[0]]
        except LimitError as error:
            raise scanner.error(str(error), start, LimitError) from None
        if scanner.accept("("):
            elements: list[Type] = []
            while not scanner.accept(")"):
                if elements:
                    scanner.expect(",")
                elements.append(self.read(depth + 1)[0])
            return TupleType(tuple(elements)), None
        wrapper = scanner.require(_WRAPPER, "a type")[1]
        inner, _ = self.read(depth + 1)
        scanner.expect(">")
        if wrapper == "list":
            return ListType(inner), None
        if not isinstance(inner, ArrayType):
            raise scanner.error(f"a reference holds an array, not {inner}", start)
        return RefType(inner), None

    def _array(self, text: str, start: int) -> tuple[Type, Layout]:
        name, _, rest = text.partition("[")
        sizes, _, layout = rest.partition("]")
        name, sizes = name.strip(), sizes.strip()
        if name == "token" and not sizes:
            return TOKEN, None
        if name not in ELEMENT_TYPES:
            if not _OTHER_XLA_ELEMENT.fullmatch(name):
                raise self.scanner.error(f"there is no element type {name}", start)
            self.scanner.unsupported.setdefault(f"element type {name}", start)
        spelled = sizes.split(",") if sizes else []
        dims = None if sizes == "*" else tuple(self._dim(each.strip(), start) for each in spelled)
        array = ArrayType(ELEMENT_TYPES.get(name, F32), dims)
        limits.check_array(array)
        return array, layout.strip()[1:-1] if layout else None

    def _dim(self, text: str, start: int) -> Dim:
        match = _DIM.fullmatch(text)
        if match is None:
            raise self.scanner.error(f"expected a size, '?' or a name, but found {text!r}", start)
        if match[2]:
            self.scanner.unsupported.setdefault("dynamic dimensions with a bound (<=)", start)
        if not match[1]:
            return text
        if len(text) > 20:
            raise LimitError("a size overflows the limit on array bytes, 1 TiB")
        return int(text)


def parse_type(text: str) -> Type:
    """The type that text such as `f32[n,3]` or `ref<s32[]>` spells."""
    scanner = Scanner(text, "<type>")
    type_, _ = TypeReader(scanner).read()
    if not scanner.at_end():
        raise scanner.unexpected("the end of the type")
    scanner.raise_unsupported()
    return type_
