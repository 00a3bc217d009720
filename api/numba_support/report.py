"""`kernel.aliasing()`: what was separated, what was not and why, and which variant a call takes."""

from __future__ import annotations

import inspect
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from slicewise.hlo.errors import ArgumentError
from slicewise.numba_support.arguments import Extents
from slicewise.numba_support.tracing import Traced

_PREFIX = "slicewise.findings."


@dataclass
class Findings:
    """What was found for one signature of a function, or for the body of a parallel loop in it."""

    is_prange_body: bool = False
    written: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    pairs: list[tuple[str, str]] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)  # How many accesses, for each reason.
    gains: list[str] = field(default_factory=list)
    refusal: str = ""  # Why there is no separate variant.

    def add(self, traced: Traced) -> None:
        self.written = [name for name, is_written in traced.separated.items() if is_written]
        self.read = [name for name, is_written in traced.separated.items() if not is_written]
        self.pairs, self.left_out = traced.pairs, dict(Counter(traced.reasons()))

    def lines(self) -> Iterator[str]:
        if self.refusal:
            yield f"runs Numba's usual code: {self.refusal}"
        if self.written or self.read:
            names = [f"{name} (written)" for name in self.written] + self.read
            yield f"{'could be separated' if self.refusal else 'separated'}: {', '.join(names)}"
        for reason, count in self.left_out.items():
            yield f"not separated: {count} access{'es' * (count > 1)}, as {reason}"
        if self.gains:
            yield f"gained: {', and '.join(self.gains)}"
        if not self.refusal:
            pairs = "; ".join(f"{first} with {second}" for first, second in self.pairs)
            yield f"each call compares: {pairs or 'nothing'}"


class Aliasing(str):
    """A report, as text. `variant` is "separate" or "plain", if arguments were given."""

    findings: list[Findings]
    variant: str | None = None

    __repr__ = str.__str__


def record(findings: Findings, name: str, module: binding.ModuleRef) -> None:
    """They go into the module, so that Numba's cache keeps them, and a caller's module has them."""
    data = json.dumps(asdict(findings)).encode().hex()
    constant = f'weak_odr constant [{len(data)} x i8] c"{data}"'
    module.link_in(binding.parse_assembly(f'@"{_PREFIX}{name}" = {constant}'))


def _recorded(compiled: Any) -> list[Findings]:
    """The function's own findings, then those of the parallel loops that it runs."""
    own, bodies = Findings(refusal="it was loaded from a cache that numba.njit wrote"), []
    for variable in compiled.library._get_module_for_linking().global_variables:
        if variable.name.startswith(_PREFIX):
            data = json.loads(bytes.fromhex(str(variable).rsplit('"', 2)[1]))
            findings = Findings(**{**data, "pairs": [tuple(pair) for pair in data["pairs"]]})
            if variable.name == _PREFIX + compiled.fndesc.mangled_name:
                own = findings
            elif findings.is_prange_body:
                bodies.append(findings)
    return [own, *bodies]


def aliasing(kernel: Any, /, *args: Any, **kwargs: Any) -> Aliasing:
    """What was done for each compiled signature, or for these arguments. The kernel is not run."""
    name, is_call = kernel.py_func.__name__, bool(args or kwargs)
    given = _bound(kernel, args, kwargs) if is_call else {}
    chosen = [_overload_for(kernel, args, kwargs)] if is_call else list(kernel.overloads.values())
    lines, found = [], []
    for compiled in chosen:
        own, *bodies = _recorded(compiled)
        found += [own, *bodies]
        parameters = zip(compiled.fndesc.args, compiled.signature.args, strict=True)
        heading = ", ".join(f"{each}: {_short(type_)}" for each, type_ in parameters)
        lines += [f"{name}({heading})", *(f"  {each}" for each in own.lines())]
        for number, body in enumerate(bodies, 1):
            lines += [f"  parallel loop {number}", *(f"    {each}" for each in body.lines())]
    variant = None
    if is_call:
        overlaps = [] if own.refusal else _overlaps(own.pairs, given)
        variant = "plain" if own.refusal or overlaps else "separate"
        causes = "".join(f", as {first} overlaps {second}" for first, second in overlaps[:1])
        lines.append(f"  these arguments take the {variant} variant{causes}")
    report = Aliasing("\n".join(lines) or f"{name} is not compiled yet: call it, or give arguments")
    report.findings, report.variant = found, variant
    return report


def _short(type_: Any) -> str:
    return getattr(type_, "classname", None) or str(type_)


def _bound(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(inspect.signature(kernel.py_func).bind(*args, **kwargs).arguments)
    except TypeError as error:
        raise ArgumentError(f"{kernel.py_func.__name__}: {error}") from None


def _overload_for(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Compiles, as a call would."""
    types = tuple(map(kernel.typeof_pyval, args))
    named = {name: kernel.typeof_pyval(value) for name, value in kwargs.items()}
    signature = numba.types.Dispatcher(kernel).get_call_type(kernel.typingctx, types, named)
    if signature is None:
        raise ArgumentError(f"{kernel.py_func.__name__} has no signature for these arguments")
    return kernel.overloads[tuple(signature.args)]


def _overlaps(pairs: list[tuple[str, str]], given: dict[str, Any]) -> list[tuple[str, str]]:
    """The pairs that the guard would find to overlap, by the guard's own code."""
    names = list(dict.fromkeys(name for pair in pairs for name in pair))

    @intrinsic
    def compare(_: Any, arguments: Any, answers: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
            parts = zip(given, arguments, cgutils.unpack_tuple(builder, values[0]), strict=True)
            extents = Extents(context, builder, names, parts)
            data = context.make_array(answers)(context, builder, values[1]).data
            for number, pair in enumerate(pairs):
                answer = builder.zext(extents.overlap([pair]), cgutils.int8_t)
                builder.store(answer, cgutils.gep(builder, data, number))
            return context.get_dummy_value()

        return numba.none(arguments, answers), generate

    answers = np.zeros(len(pairs), bool)
    if pairs:
        numba.njit(lambda answers, *values: compare(values, answers))(answers, *given.values())
    return [pair for pair, overlaps in zip(pairs, answers, strict=True) if overlaps]
