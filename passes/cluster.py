"""Groups ops into clusters, as policies allow.

A cluster sits where its last member was, and the engine keeps one invariant: in that order, every
cluster and every other op comes after what it uses. A merge moves the earlier cluster down to the
later one, so it is legal exactly when nothing in between uses the earlier. Members have no effects,
so moving them past anything else is safe. A nested computation sees only its op's operands, so each
use inside it is a use by that op.

Each op is tried with its producers, nearest first, then with earlier users of the same values. A
refused pair waits on the clusters that caused the refusal. When two clusters merge, the pairs that
wait on the smaller are retried at once, which can happen to each only a logarithmic number of
times; those that wait on the larger are retried when nothing else is left to do.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from typing import NamedTuple

from slicewise.analysis.constraints import (
    Cluster,
    Constraints,
    Filter,
    Policies,
    PolicySet,
    propagate_into,
)
from slicewise.hlo.effects import has_effects
from slicewise.hlo.errors import ArgumentError
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.passes.collector import collector_paused
from slicewise.passes.outline import Outlined, outline_clusters
from slicewise.passes.tuning import tuning

__all__ = [
    "Cluster",
    "Clustering",
    "Outlined",
    "Refusal",
    "cluster_module",
    "find_clusters",
    "outline_clusters",
]


class Refusal(NamedTuple):
    """Why a producer and its consumer, or two users of one value, are in different clusters."""

    first: Instruction
    second: Instruction
    reason: str

    def __str__(self) -> str:
        return f"{self.first.name} and {self.second.name} stay apart: {self.reason}"


@dataclass(eq=False, repr=False)
class Clustering:
    """The clusters of one computation in order, those of a single op included."""

    computation: Computation
    clusters: list[Cluster]
    refusals: list[Refusal]
    _cluster_of: dict[Instruction, Cluster]

    def cluster_of(self, op: Instruction) -> Cluster | None:
        return self._cluster_of.get(op)

    def __repr__(self) -> str:
        return f"<clustering {' '.join(map(repr, self.clusters))}>"


@collector_paused()
def find_clusters(
    computation: Computation,
    policies: Policies,
    filter: Filter | None = None,
    *,
    start_from: Clustering | None = None,
    kind: Callable[[Instruction], str | None] | None = None,
) -> Clustering:
    """Merge the ops that the policies accept until no more can be merged.

    `start_from` is an earlier result to continue, with its members and devices. It is updated in
    place, so what a policy has noted about its Cluster objects stays valid. `kind` says what sort
    of kernel an op needs; all members of a cluster need the same.
    """
    policy_set = PolicySet(policies)
    clustering = start_from or _singletons(computation, policy_set, filter)
    if clustering.computation is not computation:
        raise ArgumentError(f"start_from is not a clustering of {computation.name}")
    if kind is not None and start_from is None:
        for op, cluster in clustering._cluster_of.items():
            cluster.kind = kind(op)
    engine = _Engine(computation, policy_set, clustering._cluster_of)
    engine.run()
    clustering.clusters = [each for op, each in engine.cluster_of.items() if each.last is op]
    clustering.refusals = engine.refusals()
    return clustering


def cluster_module(module: Module, policies: Policies, filter: Filter | None = None) -> Module:
    """A new module in which each cluster, in every computation, is one `fusion` op."""
    policy_set = PolicySet(policies)
    clustered: dict[Computation, Computation] = {}
    for computation in module.computations:
        clusters = find_clusters(computation, policy_set, filter).clusters
        outlined = outline_clusters(computation, clusters, callees=clustered)
        clustered[computation] = outlined.computation
    return replace(module, entry=clustered[module.entry])


def _singletons(computation: Computation, policies: PolicySet, filter: Filter | None) -> Clustering:
    cluster_of = {}
    for position, op in enumerate(computation.instructions):
        if op.opcode == "parameter" or has_effects(op) or (filter is not None and not filter(op)):
            continue
        if decision := policies.decide(op, None):
            policy, needs = decision
            cluster_of[op] = Cluster(op, position, policy.device(op), needs and needs.resolved())
    return Clustering(computation, [], [], cluster_of)


class _Engine:
    def __init__(
        self, computation: Computation, policies: PolicySet, cluster_of: dict[Instruction, Cluster]
    ) -> None:
        self.ops = computation.instructions
        self.policies = policies
        self.cluster_of = cluster_of  # In program order.
        self.position = {op: position for position, op in enumerate(self.ops)}
        # For each cluster, a heap of places where it is used. Users only ever move down, so an
        # entry that is out of date is too low, and is corrected when it comes to the top.
        self.uses: dict[Cluster, list[int]] = {each: [] for each in cluster_of.values()}
        for position, op in enumerate(self.ops):
            own = cluster_of.get(op)
            for operand in op.operands:
                producer = cluster_of.get(operand)
                if producer is not None and producer is not own:
                    self.uses[producer].append(position)
        self.recent_users: dict[Instruction, dict[Hashable, list[Instruction]] | None] = {}
        self.refused: list[Refusal] = []
        self.waiting: dict[Cluster, list[int]] = {}  # Indices into `refused`, as are the next two.
        self.retries: list[int] = []
        self.queued: set[int] = set()
        self.grown: dict[Cluster, None] = {}
        self.objections: dict[tuple[Cluster, int, Cluster, int], str] = {}

    def run(self) -> None:
        cluster_of = self.cluster_of
        for op in cluster_of:
            operands = op.operands
            if len(operands) > 1:
                operands = tuple(sorted(set(operands), key=self.position.__getitem__, reverse=True))
            for operand in operands:
                if operand in cluster_of:
                    self._attempt(operand, op)
            for operand in operands:
                if cluster_of.get(operand) is not cluster_of[op]:
                    self._attempt_siblings(operand, op)
        while self.grown:
            grown, self.grown = self.grown, {}
            for cluster in grown:
                self._wake(cluster)
            self._retry()

    def refusals(self) -> list[Refusal]:
        apart = {}
        for refusal in self.refused:
            if self.cluster_of[refusal.first] is not self.cluster_of[refusal.second]:
                apart[refusal.first, refusal.second] = refusal
        return list(apart.values())

    def _attempt_siblings(self, value: Instruction, op: Instruction) -> None:
        if value not in self.recent_users:
            self.recent_users[value] = {} if self.policies.joins_users_of(value) else None
        by_sort = self.recent_users[value]
        if by_sort is None:
            return
        sort = self.cluster_of[op].device, self.cluster_of[op].kind
        if by_sort and sort not in by_sort:
            self._attempt(next(iter(by_sort.values()))[0], op)  # Only to record the refusal.
        siblings = by_sort.get(sort, [])
        for sibling in siblings:
            self._attempt(sibling, op)
        latest: dict[Cluster, Instruction] = {}
        for user in (op, *siblings):
            latest.setdefault(self.cluster_of[user], user)
        by_sort[sort] = list(latest.values())[: tuning().siblings_tried]

    def _attempt(self, first: Instruction, second: Instruction) -> None:
        reason = self._merge_or_refuse(first, second, len(self.refused))
        if reason is not None:
            self.refused.append(Refusal(first, second, reason))
        elif self.retries:
            self._retry()

    def _wake(self, cluster: Cluster) -> None:
        for number in self.waiting.pop(cluster, ()):
            if number not in self.queued:
                self.queued.add(number)
                heappush(self.retries, number)

    def _retry(self) -> None:
        while self.retries:
            number = heappop(self.retries)
            self.queued.remove(number)
            first, second, _ = self.refused[number]
            reason = self._merge_or_refuse(first, second, number)
            if reason is not None:
                self.refused[number] = Refusal(first, second, reason)

    def _merge_or_refuse(self, first: Instruction, second: Instruction, number: int) -> str | None:
        earlier, later = self.cluster_of[first], self.cluster_of[second]
        if earlier is later:
            return None
        if earlier.device != later.device:
            return f"they run on different devices, {earlier.device} and {later.device}"
        if earlier.kind != later.kind:
            return f"they are different kinds of kernel, {earlier.kind} and {later.kind}"
        if self.position[earlier.last] > self.position[later.last]:
            earlier, later = later, earlier
        blocker = self._user_before(earlier, self.position[later.last])
        if blocker is None:
            reason = self._merge_if_allowed(earlier, later)
            if reason is None:
                return None
        else:
            reason = f"dominance: {blocker.name} needs a result before the merged cluster would run"
            if blocker in self.cluster_of:
                self.waiting.setdefault(self.cluster_of[blocker], []).append(number)
        self.waiting.setdefault(earlier, []).append(number)
        self.waiting.setdefault(later, []).append(number)
        return reason

    def _user_before(self, cluster: Cluster, limit: int) -> Instruction | None:
        """An op that uses the cluster above the limit; for a cluster that does, its last op."""
        uses = self.uses[cluster]
        moved = set()
        blocker = None
        while uses and uses[0] < limit:
            op = self.ops[uses[0]]
            user = self.cluster_of.get(op)
            if user is not cluster:
                if user is None or user.last is op:
                    blocker = op
                    break
                if user not in moved:
                    moved.add(user)
                    heappush(uses, self.position[user.last])
            heappop(uses)
        return blocker

    def _merge_if_allowed(self, earlier: Cluster, later: Cluster) -> str | None:
        # Many edges may join two clusters; the policies are asked once while neither grows.
        state = (earlier, len(earlier.members), later, len(later.members))
        reason = self.objections.get(state)
        if reason is None:
            reason = self.policies.veto(earlier, later)
        if reason is None and later.constraints:
            gained = propagate_into(earlier, _asked_of(earlier, later), self.policies)
            if isinstance(gained, str):
                reason = f"constraint: {gained}"
            else:
                earlier.constraints.update(gained)
        if reason is None:
            self._merge(earlier, later)
        else:
            self.objections[state] = reason
        return reason

    def _merge(self, earlier: Cluster, later: Cluster) -> None:
        larger_first = len(earlier.members) > len(later.members)
        kept, absorbed = (earlier, later) if larger_first else (later, earlier)
        self.policies.merged(kept, absorbed)
        kept.last = later.last
        kept.members.update(absorbed.members)
        for op in absorbed.members:
            self.cluster_of[op] = kept
        if absorbed.constraints:
            kept.constraints.merge(absorbed.constraints)
        uses, fewer = self.uses[kept], self.uses.pop(absorbed)
        if len(uses) < len(fewer):
            uses, fewer = fewer, uses
        for position in fewer:
            heappush(uses, position)
        self.uses[kept] = uses
        if absorbed in self.waiting:
            self._wake(absorbed)
        if kept in self.waiting:
            self.grown[kept] = None


def _asked_of(earlier: Cluster, later: Cluster) -> Constraints:
    """The later cluster's constraints on members of the earlier, found from the shorter side."""
    asked, members = later.constraints, earlier.members
    candidates = asked if len(asked) < len(members) else members
    return Constraints((op, asked[op]) for op in candidates if op in asked and op in members)
