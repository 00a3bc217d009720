"""Gives every array a cell of its own. The result is right but wasteful: `share` removes the waste.

Each cell is written once, except the cells of the user's references and the homes of loop state.
An op that updates an array gets a copy of it, and each computation ends by copying its results out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from slicewise.buffers.lineage import donations, sources_of
from slicewise.buffers.program import BufferProgram, Role, allocate, copy, view
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.types import ArrayType, RefType, TupleType
from slicewise.loops.kernels import LoopProgram
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import (
    CONTROL_FLOW,
    element_of,
    inputs,
    outputs,
    passed,
    tuple_of,
)
from slicewise.passes.names import Names

Refs = Sequence[Instruction]


def bufferize(
    module: Module, loops: LoopProgram, names: Names, donate: bool, references_may_overlap: bool
) -> BufferProgram:
    program = BufferProgram(module, names, {}, loops, {})
    entry = module.entry
    builder = _Builder(program)
    donated = donations(module) if donate else {}
    result_of = {parameter: result for result, parameter in donated.items()}
    cells = {}
    for op in [*entry.parameters, *(op for op in entry.instructions if op.opcode == "variable")]:
        kind = "argument" if isinstance(op.type, ArrayType) else "reference"
        kind = "donated" if op in result_of else "variable" if op.opcode == "variable" else kind
        cells[op] = builder.parameter(op.name, op.array, Role(kind, op, result_of.get(op)))
    targets = [
        builder.add(view(names.fresh("result"), cells[donated[k]], result.array))
        if k in donated
        else builder.parameter(names.fresh("result"), result.array, Role("result", None, k))
        for k, result in enumerate(outputs(entry))
    ]
    _tag(program.roles, references_may_overlap)
    builder.refs |= cells
    builder.translate(entry)
    results = [builder.refs[result] for result in outputs(entry)]
    finished = builder.finish(entry.name, targets, results, [], "a result needs memory of its own")
    program.module = Module(module.name, finished)
    return program


def _tag(roles: dict[Instruction, Role], references_may_overlap: bool) -> None:
    """Parameters get one tag exactly when they may share memory that is written."""
    tags: dict[object, int] = {}
    for parameter, role in roles.items():
        key: object = parameter
        if role.origin is not None and role.kind in ("reference", "variable"):
            tag = role.origin.attrs.get("tag")
            key = "any" if references_may_overlap else parameter if tag is None else tag
        parameter.attrs["tag"] = tags.setdefault(key, len(tags))


class _Builder:
    """Translates one computation."""

    def __init__(self, program: BufferProgram) -> None:
        self.program, self.fresh = program, program.names.fresh
        self.instructions: list[Instruction] = []
        self.refs: dict[Instruction, Instruction] = {}
        self.results: dict[Instruction, list[Instruction]] = {}

    def add(self, op: Instruction) -> Instruction:
        self.instructions.append(op)
        return op

    def parameter(self, name: str, array: ArrayType, role: Role) -> Instruction:
        attrs = {"number": len(self.program.roles), "tag": None}
        op = Instruction(name, "parameter", RefType(array), (), attrs)
        self.instructions.insert(len(self.program.roles), op)
        self.program.roles[op] = role
        return op

    def enter(self, computation: Computation, given: Refs) -> list[Instruction]:
        """Translate a nested computation. Returns its inputs, which may be more than it had."""
        type_ = TupleType(tuple(ref.type for ref in given))
        attrs = {"number": 0, "tag": None}
        whole = self.add(Instruction(self.fresh("state"), "parameter", type_, (), attrs))
        old = inputs(computation)
        names = [*(op.name for op in old), *(self.fresh(ref.name) for ref in given[len(old) :])]
        own = [self.add(element_of(name, whole, k)) for k, name in enumerate(names)]
        self.refs |= dict(zip(old, own, strict=False))
        self.translate(computation)
        return own

    def finish(
        self, name: str, targets: Refs, sources: Refs, returned: Refs, reason: str
    ) -> Computation:
        moves = list(zip(targets, sources, strict=True))
        exit_copy = self.add(copy(self.fresh("copy"), moves, reason))
        root = self.add(tuple_of(self.fresh("result"), returned))
        computation = Computation(name, self.instructions, root)
        self.program.exit_copies[computation] = exit_copy
        return computation

    def translate(self, computation: Computation) -> None:
        for op in computation.instructions:
            if op in self.refs or op.opcode in ("parameter", "tuple"):
                continue
            if op.opcode == "get-tuple-element":
                ref = self.refs[op] = self.results[op.operands[0]][op.attrs["index"]]
                if ref.opcode == "allocate":
                    ref.name, ref.metadata = op.name, op.metadata
                continue
            given = [
                self.refs[each]
                for each in (passed(op) if op.opcode in CONTROL_FLOW else op.operands)
            ]
            made = _RULES[op.opcode](self, op, given)
            if isinstance(op.type, TupleType):
                self.results[op] = made
            else:
                (self.refs[op],) = made
                made[0].name = op.name

    def cell(self, like: Instruction, array: ArrayType) -> Instruction:
        return self.add(allocate(self.fresh(like.name), array, like))

    def copied(
        self, op: Instruction, target: Instruction, source: Instruction, reason: str
    ) -> Instruction:
        """A copy that the op needs, and that counts for the op's source line."""
        move = copy(self.fresh("copy"), [(target, source)], reason)
        move.metadata = op.metadata
        return self.add(move)

    def launch(
        self, op: Instruction, given: Refs, written: Refs | None = None
    ) -> list[Instruction]:
        """Run the op's kernel, into new cells unless it is told where to write."""
        kernel = self.program.loops[op]
        computation = kernel.computation
        self.program.kernels[computation] = kernel
        copies = []
        if written is None:
            arrays = [each for each in outputs(computation) if isinstance(each.type, ArrayType)]
            written = [self.cell(each, each.array) for each in arrays]
            reason = f"{op.name} updates a value that is still needed, or is not ours to change"
            copies = [self.copied(op, written[j], given[k], reason) for k, j in kernel.updates]
        count = len(given)
        attrs = {
            "calls": computation,
            "reads": (*range(count), *(count + j for _, j in kernel.updates)),
            "writes": tuple(range(count, count + len(written))),
            "host": kernel.kind is KernelKind.HOST,
        }
        returned = [each.type for each in outputs(computation) if isinstance(each.type, RefType)]
        operands, type_ = (*given, *written), TupleType(tuple(returned))
        launch = self.add(
            Instruction(self.fresh(op.name), "launch", type_, operands, attrs, op.metadata)
        )
        self.program.entry_copies[launch], self.program.origins[launch] = copies, op
        cells = iter(written)
        elements = (element_of(self.fresh(op.name), launch, k) for k in range(len(returned)))
        return [
            self.add(next(elements)) if isinstance(each.type, RefType) else next(cells)
            for each in outputs(computation)
        ]

    def constant(self, op: Instruction, _: Refs) -> list[Instruction]:
        return [self.add(replace(allocate(op.name, op.array, op), attrs=op.attrs))]

    def view(self, op: Instruction, given: Refs) -> list[Instruction]:
        offset = op.attrs.get("offset", 0)
        if op.opcode == "slice":
            ranges = zip(op.attrs["slice"], op.operands[0].array.strides, strict=True)
            offset = sum(start * stride for (start, _, _), stride in ranges)
        return [self.add(view(op.name, given[0], op.array, offset))]

    def new_ref(self, op: Instruction, given: Refs) -> list[Instruction]:
        cell = self.cell(op, op.array)
        self.copied(op, cell, given[0], f"{op.name} starts as a value that is still needed")
        return [cell]

    def read_ref(self, op: Instruction, given: Refs) -> list[Instruction]:
        if op.shape == given[0].shape:
            cell = self.cell(op, op.array)
            reason = f"the reference may change while {op.name} is needed"
            self.program.reference_copies["read"].add(self.copied(op, cell, given[0], reason))
            return [cell]
        return self.launch(op, given)

    def write_ref(self, op: Instruction, given: Refs) -> list[Instruction]:
        target, value = given[:2]
        if value.shape == target.shape:
            reason = f"{op.name} cannot compute its value in the reference"
            self.program.reference_copies["write"].add(self.copied(op, target, value, reason))
        elif value.array.size:
            self.launch(op, given, [target])
        return []

    def loop(self, op: Instruction, given: Refs) -> list[Instruction]:
        body, condition = op.attrs["body"], op.attrs["condition"]
        changed = [
            before is not after for before, after in zip(inputs(body), outputs(body), strict=True)
        ]
        is_array = [isinstance(value.type, ArrayType) for value in passed(op)]
        homed = [k for k in range(len(given)) if changed[k] and is_array[k]]
        state = list(given)
        for k in homed:
            state[k] = self.cell(op, given[k].array)
        reason = f"{op.name} changes a value that is still needed, or is not ours to change"
        copies = [self.copied(op, state[k], given[k], reason) for k in homed]

        test = _Builder(self.program)
        test.enter(condition, state)
        verdict = test.read(test.refs[condition.root])
        step = _Builder(self.program)
        own = step.enter(body, state)
        after = [step.refs[value] for value in outputs(body)]
        returned = [own[k] if is_array[k] else after[k] for k in range(len(own))]
        reason = f"the next state of {op.name} cannot be computed where it belongs"
        attrs = op.attrs | {
            "condition": Computation(condition.name, test.instructions, verdict),
            "body": step.finish(
                body.name, [own[k] for k in homed], [after[k] for k in homed], returned, reason
            ),
        }
        whole = self.add(tuple_of(self.fresh("state"), state))
        loop = self.add(Instruction(op.name, "while", whole.type, (whole,), attrs, op.metadata))
        self.program.entry_copies[loop], self.program.origins[loop] = copies, op
        return [
            self.add(element_of(self.fresh(op.name), loop, k))
            if changed[k] and not is_array[k]
            else ref
            for k, ref in enumerate(state)
        ]

    def conditional(self, op: Instruction, given: Refs) -> list[Instruction]:
        examples = outputs(op.called[0])
        arrays = [k for k, each in enumerate(examples) if isinstance(each.type, ArrayType)]
        references = [k for k, each in enumerate(examples) if isinstance(each.type, RefType)]
        selector = self.read(self.refs[op.operands[0]])
        results = {k: self.cell(op, examples[k].array) for k in arrays}
        state, arms = [*given, *results.values()], []
        for arm in op.called:
            builder = _Builder(self.program)
            targets = builder.enter(arm, state)[len(given) :]
            values = [builder.refs[value] for value in outputs(arm)]
            sources, returned = ([values[k] for k in ks] for ks in (arrays, references))
            reason = f"an arm of {op.name} hands on a value that it does not own"
            arms.append(builder.finish(arm.name, targets, sources, returned, reason))
        whole = self.add(tuple_of(self.fresh("state"), state))
        operands, attrs = (selector, *[whole] * len(arms)), {"branch_computations": tuple(arms)}
        branch = Instruction(
            op.name, "conditional", arms[0].root.type, operands, attrs, op.metadata
        )
        self.program.origins[self.add(branch)] = op
        self.program.offers[branch] = [
            (source, target)
            for target, k in enumerate(arrays, start=len(given))
            for source in sources_of(op, k)
            if isinstance(passed(op)[source].type, ArrayType)
        ]
        for index, k in enumerate(references):
            results[k] = self.add(element_of(self.fresh(op.name), branch, index))
        return [results[k] for k in range(len(examples))]

    def read(self, scalar: Instruction) -> Instruction:
        return self.add(Instruction(self.fresh(scalar.name), "read-ref", scalar.array, (scalar,)))


_RULES: dict[str, Callable[[_Builder, Instruction, Refs], list[Instruction]]] = {
    "fusion": _Builder.launch,
    "constant": _Builder.constant,
    "reshape": _Builder.view,
    "slice": _Builder.view,
    "view-ref": _Builder.view,
    "new-ref": _Builder.new_ref,
    "read-ref": _Builder.read_ref,
    "write-ref": _Builder.write_ref,
    "print": _Builder.launch,
    "external": _Builder.launch,
    "while": _Builder.loop,
    "conditional": _Builder.conditional,
}
