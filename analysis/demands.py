"""What must be known of each argument before a module can be compiled.

Demands flow backwards, for each leaf of a tuple on its own, and through a callee once for each way
in which its results are needed. Whatever reaches the result or an effect needs a shape; what
decides a size needs a value. Shape demands are resolved against static types only at the very end,
since on the way they also mark what is used at all.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from slicewise.analysis.constraints import Constraint, Filter, PolicySet
from slicewise.analysis.forwarding import Forwarding
from slicewise.hlo.effects import has_effects
from slicewise.hlo.errors import ConstraintError, UnsupportedError
from slicewise.hlo.ir import Computation, Instruction, Leaf, Module
from slicewise.hlo.ops import CALLS, IDENTITIES, SHAPE_QUERIES, SHAPED_BY_TYPE, SHAPED_BY_VALUE
from slicewise.hlo.types import ArrayType, Dim, ListType, Path, RefType, Type, leaves

RANK, SHAPE, VALUE = Constraint

FORWARDING = IDENTITIES | {"tuple", "get-tuple-element"}

Demands = dict[Path, Constraint]  # On the leaves of one value.


def open_dims(type_: Type) -> Iterator[Dim]:
    """Each size that the type leaves open. An unknown rank counts as one "?"."""
    for _, leaf in leaves(type_):
        array = leaf.array if isinstance(leaf, RefType) else leaf
        if isinstance(array, ListType):
            yield from open_dims(array.item)
        elif isinstance(array, ArrayType) and not array.is_static:
            dims = ("?",) if array.dims is None else array.dims
            yield from (dim for dim in dims if isinstance(dim, str))


def forwarded_from(op: Instruction, path: Path) -> tuple[Instruction, Path]:
    """The operand, and the leaf of it, that one of the FORWARDING ops has at this path."""
    if op.opcode == "tuple":
        return op.operands[path[0]], path[1:]
    if op.opcode == "get-tuple-element":
        return op.operands[0], (op.attrs["index"], *path)
    return op.operands[0], path


def demands_on_arguments(
    module: Module, policies: PolicySet, filter: Filter | None
) -> dict[Leaf, Constraint]:
    """The constraints on the entry's parameters that their types do not already meet."""
    entry = module.entry
    leaf_types = {
        (number, path): type_
        for number, parameter in enumerate(entry.parameters)
        for path, type_ in leaves(parameter.type)
    }
    givers: dict[Dim, list[Leaf]] = {}
    for leaf, type_ in leaf_types.items():
        for name in open_dims(type_):
            givers.setdefault(name, []).append(leaf)

    analysis = _Analysis(policies, filter, frozenset(givers))
    needs = analysis.needs(entry, _everywhere(entry.root.type, SHAPE))
    found = {
        (number, path): constraint
        for number, demands in enumerate(needs.parameters)
        for path, constraint in demands.items()
    }
    for name in sorted(needs.names & givers.keys(), key=str):
        if all(found.get(leaf, 0) < SHAPE for leaf in givers[name]):
            found[givers[name][0]] = SHAPE

    unmet = {}
    for leaf, constraint in sorted(found.items()):
        type_, label = leaf_types[leaf], entry.parameters[leaf[0]].name
        if constraint.is_met_by(type_) or not isinstance(type_, ArrayType | RefType | ListType):
            continue
        if isinstance(type_, ListType):
            raise UnsupportedError(f"not supported: compiling for the list parameter {label}")
        if constraint is VALUE and isinstance(type_, RefType):
            raise ConstraintError(f"the value of {label} cannot be known: it is a reference")
        unmet[leaf] = constraint
    return unmet


class _Needs(NamedTuple):
    """What a computation needs of its caller."""

    parameters: list[Demands]
    names: set[Dim]


def _everywhere(type_: Type, constraint: Constraint) -> Demands:
    return {path: constraint for path, _ in leaves(type_)}


def _merged(*several: Demands) -> Demands:
    merged: Demands = {}
    for demands in several:
        for path, constraint in demands.items():
            merged[path] = max(constraint, merged.get(path, constraint))
    return merged


class _Analysis:
    def __init__(self, policies: PolicySet, filter: Filter | None, given: frozenset[Dim]) -> None:
        self.policies, self.filter = policies, filter
        self.given = given  # The names of the entry's dimensions.
        self.forwarding = Forwarding()
        self._known: dict[tuple[Computation, frozenset[tuple[Path, Constraint]]], _Needs] = {}

    def needs(self, computation: Computation, results: Demands) -> _Needs:
        key = computation, frozenset(results.items())
        if key not in self._known:
            self._known[key] = _Walk(self, computation).run(results)
        return self._known[key]


class _Walk:
    """One pass over a computation, from its last op to its first."""

    def __init__(self, analysis: _Analysis, computation: Computation) -> None:
        self.analysis, self.computation = analysis, computation
        self.demands: dict[Instruction, Demands] = {}
        self.names: set[Dim] = set()

    def run(self, results: Demands) -> _Needs:
        self._ask(self.computation.root, results)
        first_with: dict[Dim, Instruction] = {}
        for op in self.computation.instructions:
            for name in open_dims(op.type):
                first_with.setdefault(name, op)
        givers: dict[Instruction, list[Dim]] = {}
        for name, op in first_with.items():
            if name not in self.analysis.given:
                givers.setdefault(op, []).append(name)

        for op in reversed(self.computation.instructions):
            if wanted := self.names.intersection(givers.get(op, ())):
                parts = [path for path, leaf in leaves(op.type) if wanted & {*open_dims(leaf)}]
                self._ask(op, dict.fromkeys(parts, SHAPE))
            asked = self.demands.get(op, {})
            if op.opcode != "parameter" and (asked or has_effects(op)):
                self._visit(op, asked)
        return _Needs([self.demands.get(op, {}) for op in self.computation.parameters], self.names)

    def _ask(self, value: Instruction, demands: Demands) -> None:
        known = self.demands.setdefault(value, {})
        for path, constraint in demands.items():
            known[path] = max(constraint, known.get(path, constraint))

    def _enter(self, callee: Computation, results: Demands) -> list[Demands]:
        needs = self.analysis.needs(callee, results)
        self.names |= needs.names
        return needs.parameters

    def _visit(self, op: Instruction, asked: Demands) -> None:
        needed = None
        if op.opcode in FORWARDING:
            for path, constraint in asked.items():
                operand, part = forwarded_from(op, path)
                self._ask(operand, {part: constraint})
            if op.opcode == "add-dependency":
                self._ask(op.operands[1], {(): SHAPE})
        elif op.opcode in CALLS:
            for operand, demands in zip(op.operands, self._enter(op.called[0], asked), strict=True):
                self._ask(operand, demands)
        elif op.opcode == "conditional":
            self._conditional(op, _at_least_shapes(asked))
        elif op.opcode == "while":
            self._while(op, _at_least_shapes(asked))
        else:
            needed = VALUE if VALUE in asked.values() else SHAPE
            if op.opcode in SHAPE_QUERIES:
                self._shape_query(op)
            else:
                self._plain(op, needed)
        self._ask_policies(op, needed)

    def _ask_policies(self, op: Instruction, needed: Constraint | None) -> None:
        policies, filter = self.analysis.policies, self.analysis.filter
        if not policies.policies or (filter is not None and not filter(op)):
            return
        if needed is not None and needed.is_met_by(op.type):
            needed = None
        if decision := policies.decide(op, needed):
            for operand, constraint in decision[1].resolved().items():
                self._ask(operand, _everywhere(operand.type, constraint))

    def _plain(self, op: Instruction, needed: Constraint) -> None:
        place = f"{op.name} ({op.opcode}) in {self.computation.name}"
        if needed is VALUE and has_effects(op):
            raise ConstraintError(
                f"the value of {place} is needed to compile, but exists only when the program runs"
            )
        if op.opcode in ("external", "variable") and "?" in open_dims(op.type):
            raise ConstraintError(
                f"the shape of {place} is needed to compile, but nothing decides {op.type}"
            )
        if op.opcode in SHAPED_BY_TYPE:
            self.names.update(name for name in open_dims(op.type) if name != "?")
        for operand in op.operands:
            self._ask(operand, _everywhere(operand.type, needed))
        if op.opcode in SHAPED_BY_VALUE:
            self._ask(op.operands[-1], {(): VALUE})
        for callee in op.called:
            self._enter(callee, _everywhere(callee.root.type, SHAPE))

    def _shape_query(self, op: Instruction) -> None:
        (operand,) = op.operands
        if declared_answer(op) is not None:
            return
        if op.opcode == "get-dimension-size" and operand.opcode == "shape-of":
            self._ask(operand.operands[0], {(): RANK})
        else:
            self._ask(operand, {(): SHAPE})

    def _conditional(self, op: Instruction, asked: Demands) -> None:
        self._ask(op.operands[0], {(): max(asked.values(), default=SHAPE)})
        for branch, operand in zip(op.called, op.operands[1:], strict=True):
            self._ask(operand, self._enter(branch, asked)[0])

    def _while(self, op: Instruction, asked: Demands) -> None:
        unchanged = self.analysis.forwarding.unchanged(op)
        counted = any(each is VALUE and path not in unchanged for path, each in asked.items())
        (tested,) = self._enter(op.attrs["condition"], {(): VALUE if counted else SHAPE})
        state, before = _at_least_shapes(_merged(asked, tested)), None
        while state != before:
            (read,) = self._enter(op.attrs["body"], state)
            state, before = _at_least_shapes(_merged(state, read)), state
        self._ask(op.operands[0], state)


def _at_least_shapes(demands: Demands) -> Demands:
    """Where control flow joins, the paths must agree on more than a rank."""
    return {path: max(constraint, SHAPE) for path, constraint in demands.items()}


def declared_answer(query: Instruction) -> int | tuple[int, ...] | None:
    """What a shape query gives, if its operand's declared type tells."""
    return answer(query, query.operands[0].array.dims)


def answer(query: Instruction, dims: tuple[Dim, ...] | None) -> int | tuple[int, ...] | None:
    """What a shape query gives for these dimensions, unless those that it reads are open."""
    if dims is None:
        return None
    if query.opcode == "shape-of":
        sizes = tuple(dim for dim in dims if isinstance(dim, int))
        return sizes if len(sizes) == len(dims) else None
    (axis,) = query.attrs["dimensions"]
    size = dims[axis] if axis < len(dims) else None
    return size if isinstance(size, int) else None
