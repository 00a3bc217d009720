"""Makes `fork` wait until no other thread is compiling.

A child has only the thread that forked, so a lock that any other held stays locked for good.
Compiling takes many: llvmlite's, those of the modules that it imports, and in Python 3.11 one for
each `cached_property`.
"""

from __future__ import annotations

# Hooks run last to first. This way `logging` takes its lock only after the wait for compilers.
import logging  # noqa: F401
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

from slicewise.emitter.llvmlite_private import LLVM_LOCK
from slicewise.runtime.system import at_fork

Value = TypeVar("Value")

# Guards the two sets. It is held across a fork, so it may briefly guard other shared state too.
LOCK = threading.RLock()
_changed = threading.Condition(LOCK)
_compiling: set[int] = set()
_forking: set[int] = set()


@contextmanager
def delaying_fork() -> Iterator[None]:
    """Any number of threads may be inside at once. A fork that waits goes before newcomers."""
    thread = threading.get_ident()
    if thread in _compiling:
        yield
        return
    try:
        with LOCK:
            _changed.wait_for(lambda: not _forking - {thread})
            _compiling.add(thread)
        yield
    finally:
        with LOCK:
            _compiling.discard(thread)
            _changed.notify_all()


class cached_attribute(cached_property[Value]):
    """A `cached_property` whose computation delays a fork, and takes no lock."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        with delaying_fork():
            return vars(instance).setdefault(self.attrname, self.func(instance))


def _before_fork() -> None:
    LOCK.acquire()
    _forking.add(threading.get_ident())
    try:
        _changed.wait_for(lambda: _compiling <= _forking)
    finally:
        LLVM_LOCK.acquire()  # Finalizers and Numba take it at any time.


def _in_parent() -> None:
    LLVM_LOCK.release()
    _forking.discard(threading.get_ident())
    _changed.notify_all()
    LOCK.release()


def _in_child() -> None:
    _compiling.intersection_update({threading.get_ident()})
    _forking.clear()
    _in_parent()


at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
