"""The shared variables that a loop advances, and the dictionary in which `scan` returns them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from graphc.ir.arrays import remedy_for
from graphc.ir.graph import Apply, TensorLike, Variable
from graphc.ir.origin import current_origin, misuse
from graphc.ir.traversal import captures, leaves, rebuild
from graphc.ops.streams import ReadStream
from graphc.passes.updates.assignments import assignments, conflict
from graphc.runtime.assemble import Updates, with_default_updates
from graphc.runtime.shared import SharedVariable
from graphc.runtime.substitute import Pairs, as_pairs, standing_for


class OrderedUpdates(dict[Variable, Variable]):
    """Shared variables and their next values. `+` joins it to another dictionary, or to a list of pairs."""

    def __add__(self, other: Pairs) -> OrderedUpdates:
        joined = OrderedUpdates(self)
        for x, value in as_pairs(other, "updates"):
            if joined.setdefault(x, value) is not value:
                raise misuse(
                    ValueError,
                    f"Both sides of `+` have an update for {x.label}. A loop advances all that its step "
                    "uses, except through `non_sequences`.",
                )
        return joined

    def __radd__(self, other: Pairs) -> OrderedUpdates:
        return OrderedUpdates() + other + self

    # Type checkers should go on refusing other attributes.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            message = f"These are a loop's updates, which have no attribute {name!r}{remedy_for(self)}."
            raise misuse(AttributeError, message)


def step_updates(
    pairs: Sequence[tuple[Variable, TensorLike]],
    outputs: Sequence[Variable],
    fixed: Sequence[Variable],
    carries_draws: bool = False,
) -> dict[Variable, Variable]:
    """The step's own updates, and the default updates of the shared variables that it uses.

    The states of draws are among those only if the loop `carries_draws`, as Theano's does.
    """
    updates: Updates = {}
    for x, value in pairs:
        if not isinstance(x, SharedVariable) or x.storage in updates:
            message = "A step can update each shared variable once, and nothing else"
            raise misuse(TypeError, f"{message}; it cannot update {x.label}.")
        updates[x.storage] = x, standing_for(x, value, "update")
    # As in a function, an assignment takes the place of a default update, and clashes with any other.
    assigned = assignments([*outputs, *(value for _, value in updates.values())], set(fixed))
    stores = {x.storage: made[0] for x, made in assigned.items() if isinstance(x, SharedVariable)}
    for storage in stores.keys() & updates.keys():
        raise conflict(updates[storage][0], current_origin(), stores[storage].origin)

    def advances(x: Variable) -> bool:
        assert isinstance(x, SharedVariable)
        return x.storage not in stores and (carries_draws or not x.is_random)

    with_default_updates(fixed, outputs, updates, {}, advances)
    return dict(updates.values())


def moved_into_step(
    outputs: Sequence[Variable], updated: Collection[Variable], fixed: Collection[Variable], since: int
) -> list[Variable]:
    """Copies the nodes of `outputs` that depend on a shared variable that the step changes, up to `fixed`.

    A loop takes the nodes that are older than its step for constants, so this moves them into the step.
    """
    assigned = assignments(outputs, captures(outputs, (), since))
    changing = {x.storage: x for x in [*assigned, *updated] if isinstance(x, SharedVariable)}
    if not changing:
        return list(outputs)
    boundary = {x: x for x in fixed if x.owner is not None}
    # A clone of a shared variable is that variable.
    clones = {
        x: changing[x.storage]
        for x in leaves(outputs, boundary)
        if isinstance(x, SharedVariable) and x.storage in changing
    }
    moved: set[Variable] = {*changing.values()}

    def renewed(node: Apply) -> Sequence[Variable] | None:
        if moved.isdisjoint(node.inputs):
            return None
        copies = node.inputs if isinstance(node.op, ReadStream) else node.with_inputs(node.inputs).outputs
        moved.update(copies)
        return copies

    return rebuild(outputs, boundary | clones, renewed)
