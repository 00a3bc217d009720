"""Turns statements into instructions: resolves names, orders definitions and checks shapes."""

from __future__ import annotations

import re
from typing import Any

from slicewise.hlo import limits, verifier
from slicewise.hlo.attributes import KIND_OF_KEY
from slicewise.hlo.errors import Error, LimitError, ShapeError, UnsupportedError
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.ops import is_stateful, make
from slicewise.hlo.parser import values
from slicewise.hlo.parser.literals import Literal
from slicewise.hlo.parser.scanner import Scanner
from slicewise.hlo.parser.syntax import ComputationText, ModuleText, Statement
from slicewise.hlo.parser.types import Layout
from slicewise.hlo.shapes.common import expect, meet
from slicewise.hlo.verifier import CycleError, InstructionError, dependency_order


def link(text: ModuleText, scanner: Scanner) -> Module:
    return _Linker(text, scanner).module()


class _Linker:
    def __init__(self, text: ModuleText, scanner: Scanner) -> None:
        self.text = text
        self.scanner = scanner
        self.computations: dict[str, Computation] = {}
        self.positions: dict[Instruction, int] = {}  # Of parameters and variables.
        self.stateful: dict[str, bool] = {}
        self.type_limits = limits.TypeLimits()
        # Equal spellings share their objects, so identities say that a check was made before.
        self.checked: dict[tuple[Any, ...], Instruction] = {}

    def module(self) -> Module:
        text = self.text
        assert text.entry is not None
        try:
            for block in self._callees_first():
                self.computations[block.name] = self._computation(block)
            entry = self.computations[text.entry.name]
            module = Module(text.name or entry.name, entry, text.aliases, text.donors)
            verifier.check_variables(self.positions)
            self._check_interface(module)
        except InstructionError as error:
            assert error.instruction is not None
            position = self.positions[error.instruction]
            raise self.scanner.error(str(error), position, ShapeError) from None
        return module

    def _check_interface(self, module: Module) -> None:
        try:
            verifier.check_interface(module)
        except InstructionError:
            raise
        except ShapeError as error:
            raise self.scanner.error(str(error), self.text.aliases_position, ShapeError) from None

    def _callees_first(self) -> list[ComputationText]:
        blocks = self.text.blocks
        callees: dict[ComputationText, list[ComputationText]] = {
            block: [] for block in blocks.values()
        }
        for block, called in callees.items():
            for statement in block.statements:
                for name in statement.attributes.callees:
                    if name not in blocks:
                        raise self._undefined("computation", name, statement)
                    called.append(blocks[name])
        try:
            order = dependency_order(callees, callees.__getitem__, "")
        except CycleError as error:
            assert isinstance(error.node, ComputationText)
            message = f"{error.node.name} calls itself, and recursive calls are not allowed"
            raise self.scanner.error(message, error.node.position) from None
        sizes = verifier.CallSizes()
        uncalled = callees.keys() - {callee for called in callees.values() for callee in called}
        total = 0  # Unused computations are checked too, so they count.
        for block in order:
            try:
                sizes.add(block, len(block.statements), callees[block])
                total += sizes.size(block) if block in uncalled else 0
                limits.check_inlined_size(total)
            except LimitError as error:
                raise self.scanner.error(str(error), block.position, LimitError) from None
        return order

    def _computation(self, block: ComputationText) -> Computation:
        statements = {statement.name: statement for statement in block.statements}
        if len(statements) < len(block.statements):
            first = next(each for each in block.statements if statements[each.name] is not each)
            message = f"the name {first.name} is defined twice"
            raise self.scanner.error(message, statements[first.name].position)
        instructions = self._instructions(block.statements, statements)
        if instructions is None:
            instructions = self._instructions(self._operands_first(statements), statements)
            assert instructions is not None
        root_name = block.root or block.statements[-1].name
        root = next(each for each in reversed(instructions) if each.name == root_name)
        computation = Computation(block.name.replace(" ", "_"), instructions, root)
        if block.result is not None and meet(block.result, root.type) is None:
            message = f"{block.name} is declared to return {block.result}, but returns {root.type}"
            raise self.scanner.error(message, block.position, ShapeError)
        verifier.check_parameter_numbers(computation)
        return computation

    def _instructions(
        self, ordered: list[Statement], statements: dict[str, Statement]
    ) -> list[Instruction] | None:
        """The instructions, or None if a name is used before it is defined."""
        defined: dict[str, Instruction] = {}
        instructions: list[Instruction] = []
        for statement in ordered:
            try:
                operands = tuple([defined[name] for name in statement.operands])
            except KeyError:
                return None
            try:
                if isinstance(statement.inside, tuple):
                    instruction = _tuple_constant(statement.inside, statement, instructions)
                    self.type_limits.check(instruction.type)
                else:
                    instruction = self._instruction(statement, operands, statements)
            except Error as error:
                raise self.scanner.error(str(error), statement.position, type(error)) from None
            defined[statement.name] = instruction
            instructions.append(instruction)
        return instructions

    def _instruction(
        self,
        statement: Statement,
        operands: tuple[Instruction, ...],
        statements: dict[str, Statement],
    ) -> Instruction:
        position, name, opcode, type_, _, _, attributes, metadata, inside, repeated = statement
        for operand, written in zip(operands, repeated, strict=False) if repeated else ():
            if written is not None:
                expect(operand.type, written, f"as written here, the operand {operand.name}")
        key = (opcode, id(type_), id(attributes), id(inside), *[id(x.type) for x in operands])
        model = self.checked.get(key)
        if model is None:
            attrs = self._attrs(statement, statements)
            model = make(opcode, operands, type_, attrs=attrs)
            if opcode != "windows":  # A view, which is never stored.
                self.type_limits.check(model.type)
            # A bitcast depends on layouts too, and a custom call has a dictionary of its own.
            if opcode not in ("bitcast", "custom-call"):
                self.checked[key] = model
        instruction = Instruction(
            name, opcode, model.type, operands, model.attrs.copy(), metadata.copy()
        )
        if opcode in ("parameter", "variable"):
            self.positions[instruction] = position
        return instruction

    def _attrs(self, statement: Statement, statements: dict[str, Statement]) -> dict[str, Any]:
        attrs = dict(statement.attributes.values)
        if statement.attributes.callees:
            for key, value in attrs.items():
                if KIND_OF_KEY[key] == "computation":
                    attrs[key] = self.computations[value]
                elif KIND_OF_KEY[key] == "computations":
                    attrs[key] = [self.computations[name] for name in value]
        if statement.inside is not None:
            attrs["number" if statement.opcode == "parameter" else "literal"] = statement.inside
        if statement.opcode == "bitcast" and statement.operands:
            operand = statements[statement.operands[0]]
            attrs.setdefault("operand_layout", _minor_to_major(operand.layout))
            attrs.setdefault("result_layout", _minor_to_major(statement.layout))
        return attrs

    def _operands_first(self, statements: dict[str, Statement]) -> list[Statement]:
        """An order that defines names before their uses, and keeps effects as they are written."""
        needs: dict[str, list[str]] = {}
        last_effect: list[str] = []
        for statement in statements.values():
            for name in statement.operands:
                if name not in statements:
                    raise self._undefined("name", name, statement)
            needs[statement.name] = statement.operands
            if self._has_effects(statement):
                needs[statement.name] = last_effect + statement.operands
                last_effect = [statement.name]
        try:
            return [statements[name] for name in dependency_order(needs, needs.__getitem__, "")]
        except CycleError as error:
            through = "its operands or the order of effects" if last_effect else "its operands"
            message = f"{error.node} depends on itself, through {through}"
            raise self.scanner.error(message, statements[str(error.node)].position) from None

    def _has_effects(self, statement: Statement) -> bool:
        if statement.opcode in ("variable", "view-ref"):  # They only name a cell.
            return False
        for name in statement.attributes.callees:
            if name not in self.stateful:
                inner = self.text.blocks[name].statements
                self.stateful[name] = any(map(self._has_effects, inner))
            if self.stateful[name]:
                return True
        return is_stateful(statement.opcode, statement.attributes.values)

    def _undefined(self, what: str, name: str, statement: Statement) -> Error:
        use = re.compile(rf"(?<![\w.\-]){re.escape(name)}(?![\w.\-\[(=])")
        found = use.search(self.scanner.text, statement.position + len(statement.name))
        position = found.start() if found else statement.position
        return self.scanner.error(f"the {what} {name} is undefined", position)


def _minor_to_major(layout: Layout) -> tuple[int, ...] | None:
    order, _, details = (layout or "").partition(":")
    if re.search(r"[TE#*]\(", details):
        raise UnsupportedError("not supported: bitcast with a tiled or packed layout")
    try:
        return values.integers(f"{{{order}}}") or None
    except ValueError:
        raise ShapeError(f"bitcast: {{{order}}} is not a layout") from None


def _tuple_constant(
    literal: Literal, statement: Statement, instructions: list[Instruction], suffix: str = ""
) -> Instruction:
    """A tuple of constants. Its parts are added to the instructions."""
    name = statement.name + suffix
    if not isinstance(literal, tuple):
        return make("constant", name=name, metadata=statement.metadata, literal=literal)
    parts = []
    for position, part in enumerate(literal):
        parts.append(_tuple_constant(part, statement, instructions, f"{suffix}.part{position}"))
        instructions.append(parts[-1])
    return make("tuple", parts, name=name, metadata=statement.metadata)
