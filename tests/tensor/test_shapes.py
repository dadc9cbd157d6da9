"""Rearranging, joining, splitting and repeating."""

import numpy as np
import pytest
from tensor.checks import agree, assert_same, counting, fails_at_call, gradients_agree, normal, refused

import graphc
import graphc.tensor as T


def test_rearranging(mode):
    agree(
        [
            (lambda x: [x.shape, x.size, x.shape[-1]], lambda x: [np.array(x.shape), x.size, x.shape[-1]]),
            lambda xp, x: [
                x.T,
                x.transpose(),
                x.transpose(1, 0, 2),
                x.transpose((2, -3, 1)),
                x.swapaxes(0, -1),
            ],
            lambda xp, x: [
                x.ravel(),
                x.flatten(),
                x.reshape(-1),
                x.reshape((2, -1)),
                x.reshape([4, x.size // 4]),
            ],
            lambda xp, x: [
                x.reshape(x.T.shape),
                x.reshape(x.shape[::-1]),
                x.sum().reshape((1, 1)),
                x.sum().ravel(),
            ],
            lambda xp, x: [xp.expand_dims(x, -1), xp.expand_dims(x, (0, 3)), x[:, :1].squeeze(1)],
            (lambda x: x.flatten(2), lambda x: x.reshape(len(x), x.shape[1] * 4)),
            (lambda x: x.dimshuffle(2, "x", 0, 1), lambda x: x.transpose(2, 0, 1)[:, None]),
            (lambda x: x[None].dimshuffle([1, 2, 3]), lambda x: x),
            (lambda x: [T.shape_padleft(x, 2), T.shape_padright(x)], lambda x: [x[None, None], x[..., None]]),
            (lambda x: T.shape_padaxis(x, -2), lambda x: x[:, :, None]),
            (lambda x: T.specify_shape(x, (None, x.shape[1], 4)), lambda x: x),
        ],
        counting(2, 3, 4),
        also=[[counting(1, 1, 4)], [counting(0, 2, 4)]],
    )


def test_a_shape_that_is_an_input(mode):
    x, shape = T.vector("x"), T.ivector("shape")
    y = x.reshape(shape, ndim=2)
    assert_same(y.eval({x: counting(6), shape: [-1, 2]}), counting(3, 2))
    fails_at_call(ValueError, y, {x: counting(6), shape: [3, 2, 1]}, "'shape'")
    fails_at_call(ValueError, y, {x: counting(6), shape: [4, 2]}, "'x'")
    refused(ValueError, "'shape'.*ndim", lambda: x.reshape(shape))


def test_broadcastable_patterns():
    x, row = T.matrix(), T.row()
    ones_first = [
        x.reshape((1, -1)), x.sum(0, keepdims=True), T.zeros((1, 3)), T.zeros(row.shape), T.ones_like(row),
        x.reshape((row.shape[0], -1)), T.addbroadcast(x, 0), T.patternbroadcast(x, (True, False)),
        T.stack([x[0]]), T.set_subtensor(row[:, 0], 1), T.roll(row, x.shape[0], 0), T.tile(row, 2),
    ]  # fmt: skip
    assert [y.broadcastable for y in ones_first] == [(True, False)] * len(ones_first)
    assert T.unbroadcast(row, 0).type == x.type
    assert (row.squeeze().ndim, x.squeeze().ndim) == (1, 2)


def test_a_known_length_still_uses_its_variable(mode):
    s, row = T.scalar("s"), T.row("row")
    for output in (s.shape, s.size, T.ones_like(s), T.fill(s, 2)):
        graphc.function([s], output)
    assert graphc.function([row], row.shape[0])([[4, 5]]) == 1


def test_claims_about_shapes_are_checked(mode):
    x = T.matrix("x")
    for output in (T.addbroadcast(x, 0), x.squeeze(1), T.specify_shape(x, (2, 4)), T.split(x, [1, 2], 2)[0]):
        fails_at_call(ValueError, output, {x: counting(2, 3)}, "'x'")


def test_joining(mode):
    agree(
        [
            lambda xp, a, b: [xp.concatenate([a, b]), xp.concatenate((a, b, a), -1), xp.concatenate([b])],
            lambda xp, a, b: [xp.stack([a, b]), xp.stack((a, b), 1), xp.stack([a, b], axis=-1)],
            lambda xp, a, b: [xp.stack([a.sum(), b.sum()]), xp.concatenate([[a.sum()], b[0], np.ones(2)])],
            (
                lambda a, b: [T.join(1, a, b), T.stack(a, b)],
                lambda a, b: [np.hstack([a, b]), np.stack([a, b])],
            ),
            (lambda a, b: T.split(a, [1, 0, 2], 3, axis=1), lambda a, b: np.split(a, [1, 1], axis=1)),
            (lambda a, b: T.split(a, [a.shape[0] - 1, 1]), lambda a, b: np.split(a, [1])),
        ],
        -counting(2, 3, dtype="float32"),
        counting(2, 3, dtype="int32"),
    )


def test_split_by_an_input(mode):
    x, sizes = T.vector("x"), T.lvector("sizes")
    pieces = T.split(x, sizes, 2)
    assert [p.tolist() for p in graphc.function([x, sizes], pieces)([1, 2, 3], [2, 1])] == [[1, 2], [3]]
    for bad in ([-1, 4], [-1, 3], [1, 1], [1, 1, 1]):
        fails_at_call(ValueError, pieces, {x: [1, 2, 3], sizes: bad})


def test_repeating(mode):
    agree(
        [
            lambda xp, x, n, r: [xp.tile(x, 2), xp.tile(x, (n, 1)), xp.tile(x, (2, 1, n)), xp.tile(x, 0)],
            (lambda x, n, r: T.tile(x, r, ndim=4), lambda x, n, r: np.tile(x, r)[None]),
            lambda xp, x, n, r: [x.repeat(2), x.repeat(n, 0), xp.repeat(x, n, axis=-1), x.sum().repeat(3)],
            lambda xp, x, n, r: [x.repeat(r, 1), x.repeat([0, 3], 0), x.repeat([2], 1)],
            lambda xp, x, n, r: [xp.roll(x, 1), xp.roll(x, -n, 1), xp.roll(x, 7, -1), xp.roll(x[:0], 1, 0)],
            lambda xp, x, n, r: [xp.roll(x, (1, n), (0, 1)), xp.roll(x, 1, (0, 1))],
        ],
        counting(2, 3),
        np.int8(2),
        np.int32([2, 0, 1]),
        also=[
            (counting(2, 3), np.int8(0), np.int32([0, 0, 0])),
            (counting(2, 3), np.int8(1), np.int32([0, 1, 3])),
        ],
    )


@pytest.mark.parametrize("counts", [[2, -1], [1, 1, 1]])
def test_bad_counts_of_repeats(mode, counts):
    x, r = T.vector("x"), T.lvector("r")
    fails_at_call(ValueError, x.repeat(r), {x: [1, 2], r: counts})


def test_gradients(mode):
    gradients_agree(
        [
            lambda x: x.T.reshape((2, 3)),
            lambda x: T.concatenate([x, x[:1] ** 2]),
            lambda x: T.stack([x, T.sin(x)], 1),
            lambda x: T.split(x, [1, 2], 2, 1)[1],
            lambda x: T.tile(x, (2, 2)),
            lambda x: x.repeat(2, 1),
            lambda x: x.repeat([2, 0, 1], 1),
            lambda x: T.roll(x, 2),
            lambda x: T.unbroadcast(T.addbroadcast(x[:1], 0), 0),
        ],
        normal(2, 3),
    )


def test_bad_arguments():
    x, v = T.matrix("x"), T.vector("v")
    refused(ValueError, "'x'.* -1", lambda: x.reshape((-1, -1)))
    refused(ValueError, "-2", lambda: x.reshape((-2, 1)))
    refused(TypeError, "1.5", lambda: x.reshape((1.5, 2)))
    refused(TypeError, "'v'", lambda: x.reshape(v, ndim=2))
    refused(ValueError, "3 entries", lambda: T.reshape(x, (2,), 3))
    refused(ValueError, "at most 32", lambda: x.reshape((1,) * 33))
    refused(ValueError, "'x'", lambda: x.flatten(3))
    refused(ValueError, "drop axis 1 of 'x'", lambda: x.dimshuffle(0))
    refused(ValueError, "twice", lambda: x.dimshuffle(0, 0, 1))
    refused(TypeError, "'y'", lambda: x.dimshuffle(0, "y", 1))
    refused(ValueError, "every axis of 'x'", lambda: x.transpose(0))
    refused(ValueError, "'x'", lambda: T.expand_dims(x, 3))
    refused(ValueError, "'x'", lambda: T.patternbroadcast(x, [True]))
    refused(ValueError, "2 entries", lambda: T.specify_shape(x, (1,)))
    refused(IndexError, "2 axes", lambda: x.shape[2])
    refused(TypeError, "'x'.* 'v'", lambda: T.concatenate([x, v]))
    refused(TypeError, "'x'.* 'v'", lambda: T.stack([x, v]))
    refused(TypeError, "list.* 'x'", lambda: T.concatenate(x, x))
    refused(TypeError, "stack", lambda: T.concatenate([v[0], v[1]]))
    refused(ValueError, "at least one", lambda: T.stack([]))
    refused(ValueError, "'x'", lambda: T.tile(x, 2, ndim=1))
    refused(ValueError, "'x'", lambda: x.repeat(-1, 0))
    refused(TypeError, "'v'", lambda: x.repeat(v, 0))
