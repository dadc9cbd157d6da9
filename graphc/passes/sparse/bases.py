"""Finds the base of a table: what it holds outside the regions that updates have touched.

That of `w - 0.1 * zeros.at[i].add(g)` is `w`. So is that of `switch(c, w, 0) + switch(c, 0, w)`, which is
found by case analysis on `c`.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.traversal import toposort
from graphc.ops import scalar
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.program import size_of

_MOST_CASES = 64
_LOGIC = (scalar.and_, scalar.or_, scalar.invert)
_SCALING = (scalar.mul, scalar.true_div)


class Fill(NamedTuple):
    """One number throughout. It is held as bytes, so that NaN equals itself."""

    dtype: str
    data: bytes

    @staticmethod
    def of(number: object, dtype: str) -> Fill:
        return Fill(dtype, np.array(number, dtype).tobytes())

    @property
    def number(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(())


# None stands for elements that would have to be computed.
Base: TypeAlias = Fill | Variable | None
# A base for each way that some conditions can turn out.
_Cases: TypeAlias = list[tuple[dict[Hashable, bool], Base]]


def _both_ways(condition: Hashable) -> _Cases:
    return [({condition: value}, Fill.of(value, "bool")) for value in (True, False)]


def _same(a: Base, b: Base) -> bool:
    return a == b if isinstance(a, Fill) and isinstance(b, Fill) else a is b


def is_filled_with(x: Base, number: int) -> bool:
    return isinstance(x, Fill) and bool(x.number == number)


def _result(node: Apply, operands: Sequence[Base]) -> Base:
    op, dtype = node.op, node.outputs[0].dtype
    if op.is_lazy or op is scalar.switch:
        condition, a, b = operands if op is scalar.switch else (operands[2], *operands[:2])
        return (a if condition.number else b) if isinstance(condition, Fill) else a if _same(a, b) else None
    fills = [x.number for x in operands if isinstance(x, Fill)]
    if len(fills) == len(operands) and not op.side_effects:
        with np.errstate(all="ignore"):
            number = op.evaluate_outputs(fills)[0]
        # The sign of a zero is lost in a sum anyway, and must not tell two cases apart.
        return Fill.of(0 if number == 0 and op in (scalar.neg, *_SCALING) else number, dtype)
    if op not in (scalar.add, scalar.sub, *_SCALING, scalar.and_, scalar.or_):
        return None
    is_logic = op in _LOGIC and dtype == "bool"
    for this, other in ((0, 1), (1, 0)):
        x, commutes = operands[this], op not in (scalar.sub, scalar.true_div)
        neutral = 0 if op in (scalar.add, scalar.sub, scalar.or_) else 1
        if is_filled_with(x, neutral) and (this or commutes) and (is_logic or op not in _LOGIC):
            return operands[other]
        if is_logic and is_filled_with(x, 1 - neutral):
            return x
        # An element that nothing read has no gradient, whatever its slope. A step size is taken as finite.
        is_factor = node.origin.in_gradient or all(node.inputs[other].broadcastable)
        if is_filled_with(x, 0) and op in _SCALING and (commutes or not this) and is_factor:
            return x
    return None


def _combined(node: Apply, operands: Sequence[_Cases]) -> _Cases:
    ways: list[tuple[dict[Hashable, bool], list[Base]]] = [({}, [])]
    for cases in operands:
        ways = [
            (assumed | own, [*earlier, x])
            for assumed, earlier in ways
            for own, x in cases
            if all(assumed.get(condition, value) == value for condition, value in own.items())
        ]
        if len(ways) > _MOST_CASES:
            return [({}, None)]
    found = [(assumed, _result(node, values)) for assumed, values in ways]
    return [({}, found[0][1])] if all(_same(x, found[0][1]) for _, x in found) else found


def _is_condition(x: Variable) -> bool:
    return x.dtype == "bool" and all(x.broadcastable)


def _under_views(x: Variable) -> Variable:
    while x.owner is not None and x.owner.op.is_view and not x.owner.op.is_lookup:
        x = x.owner.inputs[0]
    return x


class Bases:
    """`sources` has the tables that each virtual one is made from. Any other table is its own base."""

    def __init__(self, sources: Mapping[Variable, Sequence[Variable]]) -> None:
        self._sources = sources
        self._known: dict[Variable, _Cases] = {}
        for x in sources:
            self._known[x] = self._of_virtual(x)

    def __getitem__(self, x: Variable) -> Base:
        (_, found), *others = self._cases(x)
        return None if others or (isinstance(found, Variable) and shape_of(found) != shape_of(x)) else found

    def _of_virtual(self, x: Variable) -> _Cases:
        node = x.owner
        if node is not None and node.op.is_elementwise:
            return _combined(node, [*map(self._cases, node.inputs)])
        if node is not None and node.op.is_lazy:
            return _combined(node, [*map(self._cases, node.inputs[:2]), _both_ways(size_of(node.inputs[2]))])
        return self._cases(self._sources[x][0])

    def _cases(self, x: Variable) -> _Cases:
        if x in self._known:
            return self._known[x]
        source = _under_views(x)
        if isinstance(source, Constant) and source.data.size == 1:
            return [({}, Fill(x.dtype, source.data.tobytes()))]
        if not _is_condition(source):
            return [({}, x)]
        for node in toposort([source], self._known, lambda node: node.inputs * (node.op in _LOGIC)):
            if node.op in _LOGIC:
                self._known[node.outputs[0]] = _combined(node, [*map(self._operand, node.inputs)])
        return self._operand(source)

    def _operand(self, x: Variable) -> _Cases:
        is_plain = not isinstance(x, Constant) and _under_views(x) is x
        return self._known.get(x) or (_both_ways(x) if is_plain else self._cases(x))
