"""What varies from one step of a loop to the next."""

from graphc.ir.graph import Variable
from graphc.ops.external import External
from graphc.ops.loop import Loop
from graphc.ops.shape import Length


def ragged_values(loop: Loop) -> set[Variable]:
    """The values whose shape may differ between steps, so that their history cannot be an array."""
    varying = {*(carry.current for carry in loop.carries), *loop.items}
    ragged: set[Variable] = set()
    for node in loop.body.nodes:
        op = node.op
        if not (ragged if isinstance(op, Length) else varying).isdisjoint(node.inputs):
            varying.update(node.outputs)
            spelled = node.inputs[op.first_size_input :] if op.first_size_input is not None else ()
            found_out = (isinstance(op, External) and not all(op.sized)) or (
                isinstance(op, Loop) and op.stop is not None
            )
            if found_out or not varying.isdisjoint(spelled) or not ragged.isdisjoint(node.inputs):
                ragged.update(y for y in node.outputs if not all(y.broadcastable))
    return ragged
