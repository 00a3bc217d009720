"""Cuts a program's IR into modules that threads can compile side by side.

It cuts only where LLVM would not look across anyway: at functions that are never inlined.
Functions of different effort never share a module, as the same passes run on all of it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from slicewise.emitter.interface import Effort
from slicewise.passes.tuning import tuning

_DEFINITION = re.compile(r'^define [^@]*@"([^"]*)".*\n\{\n(?:[^}\n].*\n|\n)*\}\n', re.MULTILINE)
_KEPT_VARIANTS = re.compile(r'^@"llvm\.compiler\.used".*\n', re.MULTILINE)
_NAME = re.compile(r'@"([^"]*)"')
_HELPERS = "slicewise."  # The math functions, of which each part has its own copy.


class Part(NamedTuple):
    text: str
    effort: Effort


def parts_of(ir_text: str, threads: int) -> list[Part]:
    """Modules for so many threads to take as they come free, the longest first."""
    functions = {match[1]: match[0] for match in _DEFINITION.finditer(ir_text)}
    roots = {name: text for name, text in functions.items() if _stands_alone(name, text)}
    calls = {name: _NAME.findall(text, text.index("\n")) for name, text in functions.items()}
    efforts = {name: Effort.named_in(_header(text)) for name, text in roots.items()}

    def cost(name: str, effort: Effort) -> int:
        text = functions[name]
        own = text.count("\n") * (1 if effort is Effort.TIDY else tuning().optimized_line)
        if effort is Effort.VECTORIZE:
            own += text.count("\nloop") * tuning().vectorized_loop
        inlined = (each for each in calls[name] if each in functions and each not in roots)
        return own + sum(cost(each, effort) for each in inlined)

    costs = {name: cost(name, efforts[name]) for name in roots}
    spare = sum(costs.values()) - max(costs.values(), default=0)
    is_alone = threads == 1 or spare < tuning().part_size
    if is_alone and set(efforts.values()) <= {Effort.VECTORIZE}:
        return [Part(ir_text, Effort.VECTORIZE)]
    # The costs are rough, so parts shrink as the work runs out, and the last ones even it up.
    left, groups = sum(costs.values()), []
    waiting = sorted(costs, key=costs.__getitem__, reverse=True)
    while waiting:
        room = left if is_alone else max(left // threads, 2 * tuning().part_size)
        effort, size = efforts[waiting[0]], 0
        group: list[str] = []
        for name in waiting:
            if efforts[name] is effort and (not group or size + costs[name] <= room):
                group.append(name)
                size += costs[name]
        groups.append((size, group, effort))
        left, waiting = left - size, [name for name in waiting if name not in group]
    common = _DEFINITION.sub("", ir_text)
    return [
        Part(_part(group, functions, roots, calls, common), effort)
        for _, group, effort in sorted(groups, reverse=True)
    ]


def _header(definition: str) -> str:
    return definition[: definition.index("\n")]


def _stands_alone(name: str, definition: str) -> bool:
    return not name.startswith(_HELPERS) and " alwaysinline" not in _header(definition)


def _part(
    own: list[str],
    functions: Mapping[str, str],
    roots: Mapping[str, str],
    calls: Mapping[str, Iterable[str]],
    common: str,
) -> str:
    texts: dict[str, str] = {}

    def include(names: Iterable[str]) -> None:
        for name in (each for each in names if each in functions and each not in texts):
            texts[name] = functions[name]
            if name in roots:
                texts[name] = texts[name].replace("define internal ", "define hidden ", 1)
            if name in roots and name not in own:
                header = _header(texts[name]).partition(" !dbg ")[0]
                texts[name] = header.replace("define", "declare", 1) + "\n"
            else:
                include(calls[name])

    include(own)
    if any("vector-function-abi-variant" in text for text in texts.values()):
        include(name for line in _KEPT_VARIANTS.findall(common) for name in _NAME.findall(line))
    else:
        common = _KEPT_VARIANTS.sub("", common)
    return "".join([common, "\n", *texts.values()])
