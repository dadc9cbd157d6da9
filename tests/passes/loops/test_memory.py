"""No loop pass takes more than a small multiple of the memory of the program as written."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_modes_agree, compiled_program, run, sample, some_slow

import graphc
import graphc.tensor as T
from graphc.codegen.kernel.ir import Block
from graphc.codegen.kernel.traversal import buffers_touched, flattened
from graphc.codegen.lowering.program import lower
from graphc.ir import sizes
from graphc.ir.graph import Apply
from graphc.ir.traversal import Graph
from graphc.ops.matmul import Matmul
from graphc.passes.shapes import memory
from graphc.passes.shapes.program import ProgramLoop, all_steps

cases = pytest.mark.parametrize


def compiled(build, *shapes):
    inputs = [T.tensor("float64", [False] * len(shape)) for shape in shapes]
    return compiled_program(Graph(inputs, build(*inputs)), shapes)


def largest_buffer(program, lengths=None):
    """In elements."""
    steps = [step for step in flattened(lower(program)[0]) if not isinstance(step, Block)]
    return max(sizes.hint(sizes.substitute(b.size, lengths or {})) for s in steps for b in buffers_touched(s))


def products_in_loops(program):
    loops = [step for step in all_steps(program.steps, into_loops=False) if isinstance(step, ProgramLoop)]
    return [sum(isinstance(s, Apply) and isinstance(s.op, Matmul) for s in all_steps(x.body)) for x in loops]


def nearest(chunks, w):
    return [graphc.map(lambda chunk: T.argmax(chunk @ w, 1), chunks)[0]]


def likelihood_gradient(chunks, w):
    return graphc.grad(graphc.map(lambda chunk: T.logsumexp(chunk @ w, 1), chunks)[0].sum(), [w, chunks])


def kernel_gradient(chunks, w):
    def step(chunk, total):
        return total + T.exp(-T.square(chunk[:, :1] - w[0])).sum()

    return [graphc.grad(graphc.foldl(step, chunks, T.zeros((), "float64"))[0], w)]


def nested(chunks, w):
    def inner(chunk):
        return graphc.map(lambda row: T.tanh(row @ w).sum(), chunk)[0]

    return [graphc.grad(graphc.map(inner, chunks)[0].sum(), w)]


CHUNKED = [nearest, likelihood_gradient, kernel_gradient, nested]


@cases("build", CHUNKED)
def test_a_loop_over_chunks_holds_the_products_of_one(build):
    assert largest_buffer(compiled(build, (1000, 100, 8), (8, 10_000))) <= 100 * 10_000


@cases("build", CHUNKED)
def test_it_does_so_however_many_there_turn_out_to_be(build):
    count = sizes.Symbol(2, sizes.MOST_ELEMENTS, hint=3)
    program = compiled(build, (count.size, 10, 2), (2, 1000))
    assert largest_buffer(program, {count: 10_000}) <= 10_000 * 10 * 2


@cases("build", CHUNKED)
def test_values_are_the_same_without_the_trades(build, monkeypatch):
    monkeypatch.setattr(memory, "_FREE_BYTES", 0)
    monkeypatch.setattr(memory, "_MOST_RATIO", 1)
    assert_modes_agree(build, (sample((20, 3, 2)), sample((2, 30), seed=1)), ulps=1000)


def test_many_large_invariants_are_not_all_held_at_once():
    def build(w, h):
        def step(h):
            for k in range(2, 40):
                h = T.sin(w * k) @ h
            return h

        return [graphc.scan(step, None, h, n_steps=3)[0][-1]]

    program = compiled(build, (1000, 1000), (1000,))
    assert memory.peak_bytes(program, lambda x: sizes.product(x.type.shape)) <= 4 * 1000 * 1000


def lstm_gradient(xs, w, u):
    def step(x, h, c):
        z = x @ w + h @ u
        i, f, o, g = (z[:, n * 128 : (n + 1) * 128] for n in range(4))
        c = T.expit(f) * c + T.expit(i) * T.tanh(g)
        return T.expit(o) * T.tanh(c), c

    start = T.zeros((xs.shape[1], 128), "float64")
    return graphc.grad(T.square(graphc.scan(step, xs, [start, start])[0][0]).sum(), [w, u])


@cases("steps", [50, 5000, sizes.Symbol(2, sizes.MOST_ELEMENTS, hint=50).size])
def test_a_recurrent_net_keeps_its_whole_products(steps):
    assert products_in_loops(compiled(lstm_gradient, (steps, 16, 64), (64, 512), (128, 512))) == [1, 1]


def test_it_keeps_them_beside_a_loop_that_cannot():
    def build(xs, w, u, chunks, centres):
        return [*lstm_gradient(xs, w, u), *nearest(chunks, centres)]

    program = compiled(build, (50, 16, 64), (64, 512), (128, 512), (1000, 100, 8), (8, 10_000))
    assert products_in_loops(program) == [1, 1, 1]


def diffused(u):
    return u + 0.1 * (T.roll(u, 1) - 2 * u + T.roll(u, -1)) + 0.01 * T.sin(u)


def simulation(x, count=400):
    states = [x]
    for _ in range(count):
        states.append(diffused(states[-1]))
    return states


def scored_by_a_later_repeat(states):
    total = states[-1]
    for u in states[20:380:20]:
        total = diffused(total) * u
    return [total]


SNAPSHOTS = {
    "early": (1, lambda states: [states[9], states[-1]]),
    "middle": (9, lambda states: [states[200], states[7] * states[333]]),
    "regular": (21, lambda states: [T.stack(states[::20])]),
    "irregular": (36, lambda states: [states[n * n] for n in range(3, 15)]),
    "shapes": (9, lambda states: [states[-1], states[9], sum(u.shape[0] for u in states[::-1])]),
    "later repeat": (20, scored_by_a_later_repeat),
}


@cases("name", some_slow(list(SNAPSHOTS)[::2], list(SNAPSHOTS)[1::2]))
def test_a_rolled_loop_keeps_only_the_steps_that_are_read(name):
    rows, read = SNAPSHOTS[name]
    program = compiled(lambda x: read(simulation(x)), (1000,))
    assert products_in_loops(program) and largest_buffer(program) <= rows * 1000
    assert_modes_agree(lambda x: read(simulation(x)), (sample(5) / 4,), ulps=10**5)


def test_the_gradient_of_a_rolled_linear_recurrence_keeps_no_steps():
    def build(x):
        u = x
        for _ in range(400):
            u = u + 0.1 * (T.roll(u, 1) - 2 * u + T.roll(u, -1))
        return [u, graphc.grad(T.square(u).sum(), x)]

    assert largest_buffer(compiled(build, (1000,))) <= 2000


KEYS = [0, 8, (8, 1), slice(3), slice(2, 20, 6), (slice(4, 6), slice(1, None)), slice(5, 5), [7, 0, 7, 12]]


@cases("key", KEYS, ids=str)
@cases("fixed", [False, True])
def test_a_scan_keeps_only_the_rows_that_are_read(key, fixed, mode):
    def build(xs):
        ys = graphc.scan(lambda x, y: x + y, xs, xs[0] * 0, n_steps=len(data) if fixed else None)[0]
        return [ys[key], ys[-1], ys.shape[0]]

    for length in (13, 14, 50):
        data = sample((length, 3))
        for got, expected in zip(run(build, data), [data.cumsum(0)[key], data.sum(0), length], strict=True):
            assert_allclose(got, expected, atol=1e-12, strict=True)
    program = compiled(
        lambda y: [graphc.scan(T.sin, None, y, n_steps=1000 if fixed else y.size)[0][key]], (500,)
    )
    assert largest_buffer(program) <= 10 * 500


def test_a_row_beyond_the_history_is_an_error(mode):
    def build(xs):
        ys = graphc.map(T.sin, xs)[0]
        return [ys[8], ys[:20]]

    with pytest.raises(IndexError, match="Index 8 is out of range"):
        run(build, sample(8))
    assert_allclose(run(build, sample(9))[1], np.sin(sample(9)))


def test_a_rolled_loop_holds_each_of_a_few_arrays_once():
    arrays = [T.constant(sample((40, 40), seed=seed) / 40) for seed in range(3)]

    def build(y):
        for choice in np.random.default_rng(0).integers(3, size=1100):
            y = T.cos(arrays[choice] @ y)
        return [y]

    assert largest_buffer(compiled(build, (40,))) <= 3 * 40 * 40
    assert_modes_agree(build, (sample(40),))
