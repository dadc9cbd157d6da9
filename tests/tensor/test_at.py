"""`x.at[key]`, against NumPy's unbuffered `ufunc.at`."""

import numpy as np
import pytest
from support import check_derivatives
from tensor.checks import agree, fails_at_call, normal, refused

import graphc
import graphc.tensor as T

UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def updated(x, key, method, values):
    if not isinstance(x, np.ndarray):
        return getattr(x.at[key], method)(values)
    x = x.copy()
    if method == "set":
        x[key] = values
    else:
        UFUNCS[method].at(x, key, values)
    return x


def every_method(key, values):
    def case(x, i):
        return [updated(x, key(x, i), method, values(x, i)) for method in ["set", *UFUNCS]]

    return case, case


ROWS = every_method(lambda x, i: i, lambda x, i: x[::-1][i] + i.cumsum()[:, None].astype(x.dtype))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_every_kind_of_key(dtype):
    cases = [
        ROWS,
        every_method(lambda x, i: 1, lambda x, i: 2),
        every_method(lambda x, i: (slice(1, None), None, i), lambda x, i: x[0, i]),
        every_method(lambda x, i: (i[:, None], i), lambda x, i: x[i, 0]),
        every_method(lambda x, i: x > 0, lambda x, i: 3),
    ]
    with graphc.config.change_flags(mode="reference"):
        agree(cases, (4 * normal(3, 4)).astype(dtype), np.array([2, 0, -1, 2]))


def test_repeated_indices_at_any_length():
    edges = np.array([[np.nan, 1], [np.inf, 0], [0, -np.inf]])
    more = [(edges, np.array([0, 1, 1, 2])), (normal(5, 3), np.zeros(0, int))]
    agree([ROWS], normal(3, 4), np.array([2, 0, -1, 2]), also=more)


def test_derivatives():
    with graphc.config.change_flags(mode="reference"):
        check_derivatives(
            lambda x, v: [updated(x, [2, 0, 2, 2], method, v) for method in ["set", *UFUNCS]],
            normal(3),
            np.array([0.7, -0.2, 0, 1.9]),
        )


def test_ties_share_the_gradient():
    x, v = T.dvectors("xv")
    slopes = graphc.function([x, v], graphc.grad(x.at[[0, 0, 1, 1]].max(v).sum(), [x, v]))
    of_x, of_v = slopes([1, -np.inf, np.inf], [1, 1, 2, 3])
    np.testing.assert_allclose([*of_x, *of_v], [1 / 3, 0, 1, 1 / 3, 1 / 3, 0, 1])


def test_batches():
    def case(x, i):
        return [updated(x, i, method, x[::-1]) for method in UFUNCS]

    pair = graphc.vectorize(case), lambda x, i: [*map(np.stack, zip(*map(case, x, i), strict=True))]
    with graphc.config.change_flags(mode="reference"):
        agree([pair], normal(2, 3), np.array([[0, 0, 1], [2, 1, 2]]))


def test_scalars_shapes_and_shared_variables():
    x, w = T.drow("x"), graphc.shared(np.ones(2))
    outputs = [x.shape.at[0].set(7), x.shape.at[1].add(1), w.at[0].multiply(3), x.sum().at[()].set(2)]
    found = graphc.function([x], [*outputs, x.at[0, 1].get()], mode="reference")([[4, 5]])
    assert [y.tolist() for y in found] == [[7, 2], [1, 3], [3, 1], 2, 5]


def test_bad_input():
    x, i = T.dvector("x"), T.lvector("i")
    refused(TypeError, "Cannot combine .* with 'i'", lambda: i.at[0].multiply(0.5))
    refused(TypeError, "selection of 'x' that has 0 axes", lambda: x.at[0].max(x))
    refused(IndexError, "Too many indices", lambda: x.at[0, 0])
    with pytest.raises(TypeError, match="not iterable"):
        list(x.at)
    with graphc.config.change_flags(mode="reference"):
        fails_at_call(IndexError, x.at[i].max(0), {x: [1, 2], i: [2]}, "Index 2 is out of range")
        fails_at_call(ValueError, x.at[i].max(x), {x: [1, 2], i: [0, 0, 1]})
