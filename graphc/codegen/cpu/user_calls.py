"""Calls a user's scalar function on a run of elements, as `UserScalar.address` describes."""

from collections.abc import Sequence

from graphc.codegen.cpu.lanes import Place
from graphc.codegen.llvm.values import Value, select


def call_user(
    function: Value, number: int, operands: Sequence[Place], result: Place, count: Value, fault: Value
) -> None:
    """The places hold consecutive elements. The first call to raise leaves its arguments at `fault`."""
    builder, record = function.builder, fault.cast("ptr")
    table = builder.record([place.address for place in (*operands, result)])
    # After a fault no element is computed: the arguments may be what the failed call left unwritten.
    failed = builder.call(
        function.cast("ptr"), "int64", table, select(builder.load_acquire(record).eq(0), count, 0)
    )
    with builder.when(failed >= 0, rarely=True), builder.when(builder.atomic("xchg", record, 1).eq(0)):
        builder.put(record, 1, number)
        for position, place in enumerate(operands):
            builder.store(
                builder.offset(record, 2 + position, "int64"), builder.get(place.address, failed, place.dtype)
            )
