"""Graphs that are very long, wide, nested or shared. benchmarks/scale.py times the same ones."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import some_slow

import graphc
import graphc.tensor as T
from benchmarks.scale import CASES, Steps
from graphc.ir.limits import MOST_DEPTH
from graphc.passes import inline
from graphc.passes.autodiff import common

QUICK = ["overrides 50 deep", "2^60 paths"]


@pytest.mark.parametrize("name", some_slow(QUICK, [name for name in CASES if name not in QUICK]))
def test_grad_compile_call_print_and_pickle(name):
    steps = Steps(CASES[name])
    for step in steps:
        step()
    for results in (steps.results, steps.unpickled(*steps.arguments)):
        for got, expected in zip(results, steps.expected(), strict=True):
            assert_allclose(got, expected, rtol=1e-9, atol=1e-12)
    assert len(steps.text) < 1000 * len(graphc.to_networkx(steps.outputs)) + 100_000


def nested_overrides(depth):
    op = T.sin
    for _ in range(depth):
        a = T.dscalar()
        op = graphc.OpFromGraph(
            [a], [op(a)], grad_overrides=lambda x, g, inner=op: [graphc.Lop(inner(*x), *x, *g) * 1.01]
        )
    return op


def nested_pairs(depth):
    def op(a):
        return [T.sin(a)]

    for _ in range(depth):
        a = T.dscalar()
        op = graphc.OpFromGraph([a], [op(a)[0] * 1.01, -a])
    return lambda a: op(a)[0]


@pytest.mark.parametrize("nested", some_slow([nested_pairs], [nested_overrides]))
def test_the_deepest_nest_has_a_second_derivative_and_a_pickle(nested):
    x = T.dscalar()
    y = pickle.loads(pickle.dumps([x, nested(MOST_DEPTH)(x)]))
    first = graphc.grad(y[1], y[0])
    got = graphc.function([y[0]], [first, graphc.grad(first, y[0])])(0.5)
    assert_allclose(got, 1.01**MOST_DEPTH * np.array([np.cos(0.5), -np.sin(0.5)]))


def test_a_deeper_nest_is_refused():
    x, nested = T.dscalar(), nested_pairs
    with pytest.raises(ValueError, match=r"(?s)nest more than 200 deep.*test_scale\.py"):
        graphc.grad(nested(MOST_DEPTH + 5)(x), x)
    assert graphc.grad(nested(2)(x), x).eval({x: 0.0}) == pytest.approx(1.01**2)


def test_an_override_that_asks_for_its_own_gradient_is_refused():
    a, x = T.dscalars("ax")
    op = graphc.OpFromGraph([a], [a * a], grad_overrides=lambda x, g: [graphc.grad(op(*x), *x)])
    with pytest.raises(ValueError, match="asks for its own gradient"):
        graphc.grad(op(x), x)


@pytest.mark.parametrize("most", some_slow([1000], [None]))
@pytest.mark.parametrize("use", [lambda x, y: graphc.function([x], y), lambda x, y: graphc.grad(y, x)])
def test_ops_that_stand_for_too_many_nodes_are_refused(use, most, monkeypatch):
    for module in (common, inline) if most else ():
        monkeypatch.setattr(module, "MOST_NODES", most)
    op, x = T.sin, T.dscalar()
    for _ in range(60):
        a = T.dscalar()
        op = graphc.OpFromGraph([a], [op(op(a))])
    with pytest.raises(ValueError, match=r"(?s)more than 1,000,000 nodes.*test_scale\.py"):
        use(x, op(x))


def test_the_most_axes():
    x = T.TensorType("float64", [False] * 32)()
    value = np.arange(8.0).reshape([2, 2, 2] + [1] * 29)
    assert_allclose(graphc.grad((x * x.T).sum(), x).eval({x: value}), np.full(value.shape, 2 * value.sum()))
    with pytest.raises(ValueError, match="32 axes"):
        x[None]
