"""The points-to solver behind resource aliasing, side effects and the alias database.

Every mutable leaf of every value has a node, and each op states which nodes include which. The
least solution is sound because every way in which a reference can travel is such an inclusion: a
loop's state includes both its initial value (so zero trips count) and what the body yields, and a
branch's result includes every arm's. Tuples, copies and views reuse their operand's nodes.

A computation with one call site is walked there, on the caller's own nodes. One with several is
walked once: its parameters include the arguments of all sites, while each site gets a summary of
its results and accesses with that site's arguments put in.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from slicewise.analysis.cells import (
    NO_CELLS,
    REFERENCES,
    Cells,
    Value,
    split_value,
    value_name,
    value_type,
    variable_key,
)
from slicewise.analysis.external_flow import external_result
from slicewise.analysis.flow import (
    Closure,
    Node,
    Tree,
    blank_tree,
    build_tree,
    following,
    include,
    joined,
    map_tree,
    nodes_of,
)
from slicewise.analysis.heap import Heap
from slicewise.hlo.custom_calls import is_annotation
from slicewise.hlo.effects import (
    DRAWS,
    EFFECTFUL_OPCODES,
    effects_of,
    has_effects,
    host_op_of,
    is_mutable_type,
)
from slicewise.hlo.errors import ArgumentError, ParseError
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.ops import CALLS, IDENTITIES
from slicewise.hlo.types import ListType, Path, RefType, Type


class _Summary(NamedTuple):
    """A shared computation: its result, reads and writes in terms of its parameters."""

    parameters: Tree
    outputs: Tree
    sources: dict[Node, tuple[list[Node], list[Node]]]  # Output -> parameters, and all the rest.


class PointsTo:
    def __init__(
        self,
        module: Module,
        parameters_may_overlap: bool,
        *,
        frozen: bool = False,
        descend_calls: bool = True,
        precise_tuples: bool = True,
    ) -> None:
        if not isinstance(module, Module):
            raise ArgumentError(f"expected a Module, as from parse, not a {type(module).__name__}")
        self.module = module
        self.parameters_may_overlap = parameters_may_overlap
        self.frozen = frozen
        self.descend_calls = descend_calls
        self.precise_tuples = precise_tuples
        self.heap = Heap()
        self.trees: dict[Instruction, Tree] = {}  # Only the values with a mutable part.
        self.reads: dict[Instruction, Node] = {}  # Nested bodies included, as for `writes`.
        self.writes: dict[Instruction, Node] = {}
        self.computations = [module.entry]  # Callers first. Kernels are not among them.
        self.callers: dict[Computation, list[Instruction]] = {module.entry: []}
        self._bodies: dict[Instruction, list[Computation]] = {}
        self._summaries: dict[Computation, _Summary] = {}
        self._find_call_sites()
        self._walk(module.entry, self._entry_arguments())
        self.heap.solve()

    def tree(self, value: Value) -> Tree:
        instruction, path = split_value(value)
        tree = self.trees.get(instruction)
        if tree is None and is_mutable_type(instruction.type):
            raise ArgumentError(f"{value_name(value)} is not a value of the analysed module")
        if path:
            value_type(value)  # Refuses a path that leads nowhere.
            for index in path:
                tree = tree[index] if isinstance(tree, tuple) else None
        return tree

    def cells(self, value: Value) -> Cells:
        """The compact set of cells that any leaf of the value may name."""
        return self.heap.closure.of(self.tree(value))

    def touched(self, op: Instruction) -> tuple[Cells, Cells]:
        """The compact sets that the op may read and write."""
        closure, reads, writes = self.heap.closure, self.reads.get(op), self.writes.get(op)
        return closure[reads] if reads else NO_CELLS, closure[writes] if writes else NO_CELLS

    def has_accesses(self, op: Instruction) -> bool:
        return op in self.reads or op in self.writes

    def charge(self, op: Instruction, reads: Tree, writes: Tree) -> None:
        """Add to what the op may read and write."""
        for accessed, node in ((self.reads, reads), (self.writes, writes)):
            if isinstance(node, Node):
                accessed[op] = Node([accessed[op], node]) if op in accessed else node

    def visit(self, op: Instruction) -> None:
        """State what the op yields and accesses. Its operands have been visited."""
        rule = PointsTo._identity if is_annotation(op) else _RULES.get(op.opcode)
        if rule is not None:
            tree = rule(self, op)
            if tree is not None:
                self.trees[op] = tree
        elif op in self._bodies:  # A reducer, comparator or the like: it is given only scalars.
            for body in self._bodies[op]:
                self._run(op, body, ())
        if op.opcode in EFFECTFUL_OPCODES:
            self._record_effects(op)

    def _find_call_sites(self) -> None:
        for computation in self.computations:
            for op in computation.instructions:
                if op.attrs and op.opcode not in _WITHOUT_BODIES and (bodies := op.called):
                    self._bodies[op] = bodies
                    for body in bodies:
                        if body not in self.callers:
                            self.callers[body] = []
                            self.computations.append(body)
                        self.callers[body].append(op)

    def _entry_arguments(self) -> list[Tree]:
        parameters = self.module.entry.parameters
        references = [each for each in parameters if isinstance(each.type, RefType)]
        tagged = Counter(each.attrs.get("tag") is not None for each in references)
        if len(tagged) == 2:
            untagged = next(each for each in references if each.attrs.get("tag") is None)
            raise ParseError(
                f"parameter {untagged.name} has no tag: tag all reference parameters or none"
            )
        return [self._entry_argument(each) for each in parameters]

    def _entry_argument(self, parameter: Instruction) -> Tree:
        def leaf(type_: Type, path: Path) -> Node:
            tag = parameter.attrs.get("tag")
            key = tag if tag is not None and isinstance(type_, RefType) else (parameter, path)
            overlaps = self.parameters_may_overlap
            return self.heap.named(key, "parameter", parameter, type_, path, overlaps=overlaps)

        return build_tree(parameter.type, leaf)

    def _walk(self, computation: Computation, arguments: Sequence[Tree]) -> tuple[Tree, Tree, Tree]:
        """The computation's result, all that it reads, and all that it writes."""
        trees, bodies = self.trees, self._bodies
        for op in computation.instructions:
            if op.opcode == "parameter":
                if arguments and (tree := arguments[op.attrs["number"]]) is not None:
                    trees[op] = tree
            elif op.opcode in _RELEVANT or op in bodies:
                self.visit(op)
        reads, writes = (
            joined(list(filter(None, map(accessed.get, computation.instructions))))
            for accessed in (self.reads, self.writes)
        )
        return trees.get(computation.root), reads, writes

    def _run(self, op: Instruction, body: Computation, arguments: Sequence[Tree]) -> Tree:
        """Charge one call of `body` to `op`, and give its result."""
        analyse = self._walk if len(self.callers[body]) == 1 else self._instantiate
        result, reads, writes = analyse(body, arguments)
        self.charge(op, reads, writes)
        return result

    def _instantiate(self, body: Computation, arguments: Sequence[Tree]) -> tuple[Tree, Tree, Tree]:
        summary = self._summaries.get(body) or self._summarize(body)
        formals, actuals = nodes_of(summary.parameters), nodes_of(tuple(arguments))
        actual_of = dict(zip(formals, actuals, strict=True))
        for formal, actual in actual_of.items():
            formal.inputs.append(actual)

        def at_this_site(output: Node) -> Node:
            parameters, others = summary.sources[output]
            inputs = [actual_of[each] for each in parameters] + others
            return inputs[0] if len(inputs) == 1 else Node(inputs)

        outputs = map_tree(at_this_site, summary.outputs)
        assert isinstance(outputs, tuple)
        return outputs[0], outputs[1], outputs[2]

    def _summarize(self, body: Computation) -> _Summary:
        parameters = tuple(blank_tree(each.type, opaque=True) for each in body.parameters)
        outputs = self._walk(body, parameters)
        formals = set(nodes_of(parameters))
        closure = Closure(stop_at_opaque=True)
        sources = {}
        for output in nodes_of(outputs):
            others = list(closure[output] - formals)
            if len(others) > 1:
                others = [Node(others, opaque=True)]
            sources[output] = list(closure[output] & formals), others
        self._summaries[body] = _Summary(parameters, outputs, sources)
        return self._summaries[body]

    def _record_effects(self, op: Instruction) -> None:
        effects = effects_of(op)
        reads = [self._node(op.operands[k]) for k in effects.reads]
        writes = [self._node(op.operands[k]) for k in effects.writes]
        for position in effects.reads_items:
            container = op.operands[position]
            assert isinstance(container.type, ListType)
            items = self.heap.load_deeply(self._node(container), container.type)
            reads += items
            if position in effects.writes_items:
                writes += items
        if effects.ordered:
            writes.append(self.heap.world)
        if effects.barrier:
            reads.append(self.heap.anything())
            writes.append(self.heap.anything())
        self.charge(op, joined(reads), joined(writes))

    def _node(self, operand: Instruction) -> Node:
        node = self.trees[operand]
        assert isinstance(node, Node)
        return node

    def _operands(self, op: Instruction) -> tuple[Tree, ...]:
        return tuple(map(self.trees.get, op.operands))

    # One rule for each op that can yield a reference or a list.

    def _identity(self, op: Instruction) -> Tree:
        return self.trees.get(op.operands[0])

    def _tuple(self, op: Instruction) -> Tree:
        parts = self._operands(op)
        if not any(parts):
            return None
        if self.precise_tuples:
            return parts
        self.heap.escape(parts, op.type)
        return self.heap.unknown(op.type)

    def _element(self, op: Instruction) -> Tree:
        tree = self.trees.get(op.operands[0])
        return tree[op.attrs["index"]] if isinstance(tree, tuple) else None

    def _fresh(self, op: Instruction) -> Tree:
        return self.heap.fresh(op, op.type)

    def _variable(self, op: Instruction) -> Tree:
        exposed = not self.frozen
        overlaps = exposed and self.parameters_may_overlap
        key = variable_key(op)
        return self.heap.named(key, "variable", op, REFERENCES, exposed=exposed, overlaps=overlaps)

    def _draw(self, op: Instruction) -> Tree:
        """A draw advances the random stream, which the program can also name as a variable."""
        stream = self._variable(op)
        self.charge(op, stream, stream)
        return None

    def _new_list(self, op: Instruction) -> Tree:
        assert isinstance(op.type, ListType)
        container = self.heap.fresh(op, op.type)
        for item in self._operands(op):
            self.heap.store(container, op.type, item)
        return container

    def _append(self, op: Instruction) -> Tree:
        container, item = op.operands
        assert isinstance(container.type, ListType)
        self.heap.store(self._node(container), container.type, self.trees.get(item))
        return self._node(container) if isinstance(op.type, ListType) else None

    def _get(self, op: Instruction) -> Tree:
        container = op.operands[0]
        assert isinstance(container.type, ListType)
        return self.heap.load(self._node(container), container.type)

    def _while(self, op: Instruction) -> Tree:
        state = following(self._identity(op))
        self._run(op, op.attrs["condition"], (state,))
        include(state, self._run(op, op.attrs["body"], (state,)))
        return state

    def _conditional(self, op: Instruction) -> Tree:
        arms = zip(op.attrs["branch_computations"], self._operands(op)[1:], strict=True)
        first, *others = [self._run(op, arm, (argument,)) for arm, argument in arms]
        if all(other == first for other in others):
            return first
        result = following(first)
        for other in others:
            include(result, other)
        return result

    def _call(self, op: Instruction) -> Tree:
        (body,) = self._bodies[op]
        arguments = self._operands(op)
        if self.descend_calls or op.opcode == "fusion":
            return self._run(op, body, arguments)
        # The callee and the caller each see the other as an op without a signature.
        for operand, argument in zip(op.operands, arguments, strict=True):
            self.heap.escape(argument, operand.type)
        unknowns = [self.heap.unknown(operand.type) for operand in op.operands]
        self.heap.escape(self._run(op, body, unknowns), op.type)
        if any(arguments) or has_effects(op):
            self.charge(op, self.heap.anything(), Node([self.heap.anything(), self.heap.world]))
        return self.heap.unknown(op.type)

    def _external(self, op: Instruction) -> Tree:
        return external_result(self.heap, op, self._operands(op), op)

    def _launch(self, op: Instruction) -> Tree:
        host_op = host_op_of(op)
        if host_op is None or host_op.opcode != "external":
            return None
        return tuple(nodes_of(external_result(self.heap, host_op, self._operands(op), op))) or None


_RULES: dict[str, Callable[[PointsTo, Instruction], Tree]] = {
    **dict.fromkeys(IDENTITIES, PointsTo._identity),
    "view-ref": PointsTo._identity,
    "tuple": PointsTo._tuple,
    "get-tuple-element": PointsTo._element,
    "new-ref": PointsTo._fresh,
    "allocate": PointsTo._fresh,
    "variable": PointsTo._variable,
    **dict.fromkeys(DRAWS, PointsTo._draw),
    "new-list": PointsTo._new_list,
    "list-append": PointsTo._append,
    "list-get": PointsTo._get,
    "while": PointsTo._while,
    "conditional": PointsTo._conditional,
    **dict.fromkeys(CALLS, PointsTo._call),
    "external": PointsTo._external,
    "launch": PointsTo._launch,
}
_RELEVANT = EFFECTFUL_OPCODES | set(_RULES)

# A launch's kernel is summed up by its `reads` and `writes`. The rest are only here for speed.
_WITHOUT_BODIES = frozenset(
    ("launch", "parameter", "constant", "get-tuple-element", "broadcast", "allocate", "view-ref")
)
