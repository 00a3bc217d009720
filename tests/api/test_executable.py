import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slicewise
from slicewise.analysis import Policy, PolicySet
from slicewise.compiler import compile
from slicewise.extras import require
from slicewise.hlo.errors import ArgumentError, Error
from slicewise.hlo.parser import parse

TEXT = """
main {
  x = f32[2] parameter(0)
  c = f32[2] constant({10, 20})
  ROOT y = f32[2] add(x, c)
}
"""
ONES = np.ones(2, np.float32)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"alias": "all"}, "alias must be 'exact', 'local' or 'none', not 'all'"),
        ({"checked": "no"}, "checked must be True or False"),
        ({"donate": (0,)}, "donate must be True or False"),
        ({"threads": 0}, "threads must be None or from 1"),
        ({"threads": 1.5}, "threads must be"),
        ({"threads": True}, "threads must be"),
        ({"policies": 3}, "policies must be an instance of Policy, not 3"),
        ({"filter": "add"}, "filter must be None or a function"),
        ({"variables": {}}, "variables must be a Variables"),
        ({"externals": {"f": 1}}, "externals must be a mapping"),
    ],
)
def test_a_bad_option_is_named(option, message):
    with pytest.raises(ArgumentError, match=re.escape(message)):
        compile(TEXT, **option)


def test_something_that_is_not_a_program_is_refused():
    with pytest.raises(ArgumentError, match="HLO text or a Module, not a bytes"):
        compile(TEXT.encode())


def test_every_stage_of_the_code_can_be_read():
    exe = compile(TEXT)
    assert "define" in exe.llvm_ir and "slicewise_main" in exe.llvm_ir
    assert "target datalayout" in exe.optimized_ir
    assert "slicewise_main:" in exe.assembly
    assert repr(exe) == "<executable (f32[2]) -> f32[2]>"


def test_later_edits_of_a_module_do_not_reach_its_executable():
    module = parse(TEXT)
    module["c"].attrs["literal"] = literal = np.array([10, 20], np.float32)
    text, exe = str(module), compile(module)
    module["y"].opcode, literal[0] = "multiply", 7
    assert exe(ONES).tolist() == [11, 21]
    assert str(exe.module) == text


def test_threads_can_compile_at_once():
    def first_result(number):
        return compile(TEXT.replace("10", str(number)))(ONES)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(first_result, range(8))) == list(range(1, 9))


def test_a_missing_extra_says_what_to_install():
    with pytest.raises(ImportError, match=r"pip install 'slicewise\[fancy\]'") as caught:
        require("a_package_that_is_not_installed", "fancy")
    assert isinstance(caught.value, Error)


def test_editing_the_module_of_an_open_executable_does_not_change_it():
    exe = slicewise.compile("main { x = f32[n] parameter(0)\n ROOT y = add(x, x) }")
    exe.module["y"].opcode = "multiply"
    assert exe(np.float32([3])).tolist() == [6]


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: [one], lambda one: PolicySet([one])])
def test_policies_may_be_one_a_list_or_a_set(wrap):
    policy = Policy()
    exe = slicewise.compile("main { ROOT x = f32[] parameter(0) }", policies=wrap(policy))
    assert exe.options.policies == (policy,)
