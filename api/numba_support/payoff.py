"""Whether the scopes make any loop better, found by trying.

A variant whose loops are Numba's own only costs: a guard, a call, and other luck with registers and
alignment. So every access gets a tag, the function is optimized with and without the scopes, and
the tags show what became of each access. A tag is a type of `!tbaa` with a root of its own, which
LLVM carries along and concludes nothing from.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from slicewise.passes.tuning import tuning

_ACCESS = re.compile(r"  (%\S+ = load|store) ")
_TAG = re.compile(r", !tbaa (!\d+)")
_LABEL = r'"?((?<=")[^"]+|[-\w$.]+)"?'
_VECTOR = re.compile(r"<(vscale x )?\d+ x ")
_WORK = re.compile(r"= (fadd|fsub|fmul|fcmp|.*@llvm\.(?!masked|vector)).*(float|double|half)>")
_LONG_WORK = re.compile(r"= (fdiv|.*@llvm\.(sqrt|exp|log|sin|cos|pow)).*(float|double|half)>")


class Payoff(NamedTuple):
    gains: list[str]
    has_loss: bool
    better_scalar: set[int]  # The tags in loops that LLVM should be kept from vectorizing.


class _Loop(NamedTuple):
    """An innermost loop: the numbers of its lines, and of those that jump back."""

    lines: list[int]
    latches: list[int]


class _Outcome(NamedTuple):
    tags: set[int]
    is_vector: bool
    is_scattered: bool
    is_waiting: bool  # For the result of the last trip, so that its loads cost no time.


def tagged(text: str, skipped: re.Pattern[str]) -> str:
    """The module with a tag on each load and store, except in `skipped` functions."""
    lines, first, is_skipped = text.splitlines(), _unused_node(text), False
    nodes: list[str] = []
    for number, line in enumerate(lines):
        if line.startswith("define "):
            is_skipped = bool(skipped.search(line))
        elif _ACCESS.match(line) and not is_skipped and "!tbaa" not in line:
            root, type_, tag = (f"!{first + len(nodes) + n}" for n in range(3))
            lines[number] += f", !tbaa {tag}"
            nodes += [
                f'{root} = !{{!"slicewise.{number}"}}',
                f'{type_} = !{{!"{number}", {root}, i64 0}}',
                f"{tag} = !{{{type_}, {type_}, i64 0}}",
            ]
    return "\n".join(lines + nodes)


def has_loop(text: str) -> bool:
    return any(_loops(text.splitlines()))


def compare(without: str, with_scopes: str) -> Payoff:
    """Takes the two modules after they were optimized."""
    before, after = list(_outcomes(without)), list(_outcomes(with_scopes))
    was_vector = {tag for loop in before if loop.is_vector for tag in loop.tags}
    is_vector = {tag for loop in after if loop.is_vector for tag in loop.tags}
    remaining = {tag for loop in after for tag in loop.tags}
    new = [loop for loop in after if loop.is_vector and not loop.tags & was_vector]
    found = {
        "a loop is vectorized": any(not loop.is_scattered for loop in new),
        "loads or stores move out of a loop": any(
            len(loop.tags - remaining) >= tuning().accesses_saved
            for loop in before
            if not loop.tags & was_vector and not loop.is_waiting
        ),
    }
    return Payoff(
        [gain for gain, is_there in found.items() if is_there],
        any(x.is_vector and x.tags & remaining and not x.tags & is_vector for x in before),
        {tag for loop in new if loop.is_scattered for tag in loop.tags},
    )


def finished(text: str, better_scalar: set[int]) -> str:
    """The module without its tags, and with the loops around those marked to stay scalar."""
    lines, tags, hint = text.splitlines(), _tags(text), _unused_node(text)
    nodes = [f'!{hint} = !{{!"llvm.loop.vectorize.width", i32 1}}']
    for loop in _loops(lines):
        if _tags_in(loop, lines, tags) & better_scalar:
            node = f"!{hint + len(nodes)}"
            nodes.append(f"{node} = distinct !{{{node}, !{hint}}}")
            for latch in loop.latches:
                lines[latch] = re.sub(r", !llvm.loop !\d+", "", lines[latch])
                lines[latch] += f", !llvm.loop {node}"
    return _TAG.sub(lambda tag: "" if tag[1] in tags else tag[0], "\n".join(lines + nodes))


def _unused_node(text: str) -> int:
    return max(map(int, re.findall(r"^!(\d+) = ", text, re.MULTILINE)), default=-1) + 1


def _tags(text: str) -> dict[str, int]:
    """LLVM numbers its nodes anew each time, so a tag is known by the name of its type."""
    types = dict(re.findall(r'^(!\d+) = !\{!"(\d+)", !\d+, i64 0\}', text, re.MULTILINE))
    nodes = re.findall(r"^(!\d+) = !\{(!\d+), \2, i64 0\}", text, re.MULTILINE)
    return {node: int(types[type_]) for node, type_ in nodes if type_ in types}


def _tags_in(loop: _Loop, lines: list[str], tags: dict[str, int]) -> set[int]:
    return {tags[x] for number in loop.lines for x in _TAG.findall(lines[number]) if x in tags}


def _outcomes(text: str) -> Iterator[_Outcome]:
    lines, tags = text.splitlines(), _tags(text)
    for loop in _loops(lines):
        body = [lines[number] for number in sorted(loop.lines)]
        accesses = [line for line in body if _ACCESS.match(line) or "@llvm.masked." in line]
        lanes = max(map(int, re.findall(r"<(?:vscale x )?(\d+) x ", " ".join(body))), default=1)
        # LLVM either has an instruction for scattered elements, or moves them one by one.
        scattered = sum(bool(re.search(r"@llvm\.masked\.(gather|scatter)", x)) for x in accesses)
        scattered += sum(not _VECTOR.search(line) for line in accesses) // lanes
        work = sum(bool(_WORK.search(line)) for line in body)
        enough = tuning().work_per_scattered_access
        work += sum(enough * lanes for line in body if _LONG_WORK.search(line))
        is_waiting = _carried_steps(body) * tuning().instructions_per_carried_step >= len(body)
        yield _Outcome(
            _tags_in(loop, lines, tags), lanes > 1, work < enough * scattered, is_waiting
        )


def _carried_steps(body: list[str]) -> int:
    """The longest chain of floating-point steps from a value to the same one of the next trip."""
    defined = [found for line in body if (found := re.match(r"  (%\S+) = (\w+) (.*)", line))]
    longest = 0
    for phi in (x for x in defined if x[2] == "phi" and re.search(r"(float|double) \[", x[3])):
        steps = {phi[1]: 0}
        for each in defined:
            if each[1] not in steps and (earlier := [steps[x] for x in _used(each) if x in steps]):
                steps[each[1]] = max(earlier) + (each[2] != "phi")
        longest = max(longest, *(steps.get(name, 0) for name in _used(phi)))
    return longest


def _used(definition: re.Match[str]) -> list[str]:
    return re.findall(r'%(?:"[^"]*"|[-\w$.]+)', definition[3])


def _loops(lines: list[str]) -> Iterator[_Loop]:
    blocks: dict[str, list[int]] = {}
    for number, line in enumerate(lines):
        if line.startswith("define "):
            blocks, label = {}, ""
        elif found := re.match(rf"{_LABEL}:", line):
            label = found[1]
        elif line.startswith("  "):
            blocks.setdefault(label, []).append(number)
        elif line == "}":
            yield from _innermost_loops(blocks, lines)


def _innermost_loops(blocks: dict[str, list[int]], lines: list[str]) -> Iterator[_Loop]:
    targets = {
        label: re.findall(rf"label %{_LABEL}", " ".join(lines[number] for number in numbers))
        for label, numbers in blocks.items()
    }
    sources: dict[str, list[str]] = {next(iter(blocks)): []}
    latches: dict[str, list[str]] = {}
    path = {label: iter(targets[label]) for label in sources}
    while path:
        label = next(reversed(path))
        target = next(path[label], None)
        if target is None:
            del path[label]
            continue
        if target in path:
            latches.setdefault(target, []).append(label)
        elif target not in sources:
            path[target] = iter(targets[target])
        sources.setdefault(target, []).append(label)
    for header, ends in latches.items():
        body = list(dict.fromkeys([header, *ends]))
        for label in body:
            body += (x for x in sources[label] if label != header and x not in body)
        if not any(label in latches for label in body[1:]):
            numbers = [number for label in body for number in blocks[label]]
            yield _Loop(numbers, [blocks[label][-1] for label in ends])
