import itertools

import numpy as np
import pytest
from tensor.checks import agree, counting, fails_at_call, gradients_agree, normal, refused

import graphc.tensor as T


def each(function, *batches):
    return np.stack([function(*items) for items in zip(*batches, strict=True)])


def test_dot_and_matmul_at_every_rank(mode):
    lefts, rights = [(), (3,), (2, 3), (4, 2, 3), (2, 1, 2, 3)], [(), (3,), (3, 5), (4, 3, 5)]
    pairs = list(itertools.product(range(5), range(5, 9)))
    cases = [lambda xp, *x, i=i, j=j: xp.dot(x[i], x[j]) for i, j in pairs]
    cases += [lambda xp, *x, i=i, j=j: x[i] @ x[j] for i, j in pairs if i != 0 and j != 5]
    agree(cases, *(normal(*shape) for shape in lefts + rights))


@pytest.mark.parametrize(
    "dtypes", [("float32", "int8"), ("float32", "float64"), ("int16", "int32"), ("bool", "bool")]
)
def test_dtypes(mode, dtypes):
    cases = [lambda xp, a, b: [a.dot(b), xp.matmul(a[0], b), xp.outer(a, b[0]), xp.tensordot(a, b, 1)]]
    agree(cases, (counting(2, 3) % 3).astype(dtypes[0]), (counting(3, 4) % 2).astype(dtypes[1]))


def test_tensordot(mode):
    axes = [0, 2, (2, 1), ([1], [0]), ([2, 1], [1, 0]), ([-1, 0, 1], [1, 2, 0]), ([], [])]
    cases = [lambda xp, a, b, axes=each: xp.tensordot(a, b, axes) for each in axes]
    agree(cases, normal(2, 3, 4), normal(3, 4, 2), also=[(normal(2, 0, 1), normal(0, 1, 2))])


def test_batched_products(mode):
    shapes = [(2,), (2, 3), (2, 3, 3), (2, 4, 3, 3)]
    cases = [
        (lambda *x, i=i, j=j: T.batched_dot(x[i], x[j]), lambda *x, i=i, j=j: each(np.dot, x[i], x[j]))
        for i, j in itertools.product(range(4), repeat=2)
    ]
    cases += [
        (lambda *x: T.batched_tensordot(x[3], x[2]), lambda *x: each(np.tensordot, x[3], x[2])),
        (
            lambda *x: T.batched_tensordot(x[3], x[2], [[2], [2]]),
            lambda *x: np.einsum("bikj,blk->bijl", x[3], x[2]),
        ),
    ]
    agree(cases, *(normal(*shape) for shape in shapes))


def test_gradients(mode):
    gradients_agree(
        [
            lambda a, b: a.dot(b),
            lambda a, b: b.T @ a.swapaxes(1, 2),
            lambda a, b: b[:, 0].dot(a.swapaxes(1, 2)),
            lambda a, b: T.tensordot(a, b, [[0, 2], [1, 0]]),
            lambda a, b: T.batched_dot(a, b.T),
            lambda a, b: T.outer(a[0], b),
        ],
        normal(2, 2, 3),
        normal(3, 2),
    )


def test_lengths_must_match_axis_by_axis(mode):
    a, b = T.matrices("ab")
    for output in (a.dot(a), T.tensordot(a, b), T.batched_dot(a, b[:2]), a[None].dot(b[:1])):
        fails_at_call(ValueError, output, {a: normal(2, 3), b: normal(3, 2)}, "match")


def test_bad_arguments():
    x, s = T.matrix("x"), T.scalar("s")
    refused(ValueError, "'s'", lambda: x @ s)
    refused(TypeError, "'s'", lambda: T.batched_dot(x, s))
    refused(ValueError, "'x'", lambda: T.tensordot(x, x, 3))
    refused(ValueError, "'x'", lambda: T.tensordot(x, x, [[0, 1], [0]]))
    refused(ValueError, "'x'", lambda: T.tensordot(x, x, [[2], [0]]))
    refused(ValueError, "batch axis", lambda: T.batched_tensordot(x, x, [[0], [1]]))
