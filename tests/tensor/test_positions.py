"""Functions of positions and of sampled values."""

import numpy as np
from support import check_derivatives, sample
from tensor.checks import agree, fails_at_call, normal, refused

import graphc
import graphc.tensor as T

NAN, INF = np.nan, np.inf


def test_rearranging(mode):
    cases = [
        lambda xp, x: xp.moveaxis(x, 0, -1),
        lambda xp, x: xp.moveaxis(x, (0, 2), (1, 0)),
        lambda xp, x: [xp.flip(x), xp.flip(x, 1), xp.flip(x, (0, -1))],
        lambda xp, x: xp.broadcast_to(x[0, 0], (2, x.shape[2])),
        lambda xp, x: [xp.hstack([x, x]), xp.hstack([1, x[0, 0]]), xp.vstack([x[0], x[0, 0]])],
        lambda xp, x: xp.meshgrid(x[0, 0], x[0, :, 0], [1, 2]),
        lambda xp, x: xp.meshgrid(x[0], x[0, :, 0], sparse=True, indexing="ij"),
        lambda xp, x: xp.take_along_axis(x, x.argsort(1), 1),
        lambda xp, x: xp.take_along_axis(x[:1], -x.argmax(2, keepdims=True), -1),
        lambda xp, x: xp.take_along_axis(x, np.array([3, 0]), None),
        lambda xp, x: [xp.cross(x, x[0, 0]), xp.cross(x.T, x.T**2, axis=0)],
        lambda xp, x: [x.real, x.imag, x.conj()],
    ]
    agree(cases, normal(2, 4, 3))


def test_samples(mode):
    cases = [
        lambda xp, x, n: [
            xp.linspace(0, 1),
            xp.linspace(0.1, x[0, 0], n),
            xp.linspace(-3, 9, 6, dtype="int32"),
        ],
        lambda xp, x, n: xp.linspace(x[0], 2, n, endpoint=False, axis=-1),
        lambda xp, x, n: xp.bartlett(n),
        lambda xp, x, n: [xp.diff(x), xp.diff(x, 2, 0), xp.diff(x, 9), xp.diff(x, 0), xp.diff(x > 0)],
        lambda xp, x, n: xp.diff((x > 0).astype("uint8")),
    ]
    agree(cases, normal(3, 4), np.int64(6), also=[(normal(1, 1), np.int64(n)) for n in (0, 1)])
    assert T.linspace(0.1, 0.7, 50).eval()[-1] == 0.7
    assert T.linspace(0, T.fscalar()).dtype == "float32"


def test_interp(mode):
    cases = [lambda xp, *a: xp.interp(*a), lambda xp, x, *a: xp.interp(x[:, None], *a, left=-7, right=x[0])]
    x = np.array([0.5, -1, 0, 1, 1.5, 2, 3, 4, INF, -INF, NAN])
    tables = [([0, 1, 1, 3, 3], [1, 2, 5, 4, 7]), ([0, 1, 2, 3], [1, INF, INF, NAN])]
    others = [(x, *np.array(table, float)) for table in tables] + [(x[:-1], np.ones(1), np.ones(1))]
    agree(cases, x, np.array([0.0, 1, 3]), normal(3), also=others)
    agree(cases[:1], np.arange(5), np.uint8([1, 3]), np.uint8([9, 2]))


def test_nan_to_num(mode):
    cases = [lambda xp, x: xp.nan_to_num(x), lambda xp, x: xp.nan_to_num(x, nan=INF, posinf=2, neginf=0.1)]
    agree(cases, np.float32([NAN, INF, -INF, 1.5]))


def with_diagonal(x, value, offset=0):
    x = x.copy()
    np.fill_diagonal(x[max(-offset, 0) :, max(offset, 0) :], value)
    return x


def test_indices(mode):
    cases = [
        lambda xp, i, x: xp.unravel_index(i, x.shape),
        lambda xp, i, x: xp.unravel_index(i[0, 0], (2, 1, 3), "F"),
        lambda xp, i, x: xp.ravel_multi_index((i, i[0]), (4, 5)),
        lambda xp, i, x: xp.ravel_multi_index((i - 2, i), (2, 3), ("wrap", "clip"), "F"),
        (lambda i, x: T.to_one_hot(i, x.shape[0]), lambda i, x: np.eye(len(x))[i]),
        (lambda i, x: T.to_one_hot(i[0], 4, "bool"), lambda i, x: np.eye(4, dtype=bool)[i[0]]),
        (lambda i, x: T.inverse_permutation(i), lambda i, x: i.argsort().astype(i.dtype)),
        (lambda i, x: T.permute_row_elements(x[0], i), lambda i, x: x[0][i]),
        (lambda i, x: T.permute_row_elements(x, i[0], inverse=1), lambda i, x: x[:, i[0].argsort()]),
        (lambda i, x: T.fill_diagonal(x, 2), lambda i, x: with_diagonal(x, 2)),
        (
            lambda i, x: T.fill_diagonal(T.ones((2, 2, 2)), 3),
            lambda i, x: with_diagonal(np.ones((2, 2, 2)), 3),
        ),
        (lambda i, x: T.fill_diagonal_offset(x, 0.1, -i[0, 0]), lambda i, x: with_diagonal(x, 0.1, -i[0, 0])),
    ]
    agree(cases, np.int32([[2, 0, 3, 1], [1, 2, 3, 0]]), normal(6, 4))


def test_derivatives():
    def build(x, knots):
        return [
            T.interp(x, knots, T.sin(knots)),
            T.take_along_axis(x, [[0, 0], [2, 1]], 1),
            T.fill_diagonal(x, knots[0]),
            T.linspace(knots[0], x[0], 4),
            T.cross(x, knots),
            T.diff(x, 2),
        ]

    check_derivatives(build, sample((2, 3)), np.array([-1.5, 0.1, 1.0]))


def test_batching():
    def ours(x, i):
        rows = graphc.vectorize(lambda a, b: [T.interp(0.1, T.sort(a), a), T.to_one_hot(b, 6)])
        return rows(x, i)

    def theirs(x, i):
        return [[np.interp(0.1, np.sort(a), a) for a in x], np.eye(6)[i]]

    agree([(ours, theirs)], normal(3, 5), sample(3, "uint8"))


def test_bad_input(mode):
    x, m, i = T.dvector("x"), T.imatrix("m"), T.lvector("i")
    refused(ValueError, "as many axes as 'm'", lambda: T.take_along_axis(m, i, 0))
    refused(ValueError, "2 places for 1 axes", lambda: T.moveaxis(m, 0, (0, 1)))
    refused(TypeError, "fits the dtype of 'm'", lambda: T.fill_diagonal(m, 0.5))
    refused(TypeError, "Expected integers", lambda: T.to_one_hot(x, 3))
    fails_at_call(IndexError, T.to_one_hot(i, 3), {i: [3]}, "Index 3 is out of range")
    fails_at_call(ValueError, T.unravel_index(i, (2, 2))[0], {i: [4]}, "'i' is out of range")
    fails_at_call(ValueError, T.ravel_multi_index((i, i), (2, 2)), {i: [-1]}, "'i' is out of range")
    fails_at_call(ValueError, T.cross(x, x), {x: [1, 2]}, "a cross product")
    fails_at_call(ValueError, T.interp(1, x, x), {x: []}, "at least one point")
