"""A child of `fork` can compile, whatever the parent's other threads were doing."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slicewise
from slicewise.emitter.llvmlite_private import LLVM_LOCK

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

TEXT = "main { x = f32[3] parameter(0) ROOT y = add(x, x) }"
ONES = np.ones(3, np.float32)


def in_a_child(function):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(function()))
    child.start()
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


class Pause:
    """Holds up the first thread that calls it, for long enough that another can ask to fork."""

    def __init__(self):
        self.is_reached = threading.Event()

    def __call__(self, *_):
        if not self.is_reached.is_set():
            self.is_reached.set()
            threading.Event().wait(0.2)
        return True


def test_a_fork_waits_for_a_thread_that_is_inside_llvm():
    pause = Pause()

    def use_llvm():
        with LLVM_LOCK:
            pause()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(use_llvm)
        assert pause.is_reached.wait(60)
        assert in_a_child(lambda: slicewise.compile(TEXT)(ONES).tolist()) == [2, 2, 2]


def test_a_child_uses_the_variant_that_another_thread_was_compiling(monkeypatch):
    exe, pause = slicewise.compile(TEXT.replace("[3]", "[n]")), Pause()
    build = exe._compile_variant
    monkeypatch.setattr(exe, "_compile_variant", lambda module: pause() and build(module))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(exe, ONES)
        assert pause.is_reached.wait(60)
        assert in_a_child(lambda: (exe(ONES).tolist(), exe.compilations)) == ([2, 2, 2], 1)


def test_a_thread_may_fork_in_the_middle_of_its_own_compilation():
    answers = []

    def fork_once(_):
        if not answers:
            answers.append(in_a_child(lambda: slicewise.compile(TEXT)(ONES).tolist()))
        return True

    policy = slicewise.analysis.Policy()
    assert slicewise.compile(TEXT, policies=[policy], filter=fork_once)(ONES).tolist() == [2, 2, 2]
    assert answers == [[2, 2, 2]]
