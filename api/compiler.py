"""`slicewise.compile`: from text or a module to something that can be called."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from slicewise.analysis.constraints import Policies
from slicewise.executable import Executable, is_cached
from slicewise.hlo.arguments import check_bindings
from slicewise.hlo.errors import ArgumentError
from slicewise.hlo.externals import bind_signatures
from slicewise.hlo.ir import Module, copy_module
from slicewise.hlo.variables import Variables
from slicewise.options import Options
from slicewise.passes.collector import collector_paused
from slicewise.reading import parse
from slicewise.runtime.forking import delaying_fork
from slicewise.runtime.stages import begin, timed_stages
from slicewise.source import Source


@delaying_fork()
@timed_stages()
@collector_paused()
def compile(
    module_or_text: Module | str,
    alias: str = "exact",
    checked: bool = False,
    donate: bool = False,
    threads: int | None = None,
    *,
    policies: Policies = (),
    filter: Callable[..., bool] | None = None,
    variables: Variables | None = None,
    externals: Mapping[str, Callable[..., Any]] | None = None,
    flush_denormals: bool = False,
) -> Any:
    """Compile a program for this processor, and return the executable.

    Args:
        alias: What LLVM is told about memory: "exact", "local" or "none".
        checked: Confirm at run time that every access stays inside its slices.
        donate: Let the program consume the parameters that the module marks as donors.
        threads: Threads for large loop nests. None is as many as the process may use.
        policies: Clustering policies, which narrow what the built-in ones fuse.
        filter: Which instructions the policies may cluster.
        variables: The store behind `variable` ops, if not the process's default one.
        externals: Functions for `external` ops, ahead of those from `register_op`.
        flush_denormals: Treat denormal operands and results as zero, as XLA does.

    A program whose shapes are not all fixed is compiled when it is called, for those arguments.
    """
    options = Options(alias, checked, donate, threads, policies, filter, flush_denormals)  # type: ignore[arg-type]
    check_bindings(variables, externals)
    bindings: dict[str, Any] = {"variables": variables, "externals": externals}

    # An external op may take its signature from the registry, and then text is not the whole story.
    text = None
    if isinstance(module_or_text, str) and "external" not in module_or_text:
        text = module_or_text
        if is_cached(Source(text=text), options):
            return Executable(Source(text=text), options, **bindings)

    # The compiler is imported only from here on, so that a warm start does not pay for it.
    from slicewise.passes.specialize import argument_constraints, is_static
    from slicewise.variants import Variants

    begin("parse")
    module = accepted_module(module_or_text)
    constraints = argument_constraints(module, options.policies, options.filter)
    if constraints or not is_static(module):
        return Variants(module, constraints, options, **bindings)
    return Executable(Source(text=text, module=module), options, **bindings)


def accepted_module(module_or_text: Module | str) -> Module:
    """A verified module that is not the caller's own, with its signatures bound."""
    from slicewise.hlo.custom_calls import require_supported
    from slicewise.hlo.verifier import verify

    if isinstance(module_or_text, str):
        module = parse(module_or_text)
    elif isinstance(module_or_text, Module):
        verify(module_or_text)
        module = copy_module(module_or_text)
    else:
        raise ArgumentError(f"expected HLO text or a Module, not a {type(module_or_text).__name__}")
    require_supported(module)
    return bind_signatures(module)
