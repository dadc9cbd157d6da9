"""Branches and loops in which each lane goes its own way, so that its result ignores its neighbours."""

import functools
from collections.abc import Callable, Sequence

from graphc.codegen.llvm.values import Value, select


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


def in_float64(routine: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(routine)
    def widened(*operands: Value) -> Value:
        return routine(*(x.cast("float64") for x in operands)).cast(operands[0].dtype)

    return widened
