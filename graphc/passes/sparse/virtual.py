"""Computes a region of a virtual table, or expresses the whole table as writes to its base."""

from dataclasses import replace
from typing import NamedTuple

from graphc.ir import sizes
from graphc.ir.constants import scalar_constant
from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ir.sizes import MOST_ELEMENTS, Shape, Size
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.indexing import Region
from graphc.ops.primitive import shape_of
from graphc.ops.shape import Iota, Reshape, drop_axes, pad_rank
from graphc.passes.shapes.editor import ProgramEditor
from graphc.passes.shapes.program import Uninitialised, size_of, size_variables
from graphc.passes.simplify.table import selected_shape, spans_of, stretched_to, uniform_element
from graphc.passes.sparse.analysis import TableAnalysis


class Write(NamedTuple):
    """An update of a region. Its key and values exist, and are in range, only if the condition holds."""

    region: Region
    values: Variable
    condition: Size = 1
    adds: bool = False

    def to(self, editor: ProgramEditor, table: Variable) -> Variable:
        with editor.under(self.condition):
            return editor.phi(editor.add(self.region.write(table, self.values, self.adds)), table)


def _coincide(a: Region, b: Region, table: Variable) -> Size | None:
    """Whether two regions are the same, if they are sure to be either that or disjoint."""
    if (these := spans_of(a, table)) is None or (those := spans_of(b, table)) is None:
        return None
    same: Size = 1
    for ours, theirs in zip(these, those, strict=True):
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

    def read(self, x: Variable, region: Region) -> Variable:
        key = x, region, self._editor.condition
        if key not in self._known:
            self._known[key] = self._known.get((x, region, 1)) or self._editor.add(self._read(x, region))
        return self._known[key]

    def _read(self, x: Variable, region: Region) -> Variable:
        if x not in self._analysis.sources:
            element = uniform_element(table := self._new.get(x, x))
            return region.read(table) if element is None else stretched_to(element, selected_shape(region, x))
        if x in self.made_by:
            return self._written(x, self.read(self._analysis.sources[x][0], region), region)
        node = x.owner
        assert node is not None
        if node.op.is_lazy:
            a, b, condition = node.inputs
            return self._editor.choose(size_of(condition), a, b, lambda side: self.read(side, region))
        operands = [self._operand(y, region, shape_of(x)) for y in node.inputs]
        with inheriting(node.origin):
            (result,) = node.op.outputs_for(*operands)
        return result if any(y.ndim for y in operands) else stretched_to(result, selected_shape(region, x))

    def _operand(self, x: Variable, region: Region, whole: Shape) -> Variable:
        """A region of an elementwise operand, once that is broadcast to the `whole` shape."""
        if shape_of(x) == whole:
            return self.read(x, region)
        x = self._new.get(x, x)
        return drop_axes(x, range(x.ndim)) if all(x.broadcastable) else region.read(stretched_to(x, whole))

    def _written(self, x: Variable, old: Variable, region: Region) -> Variable:
        """What a region of `x` holds, given what it held before the write that makes `x`."""
        (written, values, _, adds), whole = self.made_by[x], shape_of(x)
        same = _coincide(region, written, x)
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
        writes, found = (self.made_by[link.after] for link in self._analysis.updates_behind(x)), []
        for region, condition in dict.fromkeys((write.region, write.condition) for write in writes):
            with self._editor.under(condition):
                found.append(Write(region, self.read(x, region), condition))
        return found

    def total(self, node: Apply) -> Variable:
        """The sum of a table whose base is zero. Where patches overlap, the last counts."""
        editor, (x,) = self._editor, node.inputs
        patches, claims, taken = self.patches(x), [], 0
        owners = editor.add(Uninitialised("int64").apply(*size_variables(shape_of(x))))
        for region, _, condition, _ in patches:
            shape = selected_shape(region, x)
            with editor.under(condition):
                numbers = Iota().apply(editor.integer(sizes.product(shape))) + editor.integer(taken)
                claims.append(editor.add(Reshape().apply(numbers, *size_variables(shape))))
            owners, taken = Write(region, claims[-1], condition).to(editor, owners), taken + MOST_ELEMENTS
        zero = scalar_constant(0, x.dtype)
        total: Variable = zero
        for (region, values, condition, _), claim in zip(patches, claims, strict=True):
            with editor.under(condition):
                terms = scalar.switch(scalar.eq(region.read(owners), claim), values, zero)
                op = replace(node.op, axes=tuple(range(terms.ndim)))  # type: ignore[type-var]
                part = editor.add(op.outputs_for(terms)[0] if terms.ndim else terms)
            total = total + (part if condition == 1 else editor.choose(condition, part, zero, editor.add))
        return editor.add(pad_rank(total, node.outputs[0].ndim))

    def writes(self, x: Variable) -> list[Write]:
        """Writes that make `x` of its base."""
        last: list[Write] = []
        while x in self.made_by:
            last.append(self.made_by[x])
            x = self._analysis.sources[x][0]
        return [*self.patches(x), *last[::-1]]
