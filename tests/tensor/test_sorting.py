"""Sorting, selecting the greatest, and searching."""

import numpy as np
import pytest
from support import check_derivatives, function_of, sample
from tensor.checks import agree, fails_at_call, normal, refused

import graphc
import graphc.tensor as T

DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float32",
    "float64",
]


def awkward(shape, dtype, seed=0):
    """Many ties, the ends of the range, and neighbours that differ only in their last bits."""
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        pool = np.array([False, True])
    elif dtype[0] == "f":
        info = np.finfo(dtype)
        near = 1 + info.eps * np.arange(40, dtype=dtype)
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, info.max, info.min, info.smallest_subnormal]
        pool = np.concatenate([near, -near, special * 4, rng.standard_normal(50)], dtype=dtype)
    else:
        info = np.iinfo(dtype)
        steps = np.arange(20, dtype=dtype)
        anywhere = rng.integers(info.min, info.max, 50, dtype)
        pool = np.concatenate([steps, info.min + steps, info.max - steps, anywhere])
    return rng.choice(pool, shape)


def greatest(x, k):
    """Positions by rank, which is free of overflow, NaN and signed zeros."""
    ranks = np.searchsorted(np.sort(x, axis=None), x)
    return np.argsort(-np.sign(k) * ranks, kind="stable")[..., : abs(k)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_sorts_as_in_numpy(dtype, mode):
    def build(x, v, k):
        table = T.sort(v)
        found = [T.searchsorted(table, x, side) for side in ("left", "right")]
        return [T.sort(x), T.argsort(x), T.argtopk(x, k), *found]

    f = function_of(build, awkward((1, 1), dtype), awkward(1, dtype), 0, mode=mode)
    shapes = [(3, 40), (40, 700), (2, 2), (5, 129)] + [(0, 3), (2, 0), (1, 1)] * (dtype == "float64")
    for shape, entries in zip(shapes, [9, 300, 2, 16, 4, 0, 1], strict=False):
        x, v = awkward(shape, dtype), awkward(entries, dtype, seed=1)
        found = [np.searchsorted(np.sort(v), x, side) for side in ("left", "right")]
        for k in {0, min(3, shape[1]), -min(2, shape[1]), shape[1], -(shape[1] // 3)}:
            wanted = [np.sort(x), np.argsort(x, kind="stable"), greatest(x, k), *found]
            for got, want in zip(f(x, v, k), wanted, strict=True):
                np.testing.assert_array_equal(got, want, strict=True)


def test_axes_and_methods():
    cases = [
        lambda xp, x: xp.sort(x, 0),
        lambda xp, x: xp.sort(x, axis=None),
        lambda xp, x: xp.sort(x.T, -2, kind="mergesort"),
        lambda xp, x: x.argsort(1),
        lambda xp, x: xp.argsort(x, None),
        lambda xp, x: x.ravel().searchsorted(0.1, sorter=x.argsort(None)),
        lambda xp, x: xp.searchsorted([-1, 0, 1], x, "right"),
        (lambda x: x.sort(), np.sort),
        (lambda x: T.topk(x, 2, axis=1), lambda x: np.sort(x, 1)[:, :-3:-1]),
        (lambda x: T.topk(x, -3, axis=None), lambda x: np.sort(x, None)[:3]),
        (lambda x: T.argtopk(x, 1, 0, idx_dtype="int16"), lambda x: x.argmax(0)[None].astype("int16")),
    ]
    agree(cases, normal(3, 4, 5), also=[[normal(2, 6, 3)]])


def test_the_greatest_of_a_rising_row():
    agree([(lambda x: T.topk(x, 4), lambda x: x[:-5:-1])], np.arange(1000.0))


def test_a_python_float_is_searched_for_exactly():
    agree([lambda xp, x: xp.searchsorted(x, 0.1, "right")], np.float32([0, 0.1, 1]))


def test_derivatives():
    check_derivatives(lambda x: [T.sort(x, 0), T.sort(x * x, None), T.topk(T.sin(x), 2)], normal(3, 4))


def test_ties_pass_their_gradients_in_order():
    x = T.dvector()
    slope = T.grad(T.sort(x) @ np.array([1.0, 2, 3, 4]) + T.argsort(x).sum(), x)
    np.testing.assert_array_equal(slope.eval({x: [5, np.nan, 5, 0]}), [2, 4, 3, 1])


def test_inside_a_loop():
    def build(x):
        states, _ = graphc.scan(lambda row, state: T.sort(T.sin(state * row)) + T.topk(row, 1), [x], [x[0]])
        return [states]

    check_derivatives(build, normal(3, 4))


def test_batching():
    def build(x, v):
        def nested(row):
            return graphc.vectorize(lambda table: T.searchsorted(table, row[:2]))(T.sort(v))

        rows = graphc.vectorize(
            lambda a, b: [T.sort(a), T.argtopk(a, 2), T.searchsorted(T.sort(a), b), T.searchsorted([0.0], b)]
        )
        return [*rows(x, v), graphc.vectorize(nested)(x)]

    def expected(x, v):
        own = [np.searchsorted(np.sort(a), b) for a, b in zip(x, v, strict=True)]
        pairs = [[np.searchsorted(table, row[:2]) for table in np.sort(v)] for row in x]
        return [np.sort(x), greatest(x, 2), own, np.searchsorted([0.0], v), pairs]

    agree([(build, expected)], sample((4, 5)), sample((4, 11), seed=1))


def test_bad_input():
    x, v = T.dmatrix("x"), T.dvector("v")
    refused(ValueError, "Axis 2 is out of range for 'x'", lambda: T.sort(x, 2))
    refused(ValueError, "kind of sort", lambda: T.argsort(x, kind="bubble"))
    refused(ValueError, "must be a vector", lambda: T.searchsorted(x, v))
    refused(ValueError, "'left' or 'right'", lambda: T.searchsorted(v, v, "middle"))
    refused(TypeError, "integer scalar", lambda: T.topk(v, 1.5))
    fails_at_call(ValueError, T.topk(v, 4), {v: [1, 2]}, "Cannot pick 4 elements from an axis of 'v'")
    fails_at_call(ValueError, T.searchsorted(v, 1, sorter=[0]), {v: [1, 2]}, "which it sorts")
