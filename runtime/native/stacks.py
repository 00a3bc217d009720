"""A stack of our own for each worker thread.

OpenMP's workers get what OMP_STACKSIZE or the C library says, which with musl is 128 KiB, and a
kernel keeps larger tiles than that on the stack. Pages that are never touched cost nothing.
"""

from __future__ import annotations

from slicewise.runtime import system
from slicewise.runtime.native.assembler import WORD, Assembler, Word
from slicewise.runtime.native.memory import process_of

STACK_BYTES = 16 << 20
_GUARD_BYTES = 1 << 20  # At the low end, and not accessible, so that an overflow faults.


def prepare_stacks(code: Assembler) -> None:
    """Called once. A worker's stack is then found by a key, and freed when the worker ends."""
    key = process_of(code).address_of("stack_key")
    code.leave(code.call("pthread_key_create", key, code.address_of("free_stack"), result_size=4))


def own_stack(code: Assembler) -> None:
    """The high end of this thread's stack, or 0 if there is no memory for one."""
    key = process_of(code).stack_key
    known = code.call("pthread_getspecific", key)
    code.leave_if(known, known + STACK_BYTES)
    stack = code.call("mmap", 0, STACK_BYTES, system.READ_AND_WRITE, system.PRIVATE_MEMORY, -1, 0)
    code.leave_if(stack == -1)
    code.call("mprotect", stack, _GUARD_BYTES, 0)
    code.call("pthread_setspecific", key, stack)
    code.leave(stack + STACK_BYTES)


def free_stack(code: Assembler, stack: Word) -> None:
    code.call("munmap", stack, STACK_BYTES)


def move_to_stack(code: Assembler, top: Word) -> None:
    """Make this function's further calls on that stack. Returning moves back."""
    # Reserving a size only subtracts it from the stack pointer, which is at most `here`.
    here = code.stack(WORD)
    code.stack(here - top + WORD)[0] = 0  # Unused, it would not be reserved.


DEFINITIONS = (prepare_stacks, own_stack, free_stack)
