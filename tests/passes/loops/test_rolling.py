"""What a Python loop wrote out is rolled into a loop again, and computes the same."""

import numpy as np
import pytest
from support import assert_modes_agree, compiled_program, function_of, sample, some_slow, variable_for

import graphc
import graphc.tensor as T
from graphc.ir.traversal import Graph
from graphc.passes.loops import repeats, rolling
from graphc.passes.shapes.program import ProgramLoop

TURNS = 14


@pytest.fixture(autouse=True)
def low_thresholds(monkeypatch):
    for name, value in {"_LEAST_PERIOD": 2, "_LEAST_TURNS": 4, "_SEARCH_STEP": 4, "_MATCHED": 6}.items():
        monkeypatch.setattr(repeats, name, value)
    monkeypatch.setattr(rolling, "LEAST_NODES", 0)


@graphc.as_op([T.dvector], [T.dvector])
def reversed_in_python(v):
    return v[::-1].copy()


@graphc.custom_gradient
def halving_the_gradient(v):
    return T.sin(v), lambda g: g / 2


def repeated(step):
    def build(x, m):
        y = x
        for turn in range(TURNS):
            y = step(y, x, m, turn)
        return y

    return build


def lagged(x, m):
    ys = [x, x * 0.5, -x]
    for _ in range(TURNS):
        ys.append(T.tanh(ys[-1] - ys[-3] * ys[-2]))
    return ys[-1] + ys[-2]


def read_at_every_turn(x, m):
    ys = [x]
    for _ in range(TURNS):
        ys.append(T.sin(ys[-1]) + x)
    return T.stack(ys).sum(0) * ys[5]


def read_by_a_later_repeat(x, m):
    ys, total = [x], x
    for _ in range(2 * TURNS):
        ys.append(T.cos(ys[-1]) * 1.5)
    for y in ys[::-2]:
        total = T.tanh(total * y)
    return total


def a_constant_of_another_shape(x, m):
    for turn in range(TURNS):
        x = T.sin(x) + (np.full(1 + (turn == 9), 0.1 * turn) * x[0]).sum()
    return x


def inner_scan(y, x, m, turn):
    return graphc.scan(lambda row, h: T.tanh(h + row), m, y)[0][-1] * 0.9


ROLLED = {
    "chain": repeated(lambda y, x, m, turn: T.sin(y) * 1.01 + 0.1),
    "constants that vary": repeated(lambda y, x, m, turn: T.tanh(y * (1 + turn / 9)) + x),
    "products": repeated(lambda y, x, m, turn: T.tanh(y @ m + x)),
    "rows": repeated(lambda y, x, m, turn: T.tanh(y + T.tile(m, (5, 1))[turn])),
    "reductions": repeated(lambda y, x, m, turn: y / T.sqrt((y * y).sum()) + x.mean()),
    "switch": repeated(lambda y, x, m, turn: T.switch(y > 0, T.log(y) + 1, y * -0.5)),
    "updates": repeated(lambda y, x, m, turn: T.inc_subtensor(y[turn % 3], T.sin(y[0]))),
    "override": repeated(lambda y, x, m, turn: halving_the_gradient(y) + x),
    "lags": lagged,
    "read at every turn": read_at_every_turn,
    "read by a later repeat": read_by_a_later_repeat,
}
MAYBE_ROLLED = {
    "inner scan": repeated(inner_scan),
    "growing": repeated(lambda y, x, m, turn: T.concatenate([T.sin(y), y[:1] * 2])),
    "shrinking": lambda x, m: repeated(lambda y, x, m, turn: T.sin(y[1:] + y[:-1]))(T.tile(x, 9), m),
    "longer slices": repeated(lambda y, x, m, turn: T.sin(y) + m.flatten()[: turn + 1].sum()),
    "masks": repeated(lambda y, x, m, turn: T.sin(y) + y[y > 0].sum()),
    "stretched at first": lambda x, m: repeated(lambda y, x, m, turn: T.sin(y) * m[0])(x[:1], m),
    "branches": repeated(lambda y, x, m, turn: graphc.ifelse(y.sum() > 0, T.sin(y) - x, T.cos(y))),
    "a branch that would fail": repeated(
        lambda y, x, m, turn: graphc.ifelse(y[0] > 9, y + x[99 + turn], T.sin(y) * 2)
    ),
    "a constant of another shape": a_constant_of_another_shape,
}


def with_gradients(build):
    def outputs(x, m):
        y = build(x, m)
        return [y, *graphc.grad((y * y).sum(), [x, m], disconnected_inputs="ignore")]

    return outputs


def arguments(length):
    return sample(length), sample((length, length), seed=1) / length


def loops_of(build):
    inputs = list(map(variable_for, arguments(3)))
    program = compiled_program(Graph(inputs, build(*inputs)), [(3,), (3, 3)])
    return [str(step.header.source.op) for step in program.steps if isinstance(step, ProgramLoop)]


@pytest.mark.parametrize("name", ROLLED)
def test_the_values_and_the_gradient_each_become_a_loop(name):
    assert loops_of(with_gradients(ROLLED[name])).count("a loop that was written out") >= 2


CASES = ROLLED | MAYBE_ROLLED
QUICK = ("lags", "read by a later repeat", "stretched at first")


@pytest.mark.parametrize("name", some_slow(QUICK, [name for name in CASES if name not in QUICK]))
def test_results_are_those_of_the_graph_as_written(name):
    assert_modes_agree(with_gradients(CASES[name]), arguments(3), arguments(5), ulps=10**5)


def test_python_runs_once_for_each_use():
    build = repeated(lambda y, x, m, turn: T.sin(reversed_in_python(y)) + x)
    assert_modes_agree(lambda x, m: [build(x, m)], arguments(3))


def test_an_error_in_one_turn_names_its_line_and_its_index():
    f = function_of(repeated(lambda y, x, m, turn: T.sin(y) + m[turn]), *arguments(9))
    with pytest.raises(IndexError, match=r"(?s)\b9\b.*m\[turn\]"):
        f(*arguments(9))
