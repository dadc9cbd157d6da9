"""The operators and methods of a variable.

This is the one seam in the layering: each method is a function of a higher layer, looked up on the
package when it is called.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import graphc

if TYPE_CHECKING:
    from graphc.ir.dtypes import Array
    from graphc.ir.graph import TensorLike, Variable


class TensorMethods:
    # Makes `array * variable` symbolic, instead of an array of variables.
    __array_priority__ = 1000

    def __add__(self, other: TensorLike) -> Variable:
        return graphc.tensor.add(self, other)

    def __radd__(self, other: TensorLike) -> Variable:
        return graphc.tensor.add(other, self)

    def __sub__(self, other: TensorLike) -> Variable:
        return graphc.tensor.sub(self, other)

    def __rsub__(self, other: TensorLike) -> Variable:
        return graphc.tensor.sub(other, self)

    def __mul__(self, other: TensorLike) -> Variable:
        return graphc.tensor.mul(self, other)

    def __rmul__(self, other: TensorLike) -> Variable:
        return graphc.tensor.mul(other, self)

    def __truediv__(self, other: TensorLike) -> Variable:
        return graphc.tensor.true_div(self, other)

    def __rtruediv__(self, other: TensorLike) -> Variable:
        return graphc.tensor.true_div(other, self)

    def __floordiv__(self, other: TensorLike) -> Variable:
        return graphc.tensor.int_div(self, other)

    def __rfloordiv__(self, other: TensorLike) -> Variable:
        return graphc.tensor.int_div(other, self)

    def __mod__(self, other: TensorLike) -> Variable:
        return graphc.tensor.mod(self, other)

    def __rmod__(self, other: TensorLike) -> Variable:
        return graphc.tensor.mod(other, self)

    def __pow__(self, other: TensorLike) -> Variable:
        return graphc.tensor.pow(self, other)

    def __rpow__(self, other: TensorLike) -> Variable:
        return graphc.tensor.pow(other, self)

    def __and__(self, other: TensorLike) -> Variable:
        return graphc.tensor.and_(self, other)

    def __or__(self, other: TensorLike) -> Variable:
        return graphc.tensor.or_(self, other)

    def __lt__(self, other: TensorLike) -> Variable:
        return graphc.tensor.lt(self, other)

    def __le__(self, other: TensorLike) -> Variable:
        return graphc.tensor.le(self, other)

    def __gt__(self, other: TensorLike) -> Variable:
        return graphc.tensor.gt(self, other)

    def __ge__(self, other: TensorLike) -> Variable:
        return graphc.tensor.ge(self, other)

    def __neg__(self) -> Variable:
        return graphc.tensor.neg(self)

    def __invert__(self) -> Variable:
        return graphc.tensor.invert(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(f"the symbolic variable {self!r} has no value until it is evaluated")

    def eval(self, inputs_to_values: Mapping[Variable, Any] | None = None) -> Array:
        """The value of this variable, given those of its inputs. The compiled function is kept."""
        return graphc.runtime.function.evaluate(self, inputs_to_values or {})
