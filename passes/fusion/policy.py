"""Fusion, as two policies on the clustering engine."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from slicewise.analysis.constraints import Cluster, Constraints, Policy
from slicewise.hlo.ir import Instruction
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.hlo.types import ArrayType
from slicewise.passes.costs import KernelKind, is_unrolled
from slicewise.passes.fusion.order import Arrangement
from slicewise.passes.kernels.nests import iteration_space, producer_of
from slicewise.passes.tuning import tuning


class ProducerFusion(Policy):
    """Joins the ops of one phase in registers, and each stored op with what it computes itself."""

    def __init__(
        self,
        arrangement: Arrangement,
        stored_because: Mapping[str, str],
        placements: Mapping[Instruction, str | None],
    ) -> None:
        self.arrangement, self.stored_because = arrangement, stored_because
        self.placements = placements  # The devices that the user named.

    def match(self, op: Instruction, results: Constraints) -> Constraints | None:
        return Constraints() if op in self.arrangement.devices else None

    def device(self, op: Instruction) -> str | None:
        return self.arrangement.devices[op]

    def joins_users_of(self, value: Instruction) -> bool:
        return True

    def veto(self, earlier: Cluster, later: Cluster) -> str | None:
        first, second = self.placements.get(earlier.last), self.placements.get(later.last)
        if first != second and "constant" not in (earlier.last.opcode, later.last.opcode):
            return f"they are placed on the devices {first} and {second}"
        if self.arrangement.groups[earlier.last] is self.arrangement.groups[later.last]:
            return None
        return self.objection(earlier, later)

    def objection(self, earlier: Cluster, later: Cluster) -> str | None:
        if earlier.device is KernelKind.REGISTERS:
            return "a loop, a large op or an access by address has to run between them"
        name = earlier.last.name
        if reason := self.stored_because.get(name):
            return f"{name} is stored, as {reason}"
        return "each is a kernel of its own"


@dataclass
class _Nest:
    space: tuple[int, ...]
    reduced_axes: frozenset[int] | None
    epoch: int
    arrays: set[Instruction]  # What it reads and stores,
    shifted: set[Instruction]  # and what it reads at another index than its own.
    obstacle: str | None


class NestFusion(ProducerFusion):
    """Joins loop nests over one iteration space into one loop with several results."""

    def prepare(self, clusters: list[Cluster], refused: set[Hashable]) -> None:
        users = self.arrangement.computation.users()
        self.nests = {
            cluster: self._describe(cluster, users, cluster.last.name in refused)
            for cluster in clusters
            if cluster.device is KernelKind.LOOPS
        }

    def joins_users_of(self, value: Instruction) -> bool:
        return isinstance(value.type, ArrayType) and value.type.size > tuning().register_elements

    def objection(self, earlier: Cluster, later: Cluster) -> str | None:
        if earlier not in self.nests:
            return super().objection(earlier, later)
        first, second = self.nests[earlier], self.nests[later]
        if any(value in earlier.members for value in second.shifted):
            stored = next(value for value in second.shifted if value in earlier.members)
            because = self.stored_because.get(stored.name, "it is read at another index")
            return f"{stored.name} is stored, as {because}"
        if obstacle := first.obstacle or second.obstacle:
            return obstacle
        if first.space != second.space:
            return f"their loops differ: {list(first.space)} and {list(second.space)}"
        if len({first.reduced_axes, second.reduced_axes} - {None}) > 1:
            return "they reduce different axes"
        if first.epoch != second.epoch:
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

    def _describe(
        self, cluster: Cluster, users: Mapping[Instruction, list[Instruction]], is_refused: bool
    ) -> _Nest:
        root, members = producer_of(cluster.last), cluster.members
        reduces = root.opcode == "reduce" and not is_unrolled(root)
        axes = frozenset(root.attrs["dimensions"]) if reduces else None
        nest = _Nest(
            iteration_space(root), axes, self.arrangement.epochs[root], {root}, set(), None
        )
        for op in reversed(cluster.operations):
            aligned = op not in nest.shifted and (
                op.opcode in ELEMENTWISE or (reduces and op is root)
            )
            if op.opcode != "get-tuple-element" and not aligned:
                nest.shifted.update(op.operands)
            if op.opcode in ("scatter", "dynamic-update-slice"):
                nest.obstacle = f"{op.name} writes only a part of its array"
            elif op.opcode == "dot" and not is_unrolled(op):
                nest.obstacle = f"{op.name} has loops of its own"
            elif op.opcode in ("pad", "concatenate") and reduces:
                nest.obstacle = f"the loop of {root.name} is cut into pieces"
            elif producer_of(op) is not root and any(user not in members for user in users[op]):
                nest.obstacle = f"a policy split the loop of {root.name}"
            nest.arrays.update(o for o in op.operands if o not in members and o.shape)
        nest.shifted = {value for value in nest.shifted if value not in members}
        if is_refused:
            nest.obstacle = f"a policy or the filter refused {root.name}"
        return nest
