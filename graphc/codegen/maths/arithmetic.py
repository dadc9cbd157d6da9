"""The machine code of the algorithms that `ops/` writes against its `Arithmetic`."""

from collections.abc import Callable
from functools import partial

from graphc.codegen import maths
from graphc.codegen.llvm.values import Value, intrinsic, select
from graphc.codegen.maths import floats, flow, gamma
from graphc.ops.arithmetic import MOST_TURNS
from graphc.ops.samplers import SAMPLERS
from graphc.ops.special.rows import FAMILIES


class _Generated:
    where = staticmethod(select)
    like = staticmethod(Value.like)
    sin_pi_over_pi = staticmethod(gamma.sin_pi_over_pi)
    exact_product = staticmethod(floats.exact_product)
    patched = staticmethod(flow.patched)
    repeat = staticmethod(partial(flow.repeat, most=MOST_TURNS))
    integrate = staticmethod(flow.integrate)

    def call(self, name: str, *operands: Value) -> Value:
        return intrinsic(name, *operands) if name in ("sqrt", "floor") else maths.ROUTINES[name](*operands)

    def cast(self, x: Value, dtype: str) -> Value:
        if x.is_float and dtype == "int64":
            x = select(abs(x) < 2.0**63, x, -(2.0**63))  # anything else would be poison
        return x.cast(dtype)

    def bitcast(self, x: Value, dtype: str) -> Value:
        return x.bitcast(dtype)


GENERATED = _Generated()


def _draw(sampler: Callable[..., Value], *arguments: Value | str) -> Value:
    """The op's operands, and then its dtype."""
    return sampler(GENERATED, arguments[-1], *arguments[:-1])


def derivative(name: str, *arguments: Value | int) -> Value:
    """A member of a family, given its operands and then its orders."""
    operands = [x for x in arguments if isinstance(x, Value)]
    orders = arguments[len(operands) :]
    compute = partial(FAMILIES[name].algorithm, GENERATED, orders)
    wide = [x.cast("float64") for x in operands]
    return wide[0].builder.shared_routine((name, *orders), compute, *wide).cast(operands[0].dtype)


ROUTINES: dict[str, Callable[..., Value]] = {
    **{name: partial(_draw, sampler) for name, sampler in SAMPLERS.items()},
    **{name: partial(derivative, name) for name in FAMILIES},
}
