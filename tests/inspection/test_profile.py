"""`profile=True`, and the log of compilations."""

import io
import logging
import pickle
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphc
import graphc.tensor as T
from graphc.runtime.native import runner

x = T.dmatrix("x")


@graphc.as_op([T.dmatrix], [T.dmatrix])
def nap(values):
    time.sleep(0.02)
    return values


def by_ops(profile):
    return {", ".join(kernel.lines.values()): kernel for kernel in profile.kernels}


def test_time_and_memory_go_to_the_kernel_and_the_line_that_took_them():
    rested = nap(T.exp(x))
    f = graphc.function([x], (rested * rested).sum(1), profile=True, name="f")
    for _ in range(3):
        f(np.zeros((100, 64)))
    profile, kernels = f.profile, by_ops(f.profile)
    assert kernels.keys() == {"exp", "nap", "mul, sum"} and {k.runs for k in kernels.values()} == {
        profile.calls
    } == {3}
    assert 0.06 <= kernels["nap"].seconds < sum(k.seconds for k in kernels.values()) < profile.seconds
    assert [(k.bytes_written, k.bytes_held) for k in map(kernels.get, ["exp", "nap", "mul, sum"])] == [
        (51200, 51200), (51200, 102400), (800, 52000),
    ]  # fmt: skip
    assert f"kernel {kernels['nap'].numbers[0]}: Python" in graphc.debugprint(f, file="str")
    assert {
        "assemble",
        "stabilise",
        "specialise",
        "sparsify_loops",
        "fuse",
        "schedule",
        "emit",
        "LLVM",
    } <= profile.passes.keys()
    profile.summary(report := io.StringIO())
    assert "Profile of 'f'\n3 calls" in report.getvalue() and "rested = nap(T.exp(x))" in report.getvalue()
    profile.reset()
    assert (profile.calls, profile.kernels) == (0, [])


def test_what_comes_before_the_passes_counts_as_compiling(monkeypatch):
    clock = [0.0]

    def slowly(*arguments, patched=runner.patched):
        clock[0] += 7
        return patched(*arguments)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(runner, "patched", slowly)
    f = graphc.function([x], x.sum(), profile=True)
    f(np.ones((2, 2)))
    assert (f.profile.calls, f.profile.seconds, sum(f.profile.passes.values())) == (1, 0, 7)


def test_the_summary_says_that_numba_called():
    numba = pytest.importorskip("numba")
    f = graphc.function([x], T.exp(x), profile=True)
    numba.njit(lambda f, value: (f(value), f(value)))(f, np.ones((2, 2)))
    assert [kernel.runs for kernel in f.profile.kernels] == [2]
    assert "\n0 calls from Python\nCalls from Numba are not counted" in repr(f.profile)


def test_the_program_is_the_real_one():
    w, value = graphc.shared(np.eye(30) / 2), np.random.default_rng(0).normal(size=(500, 30))
    gradient = graphc.grad(T.nnet.softmax(T.tanh(x @ w))[:, 0].sum(), w)
    plain, profiled = (graphc.function([x], gradient, profile=flag) for flag in (False, True))
    assert_array_equal(profiled(value), plain(value))
    assert len(profiled.profile.kernels) == graphc.debugprint(plain, file="str").count("\nkernel ")
    assert plain.profile is None and type(plain).__name__ == "Function"


def test_loops_branches_and_variants():
    def step(row, h):
        return T.tanh(h + row)

    last = graphc.reduce(step, x, x[0], name="rnn")[0]
    f = graphc.function([x], graphc.ifelse(x[0, 0] > 0, T.sort(last), last), profile=True)
    f(np.zeros((9, 2)))
    assert [k.runs for k in f.profile.kernels if k.kind == "all of the loop 'rnn'"] == [1]
    assert "routine" not in {k.kind for k in f.profile.kernels}
    f.profile.reset()
    f(np.ones((9, 20000)))
    kernel = by_ops(f.profile)["add, tanh"]
    assert (kernel.runs, kernel.bytes_written, kernel.variant) == (9, 160000, "x[9, n0]")
    assert "routine" in {k.kind for k in f.profile.kernels}


def test_on_a_gpu(gpu):
    last = graphc.reduce(lambda row, h: T.tanh(T.sort(h) + row), x, x[0])[0]
    f = graphc.function([x], last, profile=True)
    assert f(np.zeros((5, 40))).tolist() == [0] * 40
    kernel = by_ops(f.profile)["add, tanh"]
    assert (kernel.runs, kernel.bytes_written) == (5, 320) and kernel.seconds > 0


def test_the_argument():
    f = graphc.function(
        [x, T.dscalar()], x, "reference", None, None, False, False, None, True, None, "mine", "ignore"
    )
    g = graphc.function([x], -x, "reference", profile=f.profile)
    f([[1]], 0), g([[1]])
    assert repr(g.profile).startswith("Profile of mine\n2 calls")
    assert pickle.loads(pickle.dumps(g)).profile is g.copy().profile is None
    with pytest.raises(TypeError, match="`profile` is True, a title"):
        graphc.function([x], x, profile=[1])


def test_the_log_says_why(caplog, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("GRAPHC_CACHE_MB")
    a, b = T.dvector("a"), T.dvector()
    f, g = (graphc.function([a, b], a.sum() + b.sum(), name=name) for name in "fg")
    with caplog.at_level(logging.INFO, "graphc"):
        for lengths in [(2, 2), (2, 2), (3, 3), (4, 4), (4, 5), (1, 5)]:
            f(*map(np.ones, lengths))
        g([1, 2], [3, 4])
    assert caplog.messages[::2] == [
        "Compiling 'f' for a[2], input 1[2]: this is its first call",
        "Recompiling 'f' for a[n0], input 1[n0]: axis 0 of a changed from 2 to 3; "
        "axis 0 of input 1 changed from 2 to 3",
        "Recompiling 'f' for a[n0], input 1[n1]: axis 0 of input 1 is 5 and axis 0 of a is 4, "
        "but they have always been equal",
        "Recompiling 'f' for a[1], input 1[n0]: axis 0 of a is 1, which is always compiled in",
        "Compiling 'g' for a[2], input 1[2]: this is its first call",
    ]
    assert [m.split(" in ")[0] for m in caplog.messages[1::2]] == ["Compiled 'f'"] * 4 + [
        "Loaded 'g' from the cache"
    ]


def test_nothing_is_imported_for_it_unasked():
    program = "import sys, graphc; x = graphc.tensor.dvector(); graphc.function([x], -x); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not [name for name in loaded if name.endswith(("profiling", "nan_guard", "inspection"))]


def test_a_summary_has_no_long_line_for_many_weights():
    x, weights = T.dmatrix("x"), [graphc.shared(np.eye(2), f"weights of layer {i}") for i in range(60)]
    f = graphc.function([x], sum((x * w).sum() for w in weights), profile=True)
    f(np.ones((2, 2))), f(np.ones((1, 2)))
    assert "Variant 2" in str(f.profile)
    assert max(len(line) for line in str(f.profile).splitlines() if __file__ not in line) <= 120
