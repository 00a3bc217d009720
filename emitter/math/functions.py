"""Turns a formula into a function that a module defines once for each type it is used with."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from slicewise.emitter.lines import LineBuilder
from slicewise.emitter.llvmlite_private import add_attribute
from slicewise.emitter.math.terms import Term, mangled

Formula = Callable[..., Term]

_PURE = ("memory(none)", "nounwind", "willreturn")


class _Attributes(ir.FunctionAttributes):
    """llvmlite's own list of attributes lacks the newer ones and those with a value."""

    add = add_attribute


def call(
    builder: ir.IRBuilder, formula: Formula, operands: Sequence[ir.Value], outline: bool = False
) -> ir.Value:
    """The formula's value. LLVM inlines the call unless `outline` is set."""
    module = builder.module
    name = symbol(formula, operands[0].type) + (".outlined" if outline else "")
    function = module.globals.get(name)
    if function is None:
        types = [operand.type for operand in operands]
        function = define(module, name, formula, types, ["noinline" if outline else "alwaysinline"])
    return builder.call(function, operands)


def shared(formula: Formula, *operands: Term) -> Term:
    """`formula(*operands)` from inside another formula, without building its body again."""
    builder = operands[0].builder
    return Term(builder, call(builder, formula, [operand.value for operand in operands]))


def symbol(formula: Formula, type_: ir.Type) -> str:
    """The name of the formula's function. Formulas on one type must not share a name."""
    return f"slicewise.{formula.__name__.lstrip('_')}.{mangled(type_)}"


def define(
    module: ir.Module,
    name: str,
    formula: Formula,
    parameters: Sequence[ir.Type],
    attributes: Sequence[str],
) -> ir.Function:
    """A new internal function without effects, which returns whatever type the formula does."""
    function = ir.Function(module, ir.FunctionType(parameters[0], parameters), name)
    function.linkage = "internal"
    function.attributes = _Attributes([*_PURE, *attributes])
    builder = LineBuilder(function.append_basic_block())
    result = formula(*(Term(builder, argument) for argument in function.args)).value
    function.ftype.return_type = function.return_value.type = result.type
    builder.ret(result)
    return function
