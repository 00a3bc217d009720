"""A program with open shapes: compiled when called, once for each variant that it needs."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from slicewise import extensions
from slicewise.hlo.arguments import check_arguments, refuse_keywords
from slicewise.hlo.errors import ArgumentError
from slicewise.hlo.ir import Module, copy_module
from slicewise.passes.specialize import (
    ArgumentConstraints,
    Key,
    explain_change,
    ignored_arguments,
    specialize,
    variant_key,
    with_dummies,
)
from slicewise.runtime import forking

Variant = TypeVar("Variant", bound=Callable[..., Any])

DEFAULT_CAPACITY = 64
_EVICTIONS_REMEMBERED = 1024


class OpenExecutable(Generic[Variant]):
    """Keeps the `capacity` variants that were used last. Safe to call from several threads."""

    def __init__(
        self,
        module: Module,
        constraints: ArgumentConstraints,
        compile_variant: Callable[[Module], Variant],
        capacity: int = DEFAULT_CAPACITY,
    ) -> None:
        if not isinstance(capacity, int) or capacity < 1:
            raise ArgumentError(f"capacity must be a positive integer, not {capacity!r}")
        self._module = module
        self.constraints = dict(constraints)
        self.capacity = capacity
        self.compilations = 0
        self.last_compile_reason: str | None = None
        self._compile_variant = compile_variant
        self._types = [parameter.type for parameter in module.entry.parameters]
        self._names = [parameter.name for parameter in module.entry.parameters]
        self._ignored = ignored_arguments(module, constraints)
        self._variants: OrderedDict[Key, Variant] = OrderedDict()
        self._evicted: deque[int] = deque(maxlen=_EVICTIONS_REMEMBERED)  # Hashes: keys may be big.
        self._cache_lock = forking.LOCK
        self._compile_lock = threading.RLock()  # Its own, so that hits never wait for a compiler.

    @forking.cached_attribute
    def module(self) -> Module:
        """A copy of the program."""
        return copy_module(self._module)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        refuse_keywords(keywords)
        checked = check_arguments(self._types, self._names, args)
        return self._variant(checked)(*with_dummies(self._ignored, checked))

    def variant(self, *args: Any) -> Variant:
        """The static executable that these arguments run, compiled now if need be."""
        return self._variant(check_arguments(self._types, self._names, args))

    def explain(self, *args: Any, timing: bool = True) -> Any:
        """A report on the variant that these arguments run, and on what it is specialized on."""
        return extensions.explain(self, args or None, timing)

    def _variant(self, args: Sequence[Any]) -> Variant:
        key = variant_key(self.constraints, args)
        variant = self._cached(key)
        if variant is not None:
            return variant
        with forking.delaying_fork(), self._compile_lock:
            variant = self._cached(key)  # Another thread may have just compiled it.
            if variant is None:
                variant = self._compile_variant(specialize(self._module, self.constraints, args))
                self._keep(key, variant)
            return variant

    def _cached(self, key: Key) -> Variant | None:
        with self._cache_lock:
            variant = self._variants.get(key)
            if variant is not None:
                self._variants.move_to_end(key)
            return variant

    def _keep(self, key: Key, variant: Variant) -> None:
        with self._cache_lock:
            previous = next(reversed(self._variants), None)
            reason = explain_change(self._module, self.constraints, previous, key)
            if hash(key) in self._evicted:
                reason += f"; that variant had been dropped from the cache of {self.capacity}"
            self.compilations += 1
            self.last_compile_reason = reason
            self._variants[key] = variant
            if len(self._variants) > self.capacity:
                self._evicted.append(hash(self._variants.popitem(last=False)[0]))

    def __repr__(self) -> str:
        return f"<open executable {self._module.name}, {len(self._variants)} variants>"
