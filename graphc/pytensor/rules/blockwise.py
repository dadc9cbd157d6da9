"""`Blockwise`: an op applied over the leading axes of its operands, which broadcast together."""

from collections.abc import Sequence
from functools import partial

from pytensor.tensor.blockwise import Blockwise

from graphc.control.vectorize import vectorize
from graphc.ir.graph import Variable
from graphc.ops.shape import insert_axes
from graphc.pytensor.rules.elementwise import checked_alike
from graphc.pytensor.table import rule, rule_for
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node


@rule(Blockwise)
def _blockwise(t: Translator, node: Node, *xs: Variable) -> Variable | Sequence[Variable] | None:
    if (core_rule := rule_for(node.op.core_op)) is None:
        return None
    core, rank = node.op._create_dummy_core_node(node.inputs), node.op.batch_ndim(node)
    operands = checked_alike(node, xs, rank)
    if core_rule.takes_stacks:
        return core_rule.translate(t, core, *operands)

    def over(axis: int, *members: Variable) -> Sequence[Variable]:
        if axis == rank:
            return t.scope(core.inputs, members)(core.outputs)
        axes = [None if v.type.shape[axis] == 1 else 0 for v in node.inputs]
        members = tuple(x[0] if along is None else x for x, along in zip(members, axes, strict=True))
        if 0 in axes:
            return list(vectorize(partial(over, axis + 1), axes)(*members))
        return [insert_axes(y, [0]) for y in over(axis + 1, *members)]

    return over(0, *operands)
