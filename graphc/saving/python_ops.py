"""The records of users' Python code. A file holds only a name for it, and a pickle holds the object."""

from collections.abc import Iterable
from typing import Any

from graphc.custom.numba_elementwise import Application, ElementwiseFunction
from graphc.custom.numpy_op import Backward, CustomOp, Forward
from graphc.custom.theano_op import Op
from graphc.ir.fields import COUNT, Field, need, reference
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.traversal import toposort
from graphc.ops.external import External, UserFunction, UserScalar
from graphc.saving.bodies import MODEL
from graphc.saving.kinds import kind

PYTHON_CLASSES = (Op, CustomOp, ElementwiseFunction, type)


def python_ops(things: Iterable[Any]) -> list[Any]:
    return [thing for thing in things if isinstance(thing, PYTHON_CLASSES)]


def _model(op: External) -> Apply:
    """The node that `op` is the expansion of, on placeholders. An op may look at its constant inputs."""
    assert isinstance(op.run, UserFunction)
    node = op.run.node
    return node.with_inputs([x if isinstance(x, Constant) else Variable(x.type, x.name) for x in node.inputs])


def _external(model: Any) -> External:
    need(isinstance(model.op, Op | Forward | Backward), "a Python op")
    ops = [node.op for node in toposort(model.op.expand(model))]
    found = [
        op
        for op in ops
        if isinstance(op, External) and isinstance(op.run, UserFunction) and op.run.node is model
    ]
    need(found, "an op that runs Python code")
    return found[0]


_CUSTOM_OP = reference("a CustomOp", CustomOp)

kind(
    "python",
    PYTHON_CLASSES,
    {"op": Field(lambda op, refer: op, lambda stored, source: source.python_op(stored))},
    lambda op: [op],
    lambda op: op,
)
kind("custom_forward", [Forward], {"op": _CUSTOM_OP}, lambda op: [op.user], Forward)
kind(
    "custom_backward",
    [Backward],
    {"op": _CUSTOM_OP, "gradient_count": COUNT},
    lambda op: [op.user, op.gradient_count],
    Backward,
)
# A function holds the compiled scalar, which is made again when the function is.
kind(
    "elementwise",
    [Application, UserScalar],
    {"function": reference("an elementwise function", ElementwiseFunction)},
    lambda op: [op.function],
    Application,
)
kind("python_call", [External], {"model": MODEL}, lambda op: [_model(op)], _external)
