"""Numba kernels from many fields, written with no thought of aliasing. None may get slower.

python benchmarks/numba_ordinary.py [NAME ...]
"""

import sys
import time
from statistics import geometric_mean

import numba
import numpy as np
from numba.experimental import jitclass
from numba_kernels import nanoseconds

import slicewise

KERNELS = {}
rng = np.random.default_rng(0)


def given(make_arguments):
    def register(function):
        KERNELS[function.__name__] = function, make_arguments
        return function

    return register


def doubles(*shape):
    return rng.random(shape)


def singles(*shape):
    return rng.random(shape, np.float32)


def indices(limit, count):
    return rng.integers(0, limit, count)


@given(lambda: (doubles(64, 64), doubles(64, 64)))
def gauss_seidel(u, f):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - f[i, j])


@given(lambda: (doubles(64, 64), 4))
def heat(start, steps):
    u, v = start.copy(), start.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, v = v, u
    return u


@given(lambda: (doubles(2048), indices(2048, 2048)))
def local_gather(x, order):
    table, where, out = x.copy(), order.copy(), np.empty_like(x)
    for i in range(out.size):
        out[i] = table[where[i]]
    return out


@given(lambda: (singles(2048), singles(2048), indices(2048, 2048)))
def permute(out, x, order):
    for i in range(out.size):
        out[order[i]] = x[i]


@given(lambda: (singles(16, 256),))
def row_sums(x):
    totals = np.zeros(len(x), np.float32)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            totals[i] += x[i, j]
    return totals


@given(lambda: (doubles(32, 32), doubles(32, 32), doubles(32, 32)))
def matrix_product(c, a, b):
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            c[i, j] = 0
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@given(lambda: (doubles(512), doubles(3072), indices(512, 3072), np.arange(513) * 6, doubles(512)))
def sparse_product(y, values, columns, starts, x):
    for row in range(y.size):
        y[row] = 0
        for k in range(starts[row], starts[row + 1]):
            y[row] += values[k] * x[columns[k]]


@given(lambda: (doubles(4096), 64))
def histogram(x, bins):
    counts = np.zeros(bins, np.int64)
    for value in x:
        counts[int(value * bins)] += 1
    return counts


@given(lambda: (indices(4, 64), indices(4, 64)))
def edit_distance(a, b):
    d = np.zeros((a.size + 1, b.size + 1), np.int64)
    d[:, 0], d[0, :] = np.arange(a.size + 1), np.arange(b.size + 1)
    for i in range(1, a.size + 1):
        for j in range(1, b.size + 1):
            change = d[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, change)
    return d[-1, -1]


@given(lambda: (doubles(48, 3), doubles(48), doubles(48, 3)))
def gravity(position, mass, force):
    force[:] = 0
    for i in range(len(mass)):
        for j in range(len(mass)):
            square = 0.01
            for k in range(3):
                square += (position[j, k] - position[i, k]) ** 2
            pull = mass[j] / (square * np.sqrt(square))
            for k in range(3):
                force[i, k] += pull * (position[j, k] - position[i, k])


@given(lambda: (doubles(256, 4), doubles(8, 4), indices(8, 256)))
def nearest_centre(points, centres, labels):
    for i in range(len(points)):
        best = np.inf
        for c in range(len(centres)):
            distance = 0.0
            for k in range(points.shape[1]):
                distance += (points[i, k] - centres[c, k]) ** 2
            if distance < best:
                best, labels[i] = distance, c


@given(lambda: (singles(1024), singles(32)))
def fir_filter(x, taps):
    y = np.zeros(x.size - taps.size, np.float32)
    for i in range(y.size):
        for k in range(taps.size):
            y[i] += taps[k] * x[i + k]
    return y


@given(lambda: (doubles(2048), doubles(2048), doubles(3), doubles(3) / 3))
def iir_filter(y, x, b, a):
    for i in range(2, x.size):
        y[i] = b[0] * x[i] + b[1] * x[i - 1] + b[2] * x[i - 2] - a[1] * y[i - 1] - a[2] * y[i - 2]


@given(lambda: (doubles(1024), doubles(1024) + 3, doubles(1024), doubles(1024)))
def tridiagonal(lower, diagonal, upper, right):
    c, x = np.empty_like(right), np.empty_like(right)
    c[0], x[0] = upper[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, x.size):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i], x[i] = upper[i] / pivot, (right[i] - lower[i] * x[i - 1]) / pivot
    for i in range(x.size - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


@given(lambda: (doubles(24, 24),))
def shortest_paths(lengths):
    d = lengths.copy()
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                d[i, j] = min(d[i, j], d[i, k] + d[k, j])
    return d


@given(lambda: (indices(20, 24) + 1, doubles(24), 200))
def knapsack(weights, values, room):
    best = np.zeros(room + 1)
    for item in range(weights.size):
        for left in range(room, weights[item] - 1, -1):
            best[left] = max(best[left], best[left - weights[item]] + values[item])
    return best[room]


@given(lambda: (np.empty((24, 24), np.int32), np.linspace(-2, 1, 24), np.linspace(-1, 1, 24)))
def mandelbrot(image, xs, ys):
    for i in range(ys.size):
        for j in range(xs.size):
            z, count = 0j, 0
            while count < 30 and z.real**2 + z.imag**2 < 4:
                z, count = z * z + complex(xs[j], ys[i]), count + 1
            image[i, j] = count


@given(lambda: (indices(2, 48 * 48).astype(np.uint8).reshape(48, 48),))
def life(board):
    after = np.zeros_like(board)
    for i in range(1, board.shape[0] - 1):
        for j in range(1, board.shape[1] - 1):
            around = board[i - 1 : i + 2, j - 1 : j + 2].sum() - board[i, j]
            after[i, j] = around == 3 or (around == 2 and board[i, j] == 1)
    return after


@given(lambda: (doubles(12, 12), doubles(12, 4), indices(4, 64)))
def viterbi(moves, emits, seen):
    score = np.zeros((seen.size, len(moves)))
    for t in range(1, seen.size):
        for state in range(len(moves)):
            for before in range(len(moves)):
                reached = score[t - 1, before] + moves[before, state] + emits[state, seen[t]]
                if reached > score[t, state]:
                    score[t, state] = reached
    return score[-1].max()


@given(lambda: (doubles(128), 100.0))
def binomial_option(prices, strike):
    value = np.maximum(prices * 200 - strike, 0)
    for step in range(prices.size - 1, 0, -1):
        for i in range(step):
            value[i] = 0.49 * value[i] + 0.5 * value[i + 1]
    return value[0]


@given(lambda: (np.arange(513) * 4, indices(512, 2048)))
def breadth_first(starts, neighbours):
    depth, queue = np.full(starts.size - 1, -1), np.zeros(starts.size, np.int64)
    depth[0], head, tail = 0, 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for other in neighbours[starts[node] : starts[node + 1]]:
            if depth[other] < 0:
                depth[other], queue[tail] = depth[node] + 1, other
                tail += 1
    return depth


@given(lambda: (np.eye(32) * 32 + 1, np.zeros((32, 32))))
def cholesky(a, lower):
    for i in range(len(a)):
        for j in range(i + 1):
            lower[i, j] = a[i, j]
            for k in range(j):
                lower[i, j] -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(lower[i, j]) if i == j else lower[i, j] / lower[j, j]


@given(lambda: (singles(32, 64),))
def softmax(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        powers = np.exp(x[i] - x[i].max())
        out[i] = powers / powers.sum()
    return out


@given(lambda: (doubles(2048), doubles(2048)))
def short_expression(a, b):
    return a * b + 1


@given(lambda: (doubles(48, 48), doubles(48), doubles(48, 1)))
def broadcast_expression(a, b, c):
    return a * b + c


@given(lambda: (doubles(2048), doubles(2048), doubles(2048)))
def long_expression(a, b, c):
    return a * b + np.sqrt(c) * (a - b)


@given(lambda: (doubles(3), doubles(3), 0.5))
def short_update(y, x, scale):
    for i in range(y.size):
        y[i] = scale * y[i] + x[i]


@jitclass({"recent": numba.float64[::1], "place": numba.int64, "total": numba.float64})
class Window:
    def __init__(self, length):
        self.recent, self.place, self.total = np.zeros(length), 0, 0.0

    def push(self, value):
        self.total += value - self.recent[self.place]
        self.recent[self.place] = value
        self.place = self.place + 1 if self.place + 1 < self.recent.size else 0
        return self.total / self.recent.size


@given(lambda: (Window(16), doubles(2048), doubles(2048)))
def moving_average(window, x, out):
    for i in range(x.size):
        out[i] = window.push(x[i])


def seconds_to_compile(kernel, arguments):
    start = time.process_time()
    kernel.compile(tuple(map(numba.typeof, arguments)))
    return time.process_time() - start


def main(names):
    print(f"{'over numba.njit':22}{'plain':>10}{'fastmath':>10}")
    ratios, compile_ratios = [], []
    for name in names or KERNELS:
        function, make_arguments = KERNELS[name]
        arguments = make_arguments()
        for fastmath in (False, True):
            numba.njit(function, fastmath=fastmath)(*arguments)  # Compiles what both will share.
            kernels = [jit(function, fastmath=fastmath) for jit in (numba.njit, slicewise.njit)]
            theirs, ours = (seconds_to_compile(kernel, arguments) for kernel in kernels)
            compile_ratios.append(ours / theirs)
            theirs, ours = nanoseconds([(kernel, arguments) for kernel in kernels])
            ratios.append(theirs / ours)
        print(f"{name:22}{ratios[-2]:10.2f}{ratios[-1]:10.2f}", flush=True)
    print(f"lowest {min(ratios):.2f}, geometric mean {geometric_mean(ratios):.2f}")
    print(f"compiling takes {geometric_mean(compile_ratios):.1f} times as long")


if __name__ == "__main__":
    main(sys.argv[1:])
