"""Targets for processors other than this one, by LLVM's names for them."""

from __future__ import annotations

import subprocess
import sys

from slicewise.hlo.errors import ArgumentError
from slicewise.passes.target import Target
from slicewise.runtime.llvm import host_target

# llvmlite cannot list a processor's features, so this shows which registers it adds vectors in.
# It runs in a process of its own, because LLVM aborts on a name that it does not know.
_PROBE = '''
import sys
from llvmlite import binding
binding.initialize_native_target()
binding.initialize_native_asmprinter()
machine = binding.Target.from_triple(sys.argv[1]).create_target_machine(sys.argv[2])
print(machine.emit_assembly(binding.parse_assembly("""
define <16 x float> @probe(<16 x float> %x) {
  %sum = fadd <16 x float> %x, %x
  ret <16 x float> %sum
}""")))
'''
_FEATURES_OF_REGISTER = {"%zmm": "+avx,+avx2,+avx512f", "%ymm": "+avx"}


def named_target(cpu: str) -> Target:
    """The processor with this name, such as "x86-64-v3", of this machine's architecture."""
    triple = host_target().triple
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _PROBE, triple, cpu], capture_output=True, text=True
    )
    if probe.returncode or "processor" in probe.stderr:
        raise ArgumentError(f"LLVM knows no 64-bit processor {cpu!r} for {triple}")
    found = (features for name, features in _FEATURES_OF_REGISTER.items() if name in probe.stdout)
    return Target(triple, cpu, next(found, ""))
