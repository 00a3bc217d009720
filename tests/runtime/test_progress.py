"""A long compilation shows its stage on a terminal, and nowhere else."""

import io
import sys
import threading

import pytest

import slicewise
from slicewise.runtime import stages


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.written = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def flush(self):
        if "fuse" in self.getvalue():
            self.written.set()


@pytest.mark.parametrize(
    ("is_terminal", "delay", "is_shown"), [(True, 0, True), (False, 0, False), (True, 600, False)]
)
def test_the_stage_is_shown_and_then_cleared(monkeypatch, is_terminal, delay, is_shown):
    monkeypatch.setattr(stages, "SHOWN_AFTER_SECONDS", delay)
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    with stages.timed_stages():
        stages.begin("fuse")
        screen.written.wait(60 if is_shown else 0.05)
    assert screen.getvalue().endswith(" s: fuse\r\x1b[K") if is_shown else not screen.getvalue()
    assert "slicewise progress" not in [each.name for each in threading.enumerate()]


def test_every_stage_of_a_compilation_is_timed(monkeypatch):
    monkeypatch.setenv("SLICEWISE_CACHE", "off")
    with stages.timed_stages() as seconds:
        slicewise.compile("ENTRY e {\n x = f32[9] parameter(0)\n ROOT y = f32[9] negate(x)\n}")
    expected = "parse, cache, simplify, fuse, schedule, plan memory, emit, LLVM, load"
    assert ", ".join(seconds) == expected
    assert min(seconds.values()) > 0
