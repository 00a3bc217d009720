"""The structures that Python fills in and the native code reads, and those of CPython and NumPy.

Python objects in them are borrowed: whoever makes a record keeps its objects alive.
"""

from __future__ import annotations

from ctypes import Structure, c_char, c_char_p, c_int, c_int64
from enum import IntEnum

POOL_SLOTS = 512
PLAIN, WRITEABLE = 0x0101, 0x0400  # Flags of a NumPy array. Plain is contiguous and aligned.
CONTIGUOUS_WITH_FORMAT = 0x003C  # A request of the buffer protocol.


def _words(*names: str) -> list[tuple[str, type[c_int64]]]:
    return [(name, c_int64) for name in names]


class Process(Structure):
    """The one record of what all programs share."""

    _fields_ = (
        *_words("none", "ndarray", "float_type", "int_type", "pool_handler", "main_thread"),
        *_words("usual_float_mode", "team_key"),
        *_words("worker_cpus", "worker_cpus_bytes"),  # A mask, unless they take their caller's.
        # Whether threads pay, in nanoseconds. A race only blurs the estimate.
        *_words("balance", "forgiven", "penalty", "alone_until"),
        # BLAS's functions, or 0 if they are not known, and the calls that have lowered its count.
        *_words("get_blas_threads", "set_blas_threads"),
        *_words("blas_lock", "blas_users", "usual_blas_threads"),
        *_words("pool_lock", "pool_count", "pool_bytes"),
        ("pool", c_int64 * POOL_SLOTS),  # Free blocks, oldest first.
    )


class ProgramRecord(Structure):
    _fields_ = (
        *_words("entry", "threads", "float_mode", "releases_gil", "pools_results"),
        *_words("table", "table_size"),  # A table with the constants and variables filled in.
        *_words("parameters", "parameter_count"),  # One Parameter for each leaf.
        *_words("variables", "variable_count"),  # Spans.
        *_words("takes_arguments_directly", "needs_guard"),
        *_words("result"),  # A Node.
        *_words("arena_size", "idle_arena"),
        *_words("run_site", "raise_failure"),  # Python functions.
    )


class Parameter(Structure):
    """The formats are two spellings of the dtype in the buffer protocol."""

    _fields_ = (
        *_words("slot", "is_written", "dtype", "item_size", "rank", "shape", "size"),
        *_words("format", "other_format"),
        *_words("takes_float", "takes_int", "lowest", "highest"),  # Python's numbers.
    )


class NodeKind(IntEnum):
    ARRAY = 0
    ARGUMENT = 1
    TOKEN = 2
    TUPLE = 3


class Node(Structure):
    """A part of the result. `items` are `count` dimensions of an array, or Nodes of a tuple."""

    _fields_ = tuple(_words("kind", "count", "items", "dtype", "slot"))


class Span(Structure):
    _fields_ = tuple(_words("start", "end", "is_written"))


class Failure(IntEnum):
    EXCEPTION = 1
    VIOLATION = 2
    NO_ARENA = 3
    STATUS = 4


class Context(Structure):
    """The state of one call. `keepsakes` is a list of what must outlive it, or None."""

    _fields_ = (
        *_words("program", "keepsakes", "next_poll", "failure", "limits_blas"),
        *_words("is_reported", "site", "offset"),  # The first violation.
        *_words("exception_type", "exception", "traceback"),
    )


class State(IntEnum):
    IDLE = 0
    OFFERED = 1
    WORKING = 2
    DISMISSED = 3


class Member(Structure):
    """A thread of a team, with the tasks from `next` to `end` of the present loop.

    Processors fetch cache lines in pairs, so it fills two.
    """

    _fields_ = (
        *_words("state", "call", "task", "frame", "next", "end", "members", "team", "thread"),
        ("padding", c_int64 * 7),
    )


class Team(Structure):
    """Its `size` Members follow it, of which the first is the calling thread."""

    _fields_ = (
        *_words("wanted", "size", "is_leading", "has_sleepers"),
        ("mutex", c_int64 * 14),  # Larger than on any system, and it keeps the members aligned.
        ("alarm", c_int64 * 14),
    )


class Time(Structure):
    _fields_ = tuple(_words("seconds", "nanoseconds"))


class PyObject(Structure):
    _fields_ = (("header", c_char * (object.__basicsize__ - 8)), *_words("type"))


class PyArray(PyObject):
    _fields_ = (
        *_words("data"),
        ("rank", c_int),
        *_words("shape", "strides", "base", "dtype"),
        ("flags", c_int),
    )


class PyFloat(PyObject):
    _fields_ = tuple(_words("bits"))


class PyBuffer(Structure):
    _fields_ = (
        *_words("data", "owner", "size", "item_size"),
        ("is_read_only", c_int),
        ("rank", c_int),
        *_words("format", "shape", "strides", "suboffsets", "internal"),
    )


class PyMethodDef(Structure):
    _fields_ = (("name", c_char_p), *_words("function"), ("flags", c_int), ("doc", c_char_p))


class PyDataMemHandler(Structure):
    """NumPy's table of allocation functions."""

    _fields_ = (
        ("name", c_char * 127),
        ("version", c_char),
        *_words("context", "malloc", "calloc", "realloc", "free"),
    )
