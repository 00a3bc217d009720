"""From the text of a program of JAX's to an executable."""

from __future__ import annotations

import logging
import re
import weakref
from dataclasses import replace

import jax

from slicewise.executable import Executable
from slicewise.hlo.errors import Error, ParseError, UnsupportedError
from slicewise.hlo.ir import Module
from slicewise.jax_support import callbacks
from slicewise.jax_support.extraction import Extract
from slicewise.options import Options
from slicewise.passes.collector import collector_paused
from slicewise.source import Source

_FILE = "<jax>"
_PLACE_IN_TEXT = re.compile(rf"{_FILE}:(\d+):\d+: (.*)")
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?(\S+) = .*", re.MULTILINE)
_FRAME = re.compile(r"stack_frame_id=(\d+)")
_NAME = re.compile(r"[\w.-]+\.\d+")

_in_use: weakref.WeakValueDictionary[object, Executable] = weakref.WeakValueDictionary()


class Refusal(UnsupportedError):
    """What slicewise cannot compile, and the line of the user's that asks for it."""

    def __init__(self, cause: str, place: str = "") -> None:
        super().__init__(f"{place}: {cause}" if place else cause)
        self.cause = cause


class _JaxSource(Source):
    """Text from JAX, which is parsed only if the disk cache does not have its code."""

    def __init__(self, extract: Extract) -> None:
        self._has_callbacks = extract.has_callbacks
        # `compile` refuses callbacks, so it must not find this text in the cache.
        note = "// Callbacks are external ops.\n" if self._has_callbacks else ""
        super().__init__(text=extract.text + note)

    def text_to_store(self) -> str:
        if self._has_callbacks:
            raise UnsupportedError(
                "an executable with JAX callbacks cannot be pickled: pickle the jit function"
            )
        return self.text

    @property
    def module(self) -> Module:
        if self._module is None:
            from slicewise.hlo.parser import parse

            with collector_paused():
                module = parse(self.text, _FILE)
            if self._has_callbacks:
                callbacks.replace_callbacks(module, self.text)
            self._module = module
        return self._module


def compile_extract(extract: Extract, options: Options) -> Executable:
    key = extract.text, options, tuple(extract.callbacks)
    if (executable := _in_use.get(key)) is None:
        options = replace(options, donate=extract.donates)
        externals = callbacks.externals(extract.callbacks) if extract.callbacks else None
        try:
            executable = Executable(_JaxSource(extract), options, externals=externals)
        except (ParseError, UnsupportedError) as error:
            raise _refusal(error, extract.text) from None
        _in_use[key] = executable
        _log(extract.text, executable._stage_seconds)
    return executable


def _log(text: str, seconds: dict[str, float]) -> None:
    """As JAX logs its own compilations."""
    level = logging.WARNING if jax.config.jax_log_compiles else logging.DEBUG
    name = text.partition("\n")[0].removeprefix("HloModule ").partition(",")[0]
    stages = ", ".join(f"{stage} {each:.3f}" for stage, each in seconds.items())
    message = "Finished slicewise compilation of %s in %.3f sec (%s)"
    logging.getLogger("slicewise").log(level, message, name, sum(seconds.values()), stages)


def _refusal(error: Error, text: str) -> Error:
    """The user has never seen the text, so a place in it becomes a place in the source."""
    cause, lines = str(error), {each[1]: each[0] for each in _INSTRUCTION.finditer(text)}
    if found := _PLACE_IN_TEXT.match(cause):
        cause, culprit = found[2], _INSTRUCTION.match(text.split("\n")[int(found[1]) - 1])
        names = [culprit[1]] if culprit else []
    else:
        names = [name for name in _NAME.findall(cause) if name in lines]
        cause = cause.removeprefix(f"{names[0]}: ") if names else cause
    # A parameter or a constant has no line of its own, and takes that of its first user.
    mentions = (line for line in lines.values() if not set(names).isdisjoint(_NAME.findall(line)))
    frame = next(filter(None, map(_FRAME.search, mentions)), None)
    return Refusal(cause, _source_line(text, frame[1]) if frame else "")


def _source_line(text: str, frame: str) -> str:
    def entry(table: str, number: str, field: str) -> str:
        found = re.search(rf"^{table}\n(?:.+\n)*?{number} .*?{field}", text, re.MULTILINE)
        return found[1] if found else "?"

    location = entry("StackFrames", frame, r"file_location_id=(\d+)")
    file = entry("FileNames", entry("FileLocations", location, r"file_name_id=(\d+)"), '"(.*)"')
    return ":".join((file, entry("FileLocations", location, r" line=(\d+)")))
