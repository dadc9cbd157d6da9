"""The operators and methods of a variable.

This is the one seam in the layering: each method is a function of a higher layer, looked up on the
package when it is called. A method without a docstring is the function of that name in `graphc.tensor`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import graphc
from graphc.ir.origin import current_origin

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from graphc.ir.dtypes import Array
    from graphc.ir.graph import TensorLike, Variable

Axes: TypeAlias = "int | Iterable[int] | None"
Unary: TypeAlias = "Callable[[Any], Variable]"
Binary: TypeAlias = "Callable[[Any, TensorLike], Variable]"


def _unary(name: str) -> Unary:
    return lambda self: getattr(graphc.tensor, name)(self)


def _binary(name: str) -> Binary:
    return lambda self, other: getattr(graphc.tensor, name)(self, other)


def _reflected(name: str) -> Binary:
    return lambda self, other: getattr(graphc.tensor, name)(other, self)


def _comparison(name: str) -> Binary:
    def compare(self: Any, other: TensorLike) -> Variable:
        result: Variable = getattr(graphc.tensor, name)(self, other)
        vars(result)["_truth"] = None
        return result

    return compare


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """The items of `f(a, b)` or of `f((a, b))`."""
    single = len(arguments) == 1 and (arguments[0] is None or isinstance(arguments[0], Iterable))
    return arguments[0] if single and not isinstance(arguments[0], str | TensorMethods) else arguments


class TensorMethods:
    # Makes `array * variable` symbolic for the kinds of array that do not ask `__array_ufunc__`.
    __array_priority__ = 1000

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("true_div"), _reflected("true_div")
    __floordiv__, __rfloordiv__ = _binary("int_div"), _reflected("int_div")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("and_"), _reflected("and_")
    __or__, __ror__ = _binary("or_"), _reflected("or_")
    __xor__, __rxor__ = _binary("xor"), _reflected("xor")
    __lshift__, __rlshift__ = _binary("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _binary("right_shift"), _reflected("right_shift")
    __lt__, __le__, __gt__, __ge__ = (
        _comparison("lt"),
        _comparison("le"),
        _comparison("gt"),
        _comparison("ge"),
    )
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs_"), _unary("invert")
    __pos__, __round__ = _unary("as_tensor_variable"), _unary("round")

    ceil = __ceil__ = _unary("ceil")
    floor = __floor__ = _unary("floor")
    trunc = __trunc__ = _unary("trunc")
    exp, exp2, expm1, sqrt = _unary("exp"), _unary("exp2"), _unary("expm1"), _unary("sqrt")
    log, log2, log10, log1p = _unary("log"), _unary("log2"), _unary("log10"), _unary("log1p")
    sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")
    sinh, cosh, tanh = _unary("sinh"), _unary("cosh"), _unary("tanh")
    arcsin, arccos, arctan = _unary("arcsin"), _unary("arccos"), _unary("arctan")
    arcsinh, arccosh, arctanh = _unary("arcsinh"), _unary("arccosh"), _unary("arctanh")
    deg2rad, rad2deg = _unary("deg2rad"), _unary("rad2deg")
    ravel, nonzero_values = _unary("ravel"), _unary("nonzero_values")
    conj = conjugate = _unary("conj")
    real, imag = property(_unary("real")), property(_unary("imag"))
    dot, fill = _binary("dot"), _binary("fill")

    def __divmod__(self, other: TensorLike) -> tuple[Variable, Variable]:
        return graphc.tensor.divmod(self, other)

    def __rdivmod__(self, other: TensorLike) -> tuple[Variable, Variable]:
        return graphc.tensor.divmod(other, self)

    # Python's protocols

    def __getitem__(self, key: Any) -> Variable:
        return graphc.tensor.indexing.subtensor(self, key)

    def __setitem__(self, key: Any, value: TensorLike) -> NoReturn:
        raise TypeError(
            f"A variable never changes, so {self!r} cannot be assigned to. For an updated copy, use "
            f"`set_subtensor(x[key], value)` or `inc_subtensor(x[key], value)`.\n{current_origin()}"
        )

    def __iter__(self) -> Iterator[Variable]:
        return graphc.tensor.indexing.iterate(self)

    def __len__(self) -> NoReturn:
        raise TypeError(
            f"The symbolic variable {self!r} has no length until it is evaluated. Use `.shape[0]` for its "
            f"symbolic length, or `.ndim` for its number of axes.\n{current_origin()}"
        )

    def __bool__(self) -> bool:
        truth: bool | None = vars(self).get("_truth", True)
        if truth is None:
            raise TypeError(
                "A symbolic comparison has no truth value while the graph is being built. Use `T.switch` or "
                f"`graphc.ifelse` for `if`, and `&` or `|` for `and` or `or`.\n{current_origin()}"
            )
        return truth

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return graphc.tensor.interop.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return graphc.tensor.interop.call_function(function, arguments, options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if (boxed := graphc.tensor.interop.as_object(self, dtype, sys._getframe().f_back)) is not None:
            return boxed
        raise TypeError(
            f"the symbolic variable {self!r} has no value until it is evaluated, so NumPy and SciPy cannot "
            "take it. Use the function of `graphc.tensor` instead, such as `T.exp(x)`, `T.dot(a, x)`, "
            "`T.stack([x, y])` or `T.constant(array)[x]`"
        )

    # Values and dtypes

    def eval(self, inputs_to_values: Mapping[Variable, Any] | None = None) -> Array:
        """The value of this variable, given those of its inputs. The compiled function is kept."""
        value: Array = graphc.runtime.function.evaluate(self, inputs_to_values or {})
        return value

    def astype(self, dtype: DTypeLike) -> Variable:
        """This variable converted to a dtype."""
        return graphc.tensor.cast(self, dtype)

    def copy(self, name: str | None = None) -> Variable:
        """A new variable with the same value."""
        return graphc.tensor.conversion.copy(self, name)

    def round(self, mode: str | None = None) -> Variable:
        return graphc.tensor.round(self, mode)

    def clip(self, a_min: TensorLike | None, a_max: TensorLike | None) -> Variable:
        return graphc.tensor.clip(self, a_min, a_max)

    def zeros_like(self, dtype: DTypeLike | None = None) -> Variable:
        return graphc.tensor.zeros_like(self, dtype)

    def ones_like(self, dtype: DTypeLike | None = None) -> Variable:
        return graphc.tensor.ones_like(self, dtype)

    # Shapes

    @property
    def shape(self) -> Variable:
        return graphc.tensor.shape(self)

    @property
    def size(self) -> Variable:
        return graphc.tensor.size(self)

    @property
    def T(self) -> Variable:
        return graphc.tensor.transpose(self)

    def reshape(self, shape: Any, *more: Any, ndim: int | None = None) -> Variable:
        """Takes the lengths as one tuple or vector, which `ndim` may follow, or else one by one."""
        if more and not isinstance(shape, list | tuple) and not getattr(shape, "ndim", 0):
            shape, more = (shape, *more), ()
        return graphc.tensor.reshape(self, shape, *more or [ndim])

    def flatten(self, ndim: int = 1) -> Variable:
        return graphc.tensor.flatten(self, ndim)

    def dimshuffle(self, *pattern: Any) -> Variable:
        """Axes in a new order. Each "x" adds a broadcastable axis, and broadcastable ones may be left out."""
        return graphc.tensor.shapes.dimshuffle(self, _unpacked(pattern))

    def transpose(self, *axes: Any) -> Variable:
        return graphc.tensor.transpose(self, _unpacked(axes) if axes else None)

    def swapaxes(self, axis1: int, axis2: int) -> Variable:
        return graphc.tensor.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> Variable:
        return graphc.tensor.squeeze(self, axis)

    def repeat(self, repeats: TensorLike, axis: int | None = None) -> Variable:
        return graphc.tensor.repeat(self, repeats, axis)

    # Selections

    def take(self, indices: TensorLike, axis: int | None = None, mode: str = "raise") -> Variable:
        return graphc.tensor.take(self, indices, axis, mode)

    def choose(self, choices: TensorLike, out: None = None, mode: str = "raise") -> Variable:
        return graphc.tensor.choose(self, choices, out, mode)

    def compress(self, a: TensorLike, axis: int | None = None) -> Variable:
        """The entries of `a` where this variable is nonzero. NumPy's method has the roles reversed."""
        return graphc.tensor.compress(self, a, axis)

    def nonzero(self, return_matrix: bool = False) -> Any:
        return graphc.tensor.nonzero(self, return_matrix)

    def diagonal(self, offset: TensorLike = 0, axis1: int = 0, axis2: int = 1) -> Variable:
        return graphc.tensor.diagonal(self, offset, axis1, axis2)

    def trace(self, offset: TensorLike = 0, axis1: int = 0, axis2: int = 1) -> Variable:
        return graphc.tensor.trace(self, offset, axis1, axis2)

    def sort(self, axis: int | None = -1, kind: str | None = "quicksort", order: None = None) -> Variable:
        """A sorted copy. NumPy's method sorts in place."""
        return graphc.tensor.sort(self, axis, kind, order)

    def argsort(self, axis: int | None = -1, kind: str | None = "quicksort", order: None = None) -> Variable:
        return graphc.tensor.argsort(self, axis, kind, order)

    def searchsorted(self, v: TensorLike, side: str = "left", sorter: TensorLike | None = None) -> Variable:
        return graphc.tensor.searchsorted(self, v, side, sorter)

    # Reductions

    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        acc_dtype: DTypeLike | None = None,
    ) -> Variable:
        return graphc.tensor.sum(self, axis, dtype, keepdims, acc_dtype)

    def prod(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        acc_dtype: DTypeLike | None = None,
    ) -> Variable:
        return graphc.tensor.prod(self, axis, dtype, keepdims, acc_dtype)

    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        acc_dtype: DTypeLike | None = None,
    ) -> Variable:
        return graphc.tensor.mean(self, axis, dtype, keepdims=keepdims, acc_dtype=acc_dtype)

    def var(
        self, axis: Axes = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False
    ) -> Variable:
        return graphc.tensor.var(self, axis, ddof, keepdims, corrected)

    def std(
        self, axis: Axes = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False
    ) -> Variable:
        return graphc.tensor.std(self, axis, ddof, keepdims, corrected)

    def norm(self, L: float, axis: Axes = None, keepdims: bool = False) -> Variable:
        """The `L`-norm of the elements. `L` may be infinite, and with 0 it counts those that are nonzero."""
        return graphc.tensor.reductions.norm(self, L, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        return graphc.tensor.max(self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        return graphc.tensor.min(self, axis, keepdims)

    def argmax(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        return graphc.tensor.argmax(self, axis, keepdims)

    def argmin(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        return graphc.tensor.argmin(self, axis, keepdims)

    def ptp(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        return graphc.tensor.ptp(self, axis, keepdims)

    def any(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        return graphc.tensor.any(self, axis, keepdims)

    def all(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        return graphc.tensor.all(self, axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Variable:
        return graphc.tensor.cumsum(self, axis)

    def cumprod(self, axis: int | None = None) -> Variable:
        return graphc.tensor.cumprod(self, axis)
