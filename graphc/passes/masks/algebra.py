"""A mask says where a derivative may be nonzero: where all of its factors are true.

Each factor spans only the axes that it must, so a mask of whole rows stays a vector. To leave a factor out is
always sound, and the empty mask says nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeAlias

from graphc.ir.constants import scalar_constant
from graphc.ir.graph import Variable
from graphc.ops import scalar
from graphc.ops.primitive import operand_of
from graphc.ops.shape import Broadcast, dimshuffle, integer, lengths

# A factor that has been combined with others more often than this is dropped, so that an unrolled simulation
# does not run a second one on its masks. A mask also keeps only its latest factors.
_MOST_MERGES, _MOST_FACTORS = 48, 12


@dataclass(frozen=True)
class Factor:
    """A bool tensor that broadcasts to the shape of its derivative."""

    value: Variable
    # For each axis of `value`, that of the derivative, counted from the end. None stands for a length of 1.
    axes: tuple[int | None, ...]
    # Whether it is an activation's, such as that of `relu`, which never discards a NaN as padding's may.
    keeps_nan: bool = field(default=False, compare=False)
    # Whether an index went into it; and whether it is nothing but additions to parts of zeros.
    is_indexed: bool = field(default=False, compare=False)
    is_sparse: bool = field(default=False, compare=False)
    # Whether it is that of a table which the steps of a loop index. It is worth its cost only against a pole.
    is_table: bool = field(default=False, compare=False)
    # The value of the factor that this one sums up, and which of its axes each of this one's is.
    source: tuple[Variable, tuple[int | None, ...]] | None = field(default=None, compare=False)
    merges: int = field(default=0, compare=False)

    @property
    def spans(self) -> set[int]:
        return {axis for axis in self.axes if axis is not None}

    def aligned(self, ndim: int | None = None) -> Variable:
        """The value with its axes in the derivative's order, and `ndim` of them if that is given."""
        count = -min(self.spans, default=0) if ndim is None else ndim
        if self.axes == tuple(a if a in self.axes else None for a in range(-count, 0)):
            return self.value
        return dimshuffle(
            self.value, [self.axes.index(a) if a in self.axes else "x" for a in range(-count, 0)]
        )

    def spread(self, x: Variable, axes: Collection[int] = ()) -> Variable:
        """The value with the rank of its derivative `x`, and its very lengths on its own axes and these."""
        wanted = {*self.spans, *axes}
        return (
            Broadcast().apply(self.aligned(x.ndim), *shape_on(x, wanted)) if wanted else self.aligned(x.ndim)
        )

    def moved(self, places: Mapping[int, int]) -> Factor:
        """For a derivative that has each of these axes in another place."""
        return replace(self, axes=tuple(None if axis is None else places[axis] for axis in self.axes))

    def follows_from(self, other: Factor) -> bool:
        if self.source is None or self.source[0] is not other.value:
            return self == other
        return self.axes == tuple(None if axis is None else other.axes[axis] for axis in self.source[1])


Mask: TypeAlias = tuple[Factor, ...]
# The mask of zeros.
NOWHERE: Mask = (Factor(scalar_constant(False, "bool"), (), is_sparse=True),)
EVERYWHERE = Factor(scalar_constant(True, "bool"), ())


def shape_on(x: Variable, axes: Collection[int]) -> list[Variable]:
    """The lengths of `x` on these axes, and 1 on the others."""
    return [lengths(x)[axis] if axis in axes else integer(1) for axis in range(-x.ndim, 0)]


def factor_of(value: Variable, parents: Iterable[Factor] = (), **traits: bool) -> Factor:
    """A tensor that was computed from `parents`, and whose last axes are those of the derivative."""
    parents = list(parents)
    inherited = {
        name: any(getattr(f, name) for f in parents) for name in ("keeps_nan", "is_indexed", "is_table")
    }
    axes = tuple(None if one else axis for axis, one in enumerate(value.broadcastable, -value.ndim))
    merges = max((f.merges for f in parents), default=0)
    return Factor(value, axes, **inherited | traits, source=None, merges=merges)


def merged(mask: Iterable[Factor]) -> Factor:
    """The mask as one factor."""
    first, *others = factors = list(mask) or [EVERYWHERE]
    return factor_of(reduce(scalar.and_, [f.aligned() for f in factors]), factors) if others else first


def split(mask: Mask, axes: Collection[int]) -> tuple[Mask, Mask]:
    """The factors that span one of these axes, and the others."""
    return (
        tuple(f for f in mask if not f.spans.isdisjoint(axes)),
        tuple(f for f in mask if f.spans.isdisjoint(axes)),
    )


def intersection(*masks: Mask) -> Mask:
    if any(mask is NOWHERE for mask in masks):
        return NOWHERE
    factors = dict.fromkeys(f for mask in masks for f in mask if f.merges <= _MOST_MERGES)
    return tuple(factors)[-_MOST_FACTORS:]


def union(a: Mask, b: Mask) -> Mask:
    if a is NOWHERE or b is NOWHERE:
        return b if a is NOWHERE else a
    pairs = [*((f, b) for f in a), *((f, a) for f in b)]
    common = dict.fromkeys(f for f, other in pairs if any(map(f.follows_from, other)))
    rests = [[f for f in mask if f not in common] for mask in (a, b)]
    if not all(rests):
        return tuple(common)
    left, right = map(merged, rests)
    if left.axes == right.axes and (
        operand_of(left.value, scalar.invert) is right.value
        or operand_of(right.value, scalar.invert) is left.value
    ):
        return tuple(common)
    # A sum of bools is their disjunction, and passes know how to add a sparse tensor in place.
    is_sparse = left.is_sparse and right.is_sparse and (left.spans == right.spans or not left.spans)
    ndim = max(len(left.axes), -min(left.spans | right.spans, default=0))
    either = factor_of(left.aligned(ndim) + right.aligned(ndim), [left, right], is_sparse=is_sparse)
    return (*common, replace(either, merges=either.merges + 1))


def masked(x: Variable, mask: Mask) -> Variable:
    """`x`, which is zero or NaN outside the mask, with zeros there."""
    for f in mask:
        x = scalar.masked.apply(f.aligned(), x)
    return x
