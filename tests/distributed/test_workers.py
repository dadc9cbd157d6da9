"""Functions travel to other processes, and compile once in each."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.runtime.cache import copies
from graphc.runtime.native import compiler
from tests.distributed.launching import ROOT


def output_of(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GRAPHC_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("engine", ["dask", "joblib"])
def test_each_worker_compiles_once(engine):
    counts = json.loads(output_of(Path(__file__).with_name("workers.py"), engine))
    assert counts and set(counts) == {1}


@pytest.mark.slow
def test_each_worker_compiles_a_numba_kernel_once():
    program = """
import os, joblib, numba, numpy as np, graphc, graphc.tensor as T
from numba.core import event

@graphc.elementwise
def half(a):
    return a / 2

@graphc.as_op([T.dvector], [T.dvector])
@numba.njit
def total(values):
    return np.cumsum(values)

def task(pickled):
    with event.install_recorder("numba:compile") as recorder:
        assert cloudpickle.loads(pickled)([2, 4]).tolist() == [1, 3]
    return os.getpid(), bool(recorder.buffer)

import cloudpickle
x = T.dvector()
pickled = cloudpickle.dumps(graphc.function([x], total(half(x))))
results = joblib.Parallel(n_jobs=2)(joblib.delayed(task)(pickled) for _ in range(8))
assert sum(compiled for _, compiled in results) == len({worker for worker, _ in results}), results
"""
    output_of("-c", program)


@pytest.fixture
def compiling():
    with (
        patch.dict(copies._kept, clear=True),
        patch.object(compiler, "compile_graph", side_effect=compiler.compile_graph) as mock,
    ):
        yield mock


def test_copies_choose_variants_as_one_function_does(compiling):
    x = T.dvector("x")
    pickled = pickle.dumps(graphc.function([x], x[2] + x.sum()))
    for n in range(3, 9):
        assert pickle.loads(pickled)(np.arange(n)) == 2 + sum(range(n))
    with pytest.raises(IndexError, match=r"x\[2\] \+ x.sum"):
        pickle.loads(pickled)([1, 2])
    assert compiling.call_count == 2


def test_other_constants_and_other_shapes_of_state_get_their_own_code(compiling):
    for number, length in [(2, 3), (5, 3), (5, 4), (2, 3)]:
        f = graphc.function([], number * graphc.shared(np.ones(length)).sum())
        assert pickle.loads(pickle.dumps(f))() == number * length
    assert [call.args[1] for call in compiling.call_args_list] == [[[3]], [[3]], [[4]]]


@pytest.mark.parametrize(("limit", "value", "kept"), [("_MOST_FUNCTIONS", 2, 2), ("_MOST_BYTES", 0, 0)])
def test_the_code_that_is_kept_is_bounded(limit, value, kept, compiling, monkeypatch):
    monkeypatch.setattr(copies, limit, value)
    x = T.dscalar()
    for number in range(3):
        assert pickle.loads(pickle.dumps(graphc.function([x], x + number)))(1.0) == 1 + number
    assert len(copies._kept) == kept
