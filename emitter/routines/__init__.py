"""Routines: ops whose loops are written by hand, or that call BLAS and LAPACK.

Each takes the code to write into, its instruction, and the buffers of its operands and results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from slicewise.emitter.code import Buffer, Code
from slicewise.emitter.routines import (
    blocked,
    factorizations,
    fft,
    library,
    scan,
    small_matrices,
    sort,
    topk,
    vector_sort,
)
from slicewise.hlo.ir import Instruction

Routine = Callable[[Code, Instruction, Sequence[Buffer], Sequence[Buffer]], None]

ROUTINES: dict[str, Routine] = {
    "scan": scan.scan,
    "running-sum": scan.running_sum,
    "sort": sort.sort,
    "vector-sort": vector_sort.vector_sort,
    "vector-order": vector_sort.vector_order,
    "topk": topk.topk,
    "fft": fft.fft,
    "cholesky": factorizations.cholesky,
    "lu": factorizations.lu,
    "triangular-solve": factorizations.triangular_solve,
    "eigh": small_matrices.eigh,
    "svd": small_matrices.svd,
    "qr": small_matrices.qr,
    "reflections": small_matrices.reflections,
    "library-call": library.library_call,
    "blocked-cholesky": blocked.blocked_cholesky,
    "blocked-solve": blocked.blocked_solve,
    "gemm": library.gemm,
}
_FINISHED = {"fft", "eigh", "svd", "qr", "reflections", "topk", "vector-sort", "vector-order"}
_FINISHED |= {"library-call", "blocked-cholesky", "blocked-solve", "gemm"}


def is_finished(instruction: Instruction) -> bool:
    """Whether it has its own vectors or calls a library, and gains nothing from the vectorizer."""
    name = instruction.attrs["name"]
    if name in ("scan", "running-sum"):
        return instruction.operands[0].shape[2] == 1
    return name in _FINISHED


def routine_work(instruction: Instruction) -> int:
    """Roughly how many arithmetic operations a routine does."""
    arrays = [operand.array for operand in instruction.operands]
    first, options = arrays[0], instruction.attrs["options"]
    largest = max(array.size for array in arrays)
    match instruction.attrs["name"]:
        case "scan":
            return first.size * len(instruction.attrs["to_apply"].instructions)
        case "topk" | "running-sum":
            return 4 * first.size
        case "sort" | "vector-sort" | "vector-order":
            return 5 * first.size * first.shape[1].bit_length()
        case "fft":
            return first.size // first.shape[options["axes"][0]] * options["line_work"]
        case "eigh" | "svd" | "qr" | "reflections":
            return first.shape[0] * options["work"]
        case "gemm":
            return 2 * first.size * arrays[1].shape[1 if options["transpose_b"] else 2]
        case "library-call":
            # Eigenvalues and singular values are found by iteration, at many times the cost.
            iterates = options["symbol"][1:-1] in ("syevd", "heevd", "geev", "gesdd", "gesvd")
            side = min(first.shape[1:]) if first.rank == 3 else 4
            return (20 if iterates else 2) * largest * side
    return largest * min(first.shape[1:])
