"""What shares a loop, and what still needs memory."""

from functools import partial

import numpy as np
import pytest
from support import assert_modes_agree, program_of, sample

import graphc
import graphc.tensor as T
from graphc.codegen.cpu.rows import across_rows
from graphc.codegen.cpu.tasks import outer_buffers
from graphc.codegen.fusion.fuse import fuse
from graphc.codegen.fusion.nests import collapse_loops
from graphc.codegen.kernel.ir import Buffer, For, Statement
from graphc.codegen.kernel.traversal import loops_in
from graphc.codegen.llvm.target import host
from graphc.codegen.lowering.program import lower
from graphc.codegen.memory.scratch import plan_scratch
from graphc.ir import sizes


class Fused:
    def __init__(self, build, *shapes):
        stages, interface = lower(program_of(build, *shapes))
        steps = [step for step in fuse(stages, interface).steps if isinstance(step, Statement)]
        given = {*interface.inputs, *interface.constants, *interface.outputs}
        self.nests = [step for step in steps if isinstance(step, For)]
        self.scratch = [sizes.hint(buffer.size) for buffer in outer_buffers(steps) if buffer not in given]
        self.locals = [sizes.hint(buffer.size) for loop in loops_in(steps) for buffer in loop.locals]
        self.plan = plan_scratch([outer_buffers([step]) for step in steps], given)


def with_gradient(function):
    def build(x, g):
        y = function(x)
        return [y, graphc.Lop(y, x, g)]

    return build


def layer_norm(x):
    centred = x - x.mean(1, keepdims=True)
    return centred / T.sqrt((centred**2).mean(1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("shape", [(256, 256), (256, 100), ("n", 100), ("n", "m")])
@pytest.mark.parametrize("function", [T.nnet.softmax, T.nnet.log_softmax, layer_norm])
def test_a_row_function_and_its_gradient_are_one_nest(function, shape):
    fused = Fused(with_gradient(function), shape, shape)
    assert len(fused.nests) == 1
    assert max(fused.scratch, default=0) <= 1
    assert max(fused.locals) <= 256


@pytest.mark.parametrize("function", [T.nnet.softmax, layer_norm])
def test_rows_of_any_length_give_the_same_values(function):
    for shapes in [[(9, 3), (40, 3)], [(3, 2000), (5, 2000)], [(5, 6), (70, 3000)]]:
        assert_modes_agree(
            with_gradient(function), *((sample(s), sample(s, seed=1)) for s in shapes), ulps=256
        )


def test_a_chain_with_its_sum_and_gradient_is_one_loop():
    def build(x):
        cost = (T.tanh(x) * T.exp(x)).sum()
        return [cost, graphc.grad(cost, x)]

    fused = Fused(build, (300, 7))
    (nest,) = fused.nests
    assert [
        loop.extent for loop in loops_in([collapse_loops(nest, partial(across_rows, target=host()))])
    ] == [2100]
    assert fused.scratch == []


def test_views_are_not_copied():
    fused = Fused(lambda x: T.exp(x.T[::2, 1:]).reshape((5, 10, 99)) + 1, (100, 100))
    assert len(fused.nests) == 1 and fused.scratch == []


def test_pairwise_differences_are_never_stored():
    def build(x):
        return graphc.grad(T.sqrt(((x[:, None] - x) ** 2).sum(2) + 1).sum(), x)

    assert max(Fused(build, (500, 3)).scratch) < 500 * 500


def test_short_rows_are_vectorised_across():
    (nest,) = Fused(lambda x: x / T.sqrt((x * x).sum(1, keepdims=True)), (1000, 3)).nests
    loops = loops_in([collapse_loops(nest, partial(across_rows, target=host()))])
    assert [loop.extent for loop in loops if loop.lanes > 1] == [1000]


def test_updates_of_an_intermediate_share_its_buffer():
    def build(x):
        y = T.exp(x)
        for i in range(5):
            y = T.inc_subtensor(y[i], 1)
        return y

    assert Fused(build, (50, 50)).scratch == []


def test_an_update_does_not_overwrite_what_is_still_read():
    def build(x):
        y, z, w = T.exp(x), T.sin(x), T.cumsum(x)
        return [
            T.set_subtensor(y[1:], y[:-1]),
            T.inc_subtensor(z[::-1], z),
            T.set_subtensor(w[0], 0) + w[::-1],
        ]

    assert_modes_agree(build, (sample(70),), (sample(33),))


def test_scratch_is_reused_along_a_chain():
    def build(x):
        for _ in range(10):
            x = T.tanh(x[::-1]) + x
        return x

    fused = Fused(build, (1000,))
    assert len(fused.scratch) >= 8
    assert fused.plan.arena_bytes <= 3 * 8000


def test_buffers_that_are_live_together_do_not_share():
    a, b, c, d = (Buffer("float64", 100) for _ in range(4))
    slots = plan_scratch([[a], [a, b], [b, c], [b, c, d]], ()).slots
    assert slots[c] is slots[a]
    assert len({slots[b], slots[c], slots[d]}) == 3


def test_a_chain_deeper_than_the_recursion_limit_compiles():
    def build(x):
        for step in range(600):
            x = x * 0.999 + step
        return x

    assert_modes_agree(build, (sample(20),))


@pytest.mark.parametrize("update", [T.set_subtensor, T.inc_subtensor])
def test_a_vector_loop_can_update_a_row_of_one_element(update):
    def build(x, y, positions, step):
        keys = [(positions, y), (slice(None, None, step), y[:, :1])]
        rows = [update((x * (2 + n))[:, key], T.tanh(T.exp(values))) for n, (key, values) in enumerate(keys)]
        return [T.sin(row) for row in rows]

    assert_modes_agree(build, (sample((9, 1)), sample((9, 40)), np.arange(40) % 2 - 1, np.int64(-2)))
