"""How the user wrote a node, where its op and inputs leave that open.

`m[1:][:, i]` and `m[1:, i]` are the same nodes, but `set_subtensor` gives `m[1:]` for one and `m` for the
other. A node's `syntax` tells them apart. It names no variable, only positions relative to the node, so it
holds for a copy of the node too. No pass reads it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from graphc.ir.graph import Variable

# A way up the graph from a variable: at each step, the position of an input of the owner.
Path: TypeAlias = tuple[int, ...]


def follow(x: Variable, path: Path) -> Variable | None:
    """The variable at the end of `path`, or None if the graph has no such path."""
    for position in path:
        if x.owner is None or position >= len(x.owner.inputs):
            return None
        x = x.owner.inputs[position]
    return x


def _path(start: Variable, end: Variable, avoided: Variable) -> Path | None:
    pending: list[tuple[Variable, Path]] = [(start, ())]
    seen = {avoided}
    for x, path in pending:
        if x is end:
            return path
        if x.owner is not None and x not in seen:
            seen.add(x)
            pending += [(y, (*path, position)) for position, y in enumerate(x.owner.inputs)]
    return None


class Subscript(NamedTuple):
    """`base[key]`, which ends a chain of `depth` nodes. `mask` leads to the key, if that is a lone mask."""

    depth: int
    mask: Path | None = None


def mark_subscript(selected: Variable, base: Variable, mask: Variable | None = None) -> bool:
    """Records that `selected` is `base[key]`, if it is a selection of the elements of `base`."""
    inner, depth = selected, 0
    while inner is not base and inner.owner is not None and inner.owner.op.picks_elements:
        inner, depth = inner.owner.inputs[0], depth + 1
    if inner is not base or not depth or selected.owner is None:
        return False
    selected.owner.syntax = Subscript(depth, None if mask is None else _path(selected, mask, base))
    return True


def subscript_of(x: Variable) -> tuple[Variable, Variable | None] | None:
    """For `x = base[key]`: the base, and the key if it is a lone mask."""
    if x.owner is None or not isinstance(syntax := x.owner.syntax, Subscript):
        return None
    base = x
    for _ in range(syntax.depth):
        if base.owner is None or not base.owner.op.picks_elements:  # a link has been replaced
            return None
        base = base.owner.inputs[0]
    mask = None if syntax.mask is None else follow(x, syntax.mask)
    return base, mask if mask is not None and mask.dtype == "bool" and mask.ndim <= base.ndim else None


class ShapeVector:
    """`x.shape`, which unpacks to its entries."""


class PythonComparison(NamedTuple):
    """A Python comparison operator. `truth` is what `bool` gives, or None if it raises."""

    truth: bool | None


Syntax: TypeAlias = Subscript | ShapeVector | PythonComparison


def marked(x: Variable, syntax: Syntax) -> Variable:
    """`x`, which a new node computes, with that node's syntax set."""
    assert x.owner is not None
    x.owner.syntax = syntax
    return x
