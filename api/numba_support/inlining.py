"""Copies of a Numba module that hold one function: as it is, or with its callees inlined."""

from __future__ import annotations

import re
from typing import Any

from llvmlite import binding

from slicewise.passes.tuning import tuning

# The two variants of a callee that has its own guard.
VARIANT = re.compile(r'^define [^@\n]*@[^(\n]*\.(plain|separate)(\.\d+)?"?\(', re.MULTILINE)


def alone(text: str, name: str) -> binding.ModuleRef:
    """The module, in which LLVM may drop any function but this one."""
    module = binding.parse_assembly(text)
    for function in module.functions:
        is_exported = function.linkage == binding.Linkage.external and not function.is_declaration
        if is_exported and function.name != name:
            function.linkage = "linkonce_odr"
    return module


def share_variables(module: binding.ModuleRef) -> list[str]:
    """Let the module's own variables merge with their copies when it is linked, and name them."""
    names = []
    for variable in module.global_variables:
        if re.match(r'@("[^"]*"|\S+) = (internal|private) (\w+ )*global ', str(variable)):
            variable.linkage = "linkonce_odr"
            names.append(variable.name)
    return names


def inlined(text: str, name: str, codegen: Any) -> str:
    """A module in which the function has its callees inlined, and all its values have names."""
    module = alone(re.sub(r"(?ms)^define .*?^\}", _without_its_claims, text), name)
    share_variables(module)
    bodies = {each.name: str(each) for each in module.functions if not each.is_declaration}
    lengths: dict[str, float] = {}
    longest = tuning().inlined_callee_lines

    def length(function: str) -> float:
        if function not in lengths:
            lengths[function] = float("inf")  # Until it is known, in case it calls itself.
            called = re.findall(r'call [^@\n]*@"?([^"(\n]+)', bodies[function])
            inner = [length(each) for each in called if each in bodies]
            own = bodies[function].count("\n")
            lengths[function] = own + sum(each for each in inner if each <= longest)
        return lengths[function]

    for callee, body in bodies.items():
        is_kept = callee == name or "noinline" in body.partition("define ")[0]
        if not is_kept and length(callee) <= longest:
            module.get_function(callee).add_function_attribute("alwaysinline")
    with codegen._pass_builder() as builder:
        manager = binding.create_new_module_pass_manager()
        manager.add_always_inliner_pass()
        manager.add_global_dead_code_eliminate_pass()
        manager.add_sroa_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
        manager.add_refprune_pass()
        manager.add_instruction_namer_pass()
        manager.run(module, builder)
    return str(module)


def _without_its_claims(function: re.Match[str]) -> str:
    """A callee's variant can be inlined once it has lost its scopes, which hold for one call."""
    if not VARIANT.match(function[0]):
        return function[0]
    head, _, body = function[0].partition("\n")
    body = re.sub(r", !(alias\.scope|noalias) !\d+", "", body)
    return re.sub(r" #\d+ \{$", " {", head) + "\n" + body
