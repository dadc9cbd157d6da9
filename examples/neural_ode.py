"""Learns a differential equation, with a gradient that solves the adjoint equation backwards in time.

The override keeps no history of the solver's steps, so its memory does not grow with their number.
"""

import numpy as np

import graphc
from graphc import tree

STEPS, DURATION = 20, 1.0


def field(params, y):
    return np.tanh(y @ params["inner"] + params["bias"]) @ params["outer"]


def integrate(slope, state, duration):
    """The classical Runge-Kutta method, on any structure of arrays."""
    dt = duration / STEPS

    def moved(state, direction, time):
        return tree.map(lambda x, d: x + time * d, state, direction)

    def step(counted):
        count, y = counted
        k1 = slope(y)
        k2 = slope(moved(y, k1, dt / 2))
        k3 = slope(moved(y, k2, dt / 2))
        k4 = slope(moved(y, k3, dt))
        return count + 1, moved(y, tree.map(lambda a, b, c, d: a + 2 * (b + c) + d, k1, k2, k3, k4), dt / 6)

    return graphc.while_loop(lambda counted: counted[0] < STEPS, step, (0, state))[1]


def solve(params, start):
    return integrate(lambda y: field(params, y), start, DURATION)


@graphc.custom_gradient
def solve_with_adjoint(params, start):
    end = solve(params, start)

    def backward(gradient):
        def slope(state):
            y, adjoint, _ = state
            # These are partial derivatives, although y was computed from the parameters.
            velocity, pull = graphc.vjp(field, params, y)
            for_params, for_y = pull(-adjoint)
            return velocity, for_y, for_params

        _, for_start, for_params = integrate(
            slope, (end, gradient, tree.map(np.zeros_like, params)), -DURATION
        )
        return for_params, for_start

    return end, backward


def loss(params, start, end, solver=solve_with_adjoint):
    return np.mean((solver(params, start) - end) ** 2)


rng = np.random.default_rng(0)
params = {"inner": rng.normal(0, 0.5, (2, 16)), "bias": np.zeros(16), "outer": rng.normal(0, 0.2, (16, 2))}
# The truth is a spiral, which turns by one radian and shrinks.
starts = rng.normal(size=(128, 2))
ends = 0.8 * starts @ np.array([[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]])

by_adjoint, through_steps = (
    tree.ravel(graphc.grad(loss)(params, starts, ends, solver))[0] for solver in (solve_with_adjoint, solve)
)
error = np.linalg.norm(by_adjoint - through_steps) / np.linalg.norm(through_steps)
print(f"the adjoint differs from the gradient through the solver's steps by {error:.1e}")
assert error < 1e-5

weights = tree.map(graphc.shared, params)
cost, slopes = graphc.value_and_grad(loss)(weights, starts, ends)
train = graphc.function([], cost, updates=graphc.optim.adam(weights, slopes, learning_rate=0.02))
losses = [train() for _ in range(200)]
print(f"loss {losses[0]:.3f} at first, {losses[-1]:.5f} at last")
assert losses[-1] < losses[0] / 100
