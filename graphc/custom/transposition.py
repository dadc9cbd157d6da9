"""Forward mode for an op that has only a backward function: the transpose of that function."""

from collections.abc import Sequence

from graphc.custom.results import gradient_for
from graphc.custom.subgraph import Overridden, Subgraph, Template, derivative_placeholder
from graphc.ir.dtypes import DIFFERENTIABLE
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import ZERO, Derivative
from graphc.ir.traversal import rebuild
from graphc.ops.shape import filled_like
from graphc.passes.autodiff.common import add_derivatives, is_undefined
from graphc.passes.autodiff.transpose import transposed

# No function has a name that starts so. That is how a file tells a hook from a `custom_gradient`.
HOOK = "grad_hook("


class CustomGradient(Subgraph):
    """An op whose backward function defines both derivatives. A hook affects only reverse mode."""

    @property
    def modes_agree(self) -> bool:  # type: ignore[override]
        return not self.name.startswith(HOOK)

    def push_forward(self, node: Apply, tangents: Sequence[Derivative]) -> Sequence[Derivative]:
        if not self.modes_agree:
            return super().push_forward(node, tangents)
        replaced = {i: t for i, t in enumerate(tangents) if t is not None and self.overrides_gradient(i)}
        others = [None if i in replaced else t for i, t in enumerate(tangents)]
        terms = [[t] for t in super().push_forward(node, others)]
        tensors = {i: t for i, t in replaced.items() if isinstance(t, Variable)}
        found: Overridden = dict.fromkeys(range(len(terms)), ZERO) if len(tensors) < len(replaced) else {}
        if tensors:
            models = [*self.body.outputs, *(derivative_placeholder(self.body.inputs[i]) for i in tensors)]
            template = self._template(
                ("transpose", *tensors), models, lambda given: self._transpose(list(tensors), given)
            )
            found = template([*node.inputs, *node.outputs, *tensors.values()])
        return [add_derivatives([*own, found.get(j)]) for j, own in enumerate(terms)]

    def _transpose(self, positions: Sequence[int], given: Sequence[Variable]) -> Overridden:
        """`given` has placeholders for the outputs, then for the tangents of the inputs at `positions`."""
        inputs, count = self.body.inputs, len(self.body.outputs)
        outputs, tangents = given[:count], given[count:]
        arriving = {j: y.type() for j, y in enumerate(outputs) if y.dtype in DIFFERENTIABLE}
        zeros = [filled_like(y, 0, derivative_placeholder(y).dtype) for y in outputs]
        results = self._override("gradient")(
            [*inputs, *outputs, *(arriving.get(j, zero) for j, zero in enumerate(zeros))]
        )
        author = f"The gradient override of {self.name!r}"
        gradients = [gradient_for(inputs[i], results[i], author, self._describe_input(i)) for i in positions]
        if missing := next(filter(is_undefined, gradients), None):
            return dict.fromkeys(arriving, missing)
        problem = (
            f"forward mode transposes the backward function of {self.name!r}, which must be linear in the "
            "gradient that it gets, but {}. For a forward rule of its own, use an OpFromGraph with "
            "`rop_overrides`"
        )
        seeds = [(g, t) for g, t in zip(gradients, tangents, strict=True) if isinstance(g, Variable)]
        found = dict(zip(arriving, transposed(seeds, list(arriving.values()), problem), strict=True))
        if any(g is not None for g in gradients):
            found = {j: ZERO if t is None else t for j, t in found.items()}
        tensors = {j: t for j, t in found.items() if isinstance(t, Variable)}
        shaped = rebuild(list(tensors.values()), {g: zeros[j] for j, g in arriving.items()})
        return found | dict(zip(tensors, shaped, strict=True))


class Expanded(CustomGradient):
    """A custom gradient whose overrides are already graphs, because it was loaded from its stored form."""

    _replaced: Sequence[bool] = ()

    def restore_gradient(self, template: Template, replaced: Sequence[bool]) -> None:
        self._templates["gradient"], self._replaced = template, replaced

    def restore_tangent(self, template: Template) -> None:
        self._templates["tangent"] = template

    def overrides_gradient(self, position: int) -> bool:
        return bool(self._replaced) and self._replaced[position]

    @property
    def has_forward_rule(self) -> bool:
        return "tangent" in self._templates
