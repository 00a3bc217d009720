"""What must be known of a value before an op can be compiled, and the policies that say so."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from heapq import heapify, heappop, heappush

from slicewise.hlo.errors import ArgumentError, ConstraintError
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import ArrayType, ListType, RefType, TupleType, Type

Filter = Callable[[Instruction], bool]


class Constraint(IntEnum):
    """Each implies those before it, so `max` merges two."""

    RANK = 1
    SHAPE = 2
    VALUE = 3

    @classmethod
    def of(cls, constraint: Constraint | str) -> Constraint:
        if isinstance(constraint, Constraint):
            return constraint
        for each in cls:
            if constraint == str(each):
                return each
        raise ArgumentError(f"unknown constraint {constraint!r}: expected rank, shape or value")

    def is_met_by(self, type_: Type) -> bool:
        """Whether the type alone tells this much. It never tells a value."""
        if self is Constraint.VALUE:
            return False
        if isinstance(type_, ArrayType):
            return type_.is_static if self is Constraint.SHAPE else type_.dims is not None
        if isinstance(type_, TupleType):
            return all(map(self.is_met_by, type_.elements))
        if isinstance(type_, RefType):
            return self.is_met_by(type_.array)
        return self.is_met_by(type_.item) if isinstance(type_, ListType) else True

    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class Constraints(dict[Instruction, Constraint]):
    """The strongest constraint asked of each value."""

    __slots__ = ()

    def insert(self, value: Instruction, constraint: Constraint | str) -> bool:
        """Ask for at least this much. Returns whether that is more than before."""
        constraint = Constraint.of(constraint)
        if self.get(value, 0) >= constraint:
            return False
        self[value] = constraint
        return True

    def merge(self, other: Mapping[Instruction, Constraint]) -> None:
        for value, constraint in other.items():
            self.insert(value, constraint)

    def resolved(self) -> Constraints:
        """Those that the values' types do not already meet."""
        return Constraints(
            (value, each) for value, each in self.items() if not each.is_met_by(value.type)
        )


class Cluster:
    """Ops that become one op, at the place of the last. Only the engine changes a cluster."""

    __slots__ = ("constraints", "device", "kind", "last", "members")

    def __init__(
        self, op: Instruction, position: int, device: str | None, constraints: Constraints
    ) -> None:
        self.members = {op: position}  # With their positions in the computation.
        self.last = op
        self.device = device  # Where the user placed it.
        self.kind: str | None = None  # What sort of kernel it becomes.
        self.constraints = constraints  # On members and on inputs.

    @property
    def operations(self) -> list[Instruction]:
        """The members in program order. Sorts them, so `members` is the cheaper one to ask."""
        return sorted(self.members, key=self.members.__getitem__)

    @property
    def inputs(self) -> list[Instruction]:
        """The distinct values that members take from outside, in the order of first use."""
        used = dict.fromkeys(operand for op in self.operations for operand in op.operands)
        return [value for value in used if value not in self.members]

    def __repr__(self) -> str:
        names = ", ".join(op.name for op in self.operations)
        return f"{{{names}}}" + (f"@{self.device}" if self.device is not None else "")


class Policy:
    """Decides which ops may be clustered, at what price in constraints, and with which others."""

    def match(self, op: Instruction, results: Constraints) -> Constraints | None:
        """What must be known of the operands to give what `results` asks of `op`; None refuses."""
        return None

    def veto(self, earlier: Cluster, later: Cluster) -> str | None:
        """A reason to keep two clusters apart. Asked again once either has grown."""
        return None

    def device(self, op: Instruction) -> str | None:
        """Where an accepted op runs. All members of a cluster run in one place."""
        return op.attrs.get("device")

    def joins_users_of(self, value: Instruction) -> bool:
        """Whether two clusters may merge merely because both use this value."""
        return value.opcode == "parameter"

    def merged(self, kept: Cluster, absorbed: Cluster) -> None:
        """Called just before the members of `absorbed`, the smaller one, move into `kept`."""


class PolicySet(Policy):
    """The first policy that accepts an op decides about it, and any policy may veto a merge."""

    def __init__(self, policies: Policy | Iterable[Policy] = ()) -> None:
        self.policies: list[Policy] = []
        for policy in policies if isinstance(policies, Iterable) else [policies]:
            if not isinstance(policy, Policy):
                raise ArgumentError(
                    f"each of the policies must be an instance of Policy, not {policy!r}"
                )
            self.policies += policy.policies if type(policy) is PolicySet else [policy]

    def decide(
        self, op: Instruction, needed: Constraint | None
    ) -> tuple[Policy, Constraints] | None:
        """The policy that accepts the op when this is needed of it, and what it needs in turn."""
        for policy in self.policies:
            operands = policy.match(op, Constraints({op: needed}) if needed else Constraints())
            if operands is not None:
                return policy, _checked(policy, op, operands)
        return None

    def match(self, op: Instruction, results: Constraints) -> Constraints | None:
        decision = self.decide(op, results.get(op))
        return decision[1] if decision else None

    def veto(self, earlier: Cluster, later: Cluster) -> str | None:
        for policy in self.policies:
            reason = policy.veto(earlier, later)
            if reason is not None:
                return reason
        return None

    def device(self, op: Instruction) -> str | None:
        decision = self.decide(op, None)
        return decision[0].device(op) if decision else super().device(op)

    def joins_users_of(self, value: Instruction) -> bool:
        return any(policy.joins_users_of(value) for policy in self.policies)

    def merged(self, kept: Cluster, absorbed: Cluster) -> None:
        for policy in self.policies:
            policy.merged(kept, absorbed)


Policies = Policy | Iterable[Policy]


def _checked(policy: Policy, op: Instruction, answer: Constraints) -> Constraints:
    """A copy of a policy's answer, which the policy is free to reuse."""
    if not isinstance(answer, dict):
        raise ArgumentError(
            f"{type(policy).__name__}.match returned {answer!r} for {op.name}: "
            "expected Constraints or None"
        )
    checked = Constraints()
    if answer:
        operands = set(op.operands)
        for value, constraint in answer.items():
            if value not in operands:
                raise ArgumentError(
                    f"{type(policy).__name__}.match constrained {value!r}, "
                    f"which is not an operand of {op.name}"
                )
            checked.insert(value, constraint)
    return checked


def unmet(op: Instruction, constraint: Constraint) -> str:
    return f"no policy can provide the {constraint} of {op.name} ({op.opcode})"


def propagate(
    computation: Computation,
    policies: Policies,
    constraints: Mapping[Instruction, Constraint] | None = None,
    *,
    filter: Filter | None = None,
    resolve: bool = True,
) -> Constraints:
    """The given constraints, and all that the policies derive, from the last op to the first.

    They stop at ops that `filter` rejects. With `resolve`, derived constraints that a type already
    meets are dropped. Raises ConstraintError if something is asked of an op that all refuse.
    """
    policy_set = PolicySet(policies)
    found = Constraints()
    found.merge(constraints or {})
    for op in reversed(computation.instructions):
        if op.opcode == "parameter" or (filter is not None and not filter(op)):
            continue
        decision = policy_set.decide(op, found.get(op))
        if decision is not None:
            found.merge(decision[1].resolved() if resolve else decision[1])
        elif op in found:
            raise ConstraintError(f"{unmet(op, found[op])} in {computation.name}")
    return found


def propagate_into(cluster: Cluster, asked: Constraints, policies: PolicySet) -> Constraints | str:
    """What the cluster's constraints would gain if its members had to meet `asked`, or why not.

    Changes nothing, and visits only the members of which more is asked than before.
    """
    members, known = cluster.members, cluster.constraints
    gained = Constraints((op, each) for op, each in asked.items() if each > known.get(op, 0))
    pending = [(-members[op], op) for op in gained]
    heapify(pending)  # Users come first, so each op is visited once.
    while pending:
        _, op = heappop(pending)
        decision = policies.decide(op, gained[op])
        if decision is None:
            return unmet(op, gained[op])
        for value, constraint in decision[1].resolved().items():
            if constraint > known.get(value, 0):
                if value in members and value not in gained:
                    heappush(pending, (-members[value], value))
                gained.insert(value, constraint)
    return gained


def result_constraints(
    computation: Computation, results: Sequence[Constraint | str | None]
) -> Constraints:
    """Constraints on a function's body, from one entry for each of its results."""
    root = computation.root
    count = len(root.type.elements) if isinstance(root.type, TupleType) else 1
    if len(results) != count:
        raise ArgumentError(f"{computation.name} has {count} results, not {len(results)}")
    constraints = Constraints()
    for position, constraint in enumerate(results):
        if constraint is not None:
            constraints.insert(
                root.operands[position] if root.opcode == "tuple" else root, constraint
            )
    return constraints


def remarks(computation: Computation, constraints: Mapping[Instruction, Constraint]) -> list[str]:
    """A line for each constrained input, then one for each use of a constrained value."""
    lines = [
        f"{computation.name}: input #{number} constrained to: {constraints[parameter]}"
        for number, parameter in enumerate(computation.parameters)
        if parameter in constraints
    ]
    for op in computation.instructions:
        for position, operand in enumerate(op.operands):
            if operand in constraints:
                lines.append(
                    f"{op.name}: operand #{position} constrained to: {constraints[operand]}"
                )
    return lines
