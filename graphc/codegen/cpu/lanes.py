"""Moves values between memory and the lanes of a vector, of which only the first few may be active."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from graphc.codegen.llvm.builder import Builder, item_bytes
from graphc.codegen.llvm.target import WIDEST_VECTOR
from graphc.codegen.llvm.values import Value, select

# Up to this stride, a wide access and a shuffle beat a gather.
WIDEST_SHUFFLE = 4
# Up to this many lanes that are updated in turn are written out, rather than looped over.
_MOST_UNROLLED = 8


class Place(NamedTuple):
    """An address for each lane; or that of the first lane, and the elements from each lane to the next."""

    address: Value
    dtype: str
    step: int | None


def on_stack(value: Value) -> Place:
    address = value.builder.stack(item_bytes(value.dtype) * value.lanes, WIDEST_VECTOR)
    value.builder.store(address, value)
    return Place(address, value.dtype, 1)


class Lanes:
    def __init__(
        self, builder: Builder, count: int = 1, active: Value | int = 1, only: Value | None = None
    ) -> None:
        """`only` is a mask that narrows the active lanes further. It serves loads alone."""
        self._builder, self.count, self.active, self._only = builder, count, active, only

    @property
    def are_full(self) -> bool:
        return isinstance(self.active, int) and self.active == self.count and self._only is None

    def narrowed(self, condition: Value) -> tuple[Lanes, Value]:
        """The active lanes in which a condition holds, and whether there are any."""
        if condition.lanes == 1:
            return self, condition
        only = condition if (mask := self._mask()) is None else condition & mask
        return Lanes(self._builder, self.count, self.active, only), only.any()

    @property
    def numbers(self) -> Value:
        return self._builder.lane_numbers(self.count)

    def _mask(self) -> Value | None:
        if self.count == 1 or self.are_full or self._only is not None:
            return self._only
        return self._are_active(range(self.count))

    def _are_active(self, lanes: Sequence[int]) -> Value:
        """A mask of these lanes. It is no shuffle of another, which LLVM may turn into an unmasked load."""
        dtype, active = "int32" if self.count <= 16 else "int8", self.active
        if isinstance(active, int):
            return self._builder.vector([lane < active for lane in lanes], "bool")
        return self._builder.vector(lanes, dtype) < active.cast(dtype)

    def where_active(self, new: Value, old: Value) -> Value:
        mask = self._mask()
        return new if mask is None else select(mask, new, old)

    def _addresses(self, place: Place) -> Value:
        if place.address.lanes > 1 or self.count == 1:
            return place.address
        assert place.step is not None
        return self._builder.offset(place.address, self.numbers * place.step, place.dtype)

    def _window(self, place: Place) -> tuple[Value, list[int], list[int], Value] | None:
        """For a small stride: the span's start, each lane's position, each position's lane, and the mask."""
        step, count = place.step, self.count
        if place.address.lanes > 1 or not step or abs(step) > WIDEST_SHUFFLE or self._only is not None:
            return None
        lowest = min(0, step * (count - 1))
        positions = [lane * step - lowest for lane in range(count)]
        width = 1 << max(positions).bit_length()
        owners = [positions.index(at) if at in positions else count for at in range(width)]
        start = self._builder.offset(place.address, lowest, place.dtype)
        return start, positions, owners, self._are_active(owners)

    def _goes_by_stack(self, place: Place) -> bool:
        """Whether to copy through the stack: without masked accesses, LLVM writes a branch for each lane."""
        target = self._builder.target
        has_masks = target.has_free_masks or (target.has("avx2") and item_bytes(place.dtype) >= 4)
        return (
            not has_masks
            and self._only is None
            and place.address.lanes == 1 < self.count
            and isinstance(self.active, Value)
        )

    def _copy_active(self, source: Place, destination: Place) -> None:
        builder = self._builder
        assert source.step is not None and destination.step is not None
        with builder.loop(0, self.active, nonempty=True) as lane:
            element = builder.get(source.address, lane * source.step, source.dtype)
            builder.put(destination.address, lane * destination.step, element)

    def _pieces(self, place: Place) -> list[range]:
        """A known number of consecutive lanes, as whole smaller vectors, if that takes only a few.

        A load cannot take its value from a masked store that is still in flight, and stalls instead.
        """
        active = self.active
        if (
            place.address.lanes > 1
            or place.step != 1
            or not isinstance(active, int)
            or active == self.count
            or self._only is not None
        ):
            return []
        widths = [1 << bit for bit in reversed(range(active.bit_length())) if active >> bit & 1]
        most = 2 if self._builder.target.has_free_masks else 3
        ends = [0, *accumulate(widths)]
        return [range(*pair) for pair in pairwise(ends)] if len(widths) <= most else []

    def _load_pieces(self, place: Place, pieces: list[range]) -> Value:
        builder = self._builder
        whole = builder.constant(0, place.dtype, self.count)
        for piece in pieces:
            part = builder.load(
                builder.offset(place.address, piece.start, place.dtype), place.dtype, len(piece)
            )
            whole = whole.with_lanes(piece.start, part)
        return whole

    def _one_by_one(self, place: Place) -> list[Value]:
        """The address of each lane, where scalar moves beat the processor's gather and masked store."""
        known = isinstance(self.active, int) and self._only is None and place.address.lanes == 1
        if not known or not place.step or self._builder.target.has_free_masks:
            return []
        assert isinstance(self.active, int)
        return [
            self._builder.offset(place.address, lane * place.step, place.dtype) for lane in range(self.active)
        ]

    def load(self, place: Place) -> Value:
        builder = self._builder
        if place.address.lanes == 1 and place.step == 0:
            return builder.load(place.address, place.dtype)
        if pieces := self._pieces(place):
            return self._load_pieces(place, pieces)
        if self._goes_by_stack(place):
            copy = on_stack(builder.constant(0, place.dtype, self.count))
            self._copy_active(place, copy)
            return builder.load(copy.address, place.dtype, self.count)
        if place.address.lanes == 1 and place.step == 1:
            return builder.load(place.address, place.dtype, self.count, self._mask())
        if (window := self._window(place)) is not None:
            start, positions, _, mask = window
            return builder.load(start, place.dtype, mask.lanes, mask).shuffle(positions)
        if addresses := self._one_by_one(place):
            whole = builder.constant(0, place.dtype, self.count)
            for lane, address in enumerate(addresses):
                whole = whole.with_lanes(lane, builder.load(address, place.dtype))
            return whole
        return builder.load(self._addresses(place), place.dtype, mask=self._mask())

    def store(self, place: Place, value: Value) -> None:
        builder, value = self._builder, value.splat(self.count)
        if pieces := self._pieces(place):
            for piece in pieces:
                part = value.shuffle(piece) if len(piece) > 1 else value.lane(piece.start)
                builder.store(builder.offset(place.address, piece.start, place.dtype), part)
        elif self._goes_by_stack(place):
            self._copy_active(on_stack(value), place)
        elif self.count == 1 or (place.address.lanes == 1 and place.step == 1):
            builder.store(place.address, value, self._mask())
        elif addresses := self._one_by_one(place):
            for lane, address in enumerate(addresses):
                builder.store(address, value.lane(lane))
        elif (window := self._window(place)) is not None:
            start, _, owners, mask = window
            builder.store(start, value.shuffle(owners), mask)
        else:
            builder.store(self._addresses(place), value, self._mask())

    def combine_in_turn(self, place: Place, value: Value, combine: Callable[[Value, Value], Value]) -> None:
        """Updates memory one lane after another, since two lanes may have the same address."""
        builder, count = self._builder, self.count
        if isinstance(self.active, int) and self.active <= _MOST_UNROLLED:
            addresses, values = self._addresses(place), value.splat(count)
            for number in range(self.active):
                address = addresses.lane(number)
                builder.store(address, combine(builder.load(address, place.dtype), values.lane(number)))
            return
        addresses, values = (
            builder.stack(item_bytes(d) * count, WIDEST_VECTOR) for d in ("ptr", place.dtype)
        )
        builder.store(addresses, self._addresses(place))
        builder.store(values, value.splat(count))
        with builder.loop(0, self.active, nonempty=True) as lane:
            address = builder.get(addresses, lane, "ptr")
            builder.store(
                address, combine(builder.load(address, place.dtype), builder.get(values, lane, place.dtype))
            )


def fold_lanes(value: Value, combine: Callable[[Value, Value], Value], lanes: int = 1) -> Value:
    while value.lanes > max(lanes, 2):
        half = value.lanes // 2
        value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
    return combine(value.lane(0), value.lane(1)) if value.lanes > lanes else value
