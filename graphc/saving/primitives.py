"""The records of primitives, each of which declares its own stored name and fields in `stored_as`.

A new attribute is an `unless` field. An op that is renamed, reshaped or removed gets a record here that
builds what has the same meaning.
"""

import importlib
import pkgutil

import graphc.ops
from graphc.ir.fields import COUNT, list_of, need, one_of, optional, unless
from graphc.ir.op import STORED_OPS, Op
from graphc.ops.scalar import FUNCTIONS
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.special.gammas import polygamma
from graphc.ops.special.rows import FAMILIES
from graphc.saving.kinds import kind

for _module in pkgutil.walk_packages(graphc.ops.__path__, "graphc.ops."):
    importlib.import_module(_module.name)

# A stored name keeps its meaning, so these rows have other names in files.
_STORED_NAMES = {"clip_past_nan": "clip", "clip": "clamp"}
_FUNCTIONS = {_STORED_NAMES.get(name, name): row for name, row in FUNCTIONS.items()}
SCALAR_FUNCTIONS = [*_FUNCTIONS, *FAMILIES, "polygamma"]


def _register(op: type[Op]) -> None:
    name, fields = op.stored_as
    kind(
        name,
        [op],
        fields,
        lambda given: [getattr(given, field) for field in fields],
        lambda *values: op(**dict(zip(fields, values, strict=True))),
        is_value=True,
    )


def _scalar_fields(op: ScalarFunction) -> list[object]:
    if op.name in FAMILIES:
        return [op.name, None, op.parameters]
    return [_STORED_NAMES.get(op.name, op.name), *(op.parameters or [None]), ()]


def _scalar_function(name: str, order: int | None, orders: tuple[int, ...]) -> ScalarFunction:
    need((name == "polygamma") == (order is not None), "an order for polygamma, and for nothing else")
    if name in FAMILIES:
        need(FAMILIES[name].has(orders), f"the orders of a derivative that {name} has")
        return FAMILIES[name][orders]
    need(not orders, f"no orders for {name}")
    return _FUNCTIONS[name] if order is None else polygamma(order)


kind(
    "scalar",
    [ScalarFunction],
    {"function": one_of(*SCALAR_FUNCTIONS), "order": optional(COUNT), "orders": unless((), list_of(COUNT))},
    _scalar_fields,
    _scalar_function,
    is_value=True,
)
for _op in STORED_OPS:
    _register(_op)
