"""Every use of an interface that JAX does not promise to keep."""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from slicewise.hlo.errors import UnsupportedError

_COMPILER = "jax._src.compiler"
_REQUEST = ("backend", "computation", "executable_devices", "compile_options", "host_callbacks")


def _lacks(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"slicewise needs {name}, which JAX {jax.__version__} does not have; "
        "it works with JAX 0.10 to 0.12"
    )


def _find(module: str, name: str) -> Any:
    try:
        return operator.attrgetter(name)(importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise _lacks(f"{module}.{name}") from error


def _part(owner: Any, name: str) -> Any:
    try:
        return owner[name] if isinstance(owner, dict) else operator.attrgetter(name)(owner)
    except (KeyError, AttributeError) as error:
        raise _lacks(f"{name} in a {type(owner).__name__}") from error


# Calls.
ArrayImpl = _find("jaxlib._jax", "ArrayImpl")
parse_arguments = _find("jaxlib._jax", "jax_jit.parse_arguments")
REGISTRY = _find("jax._src.tree_util", "dispatch_registry")  # It flattens a key to its data.
DISABLE_JIT = _find("jax._src.config", "disable_jit")
checks_results = _find("jax._src.dispatch", "needs_check_special")  # For NaN or infinities.
is_outside_transformations = _find("jax._src.core", "trace_state_clean")
function_name = _find("jax._src.util", "fun_name")
# The key includes JAX's settings, and `jax.clear_caches` empties the cache.
cached_by_first_argument = _find("jax._src.util", "weakref_lru_cache")
_KeyArray = _find("jax._src.random.prng", "PRNGKeyArray")
# JAX's complaints about arguments.
NUMBER_OUT_OF_RANGE = re.compile("An overflow was encountered while parsing an argument")
CONSUMED_AND_USED = re.compile("in the same call to Execute|only one reference to a mutable array")

# Modules. `jax.extend.mlir` has the first four too, but is slow to import.
ir = _find("jax._src.lib.mlir", "ir")
passmanager = _find("jax._src.lib.mlir", "passmanager")
func = _find("jax._src.interpreters.mlir", "func_dialect")
stablehlo = _find("jax._src.interpreters.mlir", "hlo")
to_bytecode = _find("jax._src.interpreters.mlir", "module_to_bytecode")
new_context = _find("jax._src.interpreters.mlir", "make_ir_context")
_refine_shapes = _find("jax._src.interpreters.mlir", "refine_polymorphic_shapes")
_to_computation = _find("jaxlib._jax", "mlir.mlir_module_to_xla_computation")
_print_options = _find("jax._src.stages", "hlo.HloPrintOptions.short_parsable")
_CompileOnlyClient = _find("jaxlib._jax", "CompileOnlyPyClient")


@dataclass(frozen=True)
class Request:
    """A program that JAX wants compiled."""

    client: Any
    module: Any
    devices: Any
    xla_options: Any
    callbacks: Sequence[Callable[..., Any]]
    leave_to_xla: Callable[[], Any]

    @property
    def is_for_this_cpu(self) -> bool:
        return self.client.platform == "cpu" and not isinstance(self.client, _CompileOnlyClient)

    def compile_instead(self, module: Any) -> Any:
        """XLA's executable for another module, which JAX's persistent cache never sees.

        XLA gets the callbacks too. It then runs the program on the calling thread, where a
        callback that uses JAX cannot wait forever behind calls that are queued.
        """
        compile_ = _find(_COMPILER, "backend_compile_and_load")
        return compile_(self.client, module, self.devices, self.xla_options, self.callbacks)


def intercept_compilation(handle: Callable[[Request], Any]) -> None:
    """From now on `handle` makes JAX's executables. Doing this twice changes nothing."""
    _find(_COMPILER, "backend_compile_and_load")
    original = _find(_COMPILER, "compile_or_get_cached")
    if getattr(original, "handle", None) is handle:
        return
    signature = inspect.signature(original)
    if missing := [name for name in _REQUEST if name not in signature.parameters]:
        raise _lacks(f"the parameter {missing[0]} of {_COMPILER}.compile_or_get_cached")

    @functools.wraps(original)
    def intercepted(*args: Any, **kwargs: Any) -> Any:
        fields = operator.itemgetter(*_REQUEST)(signature.bind(*args, **kwargs).arguments)
        return handle(Request(*fields, leave_to_xla=lambda: original(*args, **kwargs)))  # type: ignore[misc]

    vars(intercepted)["handle"] = handle
    vars(importlib.import_module(_COMPILER))["compile_or_get_cached"] = intercepted


def static_arguments(jitted: Any) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Positions and names, each completed from the other by the function's signature."""
    return _part(jitted, "_jit_info.static_argnums"), _part(jitted, "_jit_info.static_argnames")


def captures_tracers(traced: Any) -> bool:
    return bool(_part(traced, "_consts"))


def plain_array(value: Any) -> Any:
    """The array behind a reference or a typed key: not a copy of it."""
    value = _part(value, "_refs._buf") if isinstance(value, jax.Ref) else value
    return value._base_array if isinstance(value, _KeyArray) else value


@dataclass(frozen=True)
class Lowering:
    """A traced function as StableHLO.

    The parameters are tokens, constants, the kept arguments, then closed-over references.
    """

    module: Any
    device_count: int
    callbacks: Sequence[Callable[..., Any]]
    token_count: int
    constants: Sequence[Any]
    kept: Sequence[int]  # Positions among the flattened arguments.
    closed_references: Sequence[Any]
    updates_references: bool


def lower(traced: Any) -> Lowering:
    lowered = traced.lower(lowering_platforms=("cpu",))
    facts, hoisted = (_part(lowered, f"_lowering.{x}") for x in ("compile_args", "const_args"))
    kept, mutation = sorted(_part(facts, "kept_var_idx")), _part(facts, "mut")
    module = lowered.compiler_ir("stablehlo")
    is_symbolic = _part(_part(facts, "shape_poly_state"), "uses_dim_vars")
    return Lowering(
        module=_refine_shapes(module) if is_symbolic else module,
        device_count=_part(facts, "num_devices"),
        callbacks=_part(facts, "host_callbacks"),
        token_count=len(_part(facts, "ordered_effects")),
        constants=[hoisted[at] for at in kept if at < len(hoisted)],
        kept=[at - len(hoisted) for at in kept if at >= len(hoisted)],
        closed_references=_part(mutation, "in_mut") if mutation else (),
        updates_references=bool(mutation),
    )


def hlo_text(stablehlo: str | bytes) -> str:
    options = _print_options()
    options.print_metadata = True
    return _to_computation(stablehlo, use_tuple_args=False).as_hlo_module().to_string(options)
