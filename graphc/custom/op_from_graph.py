"""`OpFromGraph`, with Theano's ways of spelling an override."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.custom.results import as_derivative, as_derivatives, call_rule, is_pattern
from graphc.custom.subgraph import Overridden, Subgraph, Template
from graphc.errors import MissingInputError
from graphc.ir.constants import as_variable
from graphc.ir.forms import OneOrMany
from graphc.ir.graph import Apply, Constant, TensorLike, Variable
from graphc.ir.origin import inheriting, misuse
from graphc.ir.traversal import Graph, leaves, rebuild
from graphc.ir.types import DisconnectedType, NullType
from graphc.runtime.shared import SharedVariable
from graphc.runtime.substitute import standing_for

# Theano hands these to the function that it compiles for the op. graphc compiles none.
_FUNCTION_OPTIONS = {
    "mode",
    "on_unused_input",
    "allow_input_downcast",
    "accept_inplace",
    "rebuild_strict",
    "profile",
}


def _is_default(override: Any) -> bool:
    return override is None or (isinstance(override, str) and override == "default")


def _is_marker(override: Any) -> bool:
    return isinstance(
        override.type if isinstance(override, Variable) else override, DisconnectedType | NullType
    )


class OpFromGraph(Subgraph):
    """An op that computes `outputs` from `inputs`, with derivatives that can be replaced.

    Shared variables in the graph become extra inputs, after the declared ones. An override is:

    - "default", for the graph's own derivative;
    - a function that returns a list with a gradient for each input. `lop_overrides` gets the lists
      `(inputs, outputs, output_gradients)`, and `grad_overrides` gets `(inputs, output_gradients)`;
    - an OpFromGraph that takes the same variables, one after another;
    - `DisconnectedType()()` or `NullType()()`, for no influence or no gradient;
    - a list with one of these for each input, in which a function returns just that input's gradient.

    `rop_overrides` gets `(inputs, input_tangents)` and gives a tangent for each output, in the same forms.
    `connection_pattern[i][j]` says whether input i influences output j. The graph is always compiled into
    its caller, so `inline` changes nothing.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[TensorLike],
        inline: bool = False,
        lop_overrides: Any = "default",
        grad_overrides: Any = "default",
        rop_overrides: Any = "default",
        connection_pattern: Sequence[Sequence[bool]] | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        self.name = name or "OpFromGraph"
        if unknown := sorted(options.keys() - _FUNCTION_OPTIONS):
            raise self._error(TypeError, f"does not take the argument {unknown[0]!r}")
        super().__init__(self._closed_graph(inputs, outputs), self.name)
        self._declared = len(inputs)
        pattern = connection_pattern
        if pattern is not None and not is_pattern(pattern, self._input_counts, len(outputs)):
            example = [[True] * len(outputs)] * len(inputs)
            problem = f"needs a connection_pattern with a row for each input, such as {example}"
            raise self._error(ValueError, f"{problem}, and a flag in it for each output")
        self._pattern = None if pattern is None else [list(row) for row in pattern]
        if _is_default(grad_overrides):
            self.set_lop_overrides(lop_overrides)
        elif _is_default(lop_overrides):
            self.set_grad_overrides(grad_overrides)
        else:
            raise self._error(ValueError, "takes either lop_overrides or grad_overrides, but not both")
        self.set_rop_overrides(rop_overrides)

    def set_lop_overrides(self, lop_overrides: Any) -> None:
        """Replaces the reverse override. Gradients that are already built stay as they are."""
        self._reverse, self._sees_outputs = self._checked(lop_overrides, self._input_counts, "input"), True
        self._templates.pop("gradient", None)

    def set_grad_overrides(self, grad_overrides: Any) -> None:
        """`set_lop_overrides`, for an override that does not get the outputs."""
        self.set_lop_overrides(grad_overrides)
        self._sees_outputs = False

    def set_rop_overrides(self, rop_overrides: Any) -> None:
        """Replaces the forward override. Derivatives that are already built stay as they are."""
        self._forward = self._checked(rop_overrides, [len(self.body.outputs)], "output")
        self._templates.pop("tangent", None)

    def restore_gradient(self, template: Template, replaced: Sequence[bool]) -> None:
        """Takes the expansion of an override that was saved."""
        self._templates["gradient"] = template
        self._reverse = [template if flag else "default" for flag in replaced]

    def restore_tangent(self, template: Template) -> None:
        """Takes the expansion of a forward override that was saved."""
        self._templates["tangent"] = self._forward = template

    def _error(self, kind: type[Exception], problem: str) -> Exception:
        return misuse(kind, f"The op {self.name!r} {problem}.")

    @property
    def _input_counts(self) -> list[int]:
        """Lists about the inputs may leave out the shared variables."""
        return [self._declared, len(self.body.inputs)]

    def _closed_graph(self, inputs: Sequence[Variable], outputs: Sequence[TensorLike]) -> Graph:
        if not isinstance(inputs, list | tuple) or not isinstance(outputs, list | tuple):
            raise self._error(TypeError, "needs its inputs and its outputs as lists")
        for x in inputs:
            if not isinstance(x, Variable) or isinstance(as_variable(x), Constant | SharedVariable):
                raise self._error(
                    TypeError,
                    f"needs symbolic variables as inputs, and finds shared ones by itself; {x!r} will not do",
                )
        roots = {x: x if x.owner is None else x.clone() for x in inputs}
        if len(roots) < len(inputs):
            raise self._error(ValueError, "has the same variable twice among its inputs")
        results = rebuild([as_variable(y) for y in outputs], roots)
        declared = set(roots.values())
        free = [x for x in leaves(results) if x not in declared and not isinstance(x, Constant)]
        for x in free:
            if not isinstance(x, SharedVariable):
                raise self._error(MissingInputError, f"needs {x.label}, which is not among its inputs")
        return Graph([*roots.values(), *free], results)

    def _checked(self, override: Any, counts: Sequence[int], noun: str) -> Any:
        listed = isinstance(override, list | tuple)
        if listed and len(override) not in counts:
            raise self._error(ValueError, f"has {counts[0]} {noun}s, but a list of {len(override)} overrides")
        for item in override if listed else [override]:
            if not (_is_default(item) or _is_marker(item) or callable(item)):
                forms = "'default', a function, an OpFromGraph, DisconnectedType()() or NullType()()"
                raise self._error(TypeError, f"cannot use {item!r} as an override, which is {forms}")
        return list(override) if listed else override

    def make_node(self, *inputs: TensorLike) -> Apply:
        """The node that applies this op to these inputs. Calling the op gives its outputs instead."""
        if len(inputs) != self._declared:
            raise self._error(TypeError, f"takes {self._declared} inputs, but got {len(inputs)}")
        role = f"argument to {self.name!r}"
        given = [standing_for(formal, x, role) for formal, x in zip(self.body.inputs, inputs, strict=False)]
        return Apply(
            self, [*given, *self.body.inputs[self._declared :]], [Variable(y.type) for y in self.body.outputs]
        )

    def __call__(self, *inputs: TensorLike, return_list: bool = False) -> OneOrMany:
        """The op's output for these inputs, or a list if it has several."""
        outputs = self.make_node(*inputs).outputs
        return outputs[0] if len(outputs) == 1 and not return_list else list(outputs)

    @property
    def is_plain(self) -> bool:
        return self._pattern is None and super().is_plain

    def connects(self, node: Apply, input: int, output: int) -> bool:
        if self._pattern is not None and input < len(self._pattern):
            return bool(self._pattern[input][output])
        return super().connects(node, input, output)

    def overrides_gradient(self, position: int) -> bool:
        if isinstance(self._reverse, list):
            return position < len(self._reverse) and not _is_default(self._reverse[position])
        return not _is_default(self._reverse)

    def overrides_tangents(self) -> bool:
        return not all(
            map(_is_default, self._forward if isinstance(self._forward, list) else [self._forward])
        )

    def gradient_override(self, outputs: list[Variable], gradients: list[Variable]) -> Overridden:
        lists = ({"outputs": outputs} if self._sees_outputs else {}) | {"output_gradients": gradients}
        return self._expanded(
            self._reverse, lists, self._input_counts, f"The gradient override of {self.name!r}", "input"
        )

    def tangent_override(self, tangents: list[Variable]) -> Overridden:
        return self._expanded(
            self._forward,
            {"input_tangents": tangents},
            [len(self.body.outputs)],
            f"The forward override of {self.name!r}",
            "output",
        )

    def _expanded(
        self, override: Any, lists: dict[str, list[Variable]], counts: Sequence[int], author: str, noun: str
    ) -> Overridden:
        """Positions that the override leaves out keep the graph's own derivative."""

        def result_of(item: Any) -> Any:
            if _is_marker(item):
                return self._marker(item)
            inputs, rest = list(self.body.inputs), [x for part in lists.values() for x in part]
            names = ", ".join(["inputs", *lists])
            if not isinstance(item, OpFromGraph):
                return call_rule(item, [inputs, *map(list, lists.values())], author, f"the lists ({names})")
            if item._declared - len(rest) not in self._input_counts:
                raise misuse(
                    TypeError,
                    f"{author} is an op of {item._declared} inputs.",
                    f"It needs {self._declared + len(rest)}: the {names}, one after another.",
                )
            with inheriting(None):
                return item(*inputs[: item._declared - len(rest)], *rest)

        if isinstance(override, list):
            found = {i: result_of(item) for i, item in enumerate(override) if not _is_default(item)}
            return {
                i: as_derivatives(result, [1], author, f"{noun} in this position")[0]
                for i, result in found.items()
            }
        if _is_marker(override):
            return dict.fromkeys(range(counts[-1]), as_derivative(result_of(override), author))
        return dict(enumerate(as_derivatives(result_of(override), counts, author, noun)))

    def _marker(self, marker: Any) -> Any:
        kind = marker.type if isinstance(marker, Variable) else marker
        return (
            NullType(f"the op {self.name!r} declares it so: {kind.why_null}")
            if isinstance(kind, NullType)
            else kind
        )
