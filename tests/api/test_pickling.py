import multiprocessing
import operator
import os
import pickle
import re
import runpy
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import slicewise
from slicewise import pickling
from slicewise.analysis import Constraint, Policy
from slicewise.compiler import compile
from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.variables import Variables
from slicewise.options import Options

TEXT = "main { x = f32[3] parameter(0)\nROOT y = f32[3] add(x, x) }"
ONES = np.ones(3, np.float32)
# Never regenerate this: it is what earlier releases wrote.
FORMAT_1 = (
    b"cslicewise.pickling\nrestore\np0\n(I1\n(dp1\nVtext\np2\nVmain { x = f32[3] para"
    b"meter(0)\\u000aROOT y = f32[3] add(x, x) }\np3\nsVoptions\np4\n(dp5\nValias\np6"
    b"\nVlocal\np7\nsVchecked\np8\nI01\nsVdonate\np9\nI00\nsVthreads\np10\nI2\nsVpolicies\n"
    b"p11\n(tsVfilter\np12\nNssVvariables\np13\nNsVexternals\np14\nNstp15\nRp16\n."
)


def test_format_1_is_still_read():
    exe = pickle.loads(FORMAT_1)
    assert exe(ONES).tolist() == [2, 2, 2]
    assert exe.options == Options(alias="local", checked=True, threads=2)


def test_what_is_written_is_format_1():
    exe = compile(TEXT, alias="local", checked=True, threads=2)
    assert pickle.dumps(exe, protocol=0) == FORMAT_1


def stored(name):
    """Never regenerate these files either."""
    return pickle.loads((Path(__file__).parent / "pickles" / f"{name}.pickle").read_bytes())


def test_stored_executables_keep_their_shapes_options_externals_and_shared_store():
    accumulate, peek, store, constraint = stored("format_1_executables")
    assert accumulate.variables is peek.variables is store and constraint is Constraint.VALUE
    assert accumulate.options.donate and type(accumulate.options.policies[0]) is Policy
    assert peek().tolist() == [1.5, -2]
    x, counts = np.float32([1, 2, 3]), np.zeros(4, np.int32)
    assert accumulate(x, counts).tolist() == [-2, -4, -6]
    assert (x.tolist(), counts.tolist(), peek().tolist()) == ([-2, -4, -6], [0, 0, 3, 0], [3, -4])


def test_a_stored_module_is_read():
    assert slicewise.interpret(stored("format_1_module"), ONES).tolist() == [2, 2, 2]


def test_a_stored_jit_function_keeps_its_keywords():
    pytest.importorskip("jax")
    power = stored("format_1_jit")
    assert type(power(2 * ONES, 3)) is np.ndarray and power(2 * ONES, 3).tolist() == [8, 8, 8]
    assert power.executable(ONES, 3).options == Options(alias="local", threads=1)
    assert len(power.executable(ONES, 3).module.entry.parameters) == 1


def test_a_pickle_names_no_internal_module():
    pytest.importorskip("jax")
    store = Variables()
    store["v"] = ONES
    objects = compile(TEXT, variables=store), slicewise.parse(TEXT), slicewise.jit(operator.neg)
    assert set(re.findall(rb"slicewise[\w.]*", pickle.dumps(objects, 0))) == {b"slicewise.pickling"}


def test_stablehlo_is_stored_as_hlo_and_jax_callbacks_are_refused():
    jax = pytest.importorskip("jax")
    data = pickle.dumps(compile(jax.jit(operator.neg).lower(ONES).as_text()))
    assert b"stablehlo" not in data and pickle.loads(data)(ONES).tolist() == [-1, -1, -1]
    with pytest.raises(UnsupportedError, match="pickle the jit function"):
        pickle.dumps(slicewise.jit(lambda x: jax.debug.print("{}", x)).executable(ONES))


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "FORMAT_VERSION", 99)
        data = pickle.dumps(compile(TEXT))
    with pytest.raises(UnsupportedError, match=r"format 99.*upgrade slicewise"):
        pickle.loads(data)


def test_an_executable_with_open_shapes_pickles():
    exe = pickle.loads(pickle.dumps(compile(TEXT.replace("[3]", "[n]"), alias="none")))
    assert exe(ONES[:2]).tolist() == [2, 2]
    assert exe.options.alias == "none"


def test_externals_and_a_copy_of_a_private_store_travel_along():
    text = """
    main {
      v = ref<f32[3]> variable(), name="v"
      old = f32[3] read-ref(v)
      ROOT new = f32[3] external(old), target="f"
      w = () write-ref(v, new)
    }
    """
    store = Variables()
    store["v"] = 2 * ONES
    copy = pickle.loads(pickle.dumps(compile(text, variables=store, externals={"f": np.square})))
    assert [copy()[0], copy()[0], store["v"][0]] == [4, 16, 2]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_runs_an_executable(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(compile(TEXT), ONES).result(120).tolist() == [2, 2, 2]


def test_a_dask_sweep_gets_every_result_though_a_worker_is_killed():
    distributed = pytest.importorskip("distributed")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "dask_sweep.py"))
    exe = compile(example["LYAPUNOV"], threads=1)
    batches = np.linspace(3.0, 4.0, 16 * 64).reshape(16, 64)
    with example["local_cluster"]() as cluster, distributed.Client(cluster) as client:
        early = example["sweep"](client, exe, batches[:8])
        distributed.wait(early, timeout=120)
        holder = client.who_has(early)[early[0].key][0]
        victim = client.run(os.getpid)[holder]
        late = client.map(exe, list(batches[8:]))
        os.kill(victim, signal.SIGKILL)  # It holds results that have not been fetched.
        results = client.gather(early + late)
        assert holder not in client.scheduler_info()["workers"]
    np.testing.assert_array_equal(results, [exe(batch) for batch in batches])
