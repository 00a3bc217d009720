"""Why a compiled program is fast or slow, as one page, as text and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slicewise.emitter.profile import Steps, traced
from slicewise.executable import Executable
from slicewise.hlo.errors import ArgumentError
from slicewise.hlo.parser import is_stablehlo
from slicewise.hlo.stacks import Stack
from slicewise.measure import seeded_arguments, time_modes
from slicewise.measure.runs import copied_arguments
from slicewise.measure.timing import ROUNDS
from slicewise.open_executable import OpenExecutable
from slicewise.passes.collector import collector_paused
from slicewise.passes.specialize import ignored_arguments, with_dummies
from slicewise.pipeline import Lowered, lower
from slicewise.report.advice import advise
from slicewise.report.document import Report
from slicewise.report.facts import Facts, ModeTime, Times
from slicewise.report.labels import Labels
from slicewise.report.lines import profile_lines
from slicewise.report.listings import code_of_steps
from slicewise.report.memory import memory_map
from slicewise.report.reasons import find_reasons, specializations
from slicewise.report.remarks import optimize_with_remarks
from slicewise.report.sampling import sample_steps
from slicewise.report.sources import HloText, Sources, has_source_lines, with_lines_of
from slicewise.report.steps import Step, find_steps
from slicewise.runtime import llvm

__all__ = ["Report", "explain"]

_FEWEST_ROUNDS = 3
_SECONDS_FOR_A_MODE = 1.0


def explain(executable: Any, args: Sequence[Any] | None = None, timing: bool = True) -> Report:
    """A report on what `slicewise.compile` returned.

    Args:
        args: The arguments of one call. By default they are seeded random ones. For a program with
            open shapes they choose the variant.
        timing: Run the program, on copies of the arguments and on variables of its own.
    """
    return report_on(executable, args, timing)


def report_on(
    executable: Any,
    args: Sequence[Any] | None,
    timing: bool,
    hlo: HloText | None = None,
    caller: Stack = (),
) -> Report:
    """`hlo` is the file that the program came from, and `caller` the stack that ran it."""
    if not isinstance(executable, Executable | OpenExecutable):
        raise ArgumentError(f"expected an executable, not a {type(executable).__name__}")
    if args is not None and not isinstance(args, tuple | list):
        raise ArgumentError(f"args must be a tuple or a list, not a {type(args).__name__}")
    written, is_open = executable.module, isinstance(executable, OpenExecutable)
    kind_of_arguments = "seeded" if args is None else "given"
    if args is not None:
        args = copied_arguments(written, args)
    else:
        args = seeded_arguments(written) if timing or is_open else []
    constraints, history = {}, (1, "")
    hlo = None if has_source_lines(written) else _text_of(executable, hlo)
    if isinstance(executable, OpenExecutable):
        constraints = executable.constraints
        history = executable.compilations, executable.last_compile_reason or ""
        executable = executable.variant(*args)
        args = with_dummies(ignored_arguments(written, constraints), args)

    module, options = executable.module, executable.options
    if hlo:
        module = with_lines_of(hlo, module)
    lowered = lower(module, options, llvm.host_target()) if hlo else executable.lowered
    labels = Labels(module, lowered, Sources(hlo, caller))
    steps, numbers = find_steps(lowered.assignment.program, labels)
    _add_code(executable, steps, numbers, labels)
    times = _measure(executable, lowered, args, steps, numbers) if timing else None
    memory = memory_map(lowered.assignment, lowered.interface.stack_bytes, numbers, labels)
    facts = Facts(
        name=module.name,
        alias=options.alias,
        checked=options.checked,
        cpu=llvm.host_target().cpu,
        instructions=sum(1 for _ in module.instructions()),
        times=Times(*times, kind_of_arguments) if times else None,
        profile=profile_lines(steps, memory, labels.sources),
        steps=steps,
        memory=memory,
        reasons=find_reasons(
            module,
            lowered,
            steps,
            numbers,
            labels,
            specializations(written, constraints, module),
        ),
        compile_seconds=dict(executable._stage_seconds) if timing else {},
    )
    facts.advice = advise(facts, executable, *history)
    return Report(facts)


def _text_of(executable: Executable | OpenExecutable, file: HloText | None) -> HloText:
    if file and not is_stablehlo(file.text):
        return file
    is_open = isinstance(executable, OpenExecutable)
    text = "" if is_open else executable._build.source.text  # type: ignore[union-attr]
    return HloText("<text>", text if text and not is_stablehlo(text) else str(executable.module))


@collector_paused()
def _add_code(executable: Executable, steps: list[Step], numbers: Steps, labels: Labels) -> None:
    """Give each step its IR, with metadata and without."""
    options, target = executable.options, llvm.host_target()
    modes = ("exact" if options.alias == "none" else options.alias, "none")
    forms = [traced(labels.plan, target, mode, options.checked, numbers) for mode in modes]
    optimized = optimize_with_remarks([form.llvm_ir for form in forms])
    for mode, before, after in zip(modes, forms, optimized, strict=True):
        for step, code in zip(steps, code_of_steps(before, after, len(steps), labels), strict=True):
            step.code[mode] = code


def _measure(
    executable: Executable, lowered: Lowered, args: Sequence[Any], steps: list[Step], numbers: Steps
) -> tuple[dict[str, ModeTime], int]:
    """Time the three modes, and give each step its share. Also returns the number of samples."""
    options, externals = executable.options, executable._bindings.externals
    counts, seconds = sample_steps(executable, lowered, args, numbers)
    samples = sum(counts)
    for step, count in zip(steps, counts, strict=True):
        step.share = count / samples if samples else None
    rounds = min(max(int(_SECONDS_FOR_A_MODE / seconds), _FEWEST_ROUNDS), ROUNDS)
    timings = time_modes(executable.module, args, options, externals=externals, rounds=rounds)
    modes, own = {}, timings[options.alias]
    for mode, timing in timings.items():
        low, _, high = timing.over(own)
        modes[mode] = ModeTime(timing.seconds, timing.seconds / own.seconds, low, high)
    return modes, samples
