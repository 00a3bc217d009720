"""The user's own words for the compiler's values, and numbers as people read them."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace

from slicewise.buffers.slices import Slice
from slicewise.hlo.ir import Instruction, Module
from slicewise.hlo.printer import print_instruction
from slicewise.hlo.stacks import Stack
from slicewise.pipeline import Lowered
from slicewise.report.sources import Sources, own_frame

_WORD = re.compile(r"[\w.\-]+")
_SUFFIX = re.compile(r"\.(?:fusion|cluster)(?=__\d+|$)")
_NUMBER = re.compile(r"__(\d+)(?=$|\.)")
_LONGEST_LITERAL = 16
_LONGEST_LINE = 600


INTERNAL = {"internal": True}  # For a field of the facts that no form of the report shows.


@dataclass(frozen=True)
class Origin:
    """Where an instruction comes from, as far as its metadata says."""

    op_name: str
    source: str


class Labels:
    def __init__(self, module: Module, lowered: Lowered, sources: Sources) -> None:
        self.plan, self.sources = lowered.assignment, sources
        ops = list(module.instructions())
        counts = Counter(op.name for op in ops)
        self._names = set(counts)
        self._written = {op.name: op for op in ops if counts[op.name] == 1}
        # The passes keep the names of arrays. A loop or a write gets its own name back here.
        compiled = list(lowered.fused.module.instructions())
        own = {(op.name, op.opcode) for op in ops}
        kept = {op.name for op in compiled}
        self._restored: dict[str, str] = {}
        for op in compiled:
            if (stem := _NUMBER.sub("", op.name), op.opcode) in own and stem not in kept:
                kept.add(stem)
                self._restored[op.name] = stem

    def name(self, name: str) -> str:
        """The user's own name, or one with a "#", which no name of the user's can have."""
        name = name if name in self._names else _SUFFIX.sub("", name)
        name = self._restored.get(name, name)
        return name if name in self._names else _NUMBER.sub(r"#\1", name)

    def source(self, stack: Stack) -> str:
        return self.sources.place(own_frame(stack))

    def origin(self, op: Instruction, stack: Stack = ()) -> Origin | None:
        op_name = str(op.metadata.get("op_name", ""))
        source = self.source(stack or self.sources.stack(op))
        return Origin(op_name, source) if op_name or source else None

    def value(self, reference: Instruction) -> str:
        role = self.plan.program.roles.get(reference)
        if role is not None and role.kind == "result":
            return f"result {role.result}"
        return self.name(reference.name)

    def sentence(self, text: str) -> str:
        return _WORD.sub(lambda word: self.name(word[0]), text)

    def slice(self, place: Slice) -> str:
        name = self.sentence(place.allocation.name)
        is_whole = place.size == place.allocation.size and place.allocation is not self.plan.arena
        return name if is_whole else f"{name}[{place.offset}:{place.end}]"

    def written(self, name: str) -> Instruction | None:
        """The user's instruction behind a name, unless several have that name."""
        return self._written.get(name)

    def line(self, op: Instruction) -> str:
        """The instruction as HLO, without metadata or long literals."""
        own = {each: self.name(each.name) for each in (op, *op.operands)}
        if op.opcode == "constant" and op.array.size > _LONGEST_LITERAL:
            return f"{own[op]} = {op.type} constant({{...}})"
        bare = replace(op, metadata={})
        callees = {callee: self.name(callee.name) for callee in op.called}
        text = print_instruction(bare, {bare: own[op], **own, **callees})
        return text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}…"


def size_text(size: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{_three_digits(size / scale)} {unit}"
    return counted(size, "byte")


def time_text(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{_three_digits(seconds / scale)} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def share_text(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _three_digits(number: float) -> str:
    return f"{number:.3g}" if number < 100 else f"{number:.0f}"
