"""A draw made inside a step, example or op is new for each. One made outside has one value in a call."""

import copy
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from saving import specimens, stored_ops

import graphc
import graphc.tensor as T
from graphc.gradient import grad_hook, jacobian

pytestmark = pytest.mark.usefixtures("mode")


@pytest.fixture
def streams():
    return T.random.RandomStreams(7)


def two_calls(outputs):
    f = graphc.function([], outputs)
    return np.array([f(), f()])


def all_differ(values):
    return len(np.unique(values)) == values.size


def as_op(fn, **overrides):
    a = T.dscalar()
    return graphc.OpFromGraph([a], [fn(a)], **overrides)


def in_steps(fn):
    return lambda x: graphc.map(fn, x)[0]


def of_rows(outer, inner):
    return lambda fn: outer(inner(fn))


def of_columns(fn):
    return lambda row: T.stack([fn(row[i]) for i in range(3)])


SCOPES = {
    "loops": of_rows(in_steps, in_steps),
    "batches": of_rows(graphc.vectorize, graphc.vectorize),
    "batch of loops": of_rows(graphc.vectorize, in_steps),
    "loop of batches": of_rows(in_steps, graphc.vectorize),
    "uses in a loop": of_rows(in_steps, lambda fn: of_columns(as_op(fn))),
    "uses in a batch": of_rows(graphc.vectorize, lambda fn: of_columns(as_op(as_op(fn)))),
    "checkpoints": of_rows(in_steps, lambda fn: graphc.checkpoint(graphc.vectorize(graphc.checkpoint(fn)))),
}
EACH_SCOPE = pytest.mark.parametrize("scope", SCOPES.values(), ids=SCOPES)


@EACH_SCOPE
def test_a_draw_inside_is_new_everywhere_and_the_gradient_sees_it(streams, scope):
    x = graphc.shared(np.ones((2, 3)))
    y = scope(lambda a: a * streams.normal())(x)
    values, slopes, tangents = two_calls([y, graphc.grad(y.sum(), x), graphc.Rop(y, x, x)]).swapaxes(0, 1)
    assert all_differ(values)
    assert_allclose([slopes, tangents], [values, values])


NOISY_GRADIENTS = {
    "hook": lambda s: lambda a: grad_hook(a, lambda g: g + s.normal()),
    "override": lambda s: as_op(lambda a: a * 1, grad_overrides=lambda xs, gs: [gs[0] + s.normal()]),
}


@EACH_SCOPE
@pytest.mark.parametrize("noisy", NOISY_GRADIENTS.values(), ids=NOISY_GRADIENTS)
def test_a_draw_in_a_backward_function_is_new_everywhere(streams, scope, noisy):
    x = graphc.shared(np.ones((2, 3)))
    assert all_differ(two_calls(graphc.grad(scope(noisy(streams))(x).sum(), x)))


@pytest.mark.parametrize("name", ["loops", "batches", "batch of loops", "checkpoints"])
def test_a_draw_outside_has_one_value(streams, name):
    x, z, a = graphc.shared(np.ones((2, 3))), streams.normal(), T.dscalar()
    scaled = a * z
    override = as_op(lambda a: a * 1, grad_overrides=lambda xs, gs: [gs[0] * z])
    uses = [lambda b: b * z, lambda b: graphc.clone(scaled, {a: b})]
    outputs = [SCOPES[name](use)(x) for use in uses]
    outputs += [
        graphc.grad(SCOPES[name](op)(x).sum(), x)
        for op in (override, lambda b: grad_hook(b, lambda g: g * z))
    ]
    first, second = two_calls([x * z, *outputs])
    assert len(np.unique(first)) == len(np.unique(second)) == 1 and (first != second).all()


def test_derivatives_inside_a_batch_see_the_numbers_of_a_loop_outside_it(streams):
    x = graphc.shared(np.ones(3))
    y = in_steps(lambda a: a * streams.normal())(x)
    rows = graphc.vectorize(lambda v: graphc.Lop(y, x, v))(T.eye(3))
    values, *matrices = graphc.function([], [y, rows, jacobian(y, x)])()
    assert_allclose(matrices, [np.diag(values)] * 2)


def test_the_numbers_of_steps_examples_and_calls_are_independent(streams):
    rows = graphc.vectorize(in_steps(lambda a: a + streams.uniform()))(T.zeros((60, 60)))
    u = two_calls(rows)
    assert scipy.stats.kstest(u.ravel(), "uniform").pvalue > 1e-3
    for a, b in [(u[0], u[1]), (u[:, 1:], u[:, :-1]), (u[..., 1:], u[..., :-1]), (u[0], u[1].T)]:
        assert scipy.stats.pearsonr(a.ravel(), b.ravel()).pvalue > 1e-3


def test_a_loop_has_no_updates_for_its_draws_and_a_seed_repeats_them(streams):
    walk, updates = graphc.scan(lambda at: at + streams.normal(), outputs_info=0.0, n_steps=5, strict=True)
    f = graphc.function([], walk)
    first = f()
    streams.seed(7)
    assert not updates and (f() == first).all()


def test_every_distribution_is_new_for_each_example(streams):
    def noisy(p):
        counts = [streams.poisson(lam=1e9 * p), streams.multinomial(n=10**9, pvals=p)]
        return [*counts, streams.gamma(shape=p), streams.permutation(n=20), streams.choice(40, p=p)]

    for rows in graphc.function([], graphc.vectorize(noisy)(T.full((4, 2), 0.5)))():
        assert len(np.unique(rows, axis=0)) == 4


def test_loops_in_the_library_evaluate_their_operand_once(streams):
    count = graphc.shared(1.0)
    count.default_update = count + 1
    a = count * streams.normal((20, 2, 2), std=3.0)
    drawn, got = graphc.function([], [a, T.linalg.expm(a)])()
    assert_allclose(got, scipy.linalg.expm(drawn), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("restore", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_stored_op_goes_on_to_new_uses(streams, restore):
    op = as_op(lambda a: a + streams.normal(), grad_overrides=lambda xs, gs: [streams.normal()])
    x = graphc.shared(0.0)
    op, x, y, slope = restore((op, x, op(x), graphc.grad(op(x), x)))
    assert all_differ(two_calls([y, op(x), slope, graphc.grad(op(x), x)]))


def test_a_draw_from_a_first_file_has_one_value_in_a_new_loop():
    case = graphc.load(specimens.DATA / "version_1.graphc", ops=stored_ops.OPS)["cases"]["draws"]
    z = case["outputs"][0]
    rows, outside = graphc.function([], [graphc.scan(lambda: z + 0, n_steps=2)[0], z])()
    assert_array_equal(rows, [outside] * 2)


@pytest.mark.parametrize("name", ["normal", "uniform", "integers"])
def test_numpys_order_of_arguments_is_refused(streams, name):
    with pytest.raises(ValueError, match=rf"`size`(.|\n)*test_scopes(.|\n)*{name}\(\w+=0, \w+=1\)"):
        getattr(streams, name)(0, 1)
    assert getattr(streams, name)(size=0).eval().shape == (0,)


def test_a_draw_cannot_be_both_an_ops_own_and_used_outside(streams):
    noise = streams.normal()
    op = as_op(lambda a: a * noise)
    with pytest.raises(ValueError, match="pass it to the op as an input"):
        graphc.function([], [noise, op(1.0)])
    assert all_differ(two_calls(noise)) and all_differ(two_calls([op(1.0), op(1.0)]))
