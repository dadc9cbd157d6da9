"""Partial pooling in PyMC, on graphc: rates from few trials shrink towards the common one.

It needs the extra `pymc`, and saves a plot, by default in the temporary directory.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
from matplotlib.figure import Figure
from scipy.special import expit

import graphc.pymc

rng = np.random.default_rng(0)
truth = expit(rng.normal(-1, 0.5, 40))
trials = np.geomspace(3, 300, 40).astype(int)
cures = rng.binomial(trials, truth)

with pm.Model(coords={"clinic": range(40)}) as model:
    offset = pm.HalfNormal("spread") * pm.Normal("z", dims="clinic")
    rate = pm.Deterministic("rate", pm.math.sigmoid(pm.Normal("mean", 0, 2) + offset), dims="clinic")
    pm.Binomial(
        "y", pm.Data("trials", trials, dims="clinic"), rate, observed=pm.Data("cures", cures, dims="clinic")
    )

start = time.perf_counter()
rates = graphc.pymc.sample(model=model, random_seed=1, progressbar=False).posterior["rate"]
print(f"from model to posterior in {time.perf_counter() - start:.1f} s")
pooled = rates.mean(("chain", "draw")).values
errors = [np.sqrt(np.mean((estimate - truth) ** 2)) for estimate in (cures / trials, pooled)]
print(f"error of the raw rates {errors[0]:.3f}, and of the pooled ones {errors[1]:.3f}")
assert errors[1] < errors[0]

# A compiled model takes other data without compiling again. Ten times the trials leave little to pool.
compiled = graphc.pymc.compile_model(model)
larger = compiled.with_data(trials=10 * trials, cures=rng.binomial(10 * trials, truth))
sharper = nutpie.sample(larger, chains=2, seed=1, progress_bar=False).posterior["rate"]
assert sharper.std(("chain", "draw")).mean() < 0.6 * rates.std(("chain", "draw")).mean()

figure = Figure(figsize=(8, 4), layout="constrained")
axes = figure.subplots()
places = np.geomspace(3, 300, 40)
axes.vlines(places, *rates.quantile([0.05, 0.95], ("chain", "draw")), alpha=0.4, label="90% interval")
axes.plot(places, pooled, "o", markersize=4, label="posterior mean")
axes.plot(places, cures / trials, "x", label="raw rate")
axes.plot(places, truth, "k_", label="true rate")
axes.set(xscale="log", xlabel="trials at the clinic", ylabel="rate of cure")
figure.legend(loc="outside upper center", ncols=4, frameon=False)
destination = sys.argv[1] if len(sys.argv) > 1 else Path(tempfile.gettempdir()) / "partial_pooling.png"
figure.savefig(destination)
print("saved", destination)
