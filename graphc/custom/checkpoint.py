"""`checkpoint`: trading memory for time in the backward pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from graphc.custom.subgraph import Subgraph
from graphc.custom.tracing import Trace, as_outputs
from graphc.ir.forms import OneOrMany, in_form_of
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Derivative
from graphc.ops.control import Barrier
from graphc.ops.promotion import as_weak_as
from graphc.passes.updates.assignments import assignments

_Parameters = ParamSpec("_Parameters")


class Checkpoint(Subgraph):
    def is_transparent(self, node: Apply) -> bool:
        return False

    def pull_back(self, node: Apply, gradients: Sequence[Derivative]) -> Sequence[Derivative]:
        """The usual gradient, with barriers on the inputs so that CSE cannot undo the recomputation."""
        arriving = [g for g in gradients if isinstance(g, Variable)]
        # Shared variables are hidden too, so that an `assign` in the body is not made a second time.
        hidden = [Barrier().apply(x, *arriving) for x in node.inputs]
        copy = node.with_inputs(hidden)
        results = super().pull_back(copy, gradients)
        # A variable that only the gradient assigns to gets no barrier, or its assignment would be lost.
        tensors, operands = [g for g in results if isinstance(g, Variable)], {*hidden, *arriving}
        if targets := assignments(tensors, operands).keys() - assignments(copy.outputs, operands):
            inputs = [x if cover in targets else cover for x, cover in zip(node.inputs, hidden, strict=True)]
            return super().pull_back(node.with_inputs(inputs), gradients)
        return results


def checkpoint(function: Callable[_Parameters, Any]) -> Callable[_Parameters, OneOrMany]:
    """`function`, with its intermediates computed again for the gradient instead of being kept.

    It takes tensors, and anything else, and returns a tensor or a nested structure of them.
    """

    @functools.wraps(function)
    def apply(*args: Any, **kwargs: Any) -> Any:
        # A stand-in for a shared variable would lack its default update, which a loop inside has to see.
        trace = Trace(function, args, kwargs, keeps_shared=True)
        outputs = as_outputs(trace.name, trace.result)
        body, captured = trace.closed(outputs)
        results = Checkpoint(body, trace.name).outputs_for(*trace.operands, *captured)
        return in_form_of(trace.result, [*as_weak_as(outputs, results)])

    return apply
