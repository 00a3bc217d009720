"""Evaluates and stores the values of a loop program, for one trip or for a vector of trips.

A value that is the same in every lane stays a scalar. One whose lanes do not lie side by side in
memory is put together lane by lane. A lane that is not in use holds some harmless number.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.evaluate import Evaluator
from slicewise.emitter.math.terms import Term, any_lane
from slicewise.emitter.tiles import Registers
from slicewise.emitter.values import BIT, INDEX, index, lanes_of, register_type, width_for, zeros
from slicewise.loops.affine import Affine, Variable, fixed
from slicewise.loops.expressions import Expr, Expressions, computed_in, stride_of, uses
from slicewise.loops.substitution import Substitution
from slicewise.loops.tree import Storage, Store, Tile


class LaneEvaluator(Evaluator):
    def __init__(self, code: Code, build: Expressions, buffers: Mapping[Storage, Buffer]) -> None:
        super().__init__(code, buffers)
        self.build, self.registers = build, Registers(code)
        self.lane: Variable | None = None
        self.mask: ir.Value | None = None  # The lanes that run, if a condition decides that.
        self._readers: dict[Hashable, list[Hashable]] = defaultdict(list)

    @contextmanager
    def in_lanes(self, lane: Variable) -> Iterator[None]:
        self.lane = lane if lane.extent > 1 else None
        yield
        self.lane = None

    @contextmanager
    def where(self, condition: Expr) -> Iterator[None]:
        """What is emitted inside runs only if, or in the lanes where, the condition holds."""
        holds, outer = self.value(condition), self.mask
        if self._varies(condition):
            in_use = self._lanes_in_use()
            self.mask = holds = holds if in_use is None else self.code.and_(holds, in_use)
        with self.code.if_then(any_lane(Term(self.code, holds)).value), self.region():
            yield
        self.mask = outer

    def forget(self, written: Collection[Storage]) -> None:
        """Drop the values that were loaded from these buffers."""
        for buffer in written:
            for key in self._readers.pop(buffer, ()):
                self.known.pop(key, None)

    def store(self, store: Store) -> None:
        if self._moves_a_complex_number(store):
            return
        self.evaluate(store.roots)
        for buffer, offset, expr in store.writes:
            if self.lane is None:
                self._write(buffer, offset, self.value(expr))
            elif stride_of(offset, self.lane) == 1 or buffer in self.registers:
                self._write(buffer, offset, self._vector(expr))
            else:
                self._write_by_lanes(buffer, offset, self._vector(expr))
        self.forget([each.buffer for each in store.writes])

    def _moves_a_complex_number(self, store: Store) -> bool:
        """In one piece, where a load and a store would take it apart."""
        (buffer, offset, value), *others = store.writes
        is_move = value.op == "load" and value.element.kind == "complex" and not others
        if not is_move or self.lane is not None:
            return False
        if value.index is None or {buffer, value.data} - self.buffers.keys():
            return False
        source = self.buffers[value.data], self.offset(value.index)
        self.code.copy(self.buffers[buffer], self.offset(offset), *source, 1)
        self.forget([buffer])
        return True

    def offset(self, affine: Affine) -> Offset:
        self.depends(affine.terms, affine)
        return super().offset(affine)

    def depends(self, key: Hashable, affine: Affine) -> None:
        for value in computed_in(affine):
            for used in uses(value):
                derived = (each for each in affine.atoms() if not isinstance(each, Variable))
                self._readers[used] += [key, *derived]

    def operation(
        self, expr: Expr, operands: Sequence[ir.Value], in_order: bool = False
    ) -> ir.Value:
        if not self._varies(expr):
            return super().operation(expr, operands)
        # Its totals are in lanes already, so LLVM needs no leave to regroup them.
        return super().operation(expr, [self._vector(arg) for arg in expr.args], in_order=True)

    def _emit(self, expr: Expr) -> ir.Value:
        for used in uses(expr):
            self._readers[used].append(expr)
        if expr.op == "load" and expr.data in self.registers:
            assert expr.index is not None
            return self.registers.read(expr.data, self._elements(expr.index))
        if expr.index is None or not self._varies(expr):
            return super()._emit(expr)
        assert self.lane is not None
        stride = stride_of(expr.index, self.lane)
        if expr.op == "load" and stride == 1:
            if self.mask is None and self.lane.extent == self._width:
                place = self.starting_at(expr.data, expr.index.without(self.lane))
                return self.code.read(place, 0, self._width)
            buffer, first = self.buffers[expr.data], self._first(expr.index)
            return self.code.read_masked(buffer, first, self._lanes_in_use())
        if expr.op == "index" and stride is not None:
            steps = [k * stride for k in range(self._width)]
            base = self.code.broadcast(index(self._first(expr.index)), self._width)
            return self.code.add(base, ir.Constant(ir.VectorType(INDEX, self._width), steps))
        return self._by_lanes(expr)

    @property
    def _width(self) -> int:
        return width_for(self.lane.extent) if self.lane else 1

    def _varies(self, expr: Expr) -> bool:
        return self.lane is not None and self.lane in uses(expr)

    def _vector(self, expr: Expr) -> ir.Value:
        if self._varies(expr):
            return self.value(expr)
        key = (expr, self._width)
        if key not in self.known:
            self.known[key] = self.code.broadcast(self.value(expr), self._width)
            for used in uses(expr):
                self._readers[used].append(key)
        return self.known[key]

    def _lanes_in_use(self) -> ir.Value | None:
        if self.mask is not None or self.lane is None or self.lane.extent == self._width:
            return self.mask
        in_use = [k < self.lane.extent for k in range(self._width)]
        return ir.Constant(ir.VectorType(BIT, self._width), in_use)

    def _first(self, offset: Affine) -> Offset:
        """Its value in the first lane."""
        assert self.lane is not None
        return self.offset(offset.without(self.lane))

    def _elements(self, offset: Affine) -> range:
        """In a tile of registers, the element of each lane."""
        stride = offset.factor_of(self.lane) if self.lane else 0
        count = self.lane.extent if self.lane and stride else 1
        return range(offset.offset, offset.offset + count * (stride or 1), stride or 1)

    def _write(self, buffer: Storage, offset: Affine, value: ir.Value) -> None:
        if isinstance(buffer, Tile) and buffer in self.registers:
            self.registers.write(buffer, self._elements(offset), value)
        elif self.lane is None:
            self.code.write(self.starting_at(buffer, offset), 0, value)
        elif self.mask is not None:
            self.code.write_masked(self.buffers[buffer], self._first(offset), value, self.mask)
        else:
            if self.lane.extent < lanes_of(value):
                value = self.code.shuffle(value, value, range(self.lane.extent))
            self.code.write(self.starting_at(buffer, offset.without(self.lane)), 0, value)

    def _each_lane(self, emit: Callable[..., Values], carried: Values = ()) -> Values:
        """`carried = emit(k, substitution, *carried)` for each lane that runs, as scalar code."""
        code, lane, mask = self.code, self.lane, self.mask
        assert lane is not None
        self.lane = self.mask = None
        for k in range(lane.extent):
            arguments = (k, Substitution(self.build, {lane: fixed(k)}), *carried)
            if mask is None:
                carried = emit(*arguments)
            else:
                with self.region():
                    runs, unchanged = code.extract_lane(mask, k), carried
                    carried = code.choose(runs, partial(emit, *arguments), partial(list, unchanged))
        self.lane, self.mask = lane, mask
        return carried

    def _by_lanes(self, expr: Expr) -> ir.Value:
        def insert(k: int, at_lane: Substitution, vector: ir.Value) -> Values:
            return [self.code.insert_lane(vector, self.value(at_lane.expr(expr)), k)]

        return self._each_lane(insert, [zeros(register_type(expr.element), self._width)])[0]

    def _write_by_lanes(self, buffer: Storage, offset: Affine, vector: ir.Value) -> None:
        def write(k: int, at_lane: Substitution) -> Values:
            self._write(buffer, at_lane.affine(offset), self.code.extract_lane(vector, k))
            return ()

        self._each_lane(write)
