"""What the loop passes leave inside a loop, and what they take out."""

import numpy as np
import pytest
from support import assert_modes_agree, program_of, sample

import graphc
import graphc.tensor as T
from graphc.codegen.kernel.ir import Block, Stage
from graphc.codegen.lowering.program import lower
from graphc.ir.graph import Apply
from graphc.ops import scalar
from graphc.ops.matmul import Matmul
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.program import Append, Check, ProgramLoop, When


def unbranched(steps):
    for step in steps:
        yield from unbranched(step.body) if isinstance(step, When) else [step]


def loops_in(steps):
    return [step for step in unbranched(steps) if isinstance(step, ProgramLoop)]


def count(op, steps):
    """How often `op` occurs outside any loop among these steps."""
    return sum(isinstance(step, Apply) and step.op == op for step in unbranched(steps))


def histories(loop):
    return [shape_of(step.history) for step in unbranched(loop.body) if isinstance(step, Append)]


def recurrent(xs, h, u, w):
    return graphc.scan(lambda x, h: T.tanh(x @ u + h @ w), xs, h)[0]


def recurrent_gradient(xs, h, u, w):
    return graphc.grad(recurrent(xs, h, u, w)[-1].sum(), [u, w])


BATCHED, SINGLE = [("t", "b", 50), ("b", 70), (50, 70), (70, 70)], [(90, 50), (70,), (50, 70), (70, 70)]


@pytest.mark.parametrize("length", [9, "t"])
def test_invariants_are_computed_once(length):
    def build(xs, w):
        return graphc.scan(lambda x, y: T.sin(y * T.exp(w @ w).sum() + x), xs, 0.0)[0]

    steps = program_of(build, (length,), (64, 64)).steps
    (loop,) = loops_in(steps)
    assert [count(op, steps) for op in (Matmul(), scalar.exp, scalar.sin)] == [1, 1, 0]
    assert [count(op, loop.body) for op in (Matmul(), scalar.exp, scalar.sin)] == [0, 0, 1]


def test_checks_that_are_the_same_at_every_step_are_made_once():
    def build(x, y, n):
        return graphc.scan(lambda h: T.sin(h * y), None, x, n_steps=n.astype("int64"))[0]

    (loop,) = loops_in(program_of(build, ("a",), ("b",), ()).steps)
    assert not any(isinstance(step, Check) for step in loop.body)


def test_an_invariant_leaves_two_loops():
    def build(xs, w):
        return graphc.map(lambda row: graphc.map(lambda x: x * T.exp(w), row)[0], xs)[0]

    assert count(scalar.exp, program_of(build, (4, 5), (3,)).steps) == 1


def test_an_invariant_stays_in_its_branch():
    def build(xs, w):
        return graphc.map(lambda x: graphc.ifelse(x > 0, T.exp(w), w), xs)[0]

    assert count(scalar.exp, program_of(build, (4,), (3,)).steps) == 0


# A product with a vector becomes a sum, and is not counted.
STEPS = pytest.mark.parametrize(("shapes", "left"), [(BATCHED, 1), (SINGLE, 0)])


@STEPS
def test_inputs_are_projected_by_one_product(shapes, left):
    steps = program_of(recurrent, *shapes).steps
    assert [count(Matmul(), part) for part in (steps, loops_in(steps)[0].body)] == [1, left]


@STEPS
def test_weight_gradients_are_summed_by_one_product_each(shapes, left):
    steps = program_of(recurrent_gradient, *shapes).steps
    forward, backward = loops_in(steps)
    assert [count(Matmul(), part) for part in (steps, forward.body, backward.body)] == [3, left, left]
    assert len(backward.carries) == 1


def test_the_gradient_reads_costly_values_and_recomputes_cheap_ones():
    def build(xs, w):
        return graphc.grad(graphc.foldl(lambda x, h: T.exp(T.tan(h @ w) * x + 1) * x, xs, xs[0])[0].sum(), xs)

    forward, backward = loops_in(program_of(build, (9, 8, 64), (64, 64)).steps)
    assert [count(op, backward.body) for op in (scalar.exp, scalar.tan, Matmul())] == [0, 0, 1]
    assert histories(forward) == [(9, 8, 64)] * 2


@pytest.mark.parametrize(
    ("key", "rows"), [(-1, 1), (-2, 2), (np.s_[-3:], 3), (np.s_[-1, 0], 1), (0, 1), (slice(0, None), 1000)]
)
def test_only_the_rows_that_are_read_are_kept(key, rows):
    def build(y):
        return graphc.scan(lambda y: [T.sin(y), 2 * y], None, [y, None], n_steps=1000)[0][1][key]

    assert histories(*loops_in(program_of(build, (4,)).steps)) == [(rows, 4)]


@pytest.mark.parametrize("shape", [(1000,), ("n",), ("n", 8)])
def test_a_step_that_fills_one_row_of_a_table_does_not_copy_the_table(shape):
    def build(x):
        def step(i, table):
            table = T.set_subtensor(table[i], table[i - 1] + table[i - 2])
            return T.inc_subtensor(table[0], table[i])

        return graphc.scan(step, T.arange(2, x.shape[0]), x)[0][-1]

    stages, _ = lower(program_of(build, shape))
    (loop,) = [step for step in stages if isinstance(step, Block)]
    assert {step.extents for step in loop.body if isinstance(step, Stage)} == {shape[1:]}


def test_unread_outputs_are_not_computed():
    def build(xs):
        return graphc.reduce(lambda x, y, z: [y + x, T.exp(z), T.sin(x)], xs, [0.0, 0.0, None])[0][0]

    (loop,) = loops_in(program_of(build, ("t",)).steps)
    assert (len(loop.carries), histories(loop), count(scalar.exp, loop.body)) == (1, [], 0)


def test_a_loop_read_only_at_its_end_needs_no_room_for_its_history():
    y = T.dvector()
    path, _ = graphc.scan(lambda y: (y + 1, graphc.until(y[0] >= 9)), None, y, n_steps=10**15)
    assert graphc.function([y], path[-2:, 0])(np.zeros(1000)).tolist() == [9, 10]


def test_an_invariant_factor_is_not_recorded_at_every_step():
    def build(data, w, h):
        return graphc.grad(graphc.foldl(lambda _, h: T.tanh(data @ w + h), T.arange(9), h)[0].sum(), w)

    forward, backward = loops_in(program_of(build, (50, 300), (300, 20), (50, 20)).steps)
    assert {*histories(forward), *histories(backward)} == {(9, 50, 20)}


def test_a_row_picked_at_each_step_does_not_hinder_the_passes():
    def build(table, w, h):
        def step(t, h):
            return T.tanh((table[t] + h) @ w)

        return graphc.grad(graphc.foldl(step, T.arange(9), h)[0].sum(), w)

    _, backward = loops_in(program_of(build, (9, 40, 70), (70, 70), (40, 70)).steps)
    assert [count(op, backward.body) for op in (scalar.tanh, Matmul())] == [0, 1]


def test_a_loop_that_takes_its_count_from_another_shares_nothing_with_it():
    xs, n, values = T.dvector(), graphc.shared(np.int64(0)), np.arange(4.0)
    first, updates = graphc.scan(lambda x: (T.exp(x), {n: n + 2}), xs, n_steps=2)
    second, _ = graphc.scan(lambda x: T.exp(x) + 1, xs, n_steps=updates[n])
    np.testing.assert_allclose(graphc.function([xs], [first, second])(values)[1], np.exp(values) + 1)


def test_a_long_line_of_taps_is_differentiated():
    past, w = T.dvector(), T.dscalar()
    path, _ = graphc.scan(lambda a, b: a * w + b, None, {"initial": past, "taps": [-365, -1]}, n_steps=3)
    assert graphc.function([past, w], graphc.grad(path[-1], w), mode="reference")(np.arange(365), 2) == 3


def likelihood(xs, p, n_steps=None):
    def step(x, y, variance):
        variance = T.exp(p[0] * x) + p[1] * y * y + 0.5 * variance
        return variance, T.log(variance) + x / variance

    return graphc.scan(step, [xs, xs[1:]], [1.0, None], n_steps=n_steps)[0][1]


def test_functions_of_scalars_are_computed_for_all_steps_at_once():
    steps = program_of(likelihood, (100,), (2,)).steps
    (loop,) = loops_in(steps)
    assert [count(op, part) for part in (steps, loop.body) for op in (scalar.exp, scalar.log)] == [1, 1, 0, 0]


def test_scalars_that_left_a_loop_behave_as_they_did_inside():
    def build(xs, p, n):
        terms = likelihood(xs, p, n)
        return [terms, *graphc.grad(terms.sum(), [xs, p])]

    calls = [(sample(9), sample(2) ** 2, np.array(5)), (sample(4), sample(0), np.array(0))]
    f = assert_modes_agree(build, *calls)
    with pytest.raises(ValueError, match="has enough for only 8"):
        f(sample(9), sample(2), 9)


def test_a_function_of_a_scalar_that_is_read_only_at_the_end_needs_no_history():
    def build(y):
        return graphc.scan(lambda t, y: [y + T.sin(t), T.exp(y)], T.arange(1000), [y, None])[0][1][-1]

    (loop,) = loops_in(program_of(build, ()).steps)
    assert (histories(loop), count(scalar.sin, loop.body)) == ([(1,)], 1)


@pytest.mark.parametrize(
    "costly",
    [
        lambda h: T.sort(h),
        lambda h: graphc.tensor.linalg.cholesky(h),
        lambda h: T.logsumexp(h, 0) + h,
    ],
)
def test_the_gradient_does_not_repeat_a_routine_or_a_softmax(costly):
    def build(h):
        return graphc.grad(graphc.scan(lambda h: costly(h) * 2, None, h, n_steps=9)[0][-1].sum(), h)

    def heavy(loop):
        nodes = [step for step in unbranched(loop.body) if isinstance(step, Apply)]
        return {node.op for node in nodes if node.op.needs_memory or node.op is scalar.exp}

    forward, backward = loops_in(program_of(build, (30, 30)).steps)
    assert heavy(forward) and heavy(forward).isdisjoint(heavy(backward))


def test_no_value_is_recorded_twice_and_no_sequence_is_copied():
    def build(xs, h, u, w):
        return graphc.grad((recurrent(xs, h, u, w) ** 2).sum(), [u, w])

    forward, backward = loops_in(program_of(build, *SINGLE).steps)
    # The state before and after each step, and the product that the slope of tanh is computed from.
    assert [len(histories(loop)) for loop in (forward, backward)] == [3, 1]


def test_a_slope_that_its_function_computes_is_recorded_in_place_of_the_product():
    def build(xs, w):
        return graphc.grad(graphc.foldl(lambda x, h: T.tanh(h @ w) * x, xs, xs[0])[0].sum(), xs)

    forward, backward = loops_in(program_of(build, (9, 8, 64), (64, 64)).steps)
    assert [len(histories(forward)), count(Matmul(), backward.body)] == [2, 1]
    assert not count(scalar.tanh, backward.body) + count(scalar.tanh_slope, backward.body)
