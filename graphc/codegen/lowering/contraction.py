"""A convolution as a sum of products over named axes, which every way of lowering it starts from.

The names are the letters of `LETTERS`, and for each spatial axis a tap of the filters ("t0", "t1", ...) and
a position in the maps ("p0", "p1", ...).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

from graphc.codegen.kernel.ir import View
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.lowering.layouts import Dense, Order, Reader, innermost, order_of, padded_shape
from graphc.codegen.lowering.stages import Stages
from graphc.ir import sizes
from graphc.ir.sizes import Shape, Size, likely
from graphc.ops.convolution import LETTERS, Convolution, Role

# Costs are in cycles of a processor that does two multiply-adds on vectors of this size in each.
_VECTOR_BYTES = 32
# The cost of moving one element.
COPY_COST, TRANSPOSE_COST = 0.3, 1.5

Point: TypeAlias = Mapping[str, Size]
# A copy of an operand, and its padding before each of the last axes.
Copy: TypeAlias = tuple[Dense, Sequence[Size]]


class Strategy(NamedTuple):
    """A way to lower a convolution, with its estimated cost."""

    cost: float
    lower: Callable[[Stages], Reader]


class GivenOperand(NamedTuple):
    """An operand, as it is given."""

    reader: Reader
    view: View | None
    # The padded or transposed copies that other convolutions have made of it.
    copies: list[Copy]


class StoredOperand(NamedTuple):
    """An operand in memory, with its padding, once `prepare` has run."""

    reader: Reader
    view: View
    cost: float = 0
    prepare: Callable[[Stages], None] = lambda stages: None


@dataclass(frozen=True)
class Problem:
    op: Convolution
    dtype: str
    groups: Size
    before: Sequence[Size]
    after: Sequence[Size]
    shapes: Mapping[Role, Shape]
    sources: Mapping[Role, GivenOperand]
    filter_letters: tuple[str, str] = LETTERS["filters"]

    @cached_property
    def taps(self) -> list[str]:
        return [f"t{axis}" for axis in range(len(self.before))]

    @cached_property
    def positions(self) -> list[str]:
        return [f"p{axis}" for axis in range(len(self.before))]

    @cached_property
    def lengths(self) -> Point:
        examples, _, *positions = self.shapes["maps"]
        all_groups, one_group, *taps = self.shapes["filters"]
        first, second = (name[-1] for name in self.filter_letters)
        leading = {"n": examples, "g": self.groups, first: sizes.floor_divide(all_groups, self.groups)}
        spatial = dict(zip(self.taps + self.positions, taps + positions, strict=True))
        return {**leading, second: one_group, **spatial}

    @property
    def lanes(self) -> int:
        return _VECTOR_BYTES // item_bytes(self.dtype)

    def channels_first(self) -> Order:
        return tuple(range(len(self.taps) + 2))

    def channels_last(self, role: Role) -> Order:
        spatial = self.channels_first()[2:]
        return (1, *spatial, 0) if role == "filters" else (0, *spatial, 1)

    def whole_shape(self, role: Role) -> Shape:
        """The shape of a tensor, with any padding."""
        shape = self.shapes[role]
        return padded_shape(shape, self.before, self.after) if role == "images" else shape

    def elements(self, role: Role) -> int:
        return math.prod(map(likely, self.whole_shape(role)))

    def names(self, role: Role) -> list[str]:
        spatial = self.positions * (role != "filters") + self.taps * (role != "maps")
        return [*"".join(self._leading(role)), *spatial]

    def _leading(self, role: Role) -> tuple[str, str]:
        return self.filter_letters if role == "filters" else LETTERS[role]

    def index(self, role: Role, point: Point) -> Shape:
        """The index of a point in the padded tensor. A name that is left out of the point is at 0."""
        lengths = self.lengths
        at = {name: point.get(name, 0) for name in lengths}
        # The taps run backwards in an operand, so that the result is always written forwards.
        if self.op.flips and role == ("images" if self.op.wanted == "filters" else "filters"):
            at |= {t: lengths[t] - 1 - at[t] for t in self.taps}
        leading = [at[name[-1]] + at["g"] * lengths[name[-1]] * ("g" in name) for name in self._leading(role)]
        if role == "images":
            axes = zip(self.positions, self.op.strides, self.taps, self.op.dilations, strict=True)
            return (*leading, *(at[p] * stride + at[t] * dilation for p, stride, t, dilation in axes))
        return (*leading, *(at[name] for name in (self.positions if role == "maps" else self.taps)))

    def buffer_for(self, role: Role, order: Order) -> Dense:
        return Dense.new(self.dtype, self.whole_shape(role), order)

    def operand(self, role: Role, wanted: Order | None = None) -> StoredOperand:
        """An operand in memory, copied if it needs padding or has not the innermost axis that is `wanted`."""
        source, shape = self.sources[role], self.shapes[role]
        whole, margins = self.whole_shape(role), self._margins(role)
        own = order_of(source.reader, shape)
        inner = innermost(wanted or own, shape)
        # A copy comes first, since the original may then not have to be kept.
        for dense, before in source.copies:
            if wanted is None or innermost(dense.order, shape) == inner:
                if whole == shape:
                    return StoredOperand(dense.inside(before), dense.view_inside(before))
                if (dense.shape, before) == (whole, margins):
                    return StoredOperand(dense.at, dense.view_inside(()))
        transposes = inner != innermost(own, shape)
        if source.view is not None and whole == shape and not transposes:
            return StoredOperand(source.reader, source.view)
        copy = self.buffer_for(role, wanted or own)

        def prepare(stages: Stages) -> None:
            source.copies.append((stages.pad(copy, source.reader, shape, margins), margins))

        # A transposed copy is likely to serve a gradient too.
        each = (TRANSPOSE_COST / 2 if transposes else COPY_COST) + COPY_COST * (whole != shape)
        return StoredOperand(copy.at, copy.view_inside(()), self.elements(role) * each, prepare)

    def _margins(self, role: Role) -> Sequence[Size]:
        return self.before if role == "images" else ()

    def reader_of(self, result: Dense) -> Reader:
        return result.inside(self._margins(self.op.wanted))

    def dual(self) -> Problem | None:
        """The same problem with images and maps swapped and the filters flipped, if it has no strides."""
        op = self.op
        reaches = [
            (self.lengths[t] - 1) * dilation for t, dilation in zip(self.taps, op.dilations, strict=True)
        ]
        before, after = (
            [reach - n for reach, n in zip(reaches, side, strict=True)] for side in (self.before, self.after)
        )
        if set(op.strides) != {1} or not all(sizes.at_most(0, n) for n in before + after):
            return None
        other: dict[Role, Role] = {"images": "maps", "filters": "filters", "maps": "images"}
        shapes = {other[role]: shape for role, shape in self.shapes.items()}
        sources = {other[role]: source for role, source in self.sources.items()}
        op = replace(op, wanted=other[op.wanted], flips=not op.flips)
        return Problem(op, self.dtype, self.groups, before, after, shapes, sources, ("gc", "k"))
