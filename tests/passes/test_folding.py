"""Work on constants alone is done while compiling, and tensors of few distinct values cost little."""

import numpy as np
import pytest
from scipy import special
from support import program_of

import graphc
import graphc.tensor as T
from graphc.ir.graph import Apply, Constant
from graphc.ops.primitive import element_count

GRID, RATES = np.linspace(0, 1, 300), np.arange(1.0, 21)
COUNTS = np.random.default_rng(0).poisson(3, 1000)


def nodes_of(build, *shapes):
    return [step for step in program_of(lambda *xs: [build(*xs)], *shapes).steps if isinstance(step, Apply)]


def names_in(build, *shapes):
    return {str(node.op) for node in nodes_of(build, *shapes)}


def evaluated(build, *values):
    inputs = [T.as_tensor_variable(value).type() for value in values]
    return graphc.function(inputs, build(*inputs))(*values)


def test_costly_work_is_folded_through_a_broadcast():
    build = lambda w: T.sin(T.constant(GRID)[:, None] * T.constant(RATES)) @ w  # noqa: E731
    assert "sin" not in names_in(build, (20,))
    np.testing.assert_allclose(evaluated(build, RATES), np.sin(np.outer(GRID, RATES)) @ RATES, atol=1e-10)


def test_a_factorisation_is_folded_and_still_fails():
    build = lambda b, a=4: T.linalg.cholesky(a * T.eye(30, dtype="float64")) @ b  # noqa: E731
    assert "cholesky" not in names_in(build, (30,))
    np.testing.assert_allclose(evaluated(build, np.arange(30.0)), 2 * np.arange(30))
    with pytest.raises(np.linalg.LinAlgError):
        evaluated(lambda b: build(b, -1), np.ones(30))


def test_what_is_cheap_or_large_is_not_folded():
    places = T.arange(5000)
    assert "sin" in names_in(lambda x: T.sin(places[:, None] * places * 1.0) * x, (5000,))
    assert "ge" in names_in(lambda x: T.switch(places[:500, None] >= places[:500], x, 0), (500,))


def test_a_product_and_its_gradient_read_one_copy_of_a_constant():
    matrix = np.outer(GRID, RATES)
    nodes = nodes_of(lambda w: graphc.grad(T.tanh(T.dot(matrix, w)).sum(), w), (20,))
    held = [x.data for node in nodes for x in node.inputs if isinstance(x, Constant) and x.data.size > 300]
    assert held and all(np.shares_memory(held[0], data) for data in held)


def test_a_constant_mask_is_its_indices():
    masked, indexed = (lambda x, key=key: x[key] for key in (COUNTS > 3, np.flatnonzero(COUNTS > 3)))
    assert names_in(masked, (1000,)) == names_in(indexed, (1000,)) == {"Gather"}
    np.testing.assert_array_equal(evaluated(masked, COUNTS), COUNTS[COUNTS > 3])


@pytest.mark.parametrize("shape", [(1000,), (50, 20)])
def test_a_function_of_counts_is_computed_for_each_distinct_one(shape):
    counts, groups = COUNTS.reshape(shape), -1 - np.arange(1000).reshape(shape) % 7
    build = lambda a: T.gammaln(T.constant(counts) + a[groups] * a[0])  # noqa: E731
    (node,) = (node for node in nodes_of(build, (20,)) if str(node.op) == "gammaln")
    assert element_count(node.outputs[0]) == len({*zip(counts.flat, groups.flat, strict=True)})
    np.testing.assert_allclose(evaluated(build, RATES), special.gammaln(counts + RATES[groups]), rtol=1e-13)


@pytest.mark.parametrize("length", [2, 4, 6])
def test_a_small_table_and_its_gradient(length):
    table, index, weights = RATES[:length], COUNTS % (2 * length) - length, np.arange(1000.0)
    build = lambda t, i: [t[i], graphc.grad(t[i] @ weights, t)]  # noqa: E731
    found, gradient = evaluated(build, table, index)
    np.testing.assert_array_equal(found, table[index])
    np.testing.assert_array_equal(gradient, np.bincount(index % length, weights))
    with pytest.raises(IndexError):
        evaluated(build, table, index + length)


def test_a_function_of_counts_and_a_broadcast_row_is_computed_for_each_distinct_pair():
    counts, shifts = COUNTS.reshape(200, 5), np.arange(200.0)[:, None] % 2
    build = lambda a: T.gammaln(T.constant(counts) + T.exp(a) + T.constant(shifts))  # noqa: E731
    (node,) = (node for node in nodes_of(build, (5,)) if str(node.op) == "gammaln")
    triples = {(counts[i, j], j, i % 2) for i, j in np.ndindex(counts.shape)}
    assert element_count(node.outputs[0]) == len(triples)
    expected = special.gammaln(counts + np.exp(RATES[:5]) + shifts)
    np.testing.assert_allclose(evaluated(build, RATES[:5]), expected, rtol=1e-13)


@pytest.mark.parametrize("padding", [0, np.nan])
def test_a_constant_matrix_is_masked_for_a_gradient_only_if_it_is_not_finite(padding):
    matrix, kept = np.outer(GRID, RATES), GRID < 0.5
    matrix[-1] = padding
    build = lambda w, m: graphc.grad(T.switch(m > 0, T.dot(matrix, w) ** 2, 0).sum(), w)  # noqa: E731
    copies = [node for node in nodes_of(build, (20,), (300,)) if str(node.op) == "switch"]
    assert any(element_count(node.outputs[0]) == matrix.size for node in copies) == np.isnan(padding)
    expected = 2 * matrix[kept].T @ matrix[kept] @ RATES
    np.testing.assert_allclose(evaluated(build, RATES, kept * 1.0), expected, rtol=1e-13)


def test_a_long_chain_between_a_lookup_and_its_gradient():
    index, table = np.random.default_rng(1).integers(20, size=4003), np.sin(RATES)
    build = lambda t: graphc.grad(T.nnet.softplus(t[index] * np.cos(index.cumsum())).sum(), t)  # noqa: E731
    weights = np.cos(index.cumsum())
    expected = np.bincount(index, weights * special.expit(table[index] * weights))
    np.testing.assert_allclose(evaluated(build, table), expected, rtol=1e-11)
