"""Finds the nodes around a product that can work on its blocks, and the loops that they need."""

import heapq
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphc.ir.graph import Apply, Variable
from graphc.passes.shapes.program import Step
from graphc.passes.tiling.dataflow import Dataflow, holds_back, is_product, waits_for_all
from graphc.passes.tiling.grids import Grid, Labelled, labelled_by


@dataclass(frozen=True)
class Chain:
    flow: Dataflow
    grid: Grid
    # The fewest elements of a tensor that counts as wide.
    wide: int
    # In the program's order. Each has all the tiled dims.
    members: Mapping[Apply, Labelled]
    # The number of each member's loop. A total is complete only after its loop, so its readers need another.
    phases: Mapping[Apply, int]
    # For the other steps that depend on members, how many loops must run first.
    waits: Mapping[Step, int]

    def is_wide(self, x: Variable) -> bool:
        return self.flow.count(x) >= self.wide

    def member_of(self, x: Variable) -> Labelled | None:
        return self.members.get(x.owner) if x.owner is not None else None


def _touches_wide(flow: Dataflow, member: Labelled, grid: Grid, wide: int) -> bool:
    tensors = [*member.operands(grid.tiled), (member.node.outputs[0], member.result(grid.tiled))]
    return any(flow.count(x) >= wide and any(grid.rows in axis for axis in spec) for x, spec in tensors)


def _flooded(flow: Dataflow, seed: Labelled, grid: Grid, wide: int) -> dict[Apply, Labelled]:
    """Follows the widest tensors first, so that those are cut alike by their writers and readers."""
    members: dict[Apply, Labelled] = {}
    turns, everything = itertools.count(), grid.with_columns
    pending = [(0, next(turns), seed)]

    def neighbours(member: Labelled) -> Iterator[tuple[Variable, Labelled | None]]:
        y = member.node.outputs[0]
        for user in () if member.reduced(grid.tiled) else flow.users[y]:
            if isinstance(user, Apply) and user not in members:
                yield y, labelled_by(user, user.inputs.index(y), member.result(everything), grid, grid.tiled)
        for x, spec in member.operands(everything):
            node, has_all = flow.node_of(x), all(any(dim in axis for axis in spec) for dim in grid.tiled)
            if node and node not in members and has_all and x in flow.from_product and flow.count(x) >= wide:
                yield x, labelled_by(node, -1, spec, grid, grid.tiled)

    while pending:
        member = heapq.heappop(pending)[-1]
        if members.setdefault(member.node, member) is member:
            for x, found in neighbours(member):
                if found and (not is_product(found.node) or _touches_wide(flow, found, grid, wide)):
                    heapq.heappush(pending, (-flow.count(x), next(turns), found))
    return {node: members[node] for node in sorted(members, key=flow.positions.__getitem__)}


def _in_step(
    members: Mapping[Apply, Labelled], member: Labelled, grid: Grid
) -> Iterator[tuple[Variable, bool]]:
    """Each operand, and whether a member computes just the block of it that this one reads."""
    for x, spec in member.operands(grid.tiled):
        maker = members.get(x.owner) if x.owner else None
        yield x, maker is not None and not maker.reduced(grid.tiled) and maker.result(grid.tiled) == spec


def _earliest(flow: Dataflow, members: Mapping[Apply, Labelled], grid: Grid) -> dict[Step, int]:
    """For each step that depends on a member, or is one, the fewest loops that have run once it has."""
    done: dict[Step, int] = {}
    first, last = (flow.positions[node] for node in (next(iter(members)), next(reversed(members.keys()))))  # type: ignore[call-overload]
    floor = highest = 0

    def after(x: Variable) -> int:
        return done.get(flow.definers.get(x), 0)  # type: ignore[arg-type]

    for step in flow.steps[first : last + 1]:
        if isinstance(step, Apply) and step in members:
            needs = [after(x) - is_own for x, is_own in _in_step(members, members[step], grid)]
            done[step] = max([floor, *needs]) + 1
        elif count := highest if waits_for_all(step) else max([floor, *map(after, flow.reads[step])]):
            done[step] = count
            floor = count if holds_back(step) else floor
        highest = max(highest, done.get(step, 0))
    return done


def chain_around(flow: Dataflow, seed: Labelled, grid: Grid, wide: int) -> Chain | None:
    members = _flooded(flow, seed, grid, wide)
    if len(members) == 1:
        return None
    while True:
        done, kept = _earliest(flow, members, grid), dict[Apply, Labelled]()
        # A node is of use in a loop only if it follows another there, or goes on from a wide one.
        for node, member in members.items():
            makers = [
                (x, x.owner, is_own) for x, is_own in _in_step(members, member, grid) if x.owner in kept
            ]
            if is_product(node) or any(
                done[m] == done[node] or (is_own and flow.count(x) >= wide) for x, m, is_own in makers
            ):
                kept[node] = member
        if len(kept) == len(members):
            break
        members = kept

    # A wide value that only later loops read is computed in the first of those.
    phases = {node: done.pop(node) - 1 for node in members}
    latest: dict[Variable, int] = {}
    for node in reversed(members):
        y = node.outputs[0]
        if flow.count(y) >= wide and y not in flow.results and all(user in members for user in flow.users[y]):
            phases[node] = max(phases[node], latest.get(y, 0))
        for x, is_own in _in_step(members, members[node], grid):
            limit = phases[node] - (not is_own)
            latest[x] = min(latest.get(x, limit), limit)
    return Chain(flow, grid, wide, members, phases, done)


def reduces_across_rows(chain: Chain) -> bool:
    """Whether the chain goes on from a total for each column."""
    return any(
        chain.grid.rows in member.reduced(chain.grid.tiled)
        and not is_product(node)
        and chain.is_wide(node.inputs[0])
        and chain.phases[node] < max(chain.phases.values())
        for node, member in chain.members.items()
    )
