import re
from pathlib import Path

import numpy as np
import pytest

from slicewise.hlo import limits
from slicewise.hlo.custom_calls import require_supported
from slicewise.hlo.errors import LimitError, ParseError, ShapeError, UnsupportedError
from slicewise.hlo.ir import DimLabels, WindowDim
from slicewise.hlo.parser import StableHloText, parse, read_module_text

TEXTS = {file.stem: file.read_text() for file in Path(__file__).with_name("texts").glob("*.hlo")}


def main(*lines):
    return "main {\n  " + "\n  ".join(lines) + "\n}\n"


def outside_strings(pattern, replacement):
    def respell(text):
        return re.sub(rf'("(?:[^"\\]|\\.)*")|{pattern}', lambda m: m[1] or replacement, text)

    return respell


RESPELLINGS = {
    "crlf": outside_strings("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": outside_strings(" ", "\t"),
    "one line": outside_strings("\n", " "),
    "blank lines": outside_strings("\n", "\n\n \n"),
    "line comments": outside_strings("\n", ' // a "quote and a } /*\n'),
    "block comments": outside_strings(",", ",/*index=5 // */"),
    "broken lines": outside_strings(", ", "\n ,\n  "),
    "spaced signs": outside_strings("=", " = "),
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("respelling", RESPELLINGS)
def test_spacing_and_comments_do_not_change_the_module(respelling):
    for text in TEXTS.values():
        assert str(parse(RESPELLINGS[respelling](text))) == str(parse(text))


@pytest.mark.parametrize("name", sorted(TEXTS))
def test_printed_text_parses_back_to_the_same_instructions(name):
    first = parse(TEXTS[name])
    second = parse(str(first))
    for old, new in zip(first.instructions(), second.instructions(), strict=True):
        assert (old.name, old.opcode, old.type) == (new.name, new.opcode, new.type)
        assert repr((old.operands, old.attrs)) == repr((new.operands, new.attrs))
        assert old.metadata == new.metadata
    assert first.input_output_alias == second.input_output_alias
    assert first.buffer_donors == second.buffer_donors


def test_a_file_cut_short_anywhere_is_a_parse_error():
    text = TEXTS["state"].rstrip()
    for length in range(len(text)):
        with pytest.raises(ParseError, match=r"cut\.hlo:\d+:\d+: "):
            parse(text[:length], "cut.hlo")


def test_attributes_arrive_in_their_structured_forms():
    linear, control = parse(TEXTS["linear"]), parse(TEXTS["control"])
    assert linear["filtered"].attrs["window"] == (WindowDim(3, 2, 1, -1, 2, 1, True),)
    assert linear["filtered"].attrs["dim_labels"] == DimLabels((0, 2, 1), (0, 1, 2), (2, 0, 1))
    assert linear["lapack"].attrs["backend_config"] == {"uplo": 76}
    assert control.input_output_alias == {(0,): (0, (1,))}
    assert control["pair"].opcode == "tuple"
    assert control["pair"].operands[0].attrs["literal"] == 7
    movement = parse(TEXTS["movement"])
    assert movement["padded"].attrs["padding"] == ((-1, 1, 0), (0, 1, 2))
    assert movement["cast"].attrs == {"operand_layout": (0, 1), "result_layout": (1, 0)}


def test_the_decorations_of_a_dump_are_optional():
    dump = """HloModule main, is_scheduled=true, entry_computation_layout={(f32[2]{0})->f32[2]{0}}
    ENTRY %main (p: f32[2]) -> f32[2]{0} {
      %parameter = f32[2]{0:T(128)S(1)} parameter(0), sharding={devices=[2]<=[2]}
      ROOT %add = f32[2]{0} add(f32[2]{0} %parameter, f32[2] parameter),
        control-predecessors={%parameter}, backend_config={"a":{"b":[{"c":"}"}]}}
    }, execution_thread="main"
    """
    plain = main("parameter = f32[2] parameter(0)", "add = add(parameter, parameter)")
    assert str(parse(dump)) == str(parse(plain))


def test_names_may_equal_keywords_and_types():
    module = parse(main("ROOT = f32[] parameter(0)", "f32 = negate(ROOT)", "ROOT ref = abs(f32)"))
    assert [each.name for each in parse(str(module)).instructions()] == ["ROOT", "f32", "ref"]


@pytest.mark.parametrize("spelling", ["type=TOTALORDER", "order=TOTAL"])
def test_both_spellings_of_a_total_order_are_read(spelling):
    text = main("x = f32[] parameter(0)", f"c = pred[] compare(x, x), direction=LT, {spelling}")
    assert parse(text)["c"].attrs == {"direction": "LT", "total_order": True}


def test_definitions_and_computations_may_follow_their_uses():
    callee = "twice {\n a = f32[] parameter(0)\n b = f32[] add(a, a)\n}\n"
    lines = ["x = f32[] parameter(0)", "y = f32[] negate(x)", "ROOT z = call(y), to_apply=twice"]
    assert str(parse(main(*lines[::-1]) + callee)) == str(parse(callee + main(*lines)))


def test_a_long_chain_written_backwards_needs_no_recursion():
    lines = [f"x{k + 1} = f32[] negate(x{k})" for k in reversed(range(3000))]
    module = parse(main("ROOT " + lines[0], *lines[1:], "x0 = f32[] parameter(0)"))
    assert module.entry.instructions[-1].name == "x3000"


def test_reordering_definitions_keeps_effects_in_their_written_order():
    lines = ["ROOT out = f32[] negate(y)", "w = write-ref(r, x)", "y = read-ref(r)"]
    module = parse(main(*lines, "r = ref<f32[]> parameter(0)", "x = f32[] parameter(1)"))
    order = [each.name for each in module.instructions()]
    assert order.index("w") < order.index("y")


def test_a_computation_may_be_written_where_it_is_used():
    inline = "y = f32[3] map(x), to_apply={ a = f32[] parameter(0) b = f32[] negate(a) }"
    module = parse(main("x = f32[3] parameter(0)", inline))
    assert module["y"].attrs["to_apply"].root.opcode == "negate"


def test_stack_frames_become_a_file_and_a_line():
    tables = """HloModule m
    FileNames 1 "a.py" 2 "b.py"
    FunctionNames 1 "f"
    FileLocations 1 {file_name_id=1 line=4} 2 {file_name_id=2 function_name_id=1 line=9}
    StackFrames 1 {file_location_id=2 parent_frame_id=1}
    """
    module = parse(tables + main('x = f32[] parameter(0), metadata={op_name="x" stack_frame_id=1}'))
    assert module["x"].metadata == {"op_name": "x", "source_file": "b.py", "source_line": 9}


@pytest.mark.parametrize("no_parent", [0, 1])
def test_the_frames_above_an_op_become_its_callers(no_parent):
    tables = f"""FileNames 1 "a.py" 2 "b.py"
    FileLocations 1 {{file_name_id=1 line=3}} 2 {{file_name_id=2 line=9}}
    StackFrames 1 {{file_location_id=1 parent_frame_id={no_parent}}}
    2 {{file_location_id=2 parent_frame_id={no_parent + 1}}}
    3 {{file_location_id=2 parent_frame_id={no_parent + 3}}}
    """
    ops = "x = f32[] parameter(0), metadata={stack_frame_id=2}\n"
    module = parse(tables + main(ops + "y = f32[] negate(x), metadata={stack_frame_id=3}"))
    assert module["x"].metadata == {"source_file": "b.py", "source_line": 9, "callers": "a.py:3"}
    assert module["y"].metadata == {"source_file": "b.py", "source_line": 9}  # Its own parent.


def test_any_string_survives_printing():
    module = parse(main('p = print(), message="m"'))
    awkward = 'é "\\ \n\t\0 7 /* // }, \U0001f600'
    module["p"].attrs["message"] = module["p"].metadata["op_name"] = awkward
    reread = parse(str(module))["p"]
    assert reread.attrs["message"] == reread.metadata["op_name"] == awkward


def test_repeated_and_unspellable_names_are_made_distinct_in_print():
    module = parse(main("a = f32[] parameter(0)", "b = negate(a)", "c = add(a, b)"))
    for each, name in zip(module.instructions(), ["x y", "x y", "x_y.1"], strict=True):
        each.name = name
    first, second = parse(str(module)).entry.root.operands
    assert (first.opcode, second.opcode) == ("parameter", "negate")


X = "x = f32[2] parameter(0)"


@pytest.mark.parametrize(
    ("text", "kind", "place", "words"),
    [
        (main(X, "y = f32[2] add(x, nope)"), ParseError, "3:21", "nope is undefined"),
        (main(X, "y = call(x), to_apply=nope"), ParseError, "3:25", "nope is undefined"),
        (main(X, "y = f32[2] call(x), to_apply=main"), ParseError, "1:1", "recursive"),
        (main("a = f32[] negate(b)", "b = f32[] negate(a)"), ParseError, "2:3", "on itself"),
        (main(X, X), ParseError, "3:3", "defined twice"),
        (main(X) * 2, ParseError, "4:1", "defined twice"),
        (main("ROOT " + X, "ROOT y = abs(x)"), ParseError, "3:8", "more than one ROOT"),
        (main(X, "y = f32[3] negate(x)"), ShapeError, "3:3", "declared as f32[3]"),
        (main(X, "y = negate(f32[3] x)"), ShapeError, "3:3", "must be f32[3]"),
        (main(X, "y = reverse(x), dimensons={0}"), ParseError, "3:19", "no attribute dimensons"),
        (main(X, "y = reverse(x), dimensions={a}"), ParseError, "3:30", "integer"),
        (main("x = f32[] parameter(1)"), ShapeError, "2:3", "no parameter 0"),
        (main("x = float[] parameter(0)"), ParseError, "2:7", "no element type float"),
        (main("c = s32[3] constant({1, 2})"), ShapeError, "2:23", "wrong length"),
        (main("c = f32[99] constant({...})"), ParseError, "2:24", "elided"),
        (main("x = f32[4294967296,4294967296] parameter(0)"), LimitError, "2:7", "overflows"),
        (main(f"x = f32[{'9' * 5000}] parameter(0)"), LimitError, "2:7", "overflows"),
        (main(f"x = f32[{'1,' * 32}1] parameter(0)"), LimitError, "2:7", "limit on rank"),
        (main(f"x = {'(' * 5000} parameter(0)"), LimitError, "2:72", "limit on nesting"),
        (main("x = f32[<=4] parameter(0)"), UnsupportedError, "2:7", "dynamic dimensions"),
        (main(X, "y = all-gather(x)"), UnsupportedError, "3:7", "op all-gather"),
        ("HloModule m, buffer_donor={(1, {})}\n" + main(X), ShapeError, "1:14", "no parameter 1"),
        ("", ParseError, "1:1", "the text ends"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_an_error_names_its_cause_and_place_briefly(text, kind, place, words):
    with pytest.raises(kind) as raised:
        parse(text, "m.hlo")
    headline, shown, caret = str(raised.value).split("\n")
    assert headline.startswith(f"m.hlo:{place}: ")
    assert words in headline
    assert len(shown) <= 200
    assert caret.strip() == "^"


def test_all_that_is_unsupported_is_named_at_once():
    text = main(
        "x = f8e4m3fn[2] parameter(0)",
        "n = s4[2] constant({1, 2})",
        'c = f32[] custom-call(), custom_call_target="system"',
        "y = f32[2] all-reduce(x), replica_groups=[1,2]<=[2], to_apply=sum",
        "z = (f32[], token[]) infeed(y)",
    )
    with pytest.raises(UnsupportedError) as raised:
        parse(text)
    headline = str(raised.value).split("\n")[0]
    assert all(word in headline for word in ("f8e4m3fn", "s4", "system", "all-reduce", "infeed"))


def test_unknown_custom_calls_parse_but_are_refused_together_before_running():
    calls = [
        f'{name} = f32[] custom-call(), custom_call_target="{name}"' for name in ("puts", "exit")
    ]
    with pytest.raises(UnsupportedError, match=r"puts.*exit"):
        require_supported(parse(main(*calls)))


def call_chain(depth, calls):
    blocks = ["f0 { x = f32[] parameter(0) }"]
    for level in range(depth):
        body = " ".join(f"y{k} = f32[] call(x), to_apply=f{level}" for k in range(calls))
        blocks.append(f"f{level + 1} {{ x = f32[] parameter(0) {body} }}")
    return "\n".join(blocks)


def test_calls_nest_up_to_the_limit_and_no_further():
    assert len(parse(call_chain(limits.MAX_NESTING, 1)).computations) == limits.MAX_NESTING + 1
    with pytest.raises(LimitError, match="nesting"):
        parse(call_chain(2000, 1))


def test_a_program_that_doubles_at_each_step_is_refused():
    with pytest.raises(LimitError, match="inlined"):
        parse(call_chain(60, 2))
    doubling = [f"t{k + 1} = tuple(t{k}, t{k})" for k in range(60)]
    with pytest.raises(LimitError, match="tuple is too large"):
        parse(main("t0 = f32[] parameter(0)", *doubling))


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10)
    (tmp_path / "big.hlo").write_text(main(X))
    with pytest.raises(LimitError, match=r"big\.hlo.*limit on file size"):
        read_module_text(tmp_path / "big.hlo")


def test_a_binary_proto_is_recognised(tmp_path):
    (tmp_path / "module.pb").write_bytes(b"\x0a\x05jit_f\x12\x06main.3\x1a\xc8\x01")
    with pytest.raises(UnsupportedError, match=r"binary proto.*as_text"):
        read_module_text(tmp_path / "module.pb")


@pytest.mark.parametrize(
    "start",
    [
        "module @jit_f attributes {",
        '#loc = loc("x")',
        "// c\nfunc.func @main(",
        "module {\n func.func @f(",
    ],
)
def test_stablehlo_is_told_apart_from_hlo(start):
    with pytest.raises(StableHloText):
        parse(start)


def test_instructions_with_one_spelling_share_nothing_mutable():
    line = '= f32[2] reverse(x), dimensions={0}, metadata={op_name="r"}'
    module = parse(main(X, f"a {line}", f"b {line}", "c = f32[] constant(1)"))
    module["a"].attrs["device"] = module["a"].metadata["op_name"] = "changed"
    assert (module["b"].attrs, module["b"].metadata) == ({"dimensions": (0,)}, {"op_name": "r"})
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(module["c"].attrs["literal"], 2)
