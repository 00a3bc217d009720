"""A rarely needed slow path that neither slows the common case nor stops the loop vectorizer.

The slow path is a scalar function behind a branch. It names masked vector variants of itself, so
the vectorizer can turn the branch into a mask and the call into a call of a variant. A variant
returns at once if no lane needs it, and otherwise calls the scalar function for each that does.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from slicewise.emitter.math.functions import Formula, define, symbol
from slicewise.emitter.math.terms import FLOAT, Term, any_lane, where
from slicewise.emitter.values import BIT, INDEX, POINTER, lanes_of

_VECTOR_BITS = (128, 256, 512)
_BRANCH_WEIGHTS = [1, 100_000]
_VARIANTS = "vector-function-abi-variant"
_KEPT = "llvm.compiler.used"


def rarely(condition: Term, formula: Formula, operands: list[Term], usual: Term) -> Term:
    """`formula(*operands)` where the condition holds, else `usual`. All have one float type."""
    builder, lanes = usual.builder, lanes_of(usual.value)
    arguments = [operand.value for operand in operands]
    scalar = _scalar_function(builder.module, formula, usual, len(operands))

    def slowly() -> ir.Value:
        if lanes == 1:
            return builder.call(scalar, arguments)
        each = builder.call(_variant(scalar, lanes), [*arguments, condition.value])
        return where(condition, Term(builder, each), usual).value

    return Term(builder, if_any(condition, slowly, usual.value))


def if_any(condition: Term, emit: Callable[[], ir.Value], usual: ir.Value) -> ir.Value:
    """What `emit` computes if the condition holds in any lane, which is unlikely, else `usual`."""
    builder = condition.builder
    before, slow, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(any_lane(condition).value, slow, after).set_weights(_BRANCH_WEIGHTS)
    builder.position_at_end(slow)
    found = emit()
    builder.branch(after)
    builder.position_at_end(after)
    result = builder.phi(usual.type)
    result.add_incoming(usual, before)
    result.add_incoming(found, slow)
    return result


def _scalar_function(module: ir.Module, formula: Formula, model: Term, arity: int) -> ir.Function:
    name = symbol(formula, model.scalar)
    if name not in module.globals:
        define(module, name, formula, [model.scalar] * arity, ["noinline", "cold"])
    return module.globals[name]


def _variant(scalar: ir.Function, lanes: int) -> ir.Function:
    module, name = scalar.module, f"{scalar.name}.x{lanes}"
    if name not in module.globals:
        types = [ir.VectorType(type_, lanes) for type_ in (*scalar.ftype.args, BIT)]
        define(module, name, partial(_each_lane, scalar), types, ["noinline"])
    return module.globals[name]


def _each_lane(scalar: ir.Function, *parameters: Term) -> Term:
    *operands, mask = (parameter.value for parameter in parameters)
    builder = parameters[0].builder
    all_needed = builder.zext(builder.bitcast(mask, ir.IntType(lanes_of(mask))), INDEX)
    entry = builder.block
    head, body, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(head)

    builder.position_at_end(head)
    needed, results = builder.phi(INDEX), builder.phi(operands[0].type)
    needed.add_incoming(all_needed, entry)
    results.add_incoming(operands[0], entry)
    remaining = Term(builder, needed)
    builder.cbranch(remaining.equals(0).value, done, body)

    builder.position_at_end(body)
    lane = builder.cttz(needed, BIT(0))
    found = builder.call(scalar, [builder.extract_element(vector, lane) for vector in operands])
    results.add_incoming(builder.insert_element(results, found, lane), body)
    needed.add_incoming((remaining & (remaining - 1)).value, body)
    builder.branch(head)

    builder.position_at_end(done)
    return Term(builder, results)


def offer_vector_variants(module: ir.Module, formula: Formula, type_: ir.Type) -> None:
    """Let loops vectorize around this slow path, if the module has it.

    Each variant is compiled whether or not it is used, so code outside loops does without.
    """
    scalar = module.globals.get(symbol(formula, type_))
    if scalar is None or any(_VARIANTS in attribute for attribute in scalar.attributes):
        return
    width = 32 if type_ == FLOAT else 64
    variants = {bits // width: _variant(scalar, bits // width) for bits in _VECTOR_BITS}
    shape = "v" * len(scalar.args)
    names = [f"_ZGV_LLVM_M{n}{shape}_{scalar.name}({v.name})" for n, v in variants.items()]
    scalar.attributes.add(f'"{_VARIANTS}"="{",".join(names)}"')
    _keep(module, [scalar, *variants.values()])


def _keep(module: ir.Module, functions: list[ir.Function]) -> None:
    """Stop LLVM from deleting these, or changing their signatures, before it vectorizes."""
    kept = module.globals.get(_KEPT)
    if kept is None:
        kept = ir.GlobalVariable(module, ir.ArrayType(POINTER, 0), _KEPT)
        kept.linkage, kept.section = "appending", "llvm.metadata"
    entries = list(kept.initializer.constant) if kept.initializer else []
    entries += [ir.FormattedConstant(POINTER, function.get_reference()) for function in functions]
    kept.value_type = ir.ArrayType(POINTER, len(entries))
    kept.initializer = ir.Constant(kept.value_type, entries)
