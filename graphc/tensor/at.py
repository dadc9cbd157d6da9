"""`x.at[key]`: JAX's spelling of updated copies."""

from typing import Any, NoReturn

from graphc.control.scan import library_loop
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.call import StraightThrough
from graphc.ops.gather import Gather, Scatter
from graphc.ops.operands import describe
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import Iota, Reshape, broadcast_like, lengths
from graphc.tensor.arguments import is_integer
from graphc.tensor.conversion import as_tensor_variable, cast, retyped
from graphc.tensor.indexing import inc_subtensor, may_repeat, set_subtensor, subtensor, update_value
from graphc.tensor.shapes import flatten


def _in_turn(combine: ScalarFunction, x: Variable, places: Variable, values: Variable) -> Variable:
    """The vector `x`, with one value after another combined into its place."""

    def step(place: Variable, value: Variable, x: Variable) -> Variable:
        return Scatter(0, adds=False).apply(x, combine.apply(Gather(0).apply(x, place), value), place)

    (result,) = library_loop(step, [places, values], [x], f"at.{combine.name}")
    if combine is scalar.mul or x.dtype not in FLOATS:
        return result
    # The gradient is that of the mean of the winners, so ties share it equally, and it needs no loop.
    stays, wins = scalar.eq(x, result), scalar.eq(values, result[places])
    total = inc_subtensor(scalar.switch(stays, x, 0)[places], scalar.switch(wins, values, 0))
    count = inc_subtensor(cast(stays, "int64")[places], wins)
    return StraightThrough().apply(result, total / retyped(count, x.dtype))


def _check_hints(hints: dict[str, Any]) -> None:
    if unknown := hints.keys() - {"indices_are_sorted", "unique_indices"}:
        raise misuse(
            TypeError,
            f"The methods of `.at[key]` have no `{min(unknown)}`. An index out of range is an IndexError: "
            "limit it with `T.clip`, and leave out its value with `T.where`.",
        )


class Selection:
    """`x.at[key]`. Each method but `get` gives an updated copy of `x`, in its dtype.

    `values` are broadcast to `x[key]`. JAX's hints, `unique_indices` and `indices_are_sorted`, are ignored.
    """

    def __init__(self, x: Variable, key: Any) -> None:
        # A bare integer would take an entry of a shape from the cache, and not from `x`.
        self._x, self._key = x, (key,) if is_integer(key) else key
        self._selected = subtensor(x, self._key)

    def get(self, **hints: bool) -> Variable:
        """`x[key]`."""
        _check_hints(hints)
        return self._selected

    def set(self, values: TensorLike, **hints: bool) -> Variable:
        """With `values` in that place. Where an index repeats, the last write wins."""
        _check_hints(hints)
        return set_subtensor(self._selected, values)

    def add(self, values: TensorLike, **hints: bool) -> Variable:
        """With `values` added, once for each time that an index occurs."""
        _check_hints(hints)
        return inc_subtensor(self._selected, values)

    def subtract(self, values: TensorLike, **hints: bool) -> Variable:
        """With `values` subtracted, once for each time that an index occurs."""
        return self.add(-self._operand(values), **hints)

    def multiply(self, values: TensorLike, **hints: bool) -> Variable:
        """Multiplied by `values`, once for each time that an index occurs."""
        return self._combined(scalar.mul, values, hints)

    def max(self, values: TensorLike, **hints: bool) -> Variable:
        """With the greatest of each element and its `values`. Ties share the gradient equally."""
        return self._combined(scalar.maximum, values, hints)

    def min(self, values: TensorLike, **hints: bool) -> Variable:
        """With the least of each element and its `values`. Ties share the gradient equally."""
        return self._combined(scalar.minimum, values, hints)

    def _operand(self, values: TensorLike) -> Variable:
        return update_value(self._selected, self._x, values, "combine {} with {}")

    def _combined(self, combine: ScalarFunction, values: TensorLike, hints: dict[str, bool]) -> Variable:
        _check_hints(hints)
        x, operand = self._x, self._operand(values)
        if not may_repeat(x, self._key):
            return self.set(combine.apply(self._selected, operand))
        flat = flatten(x)
        places = Reshape().apply(Iota().apply(*lengths(flat)), *lengths(x))[self._key]
        result = _in_turn(combine, flat, flatten(places), flatten(broadcast_like(operand, places)))
        return Reshape().apply(result, *lengths(x))


class At:
    """`x.at`, which is indexed as `x` is."""

    def __init__(self, x: TensorLike) -> None:
        self._x = as_tensor_variable(x)

    def __getitem__(self, key: Any) -> Selection:
        return Selection(self._x, key)

    def __setitem__(self, key: Any, value: object) -> NoReturn:
        message = f"A variable never changes, so {describe(self._x)} cannot be assigned to."
        raise misuse(TypeError, f"{message} For an updated copy, write `x = x.at[key].set(value)`.")

    # Python would otherwise iterate by indexing, for ever.
    __iter__ = None
