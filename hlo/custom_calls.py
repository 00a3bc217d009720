"""The custom calls that slicewise knows. A target selects a row here, never a native symbol."""

from __future__ import annotations

from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.ir import Instruction, Module

# Annotations for other compilers and devices: the result is the operand.
IDENTITY_TARGETS = frozenset(
    {
        "Sharding",
        "LayoutConstraint",
        "annotate_device_placement",
        "xla.sdy.FuncResultSharding",
        "xla.sdy.PropagationBarrier",
    }
)

_ROUTINES = (
    *("getrf", "trsm", "potrf", "gtsv", "geqrf", "geqp3"),
    *("gesdd", "gesvd", "geev", "gehrd", "gees"),
)
_REAL_ROUTINES = (*_ROUTINES, "syevd", "orgqr", "ormqr", "sytrd")
_COMPLEX_ROUTINES = (*_ROUTINES, "heevd", "ungqr", "unmqr", "hetrd")
LAPACK_TARGETS = frozenset(
    f"lapack_{letter}{routine}_ffi"
    for letters, routines in (("sd", _REAL_ROUTINES), ("cz", _COMPLEX_ROUTINES))
    for letter in letters
    for routine in routines
)

# Its index points into a table that only JAX has, so it is replaced before compiling.
CALLBACK_TARGET = "xla_ffi_python_cpu_callback"

_OTHER_TARGETS = (
    *("TopK", "cpu_lgamma_ffi", "cpu_digamma_ffi", "dce_sink"),
    *("cpu_csr_sparse_dense_ffi", "tridiagonal_solve_perturbed_ffi"),
)
RUNNABLE_TARGETS = IDENTITY_TARGETS.union(LAPACK_TARGETS, _OTHER_TARGETS)
SUPPORTED_TARGETS = RUNNABLE_TARGETS | {CALLBACK_TARGET}


def is_annotation(op: Instruction) -> bool:
    """Whether the op is a custom call whose result is its operand."""
    return op.opcode == "custom-call" and op.attrs["custom_call_target"] in IDENTITY_TARGETS


def describe_target(target: str) -> str:
    """How an error names a custom call that cannot run."""
    if target == CALLBACK_TARGET:
        return f"custom call {target} (a host callback, which needs slicewise.jit or enable)"
    return f"custom call {target[:80]!r}"


def require_supported(module: Module) -> None:
    """Raise one error that names every custom call in the module that cannot run."""
    targets = dict.fromkeys(
        instruction.attrs["custom_call_target"]
        for instruction in module.instructions()
        if instruction.opcode == "custom-call"
    )
    missing = [describe_target(target) for target in targets if target not in RUNNABLE_TARGETS]
    if missing:
        raise UnsupportedError(f"not supported: {', '.join(missing)}")
