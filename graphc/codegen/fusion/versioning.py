"""Gives a loop nest a second version for the usual case, in which no run-time length turns out to be 1.

A length that may be 1 has a stride of 0 or 1, which is too little to know for loading a vector.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from graphc.codegen.kernel.ir import AXES, Block, For, Statement, StepT, Store
from graphc.codegen.kernel.traversal import Rewriter, accesses_in, with_stores
from graphc.ir import sizes
from graphc.ir.sizes import Atom, Derived

_COUNTERS = frozenset(AXES)


def _stretch_flags(nest: For) -> list[Atom]:
    positions = [position for access in accesses_in([nest]) for position in access.index]
    terms = [atoms for position in positions for atoms, _ in sizes.terms(position)]
    moving = [atom for atoms in terms if not _COUNTERS.isdisjoint(atoms) for atom in atoms]
    return list(dict.fromkeys(atom for atom in moving if isinstance(atom, Derived) and atom.kind == "zero"))


def _without_false_overlap(store: Store) -> Store:
    index = store.access.index
    return replace(store, overlapping=frozenset(c for c in store.overlapping if c.size not in index))


def versioned(
    statement: Statement, schedule: Callable[[Statement], Iterable[StepT]]
) -> Iterable[StepT | Block[StepT]]:
    """Schedules the statement; or each of its versions, in a branch."""
    flags = _stretch_flags(statement) if isinstance(statement, For) else []
    if not flags:
        return schedule(statement)
    usual = with_stores(Rewriter(dict.fromkeys(flags, 0)).body([statement]), _without_false_overlap)
    none_is_one = sizes.equal(sizes.total(flag.size for flag in flags))
    return [
        Block(none_is_one, usual).expanded(schedule),
        Block(1 - none_is_one, [statement]).expanded(schedule),
    ]
