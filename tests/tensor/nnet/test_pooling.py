import numpy as np
import pytest
from support import assert_all_match, assert_modes_agree, check_derivatives, function_of, run, sample
from tensor.checks import refused
from tensor.nnet.oracles import pool, whole_numbers

import graphc
import graphc.tensor as T
from graphc.tensor import nnet

MODES = ["max", "sum", "average_inc_pad", "average_exc_pad"]
# ws, ignore_border, stride, pad
SETTINGS = [
    ((2, 2), True, None, None),
    ((2, 4), True, None, (1, 0)),
    ((3, 3), True, (2, 2), (1, 2)),
    ((2, 2), False, None, None),
    ((2, 1), False, (3, 4), None),
    ((6, 5), False, (2, 1), None),
    ((9, 9), False, (2, 2), None),
    ((8, 2), True, None, None),
]


def test_values():
    x, cases = sample((2, 3, 7, 6)), [(*how, mode) for how in SETTINGS for mode in MODES]
    got = run(lambda x: [nnet.pool_2d(x, *how) for how in cases], x, mode="reference")
    assert_all_match(got, [pool(x, *how) for how in cases], ulps=8, scale=8)


def test_other_ranks_dtypes_and_names(mode):
    def build(x):
        return [
            nnet.pool_3d(x, (2, 3, 2), False, (1, 2, 2)),
            nnet.pool_2d(input=x[0], ds=(2, 2), st=(1, 2), padding=(1, 1), ignore_border=True),
            nnet.pool_2d(x, (2, 2), mode="average_exc_pad"),
        ]

    x = whole_numbers(3, 5, 4, dtype="int64") - 5
    expected = [
        pool(x, (2, 3, 2), False, (1, 2, 2)),
        pool(x[0], (2, 2), True, (1, 2), (1, 1)),
        pool(x * 1.0, (2, 2), mode="average_exc_pad"),
    ]
    assert_all_match(run(build, x), expected)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)], ids=["channels first", "channels last"])
@pytest.mark.parametrize("kind", ["max", "average_exc_pad"])
def test_native_code_with_ties(order, kind):
    def build(x):
        pooled = [nnet.pool_2d(x.transpose(order), *how, kind) for how in SETTINGS]
        return pooled + [graphc.grad((y * y).sum(), x) for y in pooled]

    assert_modes_agree(build, [whole_numbers(7, 7, 9)])


@pytest.mark.parametrize("kind", ["max", "average_exc_pad"])
def test_symbolic_windows_and_lengths(kind):
    def build(x, ws, stride, pad):
        pooled = [
            nnet.pool_2d(x, ws, True, stride, pad, kind),
            nnet.pool_2d(x, ws, False, stride, None, kind),
        ]
        return pooled + [graphc.grad((y * y).sum(), x) for y in pooled]

    settings = [[(2, 2), (2, 2), (0, 0)], [(3, 4), (2, 1), (1, 3)], [(9, 1), (1, 3), (0, 0)]]
    shapes = [(2, 6, 6), (2, 7, 9), (2, 5, 4)]
    assert_modes_agree(
        build, *([whole_numbers(*shape), *np.array(how)] for shape, how in zip(shapes, settings, strict=True))
    )


def test_windows_that_overlap_on_one_axis_of_a_large_tensor():
    def build(x):
        return [graphc.grad((nnet.pool_2d(x, (1, 6), True, (1, 3)) ** 2).sum(), x)]

    assert_modes_agree(build, [whole_numbers(2, 9, 28)], [whole_numbers(120, 10, 29)])


def test_ties_share_and_padding_never_wins(mode):
    def build(x):
        y = nnet.pool_2d(x, (1, 3), True, (1, 3), (0, 1))
        return [y, graphc.grad(y.sum(), x), graphc.Rop(y, x, T.arange(7.0)[None, :] + T.zeros_like(x))]

    got = run(build, np.array([[-np.inf, -np.inf, 2, 1, 2, -4, -3]]))
    assert_all_match(got, [[[-np.inf, 2, -3]], [[0.5, 0.5, 0.5, 0, 0.5, 0, 1]], [[0.5, 3, 6]]])


def test_nan_wins_and_same_size_keeps_maxima(mode):
    def build(x):
        return [nnet.pool_2d(x, (1, 2)), nnet.max_pool_2d_same_size(x[:, 2:], (1, 2))]

    assert_all_match(run(build, np.array([[np.nan, 1, 3, -2, 7]])), [[[np.nan, 3, 7]], [[3.0, 0, 0]]])


def test_derivatives_and_batching():
    def build(x):
        return [nnet.pool_2d(x, *how, mode) for how in SETTINGS[2:4] for mode in ("max", "average_exc_pad")]

    def with_gradients(x):
        return [graphc.grad((y * y).sum(), x) for y in build(x)]

    x = sample((3, 5, 5))
    with graphc.config.change_flags(mode="reference"):
        check_derivatives(build, x)
        assert_all_match(run(graphc.vectorize(with_gradients), x), run(with_gradients, x))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ([(0, 2), (1, 1), (0, 0)], "must be positive"),
        ([(2, 2), (1, -1), (0, 0)], "must be positive"),
        ([(2, 2), (1, 1), (-1, 0)], "negative"),
        ([(2, 2), (1, 1), (0, 2)], "smaller than the window"),
    ],
)
def test_bad_windows_at_the_call(mode, settings, reason):
    arguments = [np.ones((4, 4)), *np.array(settings)]
    f = function_of(lambda x, ws, stride, pad: nnet.pool_2d(x, ws, True, stride, pad, "sum"), *arguments)
    with pytest.raises(ValueError, match=rf"of shape \(4, 4\).*{reason}"):
        f(*arguments)


def test_misuse():
    x = T.dmatrix("x")
    refused(ValueError, "needs 3 or more axes", lambda: nnet.pool_3d(x, (2, 2, 2)))
    refused(ValueError, "mode of pooling", lambda: nnet.pool_2d(x, (2, 2), mode="mean"))
    refused(ValueError, "needs `ws`", lambda: nnet.pool_2d(x))
    refused(ValueError, "only one", lambda: nnet.pool_2d(x, (2, 2), ds=(2, 2)))
    refused(ValueError, "2 entries", lambda: nnet.pool_2d(x, (2,)))
    refused(ValueError, "must be positive", lambda: nnet.pool_2d(x, (2, 0)))
    refused(ValueError, "ignore_border=True", lambda: nnet.pool_2d(x, (2, 2), pad=(1, 1)))
