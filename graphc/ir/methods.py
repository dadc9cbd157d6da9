"""The methods of a variable.

This is a seam in the layering: each is a function of a higher layer, looked up on the package when it is
called.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias

import graphc
from graphc.ir.operators import Operators
from graphc.ir.refusals import with_keyword_advice

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from graphc.ir.dtypes import Array
    from graphc.ir.graph import TensorLike, Variable

# One axis, several, or None for all.
Axes: TypeAlias = "int | Iterable[int] | None"


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """The items of `f(a, b)` or of `f((a, b))`."""
    single = len(arguments) == 1 and (arguments[0] is None or isinstance(arguments[0], Iterable))
    return arguments[0] if single and not isinstance(arguments[0], str | TensorMethods) else arguments


class TensorMethods(Operators):
    # Values and dtypes

    def eval(self, inputs_to_values: Mapping[Any, Any] | None = None) -> Array:
        """The value of this variable, given a dictionary of its inputs' values. It compiles only once."""
        from graphc.runtime.function import evaluate

        return evaluate(self, {} if inputs_to_values is None else inputs_to_values)

    def astype(self, dtype: DTypeLike) -> Variable:
        """This variable converted to a dtype."""
        return graphc.tensor.cast(self, dtype)

    def copy(self, name: str | None = None) -> Variable:
        """A new variable with the same value."""
        return graphc.tensor.conversion.copy(self, name)

    def round(self, mode: str | None = None) -> Variable:
        """The nearest whole numbers. `mode` is "half_to_even" or "half_away_from_zero"."""
        return graphc.tensor.round(self, mode)

    def clip(self, a_min: TensorLike | None, a_max: TensorLike | None) -> Variable:
        """Each element limited to a range. A bound of None is no limit."""
        return graphc.tensor.clip(self, a_min, a_max)

    def zeros_like(self, dtype: DTypeLike | None = None) -> Variable:
        """Zeros of this shape, and of this dtype unless another is given."""
        return graphc.tensor.zeros_like(self, dtype)

    def ones_like(self, dtype: DTypeLike | None = None) -> Variable:
        """Ones of this shape, and of this dtype unless another is given."""
        return graphc.tensor.ones_like(self, dtype)

    def fill(self, value: TensorLike) -> Variable:
        """`value`, in the shape that it broadcasts to with this variable."""
        return graphc.tensor.fill(self, value)

    def dot(self, other: TensorLike) -> Variable:
        """NumPy's `dot`: the sum over this last axis and the second last, or only, axis of `other`."""
        return graphc.tensor.dot(self, other)

    # Elementwise functions

    def exp(self) -> Variable:
        """e to the power of each element."""
        return graphc.tensor.exp(self)

    def exp2(self) -> Variable:
        """2 to the power of each element."""
        return graphc.tensor.exp2(self)

    def expm1(self) -> Variable:
        """`exp(x) - 1`, accurate near 0."""
        return graphc.tensor.expm1(self)

    def sqrt(self) -> Variable:
        """The square root of each element."""
        return graphc.tensor.sqrt(self)

    def log(self) -> Variable:
        """The natural logarithm of each element."""
        return graphc.tensor.log(self)

    def log2(self) -> Variable:
        """The logarithm to base 2."""
        return graphc.tensor.log2(self)

    def log10(self) -> Variable:
        """The logarithm to base 10."""
        return graphc.tensor.log10(self)

    def log1p(self) -> Variable:
        """`log(1 + x)`, accurate near 0."""
        return graphc.tensor.log1p(self)

    def sin(self) -> Variable:
        """The sine of angles in radians."""
        return graphc.tensor.sin(self)

    def cos(self) -> Variable:
        """The cosine of angles in radians."""
        return graphc.tensor.cos(self)

    def tan(self) -> Variable:
        """The tangent of angles in radians."""
        return graphc.tensor.tan(self)

    def arcsin(self) -> Variable:
        """The inverse sine, in radians."""
        return graphc.tensor.arcsin(self)

    def arccos(self) -> Variable:
        """The inverse cosine, in radians."""
        return graphc.tensor.arccos(self)

    def arctan(self) -> Variable:
        """The inverse tangent, in radians."""
        return graphc.tensor.arctan(self)

    def sinh(self) -> Variable:
        """The hyperbolic sine."""
        return graphc.tensor.sinh(self)

    def cosh(self) -> Variable:
        """The hyperbolic cosine."""
        return graphc.tensor.cosh(self)

    def tanh(self) -> Variable:
        """The hyperbolic tangent."""
        return graphc.tensor.tanh(self)

    def arcsinh(self) -> Variable:
        """The inverse hyperbolic sine."""
        return graphc.tensor.arcsinh(self)

    def arccosh(self) -> Variable:
        """The inverse hyperbolic cosine."""
        return graphc.tensor.arccosh(self)

    def arctanh(self) -> Variable:
        """The inverse hyperbolic tangent."""
        return graphc.tensor.arctanh(self)

    def deg2rad(self) -> Variable:
        """Degrees as radians."""
        return graphc.tensor.deg2rad(self)

    def rad2deg(self) -> Variable:
        """Radians as degrees."""
        return graphc.tensor.rad2deg(self)

    def ceil(self) -> Variable:
        """Each element rounded up."""
        return graphc.tensor.ceil(self)

    def floor(self) -> Variable:
        """Each element rounded down."""
        return graphc.tensor.floor(self)

    def trunc(self) -> Variable:
        """Each element rounded towards 0."""
        return graphc.tensor.trunc(self)

    def conj(self) -> Variable:
        """This variable, since no tensor is complex."""
        return graphc.tensor.conj(self)

    conjugate = conj

    @property
    def real(self) -> Variable:
        """This variable, since no tensor is complex."""
        return graphc.tensor.real(self)

    @property
    def imag(self) -> Variable:
        """Zeros, since no tensor is complex."""
        return graphc.tensor.imag(self)

    # Shapes

    @property
    def shape(self) -> Variable:
        """The lengths of the axes, as a symbolic int64 vector that can be unpacked."""
        return graphc.tensor.shape(self)

    @property
    def size(self) -> Variable:
        """The number of elements, as a symbolic scalar."""
        return graphc.tensor.size(self)

    @property
    def T(self) -> Variable:
        """The axes in reverse order."""
        return graphc.tensor.transpose(self)

    def reshape(self, shape: Any, *more: Any, ndim: int | None = None) -> Variable:
        """The elements in another shape: a tuple or vector, which `ndim` may follow, or separate lengths."""
        if more and not isinstance(shape, list | tuple) and not getattr(shape, "ndim", 0):
            shape, more = (shape, *more), ()
        return graphc.tensor.reshape(self, shape, *more or [ndim])

    def ravel(self) -> Variable:
        """The elements as a vector, row by row."""
        return graphc.tensor.ravel(self)

    def flatten(self, ndim: int = 1) -> Variable:
        """The trailing axes merged, so that `ndim` remain."""
        return graphc.tensor.flatten(self, ndim)

    def dimshuffle(self, *pattern: Any) -> Variable:
        """Axes in a new order. Each "x" adds a broadcastable axis, and broadcastable ones may be left out."""
        return graphc.tensor.shapes.dimshuffle(self, _unpacked(pattern))

    def transpose(self, *axes: Any) -> Variable:
        """The axes in this order, or reversed."""
        return graphc.tensor.transpose(self, _unpacked(axes) if axes else None)

    def swapaxes(self, axis1: int, axis2: int) -> Variable:
        """Two axes exchanged."""
        return graphc.tensor.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> Variable:
        """Without the broadcastable axes, or the given ones, whose length must turn out to be 1."""
        return graphc.tensor.squeeze(self, axis)

    def repeat(self, repeats: TensorLike, axis: int | None = None) -> Variable:
        """Each element along an axis, or in flattened order, so many times."""
        return graphc.tensor.repeat(self, repeats, axis)

    # Selections

    def take(self, indices: TensorLike, axis: int | None = None, mode: str = "raise") -> Variable:
        """The entries at `indices` along an axis, or in flattened order. `mode` may be "wrap" or "clip"."""
        return graphc.tensor.take(self, indices, axis, mode)

    def choose(self, choices: TensorLike, out: None = None, mode: str = "raise") -> Variable:
        """At each position, the element of the choice that this variable numbers there."""
        return graphc.tensor.choose(self, choices, out, mode)

    def compress(self, a: TensorLike, axis: int | None = None) -> Variable:
        """The entries of `a` where this variable is nonzero. NumPy's method has the roles reversed."""
        return graphc.tensor.compress(self, a, axis)

    def nonzero(self, return_matrix: bool = False) -> Variable | Any:
        """The positions of the nonzero elements: a tuple with a vector for each axis, or a matrix."""
        return graphc.tensor.nonzero(self, return_matrix)

    def nonzero_values(self) -> Variable:
        """The nonzero elements, as a vector."""
        return graphc.tensor.nonzero_values(self)

    def diagonal(self, offset: TensorLike = 0, axis1: int = 0, axis2: int = 1) -> Variable:
        """A diagonal of two axes, as the last axis of the result."""
        return graphc.tensor.diagonal(self, offset, axis1, axis2)

    def trace(self, offset: TensorLike = 0, axis1: int = 0, axis2: int = 1) -> Variable:
        """The sum of a diagonal."""
        return graphc.tensor.trace(self, offset, axis1, axis2)

    def sort(self, axis: int | None = -1, kind: str | None = "quicksort", order: None = None) -> Variable:
        """A sorted copy. NumPy's method sorts in place."""
        return graphc.tensor.sort(self, axis, kind, order)

    def argsort(self, axis: int | None = -1, kind: str | None = "quicksort", order: None = None) -> Variable:
        """The positions that would sort it. Equal elements keep their order."""
        return graphc.tensor.argsort(self, axis, kind, order)

    def searchsorted(self, v: TensorLike, side: str = "left", sorter: TensorLike | None = None) -> Variable:
        """Where each of `v` would go in this sorted vector: before its equals, or on the "right"."""
        return graphc.tensor.searchsorted(self, v, side, sorter)

    # Reductions

    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        acc_dtype: DTypeLike | None = None,
    ) -> Variable:
        """The sum over some axes, or all. Integers and booleans give 64 bits."""
        return graphc.tensor.sum(self, axis, dtype, keepdims, acc_dtype)

    def prod(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        acc_dtype: DTypeLike | None = None,
    ) -> Variable:
        """The product over some axes, or all."""
        return graphc.tensor.prod(self, axis, dtype, keepdims, acc_dtype)

    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        acc_dtype: DTypeLike | None = None,
    ) -> Variable:
        """The mean over some axes, or all. Integers give float64."""
        return graphc.tensor.mean(self, axis, dtype, keepdims=keepdims, acc_dtype=acc_dtype)

    def var(
        self, axis: Axes = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False
    ) -> Variable:
        """The variance, with `n - ddof` as the divisor."""
        return graphc.tensor.var(self, axis, ddof, keepdims, corrected)

    def std(
        self, axis: Axes = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False
    ) -> Variable:
        """The square root of `var`."""
        return graphc.tensor.std(self, axis, ddof, keepdims, corrected)

    def norm(self, L: float, axis: Axes = None, keepdims: bool = False) -> Variable:
        """The `L`-norm of the elements. `L` may be infinite, and with 0 it counts those that are nonzero."""
        return graphc.tensor.reductions.norm(self, L, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """The greatest element. Tied elements share the gradient equally."""
        return graphc.tensor.max(self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """The least element. Tied elements share the gradient equally."""
        return graphc.tensor.min(self, axis, keepdims)

    def argmax(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """The position of the first maximum."""
        return graphc.tensor.argmax(self, axis, keepdims)

    def argmin(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """The position of the first minimum."""
        return graphc.tensor.argmin(self, axis, keepdims)

    def ptp(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """The greatest element less the least."""
        return graphc.tensor.ptp(self, axis, keepdims)

    def any(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """Whether some element is nonzero."""
        return graphc.tensor.any(self, axis, keepdims)

    def all(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """Whether every element is nonzero."""
        return graphc.tensor.all(self, axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Variable:
        """The running sum along an axis, or in flattened order."""
        return graphc.tensor.cumsum(self, axis)

    def cumprod(self, axis: int | None = None) -> Variable:
        """The running product along an axis, or in flattened order."""
        return graphc.tensor.cumprod(self, axis)


for _name, _method in list(vars(TensorMethods).items()):
    if isinstance(_method, FunctionType):
        setattr(TensorMethods, _name, with_keyword_advice(_method))
