"""Ops whose results are only approximate. They feed nothing but the program's outputs.

The error of a transform or a factorization is relative to its largest element. Adding a large
number to every element makes it relative to each, so one tolerance in ULPs serves all outputs.
"""

import math

from support.generator.movement import partner
from support.generator.scope import UNBOUNDED, Untyped, Value, array_type, tuple_type

from slicewise.hlo.types import C64, C128, F32, F64, S32

_COMPLEX = ("exponential", "exponential-minus-one", "log", "log-plus-one", "sqrt", "rsqrt")
_COMPLEX += ("sine", "cosine", "tan", "tanh", "abs", "sign", "divide")
_REAL = (*_COMPLEX[:10], "divide", "cbrt", "erf", "logistic", "power", "atan2", "remainder")
_NEWER = ("log2", "exp2", "sinh", "cosh", "cpu_lgamma_ffi", "cpu_digamma_ffi")
_PREFIXES = {F32: "s", F64: "d", C64: "c", C128: "z"}


def _fraction(scope, x):
    """x / 4 + 1 / 8, exactly. No zero is left whose sign could matter, and no pole is hit."""
    x = scope.with_number("multiply", scope.within(x, 12), 0.25)
    shifted = scope.with_number("add", x, 0.125)
    if x.kind != "complex":
        return shifted
    eighth = scope.full(0.125, x.element.real, x.shape)
    return scope.op("add", x, scope.op("complex", eighth, eighth, element=x.element))


def function(scope):
    x = scope.pick(("float", "complex"))
    real = _REAL if scope.draft.portable else _REAL + _NEWER
    opcode = scope.choose.one_of(_COMPLEX if x.kind == "complex" else real)
    operands = (
        [x, partner(scope, x)] if opcode in ("divide", "power", "atan2", "remainder") else [x]
    )
    if opcode.startswith("cpu_"):  # Away from their zeros, where no relative error is promised.
        x = scope.with_number("add", _fraction(scope, x), 7)
        return [scope.op("custom-call", x, custom_call_target=f'"{opcode}"')]
    special = x.kind == "float" and x.bound == UNBOUNDED and not scope.draft.portable
    operands = [scope.canonical(x) if special else _fraction(scope, x) for x in operands]
    return [scope.op(opcode, *operands, element=x.element.real if opcode == "abs" else None)]


def _offset(scope, x, number):
    return scope.with_number("add", x, number)


def fft(scope):
    choose, kind = scope.choose, scope.choose.one_of(("FFT", "IFFT", "RFFT", "IRFFT"))
    lengths = [choose.one_of((4, 1, 2, 3, 5, 6, 8, 12)) for _ in range(choose.integer(1, 3))]
    if choose.chance(45):
        lengths = [choose.one_of((7, 17, 30, 64, 101, 128, 243, 256, 509, 1000, 1024))]
    full = [choose.integer(1, 3)] * choose.integer(0, 1) + lengths
    half, complex_ = [*full[:-1], full[-1] // 2 + 1], choose.one_of((C64, C128))
    operand, result = {
        "RFFT": ((complex_.real, full), (complex_, half)),
        "IRFFT": ((complex_, half), (complex_.real, full)),
    }.get(kind, ((complex_, full),) * 2)
    x = scope.within(scope.like(*operand), 6)
    y = scope.op("fft", x, element=result[0], shape=result[1], fft_type=kind, fft_length=lengths)
    return [_offset(scope, y, 256 if kind.startswith("I") else 64 * math.prod(lengths))]


def _diagonal(scope, element, shape, number):
    rows, columns = (scope.iota(S32, shape, len(shape) - back) for back in (2, 1))
    mask = scope.convert(scope.compare(rows, columns, "EQ"), element)
    return scope.with_number("multiply", mask, number)


def _dominant_matrix(scope):
    """A batch of well-conditioned matrices, either of whose triangles is positive definite."""
    choose = scope.choose
    order = choose.one_of((3, 1, 2, 4, 5, 7, 12, 21, 32, 33, 40))
    batches = ((), (), (3,), (2, 5), (9,)) if order < 32 else ((), (2,))
    shape = (*choose.one_of(batches), order, order)
    element = choose.one_of((F32, F64, F64, C64, C128))
    entries = scope.within(scope.like(element, shape), 6)
    off = scope.op("subtract", scope.full(1, element, shape), _diagonal(scope, element, shape, 1))
    return scope.op(
        "add", scope.op("multiply", entries, off), _diagonal(scope, element, shape, 16 * order)
    )


def _right_hand_side(scope, a, left):
    count = scope.choose.one_of((1, 2, 5))
    shape = (*a.shape[:-1], count) if left else (*a.shape[:-2], count, a.shape[-1])
    return scope.within(scope.like(a.element, shape), 6)


def cholesky(scope):
    a = _dominant_matrix(scope)
    return [_offset(scope, scope.op("cholesky", a, lower=scope.choose.chance(50)), 256)]


def triangular_solve(scope):
    a, choose = _dominant_matrix(scope), scope.choose
    left, unit = choose.chance(50), a.shape[-1] <= 4 and choose.chance(40)  # Then it is exact.
    b = _right_hand_side(scope, a, left)
    x = scope.op(
        "triangular-solve",
        a,
        b,
        shape=b.shape,
        left_side=left,
        lower=choose.chance(50),
        unit_diagonal=unit,
        transpose_a=choose.one_of(("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")),
    )
    return [_offset(scope, x, 16)]


def _lapack(scope, routine, operands, models, **options):
    """Calls as JAX does. Matrices are what have the last operand's rank, and are column-major."""
    rank = operands[0 if routine in ("orgqr", "ungqr") else -1].rank

    def laid_out(x):
        if x.rank == 0:
            return x
        order = list(reversed(range(x.rank)))
        order = [order[1], order[0], *order[2:]] if x.rank == rank else order
        return Untyped("", f"{array_type(x.element, x.shape)}{{{','.join(map(str, order))}}}")

    letters = ", ".join(f"{name} = {ord(letter)} : ui8" for name, letter in options.items())
    results = [laid_out(model) for model in models]
    written = scope.write(
        results[0].type if len(models) == 1 else tuple_type(results),
        "custom-call",
        operands,
        custom_call_target=f'"lapack_{_PREFIXES[operands[0].element]}{routine}_ffi"',
        operand_layout_constraints=[laid_out(x).type for x in operands],
        api_version="API_VERSION_TYPED_FFI",
        backend_config=f"{{{letters}}}",
    )
    if len(models) == 1:
        return [Value(written.name, models[0].element, models[0].shape)]
    return scope.unpack(written, models)


def lapack(scope):
    a, choose = _dominant_matrix(scope), scope.choose
    routine = choose.one_of(("getrf", "potrf", "trsm", "getrf", "gtsv", "geqrf", "syevd", "gesdd"))
    info, large = Value("", S32, a.shape[:-2]), 256 * a.shape[-1]
    vector, spectrum = (Value("", e, a.shape[:-1]) for e in (a.element, a.element.real))
    uplo, real = choose.one_of("LU"), a.kind == "float"
    if routine == "getrf":
        a = scope.op("reverse", a, dimensions=[a.rank - 2]) if choose.chance(70) else a
        factors, *rest = _lapack(scope, routine, [a], [a, Value("", S32, a.shape[:-1]), info])
        return [_offset(scope, factors, large), *rest]
    if routine == "potrf":
        factor, status = _lapack(scope, routine, [a], [a, info], uplo=uplo)
        return [_offset(scope, factor, 256), status]
    if routine == "trsm":
        side, transpose = choose.one_of("LR"), choose.one_of("NTC")
        b = _right_hand_side(scope, a, side == "L")
        [x] = _lapack(
            scope, routine, [a, b], [b], side=side, uplo=uplo, trans_x=transpose, diag="N"
        )
        return [_offset(scope, x, 16)]
    if routine == "gtsv":
        bands = [scope.within(scope.like(a.element, vector.shape), 6) for _ in range(3)]
        bands[1], b = _offset(scope, bands[1], 40), _right_hand_side(scope, a, True)
        *_, x, status = _lapack(scope, routine, [*bands, b], [*bands, b, info])
        return [_offset(scope, x, 16), status]
    if routine == "geqrf":
        packed, scales = _lapack(scope, routine, [a], [a, vector])
        [q] = _lapack(scope, "orgqr" if real else "ungqr", [packed, scales], [a])
        return [_offset(scope, packed, large), _offset(scope, q, 64)]
    if routine == "syevd":
        name = "syevd" if real else "heevd"
        _, values, status = _lapack(scope, name, [a], [a, spectrum, info], mode="V", uplo=uplo)
    else:
        _, values, _, _, status = _lapack(scope, routine, [a], [a, spectrum, a, a, info], mode="S")
    return [_offset(scope, values, 4 * large), status]


MOVES = {function: 12, fft: 5, cholesky: 2, triangular_solve: 2, lapack: 6}
