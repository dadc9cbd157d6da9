"""Computes a virtual table at a region, and spells one as writes to its base."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from graphc.ir import sizes
from graphc.ir.constants import scalar_constant
from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ir.sizes import MOST_ELEMENTS, Shape, Size
from graphc.ops import scalar
from graphc.ops.control import IfElse
from graphc.ops.elementwise import cast
from graphc.ops.indexing import Update
from graphc.ops.primitive import Primitive, shape_of
from graphc.ops.reduce import Reduce
from graphc.ops.shape import Iota, Reshape, drop_axes, pad_rank
from graphc.ops.slicing import Slice
from graphc.passes.shapes.editor import ProgramEditor, holds
from graphc.passes.shapes.program import Uninitialised, size_of, size_variables
from graphc.passes.simplify.table import stretched_to, uniform_element
from graphc.passes.sparse.analysis import TableAnalysis
from graphc.passes.sparse.regions import Region


class Write(NamedTuple):
    region: Region
    values: Variable
    adds: bool = False

    def to(self, editor: ProgramEditor, table: Variable) -> Variable:
        with editor.under(self.region.condition):
            return editor.phi(editor.add(self.region.write(table, self.values, self.adds)), table)


def _coincide(a: Region, b: Region, shape: Shape) -> Size | None:
    """Whether two regions are the same, if they are sure to be either that or disjoint."""
    if not isinstance(a.op, Slice) or not isinstance(b.op, Slice):
        return None
    same: Size = 1
    for ours, theirs in zip(a.spans(shape), b.spans(shape), strict=True):
        if ours.length is None and theirs.length is None:
            same = same * sizes.equal(ours.start, theirs.start)
        elif ours != theirs:
            return None
    return same


class VirtualTables:
    """Takes the variables of the step as it was. `new` has what stands for each in the editor's steps."""

    def __init__(self, analysis: TableAnalysis, editor: ProgramEditor, new: dict[Variable, Variable]) -> None:
        self._analysis, self._editor, self._new = analysis, editor, new
        # The write that makes a table of its source, for those that are made so.
        self.made_by: dict[Variable, Write] = {}
        self._known: dict[tuple[Variable, Region, Size], Variable] = {}

    def note(self, original: Apply, node: Apply) -> None:
        """`node` stands for a virtual table's own."""
        if isinstance(node.op, Update):
            region = Region.updated_by(node, self._editor.condition)
            self.made_by[original.outputs[0]] = Write(region, node.inputs[1], node.op.adds)

    def read(self, x: Variable, region: Region) -> Variable:
        region = region._replace(condition=1)
        key = x, region, self._editor.condition
        if key not in self._known:
            self._known[key] = self._known.get((x, region, 1)) or self._editor.add(self._read(x, region))
        return self._known[key]

    def _read(self, x: Variable, region: Region) -> Variable:
        whole = shape_of(x)
        if x not in self._analysis.sources:
            return self._part(self._new.get(x, x), region, whole)
        if x in self.made_by:
            return self._written(x, self.read(self._analysis.sources[x][0], region), region)
        node = x.owner
        assert node is not None and isinstance(node.op, Primitive)
        if isinstance(node.op, IfElse):
            taken, sides = size_of(node.inputs[2]), []
            for side, wanted in zip(node.inputs, (True, False), strict=False):
                with self._editor.under(holds(taken, wanted)):
                    sides.append(self.read(side, region))
            return self._editor.choose(taken, *sides)
        operands = [
            self.read(y, region)
            if shape_of(y) == whole
            else self._operand(self._new.get(y, y), region, whole)
            for y in node.inputs
        ]
        with inheriting(node.origin):
            result = node.op.apply(*operands)
        return result if any(y.ndim for y in operands) else stretched_to(result, region.shape(whole))

    def _part(self, x: Variable, region: Region, whole: Shape) -> Variable:
        element = uniform_element(x)
        return region.read(x) if element is None else stretched_to(element, region.shape(whole))

    def _operand(self, x: Variable, region: Region, whole: Shape) -> Variable:
        """The part of one that broadcasts."""
        if all(x.broadcastable):
            return drop_axes(x, range(x.ndim))
        return region.read(stretched_to(x, whole))

    def _written(self, x: Variable, old: Variable, region: Region) -> Variable:
        """What a region of `x` holds, given what it held before the write that makes `x`."""
        (written, values, adds), whole = self.made_by[x], shape_of(x)
        same = _coincide(region, written, whole)
        if same is None:
            # Only the region is read, so the rest of this table need not be filled in.
            scratch = region.write(Uninitialised(x.dtype).apply(*size_variables(whole)), old)
            return region.read(written.write(scratch, values, adds))
        changed = stretched_to(old + values if adds else values, shape_of(old))
        if isinstance(same, int):
            return changed if same else old
        return scalar.switch(cast(self._editor.integer(same), "bool"), changed, old)

    def patches(self, x: Variable) -> list[Write]:
        """Writes that replace each region in which `x` may differ from its base."""
        found = []
        for region in dict.fromkeys(self.made_by[y].region for y in self._analysis.updates_behind(x)):
            with self._editor.under(region.condition):
                found.append(Write(region, self.read(x, region)))
        return found

    def total(self, node: Apply) -> Variable:
        """The sum of a table whose base is zero. Where patches overlap, the last counts."""
        editor, (x,), op = self._editor, node.inputs, node.op
        assert isinstance(op, Reduce)
        patches, claims, taken = self.patches(x), [], 0
        owners = editor.add(Uninitialised("int64").apply(*size_variables(shape_of(x))))
        for region, _, _ in patches:
            shape = region.shape(shape_of(x))
            with editor.under(region.condition):
                numbers = Iota().apply(editor.integer(sizes.product(shape))) + editor.integer(taken)
                claims.append(editor.add(Reshape().apply(numbers, *size_variables(shape))))
            owners, taken = Write(region, claims[-1]).to(editor, owners), taken + MOST_ELEMENTS
        zero = scalar_constant(0, x.dtype)
        total: Variable = zero
        for (region, values, _), claim in zip(patches, claims, strict=True):
            with editor.under(region.condition):
                terms = scalar.switch(scalar.eq(region.read(owners), claim), values, zero)
                part = editor.add(
                    replace(op, axes=tuple(range(terms.ndim))).apply(terms) if terms.ndim else terms
                )
            total = total + (part if region.condition == 1 else editor.choose(region.condition, part, zero))
        return editor.add(pad_rank(total, node.outputs[0].ndim))

    def writes(self, x: Variable) -> list[Write]:
        """Writes that make `x` of its base."""
        last: list[Write] = []
        while x in self.made_by:
            last.append(self.made_by[x])
            x = self._analysis.sources[x][0]
        return [*self.patches(x), *last[::-1]]
