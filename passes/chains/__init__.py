"""Runs a chain of ops a few rows at a time, so that a large array inside it is never stored whole.

Attention, a softmax over pairs and a stencil of a stencil are such chains.

growth   Which ops can work on the same rows?
rows     The loop over tiles of rows that replaces them.
"""

from __future__ import annotations

from collections.abc import Iterable

from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.types import ArrayType
from slicewise.passes.chains.growth import Chain, chain_through
from slicewise.passes.chains.rows import replace_by_rows
from slicewise.passes.flat import CONTROL_FLOW, STRUCTURE
from slicewise.passes.fusion.devices import assign_devices
from slicewise.passes.fusion.storage import plan_storage
from slicewise.passes.names import Names
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning


def tile_chains(module: Module, names: Names, target: Target) -> Module:
    """Changes the module in place."""
    _Tiler(names, target).visit(module.entry, tuning().chained_from_caches, may_fork=True)
    return module


class _Tiler:
    def __init__(self, names: Names, target: Target) -> None:
        self.names, self.target = names, target

    def visit(self, computation: Computation, caches: float, may_fork: bool) -> None:
        """Arrays that would fill the second cache so many times are large."""
        large = int(caches * self.target.second_cache_bytes)
        for op in computation.instructions:
            if op.opcode in CONTROL_FLOW and op.attrs.get("lanes", 1) == 1:
                for callee in op.called:
                    self.visit(callee, caches, may_fork and "tasks" not in op.attrs)
        stored = self._stored(computation, large)
        while stored:
            seed = next(iter(stored))
            chains = (chain_through(computation, seed, k, large) for k in range(len(seed.shape)))
            paying = (chain for chain in chains if chain and _pays(chain, stored))
            options = [(chain, rows) for chain in paying if (rows := self._rows(chain))]
            del stored[seed]
            if options:
                chain, rows = max(options, key=lambda each: self._merit(each[0], each[1], stored))
                forks = may_fork and chain.length // rows >= 2 * tuning().few_tasks
                body = replace_by_rows(computation, chain, rows, forks, self.names)
                # A tile that is still large may have a second axis, as attention has its heads.
                self.visit(body, min(caches, 1), may_fork and not forks)
                stored = {op: None for op in stored if op not in chain.views}

    def _stored(self, computation: Computation, large: int) -> dict[Instruction, None]:
        ops = (op for op in computation.instructions if op.opcode not in STRUCTURE and op.operands)
        found = [op for op in ops if isinstance(op.type, ArrayType) and op.type.bytes > large]
        if not found:
            return {}
        storage = plan_storage(computation, assign_devices(computation, False), set(), self.target)
        return {op: None for op in found if op in storage.reasons and op not in storage.views}

    def _rows(self, chain: Chain) -> int | None:
        """As many as fit in the cache, or enough to repay what every tile has to read again."""
        fitting = int(self.target.second_cache_bytes * tuning().chain_tile_caches)
        wanted = max(fitting, chain.shared_bytes)
        rows = max(wanted * chain.length // chain.seed.array.bytes, 8 * chain.halo, 1)
        if chain.is_innermost:
            rows = max(rows, 4 * self.target.lanes(chain.seed.array.element))
        count = chain.length // rows
        return -(-chain.length // count) if count >= 2 else None

    def _merit(self, chain: Chain, rows: int, stored: dict[Instruction, None]) -> tuple[int, ...]:
        spared = len(_spared(chain, stored))
        return spared, not chain.is_innermost, min(chain.length // rows, 2 * tuning().few_tasks)


def _spared(chain: Chain, stored: Iterable[Instruction]) -> list[Instruction]:
    return [op for op in stored if op in chain.views and op not in chain.results]


def _pays(chain: Chain, stored: Iterable[Instruction]) -> bool:
    """Each result takes a pass of its own over a tile, which what is spared has to repay."""
    spared = sum(op.array.bytes for op in _spared(chain, stored))
    return spared >= tuning().spared_share * sum(op.array.bytes for op in chain.results)
