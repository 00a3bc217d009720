"""The few things most worth changing. Each rule says only what the facts show."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from slicewise.buffers.program import base_of, moves_of
from slicewise.executable import Executable
from slicewise.hlo.types import ArrayType, leaves
from slicewise.pipeline import lower
from slicewise.report.facts import Advice, Facts
from slicewise.report.labels import counted, share_text, size_text
from slicewise.report.listings import LoopFate
from slicewise.report.remarks import NOT_VECTORIZED, VECTOR_CODE, VECTORIZED
from slicewise.report.steps import COPY, SMALL_COPY, Step
from slicewise.runtime import llvm

MOST_ADVICE = 4
HOT_SHARE = 0.1
COSTLY_COPY_SHARE = 0.03
DOMINANT_SHARE = 0.2
LONG_LOOP = 16  # A shorter one gains little from vectors.
LARGE_ARENA = 1 << 20
UNTIMED = 0.05  # The weight of a finding whose cost was not measured.

Findings = Iterator[tuple[float, Advice]]  # Each with roughly the share of a call at stake.


def advise(facts: Facts, executable: Executable, compilations: int, last: str) -> list[Advice]:
    """`compilations` and the `last` reason for one are those of an open program."""
    findings = [
        *_options(facts),
        *_recompilation(compilations, last),
        *_donation(facts, executable),
        *_copies(facts),
        *_python_calls(facts),
        *_scalar_loops(facts),
        *_peak(facts),
        *_hottest(facts),
    ]
    chosen: dict[int | str, Advice] = {}
    for _, advice in sorted(findings, key=lambda finding: -finding[0]):
        if not advice.source:  # A finding about the whole program stands at its costliest line.
            origin = None if advice.step is None else facts.steps[advice.step].origin
            lines = (line.source for line in facts.profile.lines)
            advice.source = origin.source if origin else next(lines, "")
        chosen.setdefault(advice.title if advice.step is None else advice.step, advice)
    return list(chosen.values())[:MOST_ADVICE]


def _cost(step: Step) -> str:
    return "" if step.share is None else f" It takes {share_text(step.share)} of the time."


def _options(facts: Facts) -> Findings:
    if facts.checked:
        detail = "It tests every access at run time and uses one thread. Leave it out for speed."
        yield 1, Advice("The program was compiled with checked=True", detail)
    if facts.times:
        mode, best = min(facts.times.modes.items(), key=lambda each: each[1].ratio)
        if best.is_faster and 1 - best.ratio >= HOT_SHARE:
            detail = f'A call took {1 - best.ratio:.0%} less time than with alias="{facts.alias}".'
            yield 1 - best.ratio, Advice(f'Compile with alias="{mode}"', detail)


def _recompilation(compilations: int, last: str) -> Findings:
    if compilations > 1:
        detail = f"The last time, {last}. Calls that keep this the same share one compilation."
        yield 0.2, Advice(f"The program has been compiled {compilations:,} times", detail)


def _donation(facts: Facts, executable: Executable) -> Findings:
    """Plans the program again with the copied arguments donated, to see whether that helps."""
    plan, module = executable.assignment, executable.module
    given = {
        (parameter.attrs["number"], path): parameter
        for parameter in module.entry.parameters
        for path, type_ in leaves(parameter.type)
        if isinstance(type_, ArrayType)
    }
    entries = dict(zip(plan.program.roles, executable.lowered.interface.table, strict=False))
    sources = dict.fromkeys(base_of(moves_of(op)[0][1]) for op in plan.copies)
    arguments = [
        (entries[cell].number, entries[cell].path)
        for cell in sources
        if cell in entries and plan.program.roles[cell].kind == "argument"
    ]
    if not arguments:
        return
    donors = tuple(dict.fromkeys([*module.buffer_donors, *arguments]))
    options = replace(executable.options, donate=True)
    donated = lower(replace(module, buffer_donors=donors), options, llvm.host_target()).assignment
    before, after = (
        sum(moves_of(op)[0][0].array.bytes for op in each.copies) for each in (plan, donated)
    )
    if after < before:
        names = list(dict.fromkeys(given[leaf].name for leaf in arguments))
        steps = {each.step for each in facts.reasons.copies if each.source in names}
        share = sum(facts.steps[step].share or 0 for step in steps)
        shown = ", ".join(names[:3]) + (" and others" if len(names) > 3 else "")
        detail = (
            f"Planned that way, the program copies {size_text(before - after)} less"
            + (f"; copying takes {share_text(share)} of the time now. " if facts.times else ". ")
            + "In HLO, use buffer_donor with donate=True; in JAX, donate_argnums does it for "
            "large arrays."
        )
        if not facts.times or share >= COSTLY_COPY_SHARE:
            title = f"Donate {shown}, if the old contents are not needed after the call"
            yield (share or UNTIMED) + 1e-9, Advice(title, detail, min(steps, default=None))


def _copies(facts: Facts) -> Findings:
    for copy in facts.reasons.copies:
        step = facts.steps[copy.step]
        # Without a measurement, nothing shows whether a copy in a branch is ever made.
        repeats = bool(step.inside) and not step.is_conditional
        matters = repeats if step.share is None else step.share >= COSTLY_COPY_SHARE
        if step.kind == COPY and matters:
            where = f" inside the loop {copy.inside[-1]}" if copy.inside else ""
            title = f"{copy.source} ({size_text(copy.bytes)}) is copied{where}"
            detail = f"The reason: {copy.reason}.{_cost(step)} {copy.remedy}".rstrip()
            yield step.share or UNTIMED, Advice(title, detail, step.number)


def _python_calls(facts: Facts) -> Findings:
    for step in facts.kernels:
        matters = bool(step.inside) if step.share is None else step.share >= HOT_SHARE
        if step.kind == "Python call" and matters:
            where = f" inside the loop {step.inside[-1]}" if step.inside else ""
            detail = f"Each call leaves native code and takes the GIL.{_cost(step)}"
            title = f"{step.name} calls Python{where}"
            yield step.share or UNTIMED, Advice(title, detail, step.number)


def _length(loop: LoopFate) -> float:
    return math.inf if loop.trips is None else loop.trips


def _scalar_loops(facts: Facts) -> Findings:
    for step in facts.kernels:
        if step.kind != "loop nest" or (step.share is not None and step.share < HOT_SHARE):
            continue
        loops = step.code[facts.alias].loops
        scalar = [each for each in loops if each.outcome == NOT_VECTORIZED]
        vector = [each for each in loops if each.outcome == VECTORIZED]
        # Beside a longer vector loop, or a dot's tiles, a scalar one only handles an edge.
        if not scalar or any(each.outcome == VECTOR_CODE for each in loops):
            continue
        loop = max(scalar, key=_length)
        if _length(loop) >= max([LONG_LOOP, *map(_length, vector)]):
            detail = f"The reason: {loop.detail.rstrip('.')}.{_cost(step)}"
            title = f"A loop of {step.name} is not vectorized"
            yield step.share or UNTIMED / 2, Advice(title, detail, step.number)


def _peak(facts: Facts) -> Findings:
    memory = facts.memory
    if memory.peak is None or memory.arena_bytes < LARGE_ARENA:
        return
    title = (
        f"The peak holds {counted(len(memory.at_peak), 'value')}, "
        f"{size_text(memory.lower_bound)} in all"
    )
    detail = "The arena shrinks only if less is live at its peak."
    line = max(facts.profile.lines, key=lambda each: each.peak_bytes, default=None)
    if line and line.peak_bytes:
        detail += f" This line made the most of it, {size_text(line.peak_bytes)}."
    yield UNTIMED / 4, Advice(title, detail, source=line.source if line else "")


def _hottest(facts: Facts) -> Findings:
    """Where to look when nothing is wrong. Any other finding about the same step goes first."""
    line = next(iter(facts.profile.lines), None)
    if line is None or not facts.profile.is_measured or line.share < DOMINANT_SHARE:
        return
    step = facts.steps[line.steps[0].step]
    code = step.code[facts.alias]
    outcomes = [loop.outcome for loop in code.loops]
    if step.lanes > 1 and code.counts["vector instructions"]:
        detail = f"That already runs {step.lanes} members of the batch at once, in vectors."
    elif step.kind == "straight-line":
        size = counted(code.counts["instructions"], "LLVM instruction")
        detail = f"That is straight-line code of {size}, with no loops of its own."
    elif step.kind == "library call":
        detail = "That calls BLAS or LAPACK."
    elif step.kind == "routine":
        detail = f"That makes {step.summary}."
    elif NOT_VECTORIZED in outcomes and VECTOR_CODE not in outcomes:
        detail = f"LLVM left {counted(outcomes.count(NOT_VECTORIZED), 'loop')} of it scalar."
    elif code.counts["vector instructions"]:
        detail = "That is already vector code."
    else:
        detail = f"That is a {step.kind}."
    count = sum(facts.steps[part.step].kind != SMALL_COPY for part in line.steps)
    where = f"It runs in {count:,} kernels, and the busiest is" if count > 1 else "Its kernel is"
    detail = f"{where} {step.name}. {detail} Look here first for work that can be left out."
    title = f"This line takes {share_text(line.share)} of the time"
    yield UNTIMED / 3, Advice(title, detail, step.number, line.source)
