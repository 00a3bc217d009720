"""Replays a flat module into a simplifying graph, and simplifies its loops and branches."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.hlo.types import PRED, ArrayType
from slicewise.passes.costs import arithmetic_cost
from slicewise.passes.flat import CONTROL_FLOW, STRUCTURE, inputs, outputs, passed, result_arrays
from slicewise.passes.forms import form_of
from slicewise.passes.graph import Graph, Values
from slicewise.passes.liveness import Liveness
from slicewise.passes.names import Names
from slicewise.passes.overwritten_state import overwritten_slots
from slicewise.passes.simplify.literals import integer_of, uniform_value
from slicewise.passes.simplify.values import SimplifyingGraph
from slicewise.passes.trip_counts import trip_count
from slicewise.passes.tuning import tuning

Known = Sequence[Instruction | None]  # None for a value that is dead.


class Replay:
    def __init__(
        self, module: Module, names: Names, unroll: bool, graph: Graph | None = None
    ) -> None:
        self.module, self.names, self.unroll = module, names, unroll
        self.graph = graph or SimplifyingGraph(names)
        self.liveness = Liveness(module)
        self.inside_scalar_function = False
        self.lanes = 1  # Of the tile that is being replayed, where one member's size counts.
        self.scalar_functions: dict[Hashable, Computation] = {}

    def run(self) -> Module:
        return replace(self.module, entry=self._function(self.module.entry))

    def _function(self, computation: Computation) -> Computation:
        graph, arguments = self.graph, []
        for parameter in computation.parameters:
            graph.source = parameter
            number, tag = parameter.attrs["number"], parameter.attrs["tag"]
            arguments.append(graph.parameter(parameter.type, number, tag))
        results = self._results(computation, arguments, range(len(outputs(computation))))
        return graph.finish(computation.name, results, computation.root.opcode == "tuple")

    def _results(self, computation: Computation, arguments: Known, wanted: Sequence[int]) -> Values:
        graph, owner_of_region = self.graph, self.graph.source
        values: dict[Instruction, Instruction] = {}
        for old, new in zip(inputs(computation), arguments, strict=True):
            if new is not None:
                values[old] = new
                graph.name(new, old.name)
        results: dict[Instruction, Known] = {}
        for op in computation.instructions:
            if op in values or op not in self.liveness.live:
                continue
            graph.source = op
            if op.opcode in CONTROL_FLOW:
                given = [values.get(value) for value in passed(op)]
                if op.opcode == "while":
                    results[op] = self._loop(op, given)
                else:
                    results[op] = self._branch(op, values[op.operands[0]], given)
            elif op.opcode == "get-tuple-element" and op.operands[0].opcode in CONTROL_FLOW:
                owner, position = op.operands[0], op.attrs["index"]
                source = self.liveness.forwarded(owner)[position]
                value = (
                    results[owner][position] if source is None else values[passed(owner)[source]]
                )
                assert value is not None
                values[op] = value
                graph.name(value, op.name)
            else:
                attrs = op.attrs
                if attrs.get("to_apply") is not None:
                    attrs = attrs | {"to_apply": self._scalar_function(attrs["to_apply"])}
                values[op] = graph.add(op.opcode, [values[o] for o in op.operands], op.type, attrs)
                graph.name(values[op], op.name)
        graph.source, every = owner_of_region, outputs(computation)
        return [values[every[position]] for position in wanted]

    def _scalar_function(self, function: Computation) -> Computation:
        """Equal reducers become one, so that equal reductions can be shared."""
        if function not in self.scalar_functions:
            replay = Replay(Module(function.name, function), self.names, unroll=True)
            replay.inside_scalar_function = True
            simple = replay.run().entry
            shared = self.scalar_functions.setdefault(form_of(simple), simple)
            self.scalar_functions[function] = shared
        return self.scalar_functions[function]

    def _live_results(self, op: Instruction) -> list[int]:
        count = len(self.liveness.forwarded(op))
        return [k for k in range(count) if (op, k) in self.liveness.live_results]

    def _loop(self, op: Instruction, given: Known) -> Known:
        changing = self._live_results(op)

        def with_state(state: Values) -> Known:
            known = list(given)
            for position, value in zip(changing, state, strict=True):
                known[position] = value
            return known

        def step(state: Values) -> Values:
            return self._results(op.attrs["body"], with_state(state), changing)

        def test(state: Values) -> Instruction:
            return self._results(op.attrs["condition"], with_state(state), [0])[0]

        def initial(slot: int) -> int | None:
            value = given[slot]
            return integer_of(value) if value and isinstance(value.type, ArrayType) else None

        state: Values = [value for k in changing if (value := given[k])]
        trips = trip_count(op, initial)
        if "lanes" in op.attrs:
            notes = {key: each for key, each in op.attrs.items() if key in ("lanes", "tasks")}
            around, self.lanes = self.lanes, op.attrs["lanes"]
            state = self.graph.loop(state, test, step, trips, notes)
            self.lanes = around
            return with_state(state)
        if trips is not None and self._is_worth_unrolling(op, trips):
            for _ in range(trips):
                state = step(state)
            return with_state(state)
        if self.inside_scalar_function:
            raise UnsupportedError(f"{op.name}: a while loop in a reducer or comparator")
        if trips and self.unroll:
            unread = set(overwritten_slots(op, trips, initial))
            pairs = zip(changing, state, strict=True)
            state = [self.graph.blank(value) if k in unread else value for k, value in pairs]
        return with_state(self.graph.loop(state, test, step, trips))

    def _is_worth_unrolling(self, loop: Instruction, trips: int) -> bool:
        """Constant indices let small state stay in registers."""
        if self.liveness.effectful.intersection(loop.attrs["condition"].instructions):
            return False
        work = [op for op in loop.attrs["body"].instructions if op.opcode not in STRUCTURE]
        if trips <= 1 or self.inside_scalar_function:
            return trips * len(work) <= 100 * tuning().unrolled_loop_ops
        if not self.graph.is_in_a_loop:
            return False  # Code that runs once does not repay the time to compile it.
        if not self.unroll or any(
            op.opcode in CONTROL_FLOW or not self._is_small(op) for op in work
        ):
            return False
        return (
            trips * sum(op.opcode not in ("constant", "reshape") for op in work)
            <= tuning().unrolled_loop_ops
        )

    def _branch(self, op: Instruction, selector: Instruction, given: Known) -> Known:
        wanted = self._live_results(op)
        arms = [partial(self._results, arm, given, wanted) for arm in op.called]
        if (known := uniform_value(selector)) is not None:
            choice = 1 - int(known) if selector.array.element is PRED else int(known)
            results = arms[choice if 0 <= choice < len(arms) else -1]()
        elif self.inside_scalar_function or self._is_worth_speculating(op, wanted):
            results = self._selected(selector, [arm() for arm in arms])
        else:
            results = self.graph.branch(selector, arms)
        found = dict(zip(wanted, results, strict=True))
        return [found.get(position) for position in range(len(self.liveness.forwarded(op)))]

    def _is_worth_speculating(self, op: Instruction, wanted: Sequence[int]) -> bool:
        if op in self.liveness.effectful:
            return False
        results = [outputs(op.called[0])[position].type for position in wanted]
        if not all(
            isinstance(t, ArrayType) and t.size <= tuning().unrolled_loop_elements for t in results
        ):
            return False
        work = [
            each for arm in op.called for each in arm.instructions if each.opcode not in STRUCTURE
        ]
        plain = ("constant", "broadcast", "reshape", "slice", "concatenate")
        if not all(
            self._is_small(w) and (w.opcode in ELEMENTWISE or w.opcode in plain) for w in work
        ):
            return False
        return (
            sum(arithmetic_cost(each) * each.array.size for each in work)
            <= tuning().speculated_cost
        )

    def _selected(self, selector: Instruction, arms: Sequence[Values]) -> Values:
        graph, results = self.graph, arms[-1]
        for number in reversed(range(len(arms) - 1)):
            taken = selector
            if selector.array.element is not PRED:
                taken = graph.op(
                    "compare", selector, graph.scalar(number, selector), direction="EQ"
                )
            results = [
                graph.op("select", graph.broadcast(taken, value.shape), value, other)
                for value, other in zip(arms[number], results, strict=True)
            ]
        return results

    def _is_small(self, op: Instruction) -> bool:
        most = tuning().unrolled_loop_elements
        return all(array.size <= most * self.lanes for array in result_arrays(op))
