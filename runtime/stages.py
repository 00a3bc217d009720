"""Times the stages of a compilation, and shows on a terminal where a long one stands."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

SHOWN_AFTER_SECONDS = 3.0
_RENEWED_AFTER_SECONDS = 0.25
_CLEAR_LINE = "\r\x1b[K"


class _Clock:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.stage = ""
        self.start = self._since = time.perf_counter()

    def turn_to(self, stage: str) -> None:
        now = time.perf_counter()
        if self.stage:
            self.seconds[self.stage] = self.seconds.get(self.stage, 0.0) + now - self._since
        self.stage, self._since = stage, now


_CLOCK: ContextVar[_Clock | None] = ContextVar("clock", default=None)


def begin(stage: str) -> None:
    """The stage before ends here."""
    if clock := _CLOCK.get():
        clock.turn_to(stage)


@contextmanager
def timed_stages() -> Iterator[dict[str, float]]:
    """The seconds of each stage, complete when the outermost of these blocks has ended."""
    if clock := _CLOCK.get():
        yield clock.seconds
        return
    clock, done = _Clock(), threading.Event()
    display = threading.Thread(target=_show, args=(clock, done), name="slicewise progress")
    token = _CLOCK.set(clock)
    try:
        if _has_a_terminal():
            display.start()
        yield clock.seconds
    finally:
        done.set()
        _CLOCK.reset(token)
        clock.turn_to("")
        if display.is_alive():
            display.join()


def _has_a_terminal() -> bool:
    with suppress(AttributeError, ValueError):  # There may be no stream, or a closed one.
        return sys.stderr.isatty()
    return False


def _show(clock: _Clock, done: threading.Event) -> None:
    if done.wait(SHOWN_AFTER_SECONDS):
        return
    with suppress(OSError, ValueError):
        while not done.is_set():
            line = f"slicewise has compiled for {time.perf_counter() - clock.start:.0f} s"
            print(f"{_CLEAR_LINE}{line}: {clock.stage}", end="", file=sys.stderr, flush=True)
            done.wait(_RENEWED_AFTER_SECONDS)
        print(end=_CLEAR_LINE, file=sys.stderr, flush=True)
