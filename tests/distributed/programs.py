"""Programs of a matrix with one row for each rank. One process runs them on all the rows, as the oracle."""

import graphc
import graphc.tensor as T
from graphc import gradient


class OneProcess:
    @staticmethod
    def allreduce(x, op="sum"):
        return getattr(x, op)(axis=0, keepdims=True) + T.zeros_like(x)

    @staticmethod
    def broadcast(x, root=0):
        return x[root] + T.zeros_like(x)

    @staticmethod
    def choose(condition, a, b):
        return T.switch(condition, a, b)


def reductions(x, world):
    return sum(T.sin(world.allreduce(x * x, op) + x) for op in ("sum", "mean", "max", "min"))


def ties(x, world):
    level = x - gradient.disconnected_grad(x)
    return x * world.allreduce(level, "max") + T.exp(x + world.allreduce(level, "min"))


def broadcasts(x, world):
    return world.broadcast(T.sin(x), root=1) * x + world.broadcast(x)


def normalisation(x, world):
    centred = x - world.allreduce(x, "mean")
    return T.tanh(centred / T.sqrt(world.allreduce(centred**2, "mean")) + x)


def in_a_loop(x, world):
    def step(h):
        return T.tanh(world.allreduce(h * x, "mean") + h) + 0.1 * world.broadcast(x)

    return graphc.scan(step, outputs_info=x, n_steps=3)[0].sum(0)


def in_nested_loops(x, world):
    def inner(h):
        return graphc.scan(lambda k: T.sin(world.allreduce(k) * h), outputs_info=x, n_steps=2)[0][-1]

    return graphc.scan(inner, outputs_info=x, n_steps=2)[0][-1]


def in_an_override(x, world):
    @graphc.custom_gradient
    def op(a):
        total = world.allreduce(a)
        return T.sin(total), lambda g: 2 * world.allreduce(g * T.cos(total))

    return op(x * x) * x


def in_a_checkpoint(x, world):
    return graphc.checkpoint(lambda a: T.tanh(world.allreduce(a * a)) * a)(x)


def in_a_batch(x, world):
    each = graphc.vectorize(lambda a: T.sin(world.allreduce(a * x) + world.allreduce(x, "max")))
    hidden = graphc.vectorize(graphc.checkpoint(lambda a: world.broadcast(a * a, 1) * a))
    return hidden(each(T.stack([x, x * x]))).sum(0)


def in_a_branch_of_one_rank(x, world):
    return world.choose(x[:, :1] > 0, T.sin(world.allreduce(x * x)), x)


def in_a_branch_in_a_loop(x, world):
    def step(h):
        return world.choose(x[:, :1] > 0, T.sin(world.allreduce(T.exp(h))), T.cos(h))

    return graphc.scan(step, outputs_info=x, n_steps=2)[0][-1]


def in_a_hook_in_a_branch(x, world):
    return world.choose(x[:, :1] > 0, T.sin(gradient.grad_hook(x * x, world.allreduce)), x)


def in_a_loop_with_taps(x, world):
    def step(older, old):
        return T.sin(world.allreduce(older * old, "max")) + old * x

    start = {"initial": T.stack([x, x * x]), "taps": [-2, -1]}
    return graphc.scan(step, outputs_info=start, n_steps=4, truncate_gradient=3)[0].sum(0)


def in_a_loop_in_a_branch(x, world):
    return world.choose(x[:, :1] > 0, in_a_loop(x, world), x * x)


def in_a_loop_in_a_batch(x, world):
    return graphc.vectorize(lambda a: in_a_loop(a, world))(T.stack([x, x * x])).sum(0)


def in_a_checkpoint_in_a_branch_in_a_loop(x, world):
    def step(h):
        return world.choose(h[:, :1] > 0, in_a_checkpoint(h, world), h * h)

    return graphc.scan(step, outputs_info=x, n_steps=3)[0][-1]


# These take longer to compile.
NESTED = [
    *(in_nested_loops, in_a_loop_with_taps, in_a_loop_in_a_branch, in_a_loop_in_a_batch),
    in_a_checkpoint_in_a_branch_in_a_loop,
]
PROGRAMS = [
    *(reductions, ties, broadcasts, normalisation, in_a_loop, in_an_override),
    *(in_a_checkpoint, in_a_batch, in_a_branch_of_one_rank, in_a_branch_in_a_loop, in_a_hook_in_a_branch),
]


def with_derivatives(program, world, x, direction):
    """The value, the gradient and the tangent, and then the second derivatives by both routes."""
    y = program(x, world)
    slope = graphc.grad((y * y).sum(), x)
    second = graphc.grad((slope * direction).sum(), x)
    return [y, slope, graphc.Rop(y, x, direction), second, graphc.Rop(slope, x, direction)]
