"""Many small terms for one place are summed before they meet a large value, whatever the compiler does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import run, sample

import graphc
import graphc.tensor as T

cases = pytest.mark.parametrize
# A quarter of the spacing of float32 numbers at 4.
TINY = 2.0**-23


def pull(cost, w):
    return graphc.grad(cost, w)


@cases("rows", [8191, 8192, 200_000])
def test_sgd_moves_a_repeated_row(rows, mode):
    b, i, y = graphc.shared(np.full(rows, 3.5, "float32")), T.lvector(), T.fvector()
    step = graphc.function([i, y], [], updates={b: b - 0.01 * pull(((b[i] - y) ** 2).mean(), b)})
    for _ in range(50):
        step(np.zeros(20_000, "int64"), np.full(20_000, 3.6, "float32"))
    assert_allclose(b.get_value()[:2], [3.6 - 0.1 * 0.98**50, 3.5], atol=1e-5)


# Each gives row 1, or its first element, this many terms of TINY. `i` is 64 ones, half of them as negatives.
SUMS = {
    "gradient": (64, lambda w, i: w + pull(TINY * w[i].sum(), w)),
    "scaled": (64, lambda w, i: w - -2 * pull(w[i].sum(), w) / (2 / TINY)),
    "increment": (64, lambda w, i: T.inc_subtensor(w[i], np.float32(TINY))),
    "matrix of indices": (64, lambda w, i: w + pull(TINY * w[i.reshape((8, 8))].sum(), w)),
    "two indices": (64, lambda w, i: w + pull(TINY * w[i, 0 * i].sum(), w)),
    "later axis": (64, lambda w, i: w + pull(TINY * w[:, 0 * i][1].sum(), w)),
    "lookups": (4, lambda w, i: w + pull(TINY * sum(w[i[k : k + 1]].sum() for k in range(4)), w)),
    "rows": (4, lambda w, i: w + pull(TINY * sum(w[i[k]].sum() for k in range(4)), w)),
    "slices": (4, lambda w, i: w + pull(TINY * sum(w[1 : 2 + k].sum() for k in range(4)), w)),
    "mixed": (4, lambda w, i: w + pull(TINY * (w[i[:2]].sum() + w[1, 0] + w[:3, :1].sum()), w)),
    "two costs": (4, lambda w, i: w + (pull(w[i[:2]].sum(), w) * TINY + TINY * pull(w[i[2:4]].sum(), w))),
    "difference": (4, lambda w, i: w + (pull(TINY * w[i[:6]].sum(), w) - pull(TINY * w[i[:2]].sum(), w))),
}


@cases("name", SUMS)
@cases("rows", [3, 5000])
@cases("where", ["result", "update", "loop"])
def test_terms_that_each_round_away_count_together(name, rows, where, mode):
    count, build = SUMS[name]
    start, ids = np.full((rows, 3), 4, "float32"), np.tile([1, 1 - rows], 32)
    if where == "result":
        got = run(build, start, ids)
    elif where == "update":
        w, i = graphc.shared(start), T.lvector()
        graphc.function([i], updates={w: build(w, i)}, on_unused_input="ignore")(ids)
        got = w.get_value()
    else:
        got = run(lambda w, steps: graphc.foldl(lambda i, w: build(w, i), steps, w)[0], start, [ids, ids])
        count *= 2
    assert got[1, 0] == 4 + count * TINY
    assert (got[5:] == 4).all()


@cases("dtype", ["float32", "float64"])
@cases("shape", [(9000,), (3000, 5)])
def test_a_patch_has_the_bits_of_the_update_as_written(dtype, shape):
    start, ids = sample(shape, dtype), np.random.default_rng(0).zipf(1.5, (3, 300)) % 2000 - 1000
    tables = []
    for mode in ("native", "reference"):
        w, i, rate = graphc.shared(start), T.lvector(), T.scalar(dtype=dtype)
        step = graphc.function([i, rate], [], mode, {w: w - rate * pull((w[i] * w[i[::-1]]).sum(), w) / 3})
        for batch in ids:
            step(batch, np.array(0.01, dtype))
        tables.append(w.get_value())
    assert_array_equal(*tables)


def test_terms_that_cancel_leave_the_weight_alone(mode):
    def build(w, i, j):
        return w + pull(1e9 * (w[i] - w[j]), w)

    assert run(build, np.full(5000, 0.1, "float32"), 7, 7)[7] == np.float32(0.1)


@cases("places", [2, 10_000_000])
def test_a_long_float32_total_does_not_drift(places, mode):
    ids, weights = np.ones(1_000_000, "int64"), np.full(1_000_000, 0.1, "float32")

    def build(i, y, w):
        return [T.bincount(i, y)[1], pull((w[i] * y).sum(), w)[1]]

    assert_allclose(run(build, ids, weights, np.zeros(places, "float32")), [1e5, 1e5], rtol=1e-6)


def test_a_long_float32_total_of_rows_does_not_drift(mode):
    ids, w = np.ones(500_000, "int64"), np.zeros((3, 2), "float32")
    assert_allclose(run(lambda i, w: pull(0.1 * w[i].sum(), w)[1], ids, w), [5e4, 5e4], rtol=1e-6)


def summed_over(rank, step):
    """The sum of a function of each element, by a loop for each axis."""
    return lambda xs: graphc.map(step if rank == 1 else summed_over(rank - 1, step), xs)[0].sum()


@cases("shape", [(1000, 1000), (100, 100, 100)])
@cases("rows", [3, 5000])
@cases("is_sparse", [False, True])
def test_a_gradient_through_nested_loops_drifts_no_more_than_through_one(shape, rows, is_sparse):
    def build(xs, w):
        def step(x):
            return x * w[T.cast(x, "int64")] if is_sparse else (x * w[:2]).max()

        return pull(summed_over(len(shape), step)(xs) + 0 * w[1], w)[0]

    got = run(build, np.full(shape, 0.1, "float32"), -np.arange(rows, dtype="float32"))
    assert_allclose(got, 1e5, rtol=3e-5)


def test_work_that_is_taken_out_of_a_sum_over_steps_does_not_expose_its_drift():
    def build(counts, w):
        return pull(graphc.map(lambda row: (T.nnet.log_softmax(w, -1) * abs(row)).sum(), counts)[0].sum(), w)

    counts = np.tile(20 + sample(200, "float32") / 10, (3000, 1))
    totals = counts.sum(0, dtype="float64")
    assert_allclose(run(build, counts, np.zeros(200, "float32")), totals - totals.mean(), atol=0.02)


@cases(
    "product",
    [lambda a: a[:, 0] @ a[:, 5], lambda a: a[:, 0] @ a, lambda a: a.reshape((3, -1)) @ a[:, :3].ravel() / 3],
)
def test_a_long_product_with_a_vector_does_not_drift(product):
    assert_allclose(run(product, np.full((1_000_000, 9), 0.1, "float32")), 1e4, rtol=2e-6)
