"""Four ensembles that were written before the compiler had tiles, and that it was not tuned on."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from table import Call, Inputs, Table

WORKLOADS = Table()


@WORKLOADS.add("ragged")
def escape_times(make: Inputs) -> Call:
    """The Mandelbrot set, with one `vmap` for each side of the picture."""

    def escape(x: Array, y: Array) -> Array:
        def is_inside(state: tuple[Array, ...]) -> Array:
            return (state[0] ** 2 + state[1] ** 2 < 4) & (state[2] < 24)

        def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
            a, b, count = state
            return a * a - b * b + x, 2 * a * b + y, count + 1

        return lax.while_loop(is_inside, step, (x, y, 0))[2]

    picture = jax.vmap(jax.vmap(escape, (0, None)), (None, 0))
    return picture, np.linspace(-2.01, 0.6, 400), np.linspace(-1.2, 1.21, 300)


@WORKLOADS.add("fixed")
def epidemic_curves(make: Inputs) -> Call:
    """Daily cases of an SEIR model with three age groups, for each of many parameter draws."""

    def curve(rates: Array, contacts: Array) -> Array:
        def day(people: Array, _: None) -> tuple[Array, Array]:
            healthy, exposed, ill = people
            caught = healthy * -jnp.expm1(-rates[0] * (contacts @ ill))
            onset = rates[1] * exposed
            after = [healthy - caught, exposed + caught - onset, ill + onset - rates[2] * ill]
            return jnp.stack(after), onset.sum()

        start = jnp.stack([jnp.ones(3), jnp.zeros(3), jnp.full(3, 1e-3)])
        return lax.scan(day, start, None, 180)[1]

    rates = make.rng.uniform(0.1, 0.4, (2000, 3))
    return jax.vmap(curve, (0, None)), rates, make.rng.uniform(0.2, 1, (3, 3))


@WORKLOADS.add("fixed")
def volatility_scores(make: Inputs) -> Call:
    """The gradient of a GARCH likelihood of one series, at each of many starting points."""

    def cost(weights: Array, returns: Array) -> Array:
        def day(state: tuple[Array, Array], change: Array) -> tuple[Any, None]:
            variance, total = state
            total += jnp.log(variance) + change**2 / variance
            return (weights[0] + weights[1] * change**2 + weights[2] * variance, total), None

        return lax.scan(day, (1 + weights[0], 0.0), returns)[0][1]

    weights = make.rng.uniform(0.05, 0.45, (1000, 3))
    return jax.vmap(jax.grad(cost), (0, None)), weights, make.double(500)


@WORKLOADS.add("fixed")
def spiking_neurons(make: Inputs) -> Call:
    """How often a leaky neuron with adaptation fires, for each input current, through `lax.map`."""

    def spikes(current: Array) -> Array:
        def step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            voltage, fatigue, count = state
            voltage += 0.05 * (current - voltage - fatigue)
            return lax.cond(
                voltage > 1,
                lambda: (0 * voltage, fatigue + 0.2, count + 1),
                lambda: (voltage, 0.99 * fatigue, count),
            )

        return lax.fori_loop(0, 1000, step, (0 * current, 0 * current, 0))[2]

    return lambda currents: lax.map(spikes, currents), make.rng.uniform(0.5, 3, 1500)
