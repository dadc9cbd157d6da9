"""The machine code of the samplers in `ops/samplers.py`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from graphc.codegen.llvm.values import Value, intrinsic, select
from graphc.codegen.maths import gamma
from graphc.ops.samplers import MOST_TURNS, SAMPLERS, Step


class _Generated:
    """The samplers' arithmetic, on generated values."""

    where = staticmethod(select)
    sin_pi_over_pi = staticmethod(gamma.sin_pi_over_pi)

    def __init__(self, routines: Mapping[str, Callable[..., Value]]) -> None:
        self._routines = routines

    def call(self, name: str, *operands: Value) -> Value:
        return intrinsic(name, *operands) if name in ("sqrt", "floor") else self._routines[name](*operands)

    def cast(self, x: Value, dtype: str) -> Value:
        if x.is_float and dtype == "int64":
            x = select(abs(x) < 2.0**63, x, -(2.0**63))  # anything else would be poison
        return x.cast(dtype)

    def bitcast(self, x: Value, dtype: str) -> Value:
        return x.bitcast(dtype)

    def repeat(self, step: Step, pending: Value, *state: Value) -> Sequence[Value]:
        builder = pending.builder
        waiting, *registers = (builder.register(x.dtype, x.lanes, x) for x in (pending, *state))
        with builder.block() as leave, builder.loop(0, MOST_TURNS, nonempty=True) as turn:
            active, before = waiting.get(), [register.get() for register in registers]
            with builder.when(~active.any()):
                leave()
            again, *after = step(turn.cast("uint64"), *before)
            for register, new, old in zip(registers, after, before, strict=True):
                register.set(select(active, new, old))
            waiting.set(active & again)
        return [register.get() for register in registers]


def samplers(routines: Mapping[str, Callable[..., Value]]) -> dict[str, Callable[..., Value]]:
    """The code of each, in terms of these routines. It takes the op's operands, and then its dtype."""

    def code(sampler: Callable[..., Value], *arguments: Value | str) -> Value:
        return sampler(_Generated(routines), arguments[-1], *arguments[:-1])

    return {name: partial(code, sampler) for name, sampler in SAMPLERS.items()}
