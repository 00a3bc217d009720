"""Confirms that the metadata in emitted IR tells LLVM nothing false."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from slicewise.buffers.checker.accesses import Access, Target
from slicewise.buffers.checker.contents import Bytes
from slicewise.buffers.checker.layout import Layout, MemoryBlock, spelled
from slicewise.buffers.checker.machine import Trace
from slicewise.hlo.errors import CheckError

_NODE = re.compile(r"^(!\d+) = (?:distinct )?!\{(.*)\}$", re.MULTILINE)
_FACT = re.compile(r"!(alias\.scope|noalias|invariant\.load) (!\d+)")
_EVERYTHING = 1 << 62


class Claim(NamedTuple):
    """The metadata lists of an access, by their numbers."""

    scopes: str | None
    noalias: str | None


def claim_of(line: str) -> Claim:
    facts = dict(_FACT.findall(line))
    return Claim(facts.get("alias.scope"), facts.get("noalias"))


class Separation:
    """LLVM's rule: in some domain one access has scopes, all in the other's noalias list."""

    def __init__(self, llvm_ir: str) -> None:
        self._nodes = dict(_NODE.findall(llvm_ir))
        self._by_domain = cache(self._read_list)

    def _operands(self, node: str) -> list[str]:
        return re.findall(r"!\d+", self._nodes[node].partition('!"')[0])

    def _read_list(self, node: str | None) -> dict[str, set[str]]:
        scopes = defaultdict(set)
        for scope in self._operands(node) if node else ():
            scopes[self._operands(scope)[-1]].add(scope)
        return dict(scopes)

    def separates(self, first: Claim, second: Claim) -> bool:
        return any(
            scopes <= self._by_domain(other.noalias).get(domain, set())
            for one, other in ((first, second), (second, first))
            for domain, scopes in self._by_domain(one.scopes).items()
        )


class _Use(NamedTuple):
    claim: Claim
    is_write: bool


def check_annotations(
    llvm_ir: str, accesses: Sequence[Access], mode: str, layout: Layout, trace: Trace
) -> int:
    """Returns how many pairs of claims on common bytes were compared."""
    locator = _Locator(layout, trace)
    uses: dict[Hashable, dict[tuple[int, int, _Use], tuple[str, Bytes]]] = defaultdict(dict)
    for access in accesses:
        claim, is_invariant = claim_of(access.line), "!invariant.load" in access.line
        if mode == "none" and (any(claim) or is_invariant):
            raise CheckError(f"{access.op}: has metadata in mode 'none': {access.line.strip()}")
        if mode != "none" and not any(claim):
            raise CheckError(f"{access.op}: has no metadata: {access.line.strip()}")
        for place in locator.places(access):
            assert isinstance(place.owner, MemoryBlock)
            if access.is_write and place.owner.is_read_only:
                raise CheckError(f"{access.op}: stores to {spelled(place)}, which is read-only")
            if is_invariant and not place.owner.is_read_only:
                raise CheckError(
                    f"{access.op}: calls {spelled(place)} invariant, but it may change"
                )
            if not place.owner.is_read_only:
                shared = locator.shared(place)
                key = (shared.start, shared.end, _Use(claim, access.is_write))
                uses[shared.owner, access.call].setdefault(key, (access.op, place))
    separation, compared = Separation(llvm_ir), set()
    for examples in uses.values():
        reaching: dict[_Use, tuple[int, str, Bytes]] = {}
        for (start, end, use), (op, place) in sorted(examples.items(), key=lambda x: x[0][:2]):
            reaching = {other: last for other, last in reaching.items() if last[0] > start}
            if use not in reaching or reaching[use][0] < end:
                reaching[use] = (end, op, place)
            for other, (_, other_op, other_place) in reaching.items():
                pair = (use.claim, other.claim)
                if (use.is_write or other.is_write) and pair not in compared:
                    compared.add(pair)
                    if separation.separates(*pair):
                        raise CheckError(
                            f"{op}: its access to {spelled(place)} is declared apart from that of"
                            f" {other_op} to {spelled(other_place)}, but they can share a byte"
                        )
    return len(compared)


class _Locator:
    """An index from a register is taken to stay in its operand, which a checked run confirms."""

    def __init__(self, layout: Layout, trace: Trace) -> None:
        self.layout, self.trace = layout, trace
        self._others: dict[tuple[str, int | str], MemoryBlock] = {}
        self._leaders = {
            block: group[0][0]
            for group in layout.groups.values()
            for block, _ in group
            if len(group) > 1
        }

    def shared(self, place: Bytes) -> Bytes:
        """References that may overlap may do so at any offset."""
        leader = self._leaders.get(place.owner) if isinstance(place.owner, MemoryBlock) else None
        return Bytes(leader, 0, _EVERYTHING) if leader else place

    def places(self, access: Access) -> set[Bytes]:
        found = {place for target in access.targets for place in self._places(access, target)}
        if not found and access.size != 0 and not self._has_empty_operand(access):
            targets = ", ".join(f"{t.kind} {t.key}+{t.offset}" for t in sorted(access.targets))
            raise CheckError(
                f"{access.op}: goes to {targets or 'an unknown place'}, outside its operands:"
                f" {access.line.strip()}"
            )
        return {place for place in found if place.size}

    def _has_empty_operand(self, access: Access) -> bool:
        """Code that never runs may index an array that has no elements."""
        return any(not place.size for place, _ in self.trace.used.get(access.op, ()))

    def _places(self, access: Access, target: Target) -> Iterator[Bytes]:
        operands = self.trace.used.get(access.op, set())
        size = access.size if target.is_exact else None
        if target.kind == "host":
            yield from (place for place, is_from_host in operands if is_from_host)
            return
        block = self._planned_block(target)
        if block is None:
            name, is_constant = f"{target.kind} {target.key}", target.kind != "stack"
            block = self._others.setdefault(target[:2], MemoryBlock(name, _EVERYTHING, is_constant))
            yield (
                Bytes(block, 0, _EVERYTHING) if size is None else Bytes(block, target.offset, size)
            )
            return
        start = Bytes(block, target.offset, size or 1)
        around = [place for place, _ in operands if place.meets(start)]
        if size is not None:
            is_poison = "llvm.memset" in access.line and start.end <= block.size
            if is_poison or any(p.start <= start.start and start.end <= p.end for p in around):
                yield Bytes(block, target.offset, size)
        elif around:
            # Of an array and a run of it that start together, only the run is certain.
            yield min(around, key=lambda place: (place.start != target.offset, place.size))

    def _planned_block(self, target: Target) -> MemoryBlock | None:
        if target.kind == "entry" and int(target.key) < len(self.layout.parameters):
            return self.layout.parameters[int(target.key)]
        return self.layout.arena if target.kind == "arena" else None
