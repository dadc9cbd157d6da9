"""Saves residuals: a derivative's loop reads costly values from the forward loop's histories.

Users' Python ops count as costly, which is how each runs only once, and keeps a context for each step.
A result of theirs whose shape may change stays in the call's table of contexts, and its handle is recorded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphc.ir.constants import scalar_value
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import Effect, Op
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph
from graphc.ops.external import External, kept, recalled
from graphc.ops.loop import Loop, Operands, Record, loops_among, with_loops_rewritten
from graphc.passes.guards import guards_in
from graphc.passes.loops.analysis import ragged_values
from graphc.passes.loops.cse import AvailableValues
from graphc.passes.shapes.memory import TradeoffPolicy, allow_all


def _runs_python(op: Op) -> bool:
    """Whether it calls the interpreter, as a function that Numba compiled does not."""
    body = op.nested_graph
    if body is not None:
        return any(_runs_python(node.op) for node in body.nodes)
    return isinstance(op, External) and op.native is None


def _lookups(loop: Loop) -> set[Apply]:
    """The nodes that read a part of a carried table. To repeat one would take the table's whole history."""
    tables = {carry.current for carry in loop.carries}
    filled = {c.current for c in loop.carries if c.next.owner and c.next.owner.op.update_mode}
    varying, found = {*tables, *loop.items}, set()
    for node in loop.body.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        if node.op.update_mode and node.inputs[0] in tables:
            tables.update(node.outputs)
            filled.update(node.outputs)
        elif node.op.is_lookup and node.inputs[0] in tables:
            table, *key = node.inputs
            if table in filled or not varying.isdisjoint(key):
                found.add(node)
        elif node.op.is_lookup and node.inputs[0].owner in found:
            found.add(node)
    return found


@dataclass
class _Draft:
    """A loop, and the extra sequences that it reads: each is a history, by number, of the loop `source`."""

    loop: Loop
    source: Apply | None = None
    reads: list[int] = field(default_factory=list)


def _equal_placeholders(
    reader: Apply, source: Apply, loops: Mapping[Apply, Loop], forward: Loop
) -> dict[Variable, Variable]:
    """The forward loop's variable for each placeholder of the reader that is sure to equal one."""
    theirs, ours = loops[source].operands(source.inputs), loops[reader].operands(reader.inputs)
    if scalar_value(theirs.first) != 0 and theirs.first is not ours.first:
        return {}
    constants = dict(zip(theirs.constants, forward.constants, strict=True))
    rows = dict(zip(theirs.sequences, forward.items, strict=False))
    rows.update(zip(loops[source].histories(source), (r.value for r in forward.records), strict=False))
    found = [*map(constants.get, ours.constants), *map(rows.get, ours.sequences)]
    pairs = zip((*loops[reader].constants, *loops[reader].items), found, strict=True)
    return {x: equal for x, equal in pairs if equal is not None}


def _share(
    source: Apply, ours: _Draft, theirs: _Draft, equals: dict[Variable, Variable], saves_time: bool
) -> None:
    """`equals` has the forward loop's variable for each of the reader's that is known to equal one."""
    forward, backward = AvailableValues(theirs.loop), ours.loop
    ragged = ragged_values(backward)
    varying = {*(carry.current for carry in backward.carries), *backward.items}
    lookups = _lookups(theirs.loop)
    # What the backward step reads in place of each saved value, and the record behind each new item.
    replacements: dict[Variable, Variable] = {}
    saved: dict[Variable, Record] = {}
    for node, guard in guards_in(backward).items():
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        if not all(x in equals or isinstance(x, Constant) for x in node.inputs):
            continue
        if (original := forward.equal_to(node, [equals.get(x, x) for x in node.inputs])) is None:
            continue
        values = forward.results(original, node)
        equals.update(zip(node.outputs, values, strict=True))
        holds = {(equals.get(condition), wanted) for condition, wanted in guard}.issuperset(
            forward.guards[original]
        )
        # An invariant is cheaper to compute once more, but users' code must not run again.
        calls_out = Effect.CALLS_OUT in node.op.side_effects
        repeats = node.outputs[0] in varying or calls_out
        is_ragged = not ragged.isdisjoint(node.outputs)
        # Only a step that calls Python anyway can afford to keep its values there.
        by_handle = is_ragged and _runs_python(node.op)
        can_save = by_handle or not is_ragged or (calls_out and node.op.nested_graph is None)
        is_worth_it = calls_out or (saves_time and node.op.is_costly) or original in lookups
        if not (repeats and holds and can_save and is_worth_it):
            continue
        label = f"the result of {node.op}, which the gradient needs unless the op is in a `checkpoint`,"
        for y, value in zip(node.outputs, values, strict=True):
            with inheriting(node.origin):
                row = kept(value) if by_handle and y in ragged else value
                item = Variable(row.type, y.name)
                replacements[y] = item if row is value else recalled(item, y.type)
            saved[item] = Record(row, label, forward.guards[original])
    if saved:
        ours.loop = replace(backward, items=(*backward.items, *saved)).substituted(replacements)
        ours.source = source
        ours.reads = list(range(len(theirs.loop.records), len(theirs.loop.records) + len(saved)))
        theirs.loop = forward.with_records(list(saved.values()))


def save_residuals(graph: Graph, allows: TradeoffPolicy = allow_all) -> Graph:
    """Records that nothing turns out to read are dropped later, once shapes are known."""
    loops = loops_among(graph.nodes)
    drafts = {node: _Draft(loop) for node, loop in loops.items()}
    # A second derivative takes from the first before that takes from the original.
    for node in reversed(drafts):
        source = node.inputs[-1].owner
        if source in drafts and node.inputs[-1] is loops[source].steps(source):
            equals = _equal_placeholders(node, source, loops, drafts[source].loop)
            _share(source, drafts[node], drafts[source], equals, allows("residuals", source))
    histories: dict[Apply | None, Sequence[Variable]] = {}

    def rewrite(node: Apply, _: Loop, operands: Operands) -> Sequence[Variable]:
        draft = drafts[node]
        saved = [histories[draft.source][number] for number in draft.reads]
        rebuilt = draft.loop.apply(operands._replace(sequences=[*operands.sequences, *saved]))
        histories[node] = draft.loop.histories(rebuilt)
        return rebuilt.outputs

    return with_loops_rewritten(graph, rewrite) if any(draft.reads for draft in drafts.values()) else graph


def save_results_of_calls(graph: Graph) -> Graph:
    """Saves only the residuals that keep users' code from running again for a gradient."""
    return save_residuals(graph, lambda kind, loop: False)
