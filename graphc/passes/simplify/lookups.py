"""Rewrites for long tensors that take few distinct values: counts, labels, and lookups in small tables."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphc.ir import sizes
from graphc.ir.constants import constant
from graphc.ir.dtypes import FLOATS, Array
from graphc.ir.graph import Constant, Variable
from graphc.ir.sizes import Shape
from graphc.ir.traversal import in_written_order, mapped
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.gather import Gather, Scatter
from graphc.ops.operands import stacked
from graphc.ops.primitive import element_count, shape_of
from graphc.ops.reduce import Reduce
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import Reshape, dimshuffle
from graphc.ops.slicing import slice_axis
from graphc.passes.shapes.program import size_variable
from graphc.passes.simplify.table import rewrites, stretched_to

# Fewer indices than this do not repay the further code.
_MANY = 128
# Up to these lengths of a table, a select for each entry beats moving the lanes of a vector one by one.
_MOST_SELECTED, _MOST_SUMMED = 4, 6
# A function is computed on distinct values if each occurs this often on average. Fewer repay the gamma
# functions, which take several times as long as an exponential.
_REPEATS, _GAMMA_REPEATS = 8, 2
_GAMMAS = ("gamma", "gammaln", "betaln", "polygamma")
# These bound the time that the search for distinct values takes.
_MOST_ELEMENTS, _MOST_NODES, _SAMPLE = 1 << 17, 24, 1024


def _entries(table: Variable, index: Sequence[Variable], most: int) -> list[Variable]:
    """For each entry of a short vector, where a long index takes it. It is empty for any other lookup."""
    (length, *others), positions = shape_of(table), index[0]
    if others or not isinstance(length, int) or not 1 < length <= most or element_count(positions) < _MANY:
        return []
    positions = cast(positions, "int64")
    from_front = scalar.switch(positions < 0, positions + length, positions)
    return [scalar.eq(from_front, entry) for entry in range(length)]


@rewrites(Gather)
def lookup_by_selects(op: Gather, shape: Shape, table: Variable, *index: Variable) -> Variable | None:
    if not (entries := _entries(table, index, _MOST_SELECTED)):
        return None
    rest = slice_axis(table, 0, len(entries) - 1)
    return reduce(
        lambda x, k: scalar.switch(entries[k], slice_axis(table, 0, k), x), range(len(entries) - 1), rest
    )


@rewrites(Scatter)
def totals_by_selects(
    op: Scatter, shape: Shape, table: Variable, terms: Variable, *index: Variable
) -> Variable | None:
    """Each total then stays in a register, where an addition in memory would wait for the one before."""
    if not op.adds or table.dtype not in FLOATS or not (entries := _entries(table, index, _MOST_SUMMED)):
        return None
    total, terms = Reduce("add", tuple(range(index[0].ndim))), stretched_to(terms, shape_of(index[0]))
    return table + stacked([total.apply(scalar.switch(is_own, terms, 0)) for is_own in entries])


def _key(x: Variable) -> Array | None:
    """A constant whose elements decide those of `x`: it itself, or the index by which it reads a vector."""
    node = x.owner
    if node is not None and isinstance(node.op, Gather) and node.inputs[0].ndim == 1:
        x = node.inputs[1]
    return x.data.reshape(-1) if isinstance(x, Constant) else None


def _broadcast_key(x: Variable, shape: Shape) -> Array | None:
    """The same for a tensor that is broadcast to `shape`. A variable's is the position that is read."""
    if not isinstance(count := sizes.product(shape_of(x)), int):
        return None
    key = x.data if isinstance(x, Constant) else np.arange(count).reshape(*map(sizes.hint, shape_of(x)))
    return np.broadcast_to(key, tuple(map(sizes.hint, shape))).flatten()


def _chosen(x: Variable, shape: Shape, key: Array) -> Variable:
    """The elements of `x` that have these keys."""
    if x.owner is not None and shape_of(x) == shape:
        return Gather(0).apply(x.owner.inputs[0], constant(key))
    if isinstance(x, Constant):
        return constant(key)
    return Gather(0).apply(Reshape().apply(x, size_variable(sizes.product(shape_of(x)))), constant(key))


def _leaves(inputs: Sequence[Variable], shape: Shape) -> tuple[dict[Variable, Array], list[Variable]] | None:
    """The keyed variables and single numbers of which the inputs are elementwise functions, if they are."""
    keyed, numbers, smaller, reached = {}, [], [], list(dict.fromkeys(inputs))
    for x in reached:
        if all(x.broadcastable):
            numbers.append(x)
        elif len(reached) > _MOST_NODES:
            return None
        elif shape_of(x) != shape:
            smaller.append(x)
        elif (key := _key(x)) is not None:
            keyed[x] = key
        elif x.owner is not None and x.owner.op.is_elementwise and not x.owner.op.side_effects:
            reached += [y for y in dict.fromkeys(x.owner.inputs) if y not in reached]
        else:
            return None
    for x in smaller:
        if not keyed or (key := _broadcast_key(x, shape)) is None:
            return None
        keyed[x] = key
    return keyed, numbers


def _classes(keys: Sequence[Array]) -> tuple[Array, Array]:
    """The first position of each distinct combination of the keys, and each position's combination."""
    classes = np.zeros(len(keys[0]), "int64")
    for key in keys:
        own = np.unique(key.view(f"u{key.itemsize}"), return_inverse=True)[1]
        _, first, classes = np.unique(classes * len(key) + own, return_index=True, return_inverse=True)
    # In order of appearance, so that keys which group the positions alike give one index.
    order = np.argsort(first)
    return first[order], np.argsort(order)[classes]


def _likely_distinct(keys: Sequence[Array]) -> float:
    """From an even sample. Its share of values that occur once is about the share that it has not seen."""
    step = -(-len(keys[0]) // _SAMPLE)
    counts = np.bincount(_classes([key[::step].copy() for key in keys])[1])
    return float(len(counts) + (step - 1) * (counts == 1).sum())


@rewrites(ScalarFunction)
def on_distinct_values(op: ScalarFunction, shape: Shape, *inputs: Variable) -> Variable | None:
    """f(data + a) -> f(distinct + a)[which], as for the `gammaln` of counts or the `log` of scales."""
    count = sizes.product(shape)
    if not isinstance(count, int) or not _MANY <= count <= _MOST_ELEMENTS or not op.is_costly:
        return None
    keyed, numbers = _leaves(inputs, shape) or ({}, [])
    keys, repeats = list(keyed.values()), _GAMMA_REPEATS if op.name in _GAMMAS else _REPEATS
    if not keys or _likely_distinct(keys) * repeats > 2 * count:
        return None
    first, classes = _classes(keys)
    if len(first) * repeats > count:
        return None
    distinct = {x: dimshuffle(x, []) if x.ndim else x for x in numbers}
    distinct |= {x: _chosen(x, shape, key[first]) for x, key in keyed.items()}
    return Gather(0).apply(
        op.apply(*_copied(inputs, distinct)), constant(classes.reshape(shape), dtype="int32")
    )


def _copied(outputs: Sequence[Variable], leaves: dict[Variable, Variable]) -> list[Variable]:
    """Elementwise expressions on leaves of another shape."""
    return mapped(
        in_written_order(outputs, leaves), outputs, leaves, lambda node, xs: node.op.outputs_for(*xs)
    )
