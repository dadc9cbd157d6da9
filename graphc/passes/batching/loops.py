"""A loop that takes the same steps for every example is batched by batching its step."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from graphc.ir.graph import Apply, Variable
from graphc.ops.batching import Operand, batch_of, typed_like
from graphc.ops.loop import Loop
from graphc.ops.shape import move_axis
from graphc.ops.slicing import history_behind
from graphc.passes.batching.analysis import batched_in_loop
from graphc.passes.batching.driver import Batcher, higher_order_rule

# Loops merge only if they are one object, and an override's gradient batches its forward loop again.
_known: WeakKeyDictionary[Loop, dict[tuple[bool, ...], Loop]] = WeakKeyDictionary()


def _with_batched_step(loop: Loop, flags: Sequence[bool]) -> Loop:
    pairs = zip(loop.body.inputs, flags, strict=True)
    step = Batcher(
        loop.body, [Operand(batch_of(x) if flag else Variable(x.type, x.name), flag) for x, flag in pairs]
    )
    nexts = [
        typed_like(step[c.next].stacked(step.size), c.current)
        if step[c.current].batched
        else step[c.next].value
        for c in loop.carries
    ]
    return replace(
        loop,
        constants=tuple(step[x].value for x in loop.constants),
        carries=tuple(carry._replace(current=step[carry.current].value) for carry in loop.carries),
        items=tuple(step[x].value for x in loop.items),
        family=object(),
    ).with_outputs([*nexts, *(step[y].value for y in loop.body.outputs[len(nexts) :])])


@higher_order_rule.register
def loop_over_batch(op: Loop, node: Apply, size: Variable, *operands: Operand) -> Sequence[Variable]:
    inner = batched_in_loop(op, [x.batched for x in operands])
    flags, versions = tuple(x in inner for x in op.body.inputs), _known.setdefault(op, {})
    if flags not in versions:
        versions[flags] = _with_batched_step(op, flags)
    loop, values = versions[flags], []
    for x, given in zip(op.body.inputs, operands, strict=False):
        if x not in inner:
            values.append(given.value)
        elif x in op.items:
            # A derivative's loop must read a history itself, not a view of it, to find its residuals.
            values.append(history_behind(given.value) or move_axis(given.value, 0, 1))
        else:
            values.append(typed_like(given.stacked(size), x))
    node = loop.apply(loop.operands([*values, *(x.value for x in operands[-2:])]))
    pairs = zip(loop.histories(node), op.records, strict=True)
    histories = [move_axis(history, 1, 0) if record.value in inner else history for history, record in pairs]
    return [*loop.finals(node), loop.steps(node), *histories]
