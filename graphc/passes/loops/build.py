"""Builds a loop from a traced body, and extends one with further sequences or records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.ir.graph import Variable
from graphc.ir.traversal import Graph, captures
from graphc.ir.types import TensorType
from graphc.ops.call import Assign, Identity
from graphc.ops.loop import Carry, Loop, Operands, Record
from graphc.ops.shape import integer
from graphc.ops.streams import fold_in, streams_since
from graphc.passes.updates.assignments import assigned_values


class Results(NamedTuple):
    finals: Sequence[Variable]
    histories: Sequence[Variable]


def _counter() -> Carry:
    position = TensorType("int64", ())()
    return Carry(position, position + 1, "the number of the step")


def build_loop(
    draft: Loop,
    initials: Sequence[Variable],
    sequences: Sequence[Variable],
    first: Variable,
    count: Variable,
    since: int = 0,
    bound: Mapping[Variable, Variable] | None = None,
    drawn_since: int | None = None,
) -> Results:
    """Applies a loop that has no constants yet. They are its other roots, and the nodes older than `since`.

    `bound` gives the value of each root that is itself only a placeholder. After its own records, the loop
    records each carry as it was before the step; derivatives need that, and it costs nothing if unused.
    The draws made from node number `drawn_since` on are new at each step.
    """
    outputs, values = draft.body.outputs, bound or {}
    captured = captures(outputs, set(draft.body.inputs), since)
    assigned = assigned_values(
        Graph([*captured, *draft.body.inputs], outputs), lambda x: captured.get(x) is x
    )
    state = [Carry(x, made.value, f"the shared variable {x.label}") for x, made in assigned.items()]
    constants = {x: root for x, root in captured.items() if x not in assigned}
    streams = [] if drawn_since is None else streams_since(captured, drawn_since)
    counter = [_counter()] if streams else []
    keyed = {x: fold_in(captured[x], counter[0].current) for x in streams}
    carries = (*draft.carries, *state, *counter)
    records = (*draft.records, *(Record(carry.current) for carry in carries))
    loop = replace(draft, constants=tuple(constants.values()), carries=carries, records=records)
    loop = loop.substituted(captured | keyed)
    targets = [values.get(target, target) for target in assigned]
    starts = [*initials, *targets, *(integer(0) for _ in counter)]
    node = loop.apply(Operands([values.get(x, x) for x in constants], starts, sequences, first, count))
    finals, histories = loop.finals(node)[: len(initials)], loop.histories(node)[: len(draft.records)]
    stores = [
        Assign().apply(*pair) for pair in zip(loop.finals(node)[len(initials) :], targets, strict=False)
    ]
    if stores:
        finals, histories = ([Identity().apply(y, *stores) for y in part] for part in (finals, histories))
    return Results(finals, histories)


def with_sequences(
    loop: Loop, operands: Operands, sequences: Mapping[Variable, Variable]
) -> tuple[Loop, Operands]:
    """The loop reads some values of its body from these sequences, rather than compute them."""
    items = {x: x.clone() for x in sequences}
    loop = replace(loop, items=(*loop.items, *items.values())).substituted(items)
    return loop, operands._replace(sequences=[*operands.sequences, *sequences.values()])


def applied_recording(
    loop: Loop, operands: Operands, values: Sequence[Variable]
) -> tuple[list[Variable], dict[Variable, Variable]]:
    """The outputs of a loop, and the histories of some further values of its body."""
    outputs = replace(loop, records=(*loop.records, *map(Record, values))).apply(operands).outputs
    count = len(outputs) - len(values)
    return list(outputs[:count]), dict(zip(values, outputs[count:], strict=True))
