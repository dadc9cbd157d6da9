"""NumPy's everyday functions: values, dtypes, derivatives, batches, edge cases and bad input."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special
from support import check_derivatives, run, sample
from tensor.checks import agree, assert_same, fails_at_call, normal, refused, source_of, variables_like
from tensor.everyday import SEARCHES, TOPICS

import graphc
import graphc.tensor as T

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
M, V = normal(3, 4), normal(4)
nan, inf = np.nan, np.inf
EVERYTHING = {**TOPICS, "searches": SEARCHES}


@pytest.fixture(autouse=True)
def _only_the_graph_is_at_stake():
    with graphc.config.change_flags(mode="reference"):
        yield


def flat_floats(cases, *inputs):
    return [y.flatten() for case in cases for y in case(T, *inputs) if y.dtype == "float64"]


@pytest.mark.parametrize("topic", EVERYTHING)
def test_values_in_float32(topic):
    # NumPy rounds a step of this one to float32, and then gives float64.
    cases = [case for case in EVERYTHING[topic] if "nanquantile" not in source_of(case)]
    agree(cases, normal(4, 5, dtype="float32"), normal(5, dtype="float32"))


@pytest.mark.parametrize("topic", EVERYTHING)
def test_values_through_numpys_own_functions(topic):
    def spelled(case):
        # NumPy does not look for variables in the lists that `array` is given.
        xp = T if "xp.array(" in source_of(case) else np
        return lambda m, v: case(xp, m, v), lambda m, v: case(np, m, v)

    agree([spelled(case) for case in EVERYTHING[topic]], M, V)


def assert_slopes_agree(cases, *points):
    """Forward mode against central differences, for each element, and reverse mode against forward."""
    inputs, steps = variables_like(points), [sample(p.shape, seed=3) for p in points]
    y = T.concatenate(flat_floats(cases, *inputs))
    value = graphc.function(inputs, y, on_unused_input="ignore")
    ahead, behind = (value(*(p + h * s for p, s in zip(points, steps, strict=True))) for h in (1e-6, -1e-6))
    weights = sample(ahead.shape)
    pushed = graphc.Rop(y, inputs, list(map(T.constant, steps)))
    pulled = graphc.grad(y @ weights, inputs, disconnected_inputs="ignore")
    forward, *reverse = graphc.function(inputs, [pushed, *pulled], on_unused_input="ignore")(*points)
    np.testing.assert_allclose(forward, (ahead - behind) / 2e-6, rtol=1e-6, atol=1e-7, equal_nan=False)
    np.testing.assert_allclose(sum(map(np.vdot, reverse, steps)), forward @ weights, rtol=1e-11)


@pytest.mark.parametrize("topic", EVERYTHING)
def test_derivatives(topic):
    assert_slopes_agree(EVERYTHING[topic], M, V)


@pytest.mark.parametrize("topic", TOPICS)
def test_batches(topic):
    def batched(case):
        ours = graphc.vectorize(lambda m, v: case(T, m, v))
        return ours, lambda ms, vs: [*map(np.stack, zip(*map(case, [np] * 2, ms, vs), strict=True))]

    agree([batched(case) for case in TOPICS[topic]], np.stack([M, -M[::-1]]), np.stack([V, V[::-1] / 2]))


@pytest.mark.slow
@pytest.mark.parametrize("topic", EVERYTHING)
def test_compiled_code(topic):
    with graphc.config.change_flags(mode="native"):
        agree(EVERYTHING[topic], M, V, also=[(normal(4, 5), normal(5)), (normal(9, 6), normal(6))])
        test_derivatives(topic)
        if topic in TOPICS:
            test_batches(topic)


@pytest.mark.slow
@pytest.mark.parametrize("topic", EVERYTHING)
def test_second_derivatives(topic):
    check_derivatives(lambda m, v: [T.concatenate(flat_floats(EVERYTHING[topic], m, v))], M, V)


def test_compiled_code_for_lengths_that_change():
    cases = [
        lambda xp, a, b: [xp.convolve(a, b, "same"), xp.correlate(a, b, "same"), xp.polyval(a, b)],
        lambda xp, a, b: [np.maximum.accumulate(a), xp.histogram(a, 3, (-1, 1))[0], xp.nanmedian(a)],
    ]
    others = [(normal(n), normal(k)) for n, k in [(4, 9), (9, 4)]] + [(np.r_[V, nan, 9], np.r_[inf, 1])]
    with graphc.config.change_flags(mode="native"):
        agree(cases, normal(7), normal(2), also=others)


def test_filters_of_every_length_and_dtype():
    cases = [
        lambda xp, a, b: [
            f(a, b, mode) for f in (xp.convolve, xp.correlate) for mode in ("full", "same", "valid")
        ]
    ]
    pairs = [(normal(n), normal(k)[::-1]) for n in range(1, 5) for k in range(1, 5)]
    agree(cases, V, np.array([inf, 1]), also=[*pairs, (np.array([2, 1, nan]), V), (np.array([1, -inf]), V)])
    agree(cases, np.int8([1, 100, -3]), np.int8([2, 5]))
    agree(cases, V > 0, np.array([True, False]))
    agree([lambda xp, x: xp.convolve(x[0], x)], V)


def test_integers():
    cases = [
        lambda xp, m: [xp.nansum(m), xp.nanmean(m, 0), xp.nanvar(m), xp.nanmax(m), xp.nanargmin(m, 1)],
        lambda xp, m: [xp.nanmedian(m), xp.nanquantile(m, 0.3), xp.average(m, 1, abs(m[0])), xp.corrcoef(m)],
        lambda xp, m: [
            *xp.gradient(m),
            xp.trapezoid(m),
            xp.polyval(m[0], m),
            xp.vander(m[0]),
            xp.polyint(m[0]),
        ],
        lambda xp, m: [*xp.histogram(m, 5), *xp.histogram(m, [0, 3, 15], weights=m), xp.polyder(m[0])],
        lambda xp, m: [xp.round(m, -1), xp.round(m, 2), np.maximum.accumulate(m > 9), xp.signbit(m)],
        lambda xp, m: [xp.insert(m, 0, 7), xp.select([m > 0], [m], -1), xp.inner(m, m), xp.isin(m, 2.5)],
        lambda xp, m: [xp.bitwise_invert(m), xp.bitwise_left_shift(m, 1), xp.bitwise_right_shift(m, 1)],
    ]
    agree(cases, np.int32([[15, -25, 3, 7], [0, 35, 3, 12]]))


def test_boolean_weights_count():
    assert T.histogram([1, 2, 3], 1, weights=[True, False, True])[0].eval().tolist() == [2]


def test_nan_and_infinity():
    cases = [
        lambda xp, m: [
            f(m, 1) for f in (xp.nansum, xp.nanmean, xp.nanmax, xp.nanmin, xp.nanstd, xp.nanmedian)
        ],
        lambda xp, m: [xp.nanvar(m, 1, ddof=1), xp.nanquantile(m[:3], [[0, 0.4]], 1, keepdims=True)],
        lambda xp, m: [xp.nanquantile(m, 0.6, 1, method="nearest"), np.minimum.accumulate(m, 1), xp.sinc(m)],
        lambda xp, m: [f(m[:, :0], 1) for f in (xp.nansum, xp.nanmean, xp.nanvar, xp.nanmedian)],
        lambda xp, m: [xp.isin(m, m), xp.isin(m, [nan, inf]), xp.digitize(m, [1, 2]), xp.setxor1d(m, m[0])],
        lambda xp, m: [xp.histogram(m, 2, (1, 3))[0], xp.histogram(m, [-inf, 2, 2, inf])[0], *xp.modf(m)],
        lambda xp, m: [xp.isposinf(m), xp.isneginf(m), xp.array_equal(m, m), xp.array_equal(m, m, True)],
    ]
    agree(cases, np.array([[nan, nan, nan], [nan, 2, nan], [3, nan, 1], [inf, 1, nan], [1, -inf, inf]]))
    assert T.nanargmax([nan, -inf]).eval() == 1


def test_nan_gets_no_gradient():
    m, values = T.dmatrix("m"), np.array([[nan, nan, nan], [3, nan, 1]])
    median = lambda x, axis: T.nanquantile(x, 0.5, axis)  # noqa: E731
    slopes = {T.nanmean: 0.5, T.nanmedian: 0.5, median: 0.5, T.nanmax: [1, 0], T.nanstd: [0.5, -0.5]}
    for f, wanted in slopes.items():
        expected = np.zeros((2, 3))
        expected[1, ::2] = wanted
        assert_same(graphc.grad(f(m, 1).sum(), m).eval({m: values}), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_histograms_of_values_on_the_edges(dtype):
    cases = [
        lambda xp, x: [part for n in (1, 7, 10, 30) for part in xp.histogram(x, n)],
        lambda xp, x: [*xp.histogram(x, 10, (0.1, 1.1)), *xp.histogram(x[:0]), *xp.histogram(x[:1], 2)],
    ]
    agree(cases, (np.arange(31) / 10).astype(dtype), also=[((np.arange(71) * 0.3 - 7).astype(dtype),)])


def test_the_first_of_a_running_extreme_gets_the_gradient():
    x = T.dvector("x")
    slopes = [graphc.grad(f(x).sum(), x).eval({x: [1, 1, 0, 3, 3, nan, 5]}) for f in (T.cummax, T.cummin)]
    assert [s.tolist() for s in slopes] == [[3, 0, 0, 2, 0, 2, 0], [2, 0, 3, 0, 0, 2, 0]]
    assert T.cummax([[1, 0], [3, 2]]).eval().tolist() == [1, 1, 3, 3]


def test_tensors_from_lengths():
    cases = [
        lambda xp, n: [xp.identity(n, "int8"), *xp.triu_indices(n), *xp.tril_indices(n, -1, n + 2)],
        lambda xp, n: [xp.indices((n, 2)), *xp.indices((2, n), "int32", sparse=True), xp.kaiser(n, 2.5)],
        lambda xp, n: [f(n) for f in (xp.hanning, xp.hamming, xp.blackman, xp.bartlett)],
        lambda xp, n: [xp.logspace(0, 2, n), xp.geomspace(-1, -1000, n), xp.logspace(0, 4, n, dtype="int32")],
    ]
    agree(cases, np.array(5), also=[(np.array(0),), (np.array(1),)])
    assert T.empty((2, 1)).eval().tolist() == np.empty_like(T.ones((2, 1))).eval().tolist() == [[0], [0]]


def test_python_numbers_stay_weak():
    x = T.fvector("x")
    results = [
        *(T.pi * x, T.array([x[0], 1.5]), T.array(2.0) * x, T.append(x, 1.0), T.block([x, 1]), T.round(x, 1)),
        *(T.logspace(0, 1) * x, T.polyder(x), T.polyint(x), T.beta(x, 0.5), T.diff(x, prepend=0)),
    ]
    assert {y.dtype for y in results} == {"float32"} and x[T.newaxis].ndim == 2
    assert (T.e, T.inf, T.euler_gamma) == (np.e, inf, np.euler_gamma) and np.isnan(T.nan)
    assert T.result_type(x, 1.0) == "float32" and T.ndim([[x]]) == 3


def test_round():
    x = np.array([0.125, -2.5, 1e308, -15.0, nan])
    found = run(lambda x: [round(x, 2), T.round(x, 400), T.round(x[:4], -400)], x)
    for got, wanted in zip(found, [[0.12, *x[1:]], x, np.zeros(4)], strict=True):
        assert_same(got, wanted)
    away = "half_away_from_zero"
    found = run(
        lambda x: [T.round(x, away), x.round(mode=away), T.round(x, 2, away), T.round(x, None)], x[:2]
    )
    assert [y.tolist() for y in found] == [[0, -3], [0, -3], [0.13, -2.5], [0, -2]]


def test_put_along_axis():
    def put(xp, m, indices, values, axis):
        m = m.copy()
        result = xp.put_along_axis(m, indices, values, axis)
        return m if xp is np else result

    def case(xp, m, v):
        rows = put(xp, m, m.argsort(1)[:, :2], v[:2], 1)
        return [rows, put(xp, m, m.argmax(0)[None], 0, 0), put(xp, m, np.array([5, 0, 5]), v[1:], None)]

    agree([case], M, V)
    assert_slopes_agree([case], M, V)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
def test_derivatives_of_sinc_near_zero(dtype, tolerance):
    x, points = T.vector("x", dtype), np.array([0, 1e-30, -1e-8, 1e-3, 0.05, 0.318, 0.319, 1, 7.3], dtype)
    outputs = [T.sinc(x)]
    for _ in range(3):
        outputs.append(graphc.grad(outputs[-1].sum(), x))
    for order, got in enumerate(graphc.function([x], outputs)(points)):
        with mp.workdps(80):
            wanted = [float(mp.diff(mp.sincpi, mp.mpf(float(t)), order)) for t in points]
        np.testing.assert_allclose(got[:5], wanted[:5], tolerance, 1e-60)
        np.testing.assert_allclose(got, wanted, tolerance, tolerance * 3**order)


def test_special_functions_at_the_edges(mode):
    def build(xp, x):
        return [xp.log_expit(x), xp.entr(x), xp.rel_entr(x[:, None], x), xp.beta(x[:, None][:6], x[1:6])] + [
            xp.beta(x[7:11, None], x[1:6]),
            xp.beta(x[7:11], x[9]),
            xp.beta(x[6], x[1]),
        ]

    x = np.array([0, 0.5, 1, 1 + 1e-9, 2, 30, nan, -0.5, -1, -1.75, -4, 1e-300, 1e300, -800, inf, -inf])
    for got, wanted in zip(run(lambda x: build(special, x), x), build(special, x), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12)


def test_derivatives_of_special_functions():
    check_derivatives(lambda x, y: [T.beta(x, y)], np.array([-0.3, -1.4]), np.array([[0.1], [4.0]]))
    x, y = T.dvectors("xy")
    slopes = [*graphc.grad(T.rel_entr(x, y).sum(), [x, y]), graphc.grad(T.entr(x).sum(), x)]
    found = graphc.function([x, y], slopes)([0, 0, -1, 1], [2, 0, 1, 1])
    assert [s.tolist() for s in found] == [[-inf, 0, 0, 1], [0, 0, 0, -1], [inf, inf, 0, -1]]
    # A probability that underflows to 0 leaves the gradient finite.
    p = T.nnet.softmax(x, -1)
    for cost in (T.entr(p).sum(), T.rel_entr(p, 0.5).sum()):
        assert graphc.grad(cost, x).eval({x: [0, -2000]}).tolist() == [0, 0]


m, v, u = T.dmatrix("m"), T.dvector("v"), T.dvector("u")


@pytest.mark.parametrize(
    ("error", "pattern", "build"),
    [
        (TypeError, "numbers of axes differ", lambda: T.array([v, 1])),
        (OverflowError, "int8 cannot hold 300", lambda: T.array([v[0], 300], "int8")),
        (OverflowError, "uint8 cannot hold -1", lambda: T.asarray([[2, -1]], "uint8")),
        (ValueError, "2 or more axes", lambda: v.mT),
        (TypeError, "fixed integer for `decimals`", lambda: T.round(v, 0.5)),
        (TypeError, r"arrays\[0\]` is a tuple", lambda: T.block([(v, v)])),
        (ValueError, "different depths", lambda: T.block([[v], v])),
        (ValueError, "is empty", lambda: T.block([[]])),
        (TypeError, "fixed integer for the number of pieces", lambda: T.array_split(v, v.shape[0])),
        (ValueError, "into 0 pieces", lambda: T.array_split(v, 0)),
        (ValueError, "mode of `convolve`", lambda: T.convolve(v, v, "half")),
        (ValueError, "must be a vector", lambda: T.correlate(m, v)),
        (TypeError, "1 spacings for 2 axes.*graphc.grad", lambda: T.gradient(m, v)),
        (TypeError, "graphc.grad", lambda: T.gradient(v.sum(), v)),
        (ValueError, "1 or 2", lambda: T.gradient(v, edge_order=3)),
        (ValueError, "dx=", lambda: T.trapezoid(v, 0.1)),
        (TypeError, "need the shape", lambda: T.average(m, weights=v)),
        (ValueError, "no rule 'auto'", lambda: T.histogram(v, "auto")),
        (ValueError, "pair of numbers", lambda: T.histogram(v, range=(0, 1, 2))),
        (TypeError, "are boolean", lambda: T.select([v], [v])),
        (ValueError, "as many choices", lambda: T.select([v > 0], [v, v])),
        (TypeError, "or neither", lambda: T.where(v > 0, v)),
        (ValueError, "return a copy", lambda: T.put_along_axis(v, [0], 1, 0, inplace=True)),
        (ValueError, "needs an `axis`", lambda: T.cumulative_sum(m)),
    ],
)
def test_bad_arguments(error, pattern, build):
    refused(error, pattern, build)


@pytest.mark.parametrize(
    ("error", "pattern", "build"),
    [
        (ValueError, "which is empty", lambda: T.convolve(v, u[:0])),
        (ValueError, "3 or more samples", lambda: T.gradient(u, edge_order=2)),
        (ValueError, "coordinates", lambda: T.gradient(v, u)),
        (ValueError, "coordinates", lambda: T.trapezoid(v, u)),
        (ValueError, "multiplied with", lambda: T.vecdot(v, u[:1])),
        (ValueError, "all NaN", lambda: T.nanargmax(v * nan)),
        (ValueError, "is empty", lambda: T.nanmax(v[:0])),
        (ZeroDivisionError, "add up to zero", lambda: T.average(u, weights=u)),
        (ValueError, "which it weights", lambda: T.average(v, weights=u[:1])),
        (ValueError, "finite and ascending", lambda: T.histogram(v * nan)[0]),
        (ValueError, "at least one bin", lambda: T.histogram(v, 0)[0]),
        (ValueError, "that ascend", lambda: T.histogram(u, v)[0]),
        (ValueError, "neither ascend nor descend", lambda: T.digitize(u, v)),
        (ValueError, "include zero", lambda: T.geomspace(0, u)),
        (ValueError, "splits_size", lambda: T.hsplit(v, 2)[0]),
        (IndexError, "out of range", lambda: T.delete(v, 3)),
        (IndexError, "out of range", lambda: T.insert(v, [4], 0)),
    ],
)
def test_bad_values(error, pattern, build):
    fails_at_call(error, build(), {v: [1, 3, 2], u: [-1, 1]}, pattern)
