"""The chains of updates that make the versions of a table, and whether they touch little of it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphc.ir import sizes
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Size
from graphc.ops.indexing import Region
from graphc.ops.primitive import operand_of, shape_of
from graphc.passes.shapes.program import CarriedValue, Phi, ProgramLoop
from graphc.passes.simplify.table import selected_shape

# An element costs about this many times more in a log than in a pass over a table, besides a fixed cost.
RATIO, OVERHEAD = 16, 128
# What a length that is given at run time may grow to, and the guess at the steps of a loop that may stop.
_LONG, _USUAL_STEPS = 1 << 20, 256


def is_small(count: Size, table: Variable) -> bool:
    """Whether so many elements are few beside the table, or may be in a later call with other lengths."""
    whole = sizes.product(shape_of(table))
    return any(
        RATIO * sizes.hint(sizes.substitute(count, grown)) + OVERHEAD
        <= sizes.hint(sizes.substitute(whole, grown))
        for grown in [{}, *({symbol: _LONG} for symbol in sizes.symbols(whole))]
    )


class Definition(NamedTuple):
    """An update or an inner loop that makes the next version of a table from the one `before`."""

    step: Apply | ProgramLoop
    before: Variable
    after: Variable
    # The updates that it consists of, and about how many times each runs.
    updates: Mapping[Apply, Size]


def definitions_in(loop: ProgramLoop) -> dict[Variable, Definition]:
    """The definition of each value of a loop's body that is made by updates alone."""
    found = {}
    for step in loop.flat_body:
        if isinstance(step, Apply) and step.op.update_mode:
            found[step.outputs[0]] = Definition(step, step.inputs[0], step.outputs[0], {step: 1})
        elif isinstance(step, ProgramLoop):
            inner = definitions_in(step)
            for carry in step.carries:
                if (chain := chain_of(carry, inner)) is not None:
                    updates = {node: times * trip_count(step) for node, times in updates_in(chain).items()}
                    found[carry.final] = Definition(step, carry.initial, carry.final, updates)
    return found


def chain_of(carry: CarriedValue, definitions: Mapping[Variable, Definition]) -> list[Definition] | None:
    """The definitions that lead from a carry to its next value, or None if anything else does."""
    chain, x = [], carry.next
    while (x := operand_of(x, Phi) or x) is not carry.current:
        if x not in definitions:
            return None
        chain.append(definitions[x])
        x = definitions[x].before
    return chain[::-1]


def trip_count(loop: ProgramLoop) -> Size:
    """An estimate, if the loop may stop early."""
    return loop.header.count if loop.header.stop == 0 else sizes.minimum(loop.header.count, _USUAL_STEPS)


def updates_in(definitions: Iterable[Definition]) -> dict[Apply, Size]:
    return {node: times for definition in definitions for node, times in definition.updates.items()}


def elements_written(definitions: Iterable[Definition]) -> Size:
    return sizes.total(
        times * sizes.product(selected_shape(Region.of(node), node.outputs[0]))
        for node, times in updates_in(definitions).items()
    )
