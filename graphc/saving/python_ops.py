"""The records of users' Python code. A file holds only a name for it, and a pickle holds the object."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from graphc.custom.arrays import Run, as_tensor_types
from graphc.custom.numba_elementwise import Application, ElementwiseFunction
from graphc.custom.numpy_op import Backward, CustomOp, Forward
from graphc.custom.theano_op import NumbaOp, Op
from graphc.ir.dtypes import DIFFERENTIABLE
from graphc.ir.fields import COUNT, Field, need, reference
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.traversal import toposort
from graphc.ops.checks import need_sizes, same_types
from graphc.ops.external import HANDLE, External, UserScalar
from graphc.saving.bodies import MODEL
from graphc.saving.kinds import kind

PYTHON_CLASSES = (Op, CustomOp, ElementwiseFunction)


def python_ops(things: Iterable[Any]) -> list[Any]:
    return [thing for thing in things if isinstance(thing, PYTHON_CLASSES)]


def _theano_rule(op: Op, inputs: Sequence[Variable]) -> Sequence[Any] | None:
    """What `perform` returns is checked against the node's types at every call, so most ops may have any."""
    if type(op).make_node is Op.make_node and op.itypes is not None and op.otypes is not None:
        same_types(inputs, as_tensor_types(op.itypes, "itypes"), "operands")
        return as_tensor_types(op.otypes, "otypes")
    if type(op).expand not in (Op.expand, NumbaOp.expand):
        return op.make_node(*inputs).outputs
    return None


def _forward_rule(op: Forward, inputs: Sequence[Variable]) -> Sequence[Any]:
    return [*as_tensor_types(op.user.output_types(*(x.type for x in inputs)), "output_types"), HANDLE]


def _backward_rule(op: Backward, inputs: Sequence[Variable]) -> Sequence[Any]:
    same_types(inputs[:1], [HANDLE], "a handle")
    need(len(inputs) > op.gradient_count, f"{op.gradient_count} gradients")
    return [x for x in inputs[1 + op.gradient_count :] if x.dtype in DIFFERENTIABLE]


def _model(op: External) -> Apply:
    """The node that `op` is the expansion of, on placeholders. An op may look at its constant inputs."""
    assert isinstance(op.run, Run)
    node = op.run.node
    return node.with_inputs([x if isinstance(x, Constant) else Variable(x.type, x.name) for x in node.inputs])


def _external(model: Any) -> External:
    need(isinstance(model.op, Op | Forward | Backward), "a Python op")
    ops = [node.op for node in toposort(model.op.expand(model))]
    found = [
        op for op in ops if isinstance(op, External) and isinstance(op.run, Run) and op.run.node is model
    ]
    need(found, "an op that runs Python code")
    return found[0]


def _external_rule(op: External, inputs: Sequence[Variable]) -> Sequence[Any]:
    assert isinstance(op.run, Run)
    count = op.first_size_input
    same_types(inputs[:count], op.run.node.inputs[:count], "operands")
    need_sizes(
        inputs[count:], sum(kind.ndim for kind, sized in zip(op.types, op.sized, strict=True) if sized)
    )
    return op.types


_CUSTOM_OP = reference("a CustomOp", CustomOp)

kind(
    "python",
    PYTHON_CLASSES,
    {"op": Field(lambda op, refer: op, lambda stored, source: source.python_op(stored))},
    lambda op: [op],
    lambda op: op,
    rule=_theano_rule,
)
kind("custom_forward", [Forward], {"op": _CUSTOM_OP}, lambda op: [op.user], Forward, rule=_forward_rule)
kind(
    "custom_backward",
    [Backward],
    {"op": _CUSTOM_OP, "gradient_count": COUNT},
    lambda op: [op.user, op.gradient_count],
    Backward,
    rule=_backward_rule,
)
# A function holds the compiled scalar, which is made again when the function is.
kind(
    "elementwise",
    [Application, UserScalar],
    {"function": reference("an elementwise function", ElementwiseFunction)},
    lambda op: [op.function],
    Application,
    rule=lambda op, inputs: [op.static_type(inputs)],
)
kind("python_call", [External], {"model": MODEL}, lambda op: [_model(op)], _external, rule=_external_rule)
