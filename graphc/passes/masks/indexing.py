"""How masks pass through indexing and its updates, which is also where they begin."""

from collections.abc import Sequence
from dataclasses import replace

from graphc.ir.constants import scalar_value
from graphc.ir.graph import Constant, Variable
from graphc.ops.gather import Gather, Scatter
from graphc.ops.indexing import Update
from graphc.ops.primitive import Primitive
from graphc.ops.reduce import Reduce
from graphc.ops.shape import Broadcast, Iota, insert_axes, integer, lengths
from graphc.ops.slicing import Slice, UpdateSlice, join_key, split_key
from graphc.passes.masks.algebra import (
    EVERYWHERE,
    NOWHERE,
    Factor,
    Mask,
    factor_of,
    intersection,
    merged,
    shape_on,
    split,
    union,
)
from graphc.passes.masks.driver import Outcome, Site, rule, source_of


class _Key:
    """Which axes of a tensor a selection picks from, and where its other axes go. All count from the end."""

    def __init__(self, op: Primitive, parts: tuple[Variable, ...], ndim: int) -> None:
        # Whether it only reverses axes, and so leaves nothing out.
        self.is_complete = False
        if isinstance(op, Gather):
            self.keyed = {op.axis + i - ndim for i in range(len(parts))}
            gained = max(index.ndim for index in parts) - len(parts)
            shifts = {axis: gained * (axis < min(self.keyed)) for axis in range(-ndim, 0)}
            self.rank = ndim + gained
        else:
            assert isinstance(op, Slice)
            items = dict(enumerate(join_key(op.layout, parts), -ndim))
            self.keyed = {
                axis for axis, item in zip(items, op.layout, strict=True) if item == "index" or any(item)
            }
            dropped = [axis for axis, item in items.items() if not isinstance(item, slice)]
            shifts = {axis: -sum(later > axis for later in dropped) for axis in range(-ndim, 0)}
            self.rank = ndim - len(dropped)
            self.is_complete = all(
                isinstance(item := items[axis], slice)
                and item.start is item.stop is None
                and scalar_value(item.step) in (1, -1)
                for axis in self.keyed
            )
        self.places = {axis: axis - shift for axis, shift in shifts.items() if axis not in self.keyed}


def _moves(site: Site, parts: Sequence[Variable]) -> bool:
    """Whether a key may differ between the steps of a loop."""
    return site.masking.in_loop and not all(isinstance(part, Constant) for part in parts)


@rule.register(Slice)
@rule.register(Gather)
def selection(op: Slice | Gather, site: Site) -> Outcome:
    x, *parts = site.node.inputs
    if not site.is_derivative(0) or site.mask() is NOWHERE or not site.mask():
        return site.mask() if site.is_derivative(0) else ()
    key = _Key(op, tuple(parts), x.ndim)
    picked, others = split(site.mask(), key.keyed)
    found = tuple(f.moved(key.places) for f in others)
    return (*found, *(factor_of(op.apply(f.spread(x, key.keyed), *parts), [f]) for f in picked))


def _written(op: Update, site: Site, key: _Key, mask: Mask) -> Mask:
    """The mask of zeros to which a value that has this mask is added."""
    x, _, *parts = site.node.inputs
    returns = {place: axis for axis, place in key.places.items()}
    # The inner factors join the positions in one sparse tensor, to which a loop can add at each step.
    moves = _moves(site, parts) or (site.masking.in_loop and any(f.is_indexed for f in mask))
    apart = [] if moves else [f for f in mask if f.spans and f.spans <= returns.keys()]
    inner, outer = tuple(f for f in mask if f not in apart), tuple(f.moved(returns) for f in apart)
    if key.is_complete and not any(f.spans for f in inner):
        return (*outer, *inner)
    value = merged(inner)
    axes = key.keyed | {returns[place] for place in value.spans if place in returns}
    zeros = Broadcast().apply(NOWHERE[0].value, *shape_on(x, axes))
    written = replace(op, adds=True).apply(zeros, value.aligned(), *parts)  # type: ignore[type-var]
    return (*outer, factor_of(written, inner, is_indexed=True, is_sparse=True, is_table=moves))


@rule.register
def update(op: Update, site: Site) -> Outcome:
    base, value = site.mask(0), site.mask(1)
    if not base and (op.adds or not value):
        return ()
    key = _Key(op.selection(), site.node.inputs[2:], site.result.ndim)
    if not op.adds and base is not NOWHERE:
        if key.is_complete:
            base = NOWHERE
        elif _moves(site, site.node.inputs[2:]) and base:
            # The mask of a table is a table, which a step changes in the same few places.
            x, _, *parts = site.node.inputs
            table, others = split(base, key.keyed)
            cleared = op.apply(merged(table).spread(x, key.keyed), NOWHERE[0].value, *parts)
            base = (*others, factor_of(cleared, table, is_indexed=True))
        else:
            (region,) = _written(op, site, key, ())
            base = intersection(base, (factor_of(~region.value, [region]),))
    return base if value is NOWHERE else union(base, _written(op, site, key, value))


def projected(f: Factor, summed: tuple[int, ...]) -> Variable | None:
    """The disjunction of a factor's value over some axes, which keep a length of 1. None is all true.

    That of an update of zeros is a smaller update. For `x[arange(n), labels]`, as in a cross-entropy, it
    takes no work. For `x[i]` it does not depend on `i`, so it is the same at every step of a loop.
    """
    node = f.value.owner
    if f.is_sparse and node is not None and node.op.update_mode:
        zeros, value, *parts = node.inputs
        shape = [integer(1) if axis in summed else n for axis, n in enumerate(lengths(zeros))]
        smaller = Broadcast().apply(NOWHERE[0].value, *shape)
        if isinstance(node.op, Scatter):
            keyed = dict(enumerate(parts, node.op.axis))
            kept = [source_of(index).owner for axis, index in keyed.items() if axis not in summed]
            counts = all(made is not None and isinstance(made.op, Iota) for made in kept)
            if counts and value is EVERYWHERE.value:
                return None
            if keyed.keys() >= {*summed} or not value.ndim:
                key = [index * 0 if axis in summed else index for axis, index in keyed.items()]
                return node.op.apply(smaller, value, *key)
        elif isinstance(node.op, UpdateSlice) and {
            axis for axis, item in enumerate(node.op.layout) if item == "index"
        }.issuperset(summed):
            items = join_key(node.op.layout, parts)
            _, key = split_key(0 if axis in summed else item for axis, item in enumerate(items))
            return node.op.apply(smaller, value, *key)
    return insert_axes(Reduce("add", summed).apply(f.value), summed)
