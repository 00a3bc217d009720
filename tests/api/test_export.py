import ctypes
import platform
import shutil
import subprocess

import numpy as np
import pytest
from support.exported import run_exported
from support.installed import needs_cc

from slicewise.exporting import export
from slicewise.hlo.errors import ArgumentError, Error, UnsupportedError
from slicewise.hlo.parser import parse

# A constant that is too large for the IR, a product that would go to BLAS, and a reference.
MODEL = f"""
main {{
  x = f32[200,200] parameter(0)
  count = ref<s64[]> parameter(1)
  weights = f32[40000] constant({{{", ".join(str(n % 7) for n in range(40000))}}})
  square = f32[200,200] reshape(weights)
  product = f32[200,200] dot(x, square), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  twice = f32[200,200] dot(product, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  old = s64[] read-ref(count)
  new = s64[] add(old, old)
  w = () write-ref(count, new)
  ROOT both = (f32[200,200], s64[]) tuple(twice, old)
}}
"""
MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

static float x[200][200], y[200][200];

int main(void) {
    int64_t count = 21, old;
    void *arena = aligned_alloc(MODEL_ARENA_ALIGNMENT, MODEL_ARENA_BYTES);
    for (int i = 0; i < 200; i++) x[i][i] = 2;
    int status = model_run(*x, &count, *y, &old, arena);
    printf("%d %d %d %g %g\n", status, (int)count, (int)old, y[0][3], y[199][199]);
    free(arena);
}
"""
ADD = "main { x = f32[4096] parameter(0)\nROOT y = f32[4096] add(x, x) }"


def build(folder, source, *inputs):
    (folder / "main.c").write_text(source)
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["cc", *flags, "main.c", *inputs, "-lm", "-o", "main"], cwd=folder, check=True)
    return subprocess.check_output([folder / "main"], text=True, env={})


@needs_cc
@pytest.mark.parametrize("file", ["model", "model.o"])
def test_a_c_program_gets_the_right_results(tmp_path, file):
    binary, header = export(MODEL, tmp_path / file)
    assert build(tmp_path, MAIN, binary) == f"0 42 21 12 {4 * (39999 % 7)}\n"
    assert "must overlap nothing else" in header.read_text()


@needs_cc
def test_two_objects_link_into_one_program_whatever_their_names_hold(tmp_path):
    module = parse("""
    main {
      x = s32[] parameter(0)
      v = ref<s32[]> variable(), name="*/ #error ??/"
      old = s32[] read-ref(v)
      ROOT sum = s32[] add(old, x)
      w = () write-ref(v, sum)
    }
    """)
    module["x"].name = "int*/.\n"
    binaries = [export(module, tmp_path / name).binary for name in ("2 fast.o", "exp.o")]
    source = """#include <stdio.h>
    #include "2 fast.h"
    #include "exp.h"
    static _Alignas(64) char arena[EXP_ARENA_BYTES];
    int main(void) {
        int32_t x = 5, total = 0, sum;
        program2_fast_run(&x, &total, &sum, arena);
        exp_run(&x, &total, &sum, arena);
        printf("%d %d", (int)total, (int)sum);
    }"""
    assert build(tmp_path, source, *binaries) == "10 10"


@needs_cc
def test_a_donated_argument_holds_the_result(tmp_path):
    text = f"HloModule m, input_output_alias={{ {{}}: (0, {{}}) }}\nENTRY {ADD}"
    binary, header = export(text, tmp_path / "lib.so", name="double", donate=True, checked=True)
    assert "float *arg0_x, /* f32[4096], donated: holds result 0" in header.read_text()
    x, arena = np.ones(4096, np.float32), np.zeros(1 << 16, np.uint8)
    pointers = map(ctypes.c_void_p, (x.ctypes.data, -(-arena.ctypes.data // 64) * 64))
    assert ctypes.CDLL(binary).double_run(*pointers) == 0
    assert (x == 2).all()


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("objdump"), reason="reads x86 code"
)
@pytest.mark.parametrize(("cpu", "is_wide"), [("x86-64", False), ("x86-64-v3", True)])
def test_a_named_processor_decides_the_instructions(tmp_path, cpu, is_wide):
    binary, header = export(ADD, tmp_path / "add.o", cpu)
    assert ("%ymm" in subprocess.check_output(["objdump", "-d", binary], text=True)) == is_wide
    assert f"for {cpu} on" in header.read_text()


def test_the_header_names_the_library_routines_that_must_be_linked(tmp_path):
    text = "main { x = f64[200,200] parameter(0)\nROOT y = f64[200,200] cholesky(x), lower=true }"
    header = export(text, tmp_path / "factor.o").header.read_text()
    assert "-llapack" in header and "dpotrf_" in header


@pytest.mark.parametrize(
    ("text", "options", "error", "message"),
    [
        (ADD.replace("}", "show = () print(y) }"), {}, UnsupportedError, "`print`.*in Python"),
        (ADD.replace("4096", "n"), {}, UnsupportedError, "with open shapes"),
        (ADD, {"cpu": "abacus"}, ArgumentError, "no 64-bit processor 'abacus'"),
        (ADD, {"name": "a-b"}, ArgumentError, "must be a C identifier"),
    ],
)
def test_a_refusal_gives_its_reason_and_writes_nothing(tmp_path, text, options, error, message):
    with pytest.raises(error, match=message):
        export(text, tmp_path / "out.o", **options)
    assert list(tmp_path.iterdir()) == []


def test_without_a_c_compiler_an_object_file_is_suggested(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Error, match=r"needs a C compiler.*add\.o"):
        export(ADD, tmp_path / "add")


def test_an_exported_sort_needs_nothing_of_numpy(tmp_path):
    text = """less { a = s32[] parameter(0) b = s32[] parameter(1) ROOT r = compare(a, b), direction=LT }
    ENTRY main { x = s32[500] parameter(0) ROOT y = sort(x), dimensions={0}, to_apply=less }"""
    x = np.random.default_rng(0).integers(0, 99, 500, np.int32)
    np.testing.assert_array_equal(run_exported(text, tmp_path / "model.o", [x]), [np.sort(x)])
