"""Which values matter, and which only pass through, across loops and branches of a flat module."""

from __future__ import annotations

from slicewise.analysis.forwarding import Forwarding
from slicewise.hlo.effects import EFFECTFUL_OPCODES
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.passes.flat import CONTROL_FLOW, inputs, outputs, passed


class Liveness:
    """A loop's slot is live only if something other than its own next value needs it."""

    def __init__(self, module: Module) -> None:
        self.live: set[Instruction] = set()
        self.live_results: set[tuple[Instruction, int]] = set()
        self.effectful: set[Instruction] = set()
        self._forwarding = Forwarding()
        self._forwarded: dict[Instruction, list[int | None]] = {}
        self._input_of: dict[Instruction, tuple[Instruction, int]] = {}
        self._survey(module.entry)
        self._pending = [*outputs(module.entry), *self.effectful]
        while self._pending:
            op = self._pending.pop()
            if op not in self.live:
                self.live.add(op)
                self._visit(op)

    def forwarded(self, control_flow: Instruction) -> list[int | None]:
        """For each result, the position of the passed value that it always is, if any."""
        return self._forwarded[control_flow]

    def _survey(self, computation: Computation) -> bool:
        has_effects = False
        for op in computation.instructions:
            effectful = op.opcode in EFFECTFUL_OPCODES
            if op.opcode in CONTROL_FLOW:
                for callee in op.called:
                    effectful |= self._survey(callee)
                    self._input_of |= {each: (op, k) for k, each in enumerate(inputs(callee))}
                self._forwarded[op] = self._find_forwarded(op)
            if effectful:
                self.effectful.add(op)
                has_effects = True
        return has_effects

    def _find_forwarded(self, op: Instruction) -> list[int | None]:
        if op.opcode == "while":
            unchanged = self._forwarding.unchanged(op)
            return [k if (k,) in unchanged else None for k in range(len(passed(op)))]
        arms = list(map(self._forwarding.forwarded, op.called))
        found: list[int | None] = []
        for k in range(len(outputs(op.called[0]))):
            leaf, *others = {arm.get((k,)) for arm in arms}
            found.append(leaf[1][0] if leaf and not others else None)
        return found

    def _visit(self, op: Instruction) -> None:
        if op in self._input_of:
            owner, position = self._input_of[op]
            self._pending.append(passed(owner)[position])
            if owner.opcode == "while":
                self._need_result(owner, position)
        elif op.opcode == "get-tuple-element" and op.operands[0].opcode in CONTROL_FLOW:
            self._need_result(op.operands[0], op.attrs["index"])
        elif op.opcode == "while":
            self._pending.append(op.attrs["condition"].root)
        elif op.opcode == "conditional":
            self._pending.append(op.operands[0])
        else:
            self._pending += op.operands

    def _need_result(self, op: Instruction, position: int) -> None:
        if (source := self._forwarded[op][position]) is not None:
            self._pending.append(passed(op)[source])
            return
        self.live_results.add((op, position))
        self._pending.append(op)
        if op.opcode == "while":
            self._pending += [passed(op)[position], outputs(op.attrs["body"])[position]]
        else:
            self._pending += [outputs(arm)[position] for arm in op.called]
