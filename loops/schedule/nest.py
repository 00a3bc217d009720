"""One nest while it is being scheduled, and the facts about loops that all choices share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from slicewise.hlo.types import S64
from slicewise.loops import rewrites
from slicewise.loops.affine import Variable
from slicewise.loops.expressions import Expr, Expressions, stride_of, uses
from slicewise.loops.tree import (
    Body,
    Kind,
    Loop,
    Statement,
    Store,
    Trips,
    When,
    expressions_in,
    loops_in,
    replaced,
    stores,
    walk,
    work,
    writes_in,
)
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning

Rewrite = Callable[[Loop], Statement | Body]


@dataclass(frozen=True)
class Block:
    """`rows` by `width` totals, along the variables `m` and `n`, which may be absent."""

    reason: str = ""
    n: Variable | None = None
    width: int = 1
    kind: Kind = Kind.SERIAL  # Of the loop over `n`. A serial one keeps its totals in memory.
    m: Variable | None = None
    rows: int = 1
    panel: Expr | None = None  # A factor that is copied, for all rows, in the order of its use.
    staged: Expr | None = None  # One that is computed for the rows of a tile before it is used.
    spread: int = 1  # How many totals share the terms of one result.
    lanes: int = 1
    cycles: float = 0


@dataclass
class Nest:
    build: Expressions
    body: Body
    target: Target
    in_a_loop: bool
    is_one_of_many: bool = False  # In a program whose time to compile counts for more.
    reasons: list[str] = field(default_factory=list)
    discount: int = 1  # How much faster its schedule is than its work suggests.

    def apply(self, variable: Variable, rewrite: Rewrite) -> None:
        """Rewrite every loop over the variable. `sink` makes several of one."""

        def change(statement: Statement) -> Body | None:
            if not isinstance(statement, Loop) or statement.variable is not variable:
                return None
            new = rewrite(statement)
            return new if isinstance(new, tuple) else (new,)

        self.body = replaced(self.body, change)

    def tile(self, variable: Variable, size: int, overlap: bool = False) -> Variable:
        """Returns the counter of the tiles."""
        counter = rewrites.tiles_of(self.build, variable, size)
        self.apply(variable, lambda loop: rewrites.tile(self.build, loop, counter, size, overlap))
        return counter

    def order(self, variables: list[Variable]) -> None:
        if len(variables) > 1:
            first = next(each for each in loops_in(self.body) if each.variable in variables)
            self.apply(first.variable, lambda loop: rewrites.order(loop, variables))

    @property
    def core(self) -> tuple[Store, list[Loop]]:
        """The store with the most loops around it, and those loops."""
        found = [(s, [x for x in around if isinstance(x, Loop)]) for s, around in stores(self.body)]
        return max(found, key=lambda each: len(each[1]))

    @property
    def kept(self) -> list[Variable]:
        """The variables that run over results."""
        return [each.variable for each in self.core[1] if each.trips is Trips.INDEPENDENT]

    @property
    def summed(self) -> list[Variable]:
        """The variables that run over the terms of a total, or the updates of a scatter."""
        return [each.variable for each in self.core[1] if each.trips is not Trips.INDEPENDENT]

    @property
    def guard(self) -> Expr | None:
        return next((each.condition for each in walk(self.body) if isinstance(each, When)), None)

    def repays_threads(self, body: Body) -> bool:
        least = tuning().parallel_work_in_a_loop if self.in_a_loop else tuning().parallel_work_once
        return work(body) >= least * self.discount

    def lanes(self, body: Body) -> int:
        """How many of the widest values that vary fit in a vector. LLVM narrows an index."""
        sizes = [each.value.element.real.bytes for each in writes_in(body)]
        sizes += [
            e.element.real.bytes
            for e in expressions_in(body)
            if (e.element is not S64 or e.op == "load")
            and any(isinstance(each, Variable) for each in uses(e))
        ]
        return self.target.vector_bytes // max(sizes)

    def finished(self) -> Body:
        """The body without the loops that have one trip."""

        def change(statement: Statement) -> Body | None:
            is_single = isinstance(statement, Loop) and statement.variable.extent == 1
            if not isinstance(statement, Loop) or not is_single or statement.positions is None:
                return None
            return replaced(statement.body, change) if statement.positions else ()

        return replaced(self.body, change)


def is_contiguous(value: Expr, variable: Variable) -> bool:
    return value.op == "load" and value.index is not None and stride_of(value.index, variable) == 1


def is_regular(body: Body, variable: Variable) -> bool:
    """Whether vectors along the variable would be loaded and stored whole, with no branch."""
    for expr in expressions_in(body):
        if expr.index is not None and variable in uses(expr):
            stride = stride_of(expr.index, variable)
            if stride is None or (expr.op != "index" and not is_contiguous(expr, variable)):
                return False
    is_conditional = any(isinstance(each, When) for each in walk(body))
    strides = {stride_of(each.offset, variable) for each in writes_in(body)}
    return strides <= {0, 1} and not is_conditional
