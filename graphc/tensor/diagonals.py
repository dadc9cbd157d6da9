"""Diagonals and triangles. `k` and `offset` count diagonals above the main one, and may be symbolic."""

from functools import reduce

from numpy.typing import DTypeLike

from graphc.ir.constants import is_python_number
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.concatenate import Concatenate
from graphc.ops.gather import Gather
from graphc.ops.operands import as_operand, describe
from graphc.ops.promotion import common_dtype
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import CheckLengths, Iota, dimshuffle, insert_axes, lengths
from graphc.ops.slicing import Slice, split_key
from graphc.tensor.arguments import (
    as_shape,
    distinct_axes,
    fixed_integer,
    fixed_value,
    integer_scalar,
    require_rank,
)
from graphc.tensor.conversion import as_tensor_variable, cast, dtype_or, element
from graphc.tensor.creation import positions, zeros
from graphc.tensor.selection import nonzero
from graphc.tensor.shapes import anchored, flatten


def _band(compare: ScalarFunction, rows: TensorLike, columns: TensorLike | None, k: TensorLike) -> Variable:
    """A boolean matrix: how each column compares with the one where its row meets diagonal `k`."""
    row, column = map(Iota().apply, as_shape((rows, rows if columns is None else columns)))
    offset = integer_scalar(k, "a diagonal")
    return compare(column, insert_axes(row if fixed_value(offset) == 0 else row + offset, [1]))


def eye(
    n: TensorLike, m: TensorLike | None = None, k: TensorLike = 0, dtype: DTypeLike | None = None
) -> Variable:
    """An `n` by `m` matrix of zeros, with ones on diagonal `k`."""
    return cast(_band(scalar.eq, n, m, k), dtype_or(dtype))


def identity(n: TensorLike, dtype: DTypeLike | None = None) -> Variable:
    """The identity matrix of order `n`."""
    return eye(n, dtype=dtype)


def identity_like(x: TensorLike) -> Variable:
    """`eye` in the shape and dtype of a matrix."""
    x = _matrix(x, "identity_like")
    rows, columns = lengths(x)
    return anchored(eye(rows, columns, dtype=x.dtype), x)


def tri(
    N: TensorLike, M: TensorLike | None = None, k: TensorLike = 0, dtype: DTypeLike | None = None
) -> Variable:
    """An `N` by `M` matrix of zeros, with ones on and below diagonal `k`."""
    return cast(_band(scalar.le, N, M, k), dtype_or(dtype))


def _masked(compare: ScalarFunction, x: Variable, k: TensorLike) -> Variable:
    """`x` where a band holds, and zero elsewhere. A vector stands for every row of a square."""
    shape = lengths(x)[-2:]
    return scalar.switch(_band(compare, shape[0], shape[-1], k), x, cast(0, x.dtype))


def tril(m: TensorLike, k: TensorLike = 0) -> Variable:
    """`m` with zeros above diagonal `k` of its last two axes."""
    m = as_tensor_variable(m)
    require_rank(m, 1, "tril")
    return _masked(scalar.le, m, k)


def triu(m: TensorLike, k: TensorLike = 0) -> Variable:
    """`m` with zeros below diagonal `k` of its last two axes."""
    m = as_tensor_variable(m)
    require_rank(m, 1, "triu")
    return _masked(scalar.ge, m, k)


def tril_indices(n: TensorLike, k: TensorLike = 0, m: TensorLike | None = None) -> tuple[Variable, ...]:
    """The rows and columns of the elements on and below diagonal `k` of an `n` by `m` matrix."""
    return tuple(nonzero(_band(scalar.le, n, m, k)))


def triu_indices(n: TensorLike, k: TensorLike = 0, m: TensorLike | None = None) -> tuple[Variable, ...]:
    """The rows and columns of the elements on and above diagonal `k` of an `n` by `m` matrix."""
    return tuple(nonzero(_band(scalar.ge, n, m, k)))


def _matrix(value: TensorLike, function: str) -> Variable:
    x = as_tensor_variable(value)
    if x.ndim != 2:
        raise misuse(ValueError, f"`{function}` takes a matrix, not {describe(x)}.")
    return x


def tril_indices_from(arr: TensorLike, k: TensorLike = 0) -> tuple[Variable, ...]:
    """`tril_indices` for the shape of a matrix."""
    rows, columns = _matrix(arr, "tril_indices_from").shape
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: TensorLike, k: TensorLike = 0) -> tuple[Variable, ...]:
    """`triu_indices` for the shape of a matrix."""
    rows, columns = _matrix(arr, "triu_indices_from").shape
    return triu_indices(rows, k, columns)


def diag_indices(n: TensorLike, ndim: int = 2) -> tuple[Variable, ...]:
    """The key of the main diagonal of a tensor whose `ndim` axes have length `n`."""
    return (Iota().apply(*as_shape([n])),) * fixed_integer(ndim, "`ndim`")


def _of_equal_lengths(a: Variable) -> Variable:
    check = CheckLengths(tuple(range(1, a.ndim)), purpose="its first axis")
    return check.apply(a, *lengths(a)[:1] * (a.ndim - 1))


def diag_indices_from(arr: TensorLike) -> tuple[Variable, ...]:
    """`diag_indices` for a tensor whose axes have equal lengths."""
    x = as_tensor_variable(arr)
    require_rank(x, 2, "diag_indices_from")
    return diag_indices(_of_equal_lengths(x).shape[0], x.ndim)


def diagonal(a: TensorLike, offset: TensorLike = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """A diagonal of two axes, as the last axis of the result."""
    a, k = as_tensor_variable(a), integer_scalar(offset, "a diagonal")
    require_rank(a, 2, "diagonal")
    pair = distinct_axes((axis1, axis2), a)
    others = [axis for axis in range(a.ndim) if axis not in pair]
    a = dimshuffle(a, [*others, *pair])
    if fixed_value(k) != 0:
        corner = [slice(scalar.maximum(start, 0), None) for start in (-k, k)]
        layout, parts = split_key([slice(None)] * len(others) + corner)
        a = Slice(layout).apply(a, *parts)
    steps = Iota().apply(scalar.minimum(*lengths(a)[-2:]))
    return Gather(len(others)).apply(a, steps, steps)


def trace(a: TensorLike, offset: TensorLike = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The sum of a diagonal."""
    return diagonal(a, offset, axis1, axis2).sum(-1)


def diag(v: TensorLike, k: TensorLike = 0) -> Variable:
    """Diagonal `k` of a matrix, or the square matrix that has a vector as that diagonal."""
    v, offset = as_tensor_variable(v), integer_scalar(k, "a diagonal")
    require_rank(v, 1, "diag")
    if v.ndim > 1:
        return diagonal(v, offset)
    if fixed_value(offset) != 0:
        before, after = (zeros(scalar.maximum(count, 0), v.dtype) for count in (offset, -offset))
        v = Concatenate(0).apply(before, v, after)
    return _masked(scalar.eq, v, offset)


def diagflat(v: TensorLike, k: TensorLike = 0) -> Variable:
    """The square matrix that has the flattened `v` as diagonal `k`."""
    return diag(flatten(v), k)


def _filler(val: TensorLike, a: Variable) -> Variable:
    value = as_operand(val)
    if (not is_python_number(value) and value.ndim) or common_dtype([a, value]) != a.dtype:
        found = describe(value) if isinstance(value, Variable) else repr(value)
        raise misuse(TypeError, f"Expected a scalar that fits the dtype of {describe(a)}, but got {found}.")
    return element(value, a.dtype)


def fill_diagonal(a: TensorLike, val: TensorLike) -> Variable:
    """A copy of `a` with the scalar `val` wherever all indices are equal."""
    a = as_tensor_variable(a)
    require_rank(a, 2, "fill_diagonal")
    value = _filler(val, a)
    if a.ndim > 2:
        a = _of_equal_lengths(a)
    on_diagonal = [scalar.eq(positions(a, 0), positions(a, axis)) for axis in range(1, a.ndim)]
    return scalar.switch(reduce(scalar.and_, on_diagonal), value, a)


def fill_diagonal_offset(a: TensorLike, val: TensorLike, offset: TensorLike) -> Variable:
    """A copy of the matrix `a` with the scalar `val` all along one diagonal."""
    a = _matrix(a, "fill_diagonal_offset")
    rows, columns = lengths(a)
    return scalar.switch(_band(scalar.eq, rows, columns, offset), _filler(val, a), a)
