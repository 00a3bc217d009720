"""Print docs/ops.md from the op table: python tools/op_table.py > docs/ops.md"""

from slicewise.hlo import custom_calls
from slicewise.hlo.ops import ANY, GROUPS, REQUIRED, Op
from slicewise.hlo.types import ELEMENT_TYPES

INTRODUCTION = """# Ops and types

Generated from the op table by `python tools/op_table.py > docs/ops.md`.

Ops that XLA has follow its operation semantics. The others are described in
[the text format](text-format.md). "Elements" are the kinds that the first operand may hold.
An attribute in bold is required; the others have a default."""


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def row(op: Op) -> list[str]:
    attributes = [
        f"**`{key}`**" if default is REQUIRED else f"`{key}`"
        for key, default in op.attributes.items()
        if key not in ("number", "literal")  # These stand between the parentheses.
    ]
    kinds = "any" if op.kinds == ANY else ", ".join(op.kinds)
    return [f"`{op.name}`", *([str(op.arity)] if op.arity else []), kinds, ", ".join(attributes)]


def listed(names: frozenset[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def page() -> str:
    types = [[f"`{name}`", each.kind, f"`{each.dtype}`"] for name, each in ELEMENT_TYPES.items()]
    parts = [INTRODUCTION, "## Element types", table(["Type", "Kind", "NumPy dtype"], types)]
    for title, ops in GROUPS.items():
        if not ops[0].internal:
            header = ["Op", *(["Operands"] if ops[0].arity else []), "Elements", "Attributes"]
            parts += [f"## {title}", table(header, list(map(row, ops)))]
    others = custom_calls.RUNNABLE_TARGETS - custom_calls.IDENTITY_TARGETS
    targets = [
        ["Annotations that return their operand", listed(custom_calls.IDENTITY_TARGETS)],
        ["LAPACK", listed(custom_calls.LAPACK_TARGETS)],
        ["Others", listed(others - custom_calls.LAPACK_TARGETS)],
        ["Host callbacks, only [under JAX](jax.md)", f"`{custom_calls.CALLBACK_TARGET}`"],
    ]
    parts += ["## Custom calls", table(["Kind", "Targets"], targets)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
