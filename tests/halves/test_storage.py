"""16-bit floats as arguments, in shared variables and files, and on their way to other libraries."""

import ctypes
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest
from support import assert_all_match, assert_matches, compiled_program, function_of, sample

import graphc
import graphc.tensor as T
from graphc.codegen.lowering.placement import place
from graphc.ir.traversal import Graph
from graphc.ir.types import TensorType
from graphc.ops.primitive import element_count
from graphc.passes.shapes.program import all_steps, read_by
from graphc.runtime.cache.fingerprint import fingerprint

ROWS = np.array([7, 3, 7, 7, 0])


def test_clean_arguments_run_no_conversion(dtype, monkeypatch):
    x, scale = sample((3, 5), dtype), np.array(0.5, dtype)
    f = function_of(lambda x, scale: x * scale, x, scale)
    f(x, scale)
    monkeypatch.setattr(TensorType, "filter", None)
    assert_matches(f(x, scale), x * scale)
    assert_matches(f(x, scale[()]), x * scale)


def test_an_argument_is_converted_only_if_nothing_is_lost(dtype):
    narrow, wide = T.vector(dtype=dtype), T.fvector()
    f, g = (graphc.function([x], x + 1) for x in (narrow, wide))
    assert_matches(f(np.ones(2, "uint8")), np.full(2, 2, dtype))
    assert_matches(g(np.ones(2, dtype)), np.full(2, 2, "float32"))
    for other in {"float16", "bfloat16", "float32", "int16"} - {dtype}:
        with pytest.raises(TypeError, match=f"{dtype} cannot hold every {other}"):
            f(np.ones(2, other))
    with pytest.raises(TypeError, match="beyond the range"):
        f([1e39])


UPDATES = {
    "add": lambda w, y: T.inc_subtensor(w[ROWS], y / 3),
    "add twice": lambda w, y: T.inc_subtensor(T.inc_subtensor(w[ROWS], y / 6)[ROWS], y / 6),
    "descend": lambda w, y: w + graphc.grad((w[ROWS] * y).sum(), w) / 3,
}


@pytest.mark.parametrize("name", UPDATES)
def test_additions_to_rows_round_once(mode, dtype, name):
    start, y = sample((9000, 67), dtype), sample((5, 67), dtype, 1)
    w, given = graphc.shared(start), T.matrix(dtype=dtype)
    graphc.function([given], updates={w: UPDATES[name](w, given)})(y)
    exact = start.astype(float)
    np.add.at(exact, ROWS, y.astype(float) / 3)
    assert_matches(w.get_value(), exact.astype(dtype), ulps=1, scale=1e-3)
    # Only a near tie can go the other way.
    assert (w.get_value() != exact.astype(dtype)).sum() < 10


@pytest.mark.parametrize("update", [*UPDATES.values(), lambda w, y: T.set_subtensor(w[ROWS], y / 3)])
def test_rows_are_updated_in_place(dtype, update):
    w, y = graphc.shared(np.zeros((9000, 67), dtype)), T.matrix(dtype=dtype)
    f = graphc.function([y], updates={w: update(w, y)})
    address = w.get_value(borrow=True).ctypes.data
    f(np.full((5, 67), 3, dtype))
    assert w.get_value(borrow=True).ctypes.data == address and (w.get_value()[3] == 1).all()


READERS = {
    "matrix @ vector": lambda w, x: w @ x,
    "vector @ matrix": lambda w, x: x @ w,
    "both": lambda w, x: w.T @ T.tanh(w @ x) + w[::-1] @ x,
    "rows": lambda w, x: w[T.argsort(x)[:5]].sum(0) * x,
    "in a loop": lambda w, x: graphc.scan(lambda x: T.tanh(w @ x / 99), outputs_info=x, n_steps=3)[0][-1],
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("holder", [graphc.shared, T.constant])
def test_a_matrix_is_read_without_a_wide_copy(dtype, name, holder):
    w, x = holder(sample((300, 300), dtype)), T.vector(dtype=dtype)
    inputs = [x, w] if holder is graphc.shared else [x]
    program = compiled_program(Graph(inputs, [READERS[name](w, x)]), [(300,), (300, 300)][: len(inputs)])
    assert all(element_count(y) < 300 * 300 for y in place(program).stored)
    read = [x for step in all_steps(program.steps) for x in read_by(step) if x.owner is None]
    assert {x.dtype for x in read if element_count(x) == 300 * 300} == {dtype}


def test_on_a_gpu(gpu, dtype):
    start, x = sample((70, 67), dtype), sample((9, 70), dtype, 1)
    w, given = graphc.shared(start), T.matrix(dtype=dtype)
    outputs = [given @ w, given[0] @ w, w[ROWS], T.sort(given), (given * given).mean()]
    got = graphc.function([given], outputs, updates={w: T.inc_subtensor(w[:9], given[:, :67] / 3)})(x)
    a, b = x.astype(float), start.astype(float)
    exact = [a @ b, a[0] @ b, b[ROWS], np.sort(a), (a * a).mean(), np.vstack([b[:9] + a[:, :67] / 3, b[9:]])]
    assert_all_match([*got, w.get_value()], [np.asarray(y).astype(dtype) for y in exact], ulps=1, scale=0.01)


SCRIPT = """
import pickle, sys
import graphc, graphc.tensor as T
x = T.vector(dtype="float16")
graphc.function([x], x * 0.1)([1])
assert "ml_dtypes" not in sys.modules
f = graphc.load(sys.argv[1]) if sys.argv[1].endswith("graphc") else pickle.load(open(sys.argv[1], "rb"))
print(f([1, 2]).dtype, f([1, 2]).tolist())
"""


@pytest.mark.parametrize("name", ["f.graphc", "f.pickle"])
def test_bfloat16_is_imported_when_a_file_needs_it(name, tmp_path):
    x, w = T.vector(dtype="bfloat16"), graphc.shared(np.array([10, 30], "bfloat16"))
    f = graphc.function([x], x * 0.1 * w + np.array([1, 2], "bfloat16"))
    graphc.save(f, tmp_path / "f.graphc")
    (tmp_path / "f.pickle").write_bytes(pickle.dumps(f))
    ran = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / name], capture_output=True, text=True)
    assert ran.stdout == "bfloat16 [2.0, 8.0]\n", ran.stderr


def test_the_cache_tells_the_dtypes_and_their_constants_apart(dtype):
    def digest(dtype, values, number=0.1):
        x = T.vector(dtype=dtype)
        return fingerprint(Graph([x], [x * np.array(values, dtype) + number])).digest

    other = {"float16": "bfloat16", "bfloat16": "float16"}[dtype]
    assert digest(dtype, [1, 2]) == digest(dtype, [1, 2])
    others = [digest(dtype, [1, 3]), digest(other, [1, 2]), digest(dtype, [1, 2], 0.100001)]
    assert digest(dtype, [1, 2]) not in others


def test_dlpack_in_and_out(dtype):
    x = sample((3, 4), dtype).T
    exported = graphc.to_dlpack(x)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = exported.__dlpack__()
    tensor = ctypes.string_at(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"), 24)
    # The address of the data, and then DLPack's code for the dtype and its bits.
    assert int.from_bytes(tensor[:8], sys.byteorder) == x.ctypes.data
    assert tuple(tensor[20:22]) == ({"float16": 2, "bfloat16": 4}[dtype], 16)
    assert_matches(function_of(lambda x: -x, x)(exported), -x)
    assert_matches(graphc.shared(exported).get_value(), x)


def test_the_nan_guard_blames_a_rounding_that_overflows():
    x = T.vector(dtype="float16")
    f = graphc.function([x], (x * x) * 2, mode="nan_guard")
    assert graphc.function([x], (x * x) / x, mode="nan_guard")([300]) == 300
    with pytest.raises(FloatingPointError, match=r"(?s)cast.*\(x \* x\) \* 2"):
        f([200])


def test_the_nan_guard_sees_a_bad_argument(dtype):
    x = T.vector("x", dtype=dtype)
    with pytest.raises(FloatingPointError, match=r"(?si)nan.*'x'|'x'.*nan"):
        graphc.function([x], x + 1, mode="nan_guard")([1, np.nan])


def test_printing(dtype, capsys):
    x = T.vector("x", dtype=dtype)
    graphc.debugprint(graphc.function([x], y := graphc.Print("y")(x * 0.5) + np.array([1, 2], dtype)))
    assert dtype in capsys.readouterr().out
    y.eval({x: [1, 3]})
    assert "0.5 1.5" in capsys.readouterr().out


def test_numba_is_refused_clearly(dtype):
    x = T.vector(dtype=dtype)
    f = graphc.function([x], x.sum())
    with pytest.raises(numba.TypingError, match="16-bit float"):
        numba.njit(lambda: f(np.ones(2, np.float32)))()
    with pytest.raises(TypeError, match="Numba has no 16-bit floats"):
        graphc.function([x], graphc.as_op([x.type], [x.type])(numba.njit(lambda x: x))(x))


def test_finite_differences_are_refused(dtype):
    with pytest.raises(TypeError, match="too coarse"):
        graphc.gradient.verify_grad(T.sin, [np.ones(2, dtype)])
    x = T.vector(dtype=dtype)
    wrong = graphc.custom_gradient(lambda x: (x * x, lambda g: g))
    (omission,) = graphc.check_overrides(wrong(x).sum(), {x: [1, 2]}).unchecked
    assert "too coarse" in omission.reason
