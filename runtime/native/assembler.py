"""A small structured notation for LLVM IR, in which every value is a 64-bit word.

Pointers and integers travel alike in the C calling conventions of 64-bit processors, so a C
function needs no prototype here, unless it returns something narrower than a word. With one type
there is little for `llvmlite.ir` to do, and writing the text directly is several times faster.
"""

from __future__ import annotations

import ctypes
import itertools
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

WORD = 8

Operand: TypeAlias = "Word | int"


def _arithmetic(opcode: str) -> Callable[[Word, Operand], Word]:
    def operator(self: Word, other: Operand) -> Word:
        return self.code.value(f"{opcode} i64 {self}, {other:d}")

    return operator


def _comparison(predicate: str) -> Callable[[Word, Any], Any]:
    def operator(self: Word, other: Operand) -> Word:
        bit = self.code.value(f"icmp {predicate} i64 {self}, {other:d}")
        return self.code.value(f"zext i1 {bit} to i64")

    return operator


class Word:
    """A signed integer or an address. `word[i]` is the i-th word in memory at that address."""

    def __init__(self, code: Assembler, name: str) -> None:
        self.code, self._name = code, name

    __add__ = _arithmetic("add")
    __sub__ = _arithmetic("sub")
    __mul__ = _arithmetic("mul")
    __floordiv__ = _arithmetic("udiv")
    __mod__ = _arithmetic("urem")
    __and__ = _arithmetic("and")
    __or__ = _arithmetic("or")
    __eq__ = _comparison("eq")
    __ne__ = _comparison("ne")
    __lt__ = _comparison("slt")
    __le__ = _comparison("sle")
    __gt__ = _comparison("sgt")
    __ge__ = _comparison("sge")

    def __format__(self, _: str) -> str:
        return self._name

    def __bool__(self) -> bool:
        raise TypeError("a word is only known at run time: use Assembler.when")

    def __getitem__(self, position: Operand) -> Word:
        return self.plus(position * WORD).load()

    def __setitem__(self, position: Operand, value: Operand) -> None:
        self.plus(position * WORD).store(value)

    def plus(self, offset: Operand) -> Word:
        return self if isinstance(offset, int) and offset == 0 else self + offset

    def pointer(self) -> Word:
        return self.code.value(f"inttoptr i64 {self} to ptr")

    def load(self, size: int = WORD) -> Word:
        return self.code.value(f"load i{8 * size}, ptr {self.pointer()}", size)

    def store(self, value: Operand) -> None:
        self.code.emit(f"store i64 {value:d}, ptr {self.pointer()}")

    def exchange(self, value: Operand) -> Word:
        """Atomically store the value, and return the one that was there."""
        return self.code.value(f"atomicrmw xchg ptr {self.pointer()}, i64 {value:d} acq_rel")

    def fetch_and_add(self, amount: Operand) -> Word:
        """Atomically add to the word at this address, and return what it was."""
        return self.code.value(f"atomicrmw add ptr {self.pointer()}, i64 {amount:d} monotonic")

    def replace(self, old: Operand, new: Operand) -> Word:
        """Atomically store `new` if the word at this address is `old`, and say whether it was."""
        change = f"cmpxchg ptr {self.pointer()}, i64 {old:d}, i64 {new:d} acq_rel acquire"
        return self.code.value(f"extractvalue {{i64, i1}} {self.code.value(change)}, 0") == old

    def publish(self, value: Operand) -> None:
        """Store so that a thread that observes the value also sees all earlier stores."""
        self.code.emit(f"store atomic i64 {value:d}, ptr {self.pointer()} release, align {WORD}")

    def observe(self) -> Word:
        return self.code.value(f"load atomic i64, ptr {self.pointer()} acquire, align {WORD}")

    def double_to_float(self) -> Word:
        """From the bits of a double to the bits of the nearest float."""
        double = self.code.value(f"bitcast i64 {self} to double")
        single = self.code.value(f"fptrunc double {double} to float")
        return self.code.value(f"bitcast float {single} to i32", 4)

    def view(self, layout: type[ctypes.Structure], position: Operand = 0) -> Record:
        """The structure at this position of an array of them that starts here."""
        return Record(self.plus(position * ctypes.sizeof(layout)), layout)


class Record:
    """A ctypes structure in memory, whose fields are read and written as attributes."""

    address: Word
    _layout: type[ctypes.Structure]

    def __init__(self, address: Word, layout: type[ctypes.Structure]) -> None:
        vars(self).update(address=address, _layout=layout)

    def address_of(self, name: str) -> Word:
        return self.address.plus(getattr(self._layout, name).offset)

    def __getattr__(self, name: str) -> Word:
        return self.address_of(name).load(getattr(self._layout, name).size)

    def __setattr__(self, name: str, value: Operand) -> None:
        assert getattr(self._layout, name).size == WORD
        self.address_of(name).store(value)


class Local:
    """A variable of the function."""

    def __init__(self, code: Assembler, slot: Word) -> None:
        self._code, self._slot = code, slot

    @property
    def value(self) -> Word:
        return self._code.value(f"load i64, ptr {self._slot}")

    @value.setter
    def value(self, value: Operand) -> None:
        self._code.emit(f"store i64 {value:d}, ptr {self._slot}")


class Assembler:
    """Writes the body of one function. Falling off its end returns 0."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self._declarations = declarations
        self._numbers = itertools.count()
        self._frame: list[str] = []
        self._lines: list[str] = []

    def text(self) -> str:
        return "\n".join([*self._frame, *self._lines, "ret i64 0"])

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def value(self, instruction: str, size: int = WORD) -> Word:
        """The result of an instruction, widened from `size` bytes."""
        result = Word(self, f"%v{next(self._numbers)}")
        self.emit(f"{result} = {instruction}")
        return result if size == WORD else self.value(f"sext i{8 * size} {result} to i64")

    def address_of(self, symbol: str) -> Word:
        """The address of a function of this module, or of data outside it."""
        self._declarations[symbol] = f"@{symbol} = external global i64"
        return self.value(f"ptrtoint ptr @{symbol} to i64")

    def call(self, callee: str | Word, *arguments: Operand, result_size: int = WORD) -> Word:
        """Call a function by name or by address. For a C `int`, `result_size` is 4."""
        result = f"i{8 * result_size}"
        if isinstance(callee, str):
            types = ", ".join("i64" for _ in arguments)
            self._declarations[callee] = f"declare {result} @{callee}({types})"
        function = f"@{callee}" if isinstance(callee, str) else callee.pointer()
        listed = ", ".join(f"i64 {argument:d}" for argument in arguments)
        return self.value(f"call {result} {function}({listed}) nobuiltin", result_size)

    def local(self, initial: Operand) -> Local:
        variable = Local(self, self._in_frame(WORD))
        variable.value = initial
        return variable

    def stack(self, size: Operand) -> Word:
        """The address of this many bytes, which last until the function returns."""
        if isinstance(size, int):
            memory = self._in_frame(size)
        else:
            memory = self.value(f"alloca i8, i64 {size}, align {WORD}")
        return self.value(f"ptrtoint ptr {memory} to i64")

    def record(self, layout: type[ctypes.Structure]) -> Record:
        """A structure of zeros on the stack."""
        memory = self._in_frame(ctypes.sizeof(layout))
        self.emit(f"store [{ctypes.sizeof(layout) // WORD} x i64] zeroinitializer, ptr {memory}")
        return self.value(f"ptrtoint ptr {memory} to i64").view(layout)

    def pause(self) -> None:
        """In a loop that waits: leave the core to its other hardware thread for a moment."""
        is_x86 = platform.machine() == "x86_64"
        self.emit(f"call void @llvm.{'x86.sse2.pause()' if is_x86 else 'aarch64.isb(i32 15)'}")

    def fence(self) -> None:
        """Keep later loads from passing earlier stores."""
        self.emit("fence seq_cst")

    def select(self, condition: Word, then: Operand, otherwise: Operand) -> Word:
        return self.value(f"select i1 {self._holds(condition)}, i64 {then:d}, i64 {otherwise:d}")

    def minimum(self, first: Word, second: Operand) -> Word:
        return self.select(first < second, first, second)

    def maximum(self, first: Word, second: Operand) -> Word:
        return self.select(first > second, first, second)

    @contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        then, after = self._label(), self._label()
        self.emit(f"br i1 {self._holds(condition)}, label %{then}, label %{after}\n{then}:")
        yield
        self.emit(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat_while(self, condition: Callable[[], Word]) -> Iterator[None]:
        head = self._label()
        self.emit(f"br label %{head}\n{head}:")
        with self.when(condition()):
            yield
            self._end_block(f"br label %{head}")

    @contextmanager
    def each(self, count: Word) -> Iterator[Word]:
        """Repeat for each index below `count`."""
        counter = self.local(0)
        with self.repeat_while(lambda: counter.value < count):
            yield counter.value
            counter.value += 1

    def leave(self, result: Operand = 0) -> None:
        self._end_block(f"ret i64 {result:d}")

    def leave_if(self, condition: Word, result: Operand = 0) -> None:
        with self.when(condition):
            self.leave(result)

    def _end_block(self, terminator: str) -> None:
        self.emit(f"{terminator}\n{self._label()}:")  # Whatever follows is unreachable.

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _in_frame(self, size: int) -> Word:
        memory = Word(self, f"%v{next(self._numbers)}")
        self._frame.append(f"{memory} = alloca [{size} x i8], align {WORD}")
        return memory

    def _holds(self, condition: Word) -> Word:
        return self.value(f"icmp ne i64 {condition}, 0")


def assemble(definitions: Iterable[Callable[..., None]], **spelled: str) -> str:
    """IR with a function for each `definition(code, *parameters)`, under the same name.

    `spelled` are further functions, given as IR.
    """
    declarations: dict[str, str] = {}
    functions = dict(spelled)
    for definition in definitions:
        code, name = Assembler(declarations), definition.__name__
        parameters = [Word(code, f"%p{n}") for n in range(1, definition.__code__.co_argcount)]
        definition(code, *parameters)
        listed = ", ".join(f"i64 {parameter}" for parameter in parameters)
        functions[name] = f"define i64 @{name}({listed}) nounwind {{\n{code.text()}\n}}"
    return "\n".join((declarations | functions).values())
