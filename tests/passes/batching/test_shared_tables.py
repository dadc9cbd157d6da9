"""An op with its own gradient that indexes a shared table needs no table for each example."""

import numpy as np
import pytest
from passes.loops.tables import stages_in_loops
from support import assert_all_match, function_of, program_of, sample

import graphc
import graphc.tensor as T
from graphc.codegen.kernel.ir import Stage
from graphc.codegen.kernel.traversal import flattened
from graphc.codegen.lowering.program import lower
from graphc.gradient import grad_clip, grad_hook
from graphc.ir import sizes

LOOKUPS = {
    "row": lambda w, i: T.sin(w[i]).sum(),
    "element": lambda w, i: w[i, i % 3] * w[i - 1, 1],
    "column": lambda w, i: (w.T[1:, i] ** 2).sum(),
    "gather": lambda w, i: (w[T.stack([i, i - 1, i])] ** 2).sum(),
    "gather on the second axis": lambda w, i: (w.T[:, T.stack([i, 0])] ** 2).sum(),
    "window": lambda w, i: (w[i : i + 2] ** 2).sum(),
    "shared work": lambda w, i: T.exp(w)[i, 0] / (w * w).sum(),
    "running total": lambda w, i: T.cumsum(T.tanh(w), 0)[i, 1] ** 2,
    "shared row too": lambda w, i: (w[i] * w[0]).sum(),
    "switch": lambda w, i: T.switch(i > 2, T.exp(w)[i], 0).sum(),
    "ifelse": lambda w, i: graphc.ifelse(i > 2, w[i] ** 2, w[i - 1] * 3).sum(),
    "clipped": lambda w, i: (3 * grad_clip(w, -1, 1)[i] ** 2).sum(),
}


def gradients(cost, w, order):
    first = graphc.grad(cost, w)
    return [first] if order == 1 else [first, graphc.grad(T.sin(first).sum(), w)]


def vectorized(name, order=1):
    def build(w, at):
        lookup = graphc.checkpoint(LOOKUPS[name])
        return gradients(T.sin(graphc.vectorize(lambda i: lookup(w, i))(at.astype("int64"))).sum(), w, order)

    return build


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", LOOKUPS)
def test_no_work_grows_with_both_the_table_and_the_batch(name, order):
    rows, count = 100_003, 50_021
    steps = lower(program_of(vectorized(name, order), (rows, 3), (count,)))[0]
    work = [sizes.product(step.extents) for step in flattened(steps) if isinstance(step, Stage)]
    assert max(n for n in work if isinstance(n, int)) < 100 * rows
    assert not any(rows in stage.extents for stage in stages_in_loops(steps))


@pytest.mark.parametrize("name", LOOKUPS)
def test_the_gradient_is_the_sum_of_the_examples_own(name):
    table, positions = sample((90, 3)), [4, 1, 4, 89, 0]

    def one_by_one(w):
        return gradients(sum(T.sin(LOOKUPS[name](w, T.constant(i, dtype="int64"))) for i in positions), w, 1)

    f = function_of(vectorized(name), table, np.array(positions))
    expected = function_of(one_by_one, table, mode="reference")(table)
    assert_all_match(f(table, np.array(positions)), expected, ulps=4096, scale=1)
    assert not f(table, np.zeros(0, "int64"))[0].any()


def test_an_override_that_scatters_is_summed_in_one_table():
    @graphc.custom_gradient
    def doubled_row(w, i):
        return w[i], lambda g: (T.inc_subtensor(T.zeros_like(w)[i], 2 * g), None)

    w, at = T.dvector(), T.lvector()
    gradient = graphc.grad(graphc.vectorize(lambda i: doubled_row(w, i))(at).sum(), w)
    positions = np.arange(300_000) // 2
    expected = 2.0 * np.bincount(positions, minlength=400_000)
    np.testing.assert_array_equal(gradient.eval({w: np.ones(400_000), at: positions}), expected)


@pytest.mark.parametrize(
    "edit",
    [lambda w: grad_clip(w, -1, 1), lambda w: grad_hook(w, lambda g: T.clip(g, -1, 1))],
)
def test_an_edit_of_a_table_s_gradient_sees_each_example_s_rows(edit):
    w, at = T.dvector(), T.lvector()
    gradient = graphc.grad(graphc.vectorize(lambda i: 5 * edit(w)[i])(at).sum(), w)
    positions = np.arange(300_000) // 2
    expected = np.bincount(positions, minlength=400_000)
    np.testing.assert_array_equal(gradient.eval({w: np.ones(400_000), at: positions}), expected)


def test_a_gradient_is_summed_over_examples_in_its_own_precision():
    w, r, rows = T.dvector("w"), T.fvector("r"), T.fmatrix("rows")
    op = graphc.OpFromGraph([w, r], [w.astype("float32") * graphc.gradient.grad_clip(r, -1, 1)])
    gradient = graphc.grad(graphc.vectorize(lambda r: op(w, r))(rows).sum(), w)
    values = np.array([[2**24, 3e38], [1, 3e38]], "float32")
    np.testing.assert_array_equal(
        graphc.function([w, rows], gradient)(np.ones(2), values), values.sum(0, float)
    )
