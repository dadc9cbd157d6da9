"""The machine code of the samplers in `ops/samplers.py`."""

from collections.abc import Callable, Mapping
from functools import partial

from graphc.codegen.llvm.values import Value, intrinsic, select
from graphc.codegen.maths import flow, gamma
from graphc.ops.samplers import MOST_TURNS, SAMPLERS


class _Generated:
    """The samplers' arithmetic, on generated values."""

    where = staticmethod(select)
    sin_pi_over_pi = staticmethod(gamma.sin_pi_over_pi)
    repeat = staticmethod(partial(flow.repeat, most=MOST_TURNS))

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


def samplers(routines: Mapping[str, Callable[..., Value]]) -> dict[str, Callable[..., Value]]:
    """The code of each, in terms of these routines. It takes the op's operands, and then its dtype."""

    def code(sampler: Callable[..., Value], *arguments: Value | str) -> Value:
        return sampler(_Generated(routines), arguments[-1], *arguments[:-1])

    return {name: partial(code, sampler) for name, sampler in SAMPLERS.items()}
