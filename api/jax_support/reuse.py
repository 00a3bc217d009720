"""Lets `slicewise.jit` of a function go on with the work of an earlier one, as `jax.jit` does.

JAX remembers its work by the function that it was given, which is slicewise's marked stand-in. So
that stand-in is kept for as long as the user's function lives, and must not keep it alive.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax import jit as jax_jit  # Bound now, so that `jax.jit = slicewise.jit` works.

from slicewise.jax_support import marks, private
from slicewise.jax_support.direct import Variants
from slicewise.options import Options

Fun = Callable[..., Any]

_KEPT: weakref.WeakKeyDictionary[Fun, dict[Hashable, Work]] = weakref.WeakKeyDictionary()


class Work:
    """The traces and executables of one function with one set of options."""

    def __init__(self, find: Callable[[], Any], roles: dict[str, Any], options: Options) -> None:
        @functools.wraps(find(), updated=())
        def marked(*args: Any, **kwargs: Any) -> Any:
            return find()(*args, **kwargs)

        marked.__name__ = marks.marked(private.function_name(find()), options)
        self.find, self.jitted = find, jax_jit(marked, **roles)
        del marked.__wrapped__  # JAX has now read the signature and the place in the source.
        self.variants = Variants(self.jitted, options)
        self.may_fail: bool | None = None  # As it runs. None until something is compiled.


def work_for(fun: Fun, roles: dict[str, Any], options: Options) -> tuple[Work, Fun]:
    """Also the function that the work calls, which equals `fun`. The caller has to keep it."""
    leaves, structure = jax.tree.flatten(roles)
    key = options, structure, *leaves
    try:
        kept = _KEPT.setdefault(fun, {})
        work = kept.get(key)
    except TypeError:  # Something cannot be hashed, or has no weak references.
        return Work(lambda: fun, roles, options), fun
    called = work.find() if work else None
    if work is None or called is None:
        kept[key] = work = Work(weakref.ref(fun), roles, options)
        called = fun
    return work, called
