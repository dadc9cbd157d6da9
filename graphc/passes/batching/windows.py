"""Batching rules for convolution and pooling."""

from __future__ import annotations

from functools import reduce

from graphc.ir.graph import Variable
from graphc.ops import scalar
from graphc.ops.convolution import LETTERS, Convolution, Role
from graphc.ops.shape import Reshape, lengths
from graphc.ops.windows import Windowed
from graphc.passes.batching.operands import Operand, move_axis
from graphc.passes.batching.table import Site, batches


@batches(Windowed)
def pool(op: Windowed, site: Site, *operands: Operand) -> Variable:
    tensors, integers = operands[: op.first_size_input], operands[op.first_size_input :]
    return op.apply(*(x.stacked(site.size) for x in tensors), *(n.value for n in integers))


@batches(Convolution)
def convolution(op: Convolution, site: Site, a: Operand, b: Operand, *integers: Operand) -> Variable:
    """The batch joins the axis that only the batched operand shares with the result, or else the groups."""
    groups, *settings = (n.value for n in integers)
    operands = dict(zip(op.given, (a, b), strict=True))
    kinds = [set("".join(LETTERS[role])) for role, x in operands.items() if x.batched]
    (joined,) = {"g"} if len(kinds) == 2 else kinds[0].intersection("".join(LETTERS[op.wanted])) - {"g"}

    def shapes(role: Role, x: Variable, skipped: int) -> dict[str, Variable]:
        pairs = zip(LETTERS[role], lengths(x)[skipped:], strict=False)
        return {name[-1]: n if len(name) == 1 else n // scalar.maximum(groups, 1) for name, n in pairs}

    counts = {"g": groups}
    for role, x in operands.items():
        counts |= shapes(role, x.value, x.batched)

    def merged(role: Role, x: Variable, *leading: Variable, batch: Variable | None = None) -> Variable:
        parts = [[counts[letter] for letter in name] for name in LETTERS[role]]
        for name, factors in zip(LETTERS[role], parts, strict=True):
            factors += [batch] if batch is not None and joined in name else []
        spatial = lengths(x)[-len(op.strides) :]
        return Reshape().apply(x, *leading, *(reduce(scalar.mul, factors) for factors in parts), *spatial)

    def folded(role: Role, x: Variable) -> Variable:
        letters = "".join(LETTERS[role])
        split = Reshape().apply(x, site.size, *map(counts.__getitem__, letters), *lengths(x)[3:])
        return merged(role, move_axis(split, 0, letters.index(joined)), batch=site.size)

    tensors = [folded(role, x.value) if x.batched else x.value for role, x in operands.items()]
    y = op.apply(*tensors, groups * site.size if joined == "g" else groups, *settings)
    letters = "".join(LETTERS[op.wanted])
    leading = [counts[letter] for letter in letters]
    leading.insert(letters.index(joined), site.size)
    split = Reshape().apply(y, *leading, *lengths(y)[2:])
    return merged(op.wanted, move_axis(split, letters.index(joined), 0), site.size)
