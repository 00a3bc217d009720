"""Reads what `printer` writes, so that a rewrite can be tested as text in and text out."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple, NoReturn

from slicewise.hlo.errors import CheckError
from slicewise.hlo.types import ELEMENT_TYPES, ArrayType
from slicewise.loops.affine import Affine, Variable, fixed, of
from slicewise.loops.expressions import Expr, Expressions
from slicewise.loops.tree import (
    Body,
    Kind,
    Loop,
    Scratch,
    Statement,
    Storage,
    Store,
    Tile,
    Trips,
    When,
    Write,
)

_OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}


class Parsed(NamedTuple):
    body: Body
    arrays: list[ArrayType]
    inputs: int


def parse_loops(text: str, build: Expressions | None = None) -> list[Parsed]:
    """Each kernel in the text."""
    return [_Parser(build or Expressions()).kernel(each) for each in ast.parse(text).body]


def _refuse(node: Any) -> NoReturn:
    raise CheckError(f"line {node.lineno}: a loop program cannot have {ast.unparse(node)[:60]!r}")


class _Parser:
    def __init__(self, build: Expressions) -> None:
        self.build = build
        self.buffers: dict[str, tuple[Storage, ArrayType]] = {}
        self.variables: dict[str, Variable] = {}
        self.values: dict[str, Expr] = {}

    def kernel(self, function: Any) -> Parsed:
        for number, each in enumerate(function.args.args):
            sizes = ast.literal_eval(each.annotation.slice)
            shape = sizes if isinstance(sizes, tuple) else (sizes,)
            self.buffers[each.arg] = (
                number,
                ArrayType(ELEMENT_TYPES[each.annotation.value.id], shape),
            )
        arrays = [array for _, array in self.buffers.values()]
        inputs = sum(name.startswith("in") for name in self.buffers)
        return Parsed(self._body(function.body), arrays, inputs)

    def _body(self, nodes: list[ast.stmt]) -> Body:
        return tuple(filter(None, map(self._statement, nodes)))

    def _statement(self, node: ast.stmt) -> Statement | None:
        match node:
            case ast.Pass():
                return None
            case ast.Assign(targets=[ast.Name(id=name)]):
                self.values[name] = self._expr(node.value)
                return None
            case ast.Assign(targets=[place], value=value):
                pairs = zip(
                    *(getattr(each, "elts", [each]) for each in (place, value)), strict=True
                )
                return Store(tuple(self._write(*pair) for pair in pairs))
            case ast.If(orelse=[]):
                return When(self._expr(node.test), self._body(node.body))
            case ast.With(items=[ast.withitem(context_expr=ast.Call(args=[size]) as call)]):
                elements = {str(k.arg): ELEMENT_TYPES[ast.unparse(k.value)] for k in call.keywords}
                tiles = tuple(map(Tile, elements, elements.values()))
                self.build.names.update(elements)
                for name, tile in zip(elements, tiles, strict=True):
                    self.buffers[name] = tile, ArrayType(tile.element)
                return Scratch(tiles, ast.literal_eval(size), self._body(node.body))
            case ast.For(target=ast.Name(id=name), iter=ast.Call(func=ast.Name(id=kind)) as call):
                return self._loop(name, Kind(kind), call, node.body)
        _refuse(node)

    def _write(self, place: Any, value: ast.expr) -> Write:
        return Write(self.buffers[place.value.id][0], self._index(place.slice), self._expr(value))

    def _loop(self, name: str, kind: Kind, call: ast.Call, body: list[ast.stmt]) -> Loop:
        variable = self.build.variable(*map(ast.literal_eval, call.args))
        given = {str(each.arg): each.value for each in call.keywords}
        start = self._index(given.pop("start")) if "start" in given else fixed(variable.low)
        rest = {key: ast.literal_eval(value) for key, value in given.items()}
        size, lanes = rest.pop("size", variable.extent), rest.pop("lanes", 1)
        trips = Trips(rest.pop("trips", Trips.INDEPENDENT))
        self.variables[name] = variable
        return Loop(
            variable, start, size, self._body(body), trips, kind, lanes, tuple(rest.items())
        )

    def _expr(self, node: ast.expr) -> Expr:
        build = self.build
        match node:
            case ast.Name(id=name) if name in self.values:
                return self.values[name]
            case ast.Subscript(value=ast.Name(id=name)) if name in self.buffers:
                buffer, array = self.buffers[name]
                return build.load(array.element, buffer, self._index(node.slice))
            case ast.BinOp(op=op) if type(op) in _OPERATORS:
                left, right = self._expr(node.left), self._expr(node.right)
                return build.op(_OPERATORS[type(op)], right.element, left, right)
            case ast.IfExp(test=ast.Compare(left=test, ops=[ast.GtE()], comparators=[bound])):
                index = self._index(test).plus(self._index(bound), -1)
                arms = self._expr(node.body), self._expr(node.orelse)
                return build.make("choose", arms[0].element, arms, index=index)
            case ast.Call(func=ast.Name(id="index"), args=[position]):
                return build.make("index", ELEMENT_TYPES["s64"], index=self._index(position))
            case ast.Call(func=ast.Name(id=name), args=[literal]) if name in ELEMENT_TYPES:
                element, number = ELEMENT_TYPES[name], ast.literal_eval(literal)
                read = {"complex": complex, "float": float}.get(element.kind, int)
                return build.constant(element, read(number))
            case ast.Call(func=ast.Name(id=name), args=[_, *_]):
                args = [self._expr(arg) for arg in node.args]
                given = {str(each.arg): each.value for each in node.keywords}
                type_ = ast.unparse(given.pop("type")) if "type" in given else args[-1].element.name
                attrs = {key: ast.literal_eval(value) for key, value in given.items()}
                opcode = name.rstrip("_").replace("_", "-")
                return build.op(opcode, ELEMENT_TYPES[type_], *args, **attrs)
        _refuse(node)

    def _index(self, node: ast.expr) -> Affine:
        match node:
            case ast.Constant(value=int(number)):
                return fixed(number)
            case ast.Name(id=name) if name in self.variables:
                return of(self.variables[name])
            case ast.UnaryOp(op=ast.USub()):
                return self._index(node.operand).scaled(-1)
            case ast.BinOp(op=ast.Add() | ast.Sub() as op):
                sign = 1 if isinstance(op, ast.Add) else -1
                return self._index(node.left).plus(self._index(node.right), sign)
            case ast.BinOp(op=ast.Mult()) if not (factor := self._index(node.left)).terms:
                return self._index(node.right).scaled(factor.offset)
            case ast.BinOp(op=ast.FloorDiv(), right=ast.Constant(value=int(divisor))):
                return self.build.quotient(self._index(node.left), divisor)
            case ast.Call(func=ast.Name(id="up_to"), args=[ast.Constant(value=int(high)), value]):
                return self.build.computed(self._expr(value), high)
        _refuse(node)
