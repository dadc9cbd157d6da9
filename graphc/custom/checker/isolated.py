"""One use of an op, cut out of its graph: its forward pass and its gradient as functions of arrays."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphc.custom.checker.evaluate import ArrayFunction
from graphc.custom.subgraph import derivative_placeholder
from graphc.custom.user_op import UserOp
from graphc.ir.dtypes import DIFFERENTIABLE, Array
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import Derivative
from graphc.ir.origin import inheriting
from graphc.ops.external import with_contexts
from graphc.passes.autodiff.common import is_undefined
from graphc.passes.autodiff.reverse import backpropagate


class IsolatedOp:
    def __init__(self, op: UserOp, node: Apply, given: Mapping[Variable, Array]) -> None:
        # An op's methods may look at the value of a constant axis or flag.
        inputs = [
            x if isinstance(x, Constant) and x.dtype not in DIFFERENTIABLE else x.type() for x in node.inputs
        ]
        node = node.with_inputs(inputs)
        arriving = {y: derivative_placeholder(y) for y in node.outputs if y.dtype in DIFFERENTIABLE}
        positions = [i for i, x in enumerate(inputs) if x.dtype in DIFFERENTIABLE and arriving]
        if positions:
            # The other inputs get the body's own gradient, whose faults belong to the ops in the body.
            with inheriting(node.origin):
                replaced = op.overridden_inputs(node, [arriving.get(y) for y in node.outputs])
            positions = [i for i in positions if i in replaced]
        found = backpropagate(list(arriving.items()), [inputs[i] for i in positions])
        self.derivatives: dict[int, Derivative] = dict(zip(positions, found, strict=True))
        self._tensors = {
            i: g for i, g in self.derivatives.items() if isinstance(g, Variable) and not is_undefined(g)
        }
        backward = ArrayFunction([*inputs, *arriving.values()], list(self._tensors.values()), given)
        self.forward = with_contexts(ArrayFunction(inputs, list(arriving), given))
        self._backward = with_contexts(backward)

    def gradient(self, position: int, inputs: Sequence[Array], arriving: Sequence[Array]) -> Array:
        if position not in self._tensors:
            return np.zeros_like(inputs[position])
        gradients: list[Array] = self._backward(*inputs, *arriving)
        return gradients[list(self._tensors).index(position)]
