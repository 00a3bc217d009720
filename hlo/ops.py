"""The op table, and `make`, the one way to build a checked instruction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import Any

from slicewise.hlo.attributes import MEANINGLESS, normalize
from slicewise.hlo.custom_calls import CALLBACK_TARGET
from slicewise.hlo.errors import ShapeError, UnsupportedError
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.shapes import (
    control,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    reductions,
    state,
)
from slicewise.hlo.shapes.common import Rule, meet
from slicewise.hlo.types import ArrayType, Kind, Type

REQUIRED: Any = object()  # Stands for the default of an attribute that has none.

Kinds = tuple[Kind, ...]
INTEGER: Kinds = ("signed", "unsigned")
BITS: Kinds = ("pred", *INTEGER)
FLOAT: Kinds = ("float",)
INEXACT: Kinds = ("float", "complex")
SIGNED: Kinds = ("signed", *INEXACT)
NUMBER: Kinds = (*INTEGER, *INEXACT)
ORDERED: Kinds = (*BITS, "float")
ANY: Kinds = (*BITS, *INEXACT)


class Trait(Flag):
    """What passes ask about an opcode. The sets at the end of the table are made from these."""

    NONE = 0
    ASSOCIATIVE = auto()  # Many values may be combined in any order and grouping.
    IDENTITY = auto()  # Its result is its first operand, even if that is a reference.
    STRUCTURE = auto()  # It only names values, or packs and unpacks them.
    CALL = auto()  # It runs its computation once, on its operands.
    CONTROL_FLOW = auto()  # Data decides how often its computations run.
    GENERATOR = auto()  # Making it again costs no more than loading it would.
    REARRANGES = auto()  # Each element of its one operand appears at most once in the result.
    UPDATES = auto()  # Its result is an operand with some elements changed.
    SHAPE_QUERY = auto()  # It needs its operand's shape, and not its elements.
    SHAPED_BY_VALUE = auto()  # Its last operand holds the sizes of its result.
    SHAPED_BY_TYPE = auto()  # Only its declared type gives the sizes of its result.


@dataclass(frozen=True)
class Op:
    """One row of the table."""

    name: str
    infer: Rule  # Also settles, in the attributes it is given, defaults that depend on types.
    attributes: Mapping[str, Any] = field(default_factory=dict)  # Each key with its default.
    kinds: Kinds = ANY  # Of the first operand's elements.
    arity: int | None = None  # Stated for elementwise ops.
    elementwise: bool = False
    traits: Trait = Trait.NONE
    on_scalars: bool = False  # Its computations run on elements, in no promised order.
    stateful: bool = False  # It makes or touches something mutable, or reaches outside.
    internal: bool = False  # Made by passes. It parses, but only an elementwise one compiles.
    notes: tuple[str, ...] = ()  # Attributes that passes may add, and never take from a user.


def _required(*keys: str) -> dict[str, Any]:
    return dict.fromkeys(keys, REQUIRED)


def _empty(*keys: str) -> dict[str, Any]:
    return dict.fromkeys(keys, ())


def _pointwise(name: str, arity: int, kinds: Kinds, rule: Rule | None = None, **attrs: Any) -> Op:
    return Op(name, rule or elementwise.uniform(arity), attrs, kinds, arity, elementwise=True)


def _family(arity: int, kinds: Kinds, names: str, **traits: Any) -> list[Op]:
    return [replace(_pointwise(name, arity, kinds), **traits) for name in names.split()]


_DIMENSIONS = _required("dimensions")
_TO_APPLY = _required("to_apply")
_BATCH_NORM = _required("epsilon", "feature_index")

GROUPS: dict[str, list[Op]] = {
    "Elementwise": [
        *_family(1, NUMBER, "negate"),
        *_family(1, SIGNED, "sign"),
        *_family(1, BITS, "not"),
        *_family(1, INTEGER, "count-leading-zeros popcnt"),
        *_family(1, FLOAT, "ceil floor round-nearest-afz round-nearest-even erf"),
        *_family(1, INEXACT, "sqrt rsqrt cbrt logistic"),
        *_family(1, INEXACT, "exponential exponential-minus-one exp2 log log-plus-one log2"),
        *_family(1, INEXACT, "sine cosine tan asin acos sinh cosh tanh asinh acosh atanh"),
        *_family(2, ANY, "add multiply maximum minimum", traits=Trait.ASSOCIATIVE),
        *_family(2, NUMBER, "subtract divide power"),
        *_family(2, (*INTEGER, "float"), "remainder"),
        *_family(2, INEXACT, "atan2"),
        *_family(2, BITS, "and or xor", traits=Trait.ASSOCIATIVE),
        *_family(2, INTEGER, "shift-left shift-right-arithmetic shift-right-logical"),
        *_family(2, INTEGER, "mulhi"),
        *_family(3, FLOAT, "fma"),
        _pointwise("abs", 1, SIGNED, elementwise.real_valued),
        _pointwise("real", 1, INEXACT, elementwise.real_valued),
        _pointwise("imag", 1, INEXACT, elementwise.real_valued),
        _pointwise("complex", 2, FLOAT, elementwise.complex_),
        _pointwise("is-finite", 1, FLOAT, elementwise.is_finite),
        _pointwise("compare", 2, ANY, elementwise.compare, direction=REQUIRED, total_order=False),
        _pointwise("select", 3, ANY, elementwise.select),
        _pointwise("clamp", 3, ANY, elementwise.clamp),
        replace(_pointwise("convert", 1, ANY, elementwise.convert), notes=("is_stored",)),
        # Elementwise only between types of one width; otherwise a dimension comes or goes.
        _pointwise("bitcast-convert", 1, ANY, elementwise.bitcast_convert),
        _pointwise(
            "reduce-precision",
            1,
            FLOAT,
            elementwise.reduce_precision,
            **_required("exponent_bits", "mantissa_bits"),
        ),
    ],
    "Making and moving elements": [
        Op("constant", movement.constant, _required("literal"), traits=Trait.GENERATOR),
        Op(
            "iota",
            movement.iota,
            _required("iota_dimension"),
            traits=Trait.GENERATOR | Trait.SHAPED_BY_TYPE,
        ),
        Op(
            "broadcast",
            movement.broadcast,
            _empty("dimensions"),
            notes=("is_blank",),
            traits=Trait.GENERATOR | Trait.SHAPED_BY_TYPE,
        ),
        Op("reshape", movement.reshape, traits=Trait.REARRANGES | Trait.SHAPED_BY_TYPE),
        Op("bitcast", movement.bitcast, {"operand_layout": None, "result_layout": None}),
        Op("transpose", movement.transpose, _DIMENSIONS, traits=Trait.REARRANGES),
        Op("reverse", movement.reverse, _DIMENSIONS, traits=Trait.REARRANGES),
        Op("slice", movement.slice_, _required("slice"), traits=Trait.REARRANGES),
        Op("concatenate", movement.concatenate, _DIMENSIONS),
        Op("pad", movement.pad, _empty("padding")),
        Op("dynamic-slice", movement.dynamic_slice, _required("dynamic_slice_sizes")),
        Op("dynamic-update-slice", movement.dynamic_update_slice, traits=Trait.UPDATES),
        Op(
            "gather",
            indexing.gather,
            _empty("offset_dims", "collapsed_slice_dims", "start_index_map")
            | _empty("operand_batching_dims", "start_indices_batching_dims")
            | _required("index_vector_dim", "slice_sizes"),
        ),
        Op(
            "scatter",
            indexing.scatter,
            _empty("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims")
            | _empty("input_batching_dims", "scatter_indices_batching_dims")
            | {"index_vector_dim": REQUIRED, "unique_indices": False, **_TO_APPLY},
            on_scalars=True,
            traits=Trait.UPDATES,
        ),
        Op("copy", control.identity, traits=Trait.IDENTITY),
    ],
    "Reductions and sorts": [
        Op("reduce", reductions.reduce, _DIMENSIONS | _TO_APPLY, on_scalars=True),
        Op(
            "reduce-window", reductions.reduce_window, _empty("window") | _TO_APPLY, on_scalars=True
        ),
        Op(
            "select-and-scatter",
            reductions.select_and_scatter,
            _empty("window") | _required("select", "scatter"),
            on_scalars=True,
        ),
        Op(
            "sort", reductions.sort, _DIMENSIONS | {"is_stable": False} | _TO_APPLY, on_scalars=True
        ),
        Op("topk", reductions.topk, {"k": REQUIRED, "largest": True}, ORDERED),
        Op("map", reductions.map_, _empty("dimensions") | _TO_APPLY, on_scalars=True),
        Op("batch-norm-inference", normalization.inference, _BATCH_NORM, FLOAT),
        Op("batch-norm-training", normalization.training, _BATCH_NORM, FLOAT),
        Op("batch-norm-grad", normalization.gradient, _BATCH_NORM, FLOAT),
    ],
    "Linear algebra and random bits": [
        Op(
            "dot",
            linear.dot,
            _empty("lhs_batch_dims", "lhs_contracting_dims")
            | _empty("rhs_batch_dims", "rhs_contracting_dims"),
            notes=("packs",),
        ),
        Op(
            "convolution",
            linear.convolution,
            {"window": (), "dim_labels": REQUIRED}
            | {"feature_group_count": 1, "batch_group_count": 1},
        ),
        Op("cholesky", linear.cholesky, {"lower": False}, INEXACT),
        Op(
            "triangular-solve",
            linear.triangular_solve,
            dict.fromkeys(("left_side", "lower", "unit_diagonal"), False)
            | {"transpose_a": "NO_TRANSPOSE"},
            INEXACT,
        ),
        Op("fft", linear.fft, _required("fft_type", "fft_length"), INEXACT),
        Op("rng-bit-generator", linear.rng_bit_generator, {"algorithm": "rng_default"}, INTEGER),
        Op(
            "rng",
            linear.rng,
            _required("distribution"),
            (*INTEGER, "float"),
            stateful=True,
            traits=Trait.SHAPED_BY_TYPE,
        ),
        Op("rng-get-and-update-state", linear.rng_state, _required("delta"), stateful=True),
        Op("stochastic-convert", elementwise.stochastic_convert, kinds=FLOAT),
    ],
    "Structure and control flow": [
        Op(
            "parameter",
            control.parameter,
            {"number": REQUIRED, "tag": None},
            traits=Trait.STRUCTURE,
        ),
        Op("tuple", control.tuple_, traits=Trait.STRUCTURE),
        Op(
            "get-tuple-element",
            control.get_tuple_element,
            _required("index"),
            traits=Trait.STRUCTURE,
        ),
        Op("call", control.call, _TO_APPLY, traits=Trait.CALL),
        Op("fusion", control.fusion, {"kind": "kLoop", "calls": REQUIRED}, traits=Trait.CALL),
        Op(
            "while",
            control.while_,
            _required("condition", "body"),
            notes=("trip_count", "lanes", "tasks"),
            traits=Trait.CONTROL_FLOW,
        ),
        Op(
            "conditional",
            control.conditional,
            _required("branch_computations"),
            traits=Trait.CONTROL_FLOW,
        ),
        Op(
            "custom-call",
            control.as_declared,
            {"custom_call_target": REQUIRED, "backend_config": {}},
            traits=Trait.SHAPED_BY_TYPE,
        ),
        Op("opt-barrier", control.identity, traits=Trait.IDENTITY),
        Op("domain", control.domain),
        Op("copy-start", control.copy_start),
        Op("copy-done", control.copy_done),
        Op("after-all", control.after_all),
        Op("add-dependency", control.add_dependency, traits=Trait.IDENTITY),
        Op("replica-id", control.device_number),
        Op("partition-id", control.device_number),
    ],
    "Open shapes": [
        Op(
            "get-dimension-size", movement.get_dimension_size, _DIMENSIONS, traits=Trait.SHAPE_QUERY
        ),
        Op("shape-of", movement.shape_of, traits=Trait.SHAPE_QUERY),
        Op("dynamic-reshape", movement.dynamic_reshape, traits=Trait.SHAPED_BY_VALUE),
        Op(
            "dynamic-broadcast",
            movement.dynamic_broadcast,
            _empty("dimensions"),
            traits=Trait.SHAPED_BY_VALUE,
        ),
        Op(
            "dynamic-iota",
            movement.dynamic_iota,
            _required("iota_dimension"),
            INTEGER,
            traits=Trait.SHAPED_BY_VALUE,
        ),
    ],
    "References, lists and the outside": [
        Op("new-ref", state.new_ref, stateful=True),
        Op("read-ref", state.read_ref, stateful=True, traits=Trait.SHAPED_BY_TYPE),
        Op("write-ref", state.write_ref, stateful=True),
        Op(
            "view-ref",
            state.view_ref,
            {"offset": 0},
            stateful=True,
            notes=("casts",),
            traits=Trait.SHAPED_BY_TYPE,
        ),
        Op(
            "variable",
            state.variable,
            {"name": REQUIRED, "container": "", "device": ""},
            stateful=True,
            traits=Trait.SHAPED_BY_TYPE,
        ),
        Op("print", state.print_, {"message": ""}, stateful=True),
        Op(
            "external",
            state.external,
            {"target": REQUIRED, "signature": None},
            stateful=True,
            notes=("result_type",),
            traits=Trait.SHAPED_BY_TYPE,
        ),
        Op("new-list", state.new_list, stateful=True),
        Op("list-append", state.list_append, stateful=True),
        Op("list-get", state.list_get, stateful=True),
    ],
    "Internal": [
        *_family(1, FLOAT, "lgamma digamma", internal=True),
        *_family(3, FLOAT, "multiply-add", internal=True),
        Op("windows", reductions.windows, _required("window"), internal=True),
        Op(
            "routine",
            control.routine,
            {"name": REQUIRED, "options": {}, "to_apply": None, "in_place": (), "library": False},
            internal=True,
        ),
        Op("allocate", state.allocate, {"literal": None}, stateful=True, internal=True),
        Op(
            "launch",
            state.launch,
            {"calls": REQUIRED, "reads": (), "writes": (), "host": False},
            stateful=True,
            internal=True,
        ),
        Op(
            "copy-ref",
            state.copy_ref,
            {"reason": ""},
            stateful=True,
            internal=True,
            notes=("is_exchange",),
        ),
    ],
}

OPS = {op.name: op for group in GROUPS.values() for op in group}
ELEMENTWISE = frozenset(op.name for op in OPS.values() if op.elementwise)


def _having(trait: Trait) -> frozenset[str]:
    return frozenset(op.name for op in OPS.values() if trait in op.traits)


ASSOCIATIVE = _having(Trait.ASSOCIATIVE)
IDENTITIES = _having(Trait.IDENTITY)
STRUCTURE = _having(Trait.STRUCTURE)
CALLS = _having(Trait.CALL)
CONTROL_FLOW = _having(Trait.CONTROL_FLOW)
GENERATORS = _having(Trait.GENERATOR)
REARRANGING = _having(Trait.REARRANGES)
UPDATES = _having(Trait.UPDATES)
SHAPE_QUERIES = _having(Trait.SHAPE_QUERY)
SHAPED_BY_VALUE = _having(Trait.SHAPED_BY_VALUE)
SHAPED_BY_TYPE = _having(Trait.SHAPED_BY_TYPE)


def is_stateful(opcode: str, attrs: Mapping[str, Any]) -> bool:
    """Whether the op itself, leaving aside what it calls, is more than a function of values."""
    return OPS[opcode].stateful or attrs.get("custom_call_target") == CALLBACK_TARGET


def make(
    opcode: str,
    operands: Iterable[Instruction] = (),
    type: Type | None = None,
    *,
    name: str | None = None,
    metadata: Mapping[str, str | int] | None = None,
    attrs: Mapping[str, Any] | None = None,
    **more_attrs: Any,
) -> Instruction:
    """A new instruction, with every attribute filled in and its type inferred and checked.

    `type` is needed where operands and attributes do not determine it. Where it is open, the
    result has what inference adds to it.
    """
    op = OPS.get(opcode)
    if op is None:
        raise UnsupportedError(f"not supported: op {opcode}")
    operands = tuple(operands)
    try:
        given = {**attrs, **more_attrs} if attrs else more_attrs
        complete = _complete(op, given) if given or op.attributes else {}
        result = _infer(op, [operand.type for operand in operands], complete, type)
    except ShapeError as error:
        raise ShapeError(f"{opcode}: {error}") from None
    return Instruction(name or opcode, opcode, result, operands, complete, dict(metadata or ()))


def _complete(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    attrs = {}
    for key, default in op.attributes.items():
        value = given.get(key, default)
        if value is REQUIRED:
            raise ShapeError(f"the attribute {key} is missing")
        if value is not default:
            value = normalize(key, value)
        attrs[key] = dict(value) if isinstance(value, dict) else value
    for key, value in given.items():
        if key in attrs or (key == "device" and value is None):
            continue
        if key == "device" or key in op.notes:
            attrs[key] = normalize(key, value)
        elif key not in MEANINGLESS:
            raise ShapeError(f"there is no attribute {key}")
    return attrs


def _infer(op: Op, types: list[Type], attrs: dict[str, Any], declared: Type | None) -> Type:
    inferred = op.infer(types, attrs, declared)
    if op.kinds is not ANY:
        first = types[0]
        if isinstance(first, ArrayType) and first.element.kind not in op.kinds:
            raise ShapeError(f"not defined for {first.element}")
    if op.on_scalars:
        for value in attrs.values():
            if isinstance(value, Computation):
                _require_pure(value)
    if declared is None:
        return inferred
    result = meet(declared, inferred)
    if result is None:
        raise ShapeError(f"the result is declared as {declared}, but is {inferred}")
    return result


def _require_pure(computation: Computation) -> None:
    for reached in computation.reachable():
        for instruction in reached.instructions:
            if is_stateful(instruction.opcode, instruction.attrs):
                raise ShapeError(
                    f"{computation.name} runs on elements, so it cannot use {instruction.opcode}"
                )
