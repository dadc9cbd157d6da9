"""Convolutions of signals. Whether one is full or valid may be known only at run time."""

import math
from functools import reduce

from pytensor.tensor.signal.conv import Convolve1d, Convolve2d

import graphc.tensor as T
from graphc.ir.graph import Variable
from graphc.ops.control import Require
from graphc.ops.elementwise import cast
from graphc.ops.shape import dimshuffle, insert_axes, lengths
from graphc.pytensor.table import rule
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node

# Up to this length of a kernel, all the products are stored, which spares the gathering.
_SHORT_KERNEL = 32
_EMPTY = "A convolution needs operands that are not empty."
_CROSSED = "For a valid convolution, one operand must be at least as large as the other along every axis."


def _full(x: Variable, kernel: Variable) -> Variable:
    """Each tap gives a row of products. Read as rows that are one shorter, each lags one more."""
    length, width = lengths(x)[-1], lengths(kernel)[-1]
    rows = kernel[..., :, None] * x[..., None, :]
    stack, count = lengths(rows)[:-2], length + width - 1
    padded = T.concatenate([rows, T.zeros((*stack, width, width), rows.dtype)], -1)
    flat = padded.reshape((*stack, width * (count + 1)))
    return flat[..., : width * count].reshape((*stack, width, count)).sum(-2)


@rule(Convolve1d, Convolve2d, stacks=True)
def _convolve(t: Translator, node: Node, x: Variable, kernel: Variable, is_full: Variable) -> Variable | None:
    """A sum over terms whose axes are those of the stack, of the result and of the kernel."""
    if not all(is_full.broadcastable):
        return None
    rank, is_full = node.op.ndim, cast(is_full.reshape(()), "bool")
    pairs = list(zip(lengths(x)[-rank:], lengths(kernel)[-rank:], strict=True))
    x = Require(ValueError, _EMPTY).apply(x, reduce(T.and_, [T.minimum(*pair) > 0 for pair in pairs]))
    if rank == 1 and (node.inputs[1].type.shape[-1] or math.inf) <= _SHORT_KERNEL:
        full, skipped = _full(x, kernel), cast(~is_full, "int64") * (T.minimum(*pairs[0]) - 1)
        return full[..., skipped : lengths(full)[-1] - skipped]
    if rank == 2:
        agree = (pairs[0][0] - pairs[0][1]) * (pairs[1][0] - pairs[1][1]) >= 0
        x = Require(ValueError, _CROSSED).apply(x, is_full | agree)
    indices, inside = [], []
    for axis, (length, width) in enumerate(pairs):
        skipped = cast(~is_full, "int64") * (T.minimum(length, width) - 1)
        places = T.arange(length + width - 1 - 2 * skipped)[:, None] + skipped - T.arange(width)
        places = dimshuffle(places, [k // rank if k % rank == axis else "x" for k in range(2 * rank)])
        indices.append(T.clip(places, 0, length - 1))
        inside.append((places >= 0) & (places < length))
    terms = x[..., *indices] * insert_axes(kernel, range(kernel.ndim - rank, kernel.ndim))
    return T.switch(reduce(T.and_, inside), terms, 0).sum(tuple(range(-rank, 0)))
