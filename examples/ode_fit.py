"""Fits a predator-prey model to noisy counts, by differentiating through a Runge-Kutta solver.

Usage: python examples/ode_fit.py [plot.png]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import graphc
import graphc.tensor as T

STEPS, DT, EVERY = 600, 0.025, 15

# Four rates and the two starting populations. Fitting logarithms keeps them positive.
log_parameters, counts = T.dvector("log_parameters"), T.dmatrix("counts")
parameters = T.exp(log_parameters)
birth, predation, growth, death = (parameters[i] for i in range(4))


def slope(y):
    prey, predators = y[0], y[1]
    return T.stack([prey * (birth - predation * predators), predators * (growth * prey - death)])


def runge_kutta(y):
    k1 = slope(y)
    k2 = slope(y + DT / 2 * k1)
    k3 = slope(y + DT / 2 * k2)
    k4 = slope(y + DT * k3)
    return y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


path, _ = graphc.scan(runge_kutta, outputs_info=parameters[4:], n_steps=STEPS)
# Fitting the first few counts first keeps the optimiser from settling on the wrong period.
loss = (T.log(path[::EVERY][: counts.shape[0]] / counts) ** 2).mean()
solve = graphc.function([log_parameters], path)
loss_and_gradient = graphc.function([log_parameters, counts], [loss, graphc.grad(loss, log_parameters)])

truth = np.array([1.1, 0.4, 0.1, 0.6, 10, 1.5])
exact = solve(np.log(truth))[::EVERY]
observed = exact * np.random.default_rng(0).lognormal(0, 0.1, exact.shape)

guess = np.log([0.5, 0.2, 0.2, 1, *observed[0]])
for used in (12, len(observed)):
    result = minimize(loss_and_gradient, guess, args=(observed[:used],), jac=True, method="BFGS")
    guess = result.x
    print(f"{used} counts: loss {result.fun:.4f} after {result.nfev} evaluations")
print("true  ", truth, "\nfitted", np.exp(guess).round(3))
assert np.allclose(np.exp(guess), truth, rtol=0.1)

figure = Figure(figsize=(8, 4), layout="constrained")
axes = figure.subplots()
times = DT * np.arange(1, STEPS + 1)
for name, fitted, points in zip(["prey", "predators"], solve(guess).T, observed.T, strict=True):
    (line,) = axes.plot(times, fitted, label=f"{name}, fitted")
    axes.plot(times[::EVERY], points, ".", color=line.get_color(), label=f"{name}, counted")
axes.set(xlabel="time", ylabel="population", ylim=0)
figure.legend(loc="outside upper center", ncols=4, frameon=False)
destination = sys.argv[1] if len(sys.argv) > 1 else Path(tempfile.gettempdir()) / "ode_fit.png"
figure.savefig(destination)
print("saved", destination)
