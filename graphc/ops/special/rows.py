"""How special functions join the scalar table. Their slopes are written as in `scalar.py`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ir.op import undefined
from graphc.ops.arithmetic import Arrays, Lanes
from graphc.ops.scalar import floating, from_scipy, row
from graphc.ops.scalar_function import Chain, ScalarFunction

# The code of a family's member grows quickly with its order, and its accuracy falls.
HIGHEST_ORDER = 4


def special(
    name: str, doc: str, *chains: Chain, value: Callable[..., Any] | None = None, **options: Any
) -> ScalarFunction:
    """A row whose value is SciPy's function of its name, unless it gives another."""
    return row(name, doc, floating, value or from_scipy(name), *chains, **options)


class Family:
    """A function whose derivatives have no closed form, so that each is a scalar function too.

    `family[1, 0]` is the first derivative in the first of two operands. `algorithm(m, orders, *operands)`
    computes any of them, in float64 and in the arithmetic `m`.
    """

    def __init__(self, name: str, subject: str, operands: str, algorithm: Callable[..., Lanes]) -> None:
        self.name, self.algorithm, self._subject, self._operands = name, algorithm, subject, operands
        self._members: dict[tuple[int, ...], ScalarFunction] = {}
        FAMILIES[name] = self

    def has(self, orders: tuple[int, ...]) -> bool:
        return len(orders) == len(self._operands.split()) and sum(orders) <= HIGHEST_ORDER

    def __getitem__(self, orders: tuple[int, ...]) -> ScalarFunction:
        if orders not in self._members:
            self._members[orders] = ScalarFunction(
                self.name,
                f"A part of the derivatives of {self._subject}.",
                floating,
                partial(self._value, orders),
                tuple(partial(self._chain, orders, position) for position in range(len(orders))),
                operands=self._operands,
                parameters=orders,
            )
        return self._members[orders]

    def _value(self, orders: tuple[int, ...], *operands: Array) -> Lanes:
        with np.errstate(all="ignore"):
            wide = np.broadcast_arrays(*(x.astype(np.float64) for x in operands))
            return self.algorithm(Arrays(), orders, *wide)

    def _chain(
        self, orders: tuple[int, ...], position: int, d: Variable, z: Variable, *operands: Variable
    ) -> Variable:
        following = tuple(order + (i == position) for i, order in enumerate(orders))
        if not self.has(following):
            reason = f"the derivatives of {self._subject} stop at order {HIGHEST_ORDER}"
            return undefined(reason, z.owner.origin if z.owner else None)
        return d * self[following](*operands)


FAMILIES: dict[str, Family] = {}
