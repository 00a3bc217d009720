"""`slicewise.jit` and the functions that it returns."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import jit as jax_jit  # Bound now, so that `jax.jit = slicewise.jit` works.

from slicewise import pickling
from slicewise.executable import Executable
from slicewise.hlo.errors import ArgumentError
from slicewise.jax_support import private, routing
from slicewise.jax_support.direct import Variant, Variants, is_numeric
from slicewise.jax_support.ffi import WAITER, Waiter
from slicewise.jax_support.private import DISABLE_JIT, checks_results, is_outside_transformations
from slicewise.jax_support.reuse import work_for
from slicewise.options import Options

_COMPILING = ("alias", "checked", "threads", "flush_denormals")


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    numpy: bool = False,
    alias: str = "exact",
    checked: bool = False,
    threads: int | None = None,
    flush_denormals: bool = False,
    **others: Any,
) -> Any:
    """Like `jax.jit`, with slicewise as the compiler. Without `fun`, this gives a decorator.

    Args:
        static_argnums, static_argnames, donate_argnums, donate_argnames, others: As for `jax.jit`.
        numpy: Return NumPy arrays, which are quicker to make than JAX's.
        alias, checked, threads, flush_denormals: As for `slicewise.compile`.
    """
    options = Options(
        alias=alias, checked=checked, threads=threads, flush_denormals=flush_denormals
    )
    if not isinstance(numpy, bool):
        raise ArgumentError(f"numpy must be True or False, not {numpy!r}")
    others.pop("inline", None)  # Inlined by JAX, the function would be XLA's to compile.
    roles = {
        "static_argnums": static_argnums,
        "static_argnames": static_argnames,
        "donate_argnums": donate_argnums,
        "donate_argnames": donate_argnames,
        **others,
    }
    decorate = functools.partial(Function, roles=roles, options=options, numpy=numpy)
    return decorate if fun is None else decorate(fun)


class Function:
    """What `slicewise.jit` returns: a `jax.jit` of the function under a marked name."""

    def __init__(
        self, fun: Callable[..., Any], roles: dict[str, Any], options: Options, numpy: bool
    ) -> None:
        jax_jit(fun, **roles)  # Only so that JAX's errors are about the user's own function.
        routing.install()
        self._work, fun = work_for(fun, roles, options)
        self._jitted = self._work.jitted
        self._recipe, self._numpy = (fun, roles, options, numpy), numpy
        functools.update_wrapper(self, fun, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._numpy or DISABLE_JIT.value or not is_outside_transformations():
            return self._call(args, kwargs)
        variant, leaves = self._work.variants.find(args, kwargs)
        if variant and variant.is_plain and not checks_results():
            return variant.call(leaves)
        return jax.tree.map(_to_numpy, self._call(args, kwargs))

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._work.may_fail is not False and is_outside_transformations():
            # With nothing to wait for, XLA runs the call on this thread, where it can raise.
            jax.block_until_ready(list(map(private.plain_array, jax.tree.leaves((args, kwargs)))))
            if self._work.may_fail:
                jax.effects_barrier()
        token = WAITER.set(waiter := Waiter())
        try:
            if _is_cpu_the_default():
                return self._jitted(*args, **kwargs)
            with jax.default_device("cpu"):
                return self._jitted(*args, **kwargs)
        except (OverflowError, ValueError, jax.errors.JaxRuntimeError) as error:
            if private.NUMBER_OUT_OF_RANGE.search(str(error)):
                raise ArgumentError(f"a number is out of range: {error}") from None
            if private.CONSUMED_AND_USED.search(str(error)):
                return self._call(*_without_repeats((args, kwargs)))
            raise
        finally:
            WAITER.reset(token)
            if waiter.compiled_code_may_fail is not None:
                self._work.may_fail = self._work.may_fail or waiter.compiled_code_may_fail
            if waiter.failure is not None:
                raise waiter.failure

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted.trace(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """As for `jax.jit`. Its `compile` method compiles with slicewise."""
        return self._jitted.lower(*args, **kwargs)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted.eval_shape(*args, **kwargs)

    def executable(self, /, *args: Any, **kwargs: Any) -> Executable:
        """The executable that a call with these arguments runs. Compiles it if need be."""
        return self._variant(args, kwargs, "executable")[0].executable

    def explain(self, /, *args: Any, timing: bool = True, **kwargs: Any) -> Any:
        """A report on why a call with these arguments is fast or slow."""
        from slicewise.report import explain

        variant, leaves = self._variant(args, kwargs, "report")
        return explain(variant.executable, variant.arguments(leaves), timing)

    def _variant(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], wanted: str
    ) -> tuple[Variant, list[Any]]:
        variant, leaves = self._work.variants.find(args, kwargs)
        if variant is None:
            raise ArgumentError(f"there is no {wanted} for a call that involves tracers")
        return variant, leaves

    def clear_cache(self) -> None:
        """Forget every trace and executable of this function."""
        self._jitted.clear_cache()
        self._work.variants = Variants(self._jitted, self._recipe[2])

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function goes by its name, as the plain one would have."""
        name = getattr(self, "__qualname__", "")
        owner = sys.modules.get(self.__module__)
        for part in name.split("."):
            owner = getattr(owner, part, None)
        is_importable = owner is self and self.__module__ != "__main__"
        if is_importable:
            return name
        fun, roles, options, numpy = self._recipe
        compiling = {key: getattr(options, key) for key in _COMPILING}
        return pickling.reduce_jit(fun, {**roles, "numpy": numpy, **compiling})

    def __repr__(self) -> str:
        return f"<slicewise.jit of {self._recipe[0]!r}>"


@functools.cache
def _is_cpu_the_default() -> bool:
    return jax.default_backend() == "cpu"


def _to_numpy(result: Any) -> Any:
    return np.array(result) if is_numeric(result) else result


def _without_repeats(tree: Any) -> Any:
    """The arguments, with a copy wherever a JAX array occurs again."""
    leaves, structure = jax.tree.flatten(tree)
    first: dict[int, int] = {}
    repeats = [
        at
        for at, leaf in enumerate(leaves)
        if isinstance(leaf, jax.Array) and first.setdefault(id(leaf), at) != at
    ]
    if not repeats:
        raise ArgumentError("one reference is passed twice, or is also closed over")
    for at in repeats:
        leaves[at] = leaves[at].copy()
    return structure.unflatten(leaves)
