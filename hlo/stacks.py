"""The call stack that an op was written under, as its metadata holds it.

`source_file` and `source_line` are the innermost frame. `callers` has the others, outermost first,
as in "main.py:12;model.py:40".
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

Metadata = dict[str, str | int]

MOST_FRAMES = 64  # The innermost ones are kept.
_CALLER = re.compile(r"([^;]*):(\d{1,18})")
_KEYS = ("callers", "source_file", "source_line")


class Frame(NamedTuple):
    file: str
    line: int


Stack = tuple[Frame, ...]  # Outermost first.


def stack_of(metadata: Metadata) -> Stack:
    return _stack(*map(metadata.get, _KEYS))


@lru_cache(4096)
def _stack(callers: object, file: object, line: object) -> Stack:
    if file is None or not isinstance(line, int):
        return ()
    found = filter(None, map(_CALLER.fullmatch, str(callers or "").split(";")))
    return (*(Frame(each[1], int(each[2])) for each in found), Frame(str(file), line))


def as_metadata(stack: Sequence[Frame]) -> Metadata:
    if not stack:
        return {}
    *callers, (file, line) = stack[-MOST_FRAMES:]
    metadata: Metadata = {"source_file": file, "source_line": line}
    if callers:
        metadata["callers"] = ";".join(f"{each.file}:{each.line}" for each in callers)
    return metadata


def called_from(caller: Stack, metadata: Metadata) -> Metadata:
    """The metadata of an op that is inlined under this stack."""
    return metadata | _joined(caller, stack_of(metadata))


@lru_cache(4096)
def _joined(outer: Stack, own: Stack) -> Metadata:
    """JAX starts a stack at the function that it traces, which may or may not be the callee."""
    shared = next((k for k in range(len(outer)) if _continues(outer[k:], own)), len(outer))
    return as_metadata(outer[:shared] + own)


def _continues(tail: Stack, own: Stack) -> bool:
    return bool(own) and tail[: len(own)] == own[: len(tail)]
