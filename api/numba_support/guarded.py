"""A Numba pipeline that gives a function a second variant, with alias scopes on its accesses.

It steps in where Numba has linked a function with its callees and is about to optimize. A copy with
the callees inlined is traced and annotated. If that makes a loop better, the function that callers
see becomes a guard: it compares the byte ranges of its arguments, and runs either that copy or the
code that Numba made. If not, Numba's module is left as it is.
"""

from __future__ import annotations

import copy
import re
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.compiler import Compiler
from numba.core.cpu import CPUContext

from slicewise.emitter.scopes import AliasScopes
from slicewise.hlo.errors import UnsupportedError
from slicewise.numba_support import checked, payoff
from slicewise.numba_support.arguments import Extents, Regions
from slicewise.numba_support.inlining import VARIANT, alone, inlined, share_variables
from slicewise.numba_support.lifting import Lifted, definition
from slicewise.numba_support.report import Findings, record
from slicewise.numba_support.tracing import Traced

_PRANGE_BODY = "__numba_parfor_gufunc"
_WIDE_VIEWS = re.compile(r"(as_strided)_impl|impl_([cf]array)")  # In the symbols of their code.


class GuardedCompiler(Compiler):
    is_checked = False

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # Of all that a pipeline can replace, only the context also reaches the bodies of `prange`.
        context = self.state.targetctx = copy.copy(self.state.targetctx)
        context.__class__, context.compiler = _Context, self


class CheckedCompiler(GuardedCompiler):
    is_checked = True


class _Context(CPUContext):
    def post_lowering(self, module: ir.Module, library: Any) -> None:
        super().post_lowering(module, library)
        is_body = self.fndesc.qualname.startswith(_PRANGE_BODY)
        if is_body or library is self.compiler.state.library:
            library._optimize_final_module = _Rewrite(self, library, is_body).run


class _Rewrite:
    def __init__(self, context: _Context, library: Any, is_body: bool) -> None:
        self.context, self.library, self.fndesc = context, library, context.fndesc
        self.name, self.is_checked = context.fndesc.mangled_name, context.compiler.is_checked
        self.findings = Findings(is_body)
        self.compared: list[str] = []

    def run(self) -> None:
        library = self.library
        del library._optimize_final_module
        text = str(library._final_module)
        try:
            library._final_module = self._guarded(text, self._variant(text))
        except UnsupportedError as refusal:
            self.findings.refusal = str(refusal)
        except RuntimeError as error:  # LLVM's. Intrinsics can hold any IR, and Numba's is right.
            self.findings.refusal = f"a variant could not be made: {error}"
        library._optimize_final_module()
        record(self.findings, self.name, library._final_module)

    def _variant(self, text: str) -> str:
        """A module with the annotated copy. Raises if there can be none, or should be none."""
        context, fndesc, name = self.context, self.fndesc, self.name
        if isinstance(fndesc.restype, types.Generator):
            raise UnsupportedError("it is a generator")
        if "!DICompileUnit(" in text:
            raise UnsupportedError("it or a function that it calls is compiled for a debugger")
        if maker := _WIDE_VIEWS.search(text):
            called = maker[1] or maker[2]
            raise UnsupportedError(f"{called} can make a view that reaches outside its array")
        text = payoff.tagged(text, VARIANT)
        lifted = Lifted(inlined(text, name, self.library.codegen), name)
        traced = Traced(lifted.function, Regions(context, fndesc.args, fndesc.argtypes), text)
        self.findings.add(traced)
        self.compared = list(dict.fromkeys(each for pair in traced.pairs for each in pair))
        if self.is_checked:
            self.compared = checked.add_checks(context, lifted, traced)
        scopes = AliasScopes(lifted.module)
        for instruction, slices in traced.claims.slices.items():
            scopes.annotate(instruction, *slices)
        # In a loop that inlining or a tail call makes, one call's claims would cover the next's.
        variant = lifted.text(f"{name}.separate", 'noinline "disable-tail-calls"="true"')
        better_scalar = set() if self.is_checked else self._if_it_pays(text, variant)
        return payoff.finished(variant, better_scalar)

    def _if_it_pays(self, plain: str, variant: str) -> set[int]:
        """The tags of the accesses whose loops should stay scalar."""
        if not payoff.has_loop(variant):
            raise UnsupportedError("it has no loop, so a guard would only cost time")
        found = payoff.compare(
            self._optimized(plain, self.name), self._optimized(variant, f"{self.name}.separate")
        )
        if found.has_loss:
            raise UnsupportedError("a loop that Numba vectorizes would no longer be vectorized")
        if not found.gains:
            raise UnsupportedError("no loop gets better, so a guard would only cost time")
        self.findings.gains = found.gains
        return found.better_scalar

    def _optimized(self, text: str, name: str) -> str:
        trial = self.library.codegen.create_library("trial")
        trial._final_module = alone(text, name)
        trial._optimize_final_module()
        return str(trial._final_module)

    def _guarded(self, text: str, variant: str) -> binding.ModuleRef:
        """Numba's module, in which a guard has taken the function's place."""
        context, fndesc, name = self.context, self.fndesc, self.name
        guard = self.library.create_ir_module("guard")
        entry = context.declare_function(guard, fndesc)
        builder = ir.IRBuilder(entry.append_basic_block())
        values = context.call_conv.decode_arguments(builder, fndesc.argtypes, entry)
        arguments = zip(fndesc.args, fndesc.argtypes, values, strict=True)
        extents = Extents(context, builder, self.compared, arguments)

        def return_from(suffix: str, *arguments: ir.Value) -> None:
            type_ = ir.FunctionType(entry.ftype.return_type, [each.type for each in arguments])
            function = ir.Function(guard, type_, name + suffix)
            status = builder.call(function, arguments)
            if self.is_checked and not self.findings.is_prange_body:
                checked.raise_if_failed(context, builder)
            builder.ret(status)

        with builder.if_then(extents.overlap(self.findings.pairs), likely=False):
            return_from(".plain", *entry.args)
        return_from(".separate", *entry.args, *[extents.table] * self.is_checked)

        old = definition(text, name)
        start, end = old.span("symbol")
        declaration = f"declare {old['result']}{old['symbol']}({old['parameters'].rstrip('{')}"
        module = binding.parse_assembly(f'{text[:start]}@"{name}.plain"{text[end:]}\n{declaration}')
        module.name = self.library._final_module.name
        if not fndesc.inline:  # That leaves the guard small enough for callers to inline.
            module.get_function(f"{name}.plain").add_function_attribute("noinline")
        variables = share_variables(module)
        for part in (variant, cgutils.normalize_ir_text(str(guard))):
            module.link_in(binding.parse_assembly(part))
        for suffix in (".plain", ".separate"):
            module.get_function(name + suffix).linkage = "internal"
        for variable in variables:
            module.get_global_variable(variable).linkage = "internal"
        module.verify()
        return module
