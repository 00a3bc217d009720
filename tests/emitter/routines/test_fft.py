import numpy as np
import pytest
from support.one_op import assert_same, check_compiled, program, sample

import slicewise
from slicewise.passes.tuning import tuned


@pytest.mark.parametrize(
    ("kind", "element", "shape", "lengths"),
    [
        ("FFT", "c128", (3, 1), "1"),
        ("FFT", "c128", (2, 6), "6"),
        ("FFT", "c128", (2048,), "2048"),
        ("IFFT", "c128", (7 * 11 * 13,), "1001"),
        ("FFT", "c128", (2, 1009), "1009"),
        ("IFFT", "c64", (2, 17, 3, 10), "17,3,10"),
        ("RFFT", "f64", (20_000,), "20000"),
        ("RFFT", "f64", (3, 2), "2"),
        ("RFFT", "f32", (2, 6, 45), "6,45"),
        ("IRFFT", "c128", (2, 5, 10), "5,18"),
        ("IRFFT", "c128", (2, 10), "19"),
        ("IRFFT", "c64", (2, 1), "1"),
        ("FFT", "c64", (0, 8), "8"),
        ("FFT", "c64", (19, 2 * 127), "254"),
        ("IFFT", "c64", (263, 9), "263,9"),
        ("FFT", "c128", (12 * 263,), "3156"),
        ("FFT", "c128", (5, 2 * 653), "1306"),
        ("FFT", "c128", (33, 2053), "2053"),
        ("IFFT", "c64", (2 * 2053, 5, 8), "4106,5,8"),
        ("RFFT", "f64", (3, 11, 2053), "2053"),
        ("RFFT", "f32", (9, 2 * 263), "526"),
        ("IRFFT", "c128", (9, 132), "263"),
        ("IFFT", "c64", (19, 60, 21), "60,21"),
        ("RFFT", "f32", (35, 100), "100"),
        ("RFFT", "f64", (2 * 263,), "526"),
        ("RFFT", "f64", (999,), "999"),
        ("IRFFT", "c64", (35, 51), "100"),
        ("IRFFT", "c64", (35, 50), "99"),
        ("IRFFT", "c128", (301,), "600"),
        ("IRFFT", "c128", (113,), "225"),
    ],
)
def test_a_transform_of_any_length_is_accurate(kind, element, shape, lengths):
    tolerance = 1e-14 if element in ("f64", "c128") else 2e-6
    body = f"r = fft(x0), fft_type={kind}, fft_length={{{lengths}}}"
    check_compiled(body, sample(element, *shape), tolerance=tolerance)


@pytest.mark.parametrize("tile_bytes", [1, 1 << 18])
def test_a_line_that_is_folded_several_times_is_right_on_threads(tile_bytes):
    x = sample("c128", 3, 1080)
    with tuned(longest_fft_line=12, shared_routine_work=1, fft_tile_bytes=tile_bytes):
        exe = slicewise.compile(
            program("r = fft(x0), fft_type=IFFT, fft_length={1080}", x), threads=2
        )
    assert_same(exe(x), np.fft.ifft(x), 1e-14)


@pytest.mark.parametrize("shape", [(20, 16), (20, 15), (1, 600)])
def test_the_ends_of_a_real_spectrum_have_the_angle_of_a_real_number(shape):
    x = sample("f32", *shape) - 3 * (np.arange(shape[1]) % 2 == 0).astype(np.float32)
    body = f"r = fft(x0), fft_type=RFFT, fft_length={{{shape[1]}}}"
    ends = slicewise.compile(program(body, x))(x)[:, [0, 0 if shape[1] % 2 else -1]]
    assert (np.angle(ends) == np.float32(np.pi)).all()


@pytest.mark.parametrize(
    "lines", ["slice(x0), slice={[0:33],[0:2053]}", "broadcast(x1), dimensions={1}"]
)
def test_lines_that_are_transformed_one_by_one_may_be_a_view(lines):
    body = f"lines = c128[33,2053] {lines}\nr = fft(lines), fft_type=FFT, fft_length={{2053}}"
    check_compiled(body, sample("c128", 34, 2055), sample("c128", 2053), tolerance=1e-14)
