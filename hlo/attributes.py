"""What kind of value each attribute holds. A key means the same kind for every op."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from operator import index
from typing import Any

import numpy as np

from slicewise.hlo.errors import ShapeError
from slicewise.hlo.ir import Computation, DimLabels, WindowDim
from slicewise.hlo.types import ELEMENT_OF_DTYPE, TupleType

CHOICES = {
    "direction": ("EQ", "NE", "LT", "LE", "GT", "GE"),
    "fft_type": ("FFT", "IFFT", "RFFT", "IRFFT"),
    "transpose_a": ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"),
    "algorithm": ("rng_default", "rng_three_fry", "rng_philox"),
    "distribution": ("rng_uniform", "rng_normal"),
}

_KEYS_OF_KIND = {
    "integer": """number tag index index_vector_dim iota_dimension k offset exponent_bits
        mantissa_bits feature_group_count batch_group_count feature_index delta trip_count
        lanes tasks""",
    "real": "epsilon",
    "integers": """dimensions dynamic_slice_sizes fft_length operand_layout result_layout
        offset_dims collapsed_slice_dims start_index_map operand_batching_dims
        start_indices_batching_dims slice_sizes update_window_dims inserted_window_dims
        scatter_dims_to_operand_dims input_batching_dims scatter_indices_batching_dims
        lhs_batch_dims rhs_batch_dims lhs_contracting_dims rhs_contracting_dims reads writes""",
    "flag": """total_order unique_indices is_stable largest lower left_side unit_diagonal
        library host is_blank is_stored is_exchange casts""",
    "word": " ".join([*CHOICES, "kind"]),
    "string": "custom_call_target name container device message target signature reason packs",
    "computation": "to_apply condition body calls select scatter",
    "computations": "branch_computations",
    "slice": "slice",
    "padding": "padding",
    "window": "window",
    "labels": "dim_labels",
    "literal": "literal",
    "dictionary": "backend_config",
    "pairs": "in_place",
    "options": "options",
    "type": "result_type",
}
KIND_OF_KEY = {key: kind for kind, keys in _KEYS_OF_KIND.items() for key in keys.split()}

# What XLA writes for other devices, for its own passes or as a hint. No result depends on these.
MEANINGLESS = frozenset(
    """sharding frontend_attributes statistics control-predecessors origin original_value
    backend_config parameter_replication operand_precision precision_config precision algorithm
    result_accuracy indices_are_sorted is_stable is_composite api_version schedule literal
    operand_layout_constraints output_to_operand_aliasing custom_call_has_side_effect
    called_computations execution_thread inferred_dimension outer_dimension_partitions
    convolution_kind conv_kind domain cross_program_prefetch_index""".split()  # noqa: SIM905
)


def _instance(cls: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, cls):
            raise TypeError
        return value

    return check


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(map(index, values))


def _real(value: Any) -> float:
    return float(_instance(Real)(value))


def _flag(value: Any) -> bool:
    if value not in (False, True):
        raise TypeError
    return bool(value)


def _pairs(rows: Any) -> tuple[tuple[int, int], ...]:
    return tuple((index(first), index(second)) for first, second in rows)


def _triples(rows: Any) -> tuple[tuple[int, int, int], ...]:
    return tuple((index(first), index(second), index(third)) for first, second, third in rows)


def _window(dims: Any) -> tuple[WindowDim, ...]:
    complete = (WindowDim(*dim) for dim in dims)
    return tuple(WindowDim._make((*_integers(dim[:-1]), _flag(dim.reversed))) for dim in complete)


def _labels(labels: Any) -> DimLabels:
    return DimLabels._make(map(_integers, labels))


def _literal(value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype not in ELEMENT_OF_DTYPE:
        raise TypeError
    return np.asarray(value)


def _computations(values: Any) -> tuple[Computation, ...]:
    return tuple(map(_instance(Computation), values))


_NORMALIZERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "integer": (index, "an integer"),
    "integers": (_integers, "a sequence of integers"),
    "real": (_real, "a number"),
    "flag": (_flag, "true or false"),
    "word": (_instance(str), "a string"),
    "string": (_instance(str), "a string"),
    "computation": (_instance(Computation), "a computation"),
    "computations": (_computations, "a sequence of computations"),
    "slice": (_triples, "a (start, limit, stride) for each dimension"),
    "padding": (_triples, "a (low, high, interior) for each dimension"),
    "window": (_window, "a WindowDim for each dimension"),
    "labels": (_labels, "a DimLabels"),
    "literal": (_literal, "a NumPy array of a supported dtype"),
    "dictionary": (_instance(dict), "a dictionary"),
    "pairs": (_pairs, "a sequence of pairs of integers"),
    "options": (_instance(dict), "a dictionary"),
    "type": (_instance(TupleType), "a tuple's type"),
}


def normalize(key: str, value: Any) -> Any:
    """The value in the one form that passes see: tuples of Python integers, and so on."""
    convert, expected = _NORMALIZERS[KIND_OF_KEY[key]]
    try:
        value = convert(value)
    except (TypeError, ValueError):
        raise ShapeError(f"{key} must be {expected}, not {value!r:.60}") from None
    if key in CHOICES and value not in CHOICES[key]:
        raise ShapeError(f"{key} must be one of {', '.join(CHOICES[key])}, not {value!r:.60}")
    return value
