"""Emits straight-line code over small arrays, in scalars and short vectors.

A small array that the program writes is always stored and loaded in the same pieces. LLVM can then
keep a stack array in registers, and the processor can forward a store to the next load.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset
from slicewise.emitter.evaluate import Evaluator
from slicewise.emitter.math.terms import intrinsic
from slicewise.emitter.packs import Lanes, Pack, Packing, is_run, lanes_for, runs
from slicewise.emitter.routines.loops import pick
from slicewise.emitter.values import INT32, constant, lanes_of, register_type, width_for, zeros
from slicewise.hlo.types import F32, F64, U8, ArrayType
from slicewise.loops.affine import Affine
from slicewise.loops.expressions import Expr, closure, computed_in
from slicewise.loops.scalars import Patch, StraightLine
from slicewise.passes.costs import MATH_COST, OPCODE_COSTS
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning

EXCHANGED_BYTES = 64
_LIBM = {"power": "pow", "exponential": "exp", "log": "log", "sine": "sin", "cosine": "cos"}


def pieces_of(array: ArrayType, target: Target) -> list[tuple[int, int]]:
    return runs(array.shape, lanes_for(target, array.element))


def copy_through_registers(code: Code, moves: Sequence[tuple[Buffer, Buffer]], lanes: int) -> None:
    """Read every source, then write every target. `lanes` are those of the tile around it."""

    def pieces(array: ArrayType) -> list[tuple[int, int]]:
        if lanes > 1 and array.shape[-1:] == (lanes,) and array.element.kind != "complex":
            return [(start, lanes) for start in range(0, array.size, lanes)]
        return pieces_of(array, code.target)

    loaded = [
        (target, start, code.read(source, start, length))
        for target, source in moves
        for start, length in pieces(target.type)
    ]
    for target, start, value in loaded:
        code.write(target, start, value)


def exchange(code: Code, moves: Sequence[tuple[Buffer, Buffer]]) -> None:
    """Copy large arrays of one size all at once. Any two are the same bytes, or share none."""
    size = moves[0][0].type.bytes
    targets, sources = (
        [each.viewed(ArrayType(U8, (size,))) for each in side] for side in zip(*moves, strict=True)
    )

    def piece(at: Offset, length: int = EXCHANGED_BYTES) -> None:
        values = [code.read(source, at, length) for source in sources]
        for target, value in zip(targets, values, strict=True):
            code.write(target, at, value)

    rest = size % EXCHANGED_BYTES
    code.loop(0, size - rest, piece, step=EXCHANGED_BYTES)
    if rest:
        piece(size - rest, rest)


def emit_straight_line(
    code: Code,
    line: StraightLine,
    buffers: Sequence[Buffer],
    read_only: Collection[int],
    in_a_loop: bool,
) -> None:
    stores = [(patch, *piece) for patch in line.patches for piece in _stores(patch, code.target)]
    roots = [expr for _, _, lanes in stores for expr in lanes]
    live = closure([*roots, *(e for patch in line.patches for e in computed_in(patch.start))])
    loaded = _loaded_pieces(line, live, buffers, read_only, code.target)
    packing = Packing(live, line.steps, [lanes for _, _, lanes in stores], loaded, code.target)
    is_math = [expr for expr in live if OPCODE_COSTS.get(expr.op, 0) >= MATH_COST]
    calls = len({packing.place[expr][0] if expr in packing.place else expr for expr in is_math})
    in_pieces = {k for k in range(len(buffers)) if _is_kept_in_pieces(k, buffers, read_only)}
    emitter = _Emitter(
        code, buffers, packing, in_pieces, not in_a_loop or calls > tuning().inlined_math
    )
    for expr in live:
        emitter.compute(expr)
    values = [(emitter.offset(at), emitter.exactly(lanes)) for _, at, lanes in stores]
    for (patch, _, _), (offset, value) in zip(stores, values, strict=True):
        code.write(buffers[patch.buffer], offset, value)


def _stores(patch: Patch, target: Target) -> list[tuple[Affine, Lanes]]:
    values, offsets = patch.values.ravel().tolist(), patch.offsets.ravel().tolist()
    found = []
    for start, length in (
        runs(patch.values.shape, lanes_for(target, values[0].element)) if values else ()
    ):
        if offsets[start + length - 1] - offsets[start] == length - 1:
            found.append((offsets[start], tuple(values[start : start + length])))
        else:
            found += [(offsets[k], (values[k],)) for k in range(start, start + length)]
    return [(patch.start.shifted(offset), lanes) for offset, lanes in found]


def _is_kept_in_pieces(number: int, buffers: Sequence[Buffer], read_only: Collection[int]) -> bool:
    return number not in read_only and buffers[number].type.size <= tuning().register_elements


def _loaded_pieces(
    line: StraightLine,
    live: Sequence[Expr],
    buffers: Sequence[Buffer],
    read_only: Collection[int],
    target: Target,
) -> list[Lanes]:
    offsets: dict[int, set[int]] = defaultdict(set)
    for expr in live:
        if expr.op == "load" and expr.index is not None and not expr.index.terms:
            offsets[expr.data].add(expr.index.offset)
    return [
        tuple(line.build.load(array.element, number, Affine((), start + k)) for k in range(length))
        for number, used in offsets.items()
        for array in [buffers[number].type]
        if _is_kept_in_pieces(number, buffers, read_only)
        for start, length in pieces_of(array, target)
        if length > 1 and not used.isdisjoint(range(start, start + length))
    ]


def _is_integer_extremum(expr: Expr) -> bool:
    """Of two values, and so not the clamp of an index, which LLVM should know to be one."""
    is_extremum = expr.op in ("minimum", "maximum") and expr.element.is_integer
    return is_extremum and all(arg.op != "constant" for arg in expr.args)


class _Emitter(Evaluator):
    """No lane of a vector is ever undefined: one that is not needed holds zero or a copy."""

    def __init__(
        self,
        code: Code,
        buffers: Sequence[Buffer],
        packing: Packing,
        in_pieces: Collection[int],
        outline_math: bool,
    ) -> None:
        super().__init__(
            code, dict(enumerate(buffers)), {"outline": outline_math, "in_loop": False}
        )
        self.place, self.in_pieces = packing.place, in_pieces
        self.vectors: dict[Pack | Lanes, ir.Value] = {}
        self.in_arrays = packing.step_of
        extrema = {x for x in packing.live if _is_integer_extremum(x) and x not in self.place}
        self.unbranched = extrema if len(extrema) >= tuning().unbranched_extrema else set()

    def operation(
        self, expr: Expr, operands: Sequence[ir.Value], in_order: bool = False
    ) -> ir.Value:
        # A lone scalar waits for its result, and C's table-driven functions answer sooner.
        if expr.op in _LIBM and expr.element in (F32, F64) and expr not in self.in_arrays:
            return intrinsic(self.code, _LIBM[expr.op], *operands)
        if expr in self.unbranched:
            return self._extremum_without_a_branch(expr, *operands)
        return super().operation(expr, operands)

    def _extremum_without_a_branch(self, expr: Expr, x: ir.Value, y: ir.Value) -> ir.Value:
        """On x86, LLVM turns a long chain of extrema into branches, which data makes mispredict.

        It spares a select that is marked, if it cannot see that the select is an extremum.
        """
        code, narrow, is_signed = self.code, x.type, expr.element.kind == "signed"
        if expr.element.bytes < 4:  # LLVM would widen the select itself, and lose the mark.
            x, y = ((code.sext if is_signed else code.zext)(each, INT32) for each in (x, y))
        compare = code.icmp_signed if is_signed else code.icmp_unsigned
        first_wins = compare("<" if expr.op == "minimum" else ">", x, code.opaque(y))
        return code.trunc(code.opaque(pick(code, first_wins, x, y)), narrow)

    def compute(self, expr: Expr) -> None:
        if expr.op in ("load", "constant"):
            return  # These wait for a user, who knows in what shape.
        if expr in self.place:
            self._vector(self.place[expr][0])
        else:
            self.value(expr)

    def value(self, expr: Expr) -> ir.Value:
        if expr not in self.known:
            if expr in self.place:
                pack, lane = self.place[expr]
                self.known[expr] = self.code.extract_lane(self._vector(pack), lane)
            else:
                self.known[expr] = self._emit(expr)
        return self.known[expr]

    def exactly(self, lanes: Lanes) -> ir.Value:
        if len(lanes) == 1:
            return self.value(lanes[0])
        return self._resized(self._gather(lanes), len(lanes))

    def _vector(self, pack: Pack) -> ir.Value:
        if pack not in self.vectors:
            first = pack.lanes[0]
            if first.op == "load":
                self.vectors[pack] = self._load(pack.lanes)
            else:
                self.vectors[pack] = self.operation(first, [*map(self._gather, pack.operands)])
        return self.vectors[pack]

    def _load(self, lanes: Lanes) -> ir.Value:
        first = lanes[0]
        assert first.index is not None
        vector = self.code.read(self.buffers[first.data], self.offset(first.index), len(lanes))
        return self._resized(vector, width_for(len(lanes)))

    def _resized(self, vector: ir.Value, width: int) -> ir.Value:
        have = lanes_of(vector)
        if have == width:
            return vector
        return self.code.shuffle(
            vector, zeros(vector.type.element, have), [min(k, have) for k in range(width)]
        )

    def _gather(self, lanes: Lanes) -> ir.Value:
        if lanes not in self.vectors:
            self.vectors[lanes] = self._assemble(lanes)
        return self.vectors[lanes]

    def _assemble(self, lanes: Lanes) -> ir.Value:
        code, width = self.code, width_for(len(lanes))
        places = [self.place.get(expr) for expr in lanes]
        if not any(places):
            if len(set(lanes)) == 1:
                return code.broadcast(self.value(lanes[0]), width)
            if is_run(lanes) and lanes[0].data not in self.in_pieces:
                return self._load(lanes)
        picks: dict[Pack, dict[int, int]] = defaultdict(dict)
        for position, place in enumerate(places):
            if place:
                picks[place[0]][position] = place[1]
        vector = None
        for pack, wanted in picks.items():
            moved = self._moved(self._vector(pack), wanted, width)
            blend = [k + width * (k in wanted) for k in range(width)]
            vector = moved if vector is None else code.shuffle(vector, moved, blend)
        return self._with_scalars(vector, lanes, width)

    def _moved(self, source: ir.Value, wanted: dict[int, int], width: int) -> ir.Value:
        if lanes_of(source) == width and all(to == lane for to, lane in wanted.items()):
            return source
        last = next(reversed(wanted.values()))
        return self.code.shuffle(source, source, [wanted.get(k, last) for k in range(width)])

    def _with_scalars(self, vector: ir.Value | None, lanes: Lanes, width: int) -> ir.Value:
        loose = {k: expr for k, expr in enumerate(lanes) if expr not in self.place}
        element = lanes[0].element
        fixed = {k: constant(element, e.data) for k, e in loose.items() if e.op == "constant"}
        if vector is None and not fixed:
            vector = zeros(register_type(element), width)
        elif fixed:
            filler = constant(element, 0)
            values = ir.Constant(
                register_type(element, width), [fixed.get(k, filler) for k in range(width)]
            )
            blend = [k + width * (k in fixed) for k in range(width)]
            vector = values if vector is None else self.code.shuffle(vector, values, blend)
        assert vector is not None
        for k, expr in loose.items():
            if k not in fixed:
                vector = self.code.insert_lane(vector, self.value(expr), k)
        return vector
