"""Fills, ranges, diagonals and triangles."""

import itertools

import numpy as np
from tensor.checks import agree, counting, fails_at_call, gradients_agree, normal, refused

import graphc
import graphc.tensor as T
from graphc.ops.shape import Iota


def test_fills(mode):
    agree(
        [
            lambda xp, x, n: [
                xp.zeros(3),
                xp.ones((n, 2), "int8"),
                xp.zeros(()),
                xp.ones(x.shape),
                xp.ones(n),
            ],
            lambda xp, x, n: [xp.full((2, n), 0.1), xp.full(2, 7), xp.full([1], True), xp.full((n, 3), x[0])],
            lambda xp, x, n: [
                xp.zeros_like(x),
                xp.ones_like(x, "bool"),
                xp.full_like(x, 0.1),
                xp.ones_like(n),
            ],
            (
                lambda x, n: [x.zeros_like(), x.ones_like("int8")],
                lambda x, n: [0 * x, np.ones((2, 3), "int8")],
            ),
            (lambda x, n: T.alloc(x, n, 2, 3), lambda x, n: np.broadcast_to(x, (n, 2, 3))),
            (lambda x, n: [x.fill(n), T.fill(x[0], x)], lambda x, n: [np.full((2, 3), n), x]),
        ],
        normal(2, 3, dtype="float32"),
        np.int32(4),
        also=[(normal(2, 3, dtype="float32"), np.int32(0))],
    )


def test_integer_ranges(mode):
    fixed = [(5,), (0,), (-3,), (2, 9), (9, 2), (1, 10, 3), (10, 1, -3), (-120, 120, 100)]
    bounds = list(itertools.product([-4, 0, 7], [-5, 0, 7, 8], [-3, -1, 1, 2]))
    agree(
        [
            *(lambda xp, a, b, c, given=given: xp.arange(*given) for given in fixed),
            lambda xp, a, b, c: [
                xp.arange(b),
                xp.arange(a, b),
                xp.arange(a, b, c),
                xp.arange(b, dtype="float32"),
            ],
            lambda xp, a, b, c: [xp.arange(a, b, 3), xp.arange(a, b, -2), xp.arange(b, 0, -1)],
        ],
        *bounds[0],
        also=bounds[1:],
    )


def test_float_ranges(mode):
    cases = [
        lambda xp, a, b, c: [xp.arange(a, b, c), xp.arange(b), xp.arange(0, 1, 0.1), xp.arange(1, a, -0.3)]
    ]
    agree(cases, 0.5, 3.2, 0.4, also=[(2.0, -1.0, -0.75), (-1.0, 2.0, -1.0)])
    assert T.arange(T.fscalar(), step=0.1).dtype == "float32"
    assert T.arange(3, dtype="floatX").dtype == graphc.config.floatX


def test_a_range_that_never_ends_is_an_error(mode):
    i, s = T.lscalar("i"), T.scalar("s")
    fails_at_call(ValueError, T.arange(0, 3, i), {i: 0})
    for bad in (0, np.nan):
        fails_at_call(ValueError, T.arange(0, 3, s), {s: bad})
    fails_at_call(MemoryError, T.arange(s), {s: 1e300})


def test_a_plain_range_is_one_primitive():
    x = T.matrix()
    for n in (5, T.iscalar(), x.shape[0]):
        assert T.arange(n).owner.op == Iota()


def test_grids(mode):
    cases = [
        lambda xp, n: [*xp.mgrid[0:n, 1:7:2], xp.mgrid[2:n]],
        lambda xp, n: list(xp.ogrid[:n, 3:0:-1, :2]),
    ]
    agree(cases, 4)


def test_diagonals_and_triangles(mode):
    agree(
        [
            lambda xp, x, k: [xp.eye(3), xp.eye(2, 4, k), xp.eye(x.shape[0], k=-1, dtype="int8")],
            lambda xp, x, k: [
                xp.tri(3),
                xp.tri(4, 2, k, "bool"),
                xp.tril(x, k),
                xp.triu(x, k),
                xp.triu(x[0, 0]),
            ],
            lambda xp, x, k: [xp.diag(x[0]), xp.diag(x[0], k), xp.diag(x[0, 0]), xp.diag(x[0, 0], k)],
            lambda xp, x, k: [
                x.diagonal(),
                x.diagonal(k, 2, 0),
                x.diagonal(1, -2, -1),
                x.trace(k),
                xp.trace(x[0]),
            ],
            (lambda x, k: T.identity_like(x[0]), lambda x, k: np.eye(3, 4)),
        ],
        counting(2, 3, 4),
        0,
        also=[(counting(2, 3, 4), k) for k in (-5, -1, 2, 6)],
    )


def test_a_triangle_hides_what_is_outside_it(mode):
    agree([lambda xp, x: [xp.tril(x), xp.diag(x[0])]], np.array([[1, np.nan], [np.inf, 2]]))


def test_gradients(mode):
    gradients_agree(
        [
            lambda x: T.alloc(x[0], 2, 3),
            lambda x: T.full((2, 2), x[0, 0]),
            lambda x: T.fill(x, x[1]),
            lambda x: T.arange(x[0, 0], 9.01, 2 + x[0, 1] ** 2),
            lambda x: T.diag(x, 1),
            lambda x: T.diag(x[0], -1),
            lambda x: T.triu(x),
            lambda x: x.trace(),
        ],
        normal(2, 3),
    )


def test_bad_arguments():
    x, v = T.matrix("x"), T.vector("v")
    refused(ValueError, "-1", lambda: T.zeros((2, -1)))
    refused(TypeError, "2.0", lambda: T.ones(2.0))
    refused(ValueError, "'n'", lambda: T.zeros(T.lvector("n")))
    refused(TypeError, "'x'", lambda: T.alloc(x, 3))
    refused(TypeError, "'v'", lambda: T.arange(v))
    refused(ZeroDivisionError, "step", lambda: T.arange(0, 3, 0))
    refused(TypeError, "slices", lambda: T.mgrid[3])
    refused(ValueError, "'v'", lambda: v.diagonal())
    refused(ValueError, "twice", lambda: x.diagonal(0, 1, 1))
    refused(ValueError, "'v'", lambda: T.identity_like(v))
