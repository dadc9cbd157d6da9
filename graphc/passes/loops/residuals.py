"""Makes a derivative's loop read costly values from the loop that it replays, rather than recompute them.

Users' Python ops count as costly, which is how each runs only once, and keeps a context for each step.
A result of theirs whose shape may change stays in the call's table of contexts, and its handle is recorded.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from graphc.ir.constants import scalar_value
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import Op
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph, rebuild
from graphc.ops import scalar
from graphc.ops.contraction import Contraction
from graphc.ops.control import Barrier
from graphc.ops.external import External, UserScalar, kept, recalled
from graphc.ops.gather import Gather
from graphc.ops.loop import Loop, Record
from graphc.ops.reduce import Cumulative, Reduce
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.slicing import Slice, Update
from graphc.ops.softmax import Normalisation
from graphc.ops.windows import Windowed
from graphc.passes.guards import guarded_nodes
from graphc.passes.loops.analysis import ragged_values
from graphc.passes.loops.cse import Step
from graphc.passes.shapes.memory import Permit, any_trade


def _externals(op: Op) -> Iterator[External]:
    if isinstance(op, External):
        yield op
    elif isinstance(op, Loop):
        yield from (inner for node in op.body.nodes for inner in _externals(node.op))


def runs_python(op: Op) -> bool:
    """Or a function that Numba compiled: either is users' code, which must not run again."""
    return any(_externals(op))


def is_costly(op: Op) -> bool:
    """An inner loop is not: its histories at every outer step would take more memory than they save time."""
    heavy = isinstance(op, Contraction | Reduce | Cumulative | Normalisation | Windowed | UserScalar) or (
        op.needs_memory and not isinstance(op, Barrier)
    )
    transcendental = (
        isinstance(op, ScalarFunction) and op.promote is scalar.floating and op is not scalar.relu
    )
    return heavy or transcendental or runs_python(op)


def _lookups(loop: Loop) -> set[Apply]:
    """The nodes that read a part of a carried table. To repeat one would take the table's whole history."""
    tables = {carry.current for carry in loop.carries}
    filled = {c.current for c in loop.carries if c.next.owner and isinstance(c.next.owner.op, Update)}
    varying, found = {*tables, *loop.items}, set()
    for node in loop.body.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        if isinstance(node.op, Update) and node.inputs[0] in tables:
            tables.update(node.outputs)
            filled.update(node.outputs)
        elif isinstance(node.op, Slice | Gather) and node.inputs[0] in tables:
            table, *key = node.inputs
            if table in filled or not varying.isdisjoint(key):
                found.add(node)
        elif isinstance(node.op, Slice | Gather) and node.inputs[0].owner in found:
            found.add(node)
    return found


@dataclass
class _Draft:
    """A loop, and the extra sequences that it reads: each is a history, by number, of the loop `source`."""

    loop: Loop
    source: Apply | None = None
    reads: list[int] = field(default_factory=list)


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
    forward, backward = Step(theirs.loop), ours.loop
    twins, ragged = _placeholder_twins(reader, source, theirs.loop), ragged_values(backward)
    varying = {*(carry.current for carry in backward.carries), *backward.items}
    lookups = _lookups(theirs.loop)
    # What the backward step reads in place of each saved value, and the record behind each new item.
    replacements: dict[Variable, Variable] = {}
    saved: dict[Variable, Record] = {}
    for node, guard in guarded_nodes(backward.roots, set(backward.body.inputs)).items():
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        if not all(x in twins or isinstance(x, Constant) for x in node.inputs):
            continue
        if (twin := forward.twin(node, [twins.get(x, x) for x in node.inputs])) is None:
            continue
        values = forward.results(twin, node)
        twins.update(zip(node.outputs, values, strict=True))
        holds = {(twins.get(condition), wanted) for condition, wanted in guard}.issuperset(
            forward.guards[twin]
        )
        # An invariant is cheaper to compute once more, but users' code must not run again.
        repeats = node.outputs[0] in varying or runs_python(node.op)
        is_ragged = not ragged.isdisjoint(node.outputs)
        # Only a step that calls Python anyway can afford to keep its values there.
        by_handle = is_ragged and any(op.native is None for op in _externals(node.op))
        can_save = by_handle or not is_ragged or isinstance(node.op, External)
        if not (repeats and holds and can_save and (worth_saving(node.op) or twin in lookups)):
            continue
        label = f"the result of {node.op}, which the gradient needs unless the op is in a `checkpoint`,"
        for y, value in zip(node.outputs, values, strict=True):
            with inheriting(node.origin):
                row = kept(value) if by_handle and y in ragged else value
                item = Variable(row.type, y.name)
                replacements[y] = item if row is value else recalled(item, y.type)
            saved[item] = Record(row, label, forward.guards[twin])
    if saved:
        backward = replace(backward, items=(*backward.items, *saved))
        ours.loop, ours.source = backward.with_outputs(rebuild(backward.body.outputs, replacements)), source
        ours.reads = list(range(len(theirs.loop.records), len(theirs.loop.records) + len(saved)))
        theirs.loop = forward.with_records(list(saved.values()))


def save_residuals(
    graph: Graph, worth_saving: Callable[[Op], bool] = is_costly, allows: Permit = any_trade
) -> Graph:
    """Records that nothing turns out to read are dropped later, once shapes are known."""
    drafts = {node: _Draft(node.op) for node in graph.nodes if isinstance(node.op, Loop)}
    # A second derivative takes from the first before that takes from the original.
    for node in reversed(drafts):
        source = node.inputs[-1].owner
        if source is not None and source in drafts and node.inputs[-1] is drafts[source].loop.steps(source):
            saves = worth_saving if allows("residuals", source) else runs_python
            _share(node, drafts[node], source, drafts[source], saves)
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
