"""Turns every op that computes something into part of a `fusion`: one kernel on one device."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from slicewise.analysis.constraints import Cluster, Constraints, Filter, Policy, PolicySet
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.passes.cluster import Refusal, find_clusters, outline_clusters
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import CONTROL_FLOW
from slicewise.passes.fusion.devices import assign_devices
from slicewise.passes.fusion.order import Arranger, with_own_fills
from slicewise.passes.fusion.policy import NestFusion, ProducerFusion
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
) -> Fused:
    """The user's policies and filter narrow fusion: an op that they refuse is a kernel alone."""
    fusion = _Fusion(names, target, PolicySet(policies), filter)
    return Fused(replace(module, entry=fusion.run(module.entry, False)), fusion.refusals)


class _Fusion:
    def __init__(
        self, names: Names, target: Target, policies: PolicySet, filter: Filter | None
    ) -> None:
        self.names, self.target, self.policies, self.filter = names, target, policies, filter
        self.refusals: list[Refusal] = []

    def run(self, computation: Computation, in_a_loop: bool) -> Computation:
        callees = {
            callee: self.run(callee, in_a_loop or op.opcode == "while")
            for op in computation.instructions
            if op.opcode in CONTROL_FLOW
            for callee in op.called
        }
        computation = with_own_fills(computation, self.names)
        devices = assign_devices(computation, in_a_loop)
        refused = {op for op in devices if not self._accepts(op)}
        storage = plan_storage(computation, devices, refused, self.target)
        arrangement = Arranger(computation, devices, storage, refused).arrange()

        ordered = arrangement.computation
        reasons = {op.name: reason for op, reason in storage.reasons.items()}
        placements = {op: self._placement(op) for op in arrangement.devices}
        producers = ProducerFusion(arrangement, reasons, placements)
        clustering = find_clusters(ordered, self._with_vetoes(producers))
        if sum(cluster.device is KernelKind.LOOPS for cluster in clustering.clusters) > 1:
            nests = NestFusion(arrangement, reasons, placements)
            nests.prepare(clustering.clusters, {op.name for op in refused})
            clustering = find_clusters(ordered, self._with_vetoes(nests), start_from=clustering)
        self.refusals += clustering.refusals
        return outline_clusters(ordered, clustering.clusters, callees=callees).computation

    def _accepts(self, op: Instruction) -> bool:
        if op.opcode in ("constant", "get-tuple-element"):
            return True
        if self.filter is not None and not self.filter(op):
            return False
        return not self.policies.policies or self.policies.match(op, Constraints()) is not None

    def _placement(self, op: Instruction) -> str | None:
        op = op.operands[0] if op.opcode == "get-tuple-element" else op
        return self.policies.device(op) if self.policies.policies else op.attrs.get("device")

    def _with_vetoes(self, fusion: Policy) -> list[Policy]:
        return [fusion, _Vetoes(self.policies)] if self.policies.policies else [fusion]


class _Vetoes(Policy):
    """The user's say in merges, without their say in what is a member."""

    def __init__(self, policies: PolicySet) -> None:
        self.policies = policies

    def veto(self, earlier: Cluster, later: Cluster) -> str | None:
        # A tuple is never left between two kernels.
        if later.last.opcode == "get-tuple-element" and len(later.members) == 1:
            return None
        return self.policies.veto(earlier, later)

    def merged(self, kept: Cluster, absorbed: Cluster) -> None:
        self.policies.merged(kept, absorbed)
