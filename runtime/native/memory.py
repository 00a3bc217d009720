"""Aligned blocks for arenas and large results, with a bounded pool of free ones.

`malloc` hands large blocks back to the system, so each call would fault its pages in again,
which can cost more than the program. A block has its size and its `malloc` address before it.
Nobody waits for the pool: a thread that finds it busy goes to `malloc` or `free`.
"""

from __future__ import annotations

from slicewise.emitter.interface import ARENA_ALIGNMENT
from slicewise.runtime import system
from slicewise.runtime.native.assembler import WORD, Assembler, Record, Word
from slicewise.runtime.native.records import POOL_SLOTS, Process

POOL_BYTES = 256 << 20
SMALLEST_POOLED = 4096
_SMALLEST_ON_HUGE_PAGES = 4 << 20
_SIZE, _ORIGIN = -2, -1


def process_of(code: Assembler) -> Record:
    return code.address_of("process").view(Process)


def take_block(code: Assembler, size: Word) -> None:
    """A block of this size, or 0."""
    process = process_of(code)
    lock, pool = process.address_of("pool_lock"), process.address_of("pool")
    with code.when(size >= SMALLEST_POOLED), code.when(lock.exchange(1) == 0):
        count = process.pool_count
        with code.each(count) as age:
            position = count - 1 - age  # The newest is the likeliest to be in a cache.
            with code.when(pool[position][_SIZE] == size):
                block = code.call("remove_from_pool", position)
                lock.exchange(0)
                code.leave(block)
        lock.exchange(0)
    origin = code.call("malloc", size + 2 * WORD + ARENA_ALIGNMENT)
    code.leave_if(origin == 0)
    block = (origin + 2 * WORD + ARENA_ALIGNMENT - 1) & -ARENA_ALIGNMENT
    block[_SIZE], block[_ORIGIN] = size, origin
    if system.USE_HUGE_PAGES is not None:
        with code.when(size >= _SMALLEST_ON_HUGE_PAGES):
            page = (block + system.PAGE_BYTES - 1) & -system.PAGE_BYTES
            code.call("madvise", page, block + size - page, system.USE_HUGE_PAGES)
    code.leave(block)


def give_block(code: Assembler, block: Word) -> None:
    code.leave_if(block == 0)
    process, size = process_of(code), block[_SIZE]
    lock = process.address_of("pool_lock")

    def is_full() -> Word:
        return (process.pool_count == POOL_SLOTS) | (process.pool_bytes + size > POOL_BYTES)

    is_poolable = (size >= SMALLEST_POOLED) & (size <= POOL_BYTES)
    with code.when(is_poolable), code.when(lock.exchange(1) == 0):
        with code.repeat_while(is_full):
            code.call("free", code.call("remove_from_pool", 0)[_ORIGIN])
        process.address_of("pool")[process.pool_count] = block
        process.pool_count += 1
        process.pool_bytes += size
        lock.exchange(0)
        code.leave()
    code.call("free", block[_ORIGIN])


def remove_from_pool(code: Assembler, position: Word) -> None:
    process = process_of(code)
    slot = process.address_of("pool") + position * WORD
    block = slot[0]
    process.pool_count -= 1
    process.pool_bytes -= block[_SIZE]
    code.call("memmove", slot, slot + WORD, (process.pool_count - position) * WORD)
    code.leave(block)


# NumPy's allocator interface. With it a result owns its data, as any other array does.


def array_malloc(code: Assembler, _context: Word, size: Word) -> None:
    code.leave(code.call("take_block", size))


def array_calloc(code: Assembler, _context: Word, count: Word, item_size: Word) -> None:
    block = code.call("take_block", count * item_size)
    with code.when(block):
        code.call("memset", block, 0, count * item_size)
    code.leave(block)


def array_realloc(code: Assembler, _context: Word, old: Word, size: Word) -> None:
    block = code.call("take_block", size)
    with code.when((block != 0) & (old != 0)):
        code.call("memmove", block, old, code.minimum(size, old[_SIZE]))
        code.call("give_block", old)
    code.leave(block)


def array_free(code: Assembler, _context: Word, block: Word, _size: Word) -> None:
    code.call("give_block", block)


DEFINITIONS = (
    take_block,
    give_block,
    remove_from_pool,
    array_malloc,
    array_calloc,
    array_realloc,
    array_free,
)
