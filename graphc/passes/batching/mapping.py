"""The one fallback: a native loop over the examples."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from graphc.ir.graph import Variable
from graphc.ops.batching import Operand
from graphc.ops.loop import Loop, Record
from graphc.ops.shape import integer
from graphc.passes.autodiff.loops import Scan
from graphc.passes.loops.build import Results, build_loop


def loop_over_examples(
    draft: Loop, initials: Sequence[Variable], operands: Mapping[Variable, Operand], size: Variable
) -> Results:
    """Applies a loop with no items or constants yet, whose body reads the keys of `operands`."""
    roots = {x: x.type.clone()(x.name) for x in operands}
    items = {roots[x]: given.value for x, given in operands.items() if given.batched}
    bound = {roots[x]: given.value for x, given in operands.items() if not given.batched}
    loop = replace(draft, items=tuple(items), name="the loop of `vectorize` over the examples")
    return build_loop(loop.substituted(roots), initials, list(items.values()), integer(0), size, bound=bound)


def map_examples(
    outputs: Sequence[Variable], operands: Mapping[Variable, Operand], size: Variable, family: Hashable = None
) -> Sequence[Variable]:
    """`outputs` for each example, computed from the variables that `operands` stand for."""
    draft = Scan((), (), (), tuple(Record(y, y.label) for y in outputs), family=family or object())
    return loop_over_examples(draft, [], operands, size).histories
