"""Scan and ScalarLoop."""

from itertools import pairwise

import numpy as np
import pytest

pytest.importorskip("pytensor", reason="PyTensor and PyMC need Python 3.12, and the extra `pymc`")

import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan import until
from pytensor.tensor.elemwise import Elemwise
from pytensor_mode.helpers import (
    assert_close,
    assert_derivatives,
    compiled,
    cost_of,
    differences,
    evaluated,
    normal,
    symbols_for,
    translated,
)

import graphc
from graphc.pytensor import python_ops

VALUES = [normal(7, 2), normal(3, 2), normal(2, seed=1)]


def scan(*arguments, **options):
    return pytensor.scan(*arguments, **options, return_updates=False)


def with_taps(xs, start, w):
    def step(before, x, third, first, total, w):
        new = pt.tanh(w * first - third * x + before)
        return new, total + new, (new * total).sum()

    states = [{"initial": start, "taps": [-3, -1]}, w, None]
    return scan(step, {"input": xs, "taps": [-1, 0]}, states, w)


def with_taps_in_numpy(xs, start, w):
    states, totals, products = list(start), [w], []
    for before, x in pairwise(xs):
        states.append(np.tanh(w * states[-1] - states[-3] * x + before))
        products.append((states[-1] * totals[-1]).sum())
        totals.append(totals[-1] + states[-1])
    return [np.reshape(states[3:], (-1, 2)), np.reshape(totals[1:], (-1, 2)), np.array(products)]


def stopping(xs, start, w):
    def step(x, total, w):
        total = total + (x * w) ** 2 + 1
        return total, until(total.sum() > 8)

    return scan(step, xs, start[0], w)


def stopping_in_numpy(xs, start, w):
    totals = start[0] + np.cumsum((xs * w) ** 2 + 1, 0)
    return totals[: 1 + np.searchsorted(totals.sum(1), 8)]


def nested(xs, start, w):
    return scan(lambda x, h: scan(lambda row, g: pt.sin(g * row + x), start, h)[-1], xs, w, go_backwards=True)


def nested_in_numpy(xs, start, w):
    states = []
    for x in xs[::-1]:
        for row in start:
            w = np.sin(w * row + x)
        states.append(w)
    return np.array(states)


LOOPS = pytest.mark.parametrize(
    ("build", "reference"),
    [(with_taps, with_taps_in_numpy), (stopping, stopping_in_numpy), (nested, nested_in_numpy)],
)


@LOOPS
def test_values_and_pytensors_gradient(build, reference):
    symbols = symbols_for(VALUES)
    cost = cost_of(build(*symbols), pt)
    f = compiled(symbols, [cost, *pytensor.grad(cost, symbols)])
    expected = differences(lambda *xs: cost_of(reference(*xs), np), VALUES)
    assert_close(f(*VALUES), [cost_of(reference(*VALUES), np), *expected], 1e-6)
    assert not python_ops(f)


@LOOPS
def test_graphcs_derivatives(build, reference):
    with graphc.config.change_flags(mode="reference"):
        assert_derivatives(build, reference, VALUES)


def test_pytensors_second_derivative_writes_at_several_taps():
    def second(w):
        initial = {"initial": pt.as_tensor([0.3, -0.2, 0.5]), "taps": [-3, -1]}
        states = scan(lambda a, b, w: w * (a + b), None, initial, w, n_steps=4)
        return pytensor.grad(pytensor.grad(states[-1], w), w)

    w, terms = pt.dscalar("w"), [np.polynomial.Polynomial(c) for c in (0.3, -0.2, 0.5)]
    for _ in range(4):
        terms.append(np.polynomial.Polynomial([0, 1]) * (terms[-3] + terms[-1]))
    assert_close(compiled([w], second(w))(0.7), terms[-1].deriv(2)(0.7))


def test_only_the_last_rows_are_kept_for_any_number_of_steps():
    symbols = symbols_for(VALUES)
    states, totals, products = with_taps(*symbols)
    f = compiled(symbols, [states[-4:], totals[-1], products[-2:]])
    for length in (7, 2, 4):
        values = [VALUES[0][:length], *VALUES[1:]]
        states, totals, products = with_taps_in_numpy(*values)
        assert_close(f(*values), [states[-4:], totals[-1], products[-2:]])


def test_the_last_row_of_a_loop_that_stops():
    symbols = symbols_for(VALUES)
    f = compiled(symbols, stopping(*symbols)[-1])
    for length in (7, 1):
        values = [VALUES[0][:length], *VALUES[1:]]
        assert_close(f(*values), stopping_in_numpy(*values)[-1])


def test_no_steps():
    symbols, values = symbols_for(VALUES), [VALUES[0][:1], *VALUES[1:]]
    assert_close(compiled(symbols, with_taps(*symbols))(*values), with_taps_in_numpy(*values))


def test_a_truncated_gradient_in_both_libraries():
    def last(xs):
        return scan(lambda x, h: 2 * h + x, xs, pt.zeros(()), truncate_gradient=3)[-1]

    xs, expected = pt.dvector("xs"), np.array([0, 0, 4, 2, 1])
    assert_close(compiled([xs], pytensor.grad(last(xs), xs))(np.ones(5)), expected)
    inputs, cost = translated(last, [np.ones(5)])
    assert_close(evaluated(inputs, graphc.grad(cost, inputs), [np.ones(5)]), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_step_updates_a_shared_variable():
    count = pytensor.shared(1.0)
    seen, updates = pytensor.scan(lambda: (count + 0, {count: 2 * count}), n_steps=3)
    f = compiled([], seen, updates=updates)
    assert_close([f(), f(), count.get_value()], [np.array([1, 2, 4]), np.array([8, 16, 32]), 64])


def test_a_step_draws_from_a_generator():
    def step(x, rng):
        rng, draw = pt.random.normal(x, 2, rng=rng, return_next_rng=True)
        return draw, rng

    rng = pytensor.shared(np.random.default_rng(3))
    walk, last = scan(step, None, [pt.zeros(()), rng], n_steps=5)
    f, twin = compiled([], walk, updates={rng: last}), np.random.default_rng(3)
    for _ in range(2):
        assert_close(f(), np.cumsum(twin.normal(0, 2, 5)))


def test_a_sequence_that_is_too_short():
    xs, steps = pt.dvector("xs"), pt.lscalar("steps")
    f = compiled([xs, steps], scan(lambda x, h: h * x, xs, pt.ones(()), n_steps=steps))
    with pytest.raises(ValueError, match="n_steps"):
        f(np.ones(2), 3)


def halved(x, steps):
    """Halves each element until it is under 1, and says whether it got there."""
    state = ps.float64("state")
    return Elemwise(ScalarLoop([state], [state / 2], until=state / 2 < 1))(steps, x)


def test_each_element_of_a_scalar_loop_stops_by_itself():
    x, steps = pt.dvector("x"), pt.lvector("steps")
    f = compiled([x, steps], halved(x, steps))
    assert_close(f([3, 40, 40, 5], [9, 9, 2, 0]), [np.array([0.75, 0.625, 10, 5]), np.array([1, 1, 0, 0])])
    assert f([], [])[0].shape == (0,)
    assert not python_ops(f)


def test_graphc_differentiates_a_scalar_loop():
    inputs, y = translated(lambda x: halved(x, 9)[0], [np.ones(2)])
    assert_close(evaluated(inputs, graphc.grad(y.sum(), inputs), [[3, 40]]), np.array([1 / 4, 1 / 64]))
