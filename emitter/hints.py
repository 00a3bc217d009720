"""Requests to LLVM's loop passes."""

from __future__ import annotations

from llvmlite import ir

from slicewise.emitter.scopes import DistinctNode
from slicewise.emitter.values import BIT, INT32


def loop_hints(module: ir.Module, **hints: int | None) -> ir.MDValue:
    """`interleave_count=2` stands for `llvm.loop.interleave.count`; None is for a plain flag."""
    entries = [
        module.add_metadata(
            [ir.MetaDataString(module, f"llvm.loop.{name.replace('_', '.')}")]
            + ([] if value is None else [(BIT if name.endswith("enable") else INT32)(value)])
        )
        for name, value in hints.items()
    ]
    return DistinctNode(module, *entries)
