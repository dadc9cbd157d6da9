"""Rewrites of sums, products and normalisations."""

from dataclasses import replace

from graphc.ir import sizes
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Variable
from graphc.ir.sizes import Shape
from graphc.ops import scalar
from graphc.ops.contraction import Contraction
from graphc.ops.elementwise import cast
from graphc.ops.gather import Scatter, counting_axis
from graphc.ops.matmul import Matmul, as_matrices, swap_last_axes
from graphc.ops.primitive import operand_of, shape_of
from graphc.ops.reduce import Reduce
from graphc.ops.shape import (
    Broadcast,
    CheckLengths,
    Reshape,
    SumTo,
    drop_axes,
    insert_axes,
    is_zeros,
    pad_rank,
)
from graphc.ops.softmax import Normalisation
from graphc.passes.shapes.program import size_variable, size_variables
from graphc.passes.simplify.table import rewrites, stretched_to

# A product with fewer multiplications than this costs less than a call to the tiled kernel.
_TINY_PRODUCT = 512
# A gradient's sum of this many float32 terms is good to a few roundings without float64.
_FEW_TERMS = 128
# A float32 product with more terms than this would drift further in one running total than in BLAS's blocks.
_LONG_PRODUCT = 8192


@rewrites(Normalisation)
def expand_normalisation(op: Normalisation, shape: Shape, x: Variable) -> Variable:
    return op.decomposed(x)


@rewrites(Contraction)
def expand_contraction(op: Contraction, shape: Shape, *factors: Variable) -> Variable:
    return op.decomposed(factors, [shape_of(x) for x in factors])


@rewrites(SumTo)
def sum_over_known_axes(op: SumTo, shape: Shape, x: Variable, *_: Variable) -> Variable | None:
    """What remains a SumTo has a length that may or may not turn out to be 1."""
    extra = x.ndim - len(shape)
    axes = tuple(a for a in range(x.ndim) if a < extra or (shape[a - extra] == 1 and not x.broadcastable[a]))
    if axes:
        # Along the last axis, the lanes of a vector each take a share of the terms.
        few = sizes.at_most(
            sizes.product(shape_of(x)[a] for a in axes), _FEW_TERMS * (8 if x.ndim - 1 in axes else 1)
        )
        total = Reduce("add", axes, widens=not few, in_blocks=not few and x.dtype == "float32").apply(x)
        summed = insert_axes(total, [axis - extra for axis in axes if axis >= extra])
        return op.apply(summed, *size_variables(shape))
    if all(new == old or sizes.equal(new, 1) == 0 for new, old in zip(shape, shape_of(x), strict=True)):
        return CheckLengths(tuple(range(x.ndim))).apply(x, *size_variables(shape))
    return None


@rewrites(Reduce)
def reduce_less(op: Reduce, shape: Shape, x: Variable) -> Variable | None:
    if all(x.broadcastable[axis] for axis in op.axes):
        return drop_axes(x, op.axes)
    if op.widens and op.combiner == "add" and sizes.product(shape_of(x)[axis] for axis in op.axes) == 2:
        return replace(op, widens=False).apply(x)  # one rounding either way
    # The check has been made, and without the flag the node can merge with an equal one.
    return replace(op, needs_elements=False).apply(x) if op.needs_elements else None


@rewrites(Reduce)
def sum_of_one_for_each_row(op: Reduce, shape: Shape, x: Variable) -> Variable | None:
    """The gradient of picking a class from each row is zero but for one element, which is the row's sum."""
    node = x.owner
    if node is None or not isinstance(node.op, Scatter) or op.combiner != "add" or x.dtype not in FLOATS:
        return None
    table, values, *indices = node.inputs
    if len(op.axes) != 1 or len(indices) != x.ndim or not is_zeros(table):
        return None
    (axis,), rank = op.axes, max(index.ndim for index in indices)
    picked = (*shape[:axis], *[1] * (rank - len(shape)), *shape[axis:])
    if rank not in (x.ndim - 1, x.ndim):
        return None
    for k, index in enumerate(indices):
        own, place = (1,) * (rank - index.ndim) + shape_of(index), k - (k > axis and rank < x.ndim)
        if k == axis:
            fits = all(n in (1, whole) for n, whole in zip(own, picked, strict=True))
        else:
            fits = own == tuple([n if i == place else 1 for i, n in enumerate(picked)])
            fits = fits and (picked[place] == 1 or counting_axis(index) is not None)
        if not fits:
            return None
    return drop_axes(stretched_to(values, picked), [axis] * (rank == x.ndim))


@rewrites(Reduce)
def sum_of_copies(op: Reduce, shape: Shape, x: Variable) -> Variable | None:
    """Reduces before broadcasting. A gradient's mask, too, is often one condition stretched over a table."""
    source = operand_of(x, Broadcast)
    if source is None or (op.combiner != "add" and x.dtype != "bool"):
        return None
    old, new = (1,) * (x.ndim - source.ndim) + shape_of(source), shape_of(x)
    if x.dtype == "bool":
        loses_nothing = all(old[axis] == new[axis] or sizes.at_most(1, new[axis]) for axis in op.axes)
        return (
            stretched_to(op.apply(pad_rank(source, x.ndim)), shape) if loses_nothing and old != new else None
        )
    copies = sizes.product(new[axis] for axis in op.axes if old[axis] == 1)
    # An empty sum is zero even where the element is NaN.
    if not sizes.at_most(1, copies) or any(old[axis] not in (1, new[axis]) for axis in op.axes):
        return None
    return stretched_to(op.apply(pad_rank(source, x.ndim)) * cast(size_variable(copies), x.dtype), shape)


@rewrites(Reduce)
def sum_of_negated(op: Reduce, shape: Shape, x: Variable) -> Variable | None:
    positive = operand_of(x, scalar.neg) if op.combiner == "add" else None
    return positive and scalar.sub(0, op.apply(positive))  # a plain negation would turn 0 into -0


@rewrites(Matmul)
def product_as_sum(op: Matmul, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    """A thin or tiny product is bound by memory, and gains from fusion. The tiled kernel has no integers."""
    lengths = (*shape_of(x)[-2:], shape_of(y)[-1])
    tiny = sizes.at_most(sizes.product(lengths), _TINY_PRODUCT)
    if x.dtype in FLOATS and min(x.ndim, y.ndim) > 1 and 1 not in lengths and not tiny:
        return None
    a, b, added = as_matrices(x, y)
    # The inner lengths are equal, not merely compatible.
    b = CheckLengths((b.ndim - 2,)).apply(b, *size_variables(shape_of(x)[-1:]))
    terms = insert_axes(a, [a.ndim]) * insert_axes(b, [b.ndim - 2])
    is_long = x.dtype == "float32" and not sizes.at_most(shape_of(x)[-1], _LONG_PRODUCT)
    return drop_axes(Reduce("add", (terms.ndim - 2,), widens=is_long, in_blocks=is_long).apply(terms), added)


@rewrites(Reduce)
def sum_of_products(op: Reduce, shape: Shape, x: Variable) -> Variable | None:
    """A sum over a stack is a longer product, and one over rows can come first. Gradients have both."""
    node = x.owner
    if op.combiner != "add" or node is None or not isinstance(node.op, Matmul):
        return None
    a, b = (pad_rank(factor, x.ndim) for factor in node.inputs)
    (*batch, rows, columns), inner = shape_of(x), shape_of(node.inputs[0])[-1]
    if op.axes == (x.ndim - 2,) and sizes.likely(inner) <= sizes.likely(columns):
        return drop_axes(Matmul().apply(insert_axes(op.apply(a), op.axes), b), op.axes)
    is_stacked = all(shape_of(factor)[:-2] == tuple(batch) for factor in node.inputs)
    if op.axes != tuple(range(len(batch))) or not is_stacked:
        return None
    tall = sizes.product((*batch, inner))
    left, right = (
        Reshape().apply(y, *size_variables((tall, n))) for y, n in ((swap_last_axes(a), rows), (b, columns))
    )
    return Matmul().apply(swap_last_axes(left), right)
