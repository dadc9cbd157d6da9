"""Running a function node by node, with a user's code around each node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from graphc.ir.dtypes import Array
from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op
from graphc.ir.traversal import Graph
from graphc.ir.types import Shaped
from graphc.ops.control import IfElse
from graphc.ops.loop import Loop
from graphc.passes.pipeline import REFERENCE_PIPELINE, prepare
from graphc.passes.stable import stabilise
from graphc.runtime.function import Function, assembly_of

# (position, node, input values, compute) -> what `compute()` returns, which is the output values.
Watcher: TypeAlias = Callable[[int, Apply, Sequence[Array], Callable[[], Sequence[Array]]], Sequence[Array]]


class _Watched(Op):
    def __init__(self, position: int, node: Apply, watcher: Watcher) -> None:
        self._position, self._node, self._watcher = position, node, watcher

    def infer_outputs(self, facts: Facts, inputs: Sequence[Variable]) -> Sequence[Shaped]:
        return self._node.op.infer_outputs(facts, inputs)

    def evaluate_outputs(self, values: Sequence[Array]) -> Sequence[Array]:
        compute = partial(self._node.op.evaluate_outputs, values)
        return self._watcher(self._position, self._node, values, compute)

    def __str__(self) -> str:
        return str(self._node.op)


def _watched(graph: Graph, watcher: Watcher) -> Graph:
    positions = iter(range(len(graph.nodes)))

    def rewrite(node: Apply) -> Sequence[Variable] | None:
        position, op = next(positions), node.op
        if isinstance(op, Loop):
            return node.with_op(op.with_outputs(_watched(op.body, watcher).outputs)).outputs
        return None if isinstance(op, IfElse) else node.with_op(_Watched(position, node, watcher)).outputs

    return graph.rewritten(rewrite, keep_order=True)


def watch(compiled: Function, watcher: Watcher) -> None:
    """Hands every node of a function in the reference mode to `watcher`, those in its loops too.

    Stable forms apply, so that the watcher sees no overflow that native code would avoid.
    """
    compiled._reference = _watched(
        prepare(assembly_of(compiled).graph, [stabilise, *REFERENCE_PIPELINE]), watcher
    )
