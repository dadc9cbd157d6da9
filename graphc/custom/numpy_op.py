"""`CustomOp`: a forward and a backward pass written in NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphc.custom.arrays import UserCode, as_tensor_types, take_shape
from graphc.custom.results import with_real_zeros
from graphc.custom.user_op import UserOp
from graphc.ir.constants import as_variable
from graphc.ir.dtypes import DIFFERENTIABLE, Array
from graphc.ir.fields import need
from graphc.ir.forms import OneOrMany
from graphc.ir.graph import Apply, TensorLike, Variable
from graphc.ir.op import ZERO, Derivative, undefined
from graphc.ir.origin import misuse
from graphc.ir.types import TensorType
from graphc.ops.checks import same_types
from graphc.ops.external import HANDLE, External, UserFunction, context_at, handle_to
from graphc.ops.shape import lengths


class Context:
    """What one run of `forward` leaves for `backward`. It takes any attribute."""

    saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *arrays: Any) -> None:
        self.saved_tensors = arrays


class CustomOp:
    """An op written in NumPy. Subclass it, define `forward` and `backward`, and call an instance on tensors.

    Both methods get arrays of their own, to keep or to overwrite. The op is taken to be a pure function:
    two equal uses may run once, and a use whose result is not needed does not run.
    """

    # Set it to False if `backward` is not meant to be the derivative, and `check_overrides` will pass it by.
    claims_true_gradient = True

    def forward(self, ctx: Any, /, *arrays: Any) -> Any:
        """The output, or a tuple of them. `ctx.save_for_backward(*arrays)` keeps arrays for `backward`."""
        raise NotImplementedError

    def backward(self, ctx: Any, /, *grads: Any) -> Any:
        """From a gradient for each output, one for each input, or None. It can read `ctx.saved_tensors`."""
        raise NotImplementedError

    def output_types(self, /, *input_types: Any) -> Sequence[TensorType] | TensorType:
        """The outputs' types. If this is not overridden, one output has the first input's shape too."""
        return input_types[:1]

    def __call__(self, *inputs: TensorLike) -> OneOrMany:
        """The op's output for these inputs, or a list if it has several."""
        if not _defines(self, "forward"):
            raise misuse(TypeError, f"{type(self).__name__} needs a method `forward(self, ctx, *arrays)`.")
        *outputs, _ = Forward(self).outputs_for(*map(as_variable, inputs))
        return outputs[0] if len(outputs) == 1 else outputs


def _defines(op: CustomOp, method: str) -> bool:
    return getattr(getattr(op, method), "__func__", None) is not getattr(CustomOp, method)


@dataclass(frozen=True, eq=False)
class _CustomCall(UserOp):
    user: CustomOp

    # Users' classes may define equality as they like, so these ops compare them by identity.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.user is self.user

    def __hash__(self) -> int:
        return id(self.user)

    def __str__(self) -> str:
        return type(self.user).__name__


class Forward(_CustomCall):
    """(*inputs) -> (*outputs, handle), where the handle finds this run's context."""

    @property
    def has_reverse_rule(self) -> bool:
        return _defines(self.user, "backward")

    @property
    def claims_true_gradient(self) -> bool:  # type: ignore[override]
        return self.user.claims_true_gradient

    @property
    def has_linear_derivatives(self) -> bool:  # type: ignore[override]
        return not self.has_reverse_rule

    def check_operands(self, *inputs: Variable) -> None:
        return

    def static_types(self, inputs: Sequence[Variable]) -> Sequence[TensorType]:
        declared = self.user.output_types(*(x.type for x in inputs))
        if not (types := as_tensor_types(declared, f"What {self}.output_types returns")):
            raise misuse(TypeError, f"{self} has no output: give it an input, or define `output_types`.")
        return [*types, HANDLE]

    def connects(self, node: Apply, input: int, output: int) -> bool:
        return output < len(node.outputs) - 1

    def expand(self, node: Apply) -> Sequence[Variable]:
        user, author, count = self.user, UserCode(f"{self}.forward", node.origin), len(node.inputs)
        types = tuple(y.type for y in node.outputs[:-1])
        like_first = not _defines(user, "output_types")
        remedy = (
            "Convert it, or declare what forward returns with a method `output_types(self, *input_types)`."
        )

        def run(keeps: bool, *arrays: Array) -> list[Array]:
            context = Context()
            shape = arrays[0].shape if like_first else None
            results = author.listed(author.call(user.forward, context, *arrays[:count]), len(types), "output")
            outputs = [
                author.output(results[i], i, kind, shape, True, remedy) for i, kind in enumerate(types)
            ]
            return [*outputs, handle_to(context) if keeps else np.array(-1, np.int64)]

        sized = (like_first,) * len(types) + (True,)
        external = External(
            self, str(self), (*types, HANDLE), sized, count, UserFunction(node, partial(run, False))
        )
        if self.has_reverse_rule:
            external = replace(
                external,
                key=(self, "context"),
                run=UserFunction(node, partial(run, True)),
                forgetful=external,
            )
        return external.apply(node.inputs, lengths(node.inputs[0]) if like_first else ())

    def pull_back(self, node: Apply, gradients: Sequence[Derivative]) -> Sequence[Derivative]:
        if not self.has_reverse_rule:
            reason = (
                f"{self} has no `backward` method. Define `backward(self, ctx, *grads)`, or wrap the op's "
                "result in `disconnected_grad` if no gradient should pass through it"
            )
            return [undefined(reason, node.origin)] * len(node.inputs)
        *outputs, handle = node.outputs
        operands = [handle, *with_real_zeros(gradients[:-1], outputs), *node.inputs]
        results = iter(Backward(self.user, len(outputs)).outputs_for(*operands))
        return [next(results) if x.dtype in DIFFERENTIABLE else ZERO for x in node.inputs]

    def push_forward(self, node: Apply, tangents: Sequence[Derivative]) -> Sequence[Derivative]:
        reason = f"{self} has no forward derivative. Wrap it in an OpFromGraph with `rop_overrides`"
        return [undefined(reason, node.origin)] * len(node.outputs)


@dataclass(frozen=True, eq=False)
class Backward(_CustomCall):
    """(handle, *gradients, *the forward's inputs) -> a gradient for each float input.

    The forward's inputs are not passed at run time. They are here for their shapes, and because they
    influence the result through the context, so that a second derivative is refused and not taken as zero.
    """

    gradient_count: int
    is_reported_by_checker = False

    def check_operands(self, *inputs: Variable) -> None:
        same_types(inputs[:1], [HANDLE], "a handle")
        need(len(inputs) > self.gradient_count, f"{self.gradient_count} gradients")

    def static_types(self, inputs: Sequence[Variable]) -> Sequence[TensorType]:
        return [x.type for x in inputs[1 + self.gradient_count :] if x.dtype in DIFFERENTIABLE]

    def expand(self, node: Apply) -> Sequence[Variable]:
        user, author, count = self.user, UserCode(f"{self}.backward", node.origin), self.gradient_count
        inputs = node.inputs[1 + count :]
        floats = {i: x.type for i, x in enumerate(inputs) if x.dtype in DIFFERENTIABLE}

        def run(handle: Array, *arrays: Array) -> list[Array]:
            returned = author.call(user.backward, context_at(handle), *arrays[:count])
            results, known = author.listed(returned, len(inputs), "input"), iter(arrays[count:])
            return [
                author.gradient(results[i], i, kind, take_shape(known, kind)) for i, kind in floats.items()
            ]

        external = External(
            self,
            f"{self}.backward",
            tuple(floats.values()),
            (True,) * len(floats),
            1 + count,
            UserFunction(node, run),
        )
        return external.apply(node.inputs[: 1 + count], [n for i in floats for n in lengths(inputs[i])])

    def _no_derivative(self, node: Apply) -> Variable:
        reason = (
            f"{self}.backward is NumPy code, which cannot be differentiated again. For a second derivative, "
            "write the backward pass in tensor operations, with `graphc.custom_gradient`"
        )
        return undefined(reason, node.origin)

    def pull_back(self, node: Apply, gradients: Sequence[Derivative]) -> Sequence[Derivative]:
        return [self._no_derivative(node)] * len(node.inputs)

    def push_forward(self, node: Apply, tangents: Sequence[Derivative]) -> Sequence[Derivative]:
        return [self._no_derivative(node)] * len(node.outputs)
