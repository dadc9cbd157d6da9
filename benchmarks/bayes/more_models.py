"""More PyMC models on seeded synthetic data, of other kinds than those in `models.py`."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor.signal import convolve1d
from scipy.special import expit, softmax

MODELS = {}


def model(build):
    MODELS[build.__name__] = build
    return build


@model
def stochastic_volatility():
    rng = np.random.default_rng(0)
    returns = np.exp(np.cumsum(rng.normal(0, 0.05, 1000)) - 2) * rng.standard_t(8, 1000)
    with pm.Model() as m:
        start = pm.Normal.dist(-2, 2)
        level = pm.GaussianRandomWalk("level", sigma=pm.Exponential("step", 10), init_dist=start, steps=999)
        pm.StudentT("returns", nu=pm.Gamma("nu", 2, 0.1), sigma=pt.exp(level), observed=returns)
    return m


@model
def item_response():
    rng = np.random.default_rng(1)
    person, item = rng.integers(200, size=4000), rng.integers(30, size=4000)
    right = rng.binomial(1, expit(rng.normal(size=200)[person] - rng.normal(size=30)[item]))
    with pm.Model() as m:
        ability, difficulty = pm.ZeroSumNormal("ability", shape=200), pm.Normal("difficulty", shape=30)
        slope = pm.LogNormal("slope", 0, 0.5, shape=30)
        pm.Bernoulli("right", logit_p=slope[item] * (ability[person] - difficulty[item]), observed=right)
    return m


@model
def ordinal():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(1000, 4))
    rating = np.digitize(x @ [1, -0.5, 0.3, 0] + rng.logistic(size=1000), [-2, -0.5, 0.5, 2])
    with pm.Model() as m:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 3, shape=4, transform=ordered, initval=[-2, -1, 1, 2])
        pm.OrderedLogistic("rating", x @ pm.Normal("b", shape=4), cuts, compute_p=False, observed=rating)
    return m


@model
def gaussian_process():
    rng = np.random.default_rng(3)
    x = np.sort(rng.uniform(0, 10, 80))[:, None]
    y = np.sin(x[:, 0]) + rng.normal(0, 0.2, 80)
    with pm.Model() as m:
        cov = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("ell", 2, 1))
        pm.gp.Marginal(cov_func=cov).marginal_likelihood("y", X=x, y=y, sigma=pm.HalfNormal("noise"))
    return m


@model
def survival():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(800, 3))
    time, end = np.exp(1 + x @ [0.3, -0.2, 0.1]) * rng.weibull(1.5, 800), rng.uniform(1, 8, 800)
    with pm.Model() as m:
        scale = pt.exp(pm.Normal("a", 0, 2) + x @ pm.Normal("b", shape=3))
        lifetime = pm.Weibull.dist(pm.LogNormal("shape", 0, 0.5), scale)
        pm.Censored("time", lifetime, lower=None, upper=end, observed=np.minimum(time, end))
    return m


@model
def multinomial_logit():
    rng = np.random.default_rng(5)
    x = rng.normal(size=(1000, 6))
    choice = rng.multinomial(1, softmax(x @ rng.normal(0, 0.6, (6, 4)), axis=1)).argmax(1)
    with pm.Model() as m:
        utility = pm.ZeroSumNormal("a", shape=4) + pm.Data("x", x) @ pm.Normal("b", shape=(6, 4))
        pm.Categorical("choice", logit_p=utility, observed=choice)
    return m


@model
def zero_inflated():
    rng = np.random.default_rng(6)
    x, park = rng.normal(size=(1500, 3)), rng.integers(12, size=1500)
    catch = rng.binomial(1, 0.7, 1500) * rng.poisson(np.exp(0.8 + x @ [0.4, -0.3, 0]))
    with pm.Model() as m:
        effect = pm.HalfNormal("spread", 0.5) * pm.Normal("z", shape=12)
        rate = pt.exp(pm.Normal("a", 0, 2) + x @ pm.Normal("b", shape=3) + effect[park])
        pm.ZeroInflatedPoisson("catch", pm.Beta("psi", 2, 2), rate, observed=pm.Data("counts", catch))
    return m


@model
def horseshoe():
    rng = np.random.default_rng(7)
    x = rng.normal(size=(200, 60))
    y = x[:, :4] @ [2, -1.5, 1, 0.7] + rng.normal(0, 1, 200)
    with pm.Model() as m:
        tau, local = pm.HalfStudentT("tau", 2, 0.01), pm.HalfStudentT("local", 5, shape=60)
        slab = pm.InverseGamma("slab", 2, 4)
        shrunk = local * pt.sqrt(slab / (slab + tau**2 * local**2))
        b = pm.Deterministic("b", tau * shrunk * pm.Normal("z", shape=60))
        pm.Normal("y", x @ b, pm.HalfNormal("sigma", 2), observed=y)
    return m


@model
def correlated_outcomes():
    rng = np.random.default_rng(8)
    y = rng.multivariate_normal(np.arange(5.0), 0.5 + 0.5 * np.eye(5), 400)
    with pm.Model() as m:
        chol, _, _ = pm.LKJCholeskyCov("cov", n=5, eta=2, sd_dist=pm.HalfNormal.dist(2, shape=5))
        pm.MvNormal("y", pm.Normal("mu", 0, 5, shape=5), chol=chol, observed=y)
    return m


@model
def hidden_markov():
    """Three regimes, which the forward algorithm sums out."""
    rng = np.random.default_rng(9)
    state = np.cumsum(rng.random(300) < 0.1) % 3
    y = rng.normal(np.array([-3, 0, 3])[state], 0.8)

    def step(emission, forward, moves):
        return emission + pt.logsumexp(forward[:, None] + moves, axis=0)

    with pm.Model() as m:
        mu = pm.Normal("mu", 0, 4, shape=3, transform=pm.distributions.transforms.ordered, initval=[-2, 0, 2])
        moves = pt.log(pm.Dirichlet("moves", 1 + 4 * np.eye(3)))
        emissions = pm.logp(pm.Normal.dist(mu, pm.HalfNormal("sigma")), y[:, None])
        forward = pytensor.scan(step, [emissions[1:]], [emissions[0]], [moves], return_updates=False)
        pm.Potential("likelihood", pt.logsumexp(forward[-1]))
    return m


@model
def marketing_mix():
    rng = np.random.default_rng(10)
    spend, lags = rng.gamma(2, 0.5, (3, 160)), np.arange(8)
    carried = np.array([np.convolve(row, 0.5**lags)[:160] for row in spend])
    sales = 2 + [1, 0.5, 1.5] @ np.tanh(0.4 * carried) + rng.normal(0, 0.1, 160)
    with pm.Model() as m:
        adstock = convolve1d(pm.Data("spend", spend), pm.Beta("decay", 2, 2, shape=(3, 1)) ** lags)[:, :160]
        response = pt.tanh(pm.Gamma("saturation", 3, 6, shape=(3, 1)) * adstock)
        mean = pm.Normal("base", 2, 1) + pm.HalfNormal("effect", 2, shape=3) @ response
        pm.Normal("sales", mean, pm.HalfNormal("sigma"), observed=sales)
    return m


@model
def overdispersed_shares():
    rng = np.random.default_rng(11)
    counts = np.array([rng.multinomial(50, p) for p in rng.dirichlet([6, 3, 2, 1, 4], 150)])
    trials = rng.integers(10, 60, 300)
    hits = rng.binomial(trials, rng.beta(4, 10, 300))
    with pm.Model() as m:
        concentration = pm.LogNormal("c", 2, 1) * pm.Dirichlet("shares", np.ones(5))
        pm.DirichletMultinomial("counts", n=50, a=concentration, observed=counts)
        rate, size = pm.Beta("rate", 1, 1), pm.Pareto("size", 1.5, 1)
        pm.BetaBinomial("hits", alpha=rate * size, beta=(1 - rate) * size, n=trials, observed=hits)
    return m
