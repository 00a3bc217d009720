"""Source lines: which are the user's own, what they are called, and what they say."""

from __future__ import annotations

import linecache
import os
import re
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from slicewise.hlo.ir import Instruction, Module, copy_module
from slicewise.hlo.parser import statement_lines
from slicewise.hlo.stacks import Frame, Stack, as_metadata, stack_of

_OURS = f"{Path(__file__).parents[1]}{os.sep}"
_PYTHONS = [re.escape(sysconfig.get_path(name) + os.sep) for name in ("stdlib", "scripts")]
_INSTALLED = re.compile("|".join([r".*[/\\](?:site|dist)-packages[/\\]", *_PYTHONS]))
_LONGEST_LINE = 300


@dataclass(frozen=True)
class HloText:
    """The text that a program was parsed from."""

    name: str
    text: str


def has_source_lines(module: Module) -> bool:
    return any(stack_of(op.metadata) for op in module.instructions())


def with_lines_of(hlo: HloText, module: Module) -> Module:
    """A copy in which each op's source is its own line of the text."""
    lines, copy = statement_lines(hlo.text), copy_module(module)
    by_name = {name: line for (_, name), line in lines.items()}  # For specialized computations.
    for computation in copy.computations:
        for op in computation.instructions:
            if line := lines.get((computation.name, op.name), by_name.get(op.name)):
                op.metadata |= as_metadata([Frame(hlo.name, line)])
    return copy


def is_library(frame: Frame) -> bool:
    return bool(_INSTALLED.match(frame.file)) or frame.file.startswith("<frozen ")


def own_frame(stack: Stack) -> Frame | None:
    """The line that an op counts for: the innermost of the user's, or failing that a library's."""
    own = (frame for frame in reversed(stack) if not is_library(frame))
    return next(own, stack[-1] if stack else None)


def _without_ours(stack: Stack) -> Stack:
    return tuple(frame for frame in stack if not frame.file.startswith(_OURS))


class Sources:
    """`caller` is the stack that ran the program. It completes those that JAX has cut short."""

    def __init__(self, hlo: HloText | None = None, caller: Stack = ()) -> None:
        self._texts = {hlo.name: hlo.text.split("\n")} if hlo else {}
        self._caller = tuple(each for each in _without_ours(caller) if not is_library(each))
        self._folder = os.path.join(os.getcwd(), "")

    def stack(self, op: Instruction) -> Stack:
        stack = _without_ours(stack_of(op.metadata))
        return self._caller + stack if stack and all(map(is_library, stack)) else stack

    def file_name(self, file: str) -> str:
        installed = _INSTALLED.match(file)
        return file[installed.end() :] if installed else file.removeprefix(self._folder)

    def place(self, frame: Frame | None) -> str:
        return f"{self.file_name(frame.file)}:{frame.line}" if frame else ""

    def lines(self, file: str) -> list[str]:
        """Only Python's files are read, as HLO from elsewhere may name any file as its source."""
        if file not in self._texts:
            is_python = file.endswith(".py") or file in linecache.cache
            self._texts[file] = linecache.getlines(file) if is_python else []
        return self._texts[file]

    def text(self, frame: Frame) -> str:
        lines = self.lines(frame.file)
        text = lines[frame.line - 1].rstrip() if 0 < frame.line <= len(lines) else ""
        return text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}…"
