"""Locally connected layers: convolutions with different filters at every position.

Such a layer takes the patches of the images, by convolving each channel with filters that hold a single 1,
and multiplies each patch by its position's matrix. Its adjoints undo those two steps.
"""

from collections.abc import Sequence
from dataclasses import replace

from graphc.ir.graph import Variable
from graphc.ops.convolution import Convolution, Role
from graphc.ops.matmul import Matmul, swap_last_axes
from graphc.ops.shape import Broadcast, CheckLengths, Reshape, dimshuffle, integer, lengths
from graphc.tensor.diagonals import eye
from graphc.tensor.shapes import product_of


class _Stacks:
    """Rearranges tensors as stacks of matrices, with the axes (group, *position) in front, and back."""

    def __init__(self, groups: Variable, model: Variable) -> None:
        self._groups, (self._examples, _, *self._positions) = groups, lengths(model)
        self._rank = len(self._positions)
        self._space = range(1, self._rank + 1)

    def _share(self, x: Variable, axis: int) -> Variable:
        return lengths(x)[axis] // self._groups

    def of_maps(self, x: Variable) -> Variable:
        axes = (0, *(axis + 1 for axis in self._space))
        x = CheckLengths(axes, purpose="the images").apply(x, self._examples, *self._positions)
        split = Reshape().apply(x, self._examples, self._groups, self._share(x, 1), *self._positions)
        return dimshuffle(split, [1, *(axis + 2 for axis in self._space), 0, 2])

    def as_maps(self, stack: Variable) -> Variable:
        moved = dimshuffle(stack, [self._rank + 1, 0, self._rank + 2, *self._space])
        return Reshape().apply(moved, self._examples, self._groups * lengths(stack)[-1], *self._positions)

    def of_filters(self, w: Variable) -> Variable:
        w = CheckLengths(tuple(self._space), purpose="the positions of the result").apply(w, *self._positions)
        patch = product_of(lengths(w)[self._rank + 1 :])
        split = Reshape().apply(w, self._groups, self._share(w, 0), *self._positions, patch)
        return dimshuffle(split, [0, *(axis + 1 for axis in self._space), 1, self._rank + 2])

    def as_filters(self, stack: Variable, *patch: Variable) -> Variable:
        moved = dimshuffle(stack, [0, self._rank + 1, *self._space, self._rank + 2])
        return Reshape().apply(moved, self._groups * lengths(stack)[-2], *self._positions, *patch)


def _picking_filters(channels: Variable, taps: Sequence[Variable], dtype: str) -> Variable:
    count = product_of(taps)
    ones = Broadcast().apply(eye(count, dtype=dtype), channels, count, count)
    return Reshape().apply(ones, channels * count, integer(1), *taps)


def convolve_unshared(
    op: Convolution, tensors: dict[Role, Variable], settings: Sequence[Variable], *shape: Variable
) -> Variable:
    (groups, *padding), (a, b) = settings, (tensors[role] for role in op.given)
    if op.wanted == "filters":
        patch = [lengths(a)[1] // groups, *shape]
    else:
        patch = list(lengths(tensors["filters"])[len(op.strides) + 1 :])
    channels = groups * patch[0]
    picks = _picking_filters(channels, patch[1:], a.dtype)
    if op.wanted == "images":
        stacks = _Stacks(groups, b)
        patches = stacks.as_maps(Matmul().apply(stacks.of_maps(b), stacks.of_filters(a)))
        return op.apply(picks, patches, channels, *padding, *shape)
    patches = replace(op, wanted="maps").apply(a, picks, channels, *padding)
    stacks = _Stacks(groups, patches)
    if op.wanted == "maps":
        return stacks.as_maps(Matmul().apply(stacks.of_maps(patches), swap_last_axes(stacks.of_filters(b))))
    return stacks.as_filters(
        Matmul().apply(swap_last_axes(stacks.of_maps(b)), stacks.of_maps(patches)), *patch
    )
