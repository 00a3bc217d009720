import pytest
from support.matrices import dominant, getrf, potrf, trsm
from support.one_op import assert_same, check_compiled, program, routines_in, sample

import slicewise
from slicewise.passes.tuning import tuned
from slicewise.verification import check_plan

TOLERANCES = {"f32": 1e-5, "f64": 1e-13, "c128": 1e-13}


@pytest.mark.parametrize(
    ("element", "size", "uplo", "routine"),
    [
        ("f64", 11, "L", "cholesky"),
        ("f32", 20, "U", "cholesky"),
        ("f64", 50, "L", "library-call"),
        ("c128", 9, "U", "library-call"),
    ],
)
def test_cholesky_is_that_of_lapack_even_when_it_fails(element, size, uplo, routine):
    a = dominant(element, 3, size, size)
    a[1, 5, 5] = -1
    check_compiled(*potrf(a, uplo), tolerance=TOLERANCES[element], routines=[routine])


@pytest.mark.parametrize(
    ("element", "shape", "routine"),
    [
        ("f64", (7, 7), "lu"),
        ("f32", (5, 13), "lu"),
        ("f64", (13, 5), "lu"),
        ("f64", (6, 1), "lu"),
        ("f64", (50, 9), "library-call"),
        ("c128", (5, 6), "library-call"),
    ],
)
def test_lu_is_that_of_lapack_even_when_singular(element, shape, routine):
    a = sample(element, 3, *shape)
    a[1, :, ::2] = 0
    check_compiled(*getrf(a), tolerance=TOLERANCES[element], routines=[routine])


@pytest.mark.parametrize(
    ("element", "size", "width", "letters", "routine"),
    [
        ("f64", 9, 1, "LLNN", "triangular-solve"),
        ("f64", 3, 70, "LUNU", "triangular-solve"),
        ("f32", 12, 5, "RLNN", "triangular-solve"),
        ("f64", 12, 5, "RUTN", "triangular-solve"),
        ("f64", 12, 5, "LUCU", "triangular-solve"),
        ("f32", 50, 3, "LLNN", "library-call"),
        ("c128", 9, 4, "RLCU", "library-call"),
        ("c128", 9, 4, "LUTN", "library-call"),
    ],
)
def test_a_solve_reads_only_its_triangle(element, size, width, letters, routine):
    call = trsm(element, (2,), size, width, letters)
    check_compiled(*call, tolerance=TOLERANCES[element], routines=[routine])


@pytest.mark.parametrize(
    ("element", "uplo"), [("f64", "L"), ("f32", "U"), ("c128", "L"), ("c128", "U")]
)
@pytest.mark.parametrize("checked", [False, True])
def test_a_cholesky_in_blocks_is_that_of_lapack_and_fails_where_it_does(element, uplo, checked):
    a = dominant(element, 3, 45, 45)
    a[1, 27, 27] = -1
    module = program(*potrf(a, uplo))
    with tuned(blocked_side=40, least_block=8):
        assert routines_in(module) == ["blocked-cholesky"]
        exe = slicewise.compile(module, checked=checked, threads=2)
        check_plan(exe)
    (factors, info), (wanted, _) = exe(a), slicewise.interpret(module, a)
    assert info.tolist() == [0, 28, 0]
    assert_same(factors[::2], wanted[::2], TOLERANCES[element])


@pytest.mark.parametrize(
    ("element", "letters"), [("f64", "LLNN"), ("f32", "RUTU"), ("c128", "LUCN")]
)
def test_a_solve_in_pieces_reads_only_its_triangle(element, letters):
    with tuned(blocked_side=40, least_block=8, most_block=8):
        call = trsm(element, (2,), 50, 37, letters)
        check_compiled(*call, tolerance=TOLERANCES[element], routines=["blocked-solve"])
