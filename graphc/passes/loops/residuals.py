"""Makes a derivative's loop read costly values from the loop that it replays, rather than recompute them.

Users' Python ops count as costly, which is how each runs only once, and keeps a context for each step.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from graphc.ir.constants import scalar_value
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import Op
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph, rebuild
from graphc.ops import scalar
from graphc.ops.elementwise import ScalarFunction
from graphc.ops.external import External, UserScalar
from graphc.ops.loop import Loop, Record
from graphc.ops.matmul import Matmul
from graphc.ops.reduce import Cumulative, Reduce
from graphc.ops.softmax import Normalisation
from graphc.passes.guards import guarded_nodes
from graphc.passes.loops.analysis import ragged_values


def runs_python(op: Op) -> bool:
    return isinstance(op, External) or (
        isinstance(op, Loop) and any(runs_python(node.op) for node in op.body.nodes)
    )


def is_costly(op: Op) -> bool:
    """An inner loop is not: its histories at every outer step would take more memory than they save time."""
    heavy = isinstance(op, Matmul | Reduce | Cumulative | Normalisation | UserScalar)
    transcendental = (
        isinstance(op, ScalarFunction) and op.promote is scalar.floating and op is not scalar.relu
    )
    return heavy or transcendental or runs_python(op)


@dataclass
class _Draft:
    """A loop, and the extra sequences that it reads: each is a history, by number, of the loop `source`."""

    loop: Loop
    source: Apply | None = None
    reads: list[int] = field(default_factory=list)


def _key(node: Apply, inputs: Sequence[Variable]) -> Hashable:
    """An inner loop that has been given more records is still the same computation."""
    op = node.op.family if isinstance(node.op, Loop) else node.op
    return op, *((x.dtype, x.data.tobytes()) if isinstance(x, Constant) and not x.ndim else x for x in inputs)


def _placeholder_twins(reader: Apply, source: Apply, forward: Loop) -> dict[Variable, Variable]:
    """The forward loop's variable for each placeholder of the reader that is sure to equal one."""
    assert isinstance(reader.op, Loop) and isinstance(source.op, Loop)
    theirs, ours = source.op.operands(source.inputs), reader.op.operands(reader.inputs)
    if scalar_value(theirs.first) != 0 and theirs.first is not ours.first:
        return {}
    constants = dict(zip(theirs.constants, forward.constants, strict=True))
    rows = dict(zip(theirs.sequences, forward.items, strict=False))
    rows |= {
        history: record.value
        for history, record in zip(source.op.histories(source), forward.records, strict=False)
    }
    pairs = [(reader.op.constants, ours.constants, constants), (reader.op.items, ours.sequences, rows)]
    return {
        x: known[outer]
        for inner, outers, known in pairs
        for x, outer in zip(inner, outers, strict=True)
        if outer in known
    }


def _share(
    reader: Apply, ours: _Draft, source: Apply, theirs: _Draft, worth_saving: Callable[[Op], bool]
) -> None:
    forward, backward = theirs.loop, ours.loop
    twins = _placeholder_twins(reader, source, forward)
    guards = guarded_nodes(forward.roots, set(forward.body.inputs))
    computed, ragged = {_key(node, node.inputs): node for node in guards}, ragged_values(forward)
    varying = {*(carry.current for carry in backward.carries), *backward.items}
    saved: dict[Variable, Record] = {}
    extended: dict[Variable, Variable] = {}
    for node, guard in guarded_nodes(backward.roots, set(backward.body.inputs)).items():
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        if not all(x in twins or isinstance(x, Constant) for x in node.inputs):
            continue
        twin = computed.get(_key(node, [twins.get(x, x) for x in node.inputs]))
        if twin is None or len(twin.outputs) > len(node.outputs):
            continue
        holds = {(twins.get(condition), wanted) for condition, wanted in guard}.issuperset(guards[twin])
        stackable = isinstance(node.op, External) or ragged.isdisjoint(twin.outputs)
        outputs = twin.outputs
        # An invariant is cheaper to compute once more, but users' code must not run again.
        repeats = node.outputs[0] in varying or runs_python(node.op)
        if repeats and holds and stackable and worth_saving(node.op):
            if isinstance(node.op, Loop):  # its own derivative needs more of it than the twin records
                outputs = node.with_inputs(twin.inputs).outputs
                extended.update(zip(twin.outputs, outputs, strict=False))
            label = f"the result of {node.op}, which the gradient needs,"
            saved.update(
                {
                    y: Record(value, label, guards[twin])
                    for y, value in zip(node.outputs, outputs, strict=True)
                }
            )
        twins.update(zip(node.outputs, twin.outputs, strict=False))
    if saved:
        items = {y: y.clone() for y in saved}
        backward = replace(backward, items=(*backward.items, *items.values()))
        ours.loop, ours.source = backward.with_outputs(rebuild(backward.body.outputs, items)), source
        ours.reads = list(range(len(forward.records), len(forward.records) + len(saved)))
        forward = replace(forward, records=(*forward.records, *saved.values()))
        theirs.loop = forward.with_outputs(rebuild(forward.body.outputs, extended)) if extended else forward


def save_residuals(graph: Graph, worth_saving: Callable[[Op], bool] = is_costly) -> Graph:
    """Records that nothing turns out to read are dropped later, once shapes are known."""
    drafts = {node: _Draft(node.op) for node in graph.nodes if isinstance(node.op, Loop)}
    # A second derivative takes from the first before that takes from the original.
    for node in reversed(drafts):
        if (source := node.inputs[-1].owner) is not None and source in drafts:
            _share(node, drafts[node], source, drafts[source], worth_saving)
    if not any(draft.reads for draft in drafts.values()):
        return graph
    new: dict[Variable, Variable] = {}
    rebuilt: dict[Apply, Apply] = {}
    for node in graph.nodes:
        inputs = [new.get(x, x) for x in node.inputs]
        if (draft := drafts.get(node)) is None:
            rebuilt[node] = node.with_inputs(inputs)
        else:
            histories = drafts[draft.source].loop.histories(rebuilt[draft.source]) if draft.source else ()
            inputs[-2:-2] = [histories[number] for number in draft.reads]
            with inheriting(node.origin):
                rebuilt[node] = draft.loop.apply(draft.loop.operands(inputs))
        new.update(zip(node.outputs, rebuilt[node].outputs, strict=False))
    return Graph(graph.inputs, [new.get(y, y) for y in graph.outputs])
