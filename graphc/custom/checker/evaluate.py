"""Evaluates pieces of a user's graph with NumPy. Nothing here can write to a shared variable."""

from collections.abc import Mapping, Sequence

from graphc.errors import MissingInputError
from graphc.ir.dtypes import Array
from graphc.ir.graph import Constant, Variable
from graphc.ir.traversal import Graph, leaves
from graphc.passes import pipeline
from graphc.passes.inline import inline_calls
from graphc.runtime.reference import evaluate_graph
from graphc.runtime.shared import SharedVariable


def value_of_root(x: Variable, given: Mapping[Variable, Array]) -> Array:
    if x in given:
        return given[x]
    if isinstance(x, SharedVariable):
        return x.get_value(borrow=True)
    if isinstance(x, Constant):
        return x.data
    raise MissingInputError(f"`check_overrides` needs a value for {x.label}, which was made here:{x.where}")


class ArrayFunction:
    """`outputs` as a function of `inputs`. Whatever else they read is shared, or has its value in `given`."""

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], given: Mapping[Variable, Array]
    ) -> None:
        known = {*inputs, *given}
        others = [x for x in leaves(outputs, known) if x not in inputs and not isinstance(x, Constant)]
        self._others = [value_of_root(x, given) for x in others]
        self._graph = pipeline.run(pipeline.REFERENCE, inline_calls(Graph([*inputs, *others], outputs)))

    def __call__(self, *arrays: Array) -> list[Array]:
        return evaluate_graph(self._graph, [*arrays, *self._others])
