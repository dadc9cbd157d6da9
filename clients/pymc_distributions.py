"""Compares `graphc.pymc.logp_and_gradient` with PyMC's own, for every distribution that PyMC has.

    pytest clients/pymc_distributions.py

Each parameter is a free variable, so the gradient in it is checked too. A continuous distribution is there
twice, as a free variable with its transform and as observations. PyMC's side is interpreted by NumPy and
SciPy, after all of its usual rewrites.
"""

import inspect
import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.pytensorf import compile as pymc_compile
from pymc.pytensorf import join_nonshared_inputs
from pytensor.compile.mode import Mode

import graphc.pymc

_numbers = itertools.count()
RING = np.roll(np.eye(4, dtype=int), 1, 0) + np.roll(np.eye(4, dtype=int), -1, 0)


def real(centre=0.0, shape=()):
    return centre + pm.Flat(f"p{next(_numbers)}", shape=shape)


def positive(centre=1.0, shape=()):
    return centre * pt.exp(real(0, shape))


def chance(shape=()):
    return pt.sigmoid(real(-0.3, shape))


def simplex(length):
    return pt.special.softmax(real(0, length), axis=-1)


def covariance(order):
    factor = pt.eye(order) + 0.1 * real(0, (order, order))
    return factor @ factor.T + 0.5 * pt.eye(order)


def cutpoints():
    return pt.cumsum(positive(1, 3)) - 2


ANY, POSITIVE, UNIT = [-1.3, 0.2, 2.1], [0.3, 1.2, 4.0], [0.1, 0.5, 0.85]
COUNTS, ROWS = [0, 1, 3, 7], [[0.3, -1.0, 0.8], [1.5, 0.1, -0.4]]
SERIES = [0.1, -0.3, 0.5, 0.9, 0.2, -0.6]

# For each, its parameters and some observations.
UNIVARIATE = {
    "AsymmetricLaplace": (lambda: {"kappa": positive(), "mu": real(), "b": positive()}, ANY),
    "Bernoulli": (lambda: {"p": chance()}, [0, 1, 1]),
    "Beta": (lambda: {"alpha": positive(2), "beta": positive(3)}, UNIT),
    "BetaBinomial": (lambda: {"alpha": positive(), "beta": positive(), "n": 9}, COUNTS),
    "Binomial": (lambda: {"n": 9, "p": chance()}, COUNTS),
    "Categorical": (lambda: {"p": simplex(4)}, [0, 3, 1]),
    "Cauchy": (lambda: {"alpha": real(), "beta": positive()}, ANY),
    "ChiSquared": (lambda: {"nu": positive(3)}, POSITIVE),
    "DiracDelta": (lambda: {"c": 3}, [3, 3]),
    "DiscreteUniform": (lambda: {"lower": 0, "upper": 9}, COUNTS),
    "DiscreteWeibull": (lambda: {"q": chance(), "beta": positive(0.6)}, COUNTS),
    "ExGaussian": (lambda: {"mu": real(), "sigma": positive(), "nu": positive()}, ANY),
    "Exponential": (lambda: {"lam": positive()}, POSITIVE),
    "Gamma": (lambda: {"alpha": positive(2), "beta": positive()}, POSITIVE),
    "Geometric": (lambda: {"p": chance()}, [1, 2, 6]),
    "Gumbel": (lambda: {"mu": real(), "beta": positive()}, ANY),
    "HalfCauchy": (lambda: {"beta": positive()}, POSITIVE),
    "HalfNormal": (lambda: {"sigma": positive()}, POSITIVE),
    "HalfStudentT": (lambda: {"nu": positive(4), "sigma": positive()}, POSITIVE),
    "HurdleGamma": (lambda: {"psi": chance(), "alpha": positive(), "beta": positive()}, [0.0, *POSITIVE]),
    "HurdleLogNormal": (lambda: {"psi": chance(), "mu": real(), "sigma": positive()}, [0.0, *POSITIVE]),
    "HurdleNegativeBinomial": (lambda: {"psi": chance(), "mu": positive(2), "alpha": positive()}, COUNTS),
    "HurdlePoisson": (lambda: {"psi": chance(), "mu": positive(2)}, COUNTS),
    "HyperGeometric": (lambda: {"N": 30, "k": 12, "n": 10}, COUNTS),
    "Interpolated": (lambda: {"x_points": np.linspace(-3, 3, 7), "pdf_points": np.hanning(9)[1:-1]}, ANY),
    "InverseGamma": (lambda: {"alpha": positive(3), "beta": positive()}, POSITIVE),
    "Kumaraswamy": (lambda: {"a": positive(2), "b": positive(2)}, UNIT),
    "Laplace": (lambda: {"mu": real(), "b": positive()}, ANY),
    "LogNormal": (lambda: {"mu": real(), "sigma": positive()}, POSITIVE),
    "Logistic": (lambda: {"mu": real(), "s": positive()}, ANY),
    "LogitNormal": (lambda: {"mu": real(), "sigma": positive()}, [0.35, 0.5, 0.6]),
    "Moyal": (lambda: {"mu": real(), "sigma": positive()}, ANY),
    "NegativeBinomial": (lambda: {"mu": positive(2), "alpha": positive(2)}, COUNTS),
    "Normal": (lambda: {"mu": real(), "sigma": positive()}, ANY),
    "NormalMixture": (lambda: {"w": simplex(2), "mu": real(0, 2), "sigma": positive(1, 2)}, ANY),
    "OrderedLogistic": (lambda: {"eta": real(), "cutpoints": cutpoints()}, [0, 1, 2, 3]),
    "OrderedProbit": (lambda: {"eta": real(), "cutpoints": cutpoints(), "sigma": positive()}, [0, 1, 2, 3]),
    "Pareto": (lambda: {"alpha": positive(2), "m": 0.25 * chance()}, POSITIVE),
    "Poisson": (lambda: {"mu": positive(2)}, COUNTS),
    "PolyaGamma": (lambda: {"h": 1.5, "z": 0.5}, UNIT),
    "Rice": (lambda: {"nu": positive(), "sigma": positive()}, POSITIVE),
    "SkewNormal": (lambda: {"mu": real(), "sigma": positive(), "alpha": real(1)}, ANY),
    "SkewStudentT": (lambda: {"a": positive(2), "b": positive(3), "mu": real(), "sigma": positive()}, ANY),
    "StudentT": (lambda: {"nu": positive(4), "mu": real(), "sigma": positive()}, ANY),
    "Triangular": (lambda: {"lower": -positive(), "c": chance(), "upper": 1 + positive()}, UNIT),
    "TruncatedNormal": (lambda: {"mu": real(), "sigma": positive(), "lower": -2, "upper": 3}, ANY),
    "Uniform": (lambda: {"lower": -positive(), "upper": 1 + positive()}, UNIT),
    "VonMises": (lambda: {"mu": real(), "kappa": positive()}, ANY),
    "Wald": (lambda: {"mu": positive(), "lam": positive()}, POSITIVE),
    "Weibull": (lambda: {"alpha": positive(), "beta": positive()}, POSITIVE),
    "ZeroInflatedBinomial": (lambda: {"psi": chance(), "n": 9, "p": chance()}, COUNTS),
    "ZeroInflatedNegativeBinomial": (
        lambda: {"psi": chance(), "mu": positive(), "alpha": positive()},
        COUNTS,
    ),
    "ZeroInflatedPoisson": (lambda: {"psi": chance(), "mu": positive(2)}, COUNTS),
}
OTHERS = {
    "AR": (lambda: {"rho": real(0.2, 2), "sigma": positive(), "init_dist": pm.Normal.dist(shape=2)}, SERIES),
    "CAR": (lambda: {"mu": real(0, 4), "W": RING, "alpha": chance(), "tau": positive()}, SERIES[:4]),
    "CustomDist": (lambda: {"dist": lambda size: pt.exp(pm.Laplace.dist(0, 2, size=size))}, POSITIVE),
    "Dirichlet": (lambda: {"a": positive(2, 3)}, [0.2, 0.5, 0.3]),
    "DirichletMultinomial": (lambda: {"n": 11, "a": positive(1, 4)}, COUNTS),
    "EulerMaruyama": (
        lambda: {
            "dt": 0.1,
            "sde_fn": lambda x, a, s: (a * x, s),
            "sde_pars": (real(), positive()),
            "init_dist": pm.Normal.dist(),
        },
        SERIES,
    ),
    "Flat": (dict, None),
    "GARCH11": (
        lambda: {
            "omega": positive(),
            "alpha_1": chance() / 2,
            "beta_1": chance() / 2,
            "initial_vol": positive(),
        },
        SERIES,
    ),
    "GaussianRandomWalk": (
        lambda: {"mu": real(), "sigma": positive(), "init_dist": pm.Normal.dist()},
        SERIES,
    ),
    "HalfFlat": (dict, None),
    "ICAR": (lambda: {"W": RING, "sigma": positive()}, SERIES[:4]),
    "KroneckerNormal": (
        lambda: {"mu": real(0, 6), "covs": [covariance(2), covariance(3)], "sigma": positive()},
        SERIES,
    ),
    "LKJCholeskyCov": (lambda: {"n": 3, "eta": 2, "sd_dist": pm.Exponential.dist(positive(), shape=3)}, None),
    "LKJCorr": (lambda: {"n": 3, "eta": 2}, None),
    "MatrixNormal": (lambda: {"mu": real(0, (2, 3)), "rowcov": covariance(2), "colcov": covariance(3)}, ROWS),
    "Mixture": (
        lambda: {"w": simplex(2), "comp_dists": [pm.Normal.dist(real()), pm.Laplace.dist(0, positive())]},
        ANY,
    ),
    "Multinomial": (lambda: {"n": 11, "p": simplex(4)}, COUNTS),
    "MvGaussianRandomWalk": (
        lambda: {
            "mu": real(0, 3),
            "cov": covariance(3),
            "init_dist": pm.MvNormal.dist(np.zeros(3), np.eye(3)),
        },
        ROWS,
    ),
    "MvNormal": (lambda: {"mu": real(0, 3), "cov": covariance(3)}, ROWS),
    "MvNormal by precision": (lambda: {"mu": real(0, 3), "tau": covariance(3)}, ROWS),
    "MvNormal for each row": (
        lambda: {"mu": real(0, 3), "cov": pt.stack([covariance(3), covariance(3)])},
        ROWS,
    ),
    "MvStudentT": (lambda: {"nu": positive(4), "mu": real(0, 3), "scale": covariance(3)}, ROWS),
    "MvStudentTRandomWalk": (
        lambda: {
            "nu": positive(4),
            "mu": real(0, 3),
            "scale": covariance(3),
            "init_dist": pm.MvNormal.dist(np.zeros(3), np.eye(3)),
        },
        ROWS,
    ),
    "OrderedMultinomial": (lambda: {"eta": real(), "cutpoints": cutpoints(), "n": 11}, COUNTS),
    "RandomWalk": (
        lambda: {"innovation_dist": pm.StudentT.dist(positive(4)), "init_dist": pm.Normal.dist()},
        SERIES,
    ),
    "StickBreakingWeights": (lambda: {"alpha": positive(), "K": 2}, [0.2, 0.5, 0.3]),
    "Wishart": (
        lambda: {"nu": 3 + positive(), "V": np.array([[1.0, 0.2], [0.2, 2.0]])},
        [[2.0, 0.3], [0.3, 1.0]],
    ),
    "ZeroSumNormal": (lambda: {"sigma": positive(), "n_zerosum_axes": 2, "shape": (2, 3)}, None),
}
# Those that have a distribution function, and so can be censored and truncated.
BOUNDED = [
    "Beta", "Binomial", "Cauchy", "ExGaussian", "Exponential", "Gamma", "Geometric", "Gumbel", "HalfCauchy",
    "HalfNormal", "InverseGamma", "Kumaraswamy", "Laplace", "LogNormal", "Logistic", "Moyal",
    "NegativeBinomial", "Normal", "Pareto", "Poisson", "StudentT", "Triangular", "Uniform", "Wald", "Weibull",
]  # fmt: skip
# Base classes and other names for the same. A `Simulator`'s density is random, and has no gradient.
UNTESTED = {
    "Continuous",
    "DensityDist",
    "Discrete",
    "Distribution",
    "Lognormal",
    "Simulator",
    "SymbolicRandomVariable",
}


@pytest.fixture(autouse=True)
def _without_a_compiler():
    with pytensor.config.change_flags(cxx="", mode=Mode("py", "fast_run")):
        yield


def assert_agrees(model, tolerance=1e-7):
    point = model.initial_point(0)
    outputs, joined = join_nonshared_inputs(point, [model.logp(), model.dlogp()], model.value_vars)
    theirs, ours = pymc_compile([joined], outputs), graphc.pymc.logp_and_gradient(model)
    start, rng = np.concatenate([point[v.name].ravel() for v in model.value_vars]), np.random.default_rng(0)
    for x in start + rng.uniform(-0.3, 0.3, (5, start.size)):
        expected = np.append(*theirs(x))
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(np.append(*ours(x)), expected, rtol=tolerance, atol=1e-7)
    for reach in (3, 6, 15):
        for x in start + rng.uniform(-reach, reach, (15, start.size)):
            try:
                with np.errstate(all="ignore"):
                    expected = np.append(*theirs(x))
            except (ValueError, ZeroDivisionError, OverflowError):
                continue
            found = np.append(*ours(x))
            assert np.isfinite(found).all() or not np.isfinite(expected).all(), (x, found, expected)


def test_every_distribution_has_a_case():
    classes = {name for name in pm.distributions.__all__ if inspect.isclass(getattr(pm, name))}
    assert classes - UNTESTED == {name.split()[0] for name in UNIVARIATE | OTHERS} | {"Censored", "Truncated"}


@pytest.mark.parametrize("name", UNIVARIATE | OTHERS)
def test_a_distribution(name):
    (parameters, observed), distribution = (UNIVARIATE | OTHERS)[name], getattr(pm, name.split()[0])
    with pm.Model() as model:
        pm.Normal("other")
        given = parameters()
        if observed is not None:
            distribution("y", **given, observed=np.array(observed))
        if observed is None:
            distribution("x", **given)
        elif np.array(observed).dtype.kind == "f" and not name.startswith(("Hurdle", "PolyaGamma")):
            distribution("x", **given, shape=np.shape(observed), initval=np.array(observed))
    # PyMC's gradient of this one has a float32 constant, and misses its own finite differences by 1e-7.
    assert_agrees(model, 1e-6 if name == "ExGaussian" else 1e-7)


@pytest.mark.parametrize("kind", ["Censored", "Truncated"])
@pytest.mark.parametrize("name", BOUNDED)
def test_a_distribution_within_bounds(name, kind):
    parameters, observed = UNIVARIATE[name]
    observed = np.array(observed[-3:])
    with pm.Model() as model:
        within = getattr(pm, name).dist(**parameters())
        getattr(pm, kind)("y", within, lower=observed[0], upper=observed[-1], observed=observed)
    assert_agrees(model)
