"""How the tensors of a chain are cut into blocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from graphc.ir import sizes
from graphc.ir.axes import AxisMap
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Size
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.program import tensor_inputs


@dataclass(frozen=True, eq=False)
class Dim:
    """A length that runs through the tensors of a chain, whichever of their axes it is."""

    length: Size


Dims: TypeAlias = tuple[Dim, ...]
# An axis is a product of these, outermost first. A plain length stands for one that nothing cuts.
Factor: TypeAlias = Dim | Size
# The factors of each axis of a tensor. An axis without a `Dim` has none.
Spec: TypeAlias = tuple[tuple[Factor, ...], ...]


def length_of(factor: Factor) -> Size:
    return factor.length if isinstance(factor, Dim) else factor


def dims_in(*specs: Spec) -> set[Dim]:
    return {factor for spec in specs for axis in spec for factor in axis if isinstance(factor, Dim)}


def _only(dims: Dims, axis: Sequence[Factor]) -> tuple[Factor, ...]:
    kept = tuple([factor if factor in dims else length_of(factor) for factor in axis if factor != 1])
    return kept if any(isinstance(factor, Dim) for factor in kept) else ()


class Grid(NamedTuple):
    """A block has one element of each of the `outer` dims, and some of the `rows`."""

    outer: Dims
    rows: Dim
    # The other long dim of the chain's widest tensors. A mask may rule out parts of it.
    columns: Dim

    @property
    def tiled(self) -> tuple[Dim, ...]:
        return (*self.outer, self.rows)

    @property
    def with_columns(self) -> Dims:
        return (*self.outer, self.rows, self.columns)

    def is_contiguous(self, spec: Spec, cut: Dims) -> bool:
        """Whether a block is one slice along each axis, if these dims are cut."""
        for axis in (axis for axis in spec if len(axis) > 1):
            first = next((k for k, factor in enumerate(axis) if factor not in self.outer), len(axis))
            if any(factor in cut for factor in axis[first + 1 :]):
                return False
        return True


class Labelled:
    """A node, with the factors that each label of its axes stands for. Specs name only `cut` dims."""

    def __init__(self, node: Apply, axes: AxisMap, factors: Mapping[int, tuple[Factor, ...]]) -> None:
        self.node, self.axes, self._factors = node, axes, factors
        self._specs: dict[Dims, list[Spec]] = {}

    def specs(self, cut: Dims) -> list[Spec]:
        """Those of its inputs, and then that of its output."""
        if cut not in self._specs:
            everything = (*self.axes.inputs, self.axes.output)
            axes = {axis for labels in everything for axis in labels}
            own = {
                axis: _only(cut, [f for label in axis for f in self._factors.get(label, ())]) for axis in axes
            }
            self._specs[cut] = [tuple([own[axis] for axis in labels]) for labels in everything]
        return self._specs[cut]

    def result(self, cut: Dims) -> Spec:
        return self.specs(cut)[-1]

    def operands(self, cut: Dims) -> list[tuple[Variable, Spec]]:
        return list(zip(self.node.inputs, self.specs(cut)[:-1], strict=False))

    def reduced(self, cut: Dims) -> set[Dim]:
        """The dims along which a block of the node gives only a term of its result."""
        return dims_in(*self.specs(cut)) - dims_in(self.result(cut)) if self.axes.combiner else set()

    def is_contiguous(self, grid: Grid, cut: Dims) -> bool:
        return all(grid.is_contiguous(spec, cut) for spec in self.specs(cut))


def _shared_out(factors: Sequence[Factor], lengths: Sequence[Size]) -> list[tuple[Factor, ...]] | None:
    """The factors of an axis, among the axes that it is split into."""
    shares, rest = [], list(factors)
    for length in lengths:
        share: list[Factor] = []
        while sizes.product(map(length_of, share)) != length:
            if not rest:
                return None
            share.append(rest.pop(0))
        shares.append(tuple(share))
    return shares


def _labelled_by(node: Apply, axes: AxisMap, position: int, spec: Spec, needed: Dims) -> Labelled | None:
    everything = [*axes.inputs, axes.output]
    tensors = zip((*tensor_inputs(node), node.outputs[0]), everything, strict=True)
    lengths = {
        axis[0]: n
        for x, labels in tensors
        for axis, n in zip(labels, shape_of(x), strict=True)
        if len(axis) == 1
    }
    factors: dict[int, tuple[Factor, ...]] = {label: (length,) for label, length in lengths.items()}
    for labels, given in zip(everything[position], spec, strict=True):
        shares = [given] if len(labels) == 1 else _shared_out(given, [lengths[label] for label in labels])
        if given and labels and shares is not None:
            factors.update(zip(labels, shares, strict=True))
        elif any(factor in needed for factor in given):
            return None
    return Labelled(node, axes, factors)


def labelled_by(node: Apply, position: int, spec: Spec, grid: Grid, cut: Dims) -> Labelled | None:
    """The node, given the spec of one input, or of its output if `position` is -1.

    None unless it can work on blocks along the dims that are `cut`.
    """
    for axes in () if node.op.side_effects else node.op.axis_maps(node):
        if (found := _labelled_by(node, axes, position, spec, cut)) and found.is_contiguous(grid, cut):
            return found
    return None
