"""Two variants of a program's IR that tell its kernels apart, for the report.

One has debug locations, which LLVM carries into its remarks and its optimized code without
optimizing any differently. The other stores the number of the running step in a word of memory,
for another thread to sample. That costs one store, where reading a clock would cost more than a
small kernel does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from llvmlite import ir

from slicewise.buffers.assignment import Assignment
from slicewise.buffers.slices import Allocation, Slice
from slicewise.emitter.llvmlite_private import SpelledInstruction, append_instruction, forget_text
from slicewise.emitter.program import ProgramEmitter
from slicewise.emitter.scopes import DistinctNode
from slicewise.emitter.values import VOID
from slicewise.hlo.ir import Instruction
from slicewise.passes.target import Target

Rule = Callable[[ProgramEmitter, Instruction], None]
Steps = Mapping[Instruction, int]  # A number for each launch and copy. Several may share one.

NO_STEP = -1
LOOP_COLUMN, INSTRUCTION_COLUMN = 1, 2
_LOOP_HEADS = ("loop", "while")  # As `Code` names them.
_SHARED_FUNCTIONS = "slicewise."  # Inlining gives their code the location of each call.


@dataclass
class EmittedLoop:
    """A loop as it was emitted."""

    trips: int | None
    depth: int = 0
    is_innermost: bool = True
    has_vectors: bool = False
    is_left_scalar: bool = False


class Site(NamedTuple):
    """What a line number stands for: a step, and the innermost of its loops around the code."""

    step: int
    loop: EmittedLoop | None = None


@dataclass
class Traced:
    llvm_ir: str
    sites: dict[int, Site] = field(default_factory=dict)  # By line number.
    slices: dict[str, tuple[Slice, ...]] = field(default_factory=dict)  # By `alias.scope` node.


def traced(plan: Assignment, target: Target, alias: str, checked: bool, steps: Steps) -> Traced:
    """The ordinary IR, with a debug location on each instruction."""
    emitter = _Tracer(plan, target, alias, checked, steps)
    emitter.emit()
    locator = _Locator(emitter.module)
    for function, step in emitter.functions.items():
        locator.locate(function, step, emitter.owners)
    scope_slices = {
        node.get_reference(): tuple(dict.fromkeys(access.slices))
        for access in emitter.annotator.accesses
        if (node := access.instruction.metadata.get("alias.scope"))
    }
    return Traced(str(emitter.module), locator.sites, scope_slices)


def marked(
    plan: Assignment, target: Target, alias: str, checked: bool, steps: Steps, address: int
) -> str:
    """IR that keeps the running step's number, or NO_STEP, in the i32 at this address."""
    emitter = _Marker(plan, target, alias, checked, steps, address)
    emitter.emit()
    return str(emitter.module)


class _Marker(ProgramEmitter):
    def __init__(
        self, plan: Assignment, target: Target, alias: str, checked: bool, steps: Steps, at: int
    ) -> None:
        super().__init__(plan, target, alias, checked)
        self.steps, self.word_address = steps, at
        self.word = Slice(Allocation("running step", 4), 0, 4)

    def emit_op(self, rule: Rule, op: Instruction) -> None:
        if op in self.steps:
            self._mark(self.steps[op])
        rule(self, op)

    def emit_entry(self) -> None:
        super().emit_entry()
        self._mark(NO_STEP)

    def _mark(self, step: int) -> None:
        # llvmlite has only atomic stores, which LLVM would move no other access across.
        text = f"store volatile i32 {step}, ptr inttoptr (i64 {self.word_address} to ptr), align 4"
        store = SpelledInstruction(self.code.block, VOID, "store", "", text)
        append_instruction(self.code, store)
        self.annotator.annotate(store, [self.word])


class _Tracer(ProgramEmitter):
    def __init__(
        self, plan: Assignment, target: Target, alias: str, checked: bool, steps: Steps
    ) -> None:
        super().__init__(plan, target, alias, checked)
        self.steps = steps
        self.owners: dict[int, int] = {}  # The step of each instruction of `main`, by its id.
        self.functions = {self.main.function: NO_STEP}
        self.launcher.launches.clear()  # No function is shared, so each step has code to show.

    def emit_op(self, rule: Rule, op: Instruction) -> None:
        self.functions.setdefault(self.main.function, NO_STEP)  # That of a shared loop.
        if op not in self.steps:
            return rule(self, op)
        block, blocks, named = self.code.block, self.main.function.blocks, self.module.globals
        old_instructions, old_blocks, old_names = len(block.instructions), len(blocks), len(named)
        rule(self, op)
        new = block.instructions[old_instructions:]
        new += [each for added in blocks[old_blocks:] for each in added.instructions]
        self.owners |= dict.fromkeys(map(id, new), self.steps[op])
        for value in islice(reversed(named.values()), len(named) - old_names):
            is_defined = isinstance(value, ir.Function) and not value.is_declaration
            if is_defined and not value.name.startswith(_SHARED_FUNCTIONS):
                self.functions[value] = self.steps[op]


class _Locator:
    """Attaches debug locations, with a line number for each site."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self.sites: dict[int, Site] = {}
        self._lines: dict[tuple[int, int], int] = {}
        self.file = module.add_debug_info("DIFile", {"filename": "site", "directory": ""})
        unit = {
            "language": ir.DIToken("DW_LANG_C"),
            "file": self.file,
            "emissionKind": ir.DIToken("NoDebug"),
        }
        self.unit = module.add_debug_info("DICompileUnit", unit, is_distinct=True)
        module.add_named_metadata("llvm.dbg.cu", self.unit)
        word = ir.IntType(32)
        module.add_named_metadata("llvm.module.flags", [word(2), "Debug Info Version", word(3)])

    def locate(self, function: ir.Function, step: int, owners: Mapping[int, int]) -> None:
        module = self.module
        signature = module.add_debug_info("DISubroutineType", {"types": module.add_metadata([])})
        fields = {"name": function.name, "file": self.file, "unit": self.unit, "type": signature}
        scope = module.add_debug_info("DISubprogram", fields, is_distinct=True)
        function.set_metadata("dbg", scope)
        locations: dict[tuple[int, int], ir.DIValue] = {}

        def location(site: Site, column: int) -> ir.DIValue:
            line = self._lines.setdefault((site.step, id(site.loop)), len(self._lines) + 1)
            if (line, column) not in locations:
                self.sites[line] = site
                place = {"line": line, "column": column, "scope": scope}
                locations[line, column] = module.add_debug_info("DILocation", place)
            return locations[line, column]

        innermost: dict[int, Site] = {}
        for head, latch, blocks in _loops(function):
            hints = latch.metadata.get("llvm.loop")
            kept = hints.operands[1:] if hints else ()
            is_left_scalar = any("llvm.loop.vectorize.width" in str(each) for each in kept)
            loop = EmittedLoop(_trips(head, latch), is_left_scalar=is_left_scalar)
            site = Site(owners.get(id(latch), step), loop)
            around = innermost.get(id(head))
            if around and around.loop and around.step == site.step:
                around.loop.is_innermost, loop.depth = False, around.loop.depth + 1
            innermost |= dict.fromkeys(blocks, site)
            latch.set_metadata(
                "llvm.loop", DistinctNode(module, location(site, LOOP_COLUMN), *kept)
            )
        for block in function.blocks:
            for instruction in block.instructions:
                owner, found = owners.get(id(instruction), step), innermost.get(id(block))
                site = found if found and found.step == owner else Site(owner)
                if site.loop and isinstance(instruction.type, ir.VectorType):
                    site.loop.has_vectors = True
                instruction.set_metadata("dbg", location(site, INSTRUCTION_COLUMN))
                forget_text(instruction)


def _loops(function: ir.Function) -> list[tuple[ir.Block, ir.Instruction, set[int]]]:
    """Each loop's head, its branch back, and the ids of its blocks; outer loops come first."""
    predecessors: dict[int, list[ir.Block]] = defaultdict(list)
    for block in function.blocks:
        branch = block.terminator
        cases = [target for _, target in getattr(branch, "cases", ())]
        for target in (*branch.operands, getattr(branch, "default", None), *cases):
            if isinstance(target, ir.Block):
                predecessors[id(target)].append(block)
    found = []
    for head in function.blocks:
        if head.name.rstrip(".0123456789") in _LOOP_HEADS:
            last = predecessors[id(head)][-1]
            inside, pending = {id(head)}, [last]
            while pending:
                if id(block := pending.pop()) not in inside:
                    inside.add(id(block))
                    pending += predecessors[id(block)]
            found.append((head, last.terminator, inside))
    return found


def _trips(head: ir.Block, latch: ir.Instruction) -> int | None:
    """How often a counted loop runs, if its bounds are constants."""
    if not isinstance(latch, ir.ConditionalBranch) or not head.name.startswith("loop"):
        return None
    following, stop = latch.operands[0].operands
    counter, step = following.operands
    bounds = (counter.incomings[0][0], stop, step)
    if not all(isinstance(each, ir.Constant) for each in bounds):
        return None
    return len(range(*(each.constant for each in bounds)))
