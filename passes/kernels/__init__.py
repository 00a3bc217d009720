"""What a cluster computes, element by element. The planner and the emitter read the same form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from slicewise.hlo.ir import Computation
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import outputs, updated_operands
from slicewise.passes.kernels.expressions import closure
from slicewise.passes.kernels.loop_order import arranged
from slicewise.passes.kernels.nests import Nest, nests_of, producer_of
from slicewise.passes.kernels.scalars import StraightLine, straight_line

Pair = tuple[int, int]  # The position of an input, and that of an output.


@dataclass(frozen=True, eq=False)
class Kernel:
    device: KernelKind
    computation: Computation
    # Outputs that have to hold a copy of an input when the kernel starts, or be that input.
    updates: Sequence[Pair] = ()
    nests: Sequence[Nest] = ()
    line: StraightLine | None = None
    _safe: set[Pair] = field(default_factory=set)

    def may_overwrite(self, input_: int, output: int) -> bool:
        """Whether the results are the same if the output is the very bytes of the input."""
        return self.line is not None or (input_, output) in self._safe


def lower_kernel(computation: Computation, device: KernelKind) -> Kernel:
    count = len(computation.parameters)
    if device is KernelKind.REGISTERS:
        line = straight_line(computation)
        updates = [(b.target, b.buffer - count) for b in line.blocks if b.target is not None]
        return Kernel(device, computation, updates, line=line)
    updates = [
        (op.operands[operand].attrs["number"], output)
        for output, result in enumerate(outputs(computation))
        for op in [producer_of(result)]
        for operand, position in updated_operands(op)
        if position == result.attrs.get("index", 0)
    ]
    if device is not KernelKind.LOOPS:
        # An operand that is passed twice is still read while its other copy is updated.
        uses = Counter(
            x.attrs.get("number") for op in computation.instructions for x in op.operands
        )
        return Kernel(device, computation, updates, _safe={p for p in updates if uses[p[0]] == 1})
    nests = [arranged(nest) for nest in nests_of(computation)]
    return Kernel(device, computation, updates, nests, _safe=_safe_pairs(computation, nests))


def _safe_pairs(computation: Computation, nests: Sequence[Nest]) -> set[Pair]:
    """An input may go where no trip reads an element that another trip writes."""
    parameters = computation.parameters
    loads: dict[int, set[object]] = {number: set() for number in range(len(parameters))}
    for nest in nests:
        initials = [each.initial for each in nest.statements if each.initial]
        for expr in (*nest.expressions, *closure(initials)):
            if expr.op == "load" and expr.data in loads:
                loads[expr.data].add((expr.index, expr.element.bytes))
    safe = set()
    for nest in nests:
        for statement in nest.statements:
            writes_once = len(nests) == 1 and not (nest.summed or nest.guard or statement.initial)
            same = {(statement.offset, statement.value.element.bytes)} if writes_once else set()
            output = statement.buffer - len(parameters)
            safe |= {(number, output) for number, read in loads.items() if read <= same}
    return safe
