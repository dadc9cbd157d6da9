"""Locally connected layers: convolutions with different filters at every position.

Such a layer takes each patch of the images, by convolving with filters that hold a single 1, and then
multiplies it by that position's matrix. Its adjoints undo those two steps.
"""

from collections.abc import Sequence
from dataclasses import replace

from graphc.ir.graph import Variable
from graphc.ops.convolution import Convolution, Role
from graphc.ops.matmul import Matmul, swap_last_axes
from graphc.ops.shape import Broadcast, CheckLengths, Reshape, dimshuffle, integer, lengths
from graphc.tensor.diagonals import eye
from graphc.tensor.shapes import product_of


def convolve_unshared(
    op: Convolution, tensors: dict[Role, Variable], settings: Sequence[Variable], *shape: Variable
) -> Variable:
    (groups, *padding), rank = settings, len(op.strides)
    space, dtype = range(3, 3 + rank), next(iter(tensors.values())).dtype
    if op.wanted == "filters":
        taps, channels = shape, lengths(tensors["images"])[1] // groups
    else:
        channels, *taps = lengths(tensors["filters"])[rank + 1 :]  # type: ignore[assignment]
    every, count = groups * channels, product_of(taps)
    picks = Reshape().apply(
        Broadcast().apply(eye(count, dtype=dtype), every, count, count), every * count, integer(1), *taps
    )
    if op.wanted != "images":
        tensors = tensors | {
            "images": replace(op, wanted="maps").apply(tensors["images"], picks, every, *padding)
        }
    examples, _, *positions = lengths(tensors.get("images", tensors.get("maps")))  # type: ignore[arg-type]

    # As stacks of matrices, with the axes (group, *position) in front.
    def by_position(x: Variable) -> Variable:
        x = CheckLengths((0, *range(2, 2 + rank)), purpose="the images").apply(x, examples, *positions)
        return dimshuffle(
            Reshape().apply(x, examples, groups, lengths(x)[1] // groups, *positions), [1, *space, 0, 2]
        )

    def by_example(x: Variable) -> Variable:
        moved = dimshuffle(x, [rank + 1, 0, rank + 2, *range(1, rank + 1)])
        return Reshape().apply(moved, examples, groups * lengths(x)[-1], *positions)

    if op.wanted == "filters":
        product = Matmul().apply(swap_last_axes(by_position(tensors["maps"])), by_position(tensors["images"]))
        moved = dimshuffle(product, [0, rank + 1, *range(1, rank + 1), rank + 2])
        return Reshape().apply(moved, lengths(tensors["maps"])[1], *positions, channels, *taps)
    check = CheckLengths(tuple(range(1, rank + 1)), purpose="the positions of the result")
    filters = check.apply(tensors["filters"], *positions)
    grouped = Reshape().apply(filters, groups, lengths(filters)[0] // groups, *positions, channels * count)
    matrices = dimshuffle(grouped, [0, *range(2, rank + 2), 1, rank + 2])
    if op.wanted == "maps":
        return by_example(Matmul().apply(by_position(tensors["images"]), swap_last_axes(matrices)))
    return op.apply(
        picks, by_example(Matmul().apply(by_position(tensors["maps"]), matrices)), every, *padding, *shape
    )
