"""The profile by source line: each line's share of the time and of the peak memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slicewise.hlo.stacks import Frame, Stack
from slicewise.report.memory import MemoryMap
from slicewise.report.sources import Sources, is_library, own_frame
from slicewise.report.steps import Step

_SMALLEST_CALL = 0.005  # The share below which a call is not listed.
_CONTEXT = 2  # Lines that are shown on each side of one that has ops.


@dataclass
class Part:
    step: int
    share: float  # Of the whole call.


@dataclass
class Call:
    """A line that runs beneath another one."""

    source: str
    text: str
    share: float
    calls: list[Call]


@dataclass
class Line:
    source: str
    text: str
    is_library: bool
    share: float  # Its own ops, and those of the libraries that it calls.
    total: float  # Also those of the user's functions that it calls.
    peak_bytes: int
    steps: list[Part]  # Of `share`, or of `total` if the line has no ops of its own.
    library_lines: list[Call]  # The innermost frames of `share`.
    calls: list[Call]


@dataclass
class Excerpt:
    file: str
    rows: list[tuple[int, str]]


@dataclass
class Profile:
    is_measured: bool  # If not, the shares are estimated from counts of operations.
    lines: list[Line]  # The costliest first.
    excerpts: list[Excerpt]
    unplaced: float  # The share of the ops that have no source line.


class _Sample(NamedTuple):
    stack: Stack
    step: int
    share: float


def profile_lines(steps: Sequence[Step], memory: MemoryMap, sources: Sources) -> Profile:
    is_measured = any(step.share for step in steps)
    weights = [(step.share or 0) if is_measured else step.work for step in steps]
    whole = sum(weights) or 1
    own: dict[Frame | None, float] = defaultdict(float)
    beneath: dict[Frame, list[_Sample]] = defaultdict(list)
    for step, weight in zip(steps, weights, strict=True):
        for stack, fraction in step.stacks.items():
            share, owner = fraction * weight / whole, own_frame(stack)
            own[owner] += share
            for frame in dict.fromkeys(stack):
                if frame == owner or not is_library(frame):
                    rest = stack[stack.index(frame) + 1 :]
                    beneath[frame].append(_Sample(rest, step.number, share))
    held: dict[Frame, int] = defaultdict(int)
    for value in (memory.values[number] for number in memory.at_peak):
        if maker := own_frame(value.stack):
            held[maker] += value.size

    def line(frame: Frame) -> Line:
        samples, place = beneath[frame], sources.place(frame)
        direct = [each for each in samples if own_frame((frame, *each.stack)) == frame]
        innermost = [each._replace(stack=each.stack[-1:]) for each in direct]
        return Line(
            source=place,
            text=sources.text(frame).strip(),
            is_library=is_library(frame),
            share=own[frame],
            total=sum(each.share for each in samples),
            peak_bytes=held[frame],
            steps=_parts(direct or samples),
            library_lines=[each for each in _calls(innermost, sources) if each.source != place],
            calls=_calls(samples, sources),
        )

    frames = sorted({**beneath, **held}, key=lambda frame: (-own[frame], frame))
    return Profile(is_measured, list(map(line, frames)), _excerpts(frames, sources), own[None])


def _parts(samples: Iterable[_Sample]) -> list[Part]:
    shares: dict[int, float] = defaultdict(float)
    for sample in samples:
        shares[sample.step] += sample.share
    return sorted((Part(*each) for each in shares.items()), key=lambda part: -part.share)


def _calls(samples: Iterable[_Sample], sources: Sources) -> list[Call]:
    groups: dict[Frame, list[_Sample]] = defaultdict(list)
    for sample in samples:
        if sample.stack:
            groups[sample.stack[0]].append(sample._replace(stack=sample.stack[1:]))
    found = [
        Call(sources.place(frame), sources.text(frame).strip(), share, _calls(group, sources))
        for frame, group in groups.items()
        if (share := sum(each.share for each in group)) >= _SMALLEST_CALL
    ]
    return sorted(found, key=lambda call: -call.share)


def _excerpts(frames: Iterable[Frame], sources: Sources) -> list[Excerpt]:
    """The files in the order of their costliest lines."""
    shown: dict[str, set[int]] = defaultdict(set)
    for file, line in frames:
        last = min(line + _CONTEXT, len(sources.lines(file)))
        shown[file] |= {line, *range(max(line - _CONTEXT, 1), last + 1)}
    return [
        Excerpt(sources.file_name(file), [(n, sources.text(Frame(file, n))) for n in sorted(rows)])
        for file, rows in shown.items()
    ]
