"""Emits a memory plan as one native function, with its loops and branches inside."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from llvmlite import ir

from slicewise.buffers.assignment import Assignment
from slicewise.buffers.program import accessed, is_small, moves_of
from slicewise.buffers.slices import Allocation, Slice
from slicewise.emitter.code import MOST_UNPOLLED_WORK, WORK_BETWEEN_POLLS, Buffer, Values
from slicewise.emitter.effort import bounded, could_be_vectorized, spare_if_it_only_calls
from slicewise.emitter.frames import ARENA, Address, Frame, Memory, Operand
from slicewise.emitter.interface import ENTRY, Effort
from slicewise.emitter.launches import Launcher
from slicewise.emitter.llvmlite_private import add_attribute
from slicewise.emitter.loops import POISON
from slicewise.emitter.metadata import Annotator
from slicewise.emitter.registers import copy_through_registers, exchange
from slicewise.emitter.tasks import share_trips
from slicewise.emitter.values import BYTE, POINTER, index
from slicewise.emitter.work import Work, code_size
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import PRED, S64, ArrayType
from slicewise.loops.nests import is_blank
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import inputs, outputs, passed
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning


class ProgramEmitter:
    def __init__(self, plan: Assignment, target: Target, alias: str, checked: bool) -> None:
        self.plan, self.program, self.work = plan, plan.program, Work(plan.program)
        self.module = ir.Module("slicewise", context=ir.Context())
        self.module.triple, self.target, self.alias = target.triple, target, alias
        literals = {
            place.allocation: cell.attrs["literal"]
            for cell, place in plan.places.items()
            if cell.attrs.get("literal") is not None
        }
        self.constants = {
            a: array for a, array in literals.items() if array.nbytes > tuning().spelled_bytes
        }
        sizes = [op.array.bytes for op in self.program.roles] + [a.size for a in self.constants]
        table = Slice(Allocation("table", 8 * len(sizes)), 0, 8 * len(sizes))
        arguments = [op for op, role in self.program.roles.items() if role.kind == "argument"]
        unchanging = {
            table.allocation,
            *literals,
            *(plan.places[op].allocation for op in arguments),
        }
        self.annotator = Annotator(unchanging)
        self.memory = Memory(
            self.module, target, self.annotator, table, sizes, plan.arena.size, checked
        )
        self.main = Frame(self.memory, ENTRY)
        self.code = self.main.code
        self.launcher = self._launcher()
        self.addresses: dict[Instruction, Address] = {}
        self.returned: dict[Instruction, Sequence[Address]] = {}
        self.scalars: dict[Instruction, ir.Value] = {}
        self._slices: dict[Instruction, tuple[Slice, ...]] = {}
        self.open_ended_loops = 0
        self.lanes = 1  # Of the tile that is being written.
        self.is_hot = False  # Whether the loop that is being written has short trips.
        self.private: tuple[ir.Value, Slice] | None = None  # A thread's own part of the arena.
        self._locate_allocations(literals)
        self.dying: dict[Instruction, list[Instruction]] = defaultdict(list)
        for cell, place in plan.places.items() if checked else ():
            if cell.opcode == "allocate" and place.allocation not in literals:
                self.dying[plan.lifetimes.last_users[cell]].append(cell)

    def _launcher(self) -> Launcher:
        ops = [op for each in self.program.structure() for op in each.instructions]
        kernels = [self.program.kernel_of(op) for op in ops if op.opcode == "launch"]
        is_large = sum(map(code_size, kernels)) >= tuning().large_from_weight
        is_cold = len(kernels) >= tuning().cold_from_launches and self.work.is_in_long_steps()
        forms = Counter(each.form for each in kernels)
        return Launcher(self.memory, self.main, forms, is_large, is_cold)

    def _locate_allocations(self, literals: dict[Allocation, np.ndarray]) -> None:
        plan, starts = self.plan, self.memory.starts
        starts[plan.arena] = [(ARENA, plan.arena.size)]
        for number, parameter in enumerate(self.program.roles):
            self.addresses[parameter] = Address(number)
            starts.setdefault(plan.places[parameter].allocation, []).append(
                (number, parameter.array.bytes)
            )
        for number, allocation in enumerate(self.constants, start=len(self.program.roles)):
            starts[allocation] = [(number, allocation.size)]
        for allocation, literal in literals.items():
            if allocation not in starts:
                starts[allocation] = [(self._global(literal), allocation.size)]

    def _global(self, literal: np.ndarray) -> ir.Value:
        type_ = ir.ArrayType(BYTE, literal.nbytes)
        variable = ir.GlobalVariable(self.module, type_, self.module.get_unique_name("constant"))
        variable.initializer = ir.Constant(type_, bytearray(literal.tobytes()))
        variable.linkage, variable.global_constant, variable.unnamed_addr = "private", True, True
        variable.align, variable.type = 32, POINTER
        return variable

    def emit(self) -> None:
        ops = self.program.module.instructions()
        if any(op.opcode == "while" and self._needs_polls(op) for op in ops):
            self._renew_allowance()
        self.emit_entry()
        self.main.effort = bounded(self.main.effort, self.main.function)
        self.main.finish()
        if self.main.effort is Effort.TIDY and self.work.is_in_long_steps():
            spare_if_it_only_calls(self.main.function)
        self.annotator.attach(self.module, self.alias)
        for name, value in self.target.function_attributes.items():
            self.set_attribute(name, value)

    def set_attribute(self, name: str, value: str) -> None:
        """On every function of the program."""
        for function in self.module.functions:
            if not function.is_declaration:
                add_attribute(function.attributes, f'"{name}"="{value}"')

    def emit_entry(self) -> None:
        self._computation(self.program.module.entry, [])

    def slices(self, reference: Instruction) -> tuple[Slice, ...]:
        if reference not in self._slices:
            self._slices[reference] = self.plan.slices(reference)
        return self._slices[reference]

    def operand(self, reference: Instruction) -> Operand:
        return Operand(self.addresses[reference], reference.array, self.slices(reference))

    def _computation(self, computation: Computation, given: Sequence[Address]) -> None:
        self.addresses |= dict(zip(inputs(computation), given, strict=False))
        unpolled_work = 0
        for op in computation.instructions:
            if op.opcode in ("launch", "copy-ref", "read-ref"):
                self.memory.current_op = op.name
                self.code.comment(f"op {op.name!a}")  # For readers, and for the plan checker.
                self.annotator.neighbours = [s for each in accessed(op) for s in self.slices(each)]
            if op not in self.addresses and (rule := _RULES.get(op.opcode)):
                self.emit_op(rule, op)
                for cell in self.dying.get(op, ()):
                    self._poison(cell)
                unpolled_work += self.work.of_op(op)[0]
                if unpolled_work > MOST_UNPOLLED_WORK:  # Many short kernels take long too.
                    self.code.poll()
                    unpolled_work = 0

    def emit_op(self, rule: Callable[[ProgramEmitter, Instruction], None], op: Instruction) -> None:
        """The emitters in `profile` extend this."""
        rule(self, op)

    def _poison(self, cell: Instruction) -> None:
        """Overwrite a cell that holds nothing, so that a later read of it shows."""
        self.code.fill(self.operand(cell).within(self.main), POISON)

    def allocate(self, op: Instruction) -> None:
        place = self.plan.places.get(op)
        if place is None:
            self.addresses[op] = Address(ARENA)  # Nothing goes through it.
        elif self.private and place.allocation is self.plan.arena:
            base, part = self.private
            self.addresses[op] = Address(base, place.offset - part.offset)
        else:
            starts = self.memory.starts
            if place.allocation not in starts:
                starts[place.allocation] = [(self.main.stack_array(place.size), place.size)]
            self.addresses[op] = Address(starts[place.allocation][0][0], place.offset)

    def view(self, op: Instruction) -> None:
        base, offset = self.addresses[op.operands[0]]
        self.addresses[op] = Address(base, offset + op.attrs["offset"] * op.array.element.bytes)

    def element(self, op: Instruction) -> None:
        self.addresses[op] = self.returned[op.operands[0]][op.attrs["index"]]

    def read(self, op: Instruction) -> None:
        self.scalars[op] = self.code.read(self.operand(op.operands[0]).within(self.main))

    def copy(self, op: Instruction) -> None:
        moves = moves_of(op)
        buffers = [tuple(self.operand(each).within(self.main) for each in move) for move in moves]
        if is_small(moves[0][0]):
            if self.is_hot:
                self.main.needs(Effort.SIMPLIFY)
            copy_through_registers(self.code, buffers, self.lanes)  # type: ignore[arg-type]
        elif len(moves) > 1:
            exchange(self.code, buffers)  # type: ignore[arg-type]
        else:
            ((target, source),) = buffers
            self.code.copy(target, 0, source, 0, target.type.size)

    def launch(self, op: Instruction) -> None:
        kernel, operands = self.program.kernel_of(op), [self.operand(each) for each in op.operands]
        self.returned[op] = self.launcher.launch(kernel, operands, self.is_hot)
        if self.memory.is_checked and kernel.kind is KernelKind.LOOPS:
            first = len(kernel.computation.parameters)
            for result, cell in zip(outputs(kernel.computation), op.operands[first:], strict=True):
                if is_blank(result):
                    self._poison(cell)

    def _pointer(self, address: Address) -> ir.Value:
        base = self.main.base(address.base)
        return self.code.gep(base, [index(address.offset)], source_etype=BYTE)

    def loop(self, op: Instruction) -> None:
        around, self.lanes = self.lanes, op.attrs.get("lanes", self.lanes)
        was_hot, self.is_hot = self.is_hot, self.work.least_of_trip(op) < tuning().hot_trip_work
        # A checked access compares with addresses that only the main function knows.
        if op in self.plan.private and not self.memory.is_checked:
            self._shared_loop(op)
        else:
            self._serial_loop(op)
        self.lanes, self.is_hot = around, was_hot

    def _shared_loop(self, op: Instruction) -> None:
        main, body, part = self.main, op.attrs["body"], self.plan.private[op]
        state = self.returned[op] = [self.addresses[each] for each in passed(op)]
        bases = dict.fromkeys(address.base for address in state[1:])
        pointers = [base for base in bases if not isinstance(base, int | ir.GlobalValue)]

        def trip(frame: Frame, number: ir.Value) -> None:
            handed = dict(zip(pointers, frame.extra, strict=False))
            given = [Address(handed.get(base, base), offset) for base, offset in state[1:]]
            counter = Address(frame.stack_array(passed(op)[0].array.bytes))
            frame.code.write(
                self.operand(passed(op)[0])._replace(address=counter).within(frame), 0, number
            )
            self.write_into(frame, (frame.extra[len(pointers)], part))
            frame.prologue.write(self._allowance, 0, index(WORK_BETWEEN_POLLS))
            self._computation(body, [counter, *given])
            if self._needs_polls(op):
                self._spend(self.work.of_trip(op)[0])
            self.write_into(main, None)

        worker = share_trips(main, pointers, part, op.attrs["tasks"], op.attrs["trip_count"], trip)
        launcher = self.launcher
        each_thread = part.size + worker.stack_bytes + launcher.outlined_stack_bytes
        launcher.task_stack_bytes = max(launcher.task_stack_bytes, each_thread)
        launcher.outlined_stack_bytes += worker.stack_bytes

    def write_into(self, frame: Frame, private: tuple[ir.Value, Slice] | None) -> None:
        """Go on in another function: the main one, or that of a shared loop."""
        self.main = self.launcher.main = frame
        self.code, self.private, self.memory.in_a_task = frame.code, private, private is not None

    def _serial_loop(self, op: Instruction) -> None:
        condition, body = op.attrs["condition"], op.attrs["body"]
        initial = [self.addresses[each] for each in passed(op)]
        forwarded = self.plan.aliases.forwarded(body)
        moving = [k for k in range(len(initial)) if forwarded.get((k,)) != (0, (k,))]

        def state(pointers: Values) -> list[Address]:
            changed = dict(zip(moving, map(Address, pointers), strict=True))
            return [changed.get(k, address) for k, address in enumerate(initial)]

        def test(*pointers: ir.Value) -> ir.Value:
            self._computation(condition, state(pointers))
            return self.scalars[condition.root]

        def step(*pointers: ir.Value) -> Values:
            self._computation(body, state(pointers))
            following = [self._pointer(self.addresses[body.root.operands[k]]) for k in moving]
            if self._needs_polls(op):
                self._spend(self.work.of_trip(op)[0])
            return following

        is_open_ended, was_hiding = "trip_count" not in op.attrs, self.code.hides_counters
        self.open_ended_loops += is_open_ended
        self.code.hides_counters = is_open_ended and self.open_ended_loops > tuning().analyzed_loops
        carried = [self._pointer(initial[k]) for k in moving]
        first = len(self.main.function.blocks)
        self.returned[op] = state(self.code.loop_while(test, step, carried))
        if not self.launcher.is_large and could_be_vectorized(self.main.function.blocks[first:]):
            self.main.needs(Effort.VECTORIZE)
        self.code.hides_counters = was_hiding

    def _needs_polls(self, loop: Instruction) -> bool:
        work, is_fixed = self.work.of_op(loop)
        return not is_fixed or work > MOST_UNPOLLED_WORK

    @property
    def _allowance(self) -> Buffer:
        """The work that is left until the next poll. All loops share it, however they nest."""
        return self.code.scratch("allowance", ArrayType(S64))

    def _renew_allowance(self) -> None:
        self.code.write(self._allowance, 0, index(WORK_BETWEEN_POLLS))

    def _spend(self, work: int) -> None:
        code = self.code
        left = code.sub(code.read(self._allowance), index(min(work, WORK_BETWEEN_POLLS)))
        code.write(self._allowance, 0, left)
        with code.if_then(code.icmp_signed("<=", left, index(0)), likely=False):
            self._renew_allowance()
            code.poll()

    def conditional(self, op: Instruction) -> None:
        given, code = [self.addresses[each] for each in passed(op)], self.code

        def arm(computation: Computation) -> Values:
            self._computation(computation, given)
            return [self._pointer(self.addresses[each]) for each in computation.root.operands]

        arms, selector = [partial(arm, each) for each in op.called], self.scalars[op.operands[0]]
        if op.operands[0].array.element is PRED:
            pointers = code.choose(selector, *arms)
        else:
            blocks = [code.append_basic_block("arm") for _ in arms]
            switch = code.switch(selector, blocks[-1])
            for number, block in enumerate(blocks[:-1]):
                switch.add_case(selector.type(number), block)
            pointers = code.join(list(zip(blocks, arms, strict=True)))
        self.returned[op] = [Address(pointer) for pointer in pointers]


_RULES = {
    "allocate": ProgramEmitter.allocate,
    "view-ref": ProgramEmitter.view,
    "get-tuple-element": ProgramEmitter.element,
    "read-ref": ProgramEmitter.read,
    "copy-ref": ProgramEmitter.copy,
    "launch": ProgramEmitter.launch,
    "while": ProgramEmitter.loop,
    "conditional": ProgramEmitter.conditional,
}
