"""What each primitive takes for granted about its operands.

The functions of `graphc.tensor` see to these when a graph is built by hand. The ops check only lengths, and
generated code checks nothing, so a loaded node has to be held to them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from graphc.ir.dtypes import DTYPES, FLOATS, INTEGERS
from graphc.ir.graph import Variable
from graphc.ir.types import TensorType
from graphc.ops.control import Require
from graphc.ops.linalg.triangular import LU
from graphc.ops.shape import DimShuffle
from graphc.saving.fields import need

# (op, *inputs). Its parameters say how many inputs there are.
Demand: TypeAlias = Callable[..., None]


def sizes(xs: Sequence[Variable], count: int | None = None) -> None:
    need(count in (None, len(xs)), f"{count} lengths or positions")
    need(all(x.dtype in INTEGERS and not x.ndim for x in xs), "integer scalars for lengths and positions")


def _of(dtypes: Collection[str], *xs: Variable | TensorType) -> None:
    need(len({x.dtype for x in xs}) <= 1, "operands of one dtype")
    need(all(x.dtype in dtypes for x in xs), f"operands of {' or '.join(dtypes)}")


def _alike(*xs: Variable) -> None:
    need(len({(x.dtype, x.ndim) for x in xs}) == 1, "operands of one dtype and rank")


def _axes(x: Variable, *axes: int) -> None:
    need(len(set(axes)) == len(axes) and all(axis < x.ndim for axis in axes), "distinct axes of its operand")


def _sorted_axes(x: Variable, axes: Sequence[int]) -> None:
    _axes(x, *axes)
    need(list(axes) == sorted(axes), "its axes in order")


def one(op: Any, x: Variable) -> None:
    return


def one_or_more(op: Any, x: Variable, *others: Variable) -> None:
    return


def two(op: Any, x: Variable, y: Variable) -> None:
    return


def two_alike(op: Any, x: Variable, y: Variable) -> None:
    _alike(x, y)


def along_axis(op: Any, x: Variable, *others: Variable) -> None:
    _alike(x, *others)
    _axes(x, op.axis)


def one_along_axis(op: Any, x: Variable) -> None:
    along_axis(op, x)


def recurrence(op: Any, a: Variable, b: Variable) -> None:
    along_axis(op, a, b)


def scalar(op: Any, *xs: Variable) -> None:
    _scalar(op, *[x.type for x in xs])


@lru_cache(256)  # most nodes are scalar functions, and few of them differ in this
def _scalar(op: Any, *types: TensorType) -> None:
    need(len(types) == len(op.chains), f"{len(op.chains)} operands")
    _of(["bool"], *types[: op.conditions])
    _of([dtype for dtype in DTYPES if op.promote(dtype) == dtype], *types[op.conditions :])


# The dtypes of each sampler's result, and those of its parameters.
SAMPLER_TYPES: dict[str, tuple[Sequence[str], list[str]]] = {
    "random_bits": (["uint64"], []),
    "random_uniform": (FLOATS, []),
    "random_normal": (FLOATS, []),
    "random_below": (["uint64"], ["uint64", "uint64"]),
    "random_gamma": (["float64"], ["float64"]),
    "random_poisson": (["int64"], ["float64"]),
    "random_binomial": (["int64"], ["int64", "float64"]),
}


def sample(op: Any, *xs: Variable) -> None:
    results, parameters = SAMPLER_TYPES[op.name]
    need(op.dtype in results, f"a result of {' or '.join(results)}")
    need([x.dtype for x in xs] == ["uint64", "uint64", *parameters], f"a key, a counter and {parameters}")


def iota(op: Any, length: Variable) -> None:
    sizes([length])


def dimshuffle(op: Any, x: Variable) -> None:
    _axes(x, *(axis for axis in op.order if axis != "x"))


def reshape(op: Any, x: Variable, *shape: Variable) -> None:
    sizes(shape)


def broadcast(op: Any, x: Variable, *shape: Variable) -> None:
    sizes(shape)
    need(len(shape) >= x.ndim, "a length for each axis")


def sum_to(op: Any, x: Variable, *shape: Variable) -> None:
    sizes(shape)
    need(len(shape) <= x.ndim, "no more lengths than axes")


def check_lengths(op: Any, x: Variable, *shape: Variable) -> None:
    _axes(x, *op.axes)
    sizes(shape, len(op.axes))


def select(op: Any, x: Variable, *key: Variable) -> None:
    need(len(op.layout) <= x.ndim, "no more indices than axes")
    need(all(item == "index" or len(item) == 3 for item in op.layout), "three flags for each slice")
    sizes(key, sum(1 if item == "index" else sum(item) for item in op.layout))


def gather(op: Any, x: Variable, index: Variable, *more: Variable) -> None:
    _axes(x, op.axis + len(more))
    need(all(i.dtype in INTEGERS for i in (index, *more)), "integer indices")


def update(op: Any, x: Variable, y: Variable, *key: Variable) -> None:
    (select if hasattr(op, "layout") else gather)(op, x, *key)
    _of(DTYPES, x, y)
    need(y.ndim <= op.selection().static_type([x, *key]).ndim, "a value that fits the selection")


def reduce(op: Any, x: Variable) -> None:
    _sorted_axes(x, op.axes)


def normalisation(op: Any, x: Variable) -> None:
    _of(FLOATS, x)
    _sorted_axes(x, op.axes)


def ifelse(op: Any, a: Variable, b: Variable, condition: Variable) -> None:
    _alike(a, b)
    need(condition.dtype == "bool" and not condition.ndim, "a bool scalar as its condition")


def require(op: Any, x: Variable, condition: Variable) -> None:
    _of(["bool"], condition)


def matmul(op: Any, a: Variable, b: Variable) -> None:
    _of(DTYPES, a, b)
    need(a.ndim and b.ndim, "operands with axes")


def contraction(op: Any, *xs: Variable) -> None:
    _of(DTYPES, *xs)
    need(len(xs) > 2, "three or more factors")
    need([x.ndim for x in xs] == list(map(len, op.operands)), "a label for each axis of each factor")
    need(all(len(set(labels)) == len(labels) for labels in (*op.operands, op.result)), "distinct labels")
    need(set(op.result) <= set().union(*op.operands), "the result's labels among those of the factors")


def convolution(op: Any, a: Variable, b: Variable, *settings: Variable) -> None:
    rank = len(op.strides)
    _alike(a, b)
    need(0 < rank == len(op.dilations) == a.ndim - 2, "a stride and a dilation for each spatial axis")
    sizes(settings, 1 + rank * (2 if op.wanted == "maps" else 3))


def pool(op: Any, x: Variable, *settings: Variable) -> None:
    _axes(x, op.rank - 1)
    sizes(settings, 3 * op.rank)


def spread(op: Any, y: Variable, *settings: Variable) -> None:
    _axes(y, op.rank - 1)
    sizes(settings, 4 * op.rank)


def at_maxima(op: Any, values: Variable, x: Variable, maxima: Variable, *settings: Variable) -> None:
    pool(op, x, *settings)
    _alike(x, maxima)
    need(values.ndim == x.ndim and values.dtype != "bool", "a derivative of its operand's rank")


def sort(op: Any, x: Variable) -> None:
    _axes(x, 0)


def argsort(op: Any, x: Variable, count: Variable) -> None:
    _axes(x, 0)
    sizes([count])


def searchsorted(op: Any, tables: Variable, values: Variable) -> None:
    _of(DTYPES, tables, values)
    need(0 <= tables.ndim - 1 <= values.ndim, "values for each row of its tables")


def matrices(op: Any, *xs: Variable) -> None:
    need(len(xs) == len(op.ranks), f"{len(op.ranks)} operands")
    need(all(x.ndim >= rank for x, rank in zip(xs, op.ranks, strict=True)), "matrices")
    _of(FLOATS, *xs)


def _unstacked(x: Variable, rank: int) -> Variable:
    """What `x` is made from by checks, and by moving whole members of a stack."""
    while (node := x.owner) is not None:
        inner = node.inputs[0] if node.inputs else x
        members = tuple(range(inner.ndim - rank, inner.ndim))
        moves = isinstance(node.op, DimShuffle) and node.op.order[-rank:] == members
        if not (moves or isinstance(node.op, Require)):
            break
        x = inner
    return x


def solve_lu(op: Any, factors: Variable, swaps: Variable, b: Variable) -> None:
    """Swaps mean something only beside the factors that they came with."""
    _of(FLOATS, factors, b)
    made = _unstacked(factors, 2), _unstacked(swaps, 1)
    node = made[0].owner
    is_factorised = (
        node is not None and isinstance(node.op, LU) and all(map(operator.is_, node.outputs, made))
    )
    need(is_factorised and b.ndim >= 2, "the results of one LU factorisation, and matrices to solve for")
