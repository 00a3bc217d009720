"""Compiles for any width of vector, under the usual schedule or a random legal one."""

import random
from contextlib import suppress

from slicewise.compiler import accepted_module
from slicewise.executable import Executable
from slicewise.loops import rewrites, totals
from slicewise.loops.expressions import uses
from slicewise.loops.schedule import choose_schedule
from slicewise.loops.tree import Loop, band, expressions_in, loops_in, replaced, walk
from slicewise.options import Options
from slicewise.passes.target import Target
from slicewise.pipeline import lower

VECTOR_BYTES = (16, 32, 64)
MOST_UNROLLED = 600  # Expressions, so that a random schedule stays quick to compile.


def compiled(module, vector_bytes=32, scheduler=choose_schedule, **options):
    """Whatever the host is, the schedule is that for a machine with these vectors."""

    def lower_for(module, options, host, **variant):
        target = Target(host.triple, host.cpu, host.features, stated_vector_bytes=vector_bytes)
        return lower(module, options, target, scheduler=scheduler, **variant)

    return Executable(accepted_module(module), Options(**options), lower_for)


def random_scheduler(seed):
    rng = random.Random(seed)

    def schedule(nest):
        for _ in range(rng.randrange(9)):
            _try_on_one(rng, nest, loops_in(nest.body), rng.choice(_RESHAPING))
        for _ in range(rng.randrange(3)):
            _try_on_one(rng, nest, _outermost(nest.body), _parallelize)
        for _ in range(rng.randrange(6)):
            loops = [each for each in loops_in(nest.body) if each.count <= 40]
            before = nest.body
            _try_on_one(rng, nest, loops, rng.choice([_vectorize, _in_vectors, _unroll]))
            if _size(nest.body) > MOST_UNROLLED or _has_nested_vectors(nest.body):
                nest.body = before

    return schedule


def _try_on_one(rng, nest, loops, rewrite):
    if loops:
        loop = rng.choice(loops)
        with suppress(rewrites.IllegalRewrite):
            new = rewrite(rng, nest, loop)
            new = new if isinstance(new, tuple) else (new,)
            nest.body = replaced(nest.body, lambda each: new if each is loop else None)


def _outermost(body):
    found = []
    replaced(body, lambda each: found.append(each) or (each,) if _stops(each) else None)
    return [each for each in found if isinstance(each, Loop)]


def _stops(statement):
    return not hasattr(statement, "tiles")


def _size(body):
    def copies(each):
        return each.count if isinstance(each, Loop) and each.kind in ("unrolled", "vector") else 1

    return sum(copies(s) * _size(s.body) + len(getattr(s, "expressions", ())) for s in body)


def _has_nested_vectors(body):
    return any(each.kind == "vector" and rewrites.vector_obstacle(each) for each in loops_in(body))


def _some_size(rng, loop):
    return rng.choice([1, 2, 3, 4, 8, 16, rng.randint(1, loop.size)])


def _tile(rng, nest, loop):
    size = _some_size(rng, loop)
    counter = rewrites.tiles_of(nest.build, loop.variable, size)
    return rewrites.tile(nest.build, loop, counter, size, overlap=rng.random() < 0.3)


def _strip(rng, nest, loop):
    return rewrites.strip(nest.build, loop, _some_size(rng, loop))[0]


def _split(rng, nest, loop):
    divisors = [n for n in range(1, min(loop.size, 64) + 1) if loop.size % n == 0]
    return rewrites.split(nest.build, loop, rng.choice(divisors))


def _order(rng, nest, loop):
    variables = [each.variable for each in band(loop)]
    return rewrites.order(loop, rng.sample(variables, len(variables)))


def _peel(rng, nest, loop):
    cuts = [rng.randint(loop.variable.low, loop.variable.high) for _ in range(rng.randint(1, 2))]
    return rewrites.peel(nest.build, loop, cuts)


def _small(scratch):
    sizes = [each.size for each in walk(scratch) if hasattr(each, "tiles")]
    rewrites.require(max(sizes, default=0) <= 4096, "too much stack")
    return scratch


def _sink(rng, nest, loop):
    outside = [each.variable for each in loops_in(loop.body) if rng.random() < 0.3]
    return _small(rewrites.sink(nest.build, loop, outside))


def _compute_at(rng, nest, loop):
    values = [each for each in expressions_in(loop.body) if uses(each)]
    rewrites.require(values, "nothing to compute")
    chosen = rng.sample(values, min(len(values), rng.randint(1, 2)))
    return _small((rewrites.compute_at(nest.build, loop, chosen, "produced"),))


def _vectorize(rng, nest, loop):
    return rewrites.vectorize(loop, max(nest.lanes(loop.body) >> rng.randrange(2), 2))


def _in_vectors(rng, nest, loop):
    return rewrites.in_vectors(nest.build, loop, rng.choice([2, 4, 8]))


def _unroll(rng, nest, loop):
    return rewrites.unroll(loop)


def _parallelize(rng, nest, loop):
    return rewrites.parallelize(loop, rng.randint(1, len(band(loop))))


def _regrouping(rewrite):
    return lambda rng, nest, loop: _small((rewrite(nest.build, loop),))


_RESHAPING = [
    *[_tile] * 4,
    *[_sink] * 2,
    _split,
    _strip,
    lambda rng, nest, loop: rewrites.merge(nest.build, loop),
    _order,
    _peel,
    _compute_at,
    *map(_regrouping, (totals.subtotal, totals.total_each_trip, totals.total_each_lane)),
]
