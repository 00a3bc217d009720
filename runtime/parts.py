"""Cuts a program's IR into modules that threads can compile side by side.

It cuts only where LLVM would not look across anyway: at functions that are never inlined.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

_DEFINITION = re.compile(r'^define [^@]*@"([^"]*)".*\n\{\n(?:[^}\n].*\n|\n)*\}\n', re.MULTILINE)
_KEPT_VARIANTS = re.compile(r'^@"llvm\.compiler\.used".*\n', re.MULTILINE)
_NAME = re.compile(r'@"([^"]*)"')
_HELPERS = "slicewise."  # The math functions, of which each part has its own copy.


def parts_of(ir_text: str, most: int, least_size: int) -> list[str]:
    """At most so many modules, which have about `least_size` characters of code or more."""
    functions = {match[1]: match[0] for match in _DEFINITION.finditer(ir_text)}
    roots = {name: text for name, text in functions.items() if _stands_alone(name, text)}
    calls = {name: _NAME.findall(text, text.index("\n")) for name, text in functions.items()}

    def size(name: str) -> int:
        inlined = (each for each in calls[name] if each in functions and each not in roots)
        return len(functions[name]) + sum(map(size, inlined))

    sizes = {name: size(name) for name in roots}
    total = sum(sizes.values())
    count = min(most, len(roots), 1 + (total - max(sizes.values(), default=0)) // least_size)
    if count <= 1:
        return [ir_text]
    shares: list[list[str]] = [[] for _ in range(count)]
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        min(shares, key=lambda share: sum(map(sizes.__getitem__, share))).append(name)
    common = _DEFINITION.sub("", ir_text)
    return [_part(share, functions, roots, calls, common) for share in shares]


def _stands_alone(name: str, definition: str) -> bool:
    header = definition[: definition.index("\n")]
    return not name.startswith(_HELPERS) and " alwaysinline" not in header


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
                texts[name] = texts[name].partition("\n")[0].replace("define", "declare", 1) + "\n"
            else:
                include(calls[name])

    include(own)
    if any("vector-function-abi-variant" in text for text in texts.values()):
        include(name for line in _KEPT_VARIANTS.findall(common) for name in _NAME.findall(line))
    else:
        common = _KEPT_VARIANTS.sub("", common)
    return "".join([common, "\n", *texts.values()])
