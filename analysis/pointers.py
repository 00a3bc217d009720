"""Where the loads and stores of an llvmlite function can point.

Why it is sound. The claim is: in any call, an access whose set holds no `Unknown` touches only the
regions in that set.

1. Every value has a set of regions, and every instruction that passes an address on is an
   inclusion between sets: offsets, casts, selects, phis, and the parts of aggregates. An offset is
   taken to stay in its region. `flow.Closure` gives the least solution, so a set covers every trip
   of every loop: two pointers that swap each get both regions.
2. Whatever is not understood gives an `Unknown`, which spreads as any region does, and its operands
   *escape*. An access that may go through an `Unknown` is claimed nothing of.
3. A load includes every write that can reach it along some path. A write hides earlier ones only
   if both name the same stack slot outright, at a constant offset. Bytes that are read in other
   pieces than they were written in are unknown, and what they held escapes.
4. Code that is not seen (a call, another thread, a store through an `Unknown`) can reach only what
   has escaped. It counts as a write of an `Unknown` to all of that, at its place in the function.
   What an escaped region holds has escaped too.
5. Which writes reach a load depends on the sets, so 3 and 4 are repeated until nothing grows.

That different regions are different bytes is for the caller to make true.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from llvmlite import ir

from slicewise.analysis.flow import Closure, Node, Tree, nodes_of
from slicewise.analysis.instructions import (
    Layout,
    Touch,
    callee_name,
    is_pointer,
    predecessors,
    touches,
)


class Region(Node):
    """Some memory. `holds` says where the pointers in it point at first, by their offsets.

    Writes to a region are `followed`, or else its pointers are taken never to change.
    """

    __slots__ = ("followed", "holds", "name", "otherwise")

    def __init__(
        self,
        name: str,
        holds: Mapping[int, Region] | None = None,
        otherwise: Region | None = None,
        followed: bool = False,
    ) -> None:
        super().__init__([], opaque=True)
        self.name, self.holds, self.followed = name, holds or {}, followed
        self.otherwise = otherwise  # What the other bytes hold. None: nothing that may be used.


class Unknown(Region):
    """Any memory at all. The name says where such an address comes from."""


class Slot(Region):
    """The memory of an `alloca`."""


NUMBER = Unknown("an address that was an integer")
LOADED = Unknown("a pointer that was loaded from memory that is not followed")
IN_PIECES = Unknown("a pointer that was stored in other pieces than it is loaded in")
_CHANGED = Unknown("a pointer that an untraced store may have changed")
_MOVED = Region("not at the start of its region")  # Only a mark, which offsets add to a set.
_NOTHING = Node([])  # Null, zero and undefined values.
_LONGEST_COPY = 1024  # A `memcpy` of up to this many bytes is followed word by word.

_CASTS = frozenset(("bitcast", "addrspacecast", "ptrtoint", "inttoptr"))
_SHUFFLES = {"extractelement": 1, "insertelement": 2, "shufflevector": 2}  # Operands with lanes.
_WITHOUT_FLOW = frozenset(("icmp", "fcmp", "br", "switch", "ret", "ret void", "unreachable", ";"))
_ARITHMETIC = re.compile(
    r"f?(add|sub|mul|neg)|[suf](div|rem)|shl|[la]shr|and|x?or|(fp)?trunc|([sz]|fp)ext|fpto[su]i"
    r"|[su]itofp"
)
_MARKERS = ("llvm.lifetime.", "llvm.dbg.", "llvm.assume", "llvm.prefetch")
_OFFSET_OF_GLOBAL = re.compile(r'(?:(?:getelementptr|bitcast) [^@]*)@"([^"]*)"[^@]*')


class _Write(NamedTuple):
    instruction: ir.Instruction
    address: Node
    offset: int | None
    size: int | None
    value: Node
    slot: ir.Value | None = None  # The `alloca`, if the address names it outright.
    type: ir.Type | None = None
    only_traced: bool = False


class _Read(NamedTuple):
    instruction: ir.Instruction
    address: Node
    offset: int | None
    size: int | None
    value: Node
    slot: ir.Value | None


class Pointers:
    """The solution for one function. `roots` gives the region of some of its values.

    A subclass can say more about calls.
    """

    def __init__(self, function: ir.Function, roots: Mapping[ir.Value, Region]) -> None:
        self.layout = Layout(function.module)
        self.slots: dict[Region, ir.Instruction] = {}
        self.unseen: dict[ir.Instruction, Unknown] = {}  # Where other code can run.
        self._roots = roots
        self._predecessors = predecessors(function)
        self.instructions = [each for block in self._predecessors for each in block.instructions]
        self._position = {each: number for number, each in enumerate(self.instructions)}
        self._trees: dict[ir.Value, Tree] = dict(roots)
        self._escapes = Node([])
        self._reads: list[_Read] = []
        self._writes: list[_Write] = []
        self._written: dict[Region, list[_Write]] = {}  # As of the last round of the fixed point.
        self._histories: dict[Region, dict[tuple[object, ...], _History]] = defaultdict(dict)
        # A root that the function computes may lead to any stack slot that has escaped.
        self._computed = {roots[each] for each in roots if isinstance(each, ir.Instruction)}
        self._phis: list[tuple[ir.Instruction, Tree]] = []
        for instruction in self.instructions:
            tree = self._visit(instruction)
            if instruction in roots:
                self._escapes.inputs += nodes_of(tree)
            else:
                self._trees[instruction] = tree
        for phi, tree in self._phis:
            for value, block in phi.incomings:
                if block in self._predecessors:
                    _include(tree, self._tree(value))
        self._solve()

    def share(self, regions: Iterable[Region]) -> None:
        """Other code knows of these regions from the start."""
        self._escapes.inputs += regions
        self._solve()

    def regions(self, value: ir.Value) -> frozenset[Region]:
        return self._closure.of(self._tree(value)) - {_MOVED}

    def accesses(self) -> Iterator[tuple[ir.Instruction, Touch, frozenset[Region]]]:
        for instruction in self.instructions:
            for touch in touches(instruction, self.layout):
                yield instruction, touch, self.regions(touch.pointer)

    # What a subclass may know better.

    def call(self, call: ir.Instruction) -> Tree:
        """State what a call does, and give its result."""
        name = callee_name(call)
        if name.startswith(_MARKERS):
            return _NOTHING
        self.escape(call)
        attributes = {*call.attributes, *getattr(call.callee, "attributes", ())}
        is_math = name.startswith("llvm.") and not any(is_pointer(x.type) for x in call.args)
        if not is_math and "readnone" not in attributes:
            self.unseen[call] = Unknown(f"a pointer that {name} may have changed")
        return Unknown(f"a pointer that {name} returned") if is_pointer(call.type) else NUMBER

    def stranger(self, value: ir.Argument | ir.GlobalValue) -> Unknown:
        kind = "argument" if isinstance(value, ir.Argument) else "global"
        return Unknown(f"the {kind} {value.get_reference()}, which is not a root")

    def may_be_address(self, type_: ir.Type | None, held: frozenset[Region]) -> bool:
        """Whether storing such a value at an unknown place can change a pointer."""
        return True

    # The inclusions.

    def escape(self, instruction: ir.Instruction) -> None:
        for operand in instruction.operands:
            self._escapes.inputs += nodes_of(self._tree(operand))

    def overwrite(
        self, op: ir.Instruction, pointer: ir.Value, value: Node, only_traced: bool = False
    ) -> None:
        """The op may write anywhere in the pointer's regions, or `only_traced` ones."""
        address = self._node(pointer)
        self._writes.append(_Write(op, address, None, None, value, only_traced=only_traced))

    def _visit(self, op: ir.Instruction) -> Tree:
        name, operands = op.opname, op.operands
        if name in _WITHOUT_FLOW:
            return NUMBER
        if name == "alloca":
            slot = Slot(f"the stack slot {op.get_reference()}", followed=True)
            self.slots[slot] = op
            return slot
        if name == "getelementptr":
            self._escapes.inputs += map(self._node, operands[1:])
            base = self._node(operands[0])
            if base is _NOTHING:
                return NUMBER
            return base if self.layout.offset(op) == 0 else Node([base, _MOVED])
        if name == "freeze" or (name in _CASTS and self._keeps_bits(op)):
            return self._tree(operands[0])
        if name in _SHUFFLES:
            return Node([self._node(each) for each in operands[: _SHUFFLES[name]]])
        if name in ("phi", "select"):
            merged = _blank(op.type)
            if name == "phi":
                self._phis.append((op, merged))
            for each in operands[1:] if name == "select" else ():
                _include(merged, self._tree(each))
            return merged
        if name == "extractvalue":
            tree = self._tree(operands[0])
            for index in op.indices:
                tree = tree[index] if isinstance(tree, tuple) else tree
            return tree
        if name == "insertvalue":
            return _inserted(self._tree(operands[0]), op.type, op.indices, self._tree(operands[1]))
        if accessed := touches(op, self.layout):
            return self._access(op, accessed)
        if name in ("call", "invoke"):
            return self.call(op)
        self.escape(op)
        if name not in _CASTS and not _ARITHMETIC.fullmatch(name):
            self.unseen[op] = Unknown(f"a pointer that may have changed at a {name}")
        return NUMBER

    def _keeps_bits(self, cast: ir.Instruction) -> bool:
        before, after = cast.operands[0].type, cast.type
        lanes = {getattr(each, "count", 1) for each in (before, after)}
        sizes = {self.layout.bytes_touched(each) for each in (before, after)}
        return len(lanes) == len(sizes) == 1

    def _access(self, op: ir.Instruction, accessed: list[Touch]) -> Tree:
        first, kind = accessed[0], callee_name(op) if op.opname == "call" else op.opname
        if kind == "load":
            tree = _blank(op.type)
            for offset, type_, node in self._leaves(tree, op.type):
                self._read(op, first.pointer, offset, self.layout.bytes_touched(type_), node)
            return tree
        if kind == "store":
            value = op.operands[0]
            for offset, type_, node in self._leaves(self._tree(value), value.type):
                self._write(
                    op, first.pointer, offset, self.layout.bytes_touched(type_), node, type_
                )
            return _NOTHING
        size, word = first.size if isinstance(first.size, int) else None, self.layout.word
        if kind.startswith("llvm.memset."):
            self._write(op, first.pointer, 0, size, self._node(op.args[1]), op.args[1].type)
            return _NOTHING
        if len(accessed) == 2 and size is not None and size <= _LONGEST_COPY:
            for offset in range(0, size, word):
                piece, length = Node([]), min(word, size - offset)
                self._read(op, accessed[1].pointer, offset, length, piece)
                self._write(op, first.pointer, offset, length, piece)
            return _NOTHING
        # Long copies, masked vectors and atomics: only where they point is followed.
        moved = Node([])
        for touch in accessed:
            if touch.reads:
                self._read(op, touch.pointer, 0, None, moved)
        pointers = [touch.pointer for touch in accessed]
        for operand in op.args if op.opname == "call" else op.operands:
            if sum(operand is each for each in op.operands) > sum(operand is p for p in pointers):
                moved.inputs += nodes_of(self._tree(operand))
        if first.writes:
            self.overwrite(op, first.pointer, moved)
        if op.opname != "call":
            self.unseen[op] = Unknown("a pointer that another thread may have changed")
        self._escapes.inputs.append(moved)
        return LOADED if is_pointer(op.type) or op.opname != "call" else Node([moved, NUMBER])

    def _read(
        self, op: ir.Instruction, pointer: ir.Value, offset: int, size: int | None, value: Node
    ) -> None:
        address, start, slot = self._place(pointer, offset, size)
        self._reads.append(_Read(op, address, start, size, value, slot))

    def _write(
        self,
        op: ir.Instruction,
        pointer: ir.Value,
        offset: int,
        size: int | None,
        value: Node,
        type_: ir.Type | None = None,
    ) -> None:
        address, start, slot = self._place(pointer, offset, size)
        self._writes.append(_Write(op, address, start, size, value, slot, type_))

    def _place(
        self, pointer: ir.Value, offset: int, size: int | None
    ) -> tuple[Node, int | None, ir.Value | None]:
        """The pointer without its constant offsets, their sum, and the `alloca` if it is one."""
        while isinstance(pointer, ir.Instruction) and pointer not in self._roots:
            if pointer.opname == "getelementptr":
                step = self.layout.offset(pointer)
                if step is None or self._node(pointer.operands[0]) is _NOTHING:
                    break
                offset += step
            elif pointer.opname != "bitcast" or not is_pointer(pointer.operands[0].type):
                break
            pointer = pointer.operands[0]
        node = self._node(pointer)
        slot = pointer if isinstance(node, Slot) and self.slots[node] is pointer else None
        return node, None if size is None else offset, slot

    def _leaves(
        self, tree: Tree, type_: ir.Type, start: int = 0
    ) -> Iterator[tuple[int, ir.Type, Node]]:
        if not isinstance(type_, ir.Aggregate):
            assert isinstance(tree, Node)
            yield start, type_, tree
        elif tree is _NOTHING:
            yield start, type_, _NOTHING
        else:
            for index, offset in enumerate(self.layout.offsets(type_)):
                part = tree[index] if isinstance(tree, tuple) else tree
                yield from self._leaves(part, type_.elements[index], start + offset)

    def _node(self, value: ir.Value) -> Node:
        tree = self._tree(value)
        return tree if isinstance(tree, Node) else Node(nodes_of(tree))

    def _tree(self, value: ir.Value) -> Tree:
        """A single node can stand for all parts of an aggregate."""
        if value in self._trees:
            return self._trees[value]
        if isinstance(value, ir.Constant):
            return self._constant(value)
        if isinstance(value, ir.Argument | ir.GlobalValue) and is_pointer(value.type):
            return self._trees.setdefault(value, self.stranger(value))
        return NUMBER

    def _constant(self, value: ir.Constant) -> Tree:
        constant = value.constant
        if isinstance(constant, list | tuple):
            parts = tuple(map(self._tree, constant))
            return parts if isinstance(value.type, ir.Aggregate) else Node(nodes_of(parts))
        if isinstance(constant, str) and (match := _OFFSET_OF_GLOBAL.fullmatch(constant)):
            named = self.layout.module.globals.get(match[1])
            if named is not None and "ptrtoint" not in constant:
                return Node([self._node(named), _MOVED])
        if constant is None or constant is ir.Undefined or constant == 0:
            return _NOTHING
        return Unknown("a constant address") if is_pointer(value.type) else NUMBER

    # The fixed point.

    def _solve(self) -> None:
        seen = None
        while True:
            closure = self._closure = Closure(stop_at_opaque=True)
            self.escaped = closure[self._escapes]
            state = (
                self.escaped,
                [closure[each.address] for each in self._reads],
                [(closure[each.address], closure[each.value]) for each in self._writes],
            )
            if state == seen:
                return
            seen = state
            self._connect(closure)

    def _connect(self, closure: Closure) -> None:
        """Add the inclusions through memory that follow from the sets so far."""
        escapes, unseen = self._escapes.inputs, dict(self.unseen)
        written: dict[Region, list[_Write]] = defaultdict(list)
        for write in self._writes:
            targets = closure[write.address]
            exact = write._replace(offset=None) if _MOVED in targets else write
            for region in targets - {_MOVED}:
                if region.followed:
                    written[region].append(exact)
                if not region.followed or region in self.escaped:
                    escapes.append(write.value)
                is_anywhere = isinstance(region, Unknown) or region in self._computed
                is_anywhere &= not write.only_traced
                if is_anywhere and self.may_be_address(write.type, closure[write.value]):
                    unseen.setdefault(write.instruction, _CHANGED)
        for region in self.escaped:
            escapes += region.holds.values()
            if region.followed:
                written[region] += (_Write(at, region, None, None, by) for at, by in unseen.items())
        for region, writes in written.items():
            if writes != self._written.get(region):
                self._histories.pop(region, None)
        self._written = written
        for read in self._reads:
            targets = closure[read.address]
            offset = None if _MOVED in targets else read.offset
            for region in targets - {_MOVED}:
                histories, key = self._histories[region], (offset, read.size, read.slot)
                if key not in histories:
                    histories[key] = _History(
                        self, region, read._replace(offset=offset), written[region]
                    )
                read.value.inputs.append(histories[key].before(read.instruction))


class _History:
    """What some bytes of a region can hold at each place in the function."""

    def __init__(self, owner: Pointers, region: Region, read: _Read, writes: list[_Write]) -> None:
        self._owner = owner
        self._initial = self._first_contents(region, read)
        self._at_start: dict[ir.Block, Node] = {}
        # For each block, latest first: the position, the value, and whether it hides the earlier.
        self._writes: dict[ir.Block, list[tuple[int, Node, bool]]] = defaultdict(list)
        for write in writes:
            covers = False
            if write.offset is not None and read.offset is not None and read.size and write.size:
                end, written_end = read.offset + read.size, write.offset + write.size
                if end <= write.offset or written_end <= read.offset:
                    continue
                covers = write.offset <= read.offset and end <= written_end
                fits = covers and (write.size == read.size or write.value is _NOTHING)
            else:
                fits = write.value is _NOTHING or (bool(read.size) and write.size == read.size)
            value = write.value
            if not fits and not isinstance(value, Unknown):
                owner._escapes.inputs.append(value)
                value = IN_PIECES
            hides = covers and write.slot is not None and write.slot is read.slot
            place = owner._position[write.instruction]
            self._writes[write.instruction.parent].append((place, value, hides))
        for each in self._writes.values():
            each.sort(key=lambda write: -write[0])

    def _first_contents(self, region: Region, read: _Read) -> Node:
        if isinstance(region, Unknown):
            return region
        word = self._owner.layout.word
        start, size = read.offset, read.size or 0
        if size == word and start is not None and start in region.holds:
            return region.holds[start]
        met: list[Node] = [
            held
            for at, held in region.holds.items()
            if start is None or start - word < at < start + size
        ]
        if met and (start is not None or size != word):
            self._owner._escapes.inputs += met
            return IN_PIECES
        return Node([*met, region.otherwise or _NOTHING])

    def before(self, instruction: ir.Instruction) -> Node:
        if not self._writes:
            return self._initial
        pending: list[ir.Block] = []
        found = self._up_to(instruction.parent, self._owner._position[instruction], pending)
        while pending:
            block = pending.pop()
            sources = self._owner._predecessors[block]
            ends = [self._up_to(each, len(self._owner.instructions), pending) for each in sources]
            self._at_start[block].inputs += ends or [self._initial]
        return found

    def _up_to(self, block: ir.Block, position: int, pending: list[ir.Block]) -> Node:
        values = []
        for place, value, hides in self._writes.get(block, ()):
            if place < position:
                values.append(value)
                if hides:
                    return Node(values)
        if block not in self._at_start:
            self._at_start[block] = Node([])
            pending.append(block)
        return Node([*values, self._at_start[block]]) if values else self._at_start[block]


def _blank(type_: ir.Type) -> Tree:
    return tuple(map(_blank, type_.elements)) if isinstance(type_, ir.Aggregate) else Node([])


def _include(target: Tree, source: Tree) -> None:
    if isinstance(target, Node):
        target.inputs += nodes_of(source)
        return
    for index, part in enumerate(target or ()):
        _include(part, source[index] if isinstance(source, tuple) else source)


def _inserted(tree: Tree, type_: ir.Type, path: list[int], part: Tree) -> Tree:
    if not path:
        return part
    parts: list[Tree] = list(tree) if isinstance(tree, tuple) else [tree] * len(type_.elements)
    parts[path[0]] = _inserted(parts[path[0]], type_.elements[path[0]], path[1:], part)
    return tuple(parts)
