"""The alias database: what may alias, what is written, and which moves are legal."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from itertools import count

from slicewise.analysis import alias_dump
from slicewise.analysis.alias_check import check_same
from slicewise.analysis.cells import Cells, Value, value_type
from slicewise.analysis.flow import build_tree
from slicewise.analysis.moves import plan_move
from slicewise.analysis.points_to import PointsTo
from slicewise.hlo.effects import DRAWS, is_mutable_type
from slicewise.hlo.errors import ArgumentError
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.types import Type

Values = Value | Iterable[Value]

# Adding one of these can change what other values name, so the module is solved again.
_FAR_REACHING = frozenset(
    ("parameter", "variable", *DRAWS, "external", "new-list", "list-append", "list-get")
)


class AliasDb:
    """Aliasing and mutation in a module, kept up to date while a pass edits it.

    A value is an instruction, or an `(instruction, path)` pair for a part of a tuple. Wherever a
    query takes `Values`, it takes one value, a collection of them, or a `ValueSet`.

    `parameters_may_overlap`: the entry's references and the variables may all share memory.
    `frozen`: variables belong to this module alone, like cells that it has just made.
    `descend_calls`: look into calls; otherwise a call is an op without a signature.
    `precise_tuples`: track each element; otherwise what enters a tuple comes out as a wildcard.
    """

    def __init__(
        self,
        module: Module,
        parameters_may_overlap: bool = True,
        frozen: bool = False,
        descend_calls: bool = True,
        precise_tuples: bool = True,
    ) -> None:
        self.module = module
        self._solve = partial(
            PointsTo,
            module,
            parameters_may_overlap,
            frozen=frozen,
            descend_calls=descend_calls,
            precise_tuples=precise_tuples,
        )
        self._version = 0
        self._written: set[Hashable] | None = None  # The marks of every write, once asked for.
        self._returned: Cells | None = None
        self._rebuild()

    # Locations.

    def locations(self, value: Value) -> Cells:
        """The cells that the value may name. A wildcard comes with every cell it may be."""
        return self._heap.expand(self._points_to.cells(value))

    def reads(self, op: Instruction) -> Cells:
        """The cells that the op, or anything in its bodies, may read."""
        return self._heap.expand(self._touched(op)[0])

    def writes(self, op: Instruction) -> Cells:
        """The cells that the op, or anything in its bodies, may write."""
        return self._heap.expand(self._touched(op)[1])

    def value_set(self, values: Values = ()) -> ValueSet:
        """A set of values that remembers their locations, for repeated queries."""
        return ValueSet(self, _each(values))

    @staticmethod
    def is_mutable_type(value: Value | Type) -> bool:
        """Whether the value or type is, or holds, a reference or a list."""
        return is_mutable_type(
            value_type(value) if isinstance(value, Instruction | tuple) else value
        )

    # Aliasing.

    def may_alias(self, first: Values, second: Values) -> bool:
        """Whether a value of one side may share memory with a value of the other."""
        return self._heap.may_meet(self._cells(first), self._cells(second))

    def may_contain_alias(self, first: Values, second: Values) -> bool:
        """Like `may_alias`, but counting what lists hold at any depth."""
        return self._heap.may_meet(self._contents(first), self._contents(second))

    def escapes_scope(self, values: Values) -> bool:
        """Whether the caller or an external op may hold one of the values, or a part of one."""
        if self._returned is None:
            self._returned = self._contents(self.module.entry.root)
        cells = self._contents(values)
        return not (cells.isdisjoint(self._heap.exposed) and cells.isdisjoint(self._returned))

    def safe_to_change_aliasing(self, first: Values, second: Values) -> bool:
        """Whether nobody could tell if the two sides began or ceased to share memory."""
        first, second = _each(first), _each(second)
        if self.has_writers(first) or self.has_writers(second):
            return False
        return not (self.escapes_scope(first) and self.escapes_scope(second))

    # Writers.

    def has_writers(self, values: Values) -> bool:
        """Whether any op in the module may write to one of the values."""
        if self._written is None:
            sets = {self._points_to.touched(op)[1] for op in self.module.entry.instructions}
            self._written = set().union(*map(self._heap.marks, sets))
        return not self._written.isdisjoint(self._heap.probes(self._cells(values)))

    def has_input_writers(self, op: Instruction) -> bool:
        return self.has_writers(op.operands)

    def has_output_writers(self, op: Instruction) -> bool:
        return self.has_writers(op)

    def has_input_or_output_writers(self, op: Instruction) -> bool:
        return self.has_input_writers(op) or self.has_output_writers(op)

    def writes_to_alias(self, op: Instruction, values: Values) -> bool:
        """Whether the op, or anything in its bodies, may write to one of the values."""
        writes = self._touched(op)[1]
        return self._heap.may_meet(writes, self._cells(values))

    def reads_alias(self, op: Instruction, values: Values) -> bool:
        """Whether the op, or anything in its bodies, may read one of the values."""
        reads = self._touched(op)[0]
        return self._heap.may_meet(reads, self._cells(values))

    def writes_to_wildcard(self, op: Instruction) -> bool:
        """Whether the op may write to memory that the outside can name."""
        return not self._touched(op)[1].isdisjoint(self._heap.exposed)

    def is_mutable(self, op: Instruction) -> bool:
        """Whether the op works in place: it may write to one of its own operands."""
        return self.writes_to_alias(op, op.operands)

    # Moves. Each edits `computation.instructions`, and only between the op and the point.

    def position(self, op: Instruction) -> int:
        """The op's index in its computation."""
        if not self._is_placed(op):
            self._catch_up()
            if not self._is_placed(op):
                raise ArgumentError(f"{op.name} is not an op of the analysed module")
        return self._positions[op]

    def move_before(self, op: Instruction, point: Instruction, dry_run: bool = False) -> bool:
        """Put `op` directly before `point` if that keeps the meaning, moving others if needed."""
        return self._move(op, point, after=False, dry_run=dry_run)

    def move_after(self, op: Instruction, point: Instruction, dry_run: bool = False) -> bool:
        """Put `op` directly after `point` if that keeps the meaning, moving others if needed."""
        return self._move(op, point, after=True, dry_run=dry_run)

    def hoist_before(self, op: Instruction, point: Instruction) -> bool:
        """Get `op`, and what it depends on, ahead of `point`, unless it depends on `point`."""
        if self.position(op) < self.position(point):
            return self._homes[op] is self._homes[point]
        return op is not point and self._move(op, point, after=False, dry_run=False)

    # Updates.

    def insert(self, op: Instruction, before: Instruction) -> None:
        """Add a new op to the module, and account for what it names, reads and writes."""
        position = self.position(before)
        home = self._homes[before]
        if self._is_placed(op):
            raise ArgumentError(f"{op.name} is already in the module")
        for operand in op.operands:
            if self.position(operand) >= position or self._homes[operand] is not home:
                raise ArgumentError(f"{op.name} uses {operand.name}, which does not come before it")
        home.instructions.insert(position, op)
        self._index(home, position)
        self._homes[op] = home
        self._adopt([op])

    def replace_value(self, old: Instruction, new: Instruction) -> None:
        """Let `new` answer every query as `old` did, and forget `old`."""
        self.copy_value(old, new)
        if old is new:
            return
        points_to = self._points_to
        for cell in self._heap.expand(points_to.cells(old)):
            if cell.origin is old:
                cell.origin = new
        points_to.trees.pop(old, None)
        points_to.charge(new, points_to.reads.pop(old, None), points_to.writes.pop(old, None))
        self._written = None

    def copy_value(self, source: Instruction, target: Instruction) -> None:
        """Let `target` name whatever `source` names."""
        if source.type != target.type:
            raise ArgumentError(
                f"{source.name} is a {source.type}, but {target.name} is a {target.type}"
            )
        if (tree := self._points_to.tree(source)) is not None:
            self._points_to.trees[target] = tree
        self._changed()

    def create_value(self, value: Instruction) -> None:
        """Let the value name new memory that nothing else does."""
        if (tree := build_tree(value.type, partial(self._heap.fresh, value))) is not None:
            self._points_to.trees[value] = tree
        self._changed()

    def check(self) -> None:
        """Raise a CheckError unless every answer is that of a database built afresh."""
        check_same(self._points_to, self._solve())

    def __str__(self) -> str:
        return alias_dump.to_text(self._points_to)

    def to_graphviz(self) -> str:
        """The points-to graph in the DOT language."""
        return alias_dump.to_graphviz(self._points_to)

    def _cells(self, values: Values) -> Cells:
        if isinstance(values, Instruction):
            return self._points_to.cells(values)
        if isinstance(values, ValueSet) and values._database is self:
            return values._compact_cells()
        return self._heap.closure.union(map(self._points_to.cells, _each(values)))

    def _contents(self, values: Values) -> Cells:
        return self._heap.contents(self._cells(values))

    def _touched(self, op: Instruction) -> tuple[Cells, Cells]:
        if op not in self._homes and not self._points_to.has_accesses(op):
            self.position(op)
        return self._points_to.touched(op)

    def _move(self, op: Instruction, point: Instruction, after: bool, dry_run: bool) -> bool:
        start, goal = self.position(op), self.position(point)
        home = self._homes[op]
        if home is not self._homes[point]:
            return False
        if op is point:
            return True
        first, last = sorted((start, goal))
        if not all(map(self._homes.__contains__, home.instructions[first:last])):
            self._catch_up()
        order = plan_move(self._points_to, home.instructions, start, goal, after)
        if order is not None and not dry_run:
            home.instructions[first : last + 1] = order
            self._positions.update(zip(order, count(first)))
        return order is not None

    def _rebuild(self) -> None:
        self._points_to = self._solve()
        self._heap = self._points_to.heap
        self._homes: dict[Instruction, Computation] = {}
        self._positions: dict[Instruction, int] = {}
        self._written = None
        for computation in self._points_to.computations:
            self._homes.update(dict.fromkeys(computation.instructions, computation))
            self._index(computation)
        self._changed()

    def _changed(self) -> None:
        self._returned = None
        self._version += 1

    def _index(self, computation: Computation, start: int = 0) -> None:
        self._positions.update(zip(computation.instructions[start:], count(start)))

    def _is_placed(self, op: Instruction) -> bool:
        if op not in self._homes:
            return False
        instructions, position = self._homes[op].instructions, self._positions[op]
        return position < len(instructions) and instructions[position] is op

    def _catch_up(self) -> None:
        """Take in the ops that a pass has added or reordered by itself."""
        added = []
        for computation in self._points_to.computations:
            added += [op for op in computation.instructions if op not in self._homes]
            self._homes.update(dict.fromkeys(computation.instructions, computation))
            self._index(computation)
        self._adopt(added)

    def _adopt(self, added: list[Instruction]) -> None:
        points_to = self._points_to
        if not all(map(self._has_only_local_consequences, added)):
            self._rebuild()
            return
        for op in added:
            if op not in points_to.trees and not points_to.has_accesses(op):
                for operand in op.operands:
                    points_to.tree(operand)  # Refuses an operand that has no entry.
                points_to.visit(op)
            if points_to.has_accesses(op):
                for owner in self._owners(op):
                    points_to.charge(owner, points_to.reads.get(op), points_to.writes.get(op))
                if self._written is not None:
                    self._written |= self._heap.marks(points_to.touched(op)[1])

    def _has_only_local_consequences(self, op: Instruction) -> bool:
        points_to = self._points_to
        if op.opcode in _FAR_REACHING or op.attrs.get("host"):
            return False
        if op.opcode != "launch" and op.called:
            return False
        if not (points_to.precise_tuples and points_to.descend_calls):
            return False
        # A shared computation's accesses differ from one call site to the next.
        return all(
            len(points_to.callers[self._homes[each]]) < 2 for each in (op, *self._owners(op))
        )

    def _owners(self, op: Instruction) -> Iterator[Instruction]:
        """The ops that enclose this one, from the inside out."""
        while callers := self._points_to.callers[self._homes[op]]:
            op = callers[0]
            yield op


class ValueSet:
    """A growing set of values that keeps their locations at hand. See `AliasDb.value_set`."""

    def __init__(self, database: AliasDb, values: Iterable[Value]) -> None:
        self._database = database
        self._values = dict.fromkeys(values)
        self._cells: Cells = frozenset()
        self._version: int | None = None

    def add(self, value: Value) -> None:
        cells = self._database._cells(value)
        self._values[value] = None
        if not cells <= self._cells:
            self._version = None

    @property
    def locations(self) -> Cells:
        return self._database._heap.expand(self._compact_cells())

    def __iter__(self) -> Iterator[Value]:
        return iter(self._values)

    def __contains__(self, value: Value) -> bool:
        return value in self._values

    def __len__(self) -> int:
        return len(self._values)

    def _compact_cells(self) -> Cells:
        if self._version != self._database._version:
            self._cells = self._database._cells(list(self._values))
            self._version = self._database._version
        return self._cells


def _each(values: Values) -> list[Value]:
    if isinstance(values, Instruction | str):  # A name is refused whole.
        return [values]
    if isinstance(values, tuple) and len(values) == 2:
        instruction, path = values
        is_path = isinstance(path, tuple) and all(isinstance(index, int) for index in path)
        if is_path:
            return [(instruction, path)]  # type: ignore[list-item]
    return list(values)  # type: ignore[arg-type]
