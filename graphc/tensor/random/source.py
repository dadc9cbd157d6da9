"""The state of one draw, and the keys and counters that it gives the samplers."""

import functools
from collections.abc import Sequence

import numpy as np

from graphc.ir.constants import scalar_constant
from graphc.ir.dtypes import HALVES, Array
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.origin import misuse
from graphc.ir.types import TensorType
from graphc.ops import scalar
from graphc.ops.control import Require
from graphc.ops.elementwise import Elementwise, cast
from graphc.ops.random import Sample
from graphc.ops.reduce import Reduce
from graphc.ops.shape import Broadcast, Iota, Reshape, integer, lengths
from graphc.ops.slicing import slice_axis
from graphc.ops.streams import ReadStream
from graphc.runtime.shared import SharedVariable
from graphc.runtime.storage import Storage

# The fractional parts of the square roots of 2, 3 and 5, made odd. Multiples of them scatter each seed and
# call over the generator's 96 bits of input.
_KEY_PER_CALL, _START_PER_CALL, _START_PER_SEED = 0x6A09E667F3BCC909, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B


class StreamState(SharedVariable):
    """The uint64 vector [seed, calls so far], which counts the calls that use it."""

    default_update: Variable
    is_random = True

    def __init__(self, value: Array, name: str | None) -> None:
        super().__init__(TensorType("uint64", [False]), Storage(np.array(value)), name, False, None)
        self.default_update = scalar.add(self, np.array([0, 1], np.uint64))


def _value_now(x: Variable) -> Array | None:
    """The value of an expression of a few steps, if it is made of small constants."""
    nodes: set[Apply] = set()
    pending = [x]
    while pending:
        y = pending.pop()
        if isinstance(y, Constant) and y.data.size <= 4096:
            continue
        if y.owner is None or not isinstance(y.owner.op, Elementwise | Reduce) or len(nodes) > 16:
            return None
        nodes.add(y.owner)
        pending += y.owner.inputs
    values: dict[Variable, Array] = {}
    for node in sorted(nodes, key=lambda node: node.number):
        operands = [y.data if isinstance(y, Constant) else values[y] for y in node.inputs]
        with np.errstate(all="ignore"):
            (values[node.outputs[0]],) = node.op.evaluate_outputs(operands)
    return values[x]


class DrawSource:
    """The random numbers of one draw. Whatever is sampled from it waits for the checks made so far."""

    def __init__(self, state: StreamState, name: str) -> None:
        self.state, self.name = state, name
        stream = ReadStream().apply(state)
        seed, calls = slice_axis(stream, 0, 0), slice_axis(stream, 0, 1)
        self._key = scalar.right_shift(seed + calls * _KEY_PER_CALL, 32)
        self._start = seed * _START_PER_SEED + calls * _START_PER_CALL

    def require(self, condition: Variable, demand: str, *subjects: Variable) -> None:
        """Raises ValueError unless the condition holds everywhere: now if it is fixed, else at the call."""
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
        op = Sample(f"random_{sampler}", "float32" if dtype in HALVES else dtype)
        return cast(op.apply(self._key, counters, *parameters), dtype)

    def sample(self, sampler: str, dtype: str, shape: Sequence[Variable], *parameters: Variable) -> Variable:
        return self.sample_at(sampler, dtype, self.counters(shape), *parameters)
