"""Measures each step's share of the run time, by sampling which one is running."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from slicewise.emitter.profile import NO_STEP, Steps, marked
from slicewise.executable import Executable
from slicewise.hlo.variables import Variables
from slicewise.measure.runs import arrays_in, copied_arguments, silenced
from slicewise.pipeline import Lowered
from slicewise.runtime import llvm
from slicewise.runtime.program import aligned_bytes

WANTED_SAMPLES = 2_500  # A share is then within about a percentage point.
MOST_SECONDS = 1.5
_BATCH_SECONDS = 0.002
_CACHE_LINE = 128

# Native, because a Python thread would run only between calls. Steps are counted from NO_STEP.
_SAMPLER = """
declare i32 @usleep(i32)

define void @sample(ptr %running, ptr %stop, ptr %counts) {
entry:
  br label %again
again:
  call i32 @usleep(i32 50)
  %step = load volatile i32, ptr %running
  %slot = add i32 %step, 1
  %counter = getelementptr i64, ptr %counts, i32 %slot
  %before = load i64, ptr %counter
  %after = add i64 %before, 1
  store volatile i64 %after, ptr %counter
  %flag = load volatile i32, ptr %stop
  %goes_on = icmp eq i32 %flag, 0
  br i1 %goes_on, label %again, label %done
done:
  ret void
}
"""


class Samples(NamedTuple):
    counts: list[int]  # The samples that fell in each step.
    call_seconds: float  # Roughly.


def sample_steps(
    executable: Executable, lowered: Lowered, args: Sequence[Any], steps: Steps
) -> Samples:
    """Runs on copies of the arguments, and on variables of its own."""
    module, options = executable.module, executable.options
    externals = executable._bindings.externals
    running = aligned_bytes(_CACHE_LINE).view(np.int32)
    running[0] = NO_STEP
    llvm_ir = marked(
        lowered.assignment,
        llvm.host_target(),
        options.alias,
        options.checked,
        steps,
        running.ctypes.data,
    )
    variables, variant = Variables(), replace(lowered, llvm_ir=llvm_ir)
    call = Executable(module, options, lambda *_: variant, variables=variables, externals=externals)
    originals, working = copied_arguments(module, args), copied_arguments(module, args)
    pairs = list(zip(arrays_in(working), arrays_in(originals), strict=True))

    def batch(calls: int) -> float:
        for target, source in pairs:
            target[...] = source
        for key in variables.keys():  # noqa: SIM118 (a store is not a dict)
            variables[key][...] = 0
        start = time.perf_counter()
        for _ in range(calls):
            call(*working)
        return (time.perf_counter() - start) / calls

    counts = np.zeros(max(steps.values(), default=NO_STEP) + 2, np.int64)
    deadline = time.perf_counter() + MOST_SECONDS
    with silenced():
        seconds = batch(1)  # This one also pays for cold caches and fresh pages.
        with _sampled(running, counts):
            while True:
                seconds = batch(max(1, round(_BATCH_SECONDS / seconds)))
                if counts[1:].sum() >= WANTED_SAMPLES or time.perf_counter() > deadline:
                    break
    return Samples(counts[1:].tolist(), seconds)


@cache
def _sampler() -> Any:
    target = llvm.host_target()
    return llvm.load(llvm.object_code(llvm.parse_ir(_SAMPLER, target), target), {}, ["sample"])


@contextmanager
def _sampled(running: np.ndarray, counts: np.ndarray) -> Iterator[None]:
    stop = np.zeros(1, np.int32)
    sample = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(_sampler()["sample"])

    def run() -> None:
        sample(running.ctypes.data, stop.ctypes.data, counts.ctypes.data)

    thread = threading.Thread(target=run, name="slicewise sampler")
    thread.start()
    try:
        yield
    finally:
        stop[0] = 1
        thread.join()
