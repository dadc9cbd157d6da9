"""`debugprint` of a function, and `generated_code`."""

import re

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.codegen.llvm.target import host
from graphc.runtime.native import compiler


def listing(f, **options):
    return graphc.debugprint(f, file="str", **options)


def kernels(f, **options):
    return re.split(r"^[| ]*kernel \d+: ", listing(f, **options), flags=re.MULTILINE)[1:]


def layer(**options):
    x, w = T.dmatrix("x"), graphc.shared(np.ones((300, 200)), "w")
    product = x @ w
    hidden = T.tanh(product + 1)
    cost = (hidden * hidden).sum()
    return graphc.function([x], cost, updates={w: w - graphc.grad(cost, w)}, name="step", **options)


def test_kernels_come_in_order_with_their_shapes_threads_vectors_and_lines():
    forward, fused, backward, update = kernels(layer(), shapes=[(1000, 300)])
    assert forward.startswith("matrix product") and "[1000, 300] @ [300, 200]" in forward
    assert "reads  x: float64[1000, 300], w: float64[300, 200]" in forward and "product = x @ w\n" in forward
    assert re.search(
        rf"on the threads, in \d+ chunks:\n(.*\n)?.* of {host().vector_bytes // 8} at a time", fused
    )
    lines = dict(
        re.findall(rf"^  (?:(?:in the gradient of )?{re.escape(__file__)}:\d+: (.*))\n +(.*)", fused, re.M)[
            :2
        ]
    )
    assert lines == {
        "hidden = T.tanh(product + 1)": "add, tanh",
        "cost = (hidden * hidden).sum()": "mul, sum",
    }
    assert re.search(r"in the gradient of .*hidden = T.tanh", fused) and "output 0: float64" in fused
    assert re.search(r"in the gradient of .*product = x @ w\n +dot", backward)
    assert "writes new w: float64[300, 200]" in update


def test_it_follows_the_latest_variant_and_compiles_nothing_for_the_function():
    x, y = T.dvector("x"), T.dvector("y")
    f = graphc.function([x, y], T.exp(x) + y)
    assert "x: float64[n0]\n  y: float64[n0]" in listing(f) and len(f._runner.variants.kept) == 0
    f(np.ones(3), np.ones(3))
    assert "x: float64[3]" in listing(f)
    f(np.ones(4), np.ones(1))
    assert "the latest of 2 variants:\n  x: float64[n0]\n  y: float64[1]" in listing(f)


def test_before_a_call_lengths_are_what_the_graph_requires():
    assert "x: float64[n0, 300]" in listing(layer())
    x = T.dvector("x")
    assert "x: float64[12]" in listing(graphc.function([x], x.reshape((3, 4)).sum(0)))
    assert "exp" in listing(graphc.function([x], T.exp(x[5000] + x.reshape((-1, 7)))))


def test_a_function_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("GRAPHC_CACHE_MB")
    x = T.dvector("x")
    first = graphc.function([x], T.exp(x))
    first([1, 2])
    monkeypatch.delattr(compiler, "compile_graph")
    second = graphc.function([x], T.exp(x))
    second([1, 2])
    assert "second = graphc" in listing(second) and "first = graphc" not in listing(second)


def test_loops_branches_routines_and_python():
    x, flag = T.dmatrix("x"), T.lscalar("flag")
    flipped = graphc.as_op([T.dvector], [T.dvector])(np.flip)
    last, _ = graphc.reduce(lambda row, h: T.tanh(row * h), x, x[0], name="rnn")
    f = graphc.function([x, flag], graphc.ifelse(flag > 0, flipped(T.sort(last)), last))
    text = listing(f, shapes=[(7, 20), ()])
    assert re.search(r"^the loop 'rnn', 7 steps:\n\| .*graphc.reduce.*\n\| kernel", text, re.M)
    assert re.search(
        r"^if k0:\n\| kernel \d: routine\n(\|.*\n)+\| kernel \d: Python\n(\|.*\n)+\| +flip$", text, re.M
    )


def test_rows_that_are_patched():
    i, table = T.lvector("i"), graphc.shared(np.ones((1000, 50)), "table")
    text = listing(graphc.function([i], updates={table: T.inc_subtensor(table[i], T.exp(table[i]))}))
    assert "rows for new table: float64[n0, 50]" in text


def test_for_a_gpu_without_one():
    forward, *rest = kernels(layer(), shapes=[(1000, 300)], device="cuda")
    (fused,) = [kernel for kernel in rest if "add, tanh" in kernel]
    assert "by cuBLAS" in forward and "product = x @ w" in forward
    assert re.search(r"in \d+ blocks of \d+ threads", fused) and "hidden = T.tanh(product + 1)" in fused
    assert ".entry kernel0(" in graphc.generated_code(layer(), "ptx")


def test_a_function_on_a_gpu(emulator):
    x = T.dvector("x")
    f = graphc.function([x], T.exp(x))
    f([1, 2, 3])
    assert "on a GPU" in listing(f) and "x: float64[3]" in listing(f)
    assert "ptx_kernel" in graphc.generated_code(f)


def test_the_code_is_that_which_runs(monkeypatch):
    sources, compile_in_parts = [], compiler.compile_in_parts
    monkeypatch.setattr(
        compiler, "compile_in_parts", lambda s, *a: sources.append(s) or compile_in_parts(s, *a)
    )
    x = T.dmatrix("x")
    f = graphc.function([x], T.sqrt(x).sum(0))
    for rows in (3, 4):
        f(np.ones((rows, 40)))
        assert graphc.generated_code(f) == sources[-1]
    assert re.search(r"sqrt(pd|\s+v)", graphc.generated_code(f, "assembly"))


def test_a_graph_with_very_many_paths():
    x = y = T.dvector("x")
    for _ in range(60):
        y = T.sin(y) * y
    text = listing(graphc.function([x], y))
    assert sum(int(n or 1) for n in re.findall(r"^ +loop .*sin(?: x(\d+))?", text, re.M)) == 60


@pytest.mark.slow
def test_a_long_chain():
    x = y = T.dvector("x")
    for _ in range(10_000):
        y = T.sin(y) + 1
    f = graphc.function([x], y)
    text = listing(f)
    before, each = map(int, re.findall(r"^\|? +loop .*sin x(\d+)", text, re.M))
    assert before + each * int(re.search(r"written out, (\d+) steps", text)[1]) == 10_000
    assert graphc.draw(f).source.count('label="sin"') == 10_000 and len(graphc.to_networkx(f)) > 40_000


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: listing(f, shapes=[]), ValueError, r"a shape for each input \('x'\)"),
        (lambda f: listing(f, shapes=(3,)), ValueError, r"such as \[\(3, 3\)\], not \(3,\)"),
        (lambda f: listing(f, shapes=(3, 4)), ValueError, r"such as \[\(3, 3\)\]"),
        (lambda f: listing(f, shapes=[(3,)]), ValueError, r"\(3,\) is no shape for 'x'"),
        (lambda f: listing(f, shapes=[(3, -1)]), ValueError, "is no shape"),
        (lambda f: listing(f, shapes=[(3, 4)]), ValueError, "product = x @ w"),
        (lambda f: listing(f, device="tpu"), ValueError, "device must be one of"),
        (lambda f: listing(T.dvector(), device="cpu"), TypeError, "has kernels"),
        (lambda f: graphc.generated_code(f, "c"), ValueError, "form must be one of"),
        (lambda f: graphc.generated_code(f, "ptx", device="cpu"), ValueError, "PTX is for a GPU"),
        (lambda f: graphc.generated_code(T.dvector()), TypeError, "has code"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(layer())
