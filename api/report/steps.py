"""The kernels and copies of a memory plan, which are what a call spends its time in."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from slicewise.buffers.program import BufferProgram, base_of, is_small, moves_of
from slicewise.emitter.work import Work, kernel_op
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.stacks import Stack
from slicewise.loops.kernels import Kernel
from slicewise.loops.printer import print_kernel
from slicewise.passes.costs import VIEWS, KernelKind
from slicewise.passes.flat import CONTROL_FLOW, outputs
from slicewise.report.labels import INTERNAL, Labels, Origin, size_text
from slicewise.report.listings import Code
from slicewise.report.shares import split, total_cost, trips_of

_KINDS = {
    KernelKind.REGISTERS: "straight-line",
    KernelKind.LOOPS: "loop nest",
    KernelKind.ROUTINE: "routine",
    KernelKind.LIBRARY: "library call",
    KernelKind.HOST: "Python call",
}
COPY, SMALL_COPY = "copy", "small copy"
_HEAVY = ("dot", "reduce", "gather", "scatter")
_NOT_WORK = ("parameter", "tuple", "get-tuple-element", "constant")


@dataclass
class Step:
    number: int
    name: str
    kind: str
    summary: str
    inside: list[str]  # The `while` loops around it, outermost first.
    hlo: list[tuple[str, Origin | None]]
    origin: Origin | None  # Its source is the line that costs the most.
    stacks: dict[Stack, float] = field(metadata=INTERNAL)  # The fractions of its time.
    work: float = field(default=0, metadata=INTERNAL)  # Roughly its operations in one call.
    sources: list[tuple[str, float]] = field(default_factory=list)  # Those fractions, by line.
    schedule: list[str] = field(default_factory=list)  # Why its loops are as they are.
    loops: str = ""
    is_conditional: bool = False  # It is in a branch, so a trip of its loop may skip it.
    lanes: int = 1  # How many members of an ensemble it works on at once.
    instances: int = 1  # A loop's body may be written twice.
    share: float | None = None
    code: dict[str, Code] = field(default_factory=dict)  # By alias mode.


class _Context(NamedTuple):
    """Where in the program's loops and branches a step stands."""

    inside: tuple[str, ...] = ()
    stack: Stack = ()
    runs: float = 1
    is_conditional: bool = False
    lanes: int = 1


def find_steps(program: BufferProgram, labels: Labels) -> tuple[list[Step], dict[Instruction, int]]:
    """The steps in program order, and the number of each launch and copy."""
    steps: list[Step] = []
    numbers: dict[Instruction, int] = {}
    known: dict[Computation | Instruction, Step] = {}
    work = Work(program)

    def work_of(op: Instruction) -> int:
        is_straight = op.opcode == "launch" and program.kernel_of(op).kind is KernelKind.REGISTERS
        return total_cost(op.attrs["calls"]) if is_straight else work.of_op(op)[0]

    def visit(computation: Computation, context: _Context) -> None:
        for op in computation.instructions:
            if op.opcode in CONTROL_FLOW:
                for callee in op.called:
                    visit(callee, _entered(context, op, labels))
            elif op.opcode in ("launch", "copy-ref"):
                key = op.attrs.get("calls", op)
                if key in known:
                    known[key].instances += 1
                else:
                    describe = _kernel if op.opcode == "launch" else _copy
                    known[key] = describe(op, len(steps), context, labels)
                    known[key].is_conditional = context.is_conditional
                    known[key].lanes = context.lanes
                    steps.append(known[key])
                numbers[op] = known[key].number
                # Most copies in a branch are for a rare case, such as the end of a loop.
                if op.opcode == "launch" or not context.is_conditional:
                    known[key].work += work_of(op) * context.runs

    visit(program.module.entry, _Context())
    totals, seen = Counter(step.name for step in steps), Counter[str]()
    for step in steps:
        if totals[step.name] > 1:
            seen[step.name] += 1
            step.name += f" ({seen[step.name]})"
    return steps, numbers


def _entered(context: _Context, op: Instruction, labels: Labels) -> _Context:
    stack = labels.sources.stack(op) or context.stack
    if op.opcode != "while":
        return context._replace(stack=stack, is_conditional=True)
    trips = trips_of(op) / int(op.metadata.get("trips_at_once", 1))
    inside, lanes = (*context.inside, labels.name(op.name)), op.attrs.get("lanes") or context.lanes
    return _Context(inside, stack, context.runs * trips, lanes=lanes)


def _kernel(launch: Instruction, number: int, context: _Context, labels: Labels) -> Step:
    program, sources = labels.plan.program, labels.sources
    kernel, name = program.kernel_of(launch), labels.name(program.origins[launch].name)
    ops = kernel.computation.instructions
    stacks = split(kernel.computation, sources, sources.stack(launch) or context.stack)
    costs: dict[str, float] = defaultdict(float)
    for stack, fraction in stacks.items():
        costs[labels.source(stack)] += fraction
    by_cost = sorted(costs.items(), key=lambda each: -each[1])
    source = by_cost[0][0]
    hlo = [(labels.line(op), labels.origin(op)) for op in ops]
    origins = (origin for _, origin in reversed(hlo) if origin and origin.source == source)
    return Step(
        number,
        name,
        _KINDS[kernel.kind],
        _summary(kernel),
        list(context.inside),
        hlo,
        next(origins, Origin("", source) if source else None),
        stacks,
        sources=[each for each in by_cost if each[0]],
        schedule=list(dict.fromkeys(kernel.reasons)),
        loops=labels.sentence(print_kernel(replace(kernel, reasons=()), name))
        if kernel.body
        else "",
    )


def _summary(kernel: Kernel) -> str:
    if kernel.kind in (KernelKind.REGISTERS, KernelKind.LOOPS):
        work = [op for op in kernel.computation.instructions if op.opcode not in _NOT_WORK]
        opcodes = list(dict.fromkeys(op.opcode for op in reversed(work))) or ["constant"]
        opcodes.sort(key=lambda opcode: (opcode not in _HEAVY, opcode in VIEWS))
        what = ", ".join(opcodes[:3]) + (", …" if len(opcodes) > 3 else "")
        what = f"{len(work):,} ops: {what}" if len(work) > 1 else what
    else:
        op = kernel_op(kernel)
        what = op.attrs.get("name") or op.attrs.get("target") or op.opcode
    if not (results := outputs(kernel.computation)):
        return what
    largest = max(results, key=lambda each: each.array.bytes)
    return f"{largest.array}{' and others' if len(results) > 1 else ''} from {what}"


def _copy(op: Instruction, number: int, context: _Context, labels: Labels) -> Step:
    moves = moves_of(op)
    target, source = moves[0]
    lines = [f"{labels.value(to)} = {to.array} copy({labels.value(of)})" for to, of in moves]
    size = size_text(sum(each.array.bytes for each, _ in moves))
    more = f" and {len(moves) - 1} more" if len(moves) > 1 else ""
    stacks = map(labels.sources.stack, (op, base_of(target), base_of(source)))
    stack = next(filter(None, stacks), context.stack)
    return Step(
        number,
        f"copy of {labels.value(source)}{more}",
        SMALL_COPY if is_small(target) else COPY,
        f"{size} into {labels.value(target)}{more}",
        list(context.inside),
        [(line, None) for line in lines],
        labels.origin(op, stack),
        {stack: 1.0},
        sources=[(labels.source(stack), 1.0)] if stack else [],
    )
