"""A loop program as text. It has Python's syntax, and `parser` reads it back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from keyword import iskeyword

from slicewise.hlo.types import PRED, ArrayType
from slicewise.loops.affine import Affine, Atom, Computed, Quotient, fixed
from slicewise.loops.expressions import Expr, closure, computed_in
from slicewise.loops.kernels import Kernel, LoopProgram
from slicewise.loops.tree import Body, Kind, Loop, Scratch, Storage, Store, Trips, When
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import outputs

INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_LONGEST_INLINE = 48  # Characters. A longer value gets a name and a line of its own.
_WITHOUT_LOOPS = {
    KernelKind.REGISTERS: "Straight-line code.",
    KernelKind.ROUTINE: "A routine with loops of its own.",
    KernelKind.LIBRARY: "A call of BLAS or LAPACK.",
    KernelKind.HOST: "A call into Python.",
}


def print_loops(program: LoopProgram) -> str:
    return "\n".join(print_kernel(kernel, op.name) for op, kernel in program.items())


def print_kernel(kernel: Kernel, name: str) -> str:
    if kernel.line is not None and kernel.line.lane is not None:
        return f"# {name!a}: Straight-line code for {kernel.line.lane.extent} members in lanes.\n"
    if kernel.kind is not KernelKind.LOOPS:
        return f"# {name!a}: {_WITHOUT_LOOPS[kernel.kind]}\n"
    given, made = kernel.computation.parameters, outputs(kernel.computation)
    reads, writes = (", ".join(f"{op.name!a}" for op in ops) for ops in (given, made))
    notes = [f"{name!a} makes {writes}{f' from {reads}' if given else ''}.", *kernel.reasons]
    text = print_body(kernel.body, kernel.arrays, len(given))
    return "".join(f"# {note}\n" for note in dict.fromkeys(notes)) + text


def print_body(body: Body, arrays: Sequence[ArrayType], inputs: int) -> str:
    """An index counts elements from the start of its array."""
    names = [f"in{k}" if k < inputs else f"out{k - inputs}" for k in range(len(arrays))]
    shapes = (f"{a.element}[{', '.join(map(str, a.shape)) or '()'}]" for a in arrays)
    parameters = ", ".join(f"{name}: {shape}" for name, shape in zip(names, shapes, strict=True))
    lines = list(_Printer(names).block(body))
    return "\n".join([f"def kernel({parameters}):", *lines, ""])


class _Printer:
    def __init__(self, arrays: Sequence[str]) -> None:
        self.arrays = arrays
        self.variables: dict[Atom, str] = {}
        self.texts: dict[Expr, str] = {}
        self.loops = self.values = 0

    def block(self, body: Body) -> Iterator[str]:
        lines: list[str] = []
        for statement in body:
            if isinstance(statement, Store):
                lines += self._store(statement)
                continue
            if isinstance(statement, Loop):
                lines += self._loop(statement)
            elif isinstance(statement, When):
                lines += self._named(statement.expressions, [statement.condition])
                lines.append(f"if {self.texts[statement.condition]}:")
            else:
                lines.append(_scratch(statement))
            lines += self.block(statement.body)
        return (f"    {line}" for line in lines or ["pass"])

    def _loop(self, loop: Loop) -> list[str]:
        variable, starts = loop.variable, computed_in(loop.start)
        lines = self._named(closure(starts), starts)
        arguments = [str(variable.low), str(variable.high + 1)]
        if (loop.start, loop.size) != (fixed(variable.low), variable.extent):
            arguments += [f"start={self._index(loop.start)}", f"size={loop.size}"]
        if loop.kind is Kind.VECTOR:
            arguments.append(f"lanes={loop.lanes}")
        if loop.trips is not Trips.INDEPENDENT:
            arguments.append(f"trips={loop.trips.value!r}")
        arguments += [f"{name}={value}" for name, value in loop.hints]
        self.variables[variable], self.loops = f"i{self.loops}", self.loops + 1
        return [*lines, f"for {self.variables[variable]} in {loop.kind}({', '.join(arguments)}):"]

    def _store(self, store: Store) -> list[str]:
        lines = self._named(store.expressions, store.roots)
        places = ", ".join(self._element(each.buffer, each.offset) for each in store.writes)
        return [*lines, f"{places} = {', '.join(self.texts[w.value] for w in store.writes)}"]

    def _named(self, expressions: Sequence[Expr], roots: Sequence[Expr]) -> list[str]:
        """Spell the expressions. Returns the lines that name those that are shared or long."""
        users = Counter([*roots, *(need for expr in expressions for need in expr.needs())])
        lines = []
        for expr in expressions:
            text = self.texts[expr] = self._expr(expr)
            is_long = len(text) > _LONGEST_INLINE and expr not in roots
            if is_long or (users[expr] > 1 and expr.needs()):
                self.texts[expr], self.values = f"v{self.values}", self.values + 1
                lines.append(f"{self.texts[expr]} = {text}")
        return lines

    def _expr(self, expr: Expr) -> str:
        args = [self.texts[arg] for arg in expr.args]
        if expr.op == "constant":
            number = expr.data.astype(float) if expr.element.bytes == 2 else expr.data
            text = str(
                int(expr.data) if expr.element.is_integer or expr.element is PRED else number
            )
            return f"{expr.element}({text if text[-1].isdigit() else repr(text)})"
        if expr.index is not None and expr.op == "load":
            return self._element(expr.data, expr.index)
        if expr.index is not None:
            index = self._index(expr.index)
            return f"({args[0]} if {index} >= 0 else {args[1]})" if args else f"index({index})"
        if expr.op in INFIX and not expr.data:
            return f"({args[0]} {INFIX[expr.op]} {args[1]})"
        args += [f"{name}={value!r}" for name, value in expr.data]
        if expr.element is not expr.args[-1].element:
            args.append(f"type={expr.element}")
        name = expr.op.replace("-", "_") + "_" * iskeyword(expr.op)
        return f"{name}({', '.join(args)})"

    def _element(self, buffer: Storage, offset: Affine) -> str:
        name = self.arrays[buffer] if isinstance(buffer, int) else buffer.name
        return f"{name}[{self._index(offset)}]"

    def _index(self, index: Affine) -> str:
        parts = [
            (factor, f"{abs(factor)} * " * (abs(factor) != 1) + self._atom(atom))
            for atom, factor in index.terms
        ]
        parts.sort(key=lambda part: (-part[0], part[1]))
        if index.offset or not parts:
            parts.append((index.offset, str(abs(index.offset))))
        text = " ".join(f"{'-' if factor < 0 else '+'} {part}" for factor, part in parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Quotient):
            return f"(({self._index(atom.dividend)}) // {atom.divisor})"
        if isinstance(atom, Computed):
            return f"up_to({atom.high}, {self.texts[atom.value]})"
        return self.variables[atom]


def _scratch(scratch: Scratch) -> str:
    place = "registers" if scratch.is_in_registers else "scratch"
    tiles = ", ".join(f"{tile.name}={tile.element}" for tile in scratch.tiles)
    return f"with {place}({scratch.size}, {tiles}):"
