"""`alias.scope` and `noalias` metadata for llvmlite instructions, from the slices they touch."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, islice
from typing import TypeVar

from llvmlite import ir

from slicewise.analysis.pointers import LOADED, Pointers, Region, Unknown
from slicewise.analysis.scopes import Among, Below, Scope, ScopeLists, encode, footprint
from slicewise.buffers.slices import Allocation, Slice
from slicewise.emitter.claims import claims_of
from slicewise.emitter.llvmlite_private import add_attribute, forget_text
from slicewise.emitter.scope_checks import Checks, addresses_of_slices
from slicewise.hlo.errors import ArgumentError

Access = TypeVar("Access", bound=ir.Instruction)

KINDS = ("alias.scope", "noalias")
MOST_NEIGHBOURS = 500


class _Node(ir.MDValue):
    """A node that is equal only to itself, which `Module.add_metadata` cannot make."""

    prefix = ""

    def __init__(self, module: ir.Module, operands: Sequence[ir.Value] = ()) -> None:
        super().__init__(module, operands, name=str(len(module.metadata)))
        self._reference = f"!{self.name}"

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def get_reference(self) -> str:
        return self._reference

    def __str__(self) -> str:
        # Not cached, unlike llvmlite's own: a list can change after it was printed.
        operands = ", ".join([operand.get_reference() for operand in self.operands])
        return f"{self._reference} = {self.prefix}!{{ {operands} }}"


class DistinctNode(_Node):
    """A node whose first operand is itself, which keeps LLVM from merging it with another."""

    prefix = "distinct "

    def __init__(self, module: ir.Module, *operands: ir.Value) -> None:
        super().__init__(module)
        self.operands = (self, *operands)


class _Identity(DistinctNode):
    """A scope or a domain. It refers to itself, so that LLVM copies it for each inlined call."""

    def __init__(self, module: ir.Module, label: str, *domain: _Identity) -> None:
        super().__init__(module, *domain, ir.MetaDataString(module, label))


class _PendingList(_Node):
    """A list whose entries are worked out when they are read: later accesses can change them."""

    def __init__(self, owner: AliasScopes, slices: frozenset[Slice], side: int) -> None:
        super().__init__(owner.module)
        self.owner, self.slices, self.side = owner, slices, side

    @property
    def operands(self) -> list[_Identity]:
        return self.owner._entries(self.slices, self.side)

    @operands.setter
    def operands(self, _: object) -> None:
        """llvmlite's constructor assigns to this."""


class _JoinedList(_Node):
    """The entries of several lists, for an instruction that has several annotators."""

    def __init__(self, module: ir.Module, parts: Sequence[ir.MDValue]) -> None:
        super().__init__(module)
        self.parts = parts

    @property
    def operands(self) -> list[ir.Value]:
        return [scope for part in self.parts for scope in part.operands]

    @operands.setter
    def operands(self, _: object) -> None:
        """llvmlite's constructor assigns to this."""


class AliasScopes:
    """Tells LLVM about every pair of annotated accesses that touch disjoint bytes.

    `slices` are those known in advance; others may be annotated all the same.
    """

    def __init__(self, llvm_module: ir.Module, slices: Iterable[Slice] = ()) -> None:
        if not isinstance(llvm_module, ir.Module):
            raise ArgumentError(f"expected an llvmlite.ir.Module, got {type(llvm_module).__name__}")
        self.module = llvm_module
        _checked(slices)  # Only slices that are annotated take part, which keeps the lists short.
        self._allocations: dict[Allocation, None] = {}
        self._lists: dict[frozenset[Slice], list[_PendingList]] = {}
        self._scopes: dict[Scope, _Identity] = {}
        self._encoded: dict[frozenset[Slice], ScopeLists] = {}
        self._line: list[Allocation] = []
        self._starts: list[int] = []

    def annotate(self, instruction: Access, *slices: Slice) -> Access:
        """State that the instruction touches no byte outside these slices, and return it.

        With no slices nothing is stated. A second call adds to the slices of the first.
        """
        _check_instruction(instruction, self.module)
        touched = frozenset(_checked(slices))
        if not touched:
            return instruction
        for side, kind in enumerate(KINDS):
            others = []
            for part in _parts(instruction.metadata.get(kind)):
                if isinstance(part, _PendingList) and part.owner is self:
                    touched |= part.slices
                else:
                    others.append(part)
            if touched not in self._lists:
                self._allocations.update((each.allocation, None) for each in slices)
                self._lists[touched] = [_PendingList(self, touched, n) for n in range(len(KINDS))]
            _attach(instruction, kind, self.module, [*others, self._lists[touched][side]])
        return instruction

    def annotate_function(
        self,
        function: ir.Function,
        roots: Mapping[ir.Value, Slice | Iterable[Slice]],
        *,
        checked: bool = False,
        bases: Mapping[Allocation, ir.Value] | None = None,
        on_failure: ir.Function | None = None,
    ) -> dict[ir.Instruction, str]:
        """Annotate each access of a finished function that can be traced to the root pointers.

        Returns the instructions that got no claim, each with the reason. With `checked`, a false
        claim prints the access and aborts, or is passed as a C string to `on_failure`. `bases`
        says where allocations start, if the roots do not.
        """
        _check_function(function, self.module)
        if not isinstance(roots, Mapping):
            raise ArgumentError(f"roots must map pointers to slices, got {type(roots).__name__}")
        if not checked and (bases or on_failure):
            raise ArgumentError("bases and on_failure are for checked=True")
        named: dict[ir.Value, list[Slice]] = {}
        regions: dict[ir.Value, Region] = {}
        for pointer, given in roots.items():
            _check_pointer(pointer, function, "a root")
            named[pointer] = _checked(given if isinstance(given, Iterable) else [given])
            name = f"the root {pointer.get_reference()}"
            regions[pointer] = (
                Region(name, otherwise=LOADED)
                if named[pointer]
                else Unknown(f"{name}, which has no slices")
            )
        for allocation, pointer in (bases or {}).items():
            if not isinstance(allocation, Allocation):
                raise ArgumentError(f"bases must have Allocations as keys, not {allocation!r}")
            _check_pointer(pointer, function, "a base")
        pointers = Pointers(function, regions)
        claims = claims_of(pointers, {regions[pointer]: named[pointer] for pointer in named})
        if checked:
            addresses = addresses_of_slices(claims, named, bases or {})
            checks = Checks(function, pointers, claims, on_failure)
            for pointer, offset, slice_ in addresses:
                checks.place(checks.after(pointer), slice_, pointer, slice_.size, offset)
        for instruction, slices in claims.slices.items():
            self.annotate(instruction, *slices)
        # In a loop that inlining or a tail call makes, one call's claims would cover the next's.
        add_attribute(function.attributes, '"disable-tail-calls"="true"')
        function.attributes.add("noinline")
        return claims.left_out

    def _entries(self, slices: frozenset[Slice], side: int) -> list[_Identity]:
        if len(self._encoded) != len(self._lists):
            self._encode()
        scopes = self._scopes
        return [scopes.get(each) or self._declare(each) for each in self._encoded[slices][side]]

    def _encode(self) -> None:
        # By name, so that the lists do not depend on the order of the calls.
        self._line = sorted(self._allocations, key=lambda each: (str(each.name), each.size))
        self._starts = list(accumulate((int(each.size) for each in self._line), initial=0))
        start_of = dict(zip(self._line, self._starts, strict=False))

        def on_line(slice_: Slice) -> tuple[int, int]:
            start = start_of[slice_.allocation] + int(slice_.offset)
            return start, start + int(slice_.size)

        footprints = {slices: footprint(map(on_line, slices)) for slices in self._lists}
        lists = encode(footprints.values())
        self._encoded = {slices: lists[each] for slices, each in footprints.items()}
        self._scopes = {}

    def _declare(self, scope: Scope) -> _Identity:
        # This may run while the module is being printed: the nodes join the end of its list.
        if isinstance(scope, Below):
            place = bisect_right(self._starts, scope.boundary, hi=len(self._line)) - 1
            label = f"below {self._line[place].name}+{scope.boundary - self._starts[place]}"
        elif isinstance(scope, Among):
            label = f"group {scope.first}:{scope.stop}"
        else:
            label = f"set {scope.footprint}"
        node = self._scopes[scope] = _Identity(self.module, label, _Identity(self.module, label))
        return node


class LocalScopes:
    """XLA's policy: one domain, a scope for each slice, and noalias lists of graph neighbours.

    Unlike there, a list belongs to the access and not to its slice, and a parameter has its real
    slice, so a donated one is never separated from the result that takes its place.
    """

    def __init__(self, llvm_module: ir.Module) -> None:
        self.module = llvm_module
        self._domain: _Identity | None = None
        self._scopes: dict[Slice, _Identity] = {}
        self._lists: dict[tuple[Slice, ...], _Node] = {}

    def annotate(
        self, instruction: Access, slices: Iterable[Slice], neighbours: Iterable[Slice]
    ) -> Access:
        """Separate the access from the first 500 neighbours that overlap none of its slices."""
        own = tuple(dict.fromkeys(slices))
        if own:
            apart = (each for each in dict.fromkeys(neighbours) if not any(map(each.overlaps, own)))
            instruction.set_metadata("alias.scope", self._list(own))
            if excluded := tuple(islice(apart, MOST_NEIGHBOURS)):
                instruction.set_metadata("noalias", self._list(excluded))
        return instruction

    def _list(self, slices: tuple[Slice, ...]) -> _Node:
        node = self._lists.get(slices)
        if node is None:
            node = self._lists[slices] = _Node(self.module, [self._scope(each) for each in slices])
        return node

    def _scope(self, slice_: Slice) -> _Identity:
        if slice_ not in self._scopes:
            self._domain = self._domain or _Identity(self.module, "slices")
            self._scopes[slice_] = _Identity(self.module, str(slice_), self._domain)
        return self._scopes[slice_]


def _checked(slices: Iterable[Slice]) -> list[Slice]:
    listed = list(slices)
    for each in listed:
        if not isinstance(each, Slice):
            raise ArgumentError(f"expected a Slice, got {type(each).__name__}")
    return listed


def _check_instruction(instruction: ir.Instruction, module: ir.Module) -> None:
    if not isinstance(instruction, ir.Instruction):
        raise ArgumentError(f"expected an llvmlite instruction, got {type(instruction).__name__}")
    if instruction.module is not module:
        raise ArgumentError(f"this {instruction.opname} belongs to another module than the scopes")


def _check_function(function: ir.Function, module: ir.Module) -> None:
    if not isinstance(function, ir.Function):
        raise ArgumentError(f"expected an llvmlite.ir.Function, got {type(function).__name__}")
    if function.module is not module:
        raise ArgumentError(f"function {function.name!r} belongs to another module than the scopes")
    if not function.blocks:
        raise ArgumentError(f"function {function.name!r} has no body")
    if "alwaysinline" in function.attributes:
        raise ArgumentError(
            f"function {function.name!r} is alwaysinline, but its claims hold for only one call"
        )
    for block in function.blocks:
        if not block.is_terminated:
            raise ArgumentError(f"block {block.name!r} of {function.name!r} is not finished")


def _check_pointer(pointer: ir.Value, function: ir.Function, role: str) -> None:
    if not isinstance(getattr(pointer, "type", None), ir.PointerType):
        raise ArgumentError(f"{role} must be an llvmlite pointer, not {pointer!r}")
    owner = pointer.function if isinstance(pointer, ir.Instruction) else None
    owner = owner or getattr(pointer, "parent", function)
    if owner is not function and owner is not function.module:
        raise ArgumentError(f"{role}, {pointer.get_reference()}, is not of {function.name!r}")


def _parts(node: ir.MDValue | None) -> Sequence[ir.MDValue]:
    if node is None:
        return ()
    return node.parts if isinstance(node, _JoinedList) else (node,)


def _attach(
    instruction: ir.Instruction, kind: str, module: ir.Module, parts: Sequence[ir.MDValue]
) -> None:
    instruction.set_metadata(kind, parts[0] if len(parts) == 1 else _JoinedList(module, parts))
    forget_text(instruction)  # It may have been printed already.
