"""`slicewise.jit` and the functions that it returns."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from slicewise import pickling
from slicewise.executable import Executable
from slicewise.hlo.errors import ArgumentError
from slicewise.jax_support import primitive
from slicewise.jax_support.dispatch import Dispatcher
from slicewise.jax_support.private import DISABLE_JIT, is_outside_transformations
from slicewise.options import Options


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
) -> Any:
    """Like `jax.jit`, with slicewise as the compiler. Without `fun`, this gives a decorator.

    Args:
        static_argnums, static_argnames, donate_argnums, donate_argnames: As for `jax.jit`.
        numpy: Return NumPy arrays, which are quicker to make than JAX's.
        alias, checked, threads: As for `slicewise.compile`.
    """
    options = Options(alias=alias, checked=checked, threads=threads)
    if not isinstance(numpy, bool):
        raise ArgumentError(f"numpy must be True or False, not {numpy!r}")
    roles = {
        "static_argnums": static_argnums,
        "static_argnames": static_argnames,
        "donate_argnums": donate_argnums,
        "donate_argnames": donate_argnames,
    }
    decorate = functools.partial(Function, roles=roles, options=options, numpy=numpy)
    return decorate if fun is None else decorate(fun)


class Function:
    """What `slicewise.jit` returns."""

    def __init__(
        self, fun: Callable[..., Any], roles: dict[str, Any], options: Options, numpy: bool
    ) -> None:
        self._dispatcher = Dispatcher(fun, roles, options, numpy)
        self._recipe = fun, roles, options, numpy
        functools.update_wrapper(self, fun, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if DISABLE_JIT.value:
            return self._recipe[0](*args, **kwargs)
        dispatcher = self._dispatcher
        if is_outside_transformations():
            variant, leaves = dispatcher.find(args, kwargs)
            if variant:
                return variant.output_tree.unflatten(variant.call(leaves))
        traced = dispatcher.jitted.trace(*args, **kwargs)
        return primitive.call(traced, dispatcher.traced_leaves(args, kwargs), dispatcher.options)

    def executable(self, /, *args: Any, **kwargs: Any) -> Executable:
        """The executable that a call with these arguments runs. Compiles it if need be."""
        variant, _ = self._dispatcher.find(args, kwargs)
        if variant is None:
            raise ArgumentError("there is no executable for a call that involves tracers")
        return variant.executable

    def explain(self, /, *args: Any, timing: bool = True, **kwargs: Any) -> Any:
        """A report on why a call with these arguments is fast or slow."""
        from slicewise.report import explain

        variant, leaves = self._dispatcher.find(args, kwargs)
        if variant is None:
            raise ArgumentError("there is no report for a call that involves tracers")
        return explain(variant.executable, variant.arguments(leaves), timing)

    def clear_cache(self) -> None:
        """Forget every trace and executable of this function."""
        self._dispatcher.clear()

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
        compiling = {key: getattr(options, key) for key in ("alias", "checked", "threads")}
        return pickling.reduce_jit(fun, {**roles, "numpy": numpy, **compiling})

    def __repr__(self) -> str:
        return f"<slicewise.jit of {self._recipe[0]!r}>"
