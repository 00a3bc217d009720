"""Fourier transforms of any length, in terms of one routine: a forward transform of smooth length.

A complex array is held as its real and its imaginary plane throughout, so that all of the
arithmetic vectorizes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slicewise.hlo.types import F32, F64, PRED, ArrayType
from slicewise.passes.expand.arrays import Array, Expansion, Results, concatenate, stack, where

RADICES = (4, 2, 3, 5, 7, 11, 13)
# Elements between the planes of the routine's scratch space, which keep the planes of a
# power-of-two length from competing for the same cache sets.
PLANE_GAP = 40


@dataclass(frozen=True)
class Planes:
    real: Array
    imag: Array

    def map(self, function: Callable[[Array], Array]) -> Planes:
        return Planes(function(self.real), function(self.imag))

    def __getitem__(self, key: object) -> Planes:
        return Planes(self.real[key], self.imag[key])

    def __add__(self, other: Planes) -> Planes:
        return Planes(self.real + other.real, self.imag + other.imag)

    @property
    def swapped(self) -> Planes:
        """Swapping the planes before and after a forward transform makes it a backward one."""
        return Planes(self.imag, self.real)

    def times(self, factors: np.ndarray, axis: int) -> Planes:
        """Multiplied by complex constants that vary along one axis."""
        graph, shape, element = self.real.graph, self.real.shape, self.real.element
        real, imag = (
            graph.constant(part, element).broadcast(shape, [axis % len(shape)])
            for part in (factors.real, factors.imag)
        )
        return Planes(self.real * real - self.imag * imag, self.real * imag + self.imag * real)


def fft(graph: Expansion, operand: Array) -> Results:
    kind, lengths, result = graph.attrs["fft_type"], graph.attrs["fft_length"], graph.original.array
    if operand.type.size == 0 or 0 in lengths:
        return graph.zeros(result)
    axes = range(operand.rank - len(lengths), operand.rank)
    if kind == "RFFT":
        planes = _from_real(operand.real.convert(F64 if result.element.real is F64 else F32))
    else:
        planes = Planes(operand.real, operand.imag)
    for axis in axes[:-1] if kind in ("RFFT", "IRFFT") else axes:
        backward = kind.startswith("I")
        planes = _forward(planes.swapped, axis).swapped if backward else _forward(planes, axis)
    scale = 1 / math.prod(lengths)
    if kind == "IRFFT":
        return (_to_real(planes, lengths[-1]) * scale).convert(result.element)
    if kind == "IFFT":
        planes = planes.map(lambda plane: plane * scale)
    return planes.real.apply("complex", planes.imag)


def _roots(powers: np.ndarray, order: int) -> np.ndarray:
    """exp(-2 pi i powers / order), exact on the axes."""
    quarters, rest = np.divmod(4 * (powers % order), order)
    return np.array([1, -1j, -1, 1j])[quarters] * np.exp(rest * (-0.5j * np.pi / order))


def _radices(length: int) -> tuple[int, ...] | None:
    found = []
    for radix in RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return tuple(found) if length == 1 else None


def _forward(planes: Planes, axis: int) -> Planes:
    graph, shape, element = planes.real.graph, planes.real.shape, planes.real.element
    radices = _radices(shape[axis])
    if radices is None:
        return _by_convolution(planes, axis)
    if not radices:
        return planes
    # For each pass: cosines then sines, each [radix - 1, length left after the pass].
    tables, length = [], shape[axis]
    for radix in radices:
        roots = _roots(np.outer(np.arange(1, radix), np.arange(length // radix)), length).ravel()
        tables += [roots.real, roots.imag]
        length //= radix
    twiddles = graph.constant(np.concatenate(tables), element)
    rows = planes.map(lambda plane: plane.around(axis))
    scratch = ArrayType(element, (4, math.prod(shape[axis:]) + PLANE_GAP))
    real, imag, _ = graph.routine(
        "fft",
        [rows.real, rows.imag, twiddles],
        [rows.real.type, rows.imag.type, scratch],
        radices=radices,
    )
    return Planes(real.reshape(*shape), imag.reshape(*shape))


def _by_convolution(planes: Planes, axis: int) -> Planes:
    """Bluestein: as 2jk = j^2 + k^2 - (k - j)^2, a transform is a convolution with a chirp."""
    length = planes.real.shape[axis]
    least = 2 * length - 1
    padded = min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))
    chirp = _roots(np.arange(length, dtype=np.int64) ** 2, 2 * length)
    kernel = np.concatenate([chirp, np.zeros(padded - least), chirp[:0:-1]]).conj()
    wide = planes.times(chirp, axis).map(lambda plane: plane.pad({axis: (0, padded - length, 0)}))
    spectrum = _forward(wide, axis).times(np.fft.fft(kernel) / padded, axis)
    convolved = _forward(spectrum.swapped, axis).swapped
    return convolved[(*[slice(None)] * axis, slice(length))].times(chirp, axis)


def _from_real(signal: Array) -> Planes:
    """Half of the spectrum along the last axis."""
    length, last = signal.shape[-1], signal.rank - 1
    half = length // 2
    if length % 2:
        return _forward(Planes(signal, signal.like(0)), last)[..., : half + 1]
    # The even and the odd samples go through one transform of half the length, as its two planes.
    packed = _forward(Planes(signal[..., ::2], signal[..., 1::2]), last)
    cycle = packed.map(lambda plane: concatenate([plane, plane[..., :1]], -1))
    mirror = cycle.map(lambda plane: plane.reverse(-1))
    even = Planes(cycle.real + mirror.real, cycle.imag - mirror.imag)
    odd = Planes(cycle.imag + mirror.imag, mirror.real - cycle.real)
    return (even + odd.times(_roots(np.arange(half + 1), length), -1)).map(
        lambda plane: plane * 0.5
    )


def _to_real(spectrum: Planes, length: int) -> Array:
    """The signal with this half of a spectrum, times its length."""
    graph, shape = spectrum.real.graph, spectrum.real.shape
    half, last = length // 2, len(shape) - 1
    # A frequency that is its own mirror image has no imaginary part, whatever the operand says.
    paired = graph.constant(2 * np.arange(half + 1) % length != 0, PRED).broadcast(shape, [last])
    spectrum = Planes(spectrum.real, where(paired, spectrum.imag, 0))
    mirror = spectrum[..., 1:].map(lambda plane: plane.reverse(-1))
    if length % 2:
        real = concatenate([spectrum.real, mirror.real], -1)
        imag = concatenate([spectrum.imag, -mirror.imag], -1)
        return _forward(Planes(imag, real), last).imag
    front = spectrum[..., :half]
    even = Planes(front.real + mirror.real, front.imag - mirror.imag)
    odd = Planes(front.real - mirror.real, front.imag + mirror.imag)
    packed = even + odd.times(1j * _roots(-np.arange(half), length), -1)
    samples = _forward(packed.swapped, last).swapped
    return stack([samples.real, samples.imag], -1).reshape(*shape[:-1], length)
