"""The state of one draw, and the keys and counters that it gives the samplers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.ir.constants import scalar_constant
from graphc.ir.graph import Constant, Variable
from graphc.ops import scalar
from graphc.ops.control import Require
from graphc.ops.elementwise import Elementwise, cast
from graphc.ops.random import Sample
from graphc.ops.shape import Broadcast, Iota, Reshape, integer, lengths
from graphc.ops.slicing import slice_axis
from graphc.runtime.shared import SharedVariable
from graphc.tensor.errors import misuse

# The fractional parts of the square roots of 2, 3 and 5, made odd. Multiples of them scatter each seed and
# call over the generator's 96 bits of input.
_KEY_PER_CALL, _START_PER_CALL, _START_PER_SEED = 0x6A09E667F3BCC909, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B


def advanced(state: SharedVariable) -> Variable:
    """The state, which is [seed, calls so far], after one more call."""
    return scalar.add(state, np.array([0, 1], np.uint64))


def _value_now(x: Variable) -> Any:
    """The value of a short elementwise expression, if it is made of constants."""
    if isinstance(x, Constant):
        return x.data
    pending, depth = [x], 0
    while pending and depth < 8:
        nodes = [y.owner for y in pending if not isinstance(y, Constant)]
        if not all(node and isinstance(node.op, Elementwise) for node in nodes):
            return None
        pending, depth = [y for node in nodes if node for y in node.inputs], depth + 1
    if pending or x.owner is None:
        return None
    with np.errstate(all="ignore"):
        return x.owner.op.evaluate_outputs([*map(_value_now, x.owner.inputs)])[0]


class Source:
    """The random numbers of one draw. Whatever is sampled from it waits for the checks made so far."""

    def __init__(self, state: SharedVariable, name: str) -> None:
        self.state, self.name = state, name
        seed, calls = slice_axis(state, 0, 0), slice_axis(state, 0, 1)
        self._key = scalar.right_shift(seed + calls * _KEY_PER_CALL, 32)
        self._start = seed * _START_PER_SEED + calls * _START_PER_CALL

    def require(self, condition: Variable, demand: str, *subjects: Variable) -> None:
        """Raises ValueError unless the condition holds everywhere: now if it is fixed, or else at the call."""
        found = [str(x.data) if isinstance(x, Constant) and x.data.size < 9 else x.label for x in subjects]
        message = f"`{self.name}` needs {demand}, which does not hold for {' and '.join(found)}."
        if (holds := _value_now(condition)) is None:
            self._key = Require(ValueError, message).apply(self._key, condition)
        elif not holds.all():
            raise misuse(ValueError, message)

    def counters(self, shape: Sequence[Variable]) -> Variable:
        """A counter for each element of a shape. They follow one another in row-major order."""
        if not shape:
            return self._start
        # Through a broadcast, which refuses a negative length or too large a product.
        checked = lengths(Broadcast().apply(scalar_constant(0, "int8"), *shape))
        positions = Iota().apply(functools.reduce(scalar.mul, checked, integer(1)))
        return cast(Reshape().apply(positions, *checked), "uint64") + self._start

    def sample_at(self, sampler: str, dtype: str, counters: Variable, *parameters: Variable) -> Variable:
        return Sample(f"random_{sampler}", dtype).apply(self._key, counters, *parameters)

    def sample(self, sampler: str, dtype: str, shape: Sequence[Variable], *parameters: Variable) -> Variable:
        return self.sample_at(sampler, dtype, self.counters(shape), *parameters)
