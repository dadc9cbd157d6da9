"""Fits models of Bambi and of pymc-extras, unmodified: `pytest clients/pymc_libraries.py`."""

import sys

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc_extras.statespace import structural

import graphc.pymc
import graphc.pytensor


@pytest.fixture(autouse=True)
def _on_graphc_alone():
    with pytensor.config.change_flags(mode=graphc.pytensor.mode):
        yield
    assert "pytensor.link.numba.dispatch" not in sys.modules


def means(result):
    return result.posterior.to_dataset().mean(("chain", "draw"))


@pytest.mark.parametrize(
    ("family", "sampler"), [("gaussian", "nutpie"), ("bernoulli", "pymc"), ("negativebinomial", "nutpie")]
)
def test_a_mixed_model_in_bambi(family, sampler):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=1500), "site": rng.choice(list("abcdefgh"), 1500)})
    eta = 0.5 + 0.8 * data.x + data.site.map(dict(zip("abcdefgh", rng.normal(0, 0.4, 8), strict=True)))
    data["y"] = {
        "gaussian": rng.normal(eta, 0.5),
        "bernoulli": rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "negativebinomial": rng.negative_binomial(5, 5 / (5 + np.exp(eta))),
    }[family]
    model = bambi.Model("y ~ x + (1 | site)", data, family=family)
    result = model.fit(
        draws=500, tune=500, chains=2, random_seed=1, progressbar=False, inference_method=sampler
    )
    assert result.posterior.attrs["inference_library"] == sampler
    assert means(result)["x"] == pytest.approx(0.8, abs=0.15)
    model.predict(result, kind="response")
    assert np.corrcoef(result.posterior_predictive["y"].mean(("chain", "draw")), eta)[0, 1] > 0.8


def test_a_structural_time_series():
    rng = np.random.default_rng(0)
    level = np.cumsum(rng.normal(0, 0.3, 200))
    data = pd.DataFrame({"y": level + rng.normal(0, 1, 200)}, index=pd.date_range("2020", periods=200))
    parts = structural.LevelTrend(order=1, innovations_order=1) + structural.MeasurementError(name="noise")
    system = parts.build(verbose=False)
    with pm.Model(coords=system.coords) as model:
        pm.Deterministic("P0", pt.eye(1), dims=system.param_dims["P0"])
        pm.Normal("initial_level_trend", dims=system.param_dims["initial_level_trend"])
        pm.HalfNormal("sigma_level_trend", dims=system.param_dims["sigma_level_trend"])
        pm.HalfNormal("sigma_noise", 2)
        system.build_statespace_graph(data)
        result = pm.sample(500, tune=500, chains=2, random_seed=1, progressbar=False)
    assert graphc.pytensor.python_ops(graphc.pymc.logp_and_gradient(model)) == []
    assert means(result)["sigma_level_trend"].item() == pytest.approx(0.3, abs=0.15)
    assert means(result)["sigma_noise"].item() == pytest.approx(1, abs=0.2)
