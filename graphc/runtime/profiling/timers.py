"""Puts a timer after each kernel of a schedule. Fusion is over, so the kernels are the real ones.

A timer charges its kernel with the time since the last one, and adds to that kernel's row of a table.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphc.codegen.cpu import steps as cpu
from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.parallel import is_parallel, largest_values
from graphc.codegen.cpu.tasks import Task
from graphc.codegen.cuda import plan as cuda
from graphc.codegen.kernel.ir import Buffer, Foreign, Schedule
from graphc.codegen.kernel.listing import (
    ListedBlock,
    ListedKernel,
    Part,
    by_line,
    kernels_in,
    list_kernels,
    operations_of,
    tally,
)
from graphc.codegen.kernel.traversal import flattened
from graphc.codegen.memory.scratch import timeline
from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.origin import Origin
from graphc.ir.sizes import Size, likely
from graphc.ops.external import External
from graphc.passes.shapes.program import LoopHeader

# The columns of the table. The first two are totals, and the others the most that any run had.
NANOSECONDS, RUNS, WRITTEN, HELD = range(4)
# With less work than this for each kernel, timers would slow a loop's steps, so it is timed as a whole.
_WORTH_A_TIMER = 100_000


class Timed(NamedTuple):
    numbers: range
    kind: str
    lines: dict[Origin, str]


def _described(units: Sequence[ListedKernel], whole_loop: LoopHeader | None) -> Timed:
    lines = by_line(operation for unit in units for operation in operations_of(unit.work))
    kind = units[0].kind
    if whole_loop is not None:
        kind = "a chain, in blocks" if whole_loop.tiling else f"all of {whole_loop.source.op}"
    numbers = range(units[0].number, units[-1].number + 1)
    return Timed(numbers, kind, {line: tally(operations) for line, operations in lines.items()})


class _Footprints:
    """Bytes of the arrays that a call makes: those that some steps write, and all that it holds then."""

    def __init__(self, schedule: Schedule, buffers_used: Callable[[Any], Sequence[Buffer]]) -> None:
        interface = schedule.interface
        given = {*interface.inputs, *interface.constants}
        self._used = {
            step: [b for b in buffers_used(step) if b not in given] for step in flattened(schedule.steps)
        }
        hosts = {step: [interface.hosts.get(b, b) for b in used] for step, used in self._used.items()}
        moments = [*timeline(schedule.steps, hosts), list(interface.outputs)]
        last = {buffer: number for number, moment in enumerate(moments) for buffer in moment}
        alive: set[Buffer] = set()
        held: dict[int, Size] = {}
        total: Size = 0
        for number, moment in enumerate(moments):
            held[id(moment)] = total = total + sizes.total(b.bytes for b in set(moment) - alive)
            alive.update(moment)
            total -= sizes.total(b.bytes for b in set(moment) if last[b] == number)
        self._held = {step: held[id(moment)] for step, moment in hosts.items()}

    def of(self, units: Sequence[ListedKernel]) -> tuple[Size, Size]:
        steps = [step for unit in units for step in flattened(unit.steps)]
        only_read = {b for unit in units for b in unit.reads} - {b for unit in units for b in unit.writes}
        written = {b for step in steps for b in self._used[step]} - only_read
        held = max((self._held[step] for step in steps), key=sizes.hint, default=0)
        return sizes.total(b.bytes for b in written), held


# (row, bytes written, bytes held) -> a step. With no row, it only starts the clock.
_Timer = Callable[[int | None, Size, Size], Any]


def _native_timer(schedule: Schedule, table: Array) -> _Timer:
    counters, last = Buffer("int64", table.size), Buffer("int64", 1)
    schedule.interface.constants[counters] = table

    def timer(row: int | None, written: Size, held: Size) -> Task:
        def emit(emitter: Emitter) -> None:
            builder = emitter.builder
            now = builder.nanoseconds()
            if row is not None:
                amounts = [
                    now - builder.get(emitter.address(last), 0),
                    *map(emitter.size, (1, written, held)),
                ]
                for column, amount in enumerate(amounts):
                    cell = emitter.address(counters, row * len(amounts) + column)
                    operation = "add" if column in (NANOSECONDS, RUNS) else "max"
                    # Several threads may be calling the function.
                    builder.atomic(operation, cell, amount)
            builder.put(emitter.address(last), 0, now)

        return Task(1, [counters, last], sizes.symbols(written, held), 0, emit)

    return timer


def _host_timer(schedule: Schedule, table: Array) -> _Timer:
    """A timer for a GPU. Reading an element back synchronises; sizes arrive as lengths of empty arrays."""
    token, clock = Buffer("uint8", 1), threading.local()
    schedule.interface.constants[token] = np.zeros(1, np.uint8)

    def timer(row: int | None, written: Size, held: Size) -> Foreign:
        def run(_: Array, *empty: Array) -> list[Array]:
            if row is not None:
                table[row, :WRITTEN] += time.perf_counter_ns() - clock.last, 1
                table[row, WRITTEN:] = np.maximum(table[row, WRITTEN:], [x.shape[1] for x in empty])
            clock.last = time.perf_counter_ns()
            return []

        amounts = [(token, (0, sizes.maximum(amount, 0))) for amount in (written, held)]
        return Foreign(External(run, "a timer", (), (), 3, run), [(token, (1,)), *amounts], [])

    return timer


def _is_brief(region: ListedBlock) -> bool:
    units = list(kernels_in(region.parts))
    if (
        not units
        or not isinstance(region.block.control, LoopHeader)
        or any(isinstance(u.work[0], Foreign) for u in units)
    ):
        return False
    return likely(sizes.total(map(cpu.step_work, region.block.body))) < _WORTH_A_TIMER * len(units)


def with_timers(schedule: Schedule, device: str) -> tuple[Schedule, list[Timed], Array]:
    """The new schedule, what each row of the table is for, and the table."""
    parts, rows = list_kernels(schedule), list[Timed]()
    table = np.zeros((len(list(kernels_in(parts))) + 1, 4), np.int64)
    footprints = _Footprints(schedule, cpu.buffers_used if device == "cpu" else cuda.buffers_used)
    timer = (_native_timer if device == "cpu" else _host_timer)(schedule, table)

    def timed(units: Sequence[ListedKernel], loop: Any = None) -> Any:
        rows.append(_described(units, loop and loop.control))
        # The lengths of a block are unknown once its loop has ended.
        largest = largest_values(loop) if loop and loop.control.tiling else {}
        return timer(len(rows) - 1, *(sizes.substitute(size, largest) for size in footprints.of(units)))

    def steps(parts: Sequence[Part]) -> Iterator[Any]:
        for part in parts:
            if isinstance(part, ListedKernel):
                yield from (*part.steps, timed([part]))
            elif not isinstance(part, ListedBlock):
                yield part
            elif device == "cpu" and (is_parallel(part.block.control) or _is_brief(part)):
                yield from (part.block, timed(list(kernels_in(part.parts)), part.block))
            else:
                yield replace(part.block, body=list(steps(part.parts)))

    return schedule._replace(steps=[timer(None, 0, 0), *steps(parts)]), rows, table
