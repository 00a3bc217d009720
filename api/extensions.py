"""What the core offers its users but leaves to a layer above it, which it may not import.

`wiring` fills these in when `slicewise` is imported.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from slicewise.hlo.variables import Variables
from slicewise.options import Options

# The report on an executable, for these arguments, with or without timing.
explain: Callable[[Any, Sequence[Any] | None, bool], Any]
# What an executable pickles as, from its text and the other arguments of `compile`.
reduce: Callable[[str, Options, Variables, Mapping[str, Any] | None], tuple[Any, ...]]
# HLO text from StableHLO text and its file's name.
stablehlo_to_hlo: Callable[[str, str], str]
# Numba's type for an executable, from its `Caller`.
numba_type: Callable[[Any], Any]
# `slicewise.jit`, for a function that is being unpickled.
jit: Callable[..., Any]
