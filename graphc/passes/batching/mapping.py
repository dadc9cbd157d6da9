"""The one fallback: a native loop over the examples."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from graphc.ir.graph import Variable
from graphc.ir.traversal import rebuild
from graphc.ops.batching import Operand
from graphc.ops.loop import Record
from graphc.ops.shape import integer
from graphc.passes.autodiff.loops import Scan
from graphc.passes.loops.build import build_loop


def map_examples(
    outputs: Sequence[Variable], operands: Mapping[Variable, Operand], size: Variable, family: Hashable = None
) -> Sequence[Variable]:
    """`outputs` for each example, computed from the variables that `operands` stand for."""
    roots = {x: x.type.clone()(x.name) for x in operands}
    items = {roots[x]: given.value for x, given in operands.items() if given.batched}
    bound = {roots[x]: given.value for x, given in operands.items() if not given.batched}
    values = rebuild(outputs, roots)
    records = tuple(Record(value, y.label) for value, y in zip(values, outputs, strict=True))
    name = "the loop of `vectorize` over the examples"
    draft = Scan((), (), tuple(items), records, name=name, family=family or object())
    return build_loop(draft, [], list(items.values()), integer(0), size, bound=bound).histories
