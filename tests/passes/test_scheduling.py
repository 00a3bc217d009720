from slicewise.passes.scheduling import list_schedule


def order(needs, priorities=None, wishes=None):
    return "".join(list_schedule(needs, lambda node: (priorities or {}).get(node, 0), wishes))


def test_needs_come_first_then_priorities_then_the_given_order():
    assert order({"a": "c", "b": "", "c": "", "d": ""}) == "bcad"
    assert order({"a": "c", "b": "", "c": "", "d": ""}, {"a": -2, "d": -1, "b": 1}) == "dcab"


def test_a_wish_is_given_up_only_when_nothing_else_can_run():
    assert order({"a": "", "b": "", "c": ""}, wishes={"a": "c"}) == "bca"
    assert order({"a": "", "b": "a", "c": ""}, wishes={"a": "b"}) == "cab"
