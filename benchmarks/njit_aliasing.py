"""How the gain of slicewise.njit depends on the size of the arrays, down to where it is a loss."""

import numba
import numpy as np
from numba_kernels import nanoseconds

import slicewise

SIZES = (3, 16, 64, 512)


def many_arrays(state, rates):
    """Twelve coupled fields: more pairs of arrays than LLVM will compare at run time."""
    a, b, c, d, e, f, g, h, j, k, m, n = state
    ra, rb, rc, rd, re, rf, rg, rh, rj, rk, rm, rn = rates
    for i in range(a.size):
        ra[i] = a[i] * b[i] - c[i]
        rb[i] = b[i] * c[i] - d[i]
        rc[i] = c[i] * d[i] - e[i]
        rd[i] = d[i] * e[i] - f[i]
        re[i] = e[i] * f[i] - g[i]
        rf[i] = f[i] * g[i] - h[i]
        rg[i] = g[i] * h[i] - j[i]
        rh[i] = h[i] * j[i] - k[i]
        rj[i] = j[i] * k[i] - m[i]
        rk[i] = k[i] * m[i] - n[i]
        rm[i] = m[i] * n[i] - a[i]
        rn[i] = n[i] * a[i] - b[i]


def gather(out, table, indices, scale):
    for i in range(out.size):
        x = table[indices[i]] * scale[0]
        out[i] = np.sqrt(x * x + scale[1])


def gather_and_return(out, table, indices):
    """Numba can drop the result's reference count only where it inlines the function."""
    for i in range(out.size):
        out[i] = np.sqrt(table[indices[i]])
    return out


def main():
    rng = np.random.default_rng(0)

    def floats(count, size):
        return tuple(rng.random((count, size), np.float32))

    def indices(size):
        return rng.integers(0, size, size, np.uint32)

    cases = {
        gather: lambda size: (*floats(2, size), indices(size), *floats(1, 2)),
        gather_and_return: lambda size: (*floats(2, size), indices(size)),
        many_arrays: lambda size: (floats(12, size), floats(12, size)),
    }
    print(f"{'ns, numba / slicewise':22}", *(f"{size:13}" for size in SIZES))
    for function, make_arguments in cases.items():
        kernels = [jit(function) for jit in (numba.njit, slicewise.njit)]
        rows = [
            nanoseconds([(kernel, arguments) for kernel in kernels])
            for arguments in map(make_arguments, SIZES)
        ]
        print(f"{function.__name__:22}", *(f"{theirs:6.0f} /{ours:5.0f}" for theirs, ours in rows))


if __name__ == "__main__":
    main()
