"""What slices and gathers share: a lookup by a key, and the update of what that key selects."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from graphc.ir import sizes
from graphc.ir.dtypes import DTYPES
from graphc.ir.facts import Facts
from graphc.ir.fields import need
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Derivative, Reads
from graphc.ir.sizes import Shape, Size
from graphc.ops.batching import Operand
from graphc.ops.checks import need_dtype
from graphc.ops.primitive import Linear, Primitive
from graphc.ops.shape import filled_like, sum_like

if TYPE_CHECKING:
    from graphc.ops.slicing import Span


def require_in_range(facts: Facts, low: Size, high: Size, x: Variable, axis: int, shape: Shape) -> None:
    message = "Index {} is out of range for axis {} of {}, which has shape {}."
    facts.require(sizes.less(high, shape[axis]), IndexError, message, high, axis, x.label, shape)
    facts.require(1 - sizes.less(low, -shape[axis]), IndexError, message, low, axis, x.label, shape)


def require_fits_region(facts: Facts, y: Variable, region: Shape) -> None:
    shape = facts.shape(y)
    message = "Cannot put {}, of shape {}, into a selection of shape {}."
    facts.require_fit(shape, region, message, y.label, shape, region)


class Lookup(Linear):
    """(x, *key) -> x[key]."""

    picks_elements = is_lookup = True

    def update(self, adds: bool) -> Update:
        """The op that writes what this one reads."""
        raise NotImplementedError

    def subscript(self, key: Sequence[Any]) -> tuple[Any, ...]:
        """The key as NumPy takes it: an index or a slice for each leading axis."""
        raise NotImplementedError

    def spans(self, key: Iterable[Size], shape: Shape) -> list[Span] | None:
        """The range that it selects on each axis, or None if it selects by index tensors."""
        return None

    def row_numbers(self, key: Sequence[Variable], shape: Sequence[Variable]) -> Variable:
        """The number of each selected row, counting over leading axes of this shape."""
        raise NotImplementedError

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        x, *key = node.inputs
        return [self.update(adds=True).apply(filled_like(x, 0, g.dtype), g, *key)]


class Update(Primitive):
    """(x, y, *key): a copy of `x` in which `y` replaces, or is added to, a selection.

    `y` has the dtype of `x`, and broadcasts to the selection.
    """

    adds: bool

    @property
    def update_mode(self) -> Literal["set", "add"]:  # type: ignore[override]
        return "add" if self.adds else "set"

    def selection(self) -> Lookup:
        """The op that reads what this one writes."""
        raise NotImplementedError

    def connects(self, node: Apply, input: int, output: int) -> bool:
        return input < 2

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        _, y, *key = node.inputs
        outside = g if self.adds else self.apply(g, filled_like(y, 0), *key)
        return [outside, sum_like(self._surviving(node, self.selection().apply(g, *key)), y)]

    def _surviving(self, node: Apply, selected: Variable) -> Variable:
        """`selected`, less the positions whose write is overwritten by a later one."""
        return selected

    def added_for_all(self, x: Variable, y: Operand, *key: Operand) -> Variable:
        """`x` with the additions of all the examples of a batch. Some part of the key is batched."""
        raise NotImplementedError

    def check_operands(self, x: Variable, y: Variable, *key: Variable) -> None:
        self.selection().check_operands(x, *key)
        need_dtype(DTYPES, x, y)
        need(y.ndim <= self.selection().static_type([x, *key]).ndim, "a value that fits the selection")

    def linear_in(self, node: Apply) -> Sequence[Sequence[int]]:
        return [(0, 1)]

    def reads_of(self, node: Apply, position: int, output: Reads) -> Reads:
        return Reads(repeated=not node.inputs[position].ndim)


class Region(NamedTuple):
    """The part of a tensor that a lookup selects with a given key."""

    op: Lookup
    key: tuple[Variable, ...]

    @staticmethod
    def of(node: Apply) -> Region:
        """What a lookup reads, or an update writes."""
        if isinstance(node.op, Update):
            return Region(node.op.selection(), node.inputs[2:])
        assert isinstance(node.op, Lookup)
        return Region(node.op, node.inputs[1:])

    @property
    def subscript(self) -> tuple[Any, ...]:
        return self.op.subscript(self.key)

    @property
    def keyed_axes(self) -> int:
        """How many leading axes the key restricts. The remaining axes make a row."""
        parts = ((i.start, i.stop, i.step) if isinstance(i, slice) else (i,) for i in self.subscript)
        return max((n for n, own in enumerate(parts, 1) if any(p is not None for p in own)), default=0)

    def read(self, x: Variable) -> Variable:
        return self.op.apply(x, *self.key)

    def write(self, x: Variable, values: Variable, adds: bool = False) -> Variable:
        return self.op.update(adds).apply(x, values, *self.key)


def updates_among(nodes: Iterable[Apply | None]) -> dict[Apply, Update]:
    return {node: node.op for node in nodes if node is not None and isinstance(node.op, Update)}


def versions_of(x: Variable) -> list[Variable]:
    """`x`, and what it was before each of the updates that make it."""
    found = [x]
    while (node := found[-1].owner) is not None and node.op.update_mode:
        found.append(node.inputs[0])
    return found
