"""Tiles of scratch that need no memory, as every access is to a known element."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from llvmlite import ir

from slicewise.emitter.code import Code, Values
from slicewise.emitter.shuffles import transposed
from slicewise.emitter.values import lanes_of, register_type, width_for, zeros
from slicewise.loops.tree import Storage, Tile


@dataclass(eq=False)
class _Register:
    """A scalar or a vector. It holds the elements that were first written together."""

    value: ir.Value
    count: int


class Registers:
    def __init__(self, code: Code) -> None:
        self.code = code
        self._places: dict[Storage, dict[int, tuple[_Register, int]]] = {}  # With the lane.
        self._columns: dict[Hashable, tuple[Values, Values]] = {}  # With their rows.
        self._carried: list[Storage] = []  # By the loops that are being emitted.

    def __contains__(self, buffer: Storage) -> bool:
        return buffer in self._places

    def open(self, tile: Tile) -> None:
        self._places[tile] = {}

    def close(self, tile: Tile) -> None:
        self._places.pop(tile, None)

    @contextmanager
    def carrying(self, buffers: Collection[Storage]) -> Iterator[None]:
        """Inside a loop, the elements of its tiles stay in the registers that it carries."""
        outer = self._carried
        self._carried = [*outer, *(each for each in buffers if each in self._places)]
        yield
        self._carried = outer

    def _of(self, buffers: Collection[Storage]) -> dict[_Register, None]:
        held = (places for tile, places in self._places.items() if tile in buffers)
        return {register: None for places in held for register, _ in places.values()}

    def get(self, buffers: Collection[Storage]) -> Values:
        """All that these buffers hold in registers, for a loop to carry."""
        return [register.value for register in self._of(buffers)]

    def put(self, buffers: Collection[Storage], values: Values) -> None:
        for register, value in zip(self._of(buffers), values, strict=True):
            register.value = value

    def _lanes(self, tile: Tile, elements: Sequence[int]) -> dict[_Register, dict[int, int]]:
        """For each register, which of these elements it has in which lane."""
        found: dict[_Register, dict[int, int]] = defaultdict(dict)
        for position, element in enumerate(elements):
            register, lane = self._places[tile][element]
            found[register][position] = lane
        return found

    def read(self, tile: Tile, elements: Sequence[int]) -> ir.Value:
        width, vector = width_for(len(elements)), None
        if (column := self._column(tile, elements)) is not None:
            return column
        for register, lanes in self._lanes(tile, elements).items():
            if vector is None and lanes_of(register.value) == 1 < width:
                vector = zeros(register_type(tile.element), width)
            vector = self._moved(register.value, lanes, vector, width)
        return vector

    def _column(self, tile: Tile, elements: Sequence[int]) -> ir.Value | None:
        """If they are one lane of several vectors. All such columns share their shuffles."""
        places = self._places[tile]
        if places[elements[0]][0] is places[elements[-1]][0]:
            return None
        registers, lanes = zip(*(places[each] for each in elements), strict=True)
        rows = tuple(each.value for each in registers)
        widths = set(map(lanes_of, rows))
        if len(set(lanes)) > 1 or len(widths) > 1 or widths == {1}:
            return None
        rows += rows[-1:] * (width_for(len(rows)) - len(rows))
        key = (self.code.block, *map(id, rows))
        if key not in self._columns:
            self._columns[key] = rows, transposed(self.code, rows, tile.element.real.bytes)
        return self._columns[key][1][lanes[0]]

    def write(self, tile: Tile, elements: Sequence[int], value: ir.Value) -> None:
        places = self._places[tile]
        if tile not in self._carried:
            register = _Register(value, len(elements))
            places |= {element: (register, lane) for lane, element in enumerate(elements)}
            return
        for register, lanes in self._lanes(tile, elements).items():
            kept = register.value if len(lanes) < register.count else None
            wanted = {lane: position for position, lane in lanes.items()}
            register.value = self._moved(value, wanted, kept, lanes_of(register.value))

    def _moved(
        self, source: ir.Value, lanes: dict[int, int], into: ir.Value | None, width: int
    ) -> ir.Value:
        """A value of this width, with `source[lanes[k]]` in each lane `k`, and else as `into`."""
        code = self.code
        if lanes_of(source) == 1:
            return source if into is None else code.insert_lane(into, source, *lanes)
        if width == 1:
            return code.extract_lane(source, lanes[0])
        if lanes_of(source) != width or any(to != lane for to, lane in lanes.items()):
            spare = next(iter(lanes.values()))
            source = code.shuffle(source, source, [lanes.get(k, spare) for k in range(width)])
        blend = [k + width * (k in lanes) for k in range(width)]
        return source if into is None else code.shuffle(into, source, blend)
