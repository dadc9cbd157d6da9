"""`logp_and_gradient` against SciPy's densities and their finite differences."""

# ruff: noqa: E402
import pickle

import numpy as np
import pytest
from scipy import special, stats

pm = pytest.importorskip("pymc", reason="PyTensor and PyMC need Python 3.12, and the extra `pymc`")
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt

from graphc.pymc import logp_and_gradient
from graphc.pytensor import python_ops

Y = np.array([0.4, 1.1, 2.5, 3.0])


def assert_density(f, expected, *points):
    for x in np.array(points, float):
        logp, gradient = f(x)
        steps = 1e-5 * np.eye(len(x))
        np.testing.assert_allclose(logp, expected(*x), rtol=1e-7)
        differences = [(expected(*(x + h)) - expected(*(x - h))) / 2e-5 for h in steps]
        np.testing.assert_allclose(gradient, differences, rtol=1e-6, atol=1e-7)


def test_the_vector_is_in_the_order_of_the_value_variables_and_has_jacobians():
    with pm.Model(coords={"group": "ab"}) as model:
        sigma = pm.HalfNormal("sigma", 2)
        mu = pm.Normal("mu", 1, 3, dims="group")
        pm.Normal("y", mu[[0, 1, 1, 0]], sigma, observed=Y)
        f = logp_and_gradient()

    def expected(s, a, b):
        priors = stats.halfnorm.logpdf(np.exp(s), scale=2) + s + stats.norm.logpdf([a, b], 1, 3).sum()
        return priors + stats.norm.logpdf(Y, [a, b, b, a], np.exp(s)).sum()

    assert_density(f, expected, [0.3, -1, 2], [-2, 0, 1])
    assert_density(pickle.loads(pickle.dumps(f)), expected, [0.3, -1, 2])
    assert python_ops(f) == [] and model.value_vars[0].name == "sigma_log__"
    with pytest.raises(ValueError, match=r"'position' is \(4,\), but must be \(3,\)"):
        f(np.zeros(4))


def test_censoring_and_truncation_have_gradients_in_the_shapes():
    with pm.Model() as model:
        k, b = pm.HalfFlat("k"), pm.HalfFlat("b")
        pm.Censored("y", pm.Gamma.dist(k, 2.0), lower=None, upper=3.0, observed=Y)
        pm.Truncated("p", pm.Beta.dist(k, b), upper=0.8, observed=Y / 4)

    def expected(s, t):
        gamma, beta = stats.gamma(np.exp(s), scale=0.5), stats.beta(np.exp(s), np.exp(t))
        return (
            s + t + gamma.logpdf(Y[:3]).sum() + gamma.logsf(3) + (beta.logpdf(Y / 4) - beta.logcdf(0.8)).sum()
        )

    assert_density(logp_and_gradient(model), expected, [0.5, 1], [-2, -1], [3, 0.2])


def test_a_truncated_normal_far_in_its_tail():
    with pm.Model() as model:
        pm.TruncatedNormal("y", pm.Flat("mu"), 1.0, lower=-2, upper=4, observed=Y)
    expected = lambda mu: stats.truncnorm.logpdf(Y, -2 - mu, 4 - mu, mu).sum()  # noqa: E731
    assert_density(logp_and_gradient(model), expected, [0.5], [-30], [40])


@pytest.mark.parametrize("check_bounds", [True, False])
def test_a_parameter_out_of_range_gives_minus_infinity_if_the_model_checks(check_bounds):
    with pm.Model(check_bounds=check_bounds) as model:
        pm.Bernoulli("y", pm.Flat("p"), observed=[1])
    assert logp_and_gradient(model)([2.0])[0] == (-np.inf if check_bounds else pytest.approx(np.log(2)))


def test_a_component_out_of_range_leaves_the_rest_of_a_sum_of_densities():
    with pm.Model() as model:
        parts = [pm.logp(pm.Normal.dist(0, sigma), 1.0) for sigma in (pm.Flat("sigma"), 2.0)]
        pm.Potential("mixed", pt.logaddexp(*parts))
    logp, gradient = logp_and_gradient(model)([-1.0])
    assert logp == pytest.approx(stats.norm.logpdf(1, 0, 2)) and gradient == 0


def test_a_users_check_raises():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("p", pytensor.raise_op.Assert("x is too large")(x, x < 1))
    f = logp_and_gradient(model)
    assert np.isfinite(f([0.0])[0])
    with pytest.raises(AssertionError, match="x is too large"):
        f([2.0])


def test_a_matrix_without_an_inverse_gives_nan():
    with pm.Model() as model:
        pm.Potential("p", pt.linalg.inv(pm.Flat("a", shape=(2, 2))).sum())
    assert np.isnan(logp_and_gradient(model)(np.ones(4))[0])


def test_a_quotient_of_data_stays_exact():
    with pm.Model() as model:
        weeks = pt.floor((pm.Data("day", np.array([50.0, 99.0])) - 1) / 49)
        pm.Potential("p", pm.Flat("x") * weeks)
    assert logp_and_gradient(model)([1.0])[0] == 3


def test_it_follows_set_data():
    with pm.Model(coords={"row": range(2), "term": "ab"}) as model:
        x, y = pm.Data("x", np.eye(2), dims=("row", "term")), pm.Data("y", Y[:2], dims="row")
        pm.Normal("seen", x @ pm.Flat("b", dims="term"), observed=y, dims="row")
        f = logp_and_gradient()
        assert_density(f, lambda *b: stats.norm.logpdf(Y[:2], b).sum(), [1, 2])
        rows = np.asfortranarray(np.arange(8.0).reshape(4, 2))
        pm.set_data({"x": rows, "y": Y}, coords={"row": range(4)})
        assert_density(f, lambda *b: stats.norm.logpdf(Y, rows @ b).sum(), [1, 2])
        model.set_dim("term", 3, "abc")
    with pytest.raises(ValueError, match="'term' has changed its length"):
        f([1.0, 2.0])


def test_named_axes():
    with pm.Model(coords={"row": range(4)}) as model:
        pmd.Normal("y", pmd.Flat("mu"), pmd.HalfFlat("s"), observed=pmd.as_xtensor(Y, dims=("row",)))
    expected = lambda mu, s: s + stats.norm.logpdf(Y, mu, np.exp(s)).sum()  # noqa: E731
    assert_density(logp_and_gradient(model), expected, [1, 0.5])


def test_a_float32_model():
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.Normal("x", 1, 2, shape=2)
        logp, gradient = logp_and_gradient(model)([0.0, 5.0])
    assert logp.dtype == gradient.dtype == np.float64
    np.testing.assert_allclose(
        [logp, *gradient], [stats.norm.logpdf([0, 5], 1, 2).sum(), 0.25, -1], rtol=1e-6
    )


class Dawson(pt.Op):
    itypes = otypes = (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(special.dawsn(inputs[0]))


class SmoothDawson(Dawson):
    def pullback(self, inputs, outputs, gradients):
        return [gradients[0] * (1 - 2 * inputs[0] * outputs[0])]


def test_an_op_in_python_has_its_own_gradient_and_is_listed():
    with pm.Model() as model:
        pm.Potential("p", (op := SmoothDawson())(2 * pm.Flat("x")))
    assert_density(f := logp_and_gradient(model), lambda x: special.dawsn(2 * x), [0.3])
    assert python_ops(f) == [op]


def test_a_model_without_a_gradient_names_the_variable():
    with pm.Model() as model:
        pm.Potential("p", pm.Normal("smooth") + Dawson()(pm.Normal("rough")))
    with pytest.raises(TypeError, match=r"(?s)no gradient in 'rough'.*Dawson.*test_density.py"):
        logp_and_gradient(model)
    with pm.Model() as model:
        pm.Poisson("count", pm.HalfNormal("rate"))
    with pytest.raises(TypeError, match="'count' is discrete"):
        logp_and_gradient(model)


def test_a_quotient_that_is_rounded_stays_exact():
    with pm.Model() as model:
        shift = pt.round(pm.Flat("shift"))
        pm.Potential("p", pt.floor((pm.Data("day", np.array([49.0, 98.0])) - shift) / pm.Data("width", 49.0)))
    assert logp_and_gradient(model)([0.1])[0] == 3


def test_no_observations_add_nothing_whatever_the_parameters():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("sigma"), observed=np.zeros(0))
    assert_density(logp_and_gradient(model), stats.norm.logpdf, [-1])


def test_data_of_length_one_does_not_broadcast():
    with pm.Model():
        pm.Normal("y", pm.Data("x", Y) * pm.Flat("b"), observed=Y)
        f = logp_and_gradient()
        pm.set_data({"x": [2.0]})
    with pytest.raises(ValueError, match="broadcast"):
        f([1.0])


def test_stable_forms_hold_for_data_of_any_length():
    with pm.Model() as model:
        a, b = pm.Data("x", Y) * pm.Flat("a"), pm.Data("z", -Y) * pm.Flat("b")
        pm.Potential("p", pt.log(pt.exp(a) + pt.exp(b)) + pt.log(pt.exp(a) / (pt.exp(a) + pt.exp(b))))
    assert_density(logp_and_gradient(model), lambda a, b: (a * Y).sum(), [900, -500])


def test_an_infinite_bound_has_no_gradient():
    upper = np.array([np.inf, 4, 5, np.inf])
    with pm.Model() as model:
        pm.TruncatedNormal("y", pm.Flat("mu"), pm.HalfFlat("s"), lower=0, upper=upper, observed=Y)

    def expected(mu, s):
        return s + stats.truncnorm.logpdf(Y, -mu / np.exp(s), (upper - mu) / np.exp(s), mu, np.exp(s)).sum()

    assert_density(logp_and_gradient(model), expected, [-1, 0.2], [1, 0.2])


def test_a_censored_weibull_far_in_its_tail():
    with pm.Model() as model:
        lifetime = pm.Weibull.dist(pm.HalfFlat("k"), pt.exp(pm.Flat("eta") * Y))
        pm.Censored("y", lifetime, lower=None, upper=3.0, observed=Y)

    def expected(s, eta):
        z = np.log(Y) - eta * Y
        return s + (s - np.log(Y) + np.exp(s) * z)[:3].sum() - np.exp(np.exp(s) * z).sum()

    assert_density(logp_and_gradient(model), expected, [0.3, 0.5], [0.5, -2], [1, 400])


@pytest.mark.parametrize("base", [Y, np.array([0.0, 1, 2, 3])])
def test_powers_of_data_and_of_parameters(base):
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        pm.Potential("p", (base / pt.exp(b)) ** a + pt.sigmoid(b) ** np.arange(4))
    expected = lambda a, b: ((base / np.exp(b)) ** a + special.expit(b) ** np.arange(4)).sum()  # noqa: E731
    assert_density(logp_and_gradient(model), expected, [1.5, 1], [3, -2], [1.2, 300])


def test_powers_of_negative_numbers_and_of_integers_stay_exact():
    with pm.Model() as model:
        a = pm.Flat("a")
        pm.Potential("p", (-2.0) ** a + 5 ** a.astype("int64") + pt.floor(10.0**a))
    assert logp_and_gradient(model)([3.0])[0] == -8 + 125 + 1000


def test_quotients_keep_their_stable_forms():
    with pm.Model() as model:
        z = pm.Flat("z") * Y
        pm.Potential("p", Y * (pt.exp(z) / pt.exp(z).sum()) + pt.log(1 - pt.erfc(z) / 2))
    expected = lambda z: Y @ special.softmax(z * Y) + special.log_ndtr(2**0.5 * z * Y).sum()  # noqa: E731
    assert_density(logp_and_gradient(model), expected, [0.3], [900], [-20])


@pytest.mark.parametrize("length", [0, 4])
def test_a_check_on_a_part_of_a_joined_term(length):
    with pm.Model() as model:
        part = pm.logp(pm.Normal.dist(0, pm.Flat("sigma")), Y[:length])
        pm.Potential("p", pt.concatenate([part, np.ones(2)]))
    f = logp_and_gradient(model)
    assert_density(f, lambda sigma: 2 + stats.norm.logpdf(Y[:length], 0, sigma).sum(), [1.5])
    assert f([-1.0])[0] == (-np.inf if length else 2)


def test_a_check_on_what_is_subtracted_or_not_chosen_stays_in_place():
    with pm.Model() as model:
        first, second = (pm.logp(pm.Normal.dist(0, pm.Flat(name)), 1.0) for name in "ab")
        pm.Potential("p", pt.switch(pm.Flat("c") > 0, first, 0) - second)
    f = logp_and_gradient(model)
    assert f([-1.0, 1, -1])[0] == pytest.approx(-stats.norm.logpdf(1))
    assert f([-1.0, 1, 1])[0] == -np.inf and f([1.0, -1, 1])[0] == np.inf
