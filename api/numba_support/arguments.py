"""The memory that a Numba function's arguments lead to: its regions, and where each lies.

Both come from the arguments' types. Arrays, records, jitclasses and structrefs are regions, named
as Python would reach them, through tuples, fields and optional values at any depth.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from slicewise.analysis.instructions import Layout
from slicewise.analysis.pointers import LOADED, NUMBER, Region, Unknown

_WORD = cgutils.intp_t
# An allocation's header holds a reference count, two words for its destructor, its data and size.
WORDS_BEFORE_DATA, HEADER_WORDS = 3, 5
HEADERS = "the headers of allocations"
HEADER = "'s header"  # After a region's name, among `Extents`.
_PLAIN = (types.Number, types.Boolean, types.UnicodeType, types.NoneType, types.Omitted)
_OBJECTS = (types.ClassInstanceType, types.StructRef)


class Header(Region):
    """An allocation's reference count, and its pointer to the data, which never changes."""

    def __init__(self, data: Region) -> None:
        super().__init__(HEADERS, {WORDS_BEFORE_DATA * _WORD.width // 8: data}, LOADED)


def _is_array(type_: types.Type) -> bool:
    return type(type_) is types.Array  # A subclass may index in its own way.


def _is_without_objects(type_: types.Type) -> bool:
    if isinstance(type_, types.BaseTuple):
        return all(map(_is_without_objects, type_.types))
    if isinstance(type_, types.DictType):
        return _is_without_objects(type_.keyvalue_type)
    if isinstance(type_, types.List | types.ListType | types.Set):
        return _is_without_objects(type_.dtype)
    return _is_array(type_) or isinstance(type_, _PLAIN)


def _fields(type_: types.Type) -> dict[str, types.Type]:
    return type_.struct if isinstance(type_, types.ClassInstanceType) else type_.field_dict


def _payload_type(context: Any, type_: types.Type) -> ir.Type:
    model = context.data_model_manager[type_.get_data_type()]
    return model.get_value_type() if isinstance(type_, types.StructRef) else model.get_data_type()


def _parts(name: str, type_: types.BaseTuple) -> Iterator[tuple[str, types.Type]]:
    labels = getattr(type_, "fields", None)
    for index, part in enumerate(type_.types):
        yield f"{name}.{labels[index]}" if labels else f"{name}[{index}]", part


def _pointer_offsets(layout: Layout, type_: ir.Type, start: int = 0) -> Iterator[int]:
    if isinstance(type_, ir.PointerType):
        yield start
    elif isinstance(type_, ir.Aggregate):
        for offset, element in zip(layout.offsets(type_), type_.elements, strict=True):
            yield from _pointer_offsets(layout, element, start + offset)


class Regions:
    """`roots` has the region of each pointer among the flattened arguments, in order."""

    def __init__(self, context: Any, names: Sequence[str], argtypes: Sequence[types.Type]) -> None:
        module = ir.Module()
        module.data_layout = str(context.target_data)
        self._context, self._layout = context, Layout(module)
        self._enclosing: list[types.Type] = []  # An object of such a type again is not followed.
        self.may_hide_objects = False
        self.named: dict[str, Region] = {}
        self.roots = [
            region
            for name, type_ in zip(names, argtypes, strict=True)
            for region in self._regions(name, type_, "argument")
        ]

    def _regions(self, name: str, type_: types.Type, form: str) -> list[Region]:
        """One for each pointer in the value, when it is an "argument", a "value" or "data"."""
        if isinstance(type_, types.BaseTuple):
            return [each for part in _parts(name, type_) for each in self._regions(*part, form)]
        if isinstance(type_, types.Optional):
            return self._regions(name, type_.type, form)
        unknown = Unknown(f"{name}, of type {type_}")
        if _is_array(type_):
            data = self.named[name] = Region(name, otherwise=NUMBER)
            return [Header(Unknown(f"the allocation behind {name}")), unknown, data]
        if isinstance(type_, types.Record) and form != "data":
            self.named[name] = Region(name, otherwise=NUMBER)
            return [self.named[name]]
        if isinstance(type_, _OBJECTS) and type_ not in self._enclosing:
            self._enclosing.append(type_)
            is_class = isinstance(type_, types.ClassInstanceType)
            fields = self.named[name] = Region(name, otherwise=NUMBER, followed=True)
            held = [
                region
                for field, of in _fields(type_).items()
                for region in self._regions(f"{name}.{field}", of, "data" if is_class else "value")
            ]
            self._enclosing.pop()
            offsets = _pointer_offsets(self._layout, _payload_type(self._context, type_))
            fields.holds = dict(zip(offsets, held, strict=True))
            return [Header(fields), fields] if is_class else [Header(fields)]
        if form == "argument":
            parts = self._context.get_arg_packer([type_]).argument_types
        else:
            parts = [getattr(self._context.data_model_manager[type_], f"get_{form}_type")()]
        regions: list[Region] = [unknown for x in parts for _ in _pointer_offsets(self._layout, x)]
        self.may_hide_objects |= bool(regions) and not _is_without_objects(type_)
        return regions


class Extents:
    """Emits code that finds each region's first byte, and the one after its last.

    What is not there (a field that was never set, a `None`, an empty array) lies from 0 to 0.
    """

    def __init__(
        self,
        context: Any,
        builder: ir.IRBuilder,
        wanted: Sequence[str],
        arguments: Iterator[tuple[str, types.Type, ir.Value]],
    ) -> None:
        self._context, self._builder = context, builder
        self._rows = {name: number for number, name in enumerate(wanted)}
        type_ = ir.ArrayType(ir.ArrayType(_WORD, 2), len(wanted))
        self.table = cgutils.alloca_once_value(builder, type_(None))
        for argument in arguments:
            self._visit(*argument)

    def overlap(self, pairs: Sequence[tuple[str, str]]) -> ir.Value:
        """Whether the two regions of any pair share a byte. One is compared with all at once."""
        builder, count = self._builder, len(self._rows)
        if not pairs:
            return cgutils.false_bit
        starts = ends = ir.VectorType(_WORD, count)(None)
        for row in self._rows.values():
            start, end = (builder.load(cgutils.gep(builder, self.table, 0, row, n)) for n in (0, 1))
            starts = builder.insert_element(starts, start, _WORD(row))
            ends = builder.insert_element(ends, end, _WORD(row))
        mask = ir.VectorType(ir.IntType(1), count)
        found = mask(None)
        for first in dict.fromkeys(first for first, _ in pairs):
            lane = ir.VectorType(cgutils.int32_t, count)([self._rows[first]] * count)
            start, end = (builder.shuffle_vector(each, each, lane) for each in (starts, ends))
            meet = builder.and_(
                builder.icmp_unsigned("<", start, ends), builder.icmp_unsigned("<", starts, end)
            )
            partners = {second for each, second in pairs if each == first}
            wanted = mask([int(name in partners) for name in self._rows])
            found = builder.or_(found, builder.and_(meet, wanted))
        return cgutils.is_not_null(builder, builder.bitcast(found, ir.IntType(count)))

    def _visit(self, name: str, type_: types.Type, value: ir.Value) -> None:
        context, builder = self._context, self._builder
        if not any(each.startswith(name) for each in self._rows):
            return
        if isinstance(type_, types.BaseTuple):
            for index, part in enumerate(_parts(name, type_)):
                self._visit(*part, builder.extract_value(value, index))
        elif isinstance(type_, types.Optional):
            optional = context.make_helper(builder, type_, value)
            with builder.if_then(cgutils.as_bool_bit(builder, optional.valid)):
                self._visit(name, type_.type, optional.data)
        elif _is_array(type_):
            array = context.make_array(type_)(context, builder, value)
            self._record(name, *self._array_bounds(type_, array))
            self._record_header(name, array.meminfo)
        elif isinstance(type_, types.Record):
            start = builder.ptrtoint(value, _WORD)
            self._record(name, start, builder.add(start, _WORD(type_.size)))
        elif isinstance(type_, _OBJECTS):
            handle = context.make_helper(builder, type_, value)
            owner = handle.meminfo if isinstance(type_, types.StructRef) else handle.data
            with builder.if_then(cgutils.is_not_null(builder, owner), likely=True):
                self._record_header(name, handle.meminfo)
                self._visit_object(name, type_, handle)

    def _visit_object(self, name: str, type_: types.Type, handle: Any) -> None:
        context, builder = self._context, self._builder
        payload, is_class = _payload_type(context, type_), not isinstance(type_, types.StructRef)
        data = handle.data if is_class else context.nrt.meminfo_data(builder, handle.meminfo)
        start = builder.ptrtoint(data, _WORD)
        self._record(name, start, builder.add(start, _WORD(context.get_abi_sizeof(payload))))
        data = builder.bitcast(data, payload.as_pointer())
        for index, (field, of) in enumerate(_fields(type_).items()):
            if any(each.startswith(f"{name}.{field}") for each in self._rows):
                place = cgutils.gep(builder, data, 0, index)
                value = (
                    context.unpack_value(builder, of, place) if is_class else builder.load(place)
                )
                self._visit(f"{name}.{field}", of, value)

    def _record(self, name: str, *bounds: ir.Value) -> None:
        if name in self._rows:
            for side, bound in enumerate(bounds):
                place = cgutils.gep(self._builder, self.table, 0, self._rows[name], side)
                self._builder.store(bound, place)

    def _record_header(self, name: str, header: ir.Value) -> None:
        start = self._builder.ptrtoint(header, _WORD)
        end = self._builder.add(start, _WORD(HEADER_WORDS * _WORD.width // 8))
        self._record(name + HEADER, start, end)

    def _array_bounds(self, type_: types.Array, array: Any) -> list[ir.Value]:
        builder, zero = self._builder, _WORD(0)
        start = builder.ptrtoint(array.data, _WORD)
        itemsize = _WORD(self._context.get_abi_sizeof(self._context.get_data_type(type_.dtype)))
        shape, strides = (cgutils.unpack_tuple(builder, x) for x in (array.shape, array.strides))
        count = _WORD(1)
        for size in shape:
            count = builder.mul(count, size)
        if type_.is_contig:
            end = builder.add(start, builder.mul(count, itemsize))
        else:
            end = builder.add(start, itemsize)
            for size, stride in zip(shape, strides, strict=True):
                reach = builder.mul(builder.sub(size, _WORD(1)), stride)
                is_backward = builder.icmp_signed("<", reach, zero)
                start = builder.add(start, builder.select(is_backward, reach, zero))
                end = builder.add(end, builder.select(is_backward, zero, reach))
        is_empty = builder.icmp_signed("==", count, zero)
        return [builder.select(is_empty, zero, each) for each in (start, end)]
