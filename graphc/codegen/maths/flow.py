"""Branches and loops in which each lane goes its own way, so that its result ignores its neighbours."""

import functools
from collections.abc import Callable, Sequence

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import GAUSS_LEGENDRE


def patched(value: Value, where: Value, compute: Callable[[], Value]) -> Value:
    """`select(where, compute(), value)`, with nothing computed unless some lane needs it."""
    result = value.builder.register(value.dtype, value.lanes, value)
    with value.builder.when(where.any()):
        result.set(select(where, compute(), value))
    return result.get()


def repeat(step: Callable[..., Sequence[Value]], pending: Value, *state: Value, most: int) -> list[Value]:
    """The state after `pending, *state = step(turn, *state)` has run in each lane while it was pending.

    `turn` is a uint64 scalar that counts from 0. The loop gives up after `most` of them.
    """
    builder = pending.builder
    waiting, *registers = (builder.register(x.dtype, x.lanes, x) for x in (pending, *state))
    with builder.block() as leave, builder.loop(0, most, nonempty=True) as turn:
        active, before = waiting.get(), [register.get() for register in registers]
        with builder.when(~active.any()):
            leave()
        again, *after = step(turn.cast("uint64"), *before)
        for register, new, old in zip(registers, after, before, strict=True):
            register.set(select(active, new, old))
        waiting.set(active & again)
    return [register.get() for register in registers]


def integrate(function: Callable[[Value], Value], end: Value) -> Value:
    """The mean of a function between 0 and `end`, by Gauss's rule."""
    builder = end.builder
    nodes, weights = (builder.record([builder.constant(n, "float64") for n in row]) for row in GAUSS_LEGENDRE)
    total = builder.register("float64", end.lanes, 0)
    with builder.loop(0, len(GAUSS_LEGENDRE[0]), nonempty=True) as k:
        height = function(end * builder.get(nodes, k, "float64"))
        total.set(multiply_add(height, builder.get(weights, k, "float64"), total.get()))
    return total.get()


def shared(routine: Callable[..., Value]) -> Callable[..., Value]:
    """For a part of several long routines: it is compiled once, and a value and its slopes share a call."""

    @functools.wraps(routine)
    def called(*operands: Value) -> Value:
        return operands[0].builder.shared_routine(routine, routine, *operands)

    return called


def in_float64(routine: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(routine)
    def widened(*operands: Value) -> Value:
        return routine(*(x.cast("float64") for x in operands)).cast(operands[0].dtype)

    return widened
