"""Reads the text into statements, in which operands and computations are still names."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from slicewise.hlo import limits
from slicewise.hlo.errors import LimitError, ShapeError
from slicewise.hlo.ir import Leaf
from slicewise.hlo.ops import OPS
from slicewise.hlo.parser import values
from slicewise.hlo.parser.attributes import KEY, AttributeReader, Attributes, Metadata, convert
from slicewise.hlo.parser.literals import read_literal
from slicewise.hlo.parser.scanner import NAME, STRING, Scanner
from slicewise.hlo.parser.types import ARRAY, STARTS_TYPE, Layout, TypeReader
from slicewise.hlo.types import Path, RefType, Type

_HEADER = re.compile(r"HloModule\s")
_ENTRY = re.compile(r"ENTRY\s++(?![{(])|ENTRY(?=%)")
_ROOT = re.compile(r"ROOT\s++(?!=)|ROOT(?=%)")
_OPCODE = re.compile(r"([A-Za-z][A-Za-z0-9_\-]*+)\s*+\(")
_NUMBER = re.compile(r"[0-9]{1,18}(?![0-9])")

# A statement as XLA prints it is matched whole. Its type, attributes and metadata have mostly been
# seen before, so each is looked up by its text, and read step by step only the first time.
_FLAT = rf'[^{{}}"]++|{STRING}'
_VALUE = rf"(?:[\w.%>\-]++|{STRING}|\{{(?>{_FLAT}|\{{(?>{_FLAT})*+\}})*+\}})"
_PAIRS = rf"(?>, (?!metadata=)[\w\-]++={_VALUE})*+"
_USUAL_STATEMENT = re.compile(
    rf"\s*+(ROOT )?%?({NAME}) = ({ARRAY}|\([^()]*+\)) ([a-z][a-z0-9\-]*+)"
    rf"\(([A-Za-z0-9_.%+\-, ]*+)\)({_PAIRS})(?:, metadata=({_VALUE})({_PAIRS}))?(?=\s++[^\s,{{])"
)
_USUAL_OPERANDS = re.compile(rf"%?{NAME}(?>, ++%?{NAME})*+")


class Statement(NamedTuple):
    position: int
    name: str
    opcode: str
    type: Type | None
    layout: Layout
    operands: list[str]
    attributes: Attributes
    metadata: Metadata
    inside: Any = None  # A parameter's number, or a constant's literal.
    operand_types: tuple[Type | None, ...] = ()  # Where the text repeats them.


@dataclass(eq=False)
class ComputationText:
    position: int
    name: str
    statements: list[Statement] = field(default_factory=list)
    root: str | None = None
    result: Type | None = None  # From the signature.


@dataclass
class ModuleText:
    name: str | None = None
    blocks: dict[str, ComputationText] = field(default_factory=dict)
    entry: ComputationText | None = None
    aliases: dict[Path, Leaf] = field(default_factory=dict)
    donors: tuple[Leaf, ...] = ()
    aliases_position: int = 0


class ModuleReader:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.types = TypeReader(scanner)
        self.attributes = AttributeReader(scanner, self._inline_block)
        self.module = ModuleText()
        self.depth = 0
        self.known_attributes: dict[tuple[str, str, str | None], Attributes] = {}
        self.known_metadata: dict[str | None, Metadata] = {None: {}}
        self.known_insides: dict[tuple[str, str, str], Any] = {}

    def read(self) -> ModuleText:
        scanner, module = self.scanner, self.module
        self._header()
        self.attributes.read_tables()
        while True:
            is_entry = scanner.match(_ENTRY)
            block = self._named_block()
            if is_entry and module.entry:
                raise scanner.error("there is more than one ENTRY", block.position)
            if is_entry:
                module.entry = block
            self.attributes.read_tables()
            if scanner.at_end():
                break
        module.entry = module.entry or self._last_uncalled() or block
        if scanner.unsupported:
            for block in module.blocks.values():
                for statement in block.statements:
                    if target := statement.attributes.unknown_target:
                        scanner.unsupported.setdefault(target, statement.position)
            scanner.raise_unsupported()
        return module

    def _last_uncalled(self) -> ComputationText | None:
        blocks = self.module.blocks.values()
        statements = (each for block in blocks for each in block.statements)
        called = {name for each in statements for name in each.attributes.callees}
        return next((block for block in reversed(blocks) if block.name not in called), None)

    def _header(self) -> None:
        scanner, module = self.scanner, self.module
        if not scanner.match(_HEADER):
            return
        module.name = scanner.name("the module's name")
        while scanner.accept_comma():
            match = scanner.require(KEY, "an attribute")
            key = match[1]
            if key == "input_output_alias":
                module.aliases = convert(scanner, key, values.aliases)
                module.aliases_position = match.start()
            elif key == "buffer_donor":
                module.donors = convert(scanner, key, values.donors)
                module.aliases_position = match.start()
            elif key in ("num_partitions", "replica_count"):
                if convert(scanner, key, values.integer) > 1:
                    scanner.unsupported.setdefault(f"several devices ({key})", match.start())
            else:
                scanner.value()

    def _named_block(self) -> ComputationText:
        scanner = self.scanner
        block = ComputationText(scanner.skip_space(), scanner.name("a computation"))
        if block.name in self.module.blocks:
            raise scanner.error(f"the computation {block.name} is defined twice", block.position)
        if scanner.sees("("):
            scanner.bracketed()  # As in XLA, the instructions say what the parameters are.
            scanner.expect("->")
            block.result, _ = self.types.read()
        self._body(block)
        while scanner.accept_comma():
            scanner.require(KEY, "an attribute")
            scanner.value()
        return block

    def _inline_block(self) -> str:
        position = self.scanner.position
        block = ComputationText(position, f"inline at {position}")  # No written name has a space.
        self.depth += 1
        try:
            limits.check_nesting(self.depth, "computations")
        except LimitError as error:
            raise self.scanner.error(str(error), position, LimitError) from None
        self._body(block)
        self.depth -= 1
        return block.name

    def _body(self, block: ComputationText) -> None:
        scanner = self.scanner
        scanner.expect("{")
        while True:
            if match := _USUAL_STATEMENT.match(scanner.text, scanner.position):
                is_root, statement = bool(match[1]), self._usual_statement(match)
            elif scanner.accept("}"):
                break
            else:
                is_root, statement = bool(scanner.match(_ROOT)), self._statement()
            if is_root:
                if block.root is not None:
                    raise scanner.error(f"{block.name} has more than one ROOT", statement.position)
                block.root = statement.name
            block.statements.append(statement)
        if not block.statements:
            raise scanner.error(f"the computation {block.name} is empty", block.position)
        self.module.blocks[block.name] = block

    def _usual_statement(self, match: re.Match[str]) -> Statement:
        scanner = self.scanner
        _, name, type_text, opcode, operand_text, before, metadata_text, after = match.groups()
        position = match.start(2)
        has_inside = opcode in ("constant", "parameter")
        is_plain = has_inside or not operand_text or _USUAL_OPERANDS.fullmatch(operand_text)
        if not is_plain or opcode not in OPS or opcode == "allocate":
            scanner.position = position
            return self._statement()
        if type_text not in self.types.known:
            scanner.position = match.start(3)
            self.types.known[type_text] = self.types.read()
        type_, layout = self.types.known[type_text]
        operands = [] if has_inside else operand_text.replace("%", "").replace(",", "").split()
        inside = self.known_insides.get((opcode, type_text, operand_text)) if has_inside else None
        if has_inside and inside is None:
            scanner.position = match.start(5)
            inside = self._inside(opcode, type_)
            self.known_insides[opcode, type_text, operand_text] = inside
        attributes = self.known_attributes.get((opcode, before, after))
        if attributes is None:
            scanner.position = match.start(6)
            attributes, _ = self.attributes.read(opcode)
            self.known_attributes[opcode, before, after] = attributes
        metadata = self.known_metadata.get(metadata_text)
        if metadata is None:
            scanner.position = match.start(7)
            metadata = self.known_metadata[metadata_text] = self.attributes.read_metadata()
        scanner.position = match.end()
        return Statement(
            position, name, opcode, type_, layout, operands, attributes, metadata, inside
        )

    def _statement(self) -> Statement:
        scanner = self.scanner
        position = scanner.skip_space()
        name = scanner.name("an instruction or '}'")
        scanner.expect("=")
        type_, layout = self.types.read() if scanner.peek(STARTS_TYPE) else (None, None)
        match = scanner.require(_OPCODE, "an opcode and '('")
        opcode = match[1]
        operands: list[str] = []
        operand_types: list[Type | None] = []
        inside = None
        if opcode not in OPS:
            scanner.unsupported.setdefault(f"op {opcode[:60]}", match.start())
        if opcode in ("constant", "parameter"):
            inside = self._inside(opcode, type_)
        elif opcode == "allocate" and isinstance(type_, RefType) and not scanner.sees(")"):
            inside = self._inside(opcode, type_.array)
        else:
            while not scanner.accept(")"):
                if operands and not scanner.accept(","):
                    raise scanner.unexpected("',' or ')'")
                operand_types.append(self.types.read()[0] if scanner.peek(STARTS_TYPE) else None)
                operands.append(scanner.name("an operand"))
        attributes, metadata = self.attributes.read(opcode)
        head = position, name, opcode, type_, layout
        return Statement(*head, operands, attributes, metadata, inside, tuple(operand_types))

    def _inside(self, opcode: str, type_: Type | None) -> Any:
        """A parameter's number or a constant's literal, and the closing parenthesis."""
        scanner = self.scanner
        inside: Any = None
        if type_ is None:
            raise scanner.error(f"a {opcode} needs a type before its opcode", kind=ShapeError)
        if opcode == "parameter":
            inside = int(scanner.require(_NUMBER, "the parameter's number")[0])
        elif scanner.unsupported:  # Its element type may be among what is missing.
            scanner.position = scanner.text.rindex("(", 0, scanner.position)
            scanner.bracketed()
            return None
        else:
            inside = read_literal(scanner, self.types, type_)
        scanner.expect(")")
        return inside
