"""Finds the columns that a mask rules out for a whole block, and shows that a loop may skip them.

A masked element is taken to be finite: 0 times it is 0, and -inf plus it is -inf. Such a value might be
NaN, so nothing is concluded from a test of it. Then skipping changes only NaNs.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from graphc.ir.constants import scalar_value
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Apply, Variable
from graphc.ops import scalar
from graphc.ops.elementwise import Cast
from graphc.ops.primitive import operand_of
from graphc.ops.reduce import Reduce, identity
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import Broadcast, DimShuffle
from graphc.passes.tiling.bodies import Body, Part
from graphc.passes.tiling.chains import Chain
from graphc.passes.tiling.dataflow import is_product
from graphc.passes.tiling.grids import Labelled, dims_in

_MOST_MASKS = 6
_CHOICES = (scalar.switch, scalar.masked)
# The value of a float operand that decides each of these alone.
_DECIDING = {scalar.add: -math.inf, scalar.sub: math.inf, scalar.mul: 0.0}


class Band(NamedTuple):
    """The columns from the first to the last at which `mask` is not `closed`, in some row of a block."""

    mask: Part
    closed: float
    # The values outside it, where they are known. For a total over the blocks, those of its terms.
    outside: Mapping[Part, float]

    @property
    def key(self) -> tuple[Part, float]:
        return self.mask, self.closed


def _is_chosen(x: Variable) -> bool:
    """Whether a float is made from a condition."""
    node = (operand_of(x, DimShuffle) or x).owner
    return node is not None and (node.op is scalar.switch or isinstance(node.op, Cast))


def _masks(chain: Chain) -> Iterator[tuple[Part, float]]:
    grid = chain.grid
    for node, member in chain.members.items():
        for x, spec in member.operands(grid.with_columns) if node.op.is_elementwise else ():
            if (grid.columns,) not in spec or x in chain.flow.from_product or x in chain.flow.from_draw:
                continue
            if x.dtype == "bool":
                yield from (((x, spec), closed) for closed in (False, True))
            elif x.dtype in FLOATS and node.op in _DECIDING and (grid.rows in dims_in(spec) or _is_chosen(x)):
                yield (x, spec), _DECIDING[node.op]


def _evaluated(node: Apply, values: list[float]) -> float | None:
    """The sign of a zero is not known, so it must not matter."""
    results = set()
    for zero in (0.0, -0.0):
        arrays = [
            np.array(value or zero).astype(x.dtype) for x, value in zip(node.inputs, values, strict=True)
        ]
        with np.errstate(all="ignore"):
            results.add(node.op.evaluate_outputs(arrays)[0].item())
    return None if len(results) > 1 or math.isnan(value := results.pop()) else value


def _elementwise(node: Apply, values: list[float | None]) -> float | None:
    op, known = node.op, [value for value in values if value is not None]
    if len(known) == len(values):
        return _evaluated(node, known) if isinstance(op, ScalarFunction | Cast) else None
    if op in _CHOICES:
        condition, a, b = (*values, 0)[:3]
        return (a if a == b else None) if condition is None else a if condition else b
    if op in (scalar.mul, scalar.and_) or (op is scalar.true_div and values[0] == 0):
        return 0 if 0 in known else None
    if op in (scalar.add, scalar.sub) and known and math.isinf(known[0]):
        return -known[0] if op is scalar.sub and values[0] is None else known[0]
    return None


def _operand_values(member: Labelled, chain: Chain, outside: Mapping[Part, float]) -> list[float | None]:
    def value(part: Part) -> float | None:
        maker = chain.member_of(part[0])
        if part in outside and not (maker and maker.reduced(chain.grid.tiled)):
            return outside[part]
        return scalar_value(operand_of(part[0], Broadcast) or part[0])

    return list(map(value, member.operands(chain.grid.with_columns)))


def _term(node: Apply, values: list[float | None]) -> float | None:
    """The value of a node's result, or of each term of it."""
    if node.op.is_elementwise:
        return _elementwise(node, values)
    if is_product(node):
        return 0 if 0 in values else None
    if isinstance(node.op, Reduce):
        return values[0] if values[0] == identity(node.op.combiner, node.inputs[0].dtype) else None
    return values[0] if node.op.picks_elements else None


def _band(chain: Chain, mask: Part, closed: float) -> Band:
    cut, outside, assumed = chain.grid.with_columns, {mask: closed}, set[Part]()
    for node, member in chain.members.items():
        if (chain.grid.columns,) not in (spec := member.result(cut)):
            continue
        y, values = node.outputs[0], _operand_values(member, chain, outside)
        may_be_nan = not assumed.isdisjoint(member.operands(cut))
        if (value := _term(node, values)) is None or (may_be_nan and y.dtype not in FLOATS):
            continue
        outside[y, spec] = value
        if may_be_nan or (None in values and y.dtype in FLOATS and node.op not in _CHOICES):
            assumed.add((y, spec))
    return Band(mask, closed, outside)


def bands(chain: Chain) -> Iterator[Band]:
    """The likeliest come first: a float that no condition makes is more often a bias."""

    def rank(x: Variable) -> tuple[bool, int]:
        return x.dtype in FLOATS and not _is_chosen(x), -chain.flow.count(x)

    masks = sorted(dict.fromkeys(_masks(chain)), key=lambda pair: rank(pair[0][0]))
    return (_band(chain, *pair) for pair in masks[:_MOST_MASKS])


def may_skip(chain: Chain, body: Body, band: Band) -> bool:
    """Whether what lies outside adds nothing to the loop's totals, and is known in its other results."""
    columns, read = chain.grid.columns, {part for member in body.nodes for part in member.operands(body.cut)}
    # The mask of a later loop may not have been computed yet.
    if read.isdisjoint(band.outside):
        return False
    for member in body.nodes:
        if (
            columns in member.reduced(body.cut)
            and _term(member.node, _operand_values(member, chain, band.outside)) is None
        ):
            return False
    parts = [(member.node.outputs[0], member.result(body.cut)) for member in body.results]
    return all(part in band.outside or columns not in dims_in(part[1]) for part in parts)
