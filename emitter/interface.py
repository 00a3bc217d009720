"""The contract between emitted code and whatever calls it.

A program is the function

    i32 slicewise_main(ptr table, ptr arena, ptr context)

`table` holds one pointer for each of `Interface.table`, in order. Every array is row-major and
aligned to its element; the arena is aligned to `ARENA_ALIGNMENT`. `context` is opaque, and goes
back to the services below. The result is 0, or the first status other than 0 from a service.

    i32 slicewise_parallel(ptr context, ptr task, ptr frame, i64 count)
        Runs `void task(ptr frame, i64 begin, i64 end)` over ranges that tile [0, count).
        It polls between ranges. Not 0 means stop: some tasks have not run, or not to their end.
    i32 slicewise_poll(ptr context)
        Called now and then by long loops, on any thread. Not 0 means stop.
    i32 slicewise_host(ptr context, i64 site, ptr pointers)
        Runs `Interface.host_sites[site]`. `pointers` has an entry for each operand, then one for
        each leaf of the result. For a result that is a reference, the service fills in the entry.
    void slicewise_violation(ptr context, i64 site, i64 offset)
        A checked access at `Interface.check_sites[site]` strayed to this byte offset in its slice.
        The program then returns 1.
    void slicewise_blas_threads(ptr context, i64 wanted)
        From here on, BLAS and LAPACK may use the threads that this `BlasThreads` allows.
    i32 slicewise_sort_s32(ptr keys, i64 count, ptr null), and slicewise_sort_s64
        Sorts in place. These are NumPy's own functions, and an exported program never calls them.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from slicewise.hlo.types import ArrayType, Path, Type

ENTRY = "slicewise_main"
PARALLEL, POLL, HOST, VIOLATION = (
    f"slicewise_{service}" for service in ("parallel", "poll", "host", "violation")
)
BLAS_THREADS = "slicewise_blas_threads"
NUMPY_SORTS = {"s32": "slicewise_sort_s32", "s64": "slicewise_sort_s64"}
ARENA_ALIGNMENT = 64


class Effort(IntEnum):
    """How much of LLVM's optimizer a function can gain from. An attribute of it says so."""

    TIDY = 0  # It is finished as it was written.
    SIMPLIFY = 1  # Values can stay in registers, and work can leave loops.
    VECTORIZE = 2  # All of O2.

    @property
    def attribute(self) -> str:
        return f'"slicewise-effort"="{self.name.lower()}"'

    @staticmethod
    def named_in(attributes: str) -> Effort:
        return next((each for each in Effort if each.attribute in attributes), Effort.VECTORIZE)


class BlasThreads(IntEnum):
    UNTOUCHED = 0  # The program is not using the library.
    ONE = 1
    OF_THE_CALL = 2


@dataclass(frozen=True)
class Argument:
    """One array of a parameter. It is written if it is a reference or is donated."""

    name: str
    number: int
    path: Path
    type: ArrayType
    is_reference: bool = False
    tag: int | None = None  # References with one tag may be the same memory.
    donated_to: int | None = None  # The leaf of the result that this memory becomes.


@dataclass(frozen=True)
class Variable:
    """A named cell that keeps its contents between calls."""

    name: str
    container: str
    device: str
    type: ArrayType


@dataclass(frozen=True, eq=False)
class Constant:
    """A literal that is too large to be spelled in the IR."""

    array: np.ndarray


@dataclass(frozen=True)
class Result:
    """New memory for this leaf of the result."""

    leaf: int
    type: ArrayType


@dataclass(frozen=True, eq=False)
class HostSite:
    """A `print` or `external` op. Its operands are arrays and references, never tuples."""

    name: str
    opcode: str
    attrs: dict[str, Any]
    operand_types: tuple[Type, ...]
    result_type: Type


@dataclass(frozen=True, eq=False)
class Interface:
    """All that a caller has to know besides the machine code."""

    parameter_types: tuple[Type, ...]
    result_type: Type  # Nested tuples of arrays and tokens; a token is a leaf with no memory.
    table: tuple[Argument | Variable | Constant | Result, ...]
    arena_size: int
    stack_bytes: int
    largest_values: tuple[tuple[str, int], ...]  # Name and bytes of the arena's largest tenants.
    work: int | None  # Roughly the arithmetic operations of a call; None if it depends on data.
    is_parallel: bool
    references_may_overlap: bool  # Whether this is the variant that assumes nothing.
    library_symbols: tuple[str, ...]  # BLAS and LAPACK by Fortran name, such as "dgemm_".
    host_sites: tuple[HostSite, ...]
    check_sites: tuple[str, ...]  # For each checked access, its instruction and its slices.
    task_stack_bytes: int = 0  # What each thread but the caller's adds to `stack_bytes`.
