"""The ways to keep a tile of a dot's sums in registers, each with the cycles that it would take."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import permutations

from slicewise.loops.affine import Affine, Variable
from slicewise.loops.expressions import Expr, closure, stride_of, uses
from slicewise.loops.schedule.nest import Block, Nest, is_contiguous
from slicewise.loops.totals import ADDS_A_PRODUCT
from slicewise.loops.tree import Kind, writes_in
from slicewise.passes.costs import OPCODE_COSTS
from slicewise.passes.target import LINE_BYTES
from slicewise.passes.tuning import tuning


def factors_of(nest: Nest) -> tuple[Expr, ...]:
    """The two values whose products the nest sums, if that is all that it does."""
    (_, _, value), *others = nest.core[0].writes
    if others or not value.is_reassociated:
        return ()
    if value.op == "add" and value.args[1].op == "multiply":
        value = value.args[1]
    elif value.op not in ADDS_A_PRODUCT:
        return ()
    factors = value.args[:2]
    inside = closure(factors)
    is_plain = not any(each.op == "choose" or each.element.kind == "complex" for each in inside)
    vary = all(not uses(each).isdisjoint(nest.summed) for each in factors)
    return factors if vary and is_plain and factors[0] is not factors[1] else ()


def dot_blocks(nest: Nest) -> Iterator[Block]:
    factors = factors_of(nest)
    if not factors or factors[0].element.bytes < 4:
        return
    for across, down in permutations(factors[::-1]):
        rows = [each for each in nest.kept if each not in uses(across)]
        ways = [_Tiles(nest, across, down, m) for m in rows or (None,)]
        for n in nest.kept:
            found = [(way, block) for way in ways for block in way.along_the_results(n)]
            if found:
                # Fetching overlaps with arithmetic, so it only chooses among blocks of one kind.
                _, best = min(found, key=lambda each: each[0].with_fetching(each[1]))
                yield replace(best, cycles=min(block.cycles for _, block in found))
    yield from _Tiles(nest, across, down, _longest(rows)).along_the_terms()


def _longest(variables: Iterable[Variable]) -> Variable | None:
    return max(variables, key=lambda each: each.extent, default=None)


def _lines(offset: Affine, size: int, extents: Mapping[Variable, int]) -> float:
    """How many lines of a cache these loops touch."""
    runs, span = 1, size
    for stride, extent in sorted((abs(stride_of(offset, v) or 0), n) for v, n in extents.items()):
        if runs == 1 and stride * size <= max(span, LINE_BYTES):
            span += stride * size * (extent - 1)
        else:
            runs *= extent
    return runs * max(span / LINE_BYTES, 1)


def _is_whole(factor: Expr, variable: Variable) -> bool:
    """Whether vectors of it along the variable come from whole vectors in memory."""
    indexed = (e for e in closure([factor]) if e.index is not None and variable in uses(e))
    return all(is_contiguous(each, variable) for each in indexed)


def _cost(factor: Expr) -> float:
    """The cycles that it takes to compute, beyond one load."""
    return sum(OPCODE_COSTS.get(e.op, e.op == "load") for e in closure([factor])[:-1]) / 2


class _Tiles:
    """`across` is the same for all rows of a tile, and `down` changes from row to row."""

    def __init__(self, nest: Nest, across: Expr, down: Expr, m: Variable | None) -> None:
        self.nest, self.across, self.down = nest, across, down
        self.registers, self.size = nest.target.vector_registers, across.element.bytes
        self.length = math.prod(each.extent for each in nest.summed)
        self.stores = [each for each in writes_in(nest.body) if isinstance(each.buffer, int)]
        self.results = math.prod(each.extent for each in nest.kept)
        self.m, self.height = m, m.extent if m else 1

    def _is_far_apart(self, n: Variable) -> bool:
        """Whether a strip of `across` leaves the first cache before the next tile needs it."""
        index, summed = self.across.index, self.nest.summed[-1]
        step = min(abs(stride_of(index, summed) or 1), n.extent) if index else 1
        return 2 * self.length * step * self.size > self.nest.target.first_cache_bytes

    def with_fetching(self, block: Block) -> float:
        """Its cycles, and those for the lines that each strip of tiles reads and writes."""
        nest, n = self.nest, block.n
        assert n is not None
        strip = {each: each.extent for each in (self.m, *nest.summed) if each} | {n: block.width}

        def read(factor: Expr) -> float:
            loads = (each for each in closure([factor]) if each.op == "load")
            return sum(_lines(each.index, self.size, strip) for each in loads if each.index)

        is_read_again = block.panel is None and self._is_far_apart(n)
        lines = read(self.across) * (-(-self.height // block.rows) if is_read_again else 1)
        lines += read(self.down) + sum(_lines(x.offset, self.size, strip) for x in self.stores)
        strips = self.results // (n.extent * self.height) * -(-n.extent // block.width)
        return block.cycles + tuning().line_cycles * strips * lines

    def _packing(self, factor: Expr, lanes: int, *inner: Variable) -> float:
        """The cycles for one vector of a copy that has the first of these loops innermost."""
        if _is_whole(factor, inner[0]):
            return 1 + _cost(factor)
        rows = max((each.extent for each in inner[1:] if _is_whole(factor, each)), default=1)
        return _cost(factor) + (4 if rows >= lanes else min(lanes, 2 + 2 * lanes / rows))

    def along_the_results(self, n: Variable) -> Iterator[Block]:
        """Vectors run along `n`. A factor that does not change along it is broadcast."""
        nest, across, down, length = self.nest, self.across, self.down, self.length
        is_batch, is_whole = n in uses(down), _is_whole(across, n)
        if n not in uses(across) or (is_batch and not (is_whole and _is_whole(down, n))):
            return
        lanes = min(nest.target.vector_bytes // self.size, 1 << (n.extent - 1).bit_length())
        is_in_order = all(each.offset.factor_of(n) == 1 for each in self.stores)
        packing = self._packing(across, lanes, n, *nest.summed)
        is_staged = not is_batch and down.op != "load"
        staging = is_staged * self._packing(down, lanes, nest.summed[-1], *nest.kept) / lanes
        is_far_apart = self._is_far_apart(n)
        repeats, options = self.results // (n.extent * self.height), []
        for rows in range(1, min(self.height, self.registers // 2 - 2) + 1):
            most = self.registers - 4 if rows == 1 else (self.registers - 2) // (rows + 1)
            for vectors in range(1, min(most, -(-n.extent // lanes)) + 1):
                width, tiles = min(lanes * vectors, n.extent), -(-self.height // rows)
                fits = min(length, tuning().dot_chain) * width * self.size <= tuning().scratch_bytes
                is_reused = is_far_apart and width < n.extent and tiles >= 4
                is_packed = not is_whole or (
                    fits and (is_reused or (_cost(across) > 0 < tiles - 1))
                )
                if is_packed and not fits:
                    continue
                loads = vectors + rows * (vectors if is_batch else 1)
                computing = vectors * (
                    is_batch * rows * _cost(down) + (not is_packed) * _cost(across)
                )
                term = max(rows * vectors / 2 + computing, loads / 2, tuning().latency)
                term += (rows + vectors) / 8 + rows * staging  # Loads do not overlap perfectly.
                storing = 1 if is_in_order else min(lanes, 2 + 2 * lanes / rows)
                tile = length * term + rows * vectors * storing
                strip = tiles * tile + is_packed * length * vectors * packing
                options.append((repeats * -(-n.extent // width) * strip, rows, width, is_packed))
        if options:
            # Each vector of a tile is code to compile, so a smaller one may be a little slower.
            least = min(options)[0]
            good = least + min(least * tuning().tile_slack, tuning().tile_slack_cycles)
            smallest = min((r * -(-w // lanes), c, r, w, p) for c, r, w, p in options if c <= good)
            _, cycles, rows, width, is_packed = smallest
            reason = f"A tile of {rows} by {width} sums stays in registers, as that is quickest."
            why = "reused" if is_whole else "strided"
            reason += f" One factor is copied into a panel, as it is {why}." * is_packed
            copies = across if is_packed else None, down if is_staged else None
            yield Block(reason, n, width, Kind.VECTOR, self.m, rows, *copies, 1, lanes, cycles)

    def along_the_terms(self) -> Iterator[Block]:
        """Each sum is a vector of totals, so that nothing has to be transposed."""
        nest, across, down = self.nest, self.across, self.down
        k, lanes = nest.summed[-1], nest.target.vector_bytes // self.size
        m = self.m
        n = _longest(each for each in nest.kept if each not in uses(down) and each is not m)
        if (
            k.extent < 2 * lanes
            or not (m or n)
            or not (_is_whole(across, k) and _is_whole(down, k))
        ):
            return
        steps, breadth = self.length // k.extent * -(-k.extent // lanes), n.extent if n else 1
        folding, options = 6 * -(-steps // tuning().dot_chain), []
        for rows in range(1, min(self.height, 4) + 1):
            for width in range(1, min(breadth, 4, (self.registers - 2) // (rows + 1)) + 1):
                computing = rows * _cost(down) + width * _cost(across)
                # Both factors stream from the second cache, at about a vector a cycle.
                term = max(rows * width / 2 + computing, rows + width, tuning().latency)
                tiles = -(-self.height // rows) * -(-breadth // width)
                options.append((tiles * (steps * term + rows * width * folding), rows, width))
        cycles, rows, width = min(options)
        cycles *= self.results // (self.height * breadth)
        reason = f"Its terms lie side by side, so {rows} by {width} sums each fill a vector."
        yield Block(reason, n, width, Kind.UNROLLED, m, rows, None, None, lanes, lanes, cycles)
