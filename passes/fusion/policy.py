"""Fusion, as policies on the clustering engine. Each rules on clusters of its own kind."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from slicewise.analysis.constraints import Cluster, Policy
from slicewise.hlo.ir import Instruction
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.hlo.types import ArrayType
from slicewise.passes.costs import KernelKind, is_looped, iteration_space
from slicewise.passes.flat import producer_of
from slicewise.passes.fusion.devices import register_demand
from slicewise.passes.fusion.order import Arrangement, addressed_operands
from slicewise.passes.tuning import tuning


def is_tuple_element(cluster: Cluster) -> bool:
    """Such a cluster always joins its operand, as a tuple is never left between two kernels."""
    return len(cluster.members) == 1 and cluster.last.opcode == "get-tuple-element"


@dataclass
class _Line:
    operations: int  # On scalars.
    addressed: set[Instruction]  # What it reads from memory.


class RegisterFusion(Policy):
    """Joins ops on small arrays into straight-line code, if they use each other or one value."""

    def __init__(self, arrangement: Arrangement, lanes: int) -> None:
        self.arrangement, self.lanes = arrangement, lanes
        ops = [op for op, kind in arrangement.kinds.items() if kind is KernelKind.REGISTERS]
        self.operands = {operand for op in ops for operand in op.operands}
        self.lines: dict[Cluster, _Line] = {}

    def joins_users_of(self, value: Instruction) -> bool:
        return value in self.operands

    def veto(self, earlier: Cluster, later: Cluster) -> str | None:
        if earlier.kind is not KernelKind.REGISTERS or is_tuple_element(later):
            return None
        large_ops_before = self.arrangement.large_ops_before
        if large_ops_before[earlier.last] != large_ops_before[later.last]:
            return "a loop, a large op or an effect has to run between them"
        if later.last in self.arrangement.duplicates:
            return f"{later.last.name} is computed where it is used"
        first, second = self._line(earlier), self._line(later)
        if not earlier.members.keys().isdisjoint(second.addressed):
            name = min(value.name for value in second.addressed if value in earlier.members)
            return f"{name} is read by address, so it has to be in memory"
        too_long = len(earlier.members) + len(later.members) > tuning().phase_ops
        if too_long or first.operations + second.operations > tuning().phase_operations:
            return "one kernel for both would take too long to compile"
        return None

    def merged(self, kept: Cluster, absorbed: Cluster) -> None:
        if kept.kind is KernelKind.REGISTERS:
            line, other = self._line(kept), self._line(absorbed)
            line.operations += other.operations
            line.addressed |= other.addressed

    def _line(self, cluster: Cluster) -> _Line:
        if cluster not in self.lines:  # It has not merged yet.
            op = cluster.last
            is_free = op.opcode == "get-tuple-element" or op in self.arrangement.duplicates
            operations = 0 if is_free else register_demand(op, self.lanes)[1]
            self.lines[cluster] = _Line(operations, set(addressed_operands(op)))
        return self.lines[cluster]


class ProducerFusion(Policy):
    """Joins each loop nest with the producers that the cost model would rather not store."""

    def __init__(self, arrangement: Arrangement, stored_because: Mapping[str, str]) -> None:
        self.arrangement, self.stored_because = arrangement, stored_because

    def joins_users_of(self, value: Instruction) -> bool:
        return False

    def veto(self, earlier: Cluster, later: Cluster) -> str | None:
        if earlier.kind is KernelKind.REGISTERS or is_tuple_element(later):
            return None
        if earlier.last in self.arrangement.duplicates:
            return None
        name = earlier.last.name
        if reason := self.stored_because.get(name):
            return f"{name} is stored, as {reason}"
        return "each is a kernel of its own"


@dataclass
class _Nest:
    space: tuple[int, ...]
    reduced_axes: frozenset[int] | None
    updates_before: int
    arrays: set[Instruction]  # What it reads and stores.
    shifted: set[Instruction]  # What it reads at another index than its own.
    obstacle: str | None  # Why it shares its loop with no other.


class NestFusion(ProducerFusion):
    """Joins loop nests over one iteration space into one loop with several results."""

    def __init__(
        self, arrangement: Arrangement, stored_because: Mapping[str, str], clusters: list[Cluster]
    ) -> None:
        super().__init__(arrangement, stored_because)
        users = arrangement.computation.users()
        nests = (cluster for cluster in clusters if cluster.kind is KernelKind.LOOPS)
        self.nests = {cluster: self._describe(cluster, users) for cluster in nests}

    def joins_users_of(self, value: Instruction) -> bool:
        return isinstance(value.type, ArrayType) and value.type.size > tuning().register_elements

    def veto(self, earlier: Cluster, later: Cluster) -> str | None:
        if earlier not in self.nests:
            return super().veto(earlier, later)
        first, second = self.nests[earlier], self.nests[later]
        if any(value in earlier.members for value in second.shifted):
            stored = next(value for value in second.shifted if value in earlier.members)
            because = self.stored_because.get(stored.name, "it is read at another index")
            return f"{stored.name} is stored, as {because}"
        if obstacle := first.obstacle or second.obstacle:
            return obstacle
        if first.space != second.space:
            return f"their loops differ: {list(first.space)} and {list(second.space)}"
        if first.arrays.isdisjoint(second.arrays):
            return "they share no array"
        if len({first.reduced_axes, second.reduced_axes} - {None}) > 1:
            return "they reduce different axes"
        if first.updates_before != second.updates_before:
            return "an update in place, a loop or a branch runs between them"
        too_long = len(earlier.members) + len(later.members) > tuning().nest_ops
        if too_long or len(first.arrays | second.arrays) > tuning().nest_arrays:
            return "one loop for both would be too large"
        return None

    def merged(self, kept: Cluster, absorbed: Cluster) -> None:
        if kept in self.nests:
            nest, other = self.nests[kept], self.nests.pop(absorbed)
            nest.arrays |= other.arrays
            nest.shifted |= other.shifted
            nest.reduced_axes = nest.reduced_axes or other.reduced_axes

    def _describe(self, cluster: Cluster, users: Mapping[Instruction, list[Instruction]]) -> _Nest:
        root, members = producer_of(cluster.last), cluster.members
        reduces = is_looped(root, "reduce")
        axes = frozenset(root.attrs["dimensions"]) if reduces else None
        nest = _Nest(
            iteration_space(root), axes, self.arrangement.updates_before[root], {root}, set(), None
        )
        for op in reversed(cluster.operations):
            aligned = op not in nest.shifted and (
                op.opcode in ELEMENTWISE or (reduces and op is root)
            )
            if op.opcode != "get-tuple-element" and not aligned:
                nest.shifted.update(op.operands)
            if op.opcode in ("scatter", "dynamic-update-slice"):
                nest.obstacle = f"{op.name} writes only a part of its array"
            elif is_looped(op, "dot"):
                nest.obstacle = f"{op.name} has loops of its own"
            elif op.opcode in ("pad", "concatenate") and reduces:
                nest.obstacle = f"the loop of {root.name} is cut into pieces"
            elif producer_of(op) is not root and any(user not in members for user in users[op]):
                nest.obstacle = f"a policy split the loop of {root.name}"
            nest.arrays.update(o for o in op.operands if o not in members and o.shape)
        nest.shifted = {value for value in nest.shifted if value not in members}
        nest.arrays -= self.arrangement.literals
        return nest
