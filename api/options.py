"""The choices that a program is compiled with."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from slicewise.analysis.constraints import PolicySet
from slicewise.hlo.errors import ArgumentError

ALIAS_MODES = ("exact", "local", "none")
MAX_THREADS = 1024


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `slicewise.compile` that shape the code."""

    alias: str = "exact"
    checked: bool = False
    donate: bool = False
    threads: int | None = None  # None is as many as the process may use, where it runs.
    policies: tuple[Any, ...] = ()
    filter: Callable[..., bool] | None = None
    flush_denormals: bool = False

    def __post_init__(self) -> None:
        if self.alias not in ALIAS_MODES:
            raise ArgumentError(f"alias must be 'exact', 'local' or 'none', not {self.alias!r}")
        for name in ("checked", "donate", "flush_denormals"):
            value = getattr(self, name)
            if not isinstance(value, bool):
                raise ArgumentError(f"{name} must be True or False, not {value!r}")
        if self.threads is not None:
            is_count = isinstance(self.threads, numbers.Integral) and self.threads is not True
            if not is_count or not 1 <= self.threads <= MAX_THREADS:
                raise ArgumentError(
                    f"threads must be None or from 1 to {MAX_THREADS}, not {self.threads!r}"
                )
            object.__setattr__(self, "threads", int(self.threads))
        object.__setattr__(self, "policies", tuple(PolicySet(self.policies).policies))
        if self.filter is not None and not callable(self.filter):
            raise ArgumentError(f"filter must be None or a function, not {self.filter!r}")

    @property
    def runs_user_code(self) -> bool:
        """Whether compiling calls functions of the user's, which no cache key can describe."""
        return bool(self.policies) or self.filter is not None
