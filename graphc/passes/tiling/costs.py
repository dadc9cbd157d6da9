"""Rough costs in a chain. The unit is the time to move a byte between a core and the far caches."""

from graphc.ir.graph import Apply
from graphc.ops.primitive import shape_of
from graphc.passes.tiling.dataflow import Dataflow, is_product

# For each byte of an operand or a result.
READING, WRITING = 1.0, 2.0
_CHEAP, _COSTLY, _MULTIPLY_ADD = 0.05, 0.8, 0.05
# Beyond this size memory is itself worth saving, and ever more so.
_PRECIOUS_BYTES = 24 << 20


def storing_cost(size: int) -> float:
    """Of writing this many bytes, and reading them later."""
    return (WRITING + READING) * size * max(size / _PRECIOUS_BYTES, 1)


def work_of(flow: Dataflow, node: Apply) -> float:
    size = flow.bytes(node.outputs[0])
    if is_product(node):
        return _MULTIPLY_ADD * size * flow.estimates.length(shape_of(node.inputs[0])[-1])
    if node.op.is_elementwise:
        return size * (_COSTLY if node.op.is_costly else _CHEAP)
    return 0 if node.op.is_view else _CHEAP * max(size, flow.bytes(node.inputs[0]))
