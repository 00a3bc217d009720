"""One function of LLVM's printed IR, as llvmlite objects that print as they were read.

Numba links its callees in as finished LLVM modules, so an inlined body exists only inside LLVM,
where llvmlite cannot attach metadata. An instruction is taken apart as far as tracing needs. Of any
other, only the values that it uses are found, and tracing then assumes the worst.
"""

from __future__ import annotations

import re
from typing import Any

from llvmlite import ir

from slicewise.emitter.scopes import KINDS
from slicewise.hlo.errors import UnsupportedError

_NAME = r'(?:"[^"]*"|[-\w$.]+)'
_LOCAL = re.compile(rf"%{_NAME}")
_PUNCTUATION = re.compile(r'"[^"]*"|[][(){}<>,]')
_FLAGS = re.compile(r"(?:(?:inbounds|nu[sw]w?|nsw|nnan|ninf|nsz|arcp|contract|afn|reassoc|fast) )*")
_TYPE_TOKEN = re.compile(rf"\s*(<\{{|\}}>|[][{{}}<>,]|%{_NAME}|\w+)")
_ATTACHMENT = re.compile(r", !([\w.]+) (!\d+)")
_CALLEE = re.compile(rf"([@%]{_NAME})\(")
_SIMPLE_TYPES = {
    "ptr": ir.PointerType(),
    "half": ir.HalfType(),
    "float": ir.FloatType(),
    "double": ir.DoubleType(),
    "metadata": ir.MetaDataType(),
}
_CASTS = ("bitcast", "ptrtoint", "inttoptr")
_WITH_TYPED_OPERANDS = (
    *("select", "freeze", "extractelement", "insertelement", "shufflevector"),
    *("store", "extractvalue", "insertvalue"),
)


class _Line(ir.Instruction):
    attributes = ()

    def __init__(self, block: ir.Block, reference: str, text: str) -> None:
        super().__init__(block, ir.VoidType(), "", ())
        self.reference, self.text = reference, text

    def get_reference(self) -> str:
        return self.reference

    def _to_string(self) -> str:
        result = f"{self.reference} = " if self.reference else ""
        return f"{result}{self.text}{self._stringify_metadata(leading_comma=True)}"


class _Argument(ir.Argument):
    reference = ""

    def get_reference(self) -> str:
        return self.reference


class _Constant(ir.FormattedConstant):
    def __init__(self, type_: ir.Type, text: str) -> None:
        self.type, self.constant = (
            type_,
            text,
        )  # llvmlite would repeat it for each lane of a vector.


class _List:
    """A list of scopes that an instruction already has, as from a loop's run-time checks."""

    def __init__(self, reference: str, entries: list[str]) -> None:
        self.reference, self.operands = reference, [_List(each, []) for each in entries]

    def get_reference(self) -> str:
        return self.reference


class Lifted:
    """The function `name` of a module, all of whose values have names."""

    def __init__(self, text: str, name: str) -> None:
        self._named_types = dict(re.findall(rf"^(%{_NAME}) = type (.*)$", text, re.MULTILINE))
        self._nodes = dict(re.findall(r"^(!\d+) = (.*)$", text, re.MULTILINE))
        self._symbols: dict[str, ir.GlobalValue] = {}
        self._values: dict[str, ir.Value] = {}
        self._added: list[str] = []
        self._labels: dict[ir.Block, str] = {}
        self.module = module = ir.Module(context=ir.Context())
        module.data_layout = re.findall(r'^target datalayout = "(.*)"', text, re.MULTILINE)[0]
        module.metadata += [""] * len(self._nodes)  # New nodes are numbered after the module's.
        found = definition(text, name)
        self._around = text[: found.start()], text[found.end() :]
        self._result, self._parameters = found["result"], _split(found["parameters"])
        self.function = function = ir.Function(module, ir.FunctionType(ir.VoidType(), []), name)
        for each in re.findall(rf"^(?:de\w+ [^@]*)?@({_NAME})", text, re.MULTILINE):
            if each.startswith("slicewise.checks."):  # Those of a callee that is checked too.
                module.scope.register(each)
        for each in set(_LOCAL.findall(found[0])):
            function.scope.register(each[1:].strip('"'), deduplicate=True)
        function.args = tuple(map(self._argument, self._parameters))
        lines = self._read_blocks(found["body"])
        for line in lines:
            self._take_apart(line)

    def text(self, name: str, attributes: str) -> str:
        """The whole module, with the function as it is now, under a new name."""
        function, before, after = self.function, *self._around
        parameters, extended = (", ".join(self._parameters + each) for each in ([], self._added))
        lines = [f'define {self._result}@"{name}"({extended}) {attributes} {{']
        for block in function.blocks:
            lines += [f"{self._labels[block]}:", *(f"  {each}" for each in block.instructions)]
        lines += ["}", f"declare {self._result}{function.get_reference()}({parameters})"]
        for value in self.module.globals.values():
            name = re.escape(value.name)
            is_there = re.search(rf"^(declare [^@]*@{name}\(|@{name} =)", before + after, re.M)
            if value is not function and not is_there:
                lines.append(str(value))
        lines += filter(None, map(str, self.module.metadata))
        return "\n".join([before, *lines, after])

    def add_parameter(self, text: str) -> ir.Argument:
        self._added.append(text)
        return self._argument(text)

    def _argument(self, text: str) -> ir.Argument:
        argument = _Argument(self.function, self._type(text)[0])
        argument.reference = _LOCAL.findall(text)[-1]
        self._values[argument.reference] = argument
        return argument

    def _read_blocks(self, body: str) -> list[_Line]:
        lines = []
        for text in re.sub(r"\n(?:    |  (?=\]))", " ", body).splitlines():  # A switch is long.
            if label := re.match(rf"({_NAME}):", text):
                block = self._values[f"%{label[1]}"] = self.function.append_basic_block()
                self._labels[block] = label[1]
            elif parts := re.fullmatch(rf"  (?:(%{_NAME}) = )?([a-z].*)", text):
                line = self._values[parts[1]] = _Line(block, parts[1] or "", parts[2])
                block.instructions.append(line)
                block.terminator = line
                lines.append(line)
        return lines

    def _take_apart(self, line: _Line) -> None:
        for kind, node in _ATTACHMENT.findall(line.text):
            entries = re.findall(r"!\d+", self._nodes[node]) if kind in KINDS else []
            line.metadata[kind] = _List(node, entries)
        line.text = _ATTACHMENT.sub("", line.text)
        name, _, rest = re.sub(r"^(must|no)?tail ", "", line.text).partition(" ")
        rest = _FLAGS.sub("", rest, count=1)
        if rest.startswith(("volatile ", "atomic ")):
            name = f"{rest.split()[0]} {name}"
        line.opname, parts = name, [x for x in _split(rest) if not x.startswith("align ")]
        if name in _WITH_TYPED_OPERANDS:
            line.operands = [self._typed(each) for each in parts if not each.isdigit()]
            line.indices = [int(each) for each in parts if each.isdigit()]
            if name in ("select", "insertvalue"):
                line.type = line.operands[name == "select"].type
        elif name in ("load", "getelementptr", "alloca"):
            line.operands = [self._typed(each) for each in parts[1:]]
            line.source_etype = line.allocated_type = self._type(parts[0])[0]
            if name != "getelementptr":
                line.type = line.source_etype if name == "load" else ir.PointerType()
        elif name in _CASTS:
            value, _, type_ = rest.rpartition(" to ")
            line.operands, line.type = [self._typed(value)], self._type(type_)[0]
        elif name == "phi":
            line.type, rest = self._type(rest)
            pairs = [_split(each[1:-1]) for each in _split(rest)]
            line.incomings = [(self._value(line.type, x), self._values[at]) for x, at in pairs]
        elif name == "call" and (callee := _CALLEE.search(rest)) and " asm " not in rest:
            line.callee = self._value(ir.PointerType(), callee[1])
            line.args = [self._typed(each) for each in _split(rest[callee.end() :])]
            line.operands = [line.callee, *line.args]
            if result := re.search(r"(\bptr|<[^<>{}]*>) (\(.*\) )?$", rest[: callee.start()]):
                line.type = self._type(result[1])[0]
        else:
            line.opname = "assembly" if name == "call" else name
            used = map(self._values.get, _LOCAL.findall(rest))
            line.operands = [each for each in used if each is not None]

    def _typed(self, text: str) -> ir.Value:
        return self._value(*self._type(text))

    def _value(self, type_: ir.Type, text: str) -> ir.Value:
        """The text may start with attributes. An instruction learns its type from its uses."""
        last = re.search(rf"(?:^| )([@%]?{_NAME})$", text)
        word = last[1] if last else ""
        if word.startswith("%"):
            self._values[word].type = type_
            return self._values[word]
        if word.startswith("@"):
            if word not in self._symbols:
                name = word[1:].strip('"')
                self._symbols[word] = ir.GlobalValue(ir.Module(), ir.PointerType(), name)
            return self._symbols[word]
        if word in ("null", "zeroinitializer", "undef", "poison"):
            return ir.Constant(type_, None)
        if re.fullmatch(r"-?\d+", word):
            return ir.Constant(type_, int(word))
        return _Constant(type_, text)

    def _type(self, text: str) -> tuple[Any, str]:
        """The type at the start of the text, and what follows it."""
        token, text = _token(text)
        if token in _SIMPLE_TYPES:
            return _SIMPLE_TYPES[token], text.lstrip()
        if re.fullmatch(r"i\d+", token):
            return ir.IntType(int(token[1:])), text.lstrip()
        if token in self._named_types:
            return self._type(self._named_types[token])[0], text.lstrip()
        if token in ("[", "<"):
            count, text = _token(text)
            element, text = self._type(_token(text)[1])
            kind = ir.ArrayType if token == "[" else ir.VectorType
            return kind(element, int(count)), text[1:].lstrip()
        if token not in ("{", "<{"):
            raise UnsupportedError(f"it uses the LLVM type {token}")
        elements = []
        while not text.lstrip().startswith("}"):
            element, text = self._type(text.removeprefix(","))
            elements.append(element)
        return ir.LiteralStructType(elements, token == "<{"), text.lstrip()[len(token) :].lstrip()


def definition(text: str, name: str) -> re.Match[str]:
    """The definition of a function in a printed module."""
    head = rf'^define (?P<result>[^@\n]*)(?P<symbol>@"?{re.escape(name)}"?)'
    found = re.search(rf"{head}\((?P<parameters>.*)\n(?P<body>(?s:.*?))^\}}", text, re.MULTILINE)
    if found is None:
        raise UnsupportedError(f"LLVM prints its name, {name}, in another way")
    return found


def _token(text: str) -> tuple[str, str]:
    found = _TYPE_TOKEN.match(text)
    if found is None:
        raise UnsupportedError(f"it uses the LLVM type {text}")
    return found[1], text[found.end() :]


def _split(text: str) -> list[str]:
    """The parts between outer commas, up to a bracket that closes one from before the text."""
    parts, depth, start, end = [], 0, 0, len(text)
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if depth < 0:
            end = mark.start()
            break
        if mark[0] == "," and not depth:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:end].strip()] if text[start:end].strip() else parts
