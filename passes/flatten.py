"""Inline every call, take tuples apart, and expand ops until only the core is left."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.ops import CALLS, ELEMENTWISE, IDENTITIES, OPS
from slicewise.hlo.stacks import called_from, stack_of
from slicewise.hlo.types import (
    PRED,
    ArrayType,
    ListType,
    RefType,
    TokenType,
    TupleType,
    Type,
    leaves,
)
from slicewise.passes.expand import expand
from slicewise.passes.flat import is_scalar_arithmetic
from slicewise.passes.graph import Graph, Values
from slicewise.passes.names import Names, leaf_name
from slicewise.passes.tuning import tuning

Tree = Any  # An instruction, None for a token, or a tuple of trees.


def flatten(module: Module, names: Names) -> Module:
    """The program in the flat form, with one parameter and one result for each array."""
    for op in module.instructions():
        if (OPS[op.opcode].internal and op.opcode not in ELEMENTWISE) or op.attrs.get("casts"):
            # The verifier knows too little about these to vouch for their accesses.
            raise UnsupportedError(
                f"not supported: {op.name} ({op.opcode}), which only the compiler may make"
            )
    flattener = _Flattener(names, module.entry)
    entry = flattener.function(module.entry, as_tuple=True)
    number_of = {
        leaf: number
        for number, leaf in enumerate(
            (parameter.attrs["number"], path)
            for parameter in module.entry.parameters
            for path, _ in stored_leaves(parameter.type)
        )
    }
    position_of = {path: k for k, (path, _) in enumerate(stored_leaves(module.entry.root.type))}
    aliases = {
        (position_of[path],): (number_of[leaf], ())
        for path, leaf in module.input_output_alias.items()
        if path in position_of and leaf in number_of
    }
    donors = tuple((number_of[leaf], ()) for leaf in module.buffer_donors if leaf in number_of)
    return Module(module.name, entry, aliases, donors)  # type: ignore[arg-type]


def stored_leaves(type_: Type) -> list[tuple[tuple[int, ...], Type]]:
    """The leaves that have memory, which is all but the tokens."""
    return [(path, leaf) for path, leaf in leaves(type_) if not isinstance(leaf, TokenType)]


def _flat(tree: Tree) -> list[Instruction]:
    if isinstance(tree, tuple):
        return [leaf for part in tree for leaf in _flat(part)]
    return [] if tree is None else [tree]


def _tree(type_: Type, values: Iterator[Instruction]) -> Tree:
    if isinstance(type_, TupleType):
        return tuple(_tree(element, values) for element in type_.elements)
    return None if isinstance(type_, TokenType) else next(values)


class _Flattener:
    def __init__(self, names: Names, entry: Computation) -> None:
        self.graph = Graph(names)
        self.entry = entry
        self.entry_names = {op.name for op in entry.instructions}
        self.variables: dict[tuple[str, ...], Instruction] = {}
        self.scalar_functions: dict[Computation, Computation] = {}

    def function(self, computation: Computation, as_tuple: bool) -> Computation:
        arguments, count = [], 0
        for parameter in computation.parameters:
            self.graph.source, own = parameter, []
            for _, leaf in stored_leaves(parameter.type):
                _refuse_lists(parameter, leaf)
                tag = parameter.attrs["tag"] if isinstance(leaf, RefType) else None
                own.append(self.graph.parameter(leaf, count, tag))
                count += 1
            arguments.append(_tree(parameter.type, iter(own)))
        results = [
            self.graph.add("read-ref", [value], value.array, {})
            if isinstance(value.type, RefType)
            else value
            for value in _flat(self.inline(computation, arguments))
        ]
        return self.graph.finish(computation.name, results, as_tuple or len(results) != 1)

    def inline(self, computation: Computation, arguments: Sequence[Tree]) -> Tree:
        """The graph's source is the op that runs the computation, and lends its call stack."""
        values: dict[Instruction, Tree] = {}
        caller = self.graph.source
        stack = () if computation is self.entry else stack_of(caller.metadata)
        for op in computation.instructions:
            self.graph.source = op
            if stack:
                metadata = called_from(stack, op.metadata)
                self.graph.source = Instruction(op.name, op.opcode, op.type, metadata=metadata)
            if op.opcode == "parameter":
                values[op] = arguments[op.attrs["number"]]
            else:
                values[op] = self._lower(op, [values[operand] for operand in op.operands])
            if computation is self.entry or op.name not in self.entry_names:
                self._name(op, values[op])
        self.graph.source = caller
        return values[computation.root]

    def _name(self, op: Instruction, tree: Tree) -> None:
        if isinstance(tree, Instruction):
            self.graph.name(tree, op.name)
        elif tree:
            for (path, _), leaf in zip(stored_leaves(op.type), _flat(tree), strict=True):
                self.graph.names.became(leaf_name(op.name, path), leaf.name)

    def _lower(self, op: Instruction, operands: list[Tree]) -> Tree:
        if rule := _RULES.get(op.opcode):
            return rule(self, op, operands)
        if op.opcode not in ELEMENTWISE or op.opcode == "bitcast-convert":
            _refuse_lists(op, op.type)
            if (steps := expand(op)) is not None:
                values = dict(zip(op.operands, operands, strict=True))
                for step in steps:
                    values[step] = self._lower(step, [values[each] for each in step.operands])
                return values[steps[-1]]
        return self._core(op, operands)

    def _core(self, op: Instruction, operands: list[Tree]) -> Tree:
        graph, attrs = self.graph, op.attrs
        if notes := OPS[op.opcode].notes:
            attrs = {key: value for key, value in attrs.items() if key not in notes}
        if attrs.get("to_apply") is not None:
            attrs = attrs | {"to_apply": self._scalar_function(attrs["to_apply"])}
        if op.opcode in ("select", "clamp") and op.shape:
            operands = [o if o.shape else graph.broadcast(o, op.shape) for o in operands]
        if not isinstance(op.type, TupleType):
            return graph.add(op.opcode, operands, op.type, attrs)
        flat_type = TupleType(tuple(leaf for _, leaf in stored_leaves(op.type)))
        if op.opcode == "external":
            attrs = attrs | {"result_type": op.type}
        return _tree(
            op.type, iter(graph.elements(graph.add(op.opcode, operands, flat_type, attrs)))
        )

    def _scalar_function(self, computation: Computation) -> Computation:
        if computation not in self.scalar_functions:
            outer, self.graph = self.graph, Graph(self.graph.names)
            self.scalar_functions[computation] = self.function(computation, as_tuple=False)
            self.graph = outer
        return self.scalar_functions[computation]

    def loop(self, op: Instruction, operands: list[Tree]) -> Tree:
        def run(role: str, state: Values) -> list[Instruction]:
            return _flat(self.inline(op.attrs[role], [_tree(op.type, iter(state))]))

        results = self.graph.loop(
            _flat(operands[0]), lambda state: run("condition", state)[0], partial(run, "body")
        )
        return _tree(op.type, iter(results))

    def conditional(self, op: Instruction, operands: list[Tree]) -> Tree:
        def run(computation: Computation, argument: Tree) -> Values:
            return _flat(self.inline(computation, [argument]))

        arms = [partial(run, *pair) for pair in zip(op.called, operands[1:], strict=True)]
        return _tree(op.type, iter(self.graph.branch(operands[0], arms)))

    def barrier(self, op: Instruction, operands: list[Tree]) -> Tree:
        """One for each large array. Computing a small one twice would save no memory."""
        guarded = (
            self.graph.op("opt-barrier", value)
            if isinstance(value.type, ArrayType) and value.type.size > tuning().register_elements
            else value
            for value in _flat(operands[0])
        )
        return _tree(op.type, guarded)

    def variable(self, op: Instruction, _: list[Tree]) -> Tree:
        key = (op.attrs["container"], op.attrs["name"], op.attrs.get("device") or "")
        if key not in self.variables:
            graph = self.graph
            self.variables[key] = graph.append(graph.outermost, "variable", (), op.type, op.attrs)
        return self.variables[key]

    def map(self, op: Instruction, operands: list[Tree]) -> Tree:
        function = self._scalar_function(op.attrs["to_apply"])
        if is_scalar_arithmetic(function):
            return self.graph.apply_to_arrays(function, operands)
        return self._map_in_a_loop(op, operands)

    def _map_in_a_loop(self, op: Instruction, operands: Values) -> Tree:
        graph, size = self.graph, op.array.size
        blank = graph.broadcast(graph.scalar(0, op), [size])
        if size == 0:
            return graph.reshape(blank, op.shape)
        rows = [graph.reshape(operand, [size]) for operand in operands]
        zero, one, end = (graph.constant(np.asarray(n, np.int64)) for n in (0, 1, size))

        def step(state: Values) -> Values:
            at, done = state
            picked = [graph.op("dynamic-slice", row, at, dynamic_slice_sizes=(1,)) for row in rows]
            value = self.inline(op.attrs["to_apply"], [graph.reshape(p, ()) for p in picked])
            done = graph.op("dynamic-update-slice", done, graph.reshape(value, [1]), at)
            return [graph.op("add", at, one), done]

        def more(state: Values) -> Instruction:
            return graph.op("compare", state[0], end, type_=ArrayType(PRED), direction="LT")

        return graph.reshape(graph.loop([zero, blank], more, step)[1], op.shape)


def _refuse_lists(op: Instruction, type_: Type) -> None:
    if any(isinstance(leaf, ListType) for _, leaf in leaves(type_)):
        raise UnsupportedError(f"lists cannot be compiled: {op.name} ({op.opcode}) is a {op.type}")


def _inlined(flattener: _Flattener, op: Instruction, operands: list[Tree]) -> Tree:
    return flattener.inline(op.called[0], operands)


def _first_operand(_: _Flattener, op: Instruction, operands: list[Tree]) -> Tree:
    return operands[0]


_RULES: dict[str, Callable[[_Flattener, Instruction, list[Tree]], Tree]] = {
    "tuple": lambda _, op, operands: tuple(operands),
    "get-tuple-element": lambda _, op, operands: operands[0][op.attrs["index"]],
    "after-all": lambda _, op, operands: None,
    **dict.fromkeys(IDENTITIES, _first_operand),
    "opt-barrier": _Flattener.barrier,
    **dict.fromkeys(CALLS, _inlined),
    "while": _Flattener.loop,
    "conditional": _Flattener.conditional,
    "variable": _Flattener.variable,
    "map": _Flattener.map,
}
