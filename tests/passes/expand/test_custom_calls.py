import pytest

from slicewise.hlo.custom_calls import RUNNABLE_TARGETS
from slicewise.hlo.errors import LimitError, ShapeError, UnsupportedError
from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import F32, F64, S32, ArrayType, TupleType
from slicewise.passes.expand import expand
from slicewise.passes.expand.custom_calls import TARGETS

TRSM = {"side": ord("L"), "uplo": ord("L"), "trans_x": ord("N"), "diag": ord("N")}


def f64(*shape):
    return ArrayType(F64, shape)


def s32(*shape):
    return ArrayType(S32, shape)


def unverified(target, operands, results, options=None):
    """Built without `make`, so that only the expansion's own checks stand in the way."""
    parameters = tuple(Instruction("x", "parameter", each) for each in operands)
    type_ = results[0] if len(results) == 1 else TupleType(tuple(results))
    attrs = {"custom_call_target": target, "backend_config": options or {}}
    return Instruction("r", "custom-call", type_, parameters, attrs)


VALID = [
    ("lapack_dpotrf_ffi", [f64(2, 3, 3)], [f64(2, 3, 3), s32(2)], {"uplo": ord("L")}),
    ("lapack_dgetrf_ffi", [f64(2, 3, 4)], [f64(2, 3, 4), s32(2, 3), s32(2)], {}),
    ("lapack_dtrsm_ffi", [f64(2, 3, 3), f64(2, 3, 4)], [f64(2, 3, 4)], TRSM),
    ("lapack_dsyevd_ffi", [f64(3, 3)], [f64(3, 3), f64(3), s32()], {"mode": ord("V"), "uplo": ord("U")}),
    ("lapack_dgesdd_ffi", [f64(4, 3)], [f64(4, 3), f64(3), f64(4, 4), f64(3, 3), s32()], {"mode": ord("A")}),
    ("lapack_dgeqrf_ffi", [f64(4, 3)], [f64(4, 3), f64(3)], {}),
    ("lapack_dorgqr_ffi", [f64(4, 3), f64(3)], [f64(4, 3)], {}),
    ("lapack_dormqr_ffi", [f64(3, 3), f64(3), f64(3, 2)], [f64(3, 2)], {"left": True, "transpose": False}),
    ("lapack_dgtsv_ffi", [f64(3), f64(3), f64(3), f64(3, 2)], [f64(3), f64(3), f64(3), f64(3, 2), s32()], {}),
    ("cpu_lgamma_ffi", [f64(3)], [f64(3)], {}),
    ("tridiagonal_solve_perturbed_ffi", [f64(3), f64(3), f64(3), f64(3, 2)], [f64(3, 2)], {}),
    ("Sharding", [f64(3)], [f64(3)], {}),
    ("TopK", [f64(2, 9)], [f64(2, 3), s32(2, 3)], {}),
]  # fmt: skip


def spoiled(types):
    """The list with one type changed in element, rank or first size, or with one too few or many."""
    for position, type_ in enumerate(types):
        longer = (type_.shape[0] + 1, *type_.shape[1:]) if type_.shape else (1,)
        changes = [ArrayType(type_.element, shape) for shape in (longer, (1, *type_.shape))]
        for change in [*changes, ArrayType(F32, type_.shape), TupleType((type_, type_))]:
            yield [*types[:position], change, *types[position + 1 :]]
    yield types[:-1]
    yield [*types, types[-1]]


@pytest.mark.parametrize(("target", "operands", "results", "options"), VALID)
def test_any_type_that_does_not_fit_is_a_shape_error(target, operands, results, options):
    valid = unverified(target, operands, results, options)
    assert expand(valid)[-1].type == valid.type
    cases = [(each, results) for each in spoiled(operands)]
    cases += [(operands, each) for each in spoiled(results)]
    for case in cases:
        with pytest.raises(ShapeError, match=target):
            expand(unverified(target, *case, options))


def test_a_sparse_product_needs_a_start_for_each_row_and_a_column_for_each_entry():
    for starts, columns in ((s32(3), s32(5)), (s32(4), s32(6)), (f64(4), f64(5))):
        operands = [f64(5), starts, columns, f64(2, 6)]
        with pytest.raises(ShapeError, match="cpu_csr_sparse_dense_ffi"):
            expand(unverified("cpu_csr_sparse_dense_ffi", operands, [f64(3, 6)]))


def test_an_option_that_lapack_does_not_know_is_a_shape_error():
    with pytest.raises(ShapeError, match="trans_x"):
        expand(unverified("lapack_dtrsm_ffi", [f64(3, 3)] * 2, [f64(3, 3)], TRSM | {"trans_x": 1}))


@pytest.mark.parametrize("target", ["dgetrf_", "lapack_dgges_ffi", "lapack_zsyevd_ffi"])
def test_a_name_outside_the_table_is_unsupported(target):
    with pytest.raises(UnsupportedError, match=target):
        expand(unverified(target, [f64(3, 3)], [f64(3, 3)]))


def test_a_workspace_past_32_bits_is_a_limit_error():
    n, options = 40_000, {"mode": ord("V"), "uplo": ord("L")}
    with pytest.raises(LimitError, match="dsyevd"):
        expand(unverified("lapack_dsyevd_ffi", [f64(n, n)], [f64(n, n), f64(n), s32()], options))


def test_every_target_that_is_said_to_run_has_a_rule():
    assert set(TARGETS) == RUNNABLE_TARGETS
