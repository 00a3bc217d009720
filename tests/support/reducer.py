"""Shrinks a generated program for as long as it keeps failing.

Every step keeps the arithmetic exact: it drops an output, returns an earlier value, turns a value
into an input or into zeros, or skips an op that could only have made numbers larger.
"""

import contextlib
from dataclasses import dataclass, field, replace

import numpy as np
from support.programs import GeneratedProgram

from slicewise.hlo.interpreter import interpret
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.ops import OPS, make
from slicewise.hlo.types import ArrayType, TupleType

_SKIPPABLE = {
    "add",
    "subtract",
    "xor",
    "reverse",
    "pad",
    "dynamic-update-slice",
    "scatter",
    "while",
}


class _EndlessError(Exception):
    """Skipping an op took away a loop's increment."""


@dataclass(frozen=True)
class _Cut:
    """What is left of the original program."""

    outputs: tuple
    inputs: frozenset = field(default_factory=frozenset)
    skipped: frozenset = field(default_factory=frozenset)
    zeroed: frozenset = field(default_factory=frozenset)


def _leaves(instruction):
    if instruction.opcode != "tuple":
        return [instruction]
    return [leaf for operand in instruction.operands for leaf in _leaves(operand)]


def _needed(computation, roots, cut):
    needed = set(roots)
    for instruction in reversed(computation.instructions):
        if instruction in needed and instruction not in cut.inputs | cut.zeroed:
            needed.update(instruction.operands[: 1 if instruction in cut.skipped else None])
    return [instruction for instruction in computation.instructions if instruction in needed]


class _Reducer:
    def __init__(self, program):
        self.module, self.values, self.steps = program.module, {}, 0
        interpret(self.module, *program.args, observer=self._record)
        self.bodies = {
            callee: None
            for x in self.module.instructions()
            if not OPS[x.opcode].on_scalars
            for callee in x.called
        }
        self.outputs = _leaves(self.module.entry.root)
        self.sums = {self.outputs[position]: exact for position, exact in program.sums.items()}
        exact_outputs = [self.outputs[position] for position in program.exact]
        self.exact = _needed(self.module.entry, exact_outputs, _Cut(()))

    def _record(self, instruction, value):
        self.values[instruction] = value
        self.steps += 1

    def candidates(self, cut):
        """Edits, each a change to one field of the cut, the boldest first."""
        live = _needed(self.module.entry, cut.outputs, cut)
        arrays = [
            x for x in live if isinstance(x.type, ArrayType) and x in self.exact and x.operands
        ]
        yield from (("only", x) for x in arrays if x not in cut.inputs and (x,) != cut.outputs)
        yield from (("drop", x) for x in dict.fromkeys(cut.outputs))
        yield from (("input", x) for x in reversed(arrays) if x not in cut.inputs)
        for computation in self.bodies:
            for x in _leaves(computation.root):
                if x.operands and x.opcode != "get-tuple-element" and x not in cut.zeroed:
                    yield "zero", x
        for computation in self.bodies:
            for x in reversed(_needed(computation, [computation.root], cut)):
                if x.opcode in _SKIPPABLE and x.type == x.operands[0].type and x not in cut.skipped:
                    yield "skip", x

    def edited(self, cut, edit, x):
        if x not in _needed(self.module.entry, cut.outputs, cut) and edit not in ("skip", "zero"):
            return None
        if edit == "only":
            return replace(cut, outputs=(x,)) if (x,) != cut.outputs else None
        if edit == "drop":
            outputs = tuple(output for output in cut.outputs if output is not x)
            return replace(cut, outputs=outputs) if 0 < len(outputs) < len(cut.outputs) else None
        if edit == "input":
            return replace(cut, inputs=cut.inputs | {x})
        if edit == "zero":
            return replace(cut, zeroed=cut.zeroed | {x})
        return replace(cut, skipped=cut.skipped | {x})

    def _copy(self, instructions, cut, copies):
        """Fills `copies`, and returns the new instructions in order."""
        made = []
        for x in instructions:
            if x in cut.skipped and x not in cut.zeroed:
                copies[x] = copies[x.operands[0]]
                continue
            if x in cut.inputs:
                copies[x] = Instruction(x.name, "parameter", x.type, attrs={"tag": None})
            elif x in cut.zeroed:
                made.append(make("constant", [], literal=np.zeros((), x.array.element.dtype)))
                copies[x] = make("broadcast", made[-1:], x.type, name=x.name)
            else:
                attrs = {key: self._relinked(value, cut) for key, value in x.attrs.items()}
                copies[x] = replace(x, operands=tuple(copies[o] for o in x.operands), attrs=attrs)
            made.append(copies[x])
        return made

    def _relinked(self, value, cut):
        if isinstance(value, Computation):
            copies, needed = {}, _needed(value, [value.root, *value.parameters], cut)
            return Computation(value.name, self._copy(needed, cut, copies), copies[value.root])
        if type(value) is tuple and value and isinstance(value[0], Computation):
            return tuple(self._relinked(each, cut) for each in value)
        return value

    def program(self, cut):
        copies, needed = {}, _needed(self.module.entry, cut.outputs, cut)
        instructions = self._copy(needed, cut, copies)
        inputs = [x for x in needed if copies[x].opcode == "parameter"]
        for number, x in enumerate(inputs):
            copies[x].attrs["number"] = number
        type_ = TupleType(tuple(x.type for x in cut.outputs))
        root = Instruction("result", "tuple", type_, tuple(copies[x] for x in cut.outputs))
        module = Module("reduced", Computation("main", [*instructions, root], root))
        numbers = {x.attrs["number"]: n for n, x in enumerate(inputs) if x.opcode == "parameter"}
        for (position,), (number, _) in self.module.input_output_alias.items():
            if self.outputs[position] in cut.outputs and number in numbers:
                path = (cut.outputs.index(self.outputs[position]),)
                module.input_output_alias[path] = (numbers[number], ())
        donors = [numbers[number] for number, _ in self.module.buffer_donors if number in numbers]
        module.buffer_donors = tuple((number, ()) for number in donors)
        donated = frozenset(donors + [number for number, _ in module.input_output_alias.values()])
        exact = [position for position, x in enumerate(cut.outputs) if x in self.exact]
        args = tuple(np.array(self.values[x]) for x in inputs)
        _require_termination(module, args, 2 * self.steps)
        sums = {position: self.sums[x] for position, x in enumerate(cut.outputs) if x in self.sums}
        return GeneratedProgram(str(module), args, exact, donated, sums)


def _require_termination(module, args, most_steps):
    steps = iter(range(most_steps))

    def count(instruction, value):
        if next(steps, None) is None:
            raise _EndlessError

    interpret(module, *args, observer=count)


def reduce_program(program, fails, attempts=300):
    """The smallest program found for which `fails` still holds, in at most this many tries."""
    reducer = _Reducer(program)
    cut, shrunk = _Cut(tuple(reducer.outputs)), True
    while shrunk:
        shrunk = False
        for edit in list(reducer.candidates(cut)):
            smaller = reducer.edited(cut, *edit)
            if smaller is not None and attempts > 0:
                with contextlib.suppress(_EndlessError):
                    candidate = reducer.program(smaller)
                    if candidate.text != program.text:
                        attempts -= 1
                        if fails(candidate):
                            cut, program, shrunk = smaller, candidate, True
    return program
