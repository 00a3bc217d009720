import pytest

from slicewise.analysis.constraints import (
    Constraint,
    Constraints,
    Policy,
    PolicySet,
    propagate,
    remarks,
    result_constraints,
)
from slicewise.hlo.errors import ArgumentError, ConstraintError
from slicewise.hlo.ir import Instruction
from slicewise.hlo.parser import parse
from slicewise.hlo.types import F32, ArrayType, TupleType

RANK, SHAPE, VALUE = Constraint


class Weakens(Policy):
    """Accepts one opcode, whose operand needs one step less than its result."""

    def __init__(self, opcode):
        self.opcode = opcode

    def match(self, op, results):
        if op.opcode != self.opcode:
            return None
        weaker = {VALUE: SHAPE, SHAPE: RANK}.get(results.get(op))
        return Constraints({op.operands[0]: weaker} if weaker else {})


class Answers(Policy):
    def __init__(self, answer):
        self.answer = answer

    def match(self, op, results):
        return self.answer(op)


def chain(type_="f32[*]"):
    return parse(f"""ENTRY main {{
      p = {type_} parameter(0)
      x = {type_} negate(p)
      ROOT y = {type_} abs(x)
    }}""").entry


def by_name(constraints):
    return {value.name: constraint for value, constraint in constraints.items()}


BOTH = [Weakens("negate"), Weakens("abs")]


def test_constraints_flow_backwards_through_each_ops_policy():
    main = chain()
    assert by_name(propagate(main, BOTH, {main.root: VALUE})) == {"y": VALUE, "x": SHAPE, "p": RANK}


def test_a_static_type_ends_the_flow_only_when_resolving():
    main = chain("f32[4]")
    assert by_name(propagate(main, BOTH, {main.root: VALUE})) == {"y": VALUE}
    assert by_name(propagate(main, BOTH, {main.root: VALUE}, resolve=False))["p"] == RANK


def test_the_flow_stops_at_an_op_that_the_filter_rejects():
    main = chain()
    found = propagate(main, BOTH, {main.root: VALUE}, filter=lambda op: op.name != "x")
    assert by_name(found) == {"y": VALUE, "x": SHAPE}


def test_an_op_without_a_policy_is_an_error_only_if_something_is_needed_of_it():
    main = chain()
    with pytest.raises(ConstraintError, match=r"shape of x \(negate\)"):
        propagate(main, Weakens("abs"), {main.root: VALUE})
    assert propagate(main, Weakens("abs")) == {}


def test_only_a_stronger_constraint_reports_a_change():
    value, constraints = chain().root, Constraints()
    assert [constraints.insert(value, each) for each in (RANK, "value", SHAPE)] == [
        True,
        True,
        False,
    ]
    assert constraints[value] is VALUE


@pytest.mark.parametrize(
    ("type_", "left"),
    [
        (ArrayType(F32, None), [RANK, SHAPE, VALUE]),
        (ArrayType(F32, ("?", 3)), [SHAPE, VALUE]),
        (ArrayType(F32, (2, 3)), [VALUE]),
        (TupleType((ArrayType(F32, (2,)), ArrayType(F32, ("n",)))), [SHAPE, VALUE]),
    ],
)
def test_resolving_drops_what_the_type_tells_and_never_a_value(type_, left):
    value = Instruction("p", "parameter", type_)
    assert [each for each in Constraint if Constraints({value: each}).resolved()] == left


def test_the_first_policy_that_accepts_an_op_decides():
    main = chain()
    demanding = Answers(lambda op: {op.operands[0]: "value"})
    policies = PolicySet([PolicySet([Weakens("negate")]), demanding])
    assert by_name(propagate(main, policies)) == {"x": VALUE, "p": SHAPE}


def test_a_body_is_constrained_by_its_results_and_prints_as_remarks():
    main = parse("""ENTRY main {
      p = f32[*] parameter(0)
      x = f32[*] negate(p)
      ROOT r = (f32[*], f32[*]) tuple(p, x)
    }""").entry
    found = propagate(main, BOTH, result_constraints(main, [None, "value"]))
    assert remarks(main, found) == [
        "main: input #0 constrained to: shape",
        "x: operand #0 constrained to: shape",
        "r: operand #0 constrained to: shape",
        "r: operand #1 constrained to: value",
    ]


def test_an_unknown_constraint_name_or_a_wrong_count_is_an_error():
    with pytest.raises(ArgumentError, match="unknown constraint 'size'"):
        result_constraints(chain(), ["size"])
    with pytest.raises(ArgumentError, match="1 results, not 2"):
        result_constraints(chain(), ["rank", "rank"])


def test_a_mistaken_policy_is_named():
    with pytest.raises(ArgumentError, match="must be an instance of Policy"):
        PolicySet([Weakens])
    with pytest.raises(ArgumentError, match=r"Answers\.match returned True for y"):
        propagate(chain(), Answers(lambda op: True))
    with pytest.raises(ArgumentError, match="not an operand of y"):
        propagate(chain(), Answers(lambda op: {op: VALUE}))
