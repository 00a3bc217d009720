"""What each op does besides computing its result. Every analysis reads it from here."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.signatures import WILDCARD, Signature, check_signature
from slicewise.hlo.types import ListType, RefType, TupleType, Type, leaves


class Effects(NamedTuple):
    """An op's own effects, without those of its bodies. Numbers are operand positions."""

    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    reads_items: tuple[int, ...] = ()  # Whatever these lists hold, at any depth.
    writes_items: tuple[int, ...] = ()
    creates: bool = False  # Its result may be a cell that did not exist before.
    ordered: bool = False  # The outside world sees it, so it keeps its turn and is never dropped.
    barrier: bool = False  # Nothing is declared: it may touch whatever the outside can reach.


DRAWS = ("rng", "rng-get-and-update-state")  # These also read and write the random stream.
NO_EFFECTS = Effects()
_CREATES = Effects(creates=True)
_ORDERED = Effects(ordered=True)


def effects_of(instruction: Instruction) -> Effects:
    """What the op itself declares."""
    rule = _RULES.get(instruction.opcode, NO_EFFECTS)
    return rule if isinstance(rule, Effects) else rule(instruction)


def has_effects(instruction: Instruction) -> bool:
    """Whether the op, or what it calls, touches mutable state or the outside, or makes a cell."""
    pending = [instruction]
    seen: set[Computation] = set()
    while pending:
        op = pending.pop()
        if op.opcode in _RULES:
            if effects_of(op) != NO_EFFECTS:
                return True
        elif op.attrs:
            for callee in op.called:
                if callee not in seen:
                    seen.add(callee)
                    pending.extend(callee.instructions)
    return False


def is_mutable_type(type_: Type) -> bool:
    """Whether a value of this type is, or holds, a reference or a list."""
    if isinstance(type_, TupleType):
        return any(map(is_mutable_type, type_.elements))
    return isinstance(type_, RefType | ListType)


def signature_of(external: Instruction) -> Signature | None:
    """The external op's signature, checked against its operands and result."""
    text = external.attrs.get("signature")
    if text is None:
        return None
    return check_signature(text, [operand.type for operand in external.operands], external.type)


def host_op_of(launch: Instruction) -> Instruction | None:
    """The `print` or `external` that a host launch runs."""
    if not launch.attrs.get("host"):
        return None
    kernel = launch.attrs["calls"]
    return next(op for op in kernel.instructions if op.opcode in ("print", "external"))


def _external(op: Instruction) -> Effects:
    mutable = tuple(k for k, operand in enumerate(op.operands) if is_mutable_type(operand.type))
    lists = tuple(k for k in mutable if isinstance(op.operands[k].type, ListType))
    signature = signature_of(op)
    if signature is None:
        return Effects(mutable, mutable, lists, lists, ordered=True, barrier=True)
    roles = signature.operands
    not_fresh = {level.label for role in roles for level in role.levels() if level.label != "_"}
    not_fresh.add(WILDCARD)
    return Effects(
        reads=mutable,
        writes=tuple(k for k in mutable if roles[k].written),
        reads_items=lists,
        writes_items=tuple(k for k in lists if any(r.written for r in [*roles[k].levels()][1:])),
        creates=any(
            is_mutable_type(leaf) and role.label not in not_fresh
            for role, (_, leaf) in zip(signature.results, leaves(op.type), strict=True)
        ),
        ordered=not signature.pure,
    )


def _launch(op: Instruction) -> Effects:
    reads, writes = tuple(op.attrs["reads"]), tuple(op.attrs["writes"])
    host_op = host_op_of(op)
    if host_op is None:
        return Effects(reads, writes)
    inner = effects_of(host_op)
    return inner._replace(
        reads=tuple(sorted({*reads, *inner.reads})), writes=tuple(sorted({*writes, *inner.writes}))
    )


def _copy_ref(op: Instruction) -> Effects:
    count = len(op.operands) // 2
    return Effects(reads=tuple(range(count, 2 * count)), writes=tuple(range(count)))


def _custom_call(op: Instruction) -> Effects:
    calls_host = op.attrs["custom_call_target"].endswith("python_cpu_callback")
    return _ORDERED if calls_host else NO_EFFECTS


_RULES: dict[str, Effects | Callable[[Instruction], Effects]] = {
    "new-ref": _CREATES,
    "variable": _CREATES,
    "allocate": _CREATES,
    "new-list": _CREATES,
    "read-ref": Effects(reads=(0,)),
    "write-ref": Effects(writes=(0,)),
    "list-get": Effects(reads=(0,)),
    "list-append": Effects(reads=(0,), writes=(0,)),
    "print": _ORDERED,
    **dict.fromkeys(DRAWS, _ORDERED),
    "external": _external,
    "launch": _launch,
    "copy-ref": _copy_ref,
    "custom-call": _custom_call,
}

EFFECTFUL_OPCODES = frozenset(_RULES)  # Any other op has only the effects of its bodies.
