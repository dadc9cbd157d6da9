"""What `scan` and its special cases compute. Literal results are those of Theano 1.0.5, where it has one."""

import random
from functools import partial

import numpy as np
import pytest
from programs.checks import close
from support import assert_modes_agree, function_of, run, sample

import graphc
import graphc.tensor as T

pytestmark = pytest.mark.usefixtures("mode")

SEVEN, FOUR = np.arange(1.0, 8), np.arange(1.0, 5)


def history(*arguments, **options):
    return graphc.scan(*arguments, **options)[0]


def stacked(*rows):
    return T.stack(list(rows))


def test_the_step_gets_rows_then_states_then_constants():
    def build(x, start, scale):
        return history(lambda row, total, c: [row * c, total + row], x, [None, start], scale)

    scaled, totals = run(build, FOUR, 10.0, 3.0)
    close(scaled, 3 * FOUR)
    close(totals, 10 + FOUR.cumsum())


def test_forms_of_the_result():
    x = T.dvector()
    assert isinstance(history(lambda row: [row], [x]), graphc.Variable)
    assert [len(history(lambda row, n=n: (row,) * n, x, return_list=True)) for n in (1, 2)] == [1, 2]
    assert graphc.scan(lambda row: row, x)[1] == {}


def test_numbers_and_arrays_as_arguments():
    counts, halves = history(lambda row, k, y, c: [k + 100, y / 2 + row * c], FOUR, [0, 1.0], 2)
    assert counts.eval().tolist() == [100, 200, 300, 400]
    close(halves.eval(), [2.5, 5.25, 8.625, 12.3125])


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("taps", "first_row", "steps"),
    [
        ([-2, 0], [1, 3], 5),
        ([0, 2], [1, 3], 5),
        ([-1, 2], [1, 4], 4),
        ([1, 3], [2, 4], 4),
        ([-3, -1], [1, 3], 4),
        ([1, -1], [3, 1], 5),
        ([2], [3], 5),
        ([-2], [1], 5),
    ],
)
def test_taps_of_a_sequence(taps, first_row, steps, backwards):
    got = run(lambda x: history(stacked, {"input": x, "taps": taps}, go_backwards=backwards), SEVEN)
    close(got, (np.arange(steps)[:, None] + first_row)[:: -1 if backwards else 1])


@pytest.mark.parametrize(
    ("taps", "expected"),
    [
        ([-3, -1], [13, 33, 63, 193]),
        ([-1, -3], [31, 312, 3123, 31261]),
        ([-2], [11, 22, 121, 242]),
        ([-4, -2], [13, 24, 43, 64]),
    ],
)
def test_taps_of_a_state(taps, expected):
    def build(past):
        return history(
            lambda *seen: 10 * seen[0] + seen[-1], None, {"initial": past, "taps": taps}, n_steps=4
        )

    close(run(build, FOUR), expected)


def test_sequences_are_cut_to_the_shortest_at_the_end_that_is_visited_last():
    def build(x, y):
        return [history(stacked, [x, y], go_backwards=backwards) for backwards in (False, True)]

    forwards, backwards = run(build, SEVEN, FOUR)
    close(forwards, [[1, 1], [2, 2], [3, 3], [4, 4]])
    close(backwards, [[7, 4], [6, 3], [5, 2], [4, 1]])


def test_a_symbolic_number_of_steps():
    def build(x, n):
        return history(stacked, [x, {"input": x, "taps": [-1, 1]}], n_steps=n, go_backwards=True)

    f = function_of(build, SEVEN, np.int8(0))
    close(f(SEVEN, 2), [[7, 5, 7], [6, 4, 6]])
    assert [f(SEVEN, n).shape for n in (5, 0, 1)] == [(5, 3), (0, 3), (1, 3)]


def test_map_reduce_and_folds():
    def digits(row, number):
        return 10 * number + row

    def build(x, start):
        return [
            graphc.map(lambda row, c: row * c, x, start, go_backwards=True)[0],
            graphc.reduce(digits, x, start)[0],
            graphc.foldl(digits, x, start)[0],
            graphc.foldr(digits, x, start)[0],
            graphc.reduce(lambda row, a, b: 10 * a + b + row, x, {"initial": x[:2], "taps": [-2, -1]})[0],
            *graphc.reduce(lambda row, total: [-row, total + row], x, [None, start])[0],
        ]

    got = [y.tolist() for y in run(build, FOUR, 2.0)]
    assert got == [[8, 6, 4, 2], 21234, 21234, 24321, 522, -4, 12]


def test_until_keeps_the_step_that_meets_it():
    def build(limit):
        path = history(lambda y: (2 * y, graphc.until(2 * y > limit)), None, 1.0, n_steps=6)
        return [path, path.shape[0], path[-1]]

    f = function_of(build, 0.0)
    for limit, steps in [(10.0, 4), (0.0, 1), (1e9, 6), (63.0, 6)]:
        assert [y.tolist() for y in f(limit)] == [list(2.0 ** np.arange(1, steps + 1)), steps, 2**steps]


def test_lengths_change_between_calls():
    def build(xs, h, w):
        return history(lambda x, h: T.tanh(x + h @ w), xs, h)

    f = function_of(build, np.ones((1, 1, 1)), np.ones((1, 1)), np.ones((1, 1)))
    for steps, batch, n in [(3, 2, 4), (5, 3, 17), (2, 9, 3), (1, 1, 5), (4, 2, 1), (3, 0, 2)]:
        xs, h, w = sample((steps, batch, n)), sample((batch, n), seed=1), sample((n, n), seed=2)
        got = f(xs, h, w)
        close(got, [h := np.tanh(x + h @ w) for x in xs])


def test_no_steps():
    def build(xs, h, w):
        states, products = history(lambda x, h: [T.tanh(x + h @ w), T.outer(x, h)], xs, [h, None])
        last = graphc.foldl(lambda x, h: T.tanh(x + h @ w), xs, h)[0]
        return [states, products, last, *graphc.grad(states.sum() + 2 * last.sum(), [xs, h, w])]

    h, w = sample(3), sample((3, 3))
    expected = [np.zeros((0, 3)), np.zeros((0, 3, 3)), h, np.zeros((0, 3)), np.full(3, 2), np.zeros((3, 3))]
    for got, wanted in zip(run(build, np.zeros((0, 3)), h, w), expected, strict=True):
        close(got, wanted)


@pytest.mark.parametrize(
    "step",
    [
        lambda i, x: x[i],
        lambda i, x: x[i] / x.max(),
        lambda i, x: x[i] + x[0],
        lambda i, x: (x * np.ones(3))[i],
    ],
    ids=["index", "maximum", "invariant", "shapes"],
)
def test_a_step_that_is_never_taken_cannot_fail(step):
    def build(x):
        y = history(step, T.arange(x.shape[0]), None, x)
        return [y, graphc.grad(y.sum(), x)]

    assert [y.shape for y in run(build, np.zeros(0))] == [(0,), (0,)]


def test_a_step_that_would_fail_does_so_only_if_it_is_taken():
    def build(x, at, n):
        return [history(lambda y, i: y + x[i], None, x.sum(), i, n_steps=n) for i in (at, 5)]

    f = function_of(build, FOUR, 0, 0)
    for x in (FOUR, SEVEN, FOUR[:3]):
        assert [y.shape for y in f(x, 9, 0)] == [(0,), (0,)]
    close(f(SEVEN, 0, 2), [[29, 30], [34, 40]])
    for x, at in [(FOUR, 0), (SEVEN, 9), (FOUR[:3], 0)]:
        with pytest.raises(IndexError):
            f(x, at, 1)


def test_an_inner_step_that_is_never_taken_cannot_fail():
    def build(x, at, n):
        return history(lambda row: graphc.foldl(lambda _, y: y + x[at] * row, T.arange(n), row)[0], x)

    f = function_of(build, FOUR, 0, 0)
    close([f(FOUR, 10**12, 0), f(FOUR, 1, 2)], [FOUR, 5 * FOUR])


def test_no_steps_keep_a_length_that_an_argument_spells():
    assert run(lambda x, n: history(lambda row: T.alloc(row, n + 1), x), FOUR[:0], 2).shape == (0, 3)


def test_no_steps_keep_the_shape_of_a_state():
    def build(x, n):
        return history(lambda i, y: T.concatenate([y[i:], y[:i]]), T.arange(n), x)

    f = function_of(build, FOUR, 0)
    assert f(FOUR, 0).shape == (0, 4)
    close(f(FOUR, 3), [[1, 2, 3, 4], [2, 3, 4, 1], [4, 1, 2, 3]])


def test_a_row_whose_length_is_found_by_the_step():
    def build(x, n):
        windows = history(lambda i: x[i : i + 3], T.arange(n))
        return [windows, graphc.grad(windows.sum(), x)]

    f = function_of(build, SEVEN, 0)
    windows, uses = f(SEVEN, 5)
    close(windows, np.lib.stride_tricks.sliding_window_view(SEVEN, 3))
    close(uses, [1, 2, 3, 3, 3, 2, 1])
    close(f(FOUR, 2)[0], [[1, 2, 3], [2, 3, 4]])
    assert f(SEVEN, 0)[0].size == 0


def test_values_inside_a_step_may_change_length():
    def build(x):
        sums = history(lambda i: T.exp(x[: i + 1]).sum(), T.arange(x.shape[0]))
        return [sums, graphc.grad(sums.sum(), x)]

    sums, slope = run(build, FOUR)
    close(sums, np.exp(FOUR).cumsum())
    close(slope, np.exp(FOUR) * FOUR[::-1])


@pytest.mark.parametrize(
    "step",
    [
        lambda a, b: [b, a],
        lambda a, b: [b, a + b],
        lambda a, b: [a + b, a],
        lambda a, b: [a[::-1], a],
        lambda a, b: [a, a],
        lambda a, b: [a + b, a + b],
        lambda a, b: [a + a[0], b - b.sum() * a],
        lambda a, b: [b[::-1] * 2, a[::-1] + b],
    ],
)
def test_states_change_all_at_once(step):
    def build(a, b):
        return [path[-1] for path in history(step, None, [a, b], n_steps=3)]

    f = function_of(build, FOUR, FOUR)
    for n in (5, 37):
        a, b = sample(n), sample(n, seed=1)
        close(f(a, b), step(*step(*step(a, b))))
        close(a, sample(n))


def test_a_state_that_is_updated_in_part():
    def step(i, table, before):
        return [T.set_subtensor(table[i], table[i - 1] + table[i - 2]), table]

    def build(start):
        tables, befores = history(step, T.arange(2, start.shape[0]), [start, start])
        return [tables[-1], befores[-1], start]

    got = run(build, np.array([1, 1, 0, 0, 0, 0]))
    assert [y.tolist() for y in got] == [[1, 1, 2, 3, 5, 8], [1, 1, 2, 3, 5, 0], [1, 1, 0, 0, 0, 0]]


def updates_at_random(seed, i, *tables):
    """Reads and writes parts of two tables, and of their earlier versions."""
    rng, tables = random.Random(seed), list(tables)

    def recent():
        return tables[-min(len(tables), rng.choice([1, 1, 1, 2, 3]))]

    parts = [tables[0][i]]
    for _ in range(rng.randint(1, 4)):
        at = [i, i - 1, 0, -1]
        parts.append(recent()[rng.choice(at)])
        target, value = rng.choice(
            [
                (rng.choice(at), rng.choice(parts)),
                (rng.choice(at), T.sin(rng.choice(parts) + recent()[rng.choice(at)])),
                (rng.choice(at), recent().mean(axis=0)),
                (np.s_[1:3], recent()[:2]),
                (np.s_[1:], recent()[:-1] / 2),
                (np.s_[:], recent()[::-1]),
                (T.stack([i, 0]), recent()[T.stack([0, i])]),
            ]
        )
        tables.append(rng.choice([T.set_subtensor, T.inc_subtensor])(recent()[target], value))
    return [*rng.sample([tables[-1], rng.choice(tables)], 2), rng.choice(parts) + recent()[i - 1]]


@pytest.mark.parametrize("mode", ["native"], indirect=True)
@pytest.mark.parametrize("seed", range(25))
def test_updates_in_place_never_show_in_an_older_value(seed):
    def build(a, b):
        first, second, parts = history(partial(updates_at_random, seed), T.arange(1, 5), [a, b, None])
        return [first[-1], second[-1], parts]

    shapes = [(n, 9)[: 1 + seed % 2] for n in (6, 21)]
    assert_modes_agree(build, *[(sample(shape), sample(shape, seed=1)) for shape in shapes], scale=10)


def test_integer_and_boolean_states():
    def step(n, odd):
        following = T.switch(n % 2, 3 * n + 1, n // 2)
        return [following, odd ^ T.eq(n % 2, 1)], graphc.until(T.eq(following, 1))

    path, odd = run(lambda n: history(step, None, [n, np.False_], n_steps=1000), 6)
    assert path.tolist() == [3, 10, 5, 16, 8, 4, 2, 1]
    assert odd.tolist() == [False, True, True, False, False, False, False, False]


def test_an_inner_loop_whose_length_depends_on_the_outer_step():
    def build(x):
        def row(i):
            return graphc.foldl(lambda term, total: total * x[i] + term, x[:i], x[0])[0]

        y = history(row, T.arange(x.shape[0]))
        return [y, graphc.grad(y.sum(), x)]

    y, slope = run(build, FOUR)
    close(y, [1, 3, 14, 91])
    close(slope, [96, 6, 8, 58])


@pytest.mark.parametrize("key", [-1, -3, np.s_[-3:], np.s_[-4:-1], np.s_[-3::2], np.s_[-1::-1], np.s_[-2:4]])
@pytest.mark.parametrize("stops", [False, True])
def test_reading_the_end_of_a_history(key, stops):
    def build(n):
        def step(y):
            return (y + 1, graphc.until(y[0] + 1 >= n)) if stops else y + 1

        path = history(step, None, T.arange(2.0), n_steps=50 if stops else n)
        return [path[key], path.shape[0]]

    f = function_of(build, 0)
    for n in (3, 4, 5, 11, *([1, 2] if key != -3 else [])):
        rows, count = f(n)
        close(rows, (np.arange(1, n + 1)[:, None] + [0, 1])[key])
        assert count == n


def test_strict_allows_what_was_passed():
    w = graphc.shared(2.0)
    y = history(lambda y, w, c: y * w + c + 1, None, 0.0, [w, 3 * w], n_steps=2, strict=True)
    close(y.eval(), [7, 21])


def test_givens_and_clone_reach_into_a_loop():
    x, w = T.dvector(), graphc.shared(2.0)
    y = history(lambda row: row * w, x)
    close(graphc.function([x], y, givens={w: x[-1]})(FOUR), 4 * FOUR)
    close(graphc.clone(y, {x: x + 1}).eval({x: FOUR}), 2 * FOUR + 2)


@pytest.mark.parametrize("mode", ["native"], indirect=True)
def test_steps_large_enough_for_threads_and_tiled_products():
    def build(xs, w, u):
        states = history(lambda x, h: T.tanh(x @ u + h @ w), xs, T.zeros_like(xs[0]))
        return [states[-1], *graphc.grad((states**2).mean(), [xs, w, u])]

    shapes = [(3, 300, 130), (4, 70, 97)]
    calls = [(sample(s), *(sample((s[2], s[2]), seed=i) / 20 for i in (1, 2))) for s in shapes]
    assert_modes_agree(build, *calls)


def test_taps_may_be_an_array():
    past = {"initial": np.array([0, 1]), "taps": np.array([-2, -1])}
    assert graphc.scan(T.add, outputs_info=past, n_steps=4)[0].eval().tolist() == [1, 2, 3, 5]
