import numpy as np
import pytest
from scipy import special
from tensor.checks import agree, assert_same, fails_at_call, gradients_agree, normal, refused

import graphc.tensor as T

AXES = [None, 0, -1, (0, 2), (2, 1), ()]


def over_axes(name, axes=AXES):
    return [
        lambda xp, x, axis=axis, keep=keep: getattr(xp, name)(x, axis=axis, keepdims=keep)
        for axis in axes
        for keep in (False, True)
    ]


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "max", "min", "ptp", "any", "all"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_reductions(mode, name, dtype):
    cases = [*over_axes(name), (lambda x: getattr(x, name)([1]), lambda x: getattr(np, name)(x, 1))]
    agree(cases, (2 * normal(2, 3, 4)).astype(dtype))


def test_booleans_and_unsigned(mode):
    cases = [
        lambda xp, x: [x.sum(0), x.prod(1), x.mean(), x.max(0), x.min(1), x.argmax(1), x.argmin(0), x.var()]
    ]
    agree(cases, normal(3, 5) > 0)
    agree(cases, np.uint8([[200, 255, 0], [255, 255, 7]]))


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_winner_or_nan_is_found(mode, name):
    tied = np.round(normal(3, 4, 5))
    with_nan = np.where(normal(5, 4, 3).T > 1, np.nan, tied)
    several = (
        lambda x: getattr(x, name)([2, 0]),
        lambda x: getattr(x.swapaxes(0, 1).reshape(4, 15), name)(1),
    )
    none = (lambda x: getattr(x, name)([]), lambda x: np.zeros(x.shape, "int64"))
    agree(
        [*over_axes(name, [None, 0, 1, -1]), several, none],
        tied,
        also=[[with_nan], [np.copysign(np.inf, tied)]],
    )


def test_options(mode):
    agree(
        [
            (lambda x: T.max_and_argmax(x, 1), lambda x: [x.max(1), x.argmax(1)]),
            (lambda x: x.var(0, ddof=1, corrected=True), lambda x: x.var(0, ddof=1)),
            (lambda x: x.sum(T.constant(1)), lambda x: x.sum(1)),
            (lambda x: x.sum(np.array([0, 1]), acc_dtype="float64"), lambda x: x.sum()),
            lambda xp, x: [x.std(ddof=2), x.sum(dtype="float64"), x.mean(0, "float64", keepdims=True)],
            lambda xp, x: [x.cumsum(), x.cumsum(0), x.cumprod(-1), xp.cumprod(x), (x > 0).cumsum(1)],
            lambda xp, x: [x[0, 0].sum(), x[0, 0].mean(), x[0, 0].max(), x[0, 0].argmax(), x[0, 0].cumsum()],
        ],
        normal(3, 4, dtype="float32"),
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint32"])
def test_running_totals_of_small_integers_widen(mode, dtype):
    agree([lambda xp, x: [xp.cumsum(x), xp.cumprod(x[:, :8], 1)]], np.full((2, 150), 100).astype(dtype))


def test_running_totals_of_float32_do_not_drift(mode):
    x, ones = T.fvector(), np.ones(200_000, "float32")
    outputs = [x.cumsum()[-1], T.grad((x.cumsum() * x[0]).sum(), x)[1], (1 + x / 8192).cumprod()[-1]]
    got = [y.eval({x: ones * 0.1}) for y in outputs]
    tenth = np.float32(0.1)
    expected = [float(tenth) * 200_000, float(tenth) * 199_999, float(1 + tenth / 8192) ** 200_000]
    assert [y.dtype for y in got] == ["float32"] * 3
    np.testing.assert_allclose(got, expected, rtol=1e-7)


def test_accumulators_are_wide(mode):
    x, n = T.fvector(), T.lvector()
    assert_same(x.sum().eval({x: np.float32([1e8, 1, -1e8])}), np.float32(1))
    assert_same(n.mean().eval({n: [2**62] * 4}), 2.0**62)
    assert_same(n.prod(dtype="float64").eval({n: [2**62] * 2}), 2.0**124)


def test_norms(mode):
    orders = [0, 1, 2, 3, 0.5, np.inf, -np.inf]
    cases = [(lambda x, p=p: x.norm(p, axis=1), lambda x, p=p: np.linalg.norm(x, p, 1)) for p in orders]
    agree(cases, np.int8([[100, -128, 0], [3, 4, -12]]))


def test_logsumexp(mode):
    cases = [
        (lambda x, a=a, k=k: T.logsumexp(x, a, k), lambda x, a=a, k=k: special.logsumexp(x, a, keepdims=k))
        for a in (None, 0, -1)
        for k in (False, True)
    ]
    agree(cases, np.array([[800, -800, 799], [-np.inf] * 3]))


def test_empty_axes(mode):
    agree(
        [lambda xp, x: [x.sum(0), x.prod(0), x.any(0), x.all(0), x.max(1), x.argmin(1), x.cumsum()]],
        np.ones((0, 3)),
    )
    x = T.matrix("x")
    assert np.isnan(x.mean().eval({x: np.ones((0, 3))}))
    for output in (x.max(0), x.min(), x.argmax(0)):
        fails_at_call(ValueError, output, {x: np.ones((0, 3))}, "'x'")


def test_gradients(mode):
    names = ["sum", "prod", "mean", "var", "std", "max", "min", "ptp", "cumsum", "cumprod", "logsumexp"]
    cases = [
        lambda x, name=name, axis=axis: getattr(T, name)(x, axis) for name in names for axis in (None, 1)
    ]
    gradients_agree(
        [*cases, lambda x: x.norm(2), lambda x: x.norm(3, 0), lambda x: x.argmax(0)], normal(2, 3)
    )


def test_bad_arguments():
    x = T.matrix("x")
    refused(ValueError, "Axis 2 .* 'x'", lambda: x.sum(2))
    refused(IndexError, "Axis -3 .* 'x'", lambda: x.argmax(-3))
    refused(ValueError, "'x'", lambda: x.cumsum(2))
    refused(ValueError, "'x'.* twice", lambda: x.mean((0, -2)))
    refused(TypeError, "axis", lambda: x.max(0.5))
    refused(TypeError, "axis", lambda: x.max(True))
    refused(TypeError, "symbolic 'i'", lambda: x.max(T.iscalar("i")))
    refused(TypeError, "acc_dtype.* 'x'", lambda: x.sum(acc_dtype="float32"))
