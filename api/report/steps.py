"""The kernels and copies of a memory plan, which are what a call spends its time in."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from slicewise.buffers.program import BufferProgram, base_of, is_small, moves_of
from slicewise.emitter.work import kernel_op
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import CONTROL_FLOW, outputs
from slicewise.report.labels import Labels, Origin, origin_of, size_text
from slicewise.report.listings import Code

_KINDS = {
    KernelKind.REGISTERS: "straight-line",
    KernelKind.LOOPS: "loop nest",
    KernelKind.ROUTINE: "routine",
    KernelKind.LIBRARY: "library call",
    KernelKind.HOST: "Python call",
}
COPY, SMALL_COPY = "copy", "small copy"
_NOT_WORK = ("parameter", "tuple", "get-tuple-element", "constant")


@dataclass
class Step:
    number: int
    name: str
    kind: str
    summary: str
    inside: list[str]  # The `while` loops around it, outermost first.
    hlo: list[tuple[str, Origin | None]]
    origin: Origin | None
    is_conditional: bool = False  # It is in a branch, so a trip of its loop may skip it.
    instances: int = 1  # A loop's body may be written twice.
    share: float | None = None
    code: dict[str, Code] = field(default_factory=dict)  # By alias mode.


def find_steps(program: BufferProgram, labels: Labels) -> tuple[list[Step], dict[Instruction, int]]:
    """The steps in program order, and the number of each launch and copy."""
    steps: list[Step] = []
    numbers: dict[Instruction, int] = {}
    known: dict[Computation | Instruction, Step] = {}

    def visit(computation: Computation, inside: list[str], in_a_branch: bool) -> None:
        for op in computation.instructions:
            if op.opcode in CONTROL_FLOW:
                is_loop = op.opcode == "while"
                for callee in op.called:
                    visit(callee, inside + [labels.name(op.name)] * is_loop, not is_loop)
            elif op.opcode in ("launch", "copy-ref"):
                key = op.attrs.get("calls", op)
                if key in known:
                    known[key].instances += 1
                else:
                    describe = _kernel if op.opcode == "launch" else _copy
                    known[key] = describe(op, len(steps), inside, labels)
                    known[key].is_conditional = in_a_branch
                    steps.append(known[key])
                numbers[op] = known[key].number

    visit(program.module.entry, [], False)
    totals, seen = Counter(step.name for step in steps), Counter[str]()
    for step in steps:
        if totals[step.name] > 1:
            seen[step.name] += 1
            step.name += f"#{seen[step.name]}"
    return steps, numbers


def _kernel(launch: Instruction, number: int, inside: list[str], labels: Labels) -> Step:
    kernel = labels.plan.program.kernel_of(launch)
    ops = kernel.computation.instructions
    names = labels.distinct(ops)
    work = [op for op in ops if op.opcode not in _NOT_WORK]
    results = outputs(kernel.computation)
    if kernel.kind in (KernelKind.REGISTERS, KernelKind.LOOPS):
        opcodes = list(dict.fromkeys(op.opcode for op in reversed(work))) or ["constant"]
        what = ", ".join(opcodes[:3]) + (", …" if len(opcodes) > 3 else "")
        what = f"{len(work):,} ops: {what}" if len(work) > 1 else what
    else:
        op = kernel_op(kernel)
        what = op.attrs.get("name") or op.attrs.get("target") or op.opcode
    if results:
        largest = max(results, key=lambda each: each.array.bytes)
        what = f"{largest.array}{' and others' if len(results) > 1 else ''} from {what}"
    hlo = [(labels.line(op, names), origin_of(op)) for op in ops]
    origin = next(filter(None, map(origin_of, reversed(work))), None)
    return Step(number, labels.name(launch.name), _KINDS[kernel.kind], what, inside, hlo, origin)


def _copy(op: Instruction, number: int, inside: list[str], labels: Labels) -> Step:
    moves = moves_of(op)
    target, source = moves[0]
    lines = [f"{labels.value(to)} = {to.array} copy({labels.value(of)})" for to, of in moves]
    size = size_text(sum(each.array.bytes for each, _ in moves))
    more = f" and {len(moves) - 1} more" if len(moves) > 1 else ""
    return Step(
        number,
        f"copy of {labels.value(source)}{more}",
        SMALL_COPY if is_small(target) else COPY,
        f"{size} into {labels.value(target)}{more}",
        inside,
        [(line, None) for line in lines],
        origin_of(target) or origin_of(base_of(source)),
    )
