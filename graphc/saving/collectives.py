"""The records of collectives. Reading them does not start MPI."""

from graphc.ir.fields import COUNT, TENSOR_TYPE, one_of, reference
from graphc.ir.origin import Origin
from graphc.ops.collective import OPERATIONS, Collective, Exchange
from graphc.saving.kinds import kind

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
    is_value=True,
)
