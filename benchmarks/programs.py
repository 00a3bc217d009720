"""Benchmark workloads written as ordinary JAX programs.

There are three kinds:

* ``loops``: ``scan`` or ``while_loop`` over a small state.
* ``small``: straight-line code made of many small operations.
* ``arrays``: larger arrays, where vectorization and memory traffic dominate.

Importing this module enables 64-bit types in JAX.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.scipy.special import erf

jax.config.update("jax_enable_x64", True)

Arrays = tuple[Array, ...]


@dataclass(frozen=True)
class Workload:
    """A jittable function of flat array arguments, and inputs to call it with."""

    name: str
    kind: str
    fn: Callable[..., Array | Arrays]
    args: tuple[np.ndarray, ...]


def _f32(*values: np.ndarray | float) -> tuple[np.ndarray, ...]:
    return tuple(np.array(value, dtype=np.float32, order="C") for value in values)


def _f64(*values: np.ndarray | float) -> tuple[np.ndarray, ...]:
    return tuple(np.array(value, dtype=np.float64, order="C") for value in values)


def _weights(rng: np.random.Generator, fan_in: int, fan_out: int) -> np.ndarray:
    return rng.normal(0.0, 1.0 / math.sqrt(fan_in), (fan_in, fan_out))


# Loops


def _planets(rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
    """Position, velocity and mass of a star and its widely spaced light planets."""
    radius = 1.7 ** np.arange(count)
    phase = rng.uniform(0.0, 2.0 * math.pi, count)
    tilt = rng.normal(0.0, 0.02, count)
    outward = np.stack([np.cos(phase), np.sin(phase), tilt], axis=1)
    forward = np.stack([-np.sin(phase), np.cos(phase), tilt], axis=1)
    pos = np.vstack([np.zeros(3), outward * radius[:, None]])
    vel = np.vstack([np.zeros(3), forward / np.sqrt(radius)[:, None]])
    mass = np.concatenate([[1.0], rng.uniform(1e-4, 5e-4, count)])
    return _f64(pos, vel, mass)


def _gravity(pos: Array, mass: Array) -> Array:
    offset = pos[None, :, :] - pos[:, None, :]
    # The identity keeps self-interaction finite; its zero offset then cancels it.
    dist2 = jnp.sum(offset**2, axis=-1) + jnp.eye(len(mass), dtype=pos.dtype)
    pull = mass / (dist2 * jnp.sqrt(dist2))
    return jnp.sum(pull[:, :, None] * offset, axis=1)


def _orbit_step(pos: Array, vel: Array, mass: Array, dt: float) -> Arrays:
    acc1 = _gravity(pos, mass)
    vel2 = vel + 0.5 * dt * acc1
    acc2 = _gravity(pos + 0.5 * dt * vel, mass)
    vel3 = vel + 0.5 * dt * acc2
    acc3 = _gravity(pos + 0.5 * dt * vel2, mass)
    vel4 = vel + dt * acc3
    acc4 = _gravity(pos + dt * vel3, mass)
    return (
        pos + dt / 6.0 * (vel + 2.0 * (vel2 + vel3) + vel4),
        vel + dt / 6.0 * (acc1 + 2.0 * (acc2 + acc3) + acc4),
    )


def nbody_rk4() -> Workload:
    """Integrate a star and four planets for 2000 Runge-Kutta steps."""

    def fn(pos: Array, vel: Array, mass: Array) -> Arrays:
        def step(state: Arrays, _: None) -> tuple[Arrays, None]:
            return _orbit_step(*state, mass, 0.02), None

        return lax.scan(step, (pos, vel), length=2000)[0]

    return Workload("nbody_rk4", "loops", fn, _planets(np.random.default_rng(1), 4))


def nbody_grad() -> Workload:
    """Differentiate a radial-velocity misfit through 500 steps of a 4-body orbit."""
    rng = np.random.default_rng(2)

    def misfit(pos: Array, vel: Array, mass: Array, observed: Array) -> Array:
        def step(state: Arrays, _: None) -> tuple[Arrays, Array]:
            state = _orbit_step(*state, mass, 0.02)
            return state, state[1][0, 0]

        _, predicted = lax.scan(step, (pos, vel), length=len(observed))
        return jnp.mean(((predicted - observed) / 1e-4) ** 2)

    def fn(*args: Array) -> Arrays:
        value, grads = jax.value_and_grad(misfit, argnums=(0, 1, 2))(*args)
        return value, *grads

    args = _planets(rng, 3) + _f64(rng.normal(0.0, 1e-4, 500))
    return Workload("nbody_grad", "loops", fn, args)


def matern_likelihood() -> Workload:
    """Evaluate a Matern-5/2 Gaussian process by a scan with a 3x3 matrix carry."""
    rng = np.random.default_rng(3)

    def fn(gaps: Array, values: Array, rate: Array, noise: Array) -> Arrays:
        third = rate**2 / 3.0
        prior = jnp.array([[1, 0, -third], [0, third, 0], [-third, 0, rate**4]])
        # The drift matrix plus rate * I is nilpotent, so its exponential is finite.
        shifted = jnp.array([[rate, 1, 0], [0, rate, 1], [-(rate**3), -3 * rate**2, -2 * rate]])
        gap = gaps[:, None, None]
        series = jnp.eye(3) + gap * shifted + 0.5 * gap**2 * (shifted @ shifted)
        transitions = jnp.exp(-rate * gap) * series

        def step(state: Arrays, inputs: Arrays) -> tuple[Arrays, Arrays]:
            (mean, cov), (transition, value) = state, inputs
            mean = transition @ mean
            cov = transition @ (cov - prior) @ transition.T + prior
            variance = cov[0, 0] + noise
            residual = value - mean[0]
            gain = cov[:, 0] / variance
            state = mean + gain * residual, cov - variance * jnp.outer(gain, gain)
            return state, (residual, variance)

        start = jnp.zeros(3), prior
        _, (residual, variance) = lax.scan(step, start, (transitions, values))
        terms = residual**2 / variance + jnp.log(2.0 * math.pi * variance)
        return -0.5 * jnp.sum(terms), residual

    gaps = rng.uniform(0.05, 0.3, 4000)
    values = np.sin(np.cumsum(gaps)) + rng.normal(0.0, 0.3, gaps.size)
    return Workload("matern_likelihood", "loops", fn, _f64(gaps, values, 1.2, 0.09))


def scalar_leaves_grad() -> Workload:
    """Differentiate a ladder of adaptive filters whose carry is 60 scalar leaves."""
    rng = np.random.default_rng(4)
    levels = 20

    def loss(drift: Array, signal: Array) -> Array:
        drifts = list(drift)

        def step(nodes: list[Arrays], target: Array) -> tuple[list[Arrays], None]:
            updated = []
            for (mean, variance, cost), growth in zip(nodes, drifts, strict=True):
                spread = variance + growth
                gain = spread / (spread + 1.0)
                error = target - mean
                target = mean + gain * error
                updated.append((target, gain, cost + error * error))
            return updated, None

        zero, one = jnp.zeros((), drift.dtype), jnp.ones((), drift.dtype)
        nodes, _ = lax.scan(step, [(zero, one, zero)] * levels, signal)
        return sum(cost for _, _, cost in nodes) / len(signal)

    signal = np.cumsum(rng.normal(0.0, 0.2, 500)) + rng.normal(0.0, 1.0, 500)
    args = _f64(rng.uniform(0.2, 1.0, levels), signal)
    return Workload("scalar_leaves_grad", "loops", jax.value_and_grad(loss), args)


def kalman_filter() -> Workload:
    """Track six states from three sensors, with a Cholesky solve at every step."""
    rng = np.random.default_rng(5)

    def fn(dynamics: Array, sensor: Array, process: Array, noise: Array, readings: Array) -> Arrays:
        def step(state: Arrays, reading: Array) -> tuple[Arrays, Array]:
            mean, cov, score = state
            mean = dynamics @ mean
            cov = dynamics @ cov @ dynamics.T + process
            cross = sensor @ cov
            factor = jnp.linalg.cholesky(cross @ sensor.T + noise)
            residual = reading - sensor @ mean
            weighted = cho_solve((factor, True), residual)
            mean = mean + cross.T @ weighted
            cov = cov - cross.T @ cho_solve((factor, True), cross)
            score -= 0.5 * residual @ weighted + jnp.sum(jnp.log(jnp.diag(factor)))
            return (mean, 0.5 * (cov + cov.T), score), mean

        size = len(dynamics)
        start = jnp.zeros(size), jnp.eye(size), jnp.zeros(())
        (_, cov, score), means = lax.scan(step, start, readings)
        return means, cov, score

    dynamics = 0.99 * np.eye(6) + 0.1 * np.eye(6, k=3)
    sensor = np.eye(3, 6) + rng.normal(0.0, 0.1, (3, 6))
    readings = np.cumsum(rng.normal(0.0, 0.3, (1000, 3)), axis=0)
    args = _f64(dynamics, sensor, 0.02 * np.eye(6), 0.2 * np.eye(3) + 0.05, readings)
    return Workload("kalman_filter", "loops", fn, args)


def _gate_rates(volts: Array) -> Arrays:
    """Opening and closing rates of the Hodgkin-Huxley m, h and n gates."""
    m_drive, n_drive = -(volts + 40.0) / 10.0, -(volts + 55.0) / 10.0
    opening = [
        m_drive / jnp.expm1(m_drive),
        0.07 * jnp.exp(-(volts + 65.0) / 20.0),
        0.1 * n_drive / jnp.expm1(n_drive),
    ]
    closing = [
        4.0 * jnp.exp(-(volts + 65.0) / 18.0),
        1.0 / (1.0 + jnp.exp(-(volts + 35.0) / 10.0)),
        0.125 * jnp.exp(-(volts + 65.0) / 80.0),
    ]
    return jnp.stack(opening), jnp.stack(closing)


def _thomas(diagonal: Array, off: float, rhs: Array) -> Array:
    """Solve a tridiagonal system whose off-diagonal entries all equal ``off``."""

    def eliminate(above: Arrays, row: Arrays) -> tuple[Arrays, Arrays]:
        scale = 1.0 / (row[0] - off * above[0])
        reduced = off * scale, (row[1] - off * above[1]) * scale
        return reduced, reduced

    def substitute(below: Array, row: Arrays) -> tuple[Array, Array]:
        value = row[1] - row[0] * below
        return value, value

    zero = jnp.zeros((), rhs.dtype)
    _, rows = lax.scan(eliminate, (zero, zero), (diagonal, rhs))
    return lax.scan(substitute, zero, rows, reverse=True)[1]


def neuron_cable() -> Workload:
    """Send a spike down a 16-compartment Hodgkin-Huxley cable, stepped implicitly."""
    rng = np.random.default_rng(6)
    dt, coupling = 0.025, 4.0

    def fn(volts: Array, stimulus: Array) -> Arrays:
        neighbours = jnp.full_like(volts, 2.0).at[0].set(1.0).at[-1].set(1.0)

        def step(state: Arrays, current: Array) -> tuple[Arrays, Array]:
            volts, gates = state
            opening, closing = _gate_rates(volts)
            gates = (gates + dt * opening) / (1.0 + dt * (opening + closing))
            sodium = 120.0 * gates[0] ** 3 * gates[1]
            potassium = 36.0 * gates[2] ** 4
            diagonal = 1.0 + dt * (sodium + potassium + 0.3 + coupling * neighbours)
            rhs = volts + dt * (50.0 * sodium - 77.0 * potassium - 54.4 * 0.3)
            volts = _thomas(diagonal, -dt * coupling, rhs.at[0].add(dt * current))
            return (volts, gates), volts[-1]

        opening, closing = _gate_rates(volts)
        start = volts, opening / (opening + closing)
        (volts, gates), trace = lax.scan(step, start, stimulus)
        return trace, volts, gates

    stimulus = np.where(np.arange(1000) % 700 < 80, 80.0, 0.0)
    args = _f64(rng.normal(-65.0, 0.5, 16), stimulus)
    return Workload("neuron_cable", "loops", fn, args)


def gru_sequence() -> Workload:
    """Run a gated recurrent unit with 32 hidden features over 1000 inputs."""
    rng = np.random.default_rng(7)

    def fn(w_input: Array, w_hidden: Array, bias: Array, inputs: Array) -> Array:
        def step(hidden: Array, x: Array) -> tuple[Array, Array]:
            x_reset, x_keep, x_new = jnp.split(x @ w_input + bias, 3)
            h_reset, h_keep, h_new = jnp.split(hidden @ w_hidden, 3)
            reset = jax.nn.sigmoid(x_reset + h_reset)
            keep = jax.nn.sigmoid(x_keep + h_keep)
            hidden = keep * hidden + (1.0 - keep) * jnp.tanh(x_new + reset * h_new)
            return hidden, hidden

        return lax.scan(step, jnp.zeros(len(w_hidden), inputs.dtype), inputs)[1]

    args = _f32(
        _weights(rng, 8, 96),
        _weights(rng, 32, 96),
        rng.normal(0.0, 0.1, 96),
        rng.normal(size=(1000, 8)),
    )
    return Workload("gru_sequence", "loops", fn, args)


def metropolis() -> Workload:
    """Draw 1000 random-walk Metropolis samples for a robust line fit."""
    rng = np.random.default_rng(8)

    def fn(seed: Array, start: Array, x: Array, y: Array) -> Arrays:
        def log_density(theta: Array) -> Array:
            intercept, slope, log_scale = theta
            z = (y - intercept - slope * x) * jnp.exp(-log_scale)
            fit = -jnp.sum(2.5 * jnp.log1p(z**2 / 4.0) + log_scale)
            return fit - 0.02 * theta @ theta

        def step(state: Arrays, key: Array) -> tuple[Arrays, Arrays]:
            theta, density = state
            move_key, accept_key = jax.random.split(key)
            proposal = theta + 0.12 * jax.random.normal(move_key, theta.shape)
            proposed = log_density(proposal)
            accept = jnp.log(jax.random.uniform(accept_key)) < proposed - density
            theta = jnp.where(accept, proposal, theta)
            return (theta, jnp.where(accept, proposed, density)), (theta, accept)

        keys = jax.random.split(jax.random.wrap_key_data(seed), 1000)
        _, (samples, accepted) = lax.scan(step, (start, log_density(start)), keys)
        return samples, jnp.sum(accepted)

    seed = rng.integers(0, 2**32, 2, dtype=np.uint32)
    x = rng.normal(size=24)
    y = 0.5 + 1.5 * x + 0.4 * rng.standard_t(4, x.size)
    return Workload("metropolis", "loops", fn, (seed, *_f64(np.zeros(3), x, y)))


def adaptive_ode() -> Workload:
    """Integrate the Brusselator with an adaptive Bogacki-Shampine 3(2) method."""
    rng = np.random.default_rng(9)

    def fn(start: Array, rates: Array, end: Array) -> Arrays:
        def field(y: Array) -> Array:
            exchange = y[0] ** 2 * y[1] - rates[1] * y[0]
            return jnp.stack([rates[0] - y[0] + exchange, -exchange])

        def attempt(state: Arrays) -> Arrays:
            t, y, k1, accepted, dt, tried = state
            last = dt >= end - t
            dt = jnp.where(last, end - t, dt)
            k2 = field(y + 0.5 * dt * k1)
            k3 = field(y + 0.75 * dt * k2)
            y_new = y + dt * (2.0 * k1 + 3.0 * k2 + 4.0 * k3) / 9.0
            k4 = field(y_new)
            error = dt * (-5.0 * k1 + 6.0 * k2 + 8.0 * k3 - 9.0 * k4) / 72.0
            ratio = jnp.linalg.norm(error / (1e-7 * (1.0 + jnp.abs(y))))
            outcome = lax.cond(
                ratio <= 1.0,
                lambda: (jnp.where(last, end, t + dt), y_new, k4, accepted + 1),
                lambda: (t, y, k1, accepted),
            )
            growth = jnp.clip(0.9 * ratio ** (-1.0 / 3.0), 0.2, 5.0)
            return *outcome, dt * growth, tried + 1

        zero = jnp.int32(0)
        state = jnp.zeros(()), start, field(start), zero, jnp.float64(0.5), zero
        _, y, _, accepted, _, tried = lax.while_loop(lambda state: state[0] < end, attempt, state)
        return y, accepted, tried

    args = _f64(rng.uniform(1.0, 2.0, 2), np.array([1.0, 3.0]), 40.0)
    return Workload("adaptive_ode", "loops", fn, args)


# Small straight-line programs


def _chain(rng: np.random.Generator, joints: int) -> tuple[np.ndarray, ...]:
    """Joint angles, unit joint axes and link vectors of a serial arm."""
    axes = rng.normal(size=(joints, 3))
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    return rng.uniform(-1.0, 1.0, joints), axes, rng.uniform(0.05, 0.3, (joints, 3))


def _forward_kinematics(angles: Array, axes: Array, links: Array) -> Arrays:
    """World orientation of every link and world position of its far end."""
    identity = jnp.eye(3, dtype=angles.dtype)
    frame, tip = identity, jnp.zeros(3, angles.dtype)
    frames, tips = [], []
    for angle, (x, y, z), link in zip(angles, axes, links, strict=True):
        skew = jnp.array([[0, -z, y], [z, 0, -x], [-y, x, 0]], angles.dtype)
        turn = identity + jnp.sin(angle) * skew + (1 - jnp.cos(angle)) * (skew @ skew)
        frame = frame @ turn
        tip = tip + frame @ link
        frames.append(frame)
        tips.append(tip)
    return jnp.stack(frames), jnp.stack(tips)


def arm_mass_matrix() -> Workload:
    """Compute the forward kinematics and mass matrix of a 14-joint arm."""
    rng = np.random.default_rng(10)
    joints = 14

    def fn(angles: Array, axes: Array, links: Array, masses: Array, inertias: Array) -> Arrays:
        frames, tips = _forward_kinematics(angles, axes, links)
        spans = jnp.einsum("lab,lb->la", frames, links)
        pivots, centres = tips - spans, tips - 0.5 * spans
        moves = jnp.tril(jnp.ones((joints, joints), angles.dtype))
        angular = moves[:, :, None] * jnp.einsum("jab,jb->ja", frames, axes)
        linear = jnp.cross(angular, centres[:, None] - pivots[None, :])
        local = jnp.einsum("lja,lab->ljb", angular, frames)
        translation = jnp.einsum("lia,lja->ij", masses[:, None, None] * linear, linear)
        rotation = jnp.einsum("lia,lja->ij", inertias[:, None, :] * local, local)
        return translation + rotation, tips

    args = _f64(
        *_chain(rng, joints),
        rng.uniform(0.5, 3.0, joints),
        rng.uniform(0.01, 0.05, (joints, 3)),
    )
    return Workload("arm_mass_matrix", "small", fn, args)


def arm_jacobian() -> Workload:
    """Differentiate the tool pose of a 7-joint arm in forward mode."""

    def pose(angles: Array, axes: Array, links: Array) -> Array:
        frames, tips = _forward_kinematics(angles, axes, links)
        tool = frames[-1]
        roll = jnp.arctan2(tool[2, 1], tool[2, 2])
        pitch = jnp.arctan2(-tool[2, 0], jnp.sqrt(tool[2, 1] ** 2 + tool[2, 2] ** 2))
        yaw = jnp.arctan2(tool[1, 0], tool[0, 0])
        return jnp.concatenate([tips[-1], jnp.stack([roll, pitch, yaw])])

    def fn(*args: Array) -> Arrays:
        return pose(*args), jax.jacfwd(pose)(*args)

    args = _f32(*_chain(np.random.default_rng(11), 7))
    return Workload("arm_jacobian", "small", fn, args)


def mlp_policy() -> Workload:
    """Choose an action for one observation with a small multilayer perceptron."""
    rng = np.random.default_rng(12)

    def fn(observation: Array, mean: Array, variance: Array, *params: Array) -> Arrays:
        x = jnp.clip((observation - mean) * lax.rsqrt(variance + 1e-6), -5.0, 5.0)
        *hidden, (w_out, b_out) = zip(params[::2], params[1::2], strict=True)
        for weight, bias in hidden:
            x = jax.nn.elu(x @ weight + bias)
        logits = x @ w_out + b_out
        return jnp.argmax(logits), jax.nn.log_softmax(logits)

    args = [rng.normal(size=24), rng.normal(0.0, 0.2, 24), rng.uniform(0.5, 2.0, 24)]
    for fan_in, fan_out in pairwise([24, 64, 64, 32, 8]):
        args += [_weights(rng, fan_in, fan_out), rng.normal(0.0, 0.1, fan_out)]
    return Workload("mlp_policy", "small", fn, _f32(*args))


def interior_point_qp() -> Workload:
    """Take six unrolled interior-point steps on a 7-variable quadratic program."""
    rng = np.random.default_rng(13)

    def fn(hessian: Array, linear: Array, rows: Array, limits: Array) -> Arrays:
        x, slack, dual = jnp.zeros_like(linear), limits, jnp.ones_like(limits)
        for _ in range(6):
            pressure = 0.3 * jnp.mean(slack * dual) / slack
            system = hessian + rows.T @ ((dual / slack)[:, None] * rows)
            dx = -jnp.linalg.solve(system, hessian @ x + linear + rows.T @ pressure)
            d_slack = -rows @ dx
            d_dual = pressure - dual - dual / slack * d_slack
            shrink = jnp.max(jnp.concatenate([-d_slack / slack, -d_dual / dual]))
            step = 0.9 / jnp.maximum(shrink, 0.9)
            x, slack, dual = x + step * dx, slack + step * d_slack, dual + step * d_dual
        return x, dual

    root = _weights(rng, 7, 7)
    args = _f64(
        root @ root.T + np.eye(7),
        rng.normal(0.0, 2.0, 7),
        rng.normal(size=(14, 7)),
        rng.uniform(0.5, 1.5, 14),
    )
    return Workload("interior_point_qp", "small", fn, args)


# Arrays


def heat_2d() -> Workload:
    """Diffuse heat on a 256x256 plate with fixed edges for 100 explicit steps."""

    def fn(plate: Array) -> Array:
        def step(_: Array, u: Array) -> Array:
            centre = u[1:-1, 1:-1]
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            return u.at[1:-1, 1:-1].set(centre + 0.2 * (around - 4.0 * centre))

        return lax.fori_loop(0, 100, step, plate)

    plate = np.random.default_rng(14).uniform(0.0, 1.0, (256, 256))
    return Workload("heat_2d", "arrays", fn, _f32(plate))


def fdtd_2d() -> Workload:
    """Advance three staggered electromagnetic fields on a 160x160 grid, 80 times."""
    rng = np.random.default_rng(15)

    def fn(ez: Array, hx: Array, hy: Array, response: Array, source: Array) -> Arrays:
        def step(fields: Arrays, drive: Array) -> tuple[Arrays, None]:
            ez, hx, hy = fields
            hx = hx.at[:, :-1].set(hx[:, :-1] - 0.5 * (ez[:, 1:] - ez[:, :-1]))
            hy = hy.at[:-1, :].set(hy[:-1, :] + 0.5 * (ez[1:, :] - ez[:-1, :]))
            curl = (hy[1:, 1:] - hy[:-1, 1:]) - (hx[1:, 1:] - hx[1:, :-1])
            ez = ez.at[1:, 1:].set(ez[1:, 1:] + response[1:, 1:] * curl)
            return (ez.at[80, 80].add(drive), hx, hy), None

        return lax.scan(step, (ez, hx, hy), source)[0]

    args = _f64(
        *rng.normal(0.0, 0.01, (3, 160, 160)),
        0.5 / rng.uniform(1.0, 2.0, (160, 160)),
        np.sin(0.3 * np.arange(80)),
    )
    return Workload("fdtd_2d", "arrays", fn, args)


def adam_update() -> Workload:
    """Apply one Adam step, with global gradient clipping, to twelve tensors."""
    rng = np.random.default_rng(16)
    widths = [64, 256, 256, 192, 128, 128, 10]
    shapes = [shape for pair in pairwise(widths) for shape in (pair, pair[1:])]

    def fn(count: Array, *tensors: Array) -> Arrays:
        params, grads, firsts, seconds = (tensors[i::4] for i in range(4))
        norm = jnp.sqrt(sum(jnp.sum(grad**2) for grad in grads))
        clip = jnp.minimum(1.0, 1.0 / norm)
        updated = []
        for param, grad, first, second in zip(params, grads, firsts, seconds, strict=True):
            first = 0.9 * first + 0.1 * (clip * grad)
            second = 0.999 * second + 0.001 * (clip * grad) ** 2
            spread = jnp.sqrt(second / (1.0 - 0.999**count)) + 1e-8
            step = 1e-2 * first / (1.0 - 0.9**count) / spread
            updated += [param - step, first, second]
        return tuple(updated)

    args = [500.0]
    for shape in shapes:
        args += [rng.normal(0.0, scale, shape) for scale in (0.1, 1e-2, 1e-3)]
        args.append(rng.uniform(1e-6, 1e-5, shape))
    return Workload("adam_update", "arrays", fn, _f32(*args))


def black_scholes() -> Workload:
    """Price 100,000 European calls and puts."""
    rng = np.random.default_rng(17)

    def fn(spot: Array, strike: Array, years: Array, vol: Array, rate: Array) -> Arrays:
        def cdf(x: Array) -> Array:
            return 0.5 + 0.5 * erf(x / math.sqrt(2.0))

        width = vol * jnp.sqrt(years)
        upper = (jnp.log(spot / strike) + rate * years) / width + 0.5 * width
        discounted = strike * jnp.exp(-rate * years)
        call = spot * cdf(upper) - discounted * cdf(upper - width)
        return call, call - spot + discounted

    ranges = [(80.0, 120.0), (80.0, 120.0), (0.5, 3.0), (0.2, 0.5)]
    args = _f64(*(rng.uniform(low, high, 100_000) for low, high in ranges), 0.03)
    return Workload("black_scholes", "arrays", fn, args)


def smoothness_grad() -> Workload:
    """Differentiate an edge-preserving roughness penalty on a 96^3 volume."""

    def penalty(volume: Array) -> Array:
        slopes = (jnp.diff(volume, axis=axis) for axis in range(3))
        return sum(jnp.sum(jnp.sqrt(slope**2 + 0.25)) for slope in slopes)

    volume = np.random.default_rng(18).normal(size=(96, 96, 96))
    return Workload("smoothness_grad", "arrays", jax.grad(penalty), _f32(volume))


def histogram_2d() -> Workload:
    """Scatter 400,000 weighted points into a 64x64 grid of counts and totals."""
    rng = np.random.default_rng(19)

    def fn(x: Array, y: Array, weights: Array) -> Arrays:
        def bin_of(coordinate: Array) -> Array:
            # A power-of-two scale makes the bin independent of rounding order.
            return jnp.clip(jnp.floor(8.0 * coordinate).astype(jnp.int32) + 32, 0, 63)

        row, column = bin_of(x), bin_of(y)
        counts = jnp.zeros((64, 64), jnp.int32).at[row, column].add(1)
        totals = jax.ops.segment_sum(weights, 64 * row + column, 64 * 64)
        return counts, totals.reshape(64, 64)

    args = _f32(*rng.normal(size=(2, 400_000)), rng.uniform(0.5, 1.5, 400_000))
    return Workload("histogram_2d", "arrays", fn, args)


def attention_block() -> Workload:
    """Apply layer norm and causal 4-head attention to 256 tokens of width 256."""
    rng = np.random.default_rng(20)
    tokens, width, heads = 256, 256, 4

    def fn(x: Array, gain: Array, bias: Array, w_qkv: Array, w_out: Array) -> Array:
        centred = x - jnp.mean(x, axis=-1, keepdims=True)
        variance = jnp.mean(centred**2, axis=-1, keepdims=True)
        normed = gain * centred * lax.rsqrt(variance + 1e-5) + bias
        q, k, v = (normed @ w_qkv).reshape(tokens, 3, heads, -1).swapaxes(0, 1)
        scores = jnp.einsum("qhd,khd->hqk", q, k) / math.sqrt(width // heads)
        causal = jnp.tril(jnp.ones((tokens, tokens), bool))
        attention = jax.nn.softmax(jnp.where(causal, scores, -1e9))
        mixed = jnp.einsum("hqk,khd->qhd", attention, v)
        return x + mixed.reshape(tokens, width) @ w_out

    args = _f32(
        rng.normal(size=(tokens, width)),
        rng.uniform(0.8, 1.2, width),
        rng.normal(0.0, 0.1, width),
        _weights(rng, width, 3 * width),
        _weights(rng, width, width),
    )
    return Workload("attention_block", "arrays", fn, args)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    build.__name__: build
    for build in (
        nbody_rk4,
        nbody_grad,
        matern_likelihood,
        scalar_leaves_grad,
        kalman_filter,
        neuron_cable,
        gru_sequence,
        metropolis,
        adaptive_ode,
        arm_mass_matrix,
        arm_jacobian,
        mlp_policy,
        interior_point_qp,
        heat_2d,
        fdtd_2d,
        adam_update,
        black_scholes,
        smoothness_grad,
        histogram_2d,
        attention_block,
    )
}
