"""Reads emitted IR, and traces each load, store and memory intrinsic to where it goes."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slicewise.hlo.errors import CheckError

_NAME = r'[%@](?:"[^"]*"|[\w.]+)'
_FUNCTION = re.compile(rf"^define [^@]*({_NAME})\((.*)\)[^\n]*\n\{{\n((?s:.*?))^\}}", re.MULTILINE)
_POINTER_OPS = r"alloca|getelementptr|phi +ptr|select +i1 \S+ ptr|load ptr|ptrtoint|inttoptr"
_DEFINITION = re.compile(rf"^  ({_NAME}) = ({_POINTER_OPS}) ?(.*)", re.MULTILINE)
_GEP = re.compile(rf"(?:inbounds )?(.+), ptr ({_NAME}), (?:i\d+|<\d+ x i\d+>) (.+)$")
_LOAD = re.compile(rf"  \S+ = load (.+?), ptr ({_NAME})")
_STORE = re.compile(rf"  store (<\d+ x \w+>|\w+) (.+), ptr ({_NAME})")
_CALL = re.compile(rf"  (?:\S+ = )?(?:\w+ )?call [^@]*({_NAME})\((.*)\)")
_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}


class Target(NamedTuple):
    """`kind` is table, arena, entry (of the table), stack, global, host or context."""

    kind: str
    key: int | str = 0
    offset: int = 0  # The part of it that was known before any index from a register was added.
    is_exact: bool = True


class Access(NamedTuple):
    op: str  # The plan's op that it is a part of.
    line: str
    is_write: bool
    size: int | None
    targets: frozenset[Target]
    call: object = None  # Of a shared function. LLVM compares only the accesses of one such call.


Targets = frozenset[Target]


def accesses_of(llvm_ir: str, entry: str) -> list[Access]:
    matches = list(_FUNCTION.finditer(llvm_ir))
    functions = {match[1]: (match[2], match[3]) for match in matches}
    never_inlined = (m[1] for m in matches if " noinline " in m[0].partition("\n")[0])
    shared = {name for name in never_inlined if name.startswith('@"shared')}
    given = [frozenset([Target(kind)]) for kind in ("table", "arena", "context")]
    pending = [_Call(f'@"{entry}"', given, "", {})]
    found: list[Access] = []
    unvisited = {
        name for name, (_, body) in functions.items() if re.search(r" (load|store) ", body)
    }
    while pending:
        call = pending.pop()
        unvisited.discard(call.function)
        reader = _Reader(call, *functions[call.function])
        within = object() if call.function in shared else call.within
        found += (each._replace(call=within) for each in reader.accesses())
        pending += [c._replace(within=within) for c in reader.calls if c.function in functions]
    if unvisited:
        raise CheckError(f"{min(unvisited)}: has accesses, but is given no pointer to trace")
    return found


class _Call(NamedTuple):
    function: str
    arguments: Sequence[Targets]
    op: str
    stored: dict[Target, Targets]  # The pointers that the caller has put into memory.
    within: object = None  # The call of a shared function that it is part of.


class _Reader:
    def __init__(self, call: _Call, parameters: str, body: str) -> None:
        self.call, self.body = call, body
        self.calls: list[_Call] = []
        self.stored = dict(call.stored)
        # A thread's copies of a part of the arena. The call that is given the part stands for all.
        self.copies: set[str] = set()
        self.targets = dict(zip(re.findall(_NAME, parameters), call.arguments, strict=False))
        self._trace()

    def _of(self, name: str) -> Targets:
        if name.startswith("@"):
            return frozenset([Target("global", name)])
        return self.targets.get(name, frozenset())

    def _trace(self) -> None:
        definitions = {name: (op, rest) for name, op, rest in _DEFINITION.findall(self.body)}
        users = defaultdict(list)
        for name, (_, rest) in definitions.items():
            for used in re.findall(_NAME, rest):
                users[used].append(name)
        pending = list(definitions)[::-1]
        while pending:
            name = pending.pop()
            found = self._of(name) | self._evaluate(name, *definitions[name])
            if len(found) > 1000:  # A pointer that a loop advances.
                least = {t[:2]: t for t in sorted(found, reverse=True)}
                found = frozenset(t._replace(is_exact=False) for t in least.values())
            if found != self._of(name):
                self.targets[name] = found
                pending += users[name]

    def _evaluate(self, name: str, op: str, rest: str) -> Targets:
        if op == "alloca":
            return frozenset([Target("stack", f"{name} of {self.call.function}")])
        if op == "inttoptr":
            return frozenset([Target("host")])
        if op == "getelementptr":
            if (match := _GEP.match(rest)) is None:
                raise CheckError(f"{self.call.function}: cannot trace getelementptr {rest}")
            element, base, index = match.groups()
            if not index.lstrip("-").isdigit():
                return frozenset(t._replace(is_exact=False) for t in self._of(base))
            step = int(index) * _size_of(element)
            return frozenset(
                t._replace(offset=t.offset + step * t.is_exact) for t in self._of(base)
            )
        sources = [target for used in re.findall(_NAME, rest) for target in self._of(used)]
        if op != "load ptr":
            return frozenset(sources)
        return frozenset(loaded for slot in sources for loaded in self._loaded_from(slot))

    def _loaded_from(self, slot: Target) -> Targets:
        if slot.kind == "table" and slot.is_exact:
            return frozenset([Target("entry", slot.offset // 8)])
        return self.call.stored.get(slot, frozenset())

    def _lines(self) -> Iterator[tuple[str, str]]:
        """Each line with its op: the one named by the last comment on the way there."""
        blocks: dict[str, list[str]] = {}
        for line in self.body.splitlines():
            if line.startswith(" "):
                blocks[next(reversed(blocks))].append(line)
            elif line:
                blocks[line.rstrip(":").strip('"')] = []
        pending = [(next(iter(blocks)), self.call.op)]
        while pending:
            label, op = pending.pop()
            for line in blocks.pop(label, ()):
                if line.startswith("  ; op "):
                    op = ast.literal_eval(line.removeprefix("  ; op "))
                elif "label %" in line:
                    pending += [(each, op) for each in re.findall(r'label %"([^"]*)"', line)]
                elif " load " in line or " store " in line or " ptr" in line or "(ptr" in line:
                    yield op, line

    def accesses(self) -> Iterator[Access]:
        for op, line in self._lines():
            if match := _LOAD.match(line):
                yield Access(op, line, False, _size_of(match[1]), self._of(match[2]))
            elif match := _STORE.match(line):
                yield Access(op, line, True, _size_of(match[1]), self._of(match[3]))
                if match[2] in self.targets:
                    self.stored |= dict.fromkeys(self._of(match[3]), self._of(match[2]))
            elif match := _CALL.match(line):
                yield from self._called(op, line, match[1], match[2])
            elif " load " in line or " store " in line:
                raise CheckError(f"{op}: cannot trace {line.strip()}")

    def _called(self, op: str, line: str, function: str, arguments: str) -> Iterator[Access]:
        names = re.findall(rf"ptr>? ({_NAME})", arguments)
        pointers = [self._of(name) for name in names]
        if function.startswith(('@"llvm.mem', '@"llvm.masked')):
            length = re.search(r"i64 (\d+), i1 \w+$", arguments)
            writes = not function.startswith(('@"llvm.masked.load', '@"llvm.masked.gather'))
            for position, targets in enumerate(pointers):
                size = int(length[1]) if length else None
                yield Access(op, line, writes and position == 0, size, targets)
        elif function == '@"slicewise_parallel"':
            self.calls.append(_Call(names[1], pointers[2:], op, dict(self.stored)))
        elif function == '@"aligned_alloc"':
            self.copies.add(line.split()[0])
        elif self.copies.isdisjoint(names):
            self.calls.append(_Call(function, pointers, op, {}))


def _size_of(type_: str) -> int:
    count = re.match(r"[<\[](\d+) x ", type_)
    scalars = re.findall(r"i\d+|half|bfloat|float|double|ptr", type_)
    total = sum(_BYTES.get(each) or -(-int(each[1:]) // 8) for each in scalars)
    return total * int(count[1]) if count else total
