"""Specialises a graph to its inputs' shapes.

Each node is merged with an equal one, given its lengths, folded or simplified as it is added, because
each of these enables the others: a length is often a constant only once `x.shape[0] // 2` is folded.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.facts import Complaint, Detail, Facts, saturate
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import Op
from graphc.ir.origin import current_origin, inheriting
from graphc.ir.sizes import LARGEST, Shape, Size, Symbol
from graphc.ir.traversal import Graph, in_written_order
from graphc.ir.types import Shaped
from graphc.ops.reduce import Reduce
from graphc.ops.shape import Broadcast, DimShuffle, Iota, Length, Reshape
from graphc.passes.fold import folded_constant, folded_sizes
from graphc.passes.program import Bind, Check, Program, SizeValue, Step, drop_dead_steps, shape_of, size_of
from graphc.passes.simplify import simplified


def specialise(graph: Graph, shapes: Sequence[Shape]) -> Program:
    """Raises the error that the call would, if the symbols' hints, taken as their values, fail a check."""
    inputs = [Variable(Shaped(x.dtype, shape), x.name) for x, shape in zip(graph.inputs, shapes, strict=True)]
    specialiser = _Specialiser(graph.inputs, inputs)
    outputs = specialiser.absorb(graph.outputs)
    return drop_dead_steps(Program(inputs, specialiser.entry_checks + specialiser.steps, outputs))


class _Specialiser(Facts):
    def __init__(self, originals: Sequence[Variable], inputs: Sequence[Variable]) -> None:
        self.steps: list[Step] = []
        self.entry_checks: list[Step] = []
        # Variables of the program stand for themselves, so that rules can build on them.
        self._new = dict(zip(originals, inputs, strict=True)) | {x: x for x in inputs}
        self._merged: dict[Hashable, Sequence[Variable]] = {}
        self._size_arrays: dict[Variable, Array] = {}
        self._bound: dict[Variable, Size] = {}
        self._required: set[Size] = set()
        self._roomy = {shape_of(x) for x in inputs}
        self._input_symbols = sizes.symbols(*(length for shape in self._roomy for length in shape))
        self._origin = current_origin()
        # What a rule builds is right by construction, and needs no checks.
        self._checking = True

    def absorb(self, outputs: Sequence[Variable]) -> list[Variable]:
        for node in in_written_order(outputs, self._new):
            if self._checking:
                self._origin = node.origin
            for old, new in zip(node.outputs, self._add(node.op, node.inputs), strict=True):
                self._new.setdefault(old, new)
        return [self._lookup(x) for x in outputs]

    def _lookup(self, x: Variable) -> Variable:
        if x not in self._new:
            assert isinstance(x, Constant), f"{x} is not an input"
            self._new[x] = self._constant(x.data)
        return self._new[x]

    def _add(self, op: Op, originals: Sequence[Variable]) -> Sequence[Variable]:
        if isinstance(op, Length):
            return [self._size_variable(self.shape(originals[0])[op.axis])]
        inputs = [self._lookup(x) for x in originals]
        if op.first_size_input is not None:
            first = op.first_size_input
            inputs[first:] = [self._size_variable(self.size(x)) for x in inputs[first:]]
        key = (op, *inputs)
        if key not in self._merged:
            # The rule sees the user's variables, so that its messages have their names.
            types = op.infer_outputs(self, originals)
            for shaped in types:
                if self._checking and shaped.shape not in self._roomy:
                    self._roomy.add(shaped.shape)
                    self.require_room(shaped.shape)
            self._merged[key] = self._improve(Apply(op, inputs, [Variable(t) for t in types], self._origin))
        return self._merged[key]

    def _improve(self, node: Apply) -> Sequence[Variable]:
        if (value := folded_constant(node)) is not None:
            return [self._constant(value)]
        elements = folded_sizes(node, self._size_arrays)
        if elements is not None and not elements.ndim and not isinstance(node.op, SizeValue):
            return [self._size_variable(elements.item())]
        checking, self._checking = self._checking, False
        try:
            with inheriting(self._origin):
                if (better := simplified(node)) is not None:
                    return self.absorb([better])
        finally:
            self._checking = checking
        if elements is not None:
            self._size_arrays[node.outputs[0]] = elements
        self.steps.append(node)
        self._new.update({output: output for output in node.outputs})
        return node.outputs

    def _constant(self, data: Array) -> Variable:
        key = (data.dtype, data.shape, data.tobytes()) if data.size <= 4096 else None
        if key in self._merged:
            return self._merged[key][0]
        result: Variable
        if key is not None and data.ndim and data.size and key[2] == key[2][: data.itemsize] * data.size:
            element = self._constant(np.array(data.flat[0]))
            (result,) = self._add(Broadcast(), [element, *map(self._size_variable, data.shape)])
        else:
            result = Constant(Shaped(data.dtype.name, data.shape), np.asarray(data, order="C"))
            self._new[result] = result
        if key is not None:
            self._merged[key] = [result]
        return result

    def _size_variable(self, size: Size) -> Variable:
        if not isinstance(size, int):
            return self._add(SizeValue(size), [])[0]
        if size not in self._merged:
            self._merged[size] = [self._constant(np.array(size % 2**64, np.uint64).astype(np.int64))]
        return self._merged[size][0]

    # Facts

    def shape(self, x: Variable) -> Shape:
        return shape_of(self._lookup(x))

    def size(self, x: Variable) -> Size:
        x = self._lookup(x)
        if isinstance(x, Constant):
            return saturate(x.data.item())
        if x not in self._bound:
            if x in self._size_arrays:
                self._bound[x] = size_of(x)
                self._require_no_overflow(self._bound[x])
            else:
                symbol = Symbol(0 if x.dtype[0] in "ub" else -LARGEST)
                self.steps.append(Bind(symbol, x))
                self._bound[x] = symbol.size
        return self._bound[x]

    def _require_no_overflow(self, size: Size) -> None:
        low, high = sizes.bounds(size)
        if max(high, -low) > 4 * LARGEST:
            for atoms, scale in sizes.terms(size):
                factors = [sizes.maximum(atom.size, -atom.size) for atom in atoms]
                self.require_room((abs(scale), *factors), LARGEST)

    def extremes(self, indices: Variable) -> tuple[Size, Size]:
        x = self._lookup(indices)
        while x.owner is not None and isinstance(x.owner.op, DimShuffle | Reshape):
            x = x.owner.inputs[0]
        if x.owner is not None and isinstance(x.owner.op, Iota):
            return 0, shape_of(x)[0] - 1
        axes = tuple(range(x.ndim))
        low, high = (self._add(Reduce(combiner, axes), [x])[0] for combiner in ("minimum", "maximum"))
        return self.size(low), self.size(high)

    def require(self, condition: Size, error: type[Exception], template: str, *details: Detail) -> None:
        if condition == 1 or not self._checking or condition in self._required:
            return
        self._required.add(condition)
        complaint = Complaint(error, template, details, self._origin)
        if self._is_given(condition) and not sizes.hint(condition):
            raise complaint.exception([sizes.hint(s) if self._is_given(s) else ... for s in complaint.sizes])
        early = self._is_given(condition, *complaint.sizes)
        (self.entry_checks if early else self.steps).append(Check(condition, complaint))

    def _is_given(self, *values: Size) -> bool:
        """Whether the inputs' shapes alone decide these."""
        return sizes.symbols(*values) <= self._input_symbols
