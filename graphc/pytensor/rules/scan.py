"""`Scan`. PyTensor keeps each state in a buffer of rows, of which graphc carries only those within reach."""

from collections.abc import Sequence
from itertools import islice, pairwise

from pytensor.scan.op import Scan as PyTensorScan

import graphc.tensor as T
from graphc.ir.constants import scalar_value
from graphc.ir.graph import Variable, next_node_number
from graphc.ops.batching import example_of
from graphc.ops.elementwise import cast
from graphc.ops.loop import Carry, Record
from graphc.ops.shape import integer, lengths, with_pattern
from graphc.passes.autodiff.loops import Scan
from graphc.passes.loops.build import build_loop
from graphc.pytensor.table import rule
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node, is_native, known_lengths


def _last(rows: Variable, count: Variable) -> Variable:
    known = scalar_value(count)
    return rows[-int(known) :] if known else rows[T.maximum(lengths(rows)[0] - count, 0) :]


def _kept(initial: Variable | None, history: Variable, size: Variable, spare: Variable) -> Variable:
    """A buffer of `size` rows after the loop. A short one is a ring, and a long one has rows to spare."""
    rows = _last(history, size)
    return T.concatenate([rows if initial is None else _last(T.concatenate([initial, rows]), size), spare])


@rule(PyTensorScan, objects=True)
def _scan(t: Translator, node: Node, steps: Variable, *_: Variable) -> Sequence[Variable] | None:
    op, info, xs = node.op, node.op.info, [t[v] for v in node.inputs]
    traced = node.outputs[: len(node.outputs) - info.n_untraced_sit_sot]
    if not all(map(is_native, [*op.outer_seqs(node.inputs), *traced])):
        return None
    steps = cast(steps, "int64")
    # PyTensor's gradient has states that it writes at several taps. Each step takes in a row of those.
    accumulators, states = op.outer_mitmot(xs), [*op.outer_mitsot(xs), *op.outer_sitsot(xs)]
    buffers, count = [*accumulators, *states], len(accumulators)
    depths = [-min(0, *taps) for taps in info.tap_array]
    writes = [*info.mit_mot_out_slices, *[(0,)] * len(states)]
    widths = [
        depth + max(*reads, *written)
        for depth, reads, written in zip(depths, info.tap_array, writes, strict=True)
    ]
    sequences = [*op.outer_seqs(xs), *(x[width:] for x, width in zip(accumulators, widths, strict=False))]
    initials = [
        *(x[row] for x, width in zip(buffers, widths, strict=True) for row in range(width)),
        *op.outer_untraced_sit_sot(xs),
    ]

    since = next_node_number()
    items, currents = [example_of(x) for x in sequences], [x.type() for x in initials]
    remaining = iter(currents)
    windows = [dict(enumerate(islice(remaining, width))) for width in widths]
    for window, width, item in zip(windows, widths, items[info.n_seqs :], strict=False):
        window[width] = item
    taps = [
        w[depth + tap]
        for w, depth, reads in zip(windows, depths, info.tap_array, strict=True)
        for tap in reads
    ]
    results = iter(t.inner(op.fgraph, [*items[: info.n_seqs], *taps, *remaining, *op.outer_non_seqs(xs)]))
    for window, depth, written in zip(windows, depths, writes, strict=True):
        window.update({depth + tap: cast(next(results), window[0].dtype) for tap in written})
    recorded = [w[0 if k < count else len(w) - 1] for k, w in enumerate(windows)]
    recorded += islice(results, info.n_nit_sot)
    nexts = [
        *(w[row] for w in windows for row in range(1, len(w))),
        *islice(results, info.n_untraced_sit_sot),
    ]
    delays = {old for w in windows[count:] for old, _ in pairwise(list(w.values())[:-1])}
    carries = [
        Carry(old, with_pattern(cast(new, old.dtype), old.broadcastable), "a state", is_delay=old in delays)
        for old, new in zip(currents, nexts, strict=True)
    ]
    stop = cast(next(results), "bool") if info.as_while else None
    truncate = None if op.truncate_gradient == -1 else op.truncate_gradient
    records = tuple(Record(y, "an output") for y in recorded)
    draft = Scan(
        (), tuple(carries), tuple(items), records, stop, truncate=truncate, name=f"the loop {op.name!r}"
    )
    loop = build_loop(draft, initials, sequences, integer(0), steps, since)

    finals, outputs = iter(loop.finals), []
    for k, (buffer, width, history) in enumerate(zip(buffers, widths, loop.histories, strict=False)):
        last = list(islice(finals, width))
        if k < count:
            outputs.append(T.concatenate([history, *(row[None] for row in last), buffer[steps + width :]]))
            continue
        size = known_lengths(node.inputs[1 + info.n_seqs + k], buffer)[0]
        outputs.append(_kept(buffer[:width], history, size, T.zeros_like(buffer[steps + width :])))
    for history, v in zip(loop.histories[len(buffers) :], op.outer_nitsot(node.inputs), strict=True):
        size = cast(t[v], "int64")
        # A truncated gradient ends in zeros. Other loops have rows to spare only if a rewrite has asked for
        # the last few of a shorter history, and zeros would then pass for results.
        unused = 0 if truncate is None else T.maximum(size - steps, 0)
        spare = T.zeros([unused, *lengths(history)[1:]], history.dtype)
        outputs.append(history if v is node.inputs[0] else _kept(None, history, size, spare))
    return [*outputs, *finals]
