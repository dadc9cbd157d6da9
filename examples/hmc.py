"""Hamiltonian Monte Carlo on a hierarchical model of the effect of coaching in eight schools.

One call of a compiled function moves all chains: it draws momenta, takes the leapfrog steps in a `scan`,
accepts or rejects, and tunes the step size. The answer is checked against quadrature.

The data are from Rubin (1981), "Estimation in parallel randomized experiments", rounded as in Gelman and
others, "Bayesian Data Analysis".

Usage: python examples/hmc.py [plot.png]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import graphc
import graphc.tensor as T

MEASURED = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
NAMES = ["mu", "tau", *(f"school {letter}" for letter in "ABCDEFGH")]
CHAINS, LEAPS, WARM_UP, DRAWS, TARGET_ACCEPTANCE = 32, 10, 500, 2000, 0.95


def parameters(q):
    """mu ~ Normal(0, 5), tau ~ HalfCauchy(5) and effects ~ Normal(mu, tau), from unconstrained numbers."""
    mu, tau = 5 * q[0], 5 * T.exp(q[1])
    return T.concatenate([[mu, tau], mu + tau * q[2:]])


def log_density(q):
    prior = -(q[0] ** 2) / 2 - T.logaddexp(q[1], -q[1]) - (q[2:] ** 2).sum() / 2
    return prior - (((MEASURED - parameters(q)[2:]) / ERRORS) ** 2).sum() / 2


def transition(q, momentum, step, uniform):
    """One chain's next position, and the chance that it had of moving."""

    def leapfrog(q, p):
        halfway = q + step / 2 * p
        p = p + step * graphc.grad(log_density(halfway), halfway)
        return halfway + step / 2 * p, p

    def energy(q, p):
        return p @ p / 2 - log_density(q)

    (path, momenta), _ = graphc.scan(leapfrog, outputs_info=[q, momentum], n_steps=LEAPS)
    gain = energy(q, momentum) - energy(path[-1], momenta[-1])
    chance = T.nan_to_num(T.exp(T.minimum(gain, 0)))  # a path that diverges to NaN has none
    return T.switch(uniform < chance, path[-1], q), chance


streams = T.random.RandomStreams(seed=0)
positions = graphc.shared(np.random.default_rng(0).normal(0, 0.2, (CHAINS, len(NAMES))), "positions")
step_size, tuning = graphc.shared(1.0, "step_size"), T.dscalar("tuning")

# Jitter keeps a path from always coming back to where it began.
steps = step_size * streams.uniform((CHAINS,), low=0.5, high=1.5)
noise = streams.normal(positions.shape), steps, streams.uniform((CHAINS,))
moved, chances = graphc.vectorize(transition)(positions, *noise)
tuned = step_size * T.exp(tuning * (chances.mean() - TARGET_ACCEPTANCE))
advance = graphc.function(
    [tuning],
    [graphc.vectorize(parameters)(moved), chances.mean()],
    updates={positions: moved, step_size: tuned},
)


def run(phase, rates):
    """Takes a transition for each rate of tuning. The result has the axes (draw, chain, parameter)."""
    draws, accepted = np.empty((len(rates), CHAINS, len(NAMES))), np.empty(len(rates))
    for done, rate in enumerate(rates, 1):
        draws[done - 1], accepted[done - 1] = advance(rate)
        if done % (len(rates) // 4) == 0:
            state = f"step size {step_size.get_value():.3f}, acceptance {accepted[:done].mean():.2f}"
            print(f"{phase:8} {done:4}/{len(rates)}  {state}", flush=True)
    return draws


def quadrature():
    """The posterior means, and the density of tau. The effects integrate out, which leaves a plane."""
    mu, tau = np.linspace(-25, 35, 121)[:, None, None], np.arange(0.025, 100, 0.05)[:, None]
    variance = ERRORS**2 + tau**2
    likelihood = np.prod(np.exp(-((MEASURED - mu) ** 2) / variance / 2) / variance**0.5, -1, keepdims=True)
    weight = likelihood * np.exp(-((mu / 5) ** 2) / 2) / (1 + (tau / 5) ** 2)
    weight /= weight.sum()
    effects = mu + tau**2 / variance * (MEASURED - mu)
    means = np.concatenate([(weight * value).sum((0, 1)) for value in (mu, tau, effects)])
    return means, tau.ravel(), weight.sum((0, 2)) / 0.05


run("warm-up", np.arange(1, WARM_UP + 1) ** -0.5)
draws = run("sampling", np.zeros(DRAWS))
exact, taus, density = quadrature()

# The chains are independent, so the spread of their means gives the error of the overall mean.
means, errors = draws.mean((0, 1)), draws.mean(0).std(0, ddof=1) / CHAINS**0.5
low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
print(f"\n{'':8}", *(f"{title:>7}" for title in ["5%", "95%", "mean", "error", "exact"]))
for name, *row in zip(NAMES, low, high, means, errors, exact, strict=True):
    print(f"{name:8}", *(f"{number:7.2f}" for number in row))
assert (errors < 0.1).all() and (abs(means - exact) < 4 * errors).all()

figure = Figure(figsize=(10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
rows = np.arange(len(MEASURED))
left.hlines(rows, low[2:], high[2:], label="90% of the draws")
left.plot(means[2:], rows, "o", label="posterior mean")
left.plot(MEASURED, rows, "x", label="measured")
left.set(xlabel="effect of coaching", yticks=rows, yticklabels=NAMES[2:], ylim=(rows[-1] + 0.5, -0.5))
left.legend(frameon=False)
counts, edges = np.histogram(draws[..., 1], bins=40, range=(0, 20))
right.stairs(counts / draws[..., 1].size / np.diff(edges), edges, fill=True, alpha=0.5, label="draws")
right.plot(taus, density, "k", label="quadrature")
right.set(xlabel="tau, the spread between schools", ylabel="density", xlim=(0, 20))
right.legend(frameon=False)
destination = sys.argv[1] if len(sys.argv) > 1 else Path(tempfile.gettempdir()) / "hmc.png"
figure.savefig(destination)
print("saved", destination)
