"""Finds repeated positions with a hash table, whose size depends only on how many positions there are."""

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.tasks import Task, schedule_routine
from graphc.codegen.kernel.ir import Buffer, Invoke
from graphc.codegen.kernel.routines import FindLast
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import select
from graphc.ir import sizes

# 2**64 over the golden ratio, as in Fibonacci hashing.
_MULTIPLIER = 0x9E3779B97F4A7C15
# For one position, in the units of `cost.work`.
_WORK = 1000


@schedule_routine.register
def _find_last(op: FindLast, step: Invoke, target: Target) -> list[Task]:
    (positions,), (found,) = ([x.view.buffer for x in part] for part in (step.operands, step.results))
    table = Buffer("int64", 4 * positions.size)

    def emit(emitter: Emitter) -> None:
        builder, count = emitter.builder, emitter.size(positions.size)
        keys, slots, owners = map(emitter.address, (positions, table, found))
        with builder.when(count > 0):
            # A power of two of slots, of which at most half are filled.
            shift = builder.call("llvm.ctlz.i64", "uint64", 2 * count, builder.constant(0, "bool"))
            mask = (~shift.like(0) >> shift).cast("int64")
            fill, volatile = builder.constant(-1, "int8"), builder.constant(0, "bool")
            builder.call("llvm.memset.p0.i64", "void", slots, fill, (mask + 1) * 8, volatile)
            slot = builder.register("int64")
            with builder.loop(0, count) as turn:
                key = builder.get(keys, here := count - 1 - turn)
                slot.set((key.cast("uint64") * _MULTIPLIER >> shift).cast("int64"))
                with builder.forever() as leave:
                    held = builder.get(slots, slot.get())
                    builder.put(slots, slot.get(), owner := select(held < 0, here, held))
                    builder.put(owners, here, owner)
                    with builder.when(builder.get(keys, owner).eq(key)):
                        leave()
                    slot.set(slot.get() + 1 & mask)

    return [Task(1, [positions, found, table], sizes.symbols(positions.size), positions.size * _WORK, emit)]
