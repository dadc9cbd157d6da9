"""A graph as an op, whose derivatives may be replaced. It is the base of every symbolic override."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self, TypeAlias

from graphc.custom.results import gradient_for, tangent_for, with_real_zeros
from graphc.custom.user_op import UserOp
from graphc.ir.dtypes import gradient_dtype
from graphc.ir.graph import Apply, Variable, next_node_number
from graphc.ir.op import Derivative, effects_of, undefined
from graphc.ir.traversal import Graph, rebuild, toposort
from graphc.ir.types import TensorType
from graphc.ops.checks import same_types
from graphc.ops.elementwise import cast
from graphc.ops.streams import for_next_use, is_stream, state_of, streams_since
from graphc.passes.autodiff.forward import propagate
from graphc.passes.autodiff.reverse import backpropagate

# The results of an override, by the position of the input (or, in forward mode, the output) that each is for.
Overridden: TypeAlias = dict[int, Derivative]
Direction: TypeAlias = Literal["gradient", "tangent"]

# An override may make new ops with overrides, without end. Saving follows them for this many derivatives.
MOST_STORED_ORDERS = 4
# Nested overrides multiply, so after the first derivative it stops at this many ops derived from one.
MOST_STORED_OPS = 250
_expanding: ContextVar[Subgraph | None] = ContextVar("expanding", default=None)


@dataclass
class _Lineage:
    """Counts one op of the user's, and the ops made by eagerly tracing its overrides, and theirs in turn."""

    count: int = 0


class Template:
    """Derivatives in terms of placeholders. It is built once, and copied for each use."""

    def __init__(self, placeholders: Sequence[Variable], results: Overridden) -> None:
        self.placeholders, self.results = placeholders, results

    def streams(self) -> list[Variable]:
        """The random streams that it draws from, other than those passed in through a placeholder."""
        own, tensors = set(self.placeholders), [x for x in self.results.values() if isinstance(x, Variable)]
        made = (y for node in toposort(tensors, own) for y in node.outputs)
        return [x for x in made if is_stream(x) and state_of(x) not in own]

    @cached_property
    def _own_streams(self) -> list[Variable]:
        return [x for x in self.streams() if state_of(x).use_count is not None]

    def __call__(self, actual: Sequence[Variable]) -> Overridden:
        tensors = {key: result for key, result in self.results.items() if isinstance(result, Variable)}
        # An integer's derivative has the floatX of its time, which for a loaded template may not be today's.
        given = {p: cast(x, p.dtype) for p, x in zip(self.placeholders, actual, strict=True)}
        given |= {x: for_next_use(state_of(x)) for x in self._own_streams}
        copies = rebuild(list(tensors.values()), given)
        return self.results | dict(zip(tensors, copies, strict=True))


def derivative_placeholder(x: Variable) -> Variable:
    placeholder: Variable = x.type.clone(gradient_dtype(x.dtype))()
    return placeholder


class Subgraph(UserOp):
    """The inputs of `body` are roots. Subclasses say which derivatives they replace, and with what."""

    # An override, here or nested inside, may ignore the gradient that arrives.
    has_linear_derivatives = False

    def __init__(self, body: Graph, name: str) -> None:
        self.body, self.name = body, name
        self.side_effects = effects_of(body.nodes)
        self._templates: dict[Hashable, Template] = {}
        parent = _expanding.get()
        # How many overrides had to be traced eagerly, one inside another, to make this op.
        self._order: int = 0 if parent is None else parent._order + 1
        self._lineage: _Lineage = _Lineage() if parent is None else parent._lineage
        self._lineage.count += 1

    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _templates=dict(self._templates))
        return copy

    @property
    def nested_graph(self) -> Graph:  # type: ignore[override]
        """The graph that it stands for."""
        return self.body

    @property
    def is_plain(self) -> bool:
        return not (self.has_forward_rule or self.has_reverse_rule)

    def overrides_gradient(self, position: int) -> bool:
        """Whether the gradient for one input is replaced."""
        return False

    @property
    def has_reverse_rule(self) -> bool:
        return any(map(self.overrides_gradient, range(len(self.body.inputs))))

    @property
    def is_reported_by_checker(self) -> bool:
        return self.has_reverse_rule or self.has_forward_rule

    def gradient_override(self, outputs: list[Variable], gradients: list[Variable]) -> Overridden:
        """Called once, on placeholders, with the inputs of `body` standing for the op's."""
        return {}

    def tangent_override(self, tangents: list[Variable]) -> Overridden:
        """Called once, like `gradient_override`."""
        return {}

    def check_operands(self, *inputs: Variable) -> None:
        same_types(inputs, self.body.inputs, "operands")

    def static_types(self, inputs: Sequence[Variable]) -> Sequence[TensorType]:
        return [y.type for y in self.body.outputs]

    def expand(self, node: Apply) -> Sequence[Variable]:
        return self.body(*node.inputs)

    def __str__(self) -> str:
        return self.name

    def connects(self, node: Apply, input: int, output: int) -> bool:
        return (
            self.overrides_gradient(input)
            or self.has_forward_rule
            or bool(self.body.influences[output] >> input & 1)
        )

    def _template(
        self, key: Hashable, models: Sequence[Variable], build: Callable[[list[Variable]], Overridden]
    ) -> Template:
        """The template `key`, which `build` makes from a placeholder for each model."""
        if key not in self._templates:
            placeholders, since = [model.type() for model in models], next_node_number()
            template = self._templates[key] = Template(
                [*self.body.inputs, *placeholders], build(placeholders)
            )
            for state in map(state_of, streams_since(template.streams(), since)):
                state.use_count = state.use_count or 0
        return self._templates[key]

    def _models(self, direction: Direction) -> list[Variable]:
        if direction == "tangent":
            return list(map(derivative_placeholder, self.body.inputs))
        return [*self.body.outputs, *map(derivative_placeholder, self.body.outputs)]

    def _override(self, direction: Direction) -> Template:
        def build(placeholders: list[Variable]) -> Overridden:
            if direction == "tangent":
                return self.tangent_override(placeholders)
            count = len(self.body.outputs)
            return self.gradient_override(placeholders[:count], placeholders[count:])

        return self._template(direction, self._models(direction), build)

    @contextmanager
    def tracing_eagerly(self) -> Iterator[None]:
        """For tracing an override before a derivative needs it. Ops made meanwhile are one order higher."""
        token = _expanding.set(self)
        try:
            yield
        finally:
            _expanding.reset(token)

    def expanded_now(self, direction: Direction) -> Template:
        """An override as a graph, for saving. If it cannot be traced, its derivatives are undefined."""
        orders = "1 derivative" if self._order == 1 else f"{self._order} derivatives"
        reason = f"overrides that keep making new ops are stored for only {orders}"
        has_room = self._order < MOST_STORED_ORDERS and self._lineage.count <= MOST_STORED_OPS
        if direction in self._templates or not self._order or has_room:
            try:
                with self.tracing_eagerly():
                    return self._override(direction)
            except Exception as error:  # the graph is still good for its values, as the original is
                reason = f"its override raised {type(error).__name__}: {error}"
        inputs, outputs = range(len(self.body.inputs)), range(len(self.body.outputs))
        positions = outputs if direction == "tangent" else filter(self.overrides_gradient, inputs)
        missing = undefined(f"the op {self.name!r} was saved or copied, and {reason}")
        placeholders = [model.type() for model in self._models(direction)]
        return Template([*self.body.inputs, *placeholders], dict.fromkeys(positions, missing))

    def _of_body(
        self, node: Apply, arriving: Sequence[Derivative], reverse: bool, overridden: Collection[int]
    ) -> Overridden:
        """The body's own derivatives, where no override gave one. Each pattern of zeros has a template."""
        body = self.body
        sources, targets = (body.outputs, body.inputs) if reverse else (body.inputs, body.outputs)
        wanted = {i: x for i, x in enumerate(targets) if i not in overridden}
        if not wanted:
            return {}
        tensors = {i: d for i, d in enumerate(arriving) if isinstance(d, Variable)}

        def build(placeholders: list[Variable]) -> Overridden:
            given = dict(zip(tensors, placeholders, strict=True))
            seeds = [(x, given.get(i, arriving[i])) for i, x in enumerate(sources) if arriving[i] is not None]
            found = (backpropagate if reverse else propagate)(seeds, list(wanted.values()))
            return dict(zip(wanted, found, strict=True))

        key = (reverse, tuple(wanted), *(i in tensors or d for i, d in enumerate(arriving)))
        models = [derivative_placeholder(sources[i]) for i in tensors]
        return self._template(key, models, build)([*node.inputs, *tensors.values()])

    def overridden_inputs(self, node: Apply, gradients: Sequence[Derivative]) -> Overridden:
        """The override's gradients for one use, by position, checked against the inputs' types."""
        actual = [*node.inputs, *node.outputs, *with_real_zeros(gradients, node.outputs)]
        results = self._override("gradient")(actual)
        author = f"The gradient override of {self.name!r}"
        return {
            i: gradient_for(node.inputs[i], g, author, self._describe_input(i)) for i, g in results.items()
        }

    def pull_back(self, node: Apply, gradients: Sequence[Derivative]) -> Sequence[Derivative]:
        results = self.overridden_inputs(node, gradients) if self.has_reverse_rule else {}
        results |= self._of_body(node, gradients, reverse=True, overridden=results)
        return [results[i] for i in range(len(node.inputs))]

    def push_forward(self, node: Apply, tangents: Sequence[Derivative]) -> Sequence[Derivative]:
        results: Overridden = {}
        if self.has_forward_rule:
            actual = [*node.inputs, *with_real_zeros(tangents, node.inputs)]
            author = f"The forward override of {self.name!r}"
            found = self._override("tangent")(actual)
            results = {j: tangent_for(node.outputs[j], t, author, f"output {j}") for j, t in found.items()}
        results |= self._of_body(node, tangents, reverse=False, overridden=results)
        return [results[j] for j in range(len(node.outputs))]

    def _describe_input(self, position: int) -> str:
        name = self.body.inputs[position].name
        return f"input {position} ({name!r})" if name else f"input {position}"
