"""Guesses the lengths that are known only at run time."""

import math
from collections.abc import Iterable

from graphc.ir import sizes
from graphc.ir.graph import Apply
from graphc.ir.sizes import Shape, Size, Symbol
from graphc.ops.primitive import shape_of

# The least that is assumed of a length on which the size of a tensor depends twice.
_GROWN = 1024


class Estimates:
    """A product with both sides of run-time length may grow as their square, so it is taken to be large."""

    def __init__(self, products: Iterable[Apply]) -> None:
        self._grown: dict[Symbol, Size] = {}
        self._known: dict[Size, int] = {}
        for node in products:
            sides = shape_of(node.outputs[0])[-2:]
            if not any(isinstance(side, int) for side in sides):
                self._grown |= {n: min(max(n.hint, _GROWN), n.high) for n in sizes.symbols(*sides)}

    def length(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if size not in self._known:
            self._known[size] = sizes.likely(sizes.substitute(size, self._grown))
        return self._known[size]

    def count(self, shape: Shape) -> int:
        return math.prod(map(self.length, shape))
