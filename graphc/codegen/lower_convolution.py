"""Lowers convolution."""

from __future__ import annotations

from functools import partial

from graphc.codegen.kernel import Expr
from graphc.codegen.layouts import Laid, add_in_order, padded, padded_shape
from graphc.codegen.lower import lowered
from graphc.codegen.stages import Reader, Stages
from graphc.ir import sizes
from graphc.ir.graph import Variable
from graphc.ir.sizes import Shape
from graphc.ops.convolution import Convolution, Role
from graphc.passes.program import shape_of, size_of


@lowered.register
def _convolution(op: Convolution, stages: Stages, y: Variable, *inputs: Variable) -> Reader:
    groups, before, after, _ = op.split(list(map(size_of, inputs[2:])))
    tensors = dict(zip(op.given, inputs, strict=False)) | {op.wanted: y}
    shapes = {role: shape_of(x) for role, x in tensors.items()}
    readers: dict[Role, Reader] = {role: partial(stages.read, tensors[role]) for role in op.given}
    whole = padded_shape(shapes["images"], before, after)
    if op.wanted != "images" and whole != shapes["images"]:
        readers["images"] = padded(stages, readers["images"], shapes["images"], before, after).at
    shapes["images"] = whole
    result = Laid.full(stages, y.dtype, shapes[op.wanted], tuple(range(y.ndim)), 0)
    (examples, all_outputs, *positions), (_, channels, *taps) = shapes["maps"], shapes["filters"]
    outputs, rank = sizes.floor_divide(all_outputs, groups), len(taps)

    def at(role: Role, index: Shape) -> Shape:
        n, g, k, c, *rest = index
        tap, position = rest[:rank], rest[rank:]
        if role == "images":
            axes = zip(position, op.strides, tap, op.dilations, strict=True)
            return (n, g * channels + c, *(p * s + t * d for p, s, t, d in axes))
        if role == "maps":
            return (n, g * outputs + k, *position)
        return (g * outputs + k, c, *(m - 1 - t if op.flips else t for t, m in zip(tap, taps, strict=True)))

    shape = (examples, groups, outputs, channels, *taps, *positions)
    add_in_order(
        stages,
        shape,
        range(len(shape)),
        lambda index: result.at(at(op.wanted, index)),
        lambda index: Expr("mul", y.dtype, [readers[role](at(role, index)) for role in op.given]),
        "add",
    )
    return result.inside(before) if op.wanted == "images" else result.at
