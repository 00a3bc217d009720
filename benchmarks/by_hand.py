"""Hand-written Numba versions of ten workloads, as a yardstick for compilers.

Each function takes the arguments of the workload of the same name in programs.py or
ensembles.py and returns the same outputs, leaving its arguments unchanged. All run on one thread,
and all but the ensembles with strict floating-point arithmetic.
Sizes that are tiny and fixed are compile-time
constants here, as they are in the HLO.

Run this file to check every function against JAX.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import njit

Array = np.ndarray
Arrays = tuple[Array, ...]

# NumPy's error model drops the zero-division checks, which block vectorization.
kernel = njit(error_model="numpy")
inline = njit(error_model="numpy", inline="always")

BODIES = 5
STATES, SENSORS = 6, 3
COMPARTMENTS = 16
JOINTS = 14


@inline
def _matmul(a: Array, b: Array, out: Array, rows: int, inner: int, cols: int) -> None:
    for i in range(rows):
        for j in range(cols):
            total = 0.0
            for k in range(inner):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@inline
def _gravity(pos: Array, mass: Array, acc: Array) -> None:
    for i in range(BODIES):
        for axis in range(3):
            acc[i, axis] = 0.0
    for i in range(BODIES):
        for j in range(i + 1, BODIES):
            dx = pos[j, 0] - pos[i, 0]
            dy = pos[j, 1] - pos[i, 1]
            dz = pos[j, 2] - pos[i, 2]
            dist2 = dx * dx + dy * dy + dz * dz
            scale = 1.0 / (dist2 * math.sqrt(dist2))
            on_i, on_j = mass[j] * scale, mass[i] * scale
            acc[i, 0] += on_i * dx
            acc[i, 1] += on_i * dy
            acc[i, 2] += on_i * dz
            acc[j, 0] -= on_j * dx
            acc[j, 1] -= on_j * dy
            acc[j, 2] -= on_j * dz


@kernel
def nbody_rk4(pos: Array, vel: Array, mass: Array) -> Arrays:
    """Integrate the orbits, visiting each pair of bodies once per stage."""
    dt = 0.02
    pos, vel = pos.copy(), vel.copy()
    trial_pos, trial_vel = pos.copy(), vel.copy()
    sum_vel, sum_acc = np.zeros((BODIES, 3)), np.zeros((BODIES, 3))
    acc = np.empty((BODIES, 3))
    for _ in range(2000):
        for weight, reach in ((1.0, 0.5 * dt), (2.0, 0.5 * dt), (2.0, dt)):
            _gravity(trial_pos, mass, acc)
            for i in range(BODIES):
                for k in range(3):
                    sum_vel[i, k] += weight * trial_vel[i, k]
                    sum_acc[i, k] += weight * acc[i, k]
                    trial_pos[i, k] = pos[i, k] + reach * trial_vel[i, k]
                    trial_vel[i, k] = vel[i, k] + reach * acc[i, k]
        _gravity(trial_pos, mass, acc)
        for i in range(BODIES):
            for k in range(3):
                pos[i, k] += dt / 6.0 * (sum_vel[i, k] + trial_vel[i, k])
                vel[i, k] += dt / 6.0 * (sum_acc[i, k] + acc[i, k])
                trial_pos[i, k], trial_vel[i, k] = pos[i, k], vel[i, k]
                sum_vel[i, k], sum_acc[i, k] = 0.0, 0.0
    return pos, vel


@kernel
def matern_likelihood(gaps: Array, values: Array, rate: Array, noise: Array) -> tuple[float, Array]:
    """Run the filter, building each transition matrix as it is needed."""
    lam = rate.item()
    third = lam**2 / 3.0
    prior = np.array(((1.0, 0.0, -third), (0.0, third, 0.0), (-third, 0.0, lam**4)))
    shifted = np.array(((lam, 1.0, 0.0), (0.0, lam, 1.0), (-(lam**3), -3.0 * lam**2, -2.0 * lam)))
    squared, move, work = np.empty((3, 3)), np.empty((3, 3)), np.empty((3, 3))
    _matmul(shifted, shifted, squared, 3, 3, 3)
    excess = np.zeros((3, 3))  # The covariance minus the prior.
    mean, ahead, column = np.zeros(3), np.empty(3), np.empty(3)
    residuals = np.empty(len(gaps))
    total = 0.0
    for t in range(len(gaps)):
        gap = gaps[t]
        decay = math.exp(-lam * gap)
        for i in range(3):
            for j in range(3):
                series = gap * shifted[i, j] + 0.5 * gap * gap * squared[i, j]
                move[i, j] = decay * (series + (1.0 if i == j else 0.0))
        _matmul(move, excess, work, 3, 3, 3)
        for i in range(3):
            ahead[i] = move[i, 0] * mean[0] + move[i, 1] * mean[1]
            ahead[i] += move[i, 2] * mean[2]
            for j in range(3):
                entry = work[i, 0] * move[j, 0] + work[i, 1] * move[j, 1]
                excess[i, j] = entry + work[i, 2] * move[j, 2]
            column[i] = excess[i, 0] + prior[i, 0]
        variance = column[0] + noise.item()
        residual = values[t] - ahead[0]
        for i in range(3):
            gain = column[i] / variance
            mean[i] = ahead[i] + gain * residual
            for j in range(3):
                excess[i, j] -= gain * column[j]
        residuals[t] = residual
        total += residual**2 / variance + math.log(2.0 * math.pi * variance)
    return -0.5 * total, residuals


@kernel
def kalman_filter(
    dynamics: Array, sensor: Array, process: Array, noise: Array, readings: Array
) -> tuple[Array, Array, float]:
    """Run the filter, whitening the innovation with one forward substitution."""
    means = np.empty((len(readings), STATES))
    mean, ahead, cov = np.zeros(STATES), np.empty(STATES), np.eye(STATES)
    work, cross = np.empty((STATES, STATES)), np.empty((SENSORS, STATES))
    factor, residual = np.empty((SENSORS, SENSORS)), np.empty(SENSORS)
    score = 0.0
    for t in range(len(readings)):
        _matmul(dynamics, cov, work, STATES, STATES, STATES)
        for i in range(STATES):
            total = 0.0
            for k in range(STATES):
                total += dynamics[i, k] * mean[k]
            ahead[i] = total
            for j in range(i + 1):
                total = process[i, j]
                for k in range(STATES):
                    total += work[i, k] * dynamics[j, k]
                cov[i, j] = cov[j, i] = total
        _matmul(sensor, cov, cross, SENSORS, STATES, STATES)
        for i in range(SENSORS):
            for j in range(i + 1):
                total = noise[i, j]
                for k in range(STATES):
                    total += cross[i, k] * sensor[j, k]
                for k in range(j):
                    total -= factor[i, k] * factor[j, k]
                factor[i, j] = math.sqrt(total) if i == j else total / factor[j, j]
        for i in range(SENSORS):
            total = readings[t, i]
            for k in range(STATES):
                total -= sensor[i, k] * ahead[k]
            for j in range(i):
                total -= factor[i, j] * residual[j]
                for k in range(STATES):
                    cross[i, k] -= factor[i, j] * cross[j, k]
            scale = 1.0 / factor[i, i]
            residual[i] = total * scale
            for k in range(STATES):
                cross[i, k] *= scale
            score -= 0.5 * residual[i] ** 2 + math.log(factor[i, i])
        for i in range(STATES):
            total = ahead[i]
            for k in range(SENSORS):
                total += cross[k, i] * residual[k]
            mean[i] = means[t, i] = total
            for j in range(STATES):
                total = cov[i, j]
                for k in range(SENSORS):
                    total -= cross[k, i] * cross[k, j]
                cov[i, j] = total
    return means, cov, score


@inline
def _gate_rates(volts: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    m_drive, n_drive = -(volts + 40.0) / 10.0, -(volts + 55.0) / 10.0
    opening = (
        m_drive / math.expm1(m_drive),
        0.07 * math.exp(-(volts + 65.0) / 20.0),
        0.1 * n_drive / math.expm1(n_drive),
    )
    closing = (
        4.0 * math.exp(-(volts + 65.0) / 18.0),
        1.0 / (1.0 + math.exp(-(volts + 35.0) / 10.0)),
        0.125 * math.exp(-(volts + 65.0) / 80.0),
    )
    return opening, closing


@kernel
def neuron_cable(volts: Array, stimulus: Array) -> Arrays:
    """Step the cable, fusing the gate update with the forward elimination."""
    dt, coupling = 0.025, 4.0
    off = -dt * coupling
    volts = volts.copy()
    gates, trace = np.empty((3, COMPARTMENTS)), np.empty(len(stimulus))
    uppers, reduced = np.empty(COMPARTMENTS), np.empty(COMPARTMENTS)
    for i in range(COMPARTMENTS):
        opening, closing = _gate_rates(volts[i])
        for g in range(3):
            gates[g, i] = opening[g] / (opening[g] + closing[g])
    for t in range(len(stimulus)):
        upper, value = 0.0, 0.0
        for i in range(COMPARTMENTS):
            opening, closing = _gate_rates(volts[i])
            for g in range(3):
                relax = 1.0 + dt * (opening[g] + closing[g])
                gates[g, i] = (gates[g, i] + dt * opening[g]) / relax
            sodium = 120.0 * gates[0, i] ** 3 * gates[1, i]
            potassium = 36.0 * gates[2, i] ** 4
            neighbours = 2.0 if 0 < i < COMPARTMENTS - 1 else 1.0
            diagonal = 1.0 + dt * (sodium + potassium + 0.3 + coupling * neighbours)
            rhs = volts[i] + dt * (50.0 * sodium - 77.0 * potassium - 54.4 * 0.3)
            if i == 0:
                rhs += dt * stimulus[t]
            scale = 1.0 / (diagonal - off * upper)
            upper, value = off * scale, (rhs - off * value) * scale
            uppers[i], reduced[i] = upper, value
        value = 0.0
        for i in range(COMPARTMENTS - 1, -1, -1):
            value = reduced[i] - uppers[i] * value
            volts[i] = value
        trace[t] = volts[COMPARTMENTS - 1]
    return trace, volts, gates


@inline
def _row_dot(matrix: Array, row: int, x: float, y: float, z: float) -> float:
    return matrix[row, 0] * x + matrix[row, 1] * y + matrix[row, 2] * z


@kernel
def arm_mass_matrix(
    angles: Array, axes: Array, links: Array, masses: Array, inertias: Array
) -> Arrays:
    """Walk the chain once, adding each link's Jacobian products to the matrix."""
    matrix, tips = np.zeros((JOINTS, JOINTS)), np.empty((JOINTS, 3))
    pivots, spins = np.empty((JOINTS, 3)), np.empty((JOINTS, 3))
    frame, parent, turn = np.eye(3), np.eye(3), np.empty((3, 3))
    centre, jacobian = np.empty(3), np.empty((6, JOINTS))
    for n in range(JOINTS):
        x, y, z = axes[n, 0], axes[n, 1], axes[n, 2]
        s, c = math.sin(angles[n]), 1.0 - math.cos(angles[n])
        turn[0, 0] = 1.0 - c * (y * y + z * z)
        turn[1, 1] = 1.0 - c * (x * x + z * z)
        turn[2, 2] = 1.0 - c * (x * x + y * y)
        turn[0, 1], turn[1, 0] = c * x * y - s * z, c * x * y + s * z
        turn[0, 2], turn[2, 0] = c * x * z + s * y, c * x * z - s * y
        turn[1, 2], turn[2, 1] = c * y * z - s * x, c * y * z + s * x
        _matmul(parent, turn, frame, 3, 3, 3)
        for a in range(3):
            span = _row_dot(frame, a, links[n, 0], links[n, 1], links[n, 2])
            pivots[n, a] = tips[n - 1, a] if n else 0.0
            tips[n, a], centre[a] = pivots[n, a] + span, pivots[n, a] + 0.5 * span
            spins[n, a] = _row_dot(frame, a, x, y, z)
            for b in range(3):
                parent[a, b] = frame[a, b]
        for j in range(n + 1):
            for a in range(3):
                p, q = (a + 1) % 3, (a + 2) % 3
                arm_p, arm_q = centre[p] - pivots[j, p], centre[q] - pivots[j, q]
                jacobian[a, j] = spins[j, p] * arm_q - spins[j, q] * arm_p
                jacobian[3 + a, j] = _row_dot(spins, j, frame[0, a], frame[1, a], frame[2, a])
        for i in range(n + 1):
            for j in range(i + 1):
                total = 0.0
                for a in range(3):
                    total += masses[n] * jacobian[a, i] * jacobian[a, j]
                    total += inertias[n, a] * jacobian[3 + a, i] * jacobian[3 + a, j]
                matrix[i, j] += total
    for i in range(JOINTS):
        for j in range(i):
            matrix[j, i] = matrix[i, j]
    return matrix, tips


@kernel
def _heat_step(old: Array, new: Array) -> None:
    rate, four = np.float32(0.2), np.float32(4.0)
    for i in range(old.shape[0] - 2):
        for j in range(old.shape[1] - 2):
            centre = old[i + 1, j + 1]
            around = old[i, j + 1] + old[i + 2, j + 1] + old[i + 1, j]
            around += old[i + 1, j + 2]
            new[i + 1, j + 1] = centre + rate * (around - four * centre)


@kernel
def heat_2d(plate: Array) -> Array:
    """Alternate between two buffers, so that no step copies the plate."""
    front, back = plate.copy(), plate.copy()
    for _ in range(50):
        _heat_step(front, back)
        _heat_step(back, front)
    return front


@kernel
def fdtd_2d(ez: Array, hx: Array, hy: Array, response: Array, source: Array) -> Arrays:
    """Update all three fields in place, in one sweep over the rows per step."""
    ez, hx, hy = ez.copy(), hx.copy(), hy.copy()
    rows, cols = ez.shape
    for drive in source:
        for i in range(rows):
            for j in range(cols - 1):
                hx[i, j] -= 0.5 * (ez[i, j + 1] - ez[i, j])
            if i + 1 < rows:
                for j in range(cols):
                    hy[i, j] += 0.5 * (ez[i + 1, j] - ez[i, j])
            if i > 0:
                for j in range(cols - 1):
                    curl = (hy[i, j + 1] - hy[i - 1, j + 1]) - (hx[i, j + 1] - hx[i, j])
                    ez[i, j + 1] += response[i, j + 1] * curl
        ez[80, 80] += drive
    return ez, hx, hy


@inline
def _pull(slope: np.float32) -> np.float32:
    return slope / np.sqrt(slope * slope + np.float32(0.25))


@kernel
def smoothness_grad(volume: Array) -> Array:
    """Compute the pull along each edge once, keeping only a plane of scratch."""
    planes, rows, cols = volume.shape
    grad = np.empty_like(volume)
    across_planes = np.zeros((rows, cols), np.float32)
    across_rows, along = np.zeros(cols, np.float32), np.zeros(cols + 1, np.float32)
    for i in range(planes):
        for j in range(rows):
            # At a far face the neighbour is the row itself, which pulls with zero.
            here, out, behind = volume[i, j], grad[i, j], across_planes[j]
            next_plane = volume[min(i + 1, planes - 1), j]
            next_row = volume[i, min(j + 1, rows - 1)]
            for k in range(cols - 1):
                along[k + 1] = _pull(here[k + 1] - here[k])
            for k in range(cols):
                pull = _pull(next_plane[k] - here[k])
                out[k] = (along[k] - along[k + 1]) + (behind[k] - pull)
                behind[k] = pull
            for k in range(cols):
                pull = _pull(next_row[k] - here[k])
                out[k] += across_rows[k] - pull
                across_rows[k] = pull
    return grad


MEMBERS = 64


@inline
def _lorenz_slope(x: float, y: float, z: float) -> tuple[float, float, float]:
    return 10 * (y - x), x * (28 - z) - y, x * y - 2.5 * z


@njit(error_model="numpy", fastmath={"contract"})
def lorenz_sweep(starts: Array) -> Array:
    ends = np.empty_like(starts)
    for first in range(0, len(starts), MEMBERS):
        state = starts[first : first + MEMBERS].T.copy()
        xs, ys, zs = state[0], state[1], state[2]
        for _ in range(200):
            for i in range(len(xs)):
                x, y, z = xs[i], ys[i], zs[i]
                a = _lorenz_slope(x, y, z)
                b = _lorenz_slope(x + 0.001 * a[0], y + 0.001 * a[1], z + 0.001 * a[2])
                c = _lorenz_slope(x + 0.001 * b[0], y + 0.001 * b[1], z + 0.001 * b[2])
                d = _lorenz_slope(x + 0.002 * c[0], y + 0.002 * c[1], z + 0.002 * c[2])
                xs[i] = x + 0.002 / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0])
                ys[i] = y + 0.002 / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1])
                zs[i] = z + 0.002 / 6 * (a[2] + 2 * b[2] + 2 * c[2] + d[2])
        ends[first : first + MEMBERS] = state.T
    return ends


@kernel
def hailstone_lengths(starts: Array) -> Array:
    lengths = np.zeros_like(starts)
    for first in range(0, len(starts), MEMBERS):
        values, counts = starts[first : first + MEMBERS].copy(), lengths[first : first + MEMBERS]
        running = 1
        while running:
            running = 0
            for i in range(len(values)):
                n = values[i]
                values[i] = n if n == 1 else 3 * n + 1 if n & 1 else n >> 1
                counts[i] += n != 1
                running |= n - 1
    return lengths


BY_HAND: dict[str, Callable] = {
    function.__name__: function
    for function in (
        nbody_rk4,
        matern_likelihood,
        kalman_filter,
        neuron_cable,
        arm_mass_matrix,
        heat_2d,
        fdtd_2d,
        smoothness_grad,
        lorenz_sweep,
        hailstone_lengths,
    )
}


def check() -> None:
    """Raise AssertionError unless every function agrees with its JAX workload."""
    import ensembles
    import jax
    import programs

    for name, function in BY_HAND.items():
        workload = (programs.WORKLOADS | ensembles.WORKLOADS)[name]()
        actual = jax.tree.leaves(function(*workload.args))
        expected = jax.tree.leaves(jax.jit(workload.fn)(*workload.args))
        for got, want in zip(actual, map(np.asarray, expected), strict=True):
            rtol = 1e-5 if want.dtype == np.float32 else 1e-10
            atol = rtol * np.max(np.abs(want))
            np.testing.assert_allclose(got, want, rtol, atol, err_msg=name, strict=True)
        print(name, "agrees")


if __name__ == "__main__":
    check()
