"""Turns every op that computes something into part of a `fusion`, which becomes one kernel."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from slicewise.analysis.constraints import Cluster, Constraints, Filter, Policy, PolicySet
from slicewise.analysis.resources import ResourceAliases
from slicewise.analysis.side_effects import SideEffects
from slicewise.hlo.effects import has_effects
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.passes.cluster import Refusal, find_clusters, outline_clusters
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import CONTROL_FLOW, producer_of
from slicewise.passes.fusion.devices import assign_devices
from slicewise.passes.fusion.order import Arrangement, Arranger, Predecessors, give_own_fills
from slicewise.passes.fusion.policy import (
    NestFusion,
    ProducerFusion,
    RegisterFusion,
    is_tuple_element,
)
from slicewise.passes.fusion.storage import plan_storage
from slicewise.passes.names import Names
from slicewise.passes.target import Target

__all__ = ["Fused", "fuse"]


@dataclass
class Fused:
    module: Module
    refusals: list[Refusal] = field(default_factory=list)


def fuse(
    module: Module,
    names: Names,
    target: Target,
    policies: Iterable[Policy] = (),
    filter: Filter | None = None,
    references_may_overlap: bool = True,
) -> Fused:
    """The user's policies and filter narrow fusion: an op that they refuse is a kernel alone."""
    fusion = _Fusion(
        names, target, PolicySet(policies), filter, _effect_order(module, references_may_overlap)
    )
    return Fused(replace(module, entry=fusion.run(module.entry, False)), fusion.refusals)


def _effect_order(module: Module, references_may_overlap: bool) -> Predecessors:
    if not any(map(has_effects, module.entry.instructions)):
        return lambda _: ()  # Most programs have no effects, and are spared the analysis.
    return SideEffects(module, ResourceAliases(module, references_may_overlap)).predecessors


@dataclass
class _Fusion:
    names: Names
    target: Target
    policies: PolicySet
    filter: Filter | None
    predecessors: Predecessors
    refusals: list[Refusal] = field(default_factory=list)

    def run(self, computation: Computation, in_a_loop: bool, lanes: int = 1) -> Computation:
        callees = {
            callee: self.run(
                callee, in_a_loop or op.opcode == "while", op.attrs.get("lanes", lanes)
            )
            for op in computation.instructions
            if op.opcode in CONTROL_FLOW
            for callee in op.called
        }
        give_own_fills(computation, self.names)
        devices = assign_devices(computation, in_a_loop, lanes)
        refused = {op for op in devices if not self._accepts(op)}
        storage = plan_storage(computation, devices, refused, self.target)
        arrangement = Arranger(computation, devices, storage, refused).arrange(self.predecessors)

        ordered, kinds = arrangement.computation, arrangement.kinds
        reasons = {op.name: reason for op, reason in storage.reasons.items()}
        user = _UsersWishes(arrangement, self.policies, {op.name for op in refused})
        registers, producers = (
            RegisterFusion(arrangement, lanes),
            ProducerFusion(arrangement, reasons),
        )
        clustering = find_clusters(ordered, [user, registers, producers], kind=kinds.get)
        if sum(cluster.kind is KernelKind.LOOPS for cluster in clustering.clusters) > 1:
            nests = NestFusion(arrangement, reasons, clustering.clusters)
            clustering = find_clusters(ordered, [user, registers, nests], start_from=clustering)
        self.refusals += clustering.refusals
        for cluster in clustering.clusters:
            cluster.device = cluster.kind  # Later stages read the kind from this attribute.
        outlined = outline_clusters(
            ordered, clustering.clusters, callees=callees, repeated=arrangement.literals
        )
        return outlined.computation

    def _accepts(self, op: Instruction) -> bool:
        if op.opcode in ("constant", "get-tuple-element"):
            return True
        if self.filter is not None and not self.filter(op):
            return False
        return not self.policies.policies or self.policies.match(op, Constraints()) is not None


class _UsersWishes(Policy):
    """Takes every op that needs a kernel, and applies the user's devices, refusals and vetoes."""

    def __init__(self, arrangement: Arrangement, policies: PolicySet, refused: set[str]) -> None:
        self.kinds, self.policies, self.refused = arrangement.kinds, policies, refused

    def match(self, op: Instruction, results: Constraints) -> Constraints | None:
        return Constraints() if op in self.kinds else None

    def device(self, op: Instruction) -> str | None:
        return self.policies.device(op.operands[0] if op.opcode == "get-tuple-element" else op)

    def joins_users_of(self, value: Instruction) -> bool:
        return False

    def veto(self, earlier: Cluster, later: Cluster) -> str | None:
        if is_tuple_element(later):
            return None
        for cluster in (earlier, later) if self.refused else ():
            if (name := producer_of(cluster.last).name) in self.refused:
                return f"a policy or the filter refused {name}"
        return self.policies.veto(earlier, later)

    def merged(self, kept: Cluster, absorbed: Cluster) -> None:
        self.policies.merged(kept, absorbed)
