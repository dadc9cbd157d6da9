"""Labels for a loop's operands, outputs and body variables. Those that correspond have the same number."""

from graphc.inspection.subjects import operands_of
from graphc.ir.constants import scalar_value
from graphc.ir.graph import Apply, Variable
from graphc.ops.loop import Loop, Record

_STEPS = "number of steps"


def _numbered(words: str, count: int) -> list[str]:
    return [f"{words} {k}" for k in range(count)]


def _is_for_gradients(record: Record) -> bool:
    return record.label == Record(record.value).label


def _histories(loop: Loop) -> list[str]:
    carried = {carry.current: f"carried {k}" for k, carry in enumerate(loop.carries)}
    return [
        f"all steps of {carried.get(r.value, f'value {k}') if _is_for_gradients(r) else f'output {k}'}"
        for k, r in enumerate(loop.records)
    ]


def _inputs(loop: Loop, carried: str, item: str) -> list[str]:
    return [
        *_numbered("non-sequence", len(loop.constants)),
        *_numbered(carried, len(loop.carries)),
        *_numbered(item, len(loop.items)),
    ]


def operand_roles(loop: Loop | None, node: Apply) -> list[tuple[Variable, str]]:
    """Each operand, and its role if the node is a loop's. A first step of 0 is left out."""
    if loop is None:
        return [(x, "") for x in (operands_of(node) if node.op.is_lazy else node.inputs)]
    *operands, first, count = node.inputs
    return [
        *zip(operands, _inputs(loop, "start of carried", "sequence"), strict=True),
        *([] if scalar_value(first) == 0 else [(first, "first step")]),
        (count, _STEPS if loop.stop is None else "most steps"),
    ]


def output_roles(loop: Loop) -> list[str]:
    return [*_numbered("last of carried", len(loop.carries)), _STEPS, *_histories(loop)]


def input_roles(loop: Loop) -> dict[Variable, str]:
    return dict(zip(loop.body.inputs, _inputs(loop, "carried", "each row of sequence"), strict=True))


def root_roles(loop: Loop) -> list[str]:
    histories = list(zip(_histories(loop), loop.records, strict=True))
    return [
        *_numbered("next of carried", len(loop.carries)),
        *(words + ", if a gradient needs them" * _is_for_gradients(record) for words, record in histories),
        *["until"] * (loop.stop is not None),
        *(f"a condition for keeping {words}" for words, record in histories for _ in record.guard),
    ]
