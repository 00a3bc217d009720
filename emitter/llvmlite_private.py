"""Every use of what llvmlite does not promise. Read this before raising its upper bound."""

from __future__ import annotations

from ctypes import string_at

from llvmlite import binding, ir

# The reentrant lock that llvmlite takes around each call into LLVM.
LLVM_LOCK = binding.ffi.lib._lock._lock

append_instruction = ir.IRBuilder._insert


class SpelledInstruction(ir.Instruction):
    """An instruction whose text is known when it is made, which saves llvmlite's formatting."""

    def __init__(self, block: ir.Block, type_: ir.Type, opname: str, name: str, text: str) -> None:
        self.parent, self.type, self.opname = block, type_, opname
        self.metadata: dict[str, ir.MDValue] = {}
        self._name, self._reference, self._text = name, f"%{name}", text

    def get_reference(self) -> str:
        return self._reference

    def __str__(self) -> str:
        if self.metadata:
            return self._text + self._stringify_metadata(leading_comma=True)
        return self._text


def dismantle(module: ir.Module) -> None:
    """Free a printed module's parts now. They form cycles, which the collector is slow to find."""
    for function in module.functions:
        for block in function.blocks:
            for instruction in block.instructions:
                instruction.operands = ()
            block.instructions, block.terminator = [], None
    module.metadata.clear()


def forget_text(instruction: ir.Instruction) -> None:
    """An instruction remembers how it was printed, even after its metadata has changed."""
    instruction._clear_string_cache()


def add_attribute(attributes: ir.FunctionAttributes, text: str) -> None:
    """llvmlite's own `add` knows only some attributes, and none that has a value."""
    set.add(attributes, text)


def parse_in_own_context(text: str) -> binding.ModuleRef:
    module = binding.parse_assembly(text, binding.create_context())
    # The context frees its module. If both did, the garbage collector could pick the order.
    module._owned = True
    return module


def parse_beside(module: binding.ModuleRef, text: str) -> binding.ModuleRef:
    """A module that can be linked into the other."""
    return binding.parse_assembly(text, module._context)


def run_passes_unlocked(
    manager: binding.ModulePassManager | binding.FunctionPassManager,
    code: binding.ModuleRef | binding.ValueRef,
    builder: binding.PassBuilder,
) -> None:
    """Without llvmlite's lock, so no other thread may use the context. It frees the manager."""
    library = binding.ffi.lib
    if isinstance(manager, binding.ModulePassManager):
        library.LLVMPY_RunNewModulePassManager._cfn(manager, code, builder)
    else:
        library.LLVMPY_RunNewFunctionPassManager._cfn(manager, code, builder)
    free_passes(manager)


def emit_object_unlocked(machine: binding.TargetMachine, module: binding.ModuleRef) -> bytes:
    """Without llvmlite's lock. No other thread may use the module's context, or the machine."""
    library = binding.ffi.lib
    with binding.ffi.OutputString() as error:
        buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    code = string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def free_passes(manager: binding.NewPassManager) -> None:
    """llvmlite's own `close` inherits a `_dispose` that does nothing, so the passes would leak."""
    binding.NewPassManager._dispose(manager)
    manager.detach()
