"""The records of collectives. Reading them does not start MPI."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.ir.dtypes import FLOATS, sum_dtype
from graphc.ir.fields import COUNT, TENSOR_TYPE, need, one_of, reference
from graphc.ir.graph import Variable
from graphc.ir.origin import Origin
from graphc.ops.checks import need_sizes, same_types
from graphc.ops.collective import OPERATIONS, TOKEN, Collective, Exchange
from graphc.saving.kinds import kind


def _rule(op: Collective, inputs: Sequence[Variable]) -> Sequence[Any]:
    same_types(inputs[:3], [op.types[0], TOKEN, TOKEN], "operands")
    dtype, operation = inputs[0].dtype, op.key.operation
    need_sizes(inputs[3:], inputs[0].ndim)
    need(operation != "mean" or dtype in FLOATS, "floats for a mean")
    need(operation not in ("sum", "sum_to_root") or dtype == sum_dtype(dtype), "the dtype of a sum")
    return op.types


kind(
    "exchange",
    [Exchange],
    {"operation": one_of(*OPERATIONS), "root": COUNT, "origin": reference("an origin", Origin)},
    lambda exchange: [exchange.operation, exchange.root, exchange.origin],
    Exchange,
)
kind(
    "collective",
    [Collective],
    {"exchange": reference("an exchange", Exchange), "type": TENSOR_TYPE},
    lambda op: [op.key, op.types[0]],
    Exchange.op_for,
    rule=_rule,
    is_value=True,
)
