"""Index arithmetic."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from slicewise.loops.affine import Quotient, of, weighted_sum
from slicewise.loops.expressions import Expressions


def value_of(affine, point):
    def of_atom(atom):
        if isinstance(atom, Quotient):
            dividend = value_of(atom.dividend, point)
            assert dividend >= 0
            return dividend // atom.divisor
        return point[atom]

    return affine.offset + sum(factor * of_atom(atom) for atom, factor in affine.terms)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(-12, 24)), min_size=1, max_size=3),
    st.integers(-20, 20),
    st.lists(st.integers(1, 12), min_size=1, max_size=2),
)
def test_a_simplified_quotient_is_floor_division_and_stays_in_its_range(terms, offset, divisors):
    build = Expressions()
    variables = [build.variable(0, extent) for extent, _ in terms]
    start = found = weighted_sum(map(of, variables), [k for _, k in terms]).shifted(offset)
    for divisor in divisors:
        found = build.quotient(found, divisor)
    for values in itertools.product(*(range(extent) for extent, _ in terms)):
        point = dict(zip(variables, values, strict=True))
        want = value_of(start, point)
        for divisor in divisors:
            want //= divisor
        assert found.low <= value_of(found, point) == want <= found.high
