"""The custom calls that JAX emits for one CPU. SciPy is imported only when one needs it."""

from __future__ import annotations

from typing import Any

import numpy as np

from slicewise.hlo.custom_calls import IDENTITY_TARGETS, LAPACK_TARGETS, describe_target
from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.interpreter import sparse
from slicewise.hlo.interpreter.elementwise import in_double_precision
from slicewise.hlo.interpreter.reductions import top_k
from slicewise.hlo.interpreter.step import Array, Rule, Step
from slicewise.hlo.types import ArrayType, TupleType


def _top_k(step: Step, x: Array) -> tuple[Array, Array]:
    declared = step.instruction.type
    assert isinstance(declared, TupleType) and isinstance(declared.elements[0], ArrayType)
    shape = step.shape_of(declared.elements[0], dict(enumerate(x.shape[:-1])))
    return top_k(x, shape[-1], largest=True)


def _log_gamma(step: Step, x: Array) -> Array:
    from scipy.special import gammaln

    # SciPy gives -inf at -inf, where C and XLA give +inf.
    return in_double_precision(gammaln, step, np.where(np.isinf(x), abs(x), x))


def _digamma(step: Step, x: Array) -> Array:
    from scipy.special import digamma

    return in_double_precision(digamma, step, x)


_TARGETS: dict[str, Rule] = {
    "TopK": _top_k,
    "cpu_digamma_ffi": _digamma,
    "cpu_lgamma_ffi": _log_gamma,
    "cpu_csr_sparse_dense_ffi": sparse.csr_product,
    "tridiagonal_solve_perturbed_ffi": sparse.perturbed_tridiagonal_solve,
    "dce_sink": lambda step, *operands: (),
}


def _custom_call(step: Step, *operands: Any) -> Any:
    target = step["custom_call_target"]
    if target in IDENTITY_TARGETS:
        return operands[0]
    if target in _TARGETS:
        return _TARGETS[target](step, *operands)
    if target in LAPACK_TARGETS:
        from slicewise.hlo.interpreter.lapack import call_lapack

        return call_lapack(target.split("_")[1][1:], step, *operands)
    raise UnsupportedError(f"not supported: {describe_target(target)}")


RULES: dict[str, Rule] = {"custom-call": _custom_call, "digamma": _digamma, "lgamma": _log_gamma}
