"""What the tests of PyTensor's graphs share. Importing it skips a module where PyTensor is missing."""

import numpy as np
import pytest

pytest.importorskip("pytensor", reason="PyTensor and PyMC need Python 3.12, and the extra `pymc`")

import pytensor
import pytensor.tensor as pt

import graphc
import graphc.tensor as T
from graphc.pytensor import translate


def compiled(inputs, outputs, **options):
    return pytensor.function(inputs, outputs, mode="GRAPHC", on_unused_input="ignore", **options)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def symbols_for(values):
    return [pt.tensor(dtype=str(x.dtype), shape=[None] * x.ndim) for x in map(np.asarray, values)]


def listed(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def assert_close(found, expected, tolerance=1e-10):
    for a, b in zip(listed(found), listed(expected), strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def translated(build, values):
    """graphc's inputs, and its translation of what `build` makes of PyTensor's."""
    symbols = symbols_for(values)
    inputs = [T.TensorType(v.dtype, [False] * v.ndim)() for v in symbols]
    return inputs, translate(build(*symbols), dict(zip(symbols, inputs, strict=True)))


def evaluated(inputs, outputs, values):
    return graphc.function(inputs, outputs, on_unused_input="ignore")(*values)


def differences(function, values, step=1e-6):
    """The gradient of a scalar function of arrays, by central differences."""
    gradients = [np.zeros(np.shape(x)) for x in values]
    for k, gradient in enumerate(gradients):
        for index in np.ndindex(gradient.shape):
            for sign in (1, -1):
                moved = [np.array(x, float) for x in values]
                moved[k][index] += sign * step
                gradient[index] += sign * function(*moved) / (2 * step)
    return gradients


def cost_of(outputs, library):
    """A scalar that depends on every element, and not linearly."""
    return sum(library.sum(library.sin(y + 0.3)) for y in listed(outputs))


def assert_derivatives(build, reference, values, forward=True, second=True):
    """Checks graphc's derivatives of a translation against differences of a function in NumPy."""
    inputs, outputs = translated(build, values)
    cost = cost_of(outputs, T)
    gradients = graphc.grad(cost, inputs, disconnected_inputs="ignore")
    first = graphc.function(inputs, [cost, *gradients], on_unused_input="ignore")
    expected = differences(lambda *xs: cost_of(reference(*xs), np), values)
    assert_close(first(*values), [cost_of(reference(*values), np), *expected], 1e-6)

    directions = [normal(*np.shape(x), seed=7) for x in values]
    if forward:
        slope = graphc.Rop(cost, inputs, list(map(T.constant, directions)))
        along = sum(np.sum(g * d) for g, d in zip(expected, directions, strict=True))
        assert_close(evaluated(inputs, slope, values), along, 1e-6)
    if second:
        slope = sum(T.sum(g * d) for g, d in zip(gradients, directions, strict=True))
        curvatures = graphc.grad(slope, inputs, disconnected_inputs="ignore")
        ahead, behind = (
            first(*(x + step * d for x, d in zip(values, directions, strict=True)))[1:]
            for step in (1e-6, -1e-6)
        )
        expected = [(a - b) / 2e-6 for a, b in zip(ahead, behind, strict=True)]
        assert_close(evaluated(inputs, curvatures, values), expected, 1e-5)
