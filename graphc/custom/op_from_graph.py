"""`OpFromGraph`, with Theano's ways of spelling an override."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from graphc.custom.results import as_derivative, as_derivatives, as_tangents, call_rule, code_of, is_pattern
from graphc.custom.subgraph import Direction, Overridden, Subgraph, Template
from graphc.errors import MissingInputError
from graphc.ir.constants import as_variable
from graphc.ir.forms import OneOrMany
from graphc.ir.graph import Apply, Constant, TensorLike, Variable, next_node_number
from graphc.ir.op import Derivative
from graphc.ir.origin import current_origin, inheriting, misuse
from graphc.ir.scopes import tracing
from graphc.ir.traversal import Graph, leaves, rebuild
from graphc.ir.types import DisconnectedType, NullType
from graphc.ops.streams import for_next_use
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


class _Trace(NamedTuple):
    """An override that is being traced eagerly, before any derivative needs it."""

    codes: frozenset[object]
    # Whether its op is still being made, so that no name refers to that op yet.
    is_first: bool
    applied: set[OpFromGraph]


_running: ContextVar[tuple[_Trace, ...]] = ContextVar("running", default=())


def _is_default(override: Any) -> bool:
    return override is None or (isinstance(override, str) and override == "default")


def _is_marker(override: Any) -> bool:
    return isinstance(
        override.type if isinstance(override, Variable) else override, DisconnectedType | NullType
    )


class OpFromGraph(Subgraph):
    """An op that computes `outputs` from `inputs`, with derivatives that can be replaced.

    Shared variables in the graph become extra inputs, after the declared ones. A draw in it is new for each
    use. An override is:

    - "default", for the graph's own derivative;
    - a function that returns a list with a gradient for each input. `lop_overrides` gets the lists
      `(inputs, outputs, output_gradients)`, and `grad_overrides` gets `(inputs, output_gradients)`;
    - an OpFromGraph that takes the same variables, one after another;
    - `DisconnectedType()()` or `NullType()()`, for no influence or no gradient;
    - a list with one of these for each input, in which a function returns just that input's gradient.

    `rop_overrides` gets `(inputs, input_tangents)` and gives a tangent for each output, in the same forms.
    `connection_pattern[i][j]` says whether input i influences output j. The graph is always compiled into
    its caller, so `inline` changes nothing.

    A function runs when it is given, so it sees Python's variables as they are then. One that fails or
    applies other ops runs again when this op is first applied, so it may name ops that are made later.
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
        self._declared, self._number = len(inputs), next_node_number()
        # The overrides to trace again, each with the ops that it applied, or None if it failed.
        self._to_retrace: dict[Direction, set[OpFromGraph] | None] = {}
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
        self._set_reverse(lop_overrides, sees_outputs=True)

    def set_grad_overrides(self, grad_overrides: Any) -> None:
        """`set_lop_overrides`, for an override that does not get the outputs."""
        self._set_reverse(grad_overrides, sees_outputs=False)

    def _set_reverse(self, override: Any, sees_outputs: bool) -> None:
        self._reverse, self._sees_outputs = self._checked(override, self._input_counts, "input"), sees_outputs
        self._bind("gradient")

    def set_rop_overrides(self, rop_overrides: Any) -> None:
        """Replaces the forward override. Derivatives that are already built stay as they are."""
        self._forward = self._checked(rop_overrides, [len(self.body.outputs)], "output")
        self._bind("tangent")

    def _codes(self, direction: Direction) -> frozenset[object]:
        override = self._reverse if direction == "gradient" else self._forward
        items = override if isinstance(override, list) else [override]
        return frozenset(
            code_of(f) for f in items if callable(f) and not (_is_marker(f) or isinstance(f, Subgraph))
        )

    def _bind(self, direction: Direction) -> None:
        """Traces a new override's functions, unless one of them is making this op and so would never end."""
        self._templates.pop(direction, None)
        self._to_retrace = {key: ops for key, ops in self._to_retrace.items() if key != direction}
        codes = self._codes(direction)
        if codes and all(codes.isdisjoint(trace.codes) for trace in _running.get()):
            applied = self._traced(direction, is_first=True)
            if applied is None or applied:
                self._to_retrace[direction] = applied

    def _traced(self, direction: Direction, is_first: bool) -> set[OpFromGraph] | None:
        """Makes the template, and returns the older ops that it applies, or None if the override raised."""
        trace, since = _Trace(self._codes(direction), is_first, set()), next_node_number()
        token = _running.set((*_running.get(), trace))
        try:
            with self.tracing_eagerly(), inheriting(current_origin()._replace(in_gradient=True)):
                self._override(direction)
        except Exception:
            return None
        finally:
            _running.reset(token)
        return {op for op in trace.applied if op._number < since and op is not self}

    def _retrace(self) -> None:
        """Traces again the overrides that may refer to ops made after them, such as this op itself."""
        pending, self._to_retrace = self._to_retrace, {}
        for direction, applied in pending.items():
            first = self._templates.pop(direction, None)
            if self._traced(direction, is_first=False) in (applied, None) and first is not None:
                self._templates[direction] = first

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
        for trace in _running.get():
            trace.applied.add(self)
        if not any(trace.is_first for trace in _running.get()):
            self._retrace()
        role = f"argument to {self.name!r}"
        given = [standing_for(formal, x, role) for formal, x in zip(self.body.inputs, inputs, strict=False)]
        given += [for_next_use(x) if x.is_random else x for x in self.body.inputs[self._declared :]]
        return Apply(self, given, [Variable(y.type) for y in self.body.outputs])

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

    @property
    def has_forward_rule(self) -> bool:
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
            with tracing():
                return item(*inputs[: item._declared - len(rest)], *rest)

        def checked(result: Any, counts: Sequence[int], subject: str) -> list[Derivative]:
            if noun == "output":
                return as_tangents(result, counts[0], author, subject)
            return as_derivatives(result, counts, author, subject)

        if isinstance(override, list):
            found = {i: result_of(item) for i, item in enumerate(override) if not _is_default(item)}
            return {i: checked(result, [1], f"{noun} in this position")[0] for i, result in found.items()}
        if _is_marker(override):
            return dict.fromkeys(range(counts[-1]), as_derivative(result_of(override), author))
        return dict(enumerate(checked(result_of(override), counts, noun)))

    def _marker(self, marker: Any) -> Any:
        kind = marker.type if isinstance(marker, Variable) else marker
        return (
            NullType(f"the op {self.name!r} declares it so: {kind.why_null}")
            if isinstance(kind, NullType)
            else kind
        )
