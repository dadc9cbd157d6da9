"""Makes a loop of expressions on placeholders: it finds their constants, and makes assignments carries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.ir.graph import Variable
from graphc.ir.origin import current_origin
from graphc.ir.traversal import captures, in_written_order, rebuild
from graphc.ops.call import Assign, Call, Identity
from graphc.ops.loop import Carry, Loop, Operands, Record
from graphc.passes.inline import Inliner


class Results(NamedTuple):
    finals: Sequence[Variable]
    histories: Sequence[Variable]


def _assignments(
    outputs: Sequence[Variable], captured: Mapping[Variable, Variable]
) -> dict[Variable, Variable]:
    """What is assigned to captured roots. Only calls that assign are opened, so other overrides hold."""
    found: dict[Variable, list[Variable]] = {}
    seen = set(captured)
    pending = [outputs]
    while pending:
        for node in in_written_order(pending.pop(), seen):
            seen.update(node.outputs)
            if isinstance(node.op, Assign):
                if captured.get(node.inputs[1]) is node.inputs[1]:
                    found.setdefault(node.inputs[1], []).append(node.inputs[0])
            elif isinstance(node.op, Call) and node.op.assigns:
                pending.append(node.op.expand(node))
    for target, values in found.items():
        if len(values) > 1 and len(set(Inliner(list(captured)).inline(values))) > 1:
            raise ValueError(
                f"One step of the loop assigns two different values to {target.label}.\n{current_origin()}"
            )
    return {target: values[0] for target, values in found.items()}


def build_loop(
    draft: Loop,
    initials: Sequence[Variable],
    sequences: Sequence[Variable],
    first: Variable,
    count: Variable,
    since: int = 0,
    bound: Mapping[Variable, Variable] | None = None,
) -> Results:
    """Applies a loop that has no constants yet. They are its other roots, and the nodes older than `since`.

    `bound` gives the value of each root that is itself only a placeholder. After its own records, the loop
    records each carry as it was before the step; derivatives need that, and it costs nothing if unused.
    """
    outputs, values = draft.body.outputs, bound or {}
    captured = captures(outputs, set(draft.body.inputs), since)
    assigned = _assignments(outputs, captured)
    state = [
        Carry(target, value, f"the shared variable {target.label}") for target, value in assigned.items()
    ]
    constants = {x: root for x, root in captured.items() if x not in assigned}
    carries = (*draft.carries, *state)
    records = (*draft.records, *(Record(carry.current) for carry in carries))
    loop = replace(draft, constants=tuple(constants.values()), carries=carries, records=records)
    loop = loop.with_outputs(rebuild(loop.body.outputs, captured))
    targets = [values.get(target, target) for target in assigned]
    node = loop.apply(
        Operands([values.get(x, x) for x in constants], [*initials, *targets], sequences, first, count)
    )
    finals, histories = loop.finals(node)[: len(initials)], loop.histories(node)[: len(draft.records)]
    stores = [Assign().apply(*pair) for pair in zip(loop.finals(node)[len(initials) :], targets, strict=True)]
    if stores:
        finals, histories = ([Identity().apply(y, *stores) for y in part] for part in (finals, histories))
    return Results(finals, histories)
