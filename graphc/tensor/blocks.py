"""NumPy's ways to assemble a tensor from blocks, and to cut one into them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.operands import promoted
from graphc.ops.shape import lengths, pad_rank
from graphc.tensor.arguments import fixed_integer, listed, one_axis, require_rank
from graphc.tensor.conversion import as_tensor_variable
from graphc.tensor.joining import concatenate, listed_parts, split
from graphc.tensor.shapes import atleast_3d, moveaxis


def column_stack(tup: Sequence[TensorLike]) -> Variable:
    """Tensors joined along their second axis. A scalar or a vector counts as one column."""
    parts = promoted(listed_parts(tup, "column_stack"))
    return concatenate([x if x.ndim > 1 else pad_rank(x, 2).T for x in parts], 1)


def dstack(tup: Sequence[TensorLike]) -> Variable:
    """Tensors joined along their third axis, after `atleast_3d`."""
    return concatenate([atleast_3d(x) for x in promoted(listed_parts(tup, "dstack"))], 2)


def _blocks(arrays: Any, path: str) -> tuple[list[TensorLike], int]:
    """The tensors in nested lists, and how deep they lie."""
    if isinstance(arrays, tuple):
        raise misuse(TypeError, f"`block` arranges its tensors in lists, but `{path}` is a tuple.")
    if not isinstance(arrays, list):
        return [arrays], 0
    inner = [_blocks(item, f"{path}[{i}]") for i, item in enumerate(arrays)]
    if len({depth for _, depth in inner}) != 1:
        fault = "has items that are nested to different depths" if inner else "is empty"
        raise misuse(ValueError, f"In `block`, the list `{path}` {fault}.")
    return [x for found, _ in inner for x in found], inner[0][1] + 1


def block(arrays: Any) -> Variable:
    """Nested lists of blocks as one tensor. The innermost lists are joined along the last axis, and so on."""
    given, depth = _blocks(arrays, "arrays")
    parts = promoted(given)
    ndim, supply = max(depth, *(x.ndim for x in parts)), iter(parts)

    def joined(item: Any, axis: int) -> Variable:
        return (
            concatenate([joined(x, axis + 1) for x in item], axis) if axis else pad_rank(next(supply), ndim)
        )

    return joined(arrays, -depth)


def cut(ary: TensorLike, where: Any, axis: int, evenly: bool) -> list[Variable]:
    """`ary` cut at some positions, or into a number of pieces, which must be equal if `evenly`."""
    x = as_tensor_variable(ary)
    along = one_axis(axis, x)
    if isinstance(where, list | tuple | range) or np.ndim(where):
        cuts = list(where) if isinstance(where, Variable) else listed(where)
        return [x[(slice(None),) * along + (slice(*ends),)] for ends in pairwise([None, *cuts, None])]
    if (count := fixed_integer(where, "the number of pieces")) < 1:
        raise misuse(ValueError, f"Cannot split {x.label} into {count} pieces.")
    each, spare = divmod(lengths(x)[along], count)
    if evenly:
        return split(x, [each] * count, axis=along)
    return cut(x, [i * each + scalar.minimum(i, spare) for i in range(1, count)], along, evenly)


def array_split(ary: TensorLike, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    """`ary` cut at these positions, or into so many pieces, of which the first may be longer by one."""
    return cut(ary, indices_or_sections, axis, evenly=False)


def _cut_along(axis: int, least: int, function: str, ary: TensorLike, where: Any) -> list[Variable]:
    x = as_tensor_variable(ary)
    require_rank(x, least, function)
    return cut(x, where, min(axis, x.ndim - 1), evenly=True)


def vsplit(ary: TensorLike, indices_or_sections: Any) -> list[Variable]:
    """`ary` cut along its first axis, at these positions or into so many equal pieces."""
    return _cut_along(0, 2, "vsplit", ary, indices_or_sections)


def hsplit(ary: TensorLike, indices_or_sections: Any) -> list[Variable]:
    """As `vsplit`, along the second axis, or the only one."""
    return _cut_along(1, 1, "hsplit", ary, indices_or_sections)


def dsplit(ary: TensorLike, indices_or_sections: Any) -> list[Variable]:
    """As `vsplit`, along the third axis."""
    return _cut_along(2, 3, "dsplit", ary, indices_or_sections)


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Variable, ...]:
    """The slices along an axis whose length the graph fixes, as `specify_shape` does."""
    return tuple(moveaxis(x, axis, 0))
