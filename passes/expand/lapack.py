"""jaxlib's LAPACK custom calls.

LAPACK believes the sizes that it is given, so each rule derives them from the first operand and
then requires every other operand, and every result, to have exactly the type that follows.
Workspaces have the least size that LAPACK documents, plus room for its blocked algorithms.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from slicewise.hlo.errors import ShapeError, UnsupportedError
from slicewise.hlo.types import C64, C128, F32, S32, ArrayType, ElementType, TupleType
from slicewise.passes.expand import factorizations, library, small_matrices
from slicewise.passes.expand.arrays import Array, Expansion, Results, where
from slicewise.passes.expand.factorizations import as_batch
from slicewise.passes.expand.library import Read, Updated, Workspace, Written

BLOCK = 64  # The widest panel that a blocked algorithm uses.


@dataclass(frozen=True)
class Call:
    """One custom call. Its rule sees arrays with exactly one batch axis."""

    graph: Expansion
    name: str
    element: ElementType
    batch: tuple[int, ...]

    @property
    def is_complex(self) -> bool:
        return self.element.kind == "complex"

    def require(self, holds: bool, what: str) -> None:
        require(self.graph, holds, what)

    def type(self, *shape: int, element: ElementType | None = None) -> ArrayType:
        return ArrayType(element or self.element, (*self.batch, *shape))

    @property
    def info(self) -> ArrayType:
        return self.type(element=S32)

    def expect(self, operands: Sequence[ArrayType], *results: ArrayType) -> None:
        expect(self.graph, operands, results)

    def letter(self, option: str, allowed: str) -> str:
        code = self.graph.attrs["backend_config"].get(option)
        found = [letter for letter in allowed if ord(letter) == code]
        self.require(bool(found), f"the option {option} as the code of one of {', '.join(allowed)}")
        return found[0]

    def flag(self, option: str) -> bool:
        value = self.graph.attrs["backend_config"].get(option)
        self.require(value in (True, False), f"the option {option} as true or false")
        return bool(value)

    def zeros(self) -> list[Array]:
        return [self.graph.zeros(each) for each in _result_types(self.graph)]

    def work(self, least: int, side: int) -> tuple[Workspace, int]:
        """The arguments `work` and `lwork`, for panels that are `side` long."""
        block = min(BLOCK, side)
        roomy = min(least + (2 * side + BLOCK + 1) * block, library.LARGEST_INTEGER)
        size = max(least, roomy)
        return Workspace(self.element, size), size


def require(graph: Expansion, holds: bool, what: str) -> None:
    if not holds:
        raise ShapeError(f"{graph.original.name}: {graph.attrs['custom_call_target']} needs {what}")


def expect(graph: Expansion, operands: Sequence[ArrayType], results: Sequence[ArrayType]) -> None:
    """Require a custom call to have these types."""
    given = TupleType(tuple(each.type for each in graph.original.operands))
    wanted = TupleType(tuple(operands))
    require(graph, given == wanted, f"the operands {wanted}, not {given}")
    result = results[0] if len(results) == 1 else TupleType(tuple(results))
    require(graph, graph.original.type == result, f"the type {result}, not {graph.original.type}")


def _result_types(graph: Expansion) -> list[ArrayType]:
    type_ = graph.original.type
    types = type_.elements if isinstance(type_, TupleType) else (type_,)
    return [each for each in types if isinstance(each, ArrayType)]


def _potrf(call: Call, a: Array) -> Sequence[Array]:
    square = call.type(a.shape[1], a.shape[1])
    call.expect([square], square, call.info)
    lower = call.letter("uplo", "LU") == "L"
    return factorizations.potrf(a, lower) if a.type.size else call.zeros()


def _getrf(call: Call, a: Array) -> Sequence[Array]:
    _, m, n = a.shape
    call.expect([call.type(m, n)], call.type(m, n), call.type(min(m, n), element=S32), call.info)
    return factorizations.getrf(a) if a.type.size else call.zeros()


def _trsm(call: Call, a: Array, b: Array, alpha: Array | None = None) -> Sequence[Array]:
    """Older versions of JAX pass `alpha`."""
    left, (_, m, n) = call.letter("side", "LR") == "L", b.shape
    scale = [ArrayType(call.element)] if alpha else []
    call.expect([call.type(*[m if left else n] * 2), call.type(m, n), *scale], call.type(m, n))
    lower, unit = call.letter("uplo", "LU") == "L", call.letter("diag", "NU") == "U"
    form = call.letter("trans_x", "NTC")
    if b.type.size == 0:
        return [b]
    return [factorizations.trsm(a, b * alpha if alpha else b, left, lower, form, unit)]


def _syevd(call: Call, a: Array) -> Sequence[Array]:
    n, real = a.shape[1], call.element.real
    call.expect([call.type(n, n)], call.type(n, n), call.type(n, element=real), call.info)
    mode, triangle = call.letter("mode", "NV"), call.letter("uplo", "LU")
    if a.type.size == 0:
        return call.zeros()
    if small_matrices.suits(a):
        return small_matrices.eigh(a, triangle == "L")
    square = n * n if mode == "V" else 0
    reals, integers = 1 + 6 * n + 2 * square, 3 + 5 * n
    work: Sequence[library.Argument] = call.work(reals, n)
    if call.is_complex:
        work = *call.work(1 + 2 * n + square, n), Workspace(real, reals), reals
    vectors, values, info = library.call(
        call.name,
        *(mode, triangle, n, Updated(a.transposed), n, Written(real, n)),
        *(*work, Workspace(S32, integers), integers, Written(S32)),
    )
    return vectors.transposed, values, info


def _svd(call: Call, a: Array) -> Sequence[Array]:
    """gesdd divides and conquers, and gesvd iterates with QR steps."""
    (_, m, n), element, real = a.shape, call.element, call.element.real
    short, long = sorted((m, n))
    mode = call.letter("mode", "ASNO")
    if mode == "O":
        raise UnsupportedError(
            f"{call.graph.original.name}: {call.name} is not supported in mode O"
        )
    # Without vectors, JAX still declares them, in either of the two sizes.
    thin = [call.type(m, short), call.type(short, n)]
    is_thin = mode == "S" or (mode == "N" and _result_types(call.graph)[2:4] == thin)
    columns, rows = (short, short) if is_thin else (m, n)
    vectors = call.type(m, columns), call.type(rows, n)
    call.expect(
        [call.type(m, n)], call.type(m, n), call.type(short, element=real), *vectors, call.info
    )
    if a.type.size == 0:
        zeros = call.zeros()
        return *zeros[:2], *(_identity(call.graph, each) for each in vectors), zeros[4]
    if small_matrices.suits(a, 0 if mode == "N" else max(m * columns, rows * n)):
        values, *found, info = small_matrices.svd(a, mode != "N", is_thin)
        return a, values, *(found or map(call.graph.zeros, vectors)), info

    divides = call.name == "gesdd"
    square = short * short if divides and mode != "N" else 0
    work: Sequence[library.Argument] = call.work(4 * square + 10 * short + long, long)
    if call.is_complex:
        reals = 7 * short + (max(5 * square, 2 * m * n + 2 * square) if square else 0)
        work = *call.work(square + 3 * short + long, long), Workspace(real, reals)
    if divides:
        work = *work, Workspace(S32, 8 * short)
    outputs: Sequence[library.Argument] = (Workspace(element, 1), 1) * 2
    if mode != "N":
        outputs = Written(element, columns, m), m, Written(element, n, rows), rows
    overwritten, values, *found, info = library.call(
        call.name,
        *([mode] if divides else [mode, mode]),
        *(m, n, Updated(a.transposed), m, Written(real, short), *outputs),
        *(*work, Written(S32)),
        needs_finite=True,
    )
    found = [each.transposed for each in found] or [call.graph.zeros(each) for each in vectors]
    return overwritten.transposed, values, *found, info


def _identity(graph: Expansion, type_: ArrayType) -> Array:
    row, column = (graph.iota(type_.shape, axis, S32) for axis in (-2, -1))
    return row.equals(column).convert(type_.element)


def _geqrf(call: Call, a: Array) -> Sequence[Array]:
    _, m, n = a.shape
    call.expect([call.type(m, n)], call.type(m, n), call.type(min(m, n)))
    if a.type.size == 0:
        return call.zeros()
    if small_matrices.suits(a):
        return small_matrices.geqrf(a)
    matrix, scales = Updated(a.transposed), Written(call.element, min(m, n))
    factors, taus = library.call(
        "geqrf", m, n, matrix, m, scales, *call.work(n, n), Workspace(S32, 1)
    )
    return factors.transposed, taus


def _geqp3(call: Call, a: Array, pivots: Array) -> Sequence[Array]:
    _, m, n = a.shape
    types = [call.type(m, n), call.type(n, element=S32)]
    call.expect(types, *types, call.type(min(m, n)))
    if a.type.size == 0:
        return a, call.graph.iota(pivots.shape, 1, S32) + 1, call.zeros()[2]
    arrays = Updated(a.transposed), m, Updated(pivots), Written(call.element, min(m, n))
    reals = [Workspace(call.element.real, 2 * n)] if call.is_complex else []
    factors, *rest = library.call(
        "geqp3", m, n, *arrays, *call.work(3 * n + 1, n), *reals, Workspace(S32, 1)
    )
    return factors.transposed, *rest


def _gehrd(call: Call, a: Array) -> Sequence[Array]:
    n, options = a.shape[1], call.graph.attrs["backend_config"]
    call.expect([call.type(n, n)], call.type(n, n), call.type(max(n - 1, 0)), call.info)
    if n < 2 or a.type.size == 0:
        return a, *call.zeros()[1:]
    low, high = options.get("low"), options.get("high")
    in_range = type(low) is int and type(high) is int and 1 <= low <= high <= n
    call.require(in_range, f"the options low and high, in order, from 1 to {n}")
    arrays = Updated(a.transposed), n, Written(call.element, n - 1)
    reduced, *rest = library.call("gehrd", n, low, high, *arrays, *call.work(n, n), Written(S32))
    return reduced.transposed, *rest


def _sytrd(call: Call, a: Array) -> Sequence[Array]:
    n, real = a.shape[1], call.element.real
    square, beside = call.type(n, n), max(n - 1, 0)
    diagonals = call.type(n, element=real), call.type(beside, element=real)
    call.expect([square], square, *diagonals, call.type(beside), call.info)
    triangle = call.letter("uplo", "LU")
    if a.type.size == 0:
        return call.zeros()
    outputs = Written(real, n), Written(real, beside), Written(call.element, beside)
    reduced, *rest = library.call(
        call.name, triangle, n, Updated(a.transposed), n, *outputs, *call.work(1, n), Written(S32)
    )
    return reduced.transposed, *rest


def _gees(call: Call, a: Array) -> Sequence[Array]:
    n, element = a.shape[1], call.element
    square, parts = call.type(n, n), 1 if call.is_complex else 2
    call.expect([square], square, square, *[call.type(n)] * parts, call.info, call.info)
    job, unsorted = call.letter("mode", "NV"), call.letter("sort", "N")
    if a.type.size == 0:
        return call.zeros()
    unused = 0  # In place of the function that sorts, and of its flags.
    outputs: list[library.Argument] = [Written(element, n) for _ in range(parts)]
    outputs += [Written(element, n, n), n] if job == "V" else [Workspace(element, 1), 1]
    reals = [Workspace(element.real, n)] if call.is_complex else []
    outputs += [*call.work(3 * n, n), *reals, unused, Written(S32)]
    matrix, count = Updated(a.transposed), Written(S32)
    form, selected, *found, info = library.call(
        "gees", job, unsorted, unused, n, matrix, n, count, *outputs, needs_finite=True
    )
    vectors = found[parts].transposed if job == "V" else call.graph.zeros(square)
    return form.transposed, vectors, *found[:parts], selected, info


def _orgqr(call: Call, a: Array, taus: Array) -> Sequence[Array]:
    (_, m, n), k = a.shape, taus.shape[1]
    call.expect([call.type(m, n), call.type(k)], call.type(m, n))
    call.require(m >= n >= k, "no more reflectors than columns, and no more columns than rows")
    if taus.type.size == 0:
        return [_identity(call.graph, a.type)]
    if small_matrices.suits(a):
        return [small_matrices.orgqr(a, taus)]
    arrays = Updated(a.transposed), m, Read(taus)
    (q,) = library.call(call.name, m, n, k, *arrays, *call.work(n, n), Workspace(S32, 1))
    return [q.transposed]


def _ormqr(call: Call, a: Array, taus: Array, c: Array) -> Sequence[Array]:
    left, (_, m, n), k = call.flag("left"), c.shape, taus.shape[1]
    order, other = (m, n) if left else (n, m)
    call.expect([call.type(order, a.shape[2]), call.type(k), call.type(m, n)], call.type(m, n))
    call.require(k <= min(a.shape[1:]), "no more reflectors than its matrix has rows or columns")
    form = ("C" if call.is_complex else "T") if call.flag("transpose") else "N"
    if k == 0 or c.type.size == 0:
        return [c]
    # LAPACK writes to the reflectors, and only later restores them.
    arrays = Updated(a[:, :, :k].transposed), order, Read(taus), Updated(c.transposed), m
    work = call.work(other, max(other, k))
    side = "L" if left else "R"
    _, product = library.call(call.name, side, form, m, n, k, *arrays, *work, Workspace(S32, 1))
    return [product.transposed]


def _geev(call: Call, a: Array) -> Sequence[Array]:
    n, element = a.shape[1], call.element
    parts = 1 if call.is_complex else 2
    square = call.type(n, n, element=C64 if element.real is F32 else C128)
    call.expect([call.type(n, n)], *[call.type(n)] * parts, square, square, call.info)
    jobs = [call.letter(f"compute_{side}", "NV") for side in ("left", "right")]
    if a.type.size == 0:
        return call.zeros()
    outputs: list[library.Argument] = [Written(element, n) for _ in range(parts)]
    for job in jobs:
        outputs += [Written(element, n, n), n] if job == "V" else [Workspace(element, 1), 1]
    reals = [Workspace(element.real, 2 * n)] if call.is_complex else []
    matrix, work = Updated(a.transposed), call.work(4 * n, n)
    _, *found, info = library.call(
        "geev", *jobs, n, matrix, n, *outputs, *work, *reals, Written(S32), needs_finite=True
    )
    values, rows = found[:parts], found[parts:]
    rows = rows if call.is_complex else [_unpack_pairs(each, values[1]) for each in rows]
    vectors = [rows.pop(0).transposed if job == "V" else call.graph.zeros(square) for job in jobs]
    return *values, *vectors, info


def _unpack_pairs(rows: Array, imaginary_parts: Array) -> Array:
    """Real geev stores a conjugate pair of vectors as a real part, then an imaginary part."""
    sign = imaginary_parts.repeat(2, rows.shape[2])
    previous, following = rows.pad({1: (1, -1, 0)}), rows.pad({1: (-1, 1, 0)})
    is_second = sign < 0
    imag = where(is_second, -rows, where(sign > 0, following, 0))
    return where(is_second, previous, rows).apply("complex", imag)


def _gtsv(call: Call, below: Array, diagonal: Array, above: Array, b: Array) -> Sequence[Array]:
    """The diagonals have one length: the first of `below` and the last of `above` are not used."""
    n, width = below.shape[1], b.shape[2]
    types = [*[call.type(n)] * 3, call.type(n, width)]
    call.expect(types, *types, call.info)
    if below.type.size == 0:
        return call.zeros()
    # LAPACK touches a first column even when told that there is none.
    columns = b.transposed if width else call.graph.full((b.shape[0], 1, n), 0, call.element)
    arrays = Updated(below, start=1), Updated(diagonal), Updated(above), Updated(columns)
    *factors, solution, info = library.call("gtsv", n, max(width, 1), *arrays, n, Written(S32))
    return *factors, solution.transposed if width else b, info


# The rule, the ranks of its operands without the batch, and its name for complex numbers.
_RULES: dict[str, tuple[Callable[..., Sequence[Array]], tuple[int, ...], str]] = {
    "potrf": (_potrf, (2,), "potrf"),
    "getrf": (_getrf, (2,), "getrf"),
    "trsm": (_trsm, (2, 2), "trsm"),
    "syevd": (_syevd, (2,), "heevd"),
    "gesdd": (_svd, (2,), "gesdd"),
    "gesvd": (_svd, (2,), "gesvd"),
    "geqrf": (_geqrf, (2,), "geqrf"),
    "geqp3": (_geqp3, (2, 1), "geqp3"),
    "gehrd": (_gehrd, (2,), "gehrd"),
    "sytrd": (_sytrd, (2,), "hetrd"),
    "gees": (_gees, (2,), "gees"),
    "orgqr": (_orgqr, (2, 1), "ungqr"),
    "ormqr": (_ormqr, (2, 1, 2), "unmqr"),
    "geev": (_geev, (2,), "geev"),
    "gtsv": (_gtsv, (1, 1, 1, 2), "gtsv"),
}


@dataclass(frozen=True)
class _Target:
    rule: Callable[..., Sequence[Array]]
    ranks: tuple[int, ...]
    name: str
    element: ElementType

    def __call__(self, graph: Expansion, *operands: Array) -> Results:
        count = len(self.ranks)
        counts = (count, count + 1) if self.name == "trsm" else (count,)
        require(graph, len(operands) in counts, f"{count} operands, not {len(operands)}")
        batched = []
        for operand, rank in zip(operands, self.ranks, strict=False):
            is_array = isinstance(operand.instruction.type, ArrayType)
            require(graph, is_array and operand.rank >= rank, f"an array of rank {rank} or more")
            batched.append(as_batch(operand, rank))
        call = Call(graph, self.name, self.element, operands[0].shape[: -self.ranks[0]])
        results = self.rule(call, *batched, *operands[count:])
        return [
            result.reshape(*type_.shape)
            for result, type_ in zip(results, _result_types(graph), strict=True)
        ]


TARGETS: dict[str, Callable[..., Results]] = {
    f"lapack_{prefix}{name}_ffi": _Target(rule, ranks, name, element)
    for real_name, (rule, ranks, complex_name) in _RULES.items()
    for element, prefix in library.PREFIXES.items()
    for name in [complex_name if element.kind == "complex" else real_name]
}
