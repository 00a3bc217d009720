"""Reads and copies the StableHLO modules that JAX makes. JAX's own are never changed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from slicewise.jax_support.private import ir, passmanager

MAIN = "main"


def name_of(symbol: Any) -> str:
    """The name of a module or of a function."""
    return ir.StringAttr(symbol.operation.attributes["sym_name"]).value


def functions(module: Any) -> dict[str, Any]:
    return {name_of(op): op for op in module.body.operations if op.operation.name == "func.func"}


def operations(root: Any) -> list[Any]:
    """All the ops in a module or a function, in program order."""
    found = []

    def note(op: Any) -> Any:
        found.append(op)
        return ir.WalkResult.ADVANCE

    root.operation.walk(note)
    return found


@contextmanager
def edited_copy(module: Any) -> Iterator[Any]:
    with module.context, ir.Location.unknown():
        copy = ir.Module.create(module.operation.location)
        for name in module.operation.attributes:
            copy.operation.attributes[name] = module.operation.attributes[name]
        for op in module.body.operations:
            op.operation.clone(ir.InsertionPoint(copy.body))
        yield copy


def drop_unused_functions(module: Any) -> None:
    passes = passmanager.PassManager.parse("builtin.module(symbol-dce)")
    passes.enable_verifier(False)
    passes.run(module.operation)


def clear_body(function: Any) -> None:
    for op in reversed(list(function.entry_block.operations)):
        op.operation.erase()
