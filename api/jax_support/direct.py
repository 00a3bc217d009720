"""The executable behind a call of a `slicewise.jit` function, called without JAX's dispatch.

This serves `numpy=True`, which is quick because no JAX array is made, and `explain`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from slicewise.executable import Executable
from slicewise.jax_support import private, routing
from slicewise.jax_support.compilation import compile_extract
from slicewise.jax_support.extraction import extract
from slicewise.jax_support.modules import MAIN
from slicewise.jax_support.private import REGISTRY, ArrayImpl, parse_arguments
from slicewise.options import Options

_MOST_VARIANTS = 1024
_NUMBERS = (float, int, bool, complex)


class Variant:
    """A function for one kind of arguments. It takes them flat."""

    def __init__(self, traced: Any, leaves: Sequence[Any], options: Options) -> None:
        lowering = private.lower(traced)
        routing.require_one_device(lowering.device_count)
        self._extract = part = extract(lowering.module, MAIN, lowering.callbacks)
        self._options, self._kept, self._tree = options, lowering.kept, traced.out_tree
        self._leading = [None] * lowering.token_count + list(map(_as_numpy, lowering.constants))
        self._closed_references = lowering.closed_references
        readers = enumerate(_reader(leaves[at]) for at in self._kept)
        self._readers = [(position, read) for position, read in readers if read]
        # Whether `call` can stand in for JAX, which alone deals with state, effects and keys.
        self.is_plain = (
            not (part.donates or part.callbacks or lowering.updates_references)
            and all(is_numeric(aval) for aval in traced.jaxpr.out_avals)
            and not lowering.token_count
        )

    @cached_property
    def executable(self) -> Executable:
        return compile_extract(self._extract, self._options)

    def arguments(self, leaves: Sequence[Any]) -> list[Any]:
        """What the executable is called with."""
        inputs = [leaves[at] for at in self._kept]
        for position, read in self._readers:
            inputs[position] = read(inputs[position])
        closed = map(_as_numpy, self._closed_references)
        return [*self._leading, *inputs, *closed, *self._extract.constants]

    def call(self, leaves: Sequence[Any]) -> Any:
        results = self.executable(*self.arguments(leaves))
        return self._tree.unflatten(results if type(results) is tuple else (results,))


class Variants:
    """Finds the variant that fits a call's arguments, or makes it."""

    def __init__(self, jitted: Any, options: Options) -> None:
        self._jitted, self._options = jitted, options
        self._numbers, self._names = private.static_arguments(jitted)
        self._counts_from_the_end = any(number < 0 for number in self._numbers)

    def find(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Variant | None, list[Any]]:
        """The variant, unless tracers are involved, and the flat arguments that it takes."""
        names, values = (tuple(kwargs), tuple(kwargs.values())) if kwargs else ((), ())
        numbers = self._numbers
        if self._counts_from_the_end:
            numbers = tuple(number + len(args) if number < 0 else number for number in numbers)
        structure, leaves = parse_arguments(args, values, names, numbers, self._names, REGISTRY)
        key = (structure, *[x.aval if type(x) is ArrayImpl else _kind_of(x) for x in leaves])
        variants = _variants_under_these_settings(self)
        variant = variants.get(key)
        if variant is None:
            traced = self._jitted.trace(*args, **kwargs)
            has_tracers = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
            if has_tracers or private.captures_tracers(traced):
                return None, leaves
            variant = Variant(traced, leaves, self._options)
            if len(variants) >= _MOST_VARIANTS:
                variants.pop(next(iter(variants)), None)
            variants[key] = variant
        return variant, leaves


@private.cached_by_first_argument
def _variants_under_these_settings(_: Variants) -> dict[Hashable, Variant]:
    return {}


def is_numeric(array: Any) -> bool:
    """Whether it is neither a typed key nor JAX's stand-in for the gradient of an integer."""
    return (
        isinstance(dtype := getattr(array, "dtype", None), np.dtype) and dtype != jax.dtypes.float0
    )


def _kind_of(leaf: Any) -> object:
    """All that tracing and `_reader` depend on. Arrays of JAX have a quicker way, their `aval`."""
    type_ = type(leaf)
    if type_ in _NUMBERS:
        return type_
    if type_ is np.ndarray or isinstance(leaf, np.generic):
        return leaf.dtype, leaf.shape
    try:
        return type_, getattr(leaf, "dtype", None), jax.typeof(leaf)
    except TypeError:
        return type_  # Tracing will refuse it, and name the argument.


def _reader(leaf: Any) -> Callable[[Any], Any] | None:
    """What turns leaves of this kind into arguments of an executable, if anything has to."""
    if type(leaf) in (float, int):
        return None
    dtype = jax.typeof(private.plain_array(leaf)).dtype
    if dtype == jax.dtypes.float0:
        return partial(np.zeros_like, dtype=np.bool_)
    is_array = type(leaf) in (ArrayImpl, np.ndarray) or isinstance(leaf, np.generic)
    has_buffer_format = dtype != jax.dtypes.bfloat16
    if is_array and leaf.dtype == dtype and has_buffer_format:
        return None
    return lambda leaf: np.asarray(private.plain_array(leaf), dtype)


def _as_numpy(value: Any) -> np.ndarray:
    """The value as it is now, whatever happens later to a NumPy array behind it."""
    array = private.plain_array(value)
    return np.asarray(array) if isinstance(array, jax.Array) else np.array(array, order="C")
