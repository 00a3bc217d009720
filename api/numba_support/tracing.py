"""Which of a Numba function's accesses can be told apart, and what a call has to check first.

Why it is sound. `analysis.pointers` finds the regions that each access may touch. What is left is
that two regions, of which one is written, never share a byte while both are in use:

- Arguments, and all that they hold when the call starts: the guard compares each such pair.
  Two fields that are one array fail that test. A field that is rebound later is a store to its
  object, which is followed, so the accesses after it get both arrays.
- What the function allocates: it is new, and all that one place allocates is one region, so this
  trip's array is never separated from the last trip's. A view is an offset into its base. Bytes
  can be used again only after a call that frees them, and such calls are claimed nothing of.
- Headers: views share them, so all headers are one slice, apart from all data.

Anything else, such as a list or a global, is unknown. An array that comes out of it may be any
array, so accesses through it get no claim. A store through it may also rebind the fields of any
object that can be reached from there. That is a new object that the function puts there. It is
every object among the arguments once one of them is put there, a container's type allows objects,
an integer becomes a pointer, or other code runs.

What is assumed is what Numba itself assumes: indices are in bounds, a pointer is not stored over as
if it were a number, and no other thread or finalizer rebinds a field during the call.
"""

from __future__ import annotations

import math
import re

from llvmlite import ir

from slicewise.analysis.flow import Tree
from slicewise.analysis.instructions import callee_name, is_pointer
from slicewise.analysis.pointers import IN_PIECES, NUMBER, Pointers, Region, Slot, Unknown
from slicewise.buffers.slices import Allocation, Slice
from slicewise.emitter.claims import claims_of
from slicewise.numba_support.arguments import Header, Regions

_ALLOCATORS = re.compile(r"NRT_MemInfo_alloc(_dtor)?(_safe)?(?P<array>_aligned)?")
# Numba's C helpers that run no code of the user's, and write only where their arguments point.
_HELPERS = re.compile(
    r"NRT_\w+|get_thread_id|get_num_threads"
    r"|numba_(list_|xx|ez_|xgesv|rnd_|poisson|attempt_nocopy|get_\w+_random_state)\w*"
)
_HASHED = re.compile(r"numba_(dict|set)_\w+")
# A dict or set with other keys may call the user's `__eq__`. Its type is in its methods' symbols.
_OTHER_KEYS = re.compile(r"(Dict|Set)Type_5b(?!(UniTuple_28)?(unicode_type|u?int\d+|float\d+)_)")


def _is_math(call: ir.Instruction) -> bool:
    """Python's `math` has the names of the C library's functions."""
    name = callee_name(call).removeprefix("numba_")
    is_named = hasattr(math, name) or hasattr(math, name.removesuffix("f"))
    return is_named and not any(is_pointer(each.type) for each in call.args)


def _readable(symbol: str) -> str:
    """The Python name in one of Numba's symbols."""
    if re.match(r"_?Py|numba_(gil|unpickle)", symbol):
        return "Python"
    names, rest = [], symbol.removeprefix("_ZN")
    while rest is not symbol and (length := re.match(r"\d+", rest)):
        end = length.end() + int(length[0])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    return names[-1] if names else symbol


class Traced(Pointers):
    def __init__(self, function: ir.Function, arguments: Regions, module_text: str) -> None:
        self.arguments = arguments
        self.made: dict[Region, ir.Instruction] = {}
        self._has_plain_keys = not _OTHER_KEYS.search(module_text)
        self._slices: dict[str, Slice] = {}
        result, error, *rest = (each for each in function.args if is_pointer(each.type))
        self.outputs = {result: Region("the result"), error: Region("the exception")}
        for region in self.outputs.values():
            region.otherwise = Unknown(f"a pointer in {region.name}")
        roots = {**self.outputs, **dict(zip(rest, arguments.roots, strict=True))}
        super().__init__(function, roots)
        objects = [each for each in arguments.named.values() if each.followed]
        if objects and (
            arguments.may_hide_objects
            or not self.escaped.isdisjoint(objects)  # The others may be that very object.
            or any(op.parent.terminator.opname != "unreachable" for op in self.unseen)
            or any(map(self._makes_a_pointer, self.instructions))
            or re.search(r"numba\.dynamic\.globals|inttoptr \(", module_text)
        ):
            self.share(objects)

        accesses = list(self.accesses())
        used = {region for _, _, regions in accesses for region in regions}
        written = {region for _, touch, regions in accesses if touch.writes for region in regions}
        named = [each for each in arguments.named.values() if each in used]
        self.pairs = [
            (first.name, second.name)
            for position, first in enumerate(named)
            for second in named[position + 1 :]
            if first in written or second in written
        ]
        ordered = sorted(
            (x for x in used if not isinstance(x, Slot | Unknown)), key=lambda x: x.name
        )
        self.claims = claims_of(self, {each: [self.slice_of(each.name)] for each in ordered})
        claimed = {each for slices in self.claims.slices.values() for each in slices}
        self.separated = {
            each.name: each in written
            for each in (*named, *self.made)
            if self.slice_of(each.name) in claimed
        }

    def slice_of(self, name: str) -> Slice:
        """The sizes are not known yet, and do not matter: a region is claimed whole."""
        return self._slices.setdefault(name, Slice(Allocation(name, 1), 0, 1))

    def reasons(self) -> list[str]:
        """For each untraced access, why. Those of Numba's own temporaries are of no interest."""
        untraced = {op for op, _, found in self.accesses() for x in found if isinstance(x, Unknown)}
        return [reason for op, reason in self.claims.left_out.items() if op in untraced]

    def _makes_a_pointer(self, op: ir.Instruction) -> bool:
        if op.opname == "inttoptr":  # Numba passes the place of a list's length as an integer.
            source = getattr(op.operands[0], "callee", None)
            return getattr(source, "name", "") != "numba_list_size_address"
        is_loaded = op.opname == "load" and is_pointer(op.type)
        return is_loaded and bool(self.regions(op) & {NUMBER, IN_PIECES})

    def call(self, call: ir.Instruction) -> Tree:
        name = callee_name(call)
        if name in ("NRT_incref", "NRT_decref") or _is_math(call):
            return NUMBER
        if allocator := _ALLOCATORS.fullmatch(name):
            label = f"new {'array' if allocator['array'] else 'object'} {len(self.made) + 1}"
            data = Region(label, otherwise=NUMBER) if allocator["array"] else Region(label)
            data.followed = not allocator["array"]
            self.made[data] = call
            return Header(data)
        if _HELPERS.fullmatch(name) or (self._has_plain_keys and _HASHED.fullmatch(name)):
            is_container = re.match(r"numba_(list|dict|set)_|NRT_\w*varsize", name)
            source = Unknown("a list, dict or set" if is_container else f"a pointer from {name}")
            self.escape(call)
            for argument in call.args:
                if is_pointer(argument.type):
                    self.overwrite(call, argument, source, only_traced=True)
            return source if is_pointer(call.type) else NUMBER
        result = super().call(call)
        if call in self.unseen:
            self.unseen[call].name = f"a pointer that {_readable(name)} may have changed"
        if isinstance(result, Unknown) and result is not NUMBER:
            result.name = f"a pointer from {_readable(name)}"
        return result

    def stranger(self, value: ir.Argument | ir.GlobalValue) -> Unknown:
        return Unknown("a global or a constant")

    def may_be_address(self, type_: ir.Type | None, held: frozenset[Region]) -> bool:
        """LLVM may copy a pointer as an integer or as bytes, but never computes one as a number."""
        if type_ is not None and is_pointer(type_):
            return True
        lane = getattr(type_, "element", type_)
        is_wide = type_ is None or (
            isinstance(lane, ir.IntType) and self.layout.size(type_) >= self.layout.word
        )
        return is_wide and bool(held - {NUMBER})
