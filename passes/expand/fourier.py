"""Fourier transforms of any length, in terms of one routine that transforms many short lines.

The routine has a line in each lane of a vector. A line that is long, or has too few neighbours, is
folded into a matrix, whose columns and then rows are such lines. A length with a large prime factor
becomes a convolution of a smooth length: in the routine if that is short, and otherwise here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from slicewise.hlo.types import C64, C128, F32, F64, PRED, S32, ArrayType
from slicewise.passes.expand.arrays import Array, Expansion, Results, concatenate, stack, where
from slicewise.passes.tuning import tuning

FINE_TURNS = 16  # Neighbouring lines of a folded transform whose factors come from one table.


def fft(graph: Expansion, operand: Array) -> Results:
    kind, lengths, result = graph.attrs["fft_type"], graph.attrs["fft_length"], graph.original.array
    if operand.type.size == 0 or 0 in lengths:
        return graph.zeros(result)
    *others, last = range(operand.rank - len(lengths), operand.rank)
    backward = kind.startswith("I")
    scale = 1 / math.prod(lengths) if backward else 1
    if kind == "RFFT":
        values = _from_real(operand.real.convert(F64 if result.element.real is F64 else F32))
    else:
        values = operand if operand.element.kind == "complex" else _complex(operand, operand.imag)
        values = values if kind == "IRFFT" else _transform(values, last, backward, scale)
    for axis in others:
        values = _transform(values, axis, backward)
    return (
        _to_real(values, lengths[-1], scale).convert(result.element) if kind == "IRFFT" else values
    )


def _complex(real: Array, imag: Array) -> Array:
    return real.apply("complex", imag)


def _times(values: Array, factors: np.ndarray, axis: int) -> Array:
    """Multiplied by complex constants that vary along one axis."""
    real, imag = (
        values.graph.constant(part, values.element.real).broadcast(values.shape, [axis])
        for part in (factors.real, factors.imag)
    )
    a, b = values.real, values.imag
    return _complex(a * real - b * imag, a * imag + b * real)


def _roots(powers: np.ndarray, order: int, backward: bool = False) -> np.ndarray:
    """exp(-2 pi i powers / order), or its conjugate. Exact on the axes."""
    quarters, rest = np.divmod(4 * ((-powers if backward else powers) % order), order)
    return np.array([1, -1j, -1, 1j])[quarters] * np.exp(rest * (-0.5j * np.pi / order))


def _factored(length: int) -> tuple[tuple[int, ...], int]:
    """The radices of the small factors, and the product of the large ones."""
    radices = []
    for radix in (4, 2, 3, 5, *range(7, tuning().largest_radix + 1, 2)):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return tuple(radices), length


def _folded_height(length: int, lines: int) -> int:
    """The rows of the matrix that a line may be folded into, or 1."""
    longest, large = tuning().longest_fft_line, _factored(length)[1]
    if large > 1:
        height = length // large
        return height if height <= longest and _is_direct(large, lines * height) else 1
    height = max(n for n in range(1, min(math.isqrt(length), longest) + 1) if length % n == 0)
    gains_lanes = lines < tuning().fft_lines and height >= 2 * lines
    return height if length > longest or gains_lanes else 1


def _is_direct(length: int, lines: int) -> bool:
    """Whether the routine takes such lines whole. For a convolution it holds two padded ones."""
    if _factored(length)[1] == 1:
        return _folded_height(length, lines) == 1
    return lines >= tuning().fft_lines and _padded(length) <= tuning().longest_fft_line


def _padded(length: int) -> int:
    odd_parts = (1, 3, 5, 9, 15, 25, 27, 45, 75)
    return min(odd << (-(-(2 * length - 1) // odd) - 1).bit_length() for odd in odd_parts)


def _chirp(length: int, backward: bool) -> tuple[np.ndarray, np.ndarray]:
    """Bluestein: as 2jk = j^2 + k^2 - (k - j)^2, a transform is a convolution with a chirp.

    Returns the factors for before and after that, and the spectrum to multiply by in it.
    """
    chirp, padded = _roots(np.arange(length) ** 2, 2 * length, backward), _padded(length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    return chirp, np.fft.fft(kernel) / padded


def _lines(
    source: Array,
    result: ArrayType,
    length: int,
    axes: tuple[int, int],
    backward: bool,
    scale: float = 1,
    factors: Sequence[Array] = (),
) -> Array:
    """The routine. `length` counts complex points, and `axes` are theirs in the two arrays."""
    graph, element = source.graph, C128 if source.element.real is F64 else C64
    chirps = _chirp(length, backward=False) if _factored(length)[1] > 1 else ()
    smooth = _padded(length) if chirps else length
    radices, places = _factored(smooth)[0], np.zeros(1, int)
    for radix in radices:
        places = (places[:, None] + len(places) * np.arange(radix)).ravel()
    tables = [graph.constant([*places, smooth], S32)]
    tables += [graph.constant(x, element) for x in (_roots(np.arange(smooth), smooth), *chirps)]
    kind = "from real" if source.element.kind == "float" else "complex"
    (found,) = graph.routine(
        "fft",
        [source, *tables, *factors],
        [result],
        kind="to real" if result.element.kind == "float" else kind,
        length=length,
        radices=radices,
        axes=axes,
        backward=backward,
        scale=scale,
        line_work=smooth * (16 + 2 * sum(radices)) * (2 if chirps else 1),
    )
    return found


def _transform(values: Array, axis: int, backward: bool, scale: float = 1) -> Array:
    """Of complex numbers, along one axis."""
    outer, length, inner = values.around(axis).shape
    if inner >= min(tuning().fft_lines, max(outer, 2)) and _is_direct(length, inner):
        lines = values.around(axis)
        return _lines(lines, lines.type, length, (1, 1), backward, scale).reshape(*values.shape)
    if inner > 1:
        last = values.rank - 1
        return _transform(values.move_axis(axis, last), last, backward, scale).move_axis(last, axis)
    if _is_direct(length, outer):
        lines = values.reshape(1, outer, length)
        return _lines(lines, lines.type, length, (2, 2), backward, scale).reshape(*values.shape)
    height = _folded_height(length, outer)
    if height == 1:
        convolve = partial(_by_convolution, backward=backward, scale=scale)
        lines = values.reshape(outer, length)
        # One line stays in the cache through all the passes, where a large batch would not.
        is_large = outer >= tuning().fewest_members and lines.type.bytes > tuning().fft_batch_bytes
        return (lines.map(convolve) if is_large else convolve(lines)).reshape(*values.shape)
    matrix = values.reshape(outer, height, length // height)
    return _folded(matrix, backward, scale).reshape(*values.shape)


def _folded(matrix: Array, backward: bool, scale: float) -> Array:
    """Transform the columns, multiply entry (k, j) by the root to the kj, and transform the rows.

    The result is the transposed matrix.
    """
    graph, (outer, height, width) = matrix.graph, matrix.shape
    coarse, fine = (
        _roots(np.outer(lines, np.arange(height)), height * width, backward)
        for lines in (np.arange(0, width, FINE_TURNS), np.arange(2 * FINE_TURNS))
    )
    factors = [
        graph.constant(coarse, matrix.element),
        graph.constant(np.stack([fine.T.real, fine.T.imag], 1), matrix.element.real),
    ]
    turned = _lines(matrix, matrix.type, height, (1, 1), backward, factors=factors)
    if not _is_direct(width, height):
        return _transform(turned, 2, backward, scale).transposed
    result = ArrayType(matrix.element, (outer, width, height))
    return _lines(turned, result, width, (2, 1), backward, scale)


def _by_convolution(lines: Array, backward: bool, scale: float) -> Array:
    length = lines.shape[1]
    (chirp, kernel), padded = _chirp(length, backward), _padded(length)
    wide = _times(lines, chirp, 1).pad({1: (0, padded - length, 0)})
    spectrum = _times(_transform(wide, 1, False), kernel, 1)
    return _times(_transform(spectrum, 1, True)[:, :length], chirp * scale, 1)


def _untangling(length: int, backward: bool) -> np.ndarray:
    """The even and the odd samples of a real line go through one transform, as complex numbers.

    With a = Z[k] and b = conj(Z[-k]), twice the spectrum is (a + b) + (a - b) times these.
    """
    return (1j if backward else -1j) * _roots(np.arange(length // 2 + 1), length, backward)


def _real_lines(source: Array, result: ArrayType, length: int, scale: float) -> Array | None:
    """Between real lines of this length and their spectra in one routine, if that suits them."""
    lines, backward = math.prod(source.shape[:-1]), result.element.kind == "float"
    points = length if length % 2 else length // 2
    if not _is_direct(points, lines):
        return None
    factors = []
    if points < length:
        element = (source if backward else result).element
        factors = [source.graph.constant(_untangling(length, backward), element)]
        scale *= 1 if backward else 0.5
    rows = source.reshape(1, lines, source.shape[-1])
    type_ = ArrayType(result.element, (1, lines, result.shape[-1]))
    return _lines(rows, type_, points, (2, 2), backward, scale, factors).reshape(*result.shape)


def _untangled(values: Array, mirrored: Array, factors: np.ndarray, scale: float) -> Array:
    real, imag = values.real, values.imag
    odd = _complex(real - mirrored.real, imag + mirrored.imag)
    odd = _times(odd, factors, values.rank - 1)
    return _complex(
        (real + mirrored.real + odd.real) * scale, (imag - mirrored.imag + odd.imag) * scale
    )


def _from_real(signal: Array) -> Array:
    """Half of the spectrum along the last axis."""
    *batch, length = signal.shape
    half, last = length // 2, len(batch)
    result = ArrayType(C128 if signal.element is F64 else C64, (*batch, half + 1))
    if direct := _real_lines(signal, result, length, 1):
        return direct
    if length % 2:
        return _transform(_complex(signal, signal.like(0)), last, False)[..., : half + 1]
    packed = _transform(_complex(signal[..., ::2], signal[..., 1::2]), last, False)
    cycle = concatenate([packed, packed[..., :1]], -1)
    return _untangled(cycle, cycle.reverse(-1), _untangling(length, False), 0.5)


def _to_real(spectrum: Array, length: int, scale: float) -> Array:
    """The signal with this half of a spectrum."""
    graph, (*batch, _) = spectrum.graph, spectrum.shape
    half, last = length // 2, len(batch)
    result = ArrayType(spectrum.element.real, (*batch, length))
    if direct := _real_lines(spectrum, result, length, scale):
        return direct
    # A frequency that is its own mirror image has no imaginary part, whatever the operand says.
    paired = graph.constant(2 * np.arange(half + 1) % length != 0, PRED)
    imag = where(paired.broadcast(spectrum.shape, [last]), spectrum.imag, 0)
    spectrum = _complex(spectrum.real, imag)
    mirrored = spectrum[..., 1:].reverse(-1)
    if length % 2:
        return _transform(concatenate([spectrum, mirrored.conjugate()], -1), last, True, scale).real
    packed = _untangled(spectrum[..., :half], mirrored, _untangling(length, True)[:half], scale)
    samples = _transform(packed, last, True)
    return stack([samples.real, samples.imag], -1).reshape(*result.shape)
