import numpy as np
import pytest
from scipy import special
from tensor.checks import agree, gradients_agree, normal, refused

import graphc
import graphc.tensor as T

METHODS = """arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh deg2rad exp exp2 expm1 floor log log10
log1p log2 rad2deg sin sinh sqrt tan tanh trunc round"""
UNARY = "abs sign square negative reciprocal isnan isinf isfinite logical_not"
BINARY = """add subtract multiply divide true_divide floor_divide mod power maximum minimum arctan2 logaddexp
less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor divmod"""
SPECIAL = "erf erfc erfcx erfinv erfcinv gamma gammaln psi digamma"


def by_name(names):
    return [lambda xp, *inputs, name=name: getattr(xp, name)(*inputs) for name in names.split()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_numpys_names(mode, dtype):
    x = np.array([-2.5, -0.3, 0, 0.6, 1.5, 3.25], dtype)
    methods = [(lambda x, n=name: getattr(x, n)(), getattr(np, name)) for name in METHODS.split()]
    agree(by_name(f"{METHODS} {UNARY}") + methods, x)
    agree(by_name(BINARY), x, np.array([[2], [-0.5], [0]], dtype))


def test_special_functions(mode):
    cases = [(lambda x, n=name: getattr(T, n)(x), getattr(special, name)) for name in SPECIAL.split()]
    agree([*cases, (lambda x: T.tri_gamma(x), lambda x: special.polygamma(1, x))], np.array([0.1, 0.5, 0.9]))


def test_bits_and_several_operands(mode):
    agree(
        [
            *by_name("bitwise_and bitwise_or bitwise_xor left_shift right_shift"),
            lambda xp, x, y: [xp.bitwise_not(x), xp.invert(y), xp.isfinite(x), xp.where(x - 6, x, y)],
            (
                lambda x, y: [T.add(x), T.add(x, y, 2), T.mul(x, y, x, 3)],
                lambda x, y: [x, x + y + 2, 3 * x * x * y],
            ),
            (lambda x, y: [T.and_(x, y, 3), T.or_(x, y, 8)], lambda x, y: [x & y & 3, x | y | 8]),
        ],
        np.array([6, -3, 15]),
        np.array([3, 0, 2]),
    )


def test_rounding_and_clipping(mode):
    agree(
        [
            (lambda x: T.round(x, "half_away_from_zero"), lambda x: np.array([-3.0, -1, 1, 2, 3, 2])),
            (lambda x: T.iround(x), lambda x: np.array([-2, 0, 0, 2, 2, 2])),
            lambda xp, x: [xp.clip(x, -1, 2), x.clip(0, None), x.clip(None, x[::-1])],
        ],
        np.array([-2.5, -0.5, 0.5, 1.5, 2.5, 2.4]),
    )


def test_closeness(mode):
    values = np.array([0, 1e-9, 1, 1 + 1e-6, 1.001, np.inf, -np.inf, np.nan])
    cases = [
        lambda xp, a, b: [xp.isclose(a, b), xp.isclose(a, b, equal_nan=True), xp.isclose(a, b, 0.01, 0)],
        lambda xp, a, b: xp.stack([xp.allclose(a, b), xp.allclose(a, a), xp.allclose(b, b, equal_nan=True)]),
    ]
    agree(cases, values[:, None], values)
    agree(cases, np.uint8([[0], [255]]), np.uint8([1, 255]))


def test_gradients(mode):
    cases = [lambda x: T.sqr(x), lambda x: T.inv(x), lambda x: x.deg2rad(), lambda x: T.mul(x, x, x[0])]
    gradients_agree([*cases, lambda x: x.copy().clip(0, None), lambda x: T.exp([x[0], x[2]])], normal(4))


def test_bad_arguments():
    x = T.vector("x")
    refused(ValueError, "half_to_even", lambda: x.round("up"))
    refused(TypeError, "at least one", lambda: T.add())
    refused(TypeError, "operands", lambda: T.exp(x, x))
    refused(TypeError, "float64", lambda: x << 1)


def test_an_integer_to_a_negative_power_is_refused(mode):
    k = T.lvector("k")
    for build in (lambda: k**-1, lambda: T.power(2, -3), lambda: k ** np.array([1, -2])):
        with pytest.raises(ValueError, match=r"negative power.*10\.0 \*\* -k"):
            build()
    for power in (
        10**k,
        np.power(k, k),
        graphc.vectorize(lambda n: 2**n)(k),
        graphc.map(lambda n: 2**n, k)[0],
    ):
        with pytest.raises(ValueError, match=r"(?s)negative power.*test_elementwise.py"):
            power.eval({k: [2, -1]})
    assert (10**k).eval({k: [2, 0]}).tolist() == [100, 1]
    assert (2.0**k).eval({k: [2, -1]}).tolist() == [4, 0.5]
