"""Large tensors in the shapes that get a schedule of their own, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_modes_agree, run, sample

import graphc
import graphc.tensor as T


def with_gradients(cost):
    return lambda *inputs: [(value := cost(*inputs)), *graphc.grad(value, list(inputs))]


def laplacian(u):
    return T.sin(u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] * u[1:-1, :-2]).sum()


def boundary_kept(u):
    return T.sin(T.set_subtensor(u[1:-1, 3:], u[2:, :-3] * 2)).sum()


def pair_forces(x):
    return (1 / T.sqrt(((x[:, None] - x[None]) ** 2).sum(2) + 1)).sum()


def picked_class(z):
    rows = T.arange(z.shape[0])
    return T.nnet.log_softmax(z)[rows, rows % 10].sum() + T.sin(z.cumsum(1)).sum()


CASES = {
    "stencil": (laplacian, [(201, 203)], [(190, 211)], [(3, 3)]),
    "differences": (lambda x: T.sin(x[1:] - x[:-1]).sum(), [(70001,)], [(40000,)], [(2,)]),
    "kept boundary": (boundary_kept, [(201, 203)], [(300, 131)], [(2, 2)]),
    "pairs of short rows": (pair_forces, [(203, 3)], [(77, 3)]),
    "short rows": (picked_class, [(1003, 10)], [(77, 10)]),
    "tiny products": (lambda a, b: T.sin(a @ b @ a).sum(), [(301, 3, 3)] * 2, [(70, 3, 3)] * 2),
    "matrix and vector": (
        lambda a, x: T.sin(a @ x).sum(),
        [(1003, 301), (301,)],
        [(1101, 290), (290,)],
        [(3, 2), (2,)],
    ),
    "vector and matrix": (lambda x, a: (T.tanh(x) @ a).var(), [(1003,), (1003, 301)], [(1101,), (1101, 290)]),
    "transpose": (lambda a: (T.sin(a + a.T) * a).sum(), [(301, 301)], [(290, 290)]),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    cost, *calls = CASES[name]
    arguments = [[sample(shape, seed=i) for i, shape in enumerate(shapes)] for shapes in calls]
    assert_modes_agree(with_gradients(cost), *arguments, ulps=4096, scale=10)


@pytest.mark.parametrize("rows", [100, 1000, 300_001])
def test_the_error_of_a_float32_gradient_does_not_grow_with_its_sum(rows):
    weights, bias = np.full((rows, 24), 0.1, "float32"), np.zeros(24, "float32")
    slope = run(lambda w, b: graphc.grad((w * T.exp(w * 0 + b)).sum(), b), weights, bias)
    assert_allclose(slope, weights.sum(0, dtype="float64"), rtol=1.2e-6)


def test_a_float32_sum_of_many_values():
    total = run(lambda n: (T.arange(n).astype("float32") * 0 + np.float32(0.1)).sum(), np.int64(10**8))
    assert_allclose(total, 1e8 * float(np.float32(0.1)), rtol=1e-7)
