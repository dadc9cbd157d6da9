"""Emits the function that runs a whole program. It has a plain C signature, and holds no address:

    int64 core(void **externals, void **inputs, int64 *lengths, void **outputs, int64 *report)

`externals` has what `Core.externals` names, and `lengths` the values of the inputs' symbols. The function
allocates the outputs, which start null and become the caller's even if it fails. It returns 0, with the
outputs' shapes in `report`; or n > 0, with the sizes of complaint n - 1; or OUT_OF_MEMORY, with a byte count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphc.codegen.buffers import CACHE_LINE, Slot, plan_scratch
from graphc.codegen.cost import store_cost, work
from graphc.codegen.cpu.blas import GEMM, emit_product
from graphc.codegen.cpu.tasks import CHUNK, WORKER, WORKERS, Task, outer_buffers, task_of
from graphc.codegen.emit import Emitter
from graphc.codegen.kernel import (
    Buffer,
    Define,
    Interface,
    Loop,
    Opaque,
    Product,
    Statement,
    Store,
    buffers_of,
    loops_in,
    stores_in,
)
from graphc.codegen.llvm.builder import Builder, Module
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value
from graphc.codegen.scalar import CODE
from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.facts import Complaint
from graphc.ir.sizes import LARGEST, Size, Symbol
from graphc.passes.program import Check

OUT_OF_MEMORY = -1
_LARGEST_STACK_ARENA = 32768
# Code beyond this cost goes into functions of about this size: LLVM is slow on one large function, and
# equal functions are compiled once.
_FUNCTION_COST = 600

Step: TypeAlias = Statement | Task | Opaque


@dataclass(frozen=True)
class Core:
    source: str
    # The name of a function or number of the runtime, or a constant whose address is wanted.
    externals: Sequence[str | Array]
    complaints: Sequence[Complaint]
    report_length: int
    work: Size


def emit_core(steps: Sequence[Step], interface: Interface, lengths: Sequence[Symbol], target: Target) -> Core:
    return _CoreEmitter(_batched(steps), interface, Module(target)).emit(lengths)


def _batched(steps: Sequence[Step]) -> list[Step]:
    result: list[Step] = []
    pending: list[Statement] = []
    inline, room = _FUNCTION_COST, _FUNCTION_COST
    for step in steps:
        cost = sum(map(store_cost, stores_in([step]))) if isinstance(step, Statement) else 0
        inline, room = inline - cost, room - cost
        joins = isinstance(step, Store) and inline < 0
        if pending and not (joins and room > 0):
            result.append(task_of(pending))
            pending, room = [], _FUNCTION_COST
        if isinstance(step, Store) and joins:
            pending.append(step)
        else:
            result.append(task_of([step]) if isinstance(step, Loop) and inline < 0 else step)
    return [*result, task_of(pending)] if pending else result


def _buffers(step: Step) -> Sequence[Buffer]:
    if isinstance(step, Task):
        return step.buffers
    return (
        outer_buffers([step])
        if isinstance(step, Statement)
        else [b for part in buffers_of(step) for b in part]
    )


class _CoreEmitter:
    def __init__(self, steps: Sequence[Step], interface: Interface, module: Module) -> None:
        self._steps, self._interface, self._module = steps, interface, module
        self._builder = builder = Builder(module, "int64", ["ptr"] * 5)
        self._table, self._inputs, self._lengths, self._outputs, self._report = builder.parameters
        self._input_numbers = {buffer: number for number, buffer in enumerate(interface.inputs)}
        self._output_numbers = {buffer: number for number, buffer in enumerate(interface.outputs)}
        self._uses = [_buffers(step) for step in steps]
        self._plan = plan_scratch(self._uses, {*interface.inputs, *interface.constants, *interface.outputs})
        self._externals: dict[str | Buffer, int] = {}
        self._complaints: list[Complaint] = []
        self._symbols: dict[Symbol, Value] = {}
        self._pointers: dict[Buffer, Value] = {}
        self._emitter = Emitter(builder, self._symbols, self._pointers)
        self._status = builder.register("int64", initial=0)
        self._allocations: dict[Slot, int] = {}
        self._allocated_outputs: set[Buffer] = set()
        slots = dict.fromkeys(self._plan.slots.values())
        self._arena = Slot(self._plan.arena_bytes)
        on_heap = [self._arena] * (self._plan.arena_bytes > _LARGEST_STACK_ARENA)
        self._heap_count = len(on_heap) + sum(slot.arena_offset is None for slot in slots)
        self._heap = builder.stack(8 * self._heap_count)
        self._stack = None if on_heap else builder.stack(self._plan.arena_bytes, CACHE_LINE)
        self._leave: Callable[[], None]

    def emit(self, lengths: Sequence[Symbol]) -> Core:
        builder = self._builder
        self._symbols.update({symbol: builder.get(self._lengths, i) for i, symbol in enumerate(lengths)})
        self._symbols[WORKERS] = self._external("workers", "int64")
        for unused in range(self._heap_count):
            builder.put(self._heap, unused, 0)
        shapes = [length for shape in self._interface.outputs.values() for length in shape]
        with builder.block() as self._leave:
            for step, used in zip(self._steps, self._uses, strict=True):
                self._reserve(used)
                self._step(step, used)
            self._reserve(list(self._interface.outputs))
            self._write_report(shapes)
        if self._heap_count:
            with builder.loop(0, self._heap_count) as number:
                builder.call(self._external("release"), "void", builder.get(self._heap, number, "ptr"))
        builder.ret(self._status.get())
        self._module.define(builder, "core")
        constants = self._interface.constants
        externals = [key if isinstance(key, str) else constants[key] for key in self._externals]
        report_length = max(1, len(shapes), *(len(complaint.sizes) for complaint in self._complaints))
        return Core(
            self._module.text(),
            externals,
            self._complaints,
            report_length,
            sizes.total(map(_work, self._steps)),
        )

    def _external(self, key: str | Buffer, dtype: str = "ptr") -> Value:
        return self._builder.get(self._table, self._externals.setdefault(key, len(self._externals)), dtype)

    def _write_report(self, values: Sequence[Size]) -> None:
        for position, size in enumerate(values):
            self._builder.put(self._report, position, self._emitter.size(size))

    def _fail_when(self, condition: Value, status: int, report: Sequence[Size]) -> None:
        with self._builder.when(condition):
            self._write_report(report)
            self._status.set(status)
            self._leave()

    # Memory

    def _allocate(self, size: Size, table: Value, number: int) -> None:
        address = self._builder.call(self._external("allocate"), "ptr", self._emitter.size(size))
        self._builder.put(table, number, address)
        self._fail_when(address.eq(0), OUT_OF_MEMORY, [size])

    def _reserve(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            if buffer in self._output_numbers and buffer not in self._allocated_outputs:
                self._allocated_outputs.add(buffer)
                self._allocate(buffer.bytes, self._outputs, self._output_numbers[buffer])
            elif (slot := self._plan.slots.get(buffer)) is not None:
                block = slot if slot.arena_offset is None else self._arena
                if block not in self._allocations and (block is slot or self._stack is None):
                    self._allocations[block] = len(self._allocations)
                    self._allocate(block.bytes, self._heap, self._allocations[block])

    def _find(self, buffer: Buffer) -> Value:
        builder = self._builder
        if buffer in self._input_numbers:
            return builder.get(self._inputs, self._input_numbers[buffer], "ptr")
        if buffer in self._output_numbers:
            return builder.get(self._outputs, self._output_numbers[buffer], "ptr")
        if buffer in self._interface.constants:
            return self._external(buffer)
        slot = self._plan.slots[buffer]
        if slot.arena_offset is None:
            return builder.get(self._heap, self._allocations[slot], "ptr")
        arena = (
            builder.get(self._heap, self._allocations[self._arena], "ptr")
            if self._stack is None
            else self._stack
        )
        return builder.offset(arena, slot.arena_offset)

    # Steps

    def _step(self, step: Step, used: Sequence[Buffer]) -> None:
        builder, emitter = self._builder, self._emitter
        self._pointers.update({buffer: self._find(buffer) for buffer in used})
        match step:
            case Check(condition, complaint):
                self._complaints.append(complaint)
                self._fail_when(emitter.size(condition).eq(0), len(self._complaints), complaint.sizes)
            case Define(symbol, value):
                self._symbols[symbol] = _saturated(emitter.value(value))
            case Product():
                pointers = [
                    self._pointers[buffer] for buffer in (step.left.buffer, step.right.buffer, step.result)
                ]
                emit_product(builder, emitter, self._external(GEMM[step.result.dtype]), step, pointers)
            case Task(chunks=1):
                function, captured = self._closure(step)
                builder.call(function, "void", captured, 0, 0)
            case Task():
                builder.call(
                    self._external("parallel"), "void", *self._closure(step), emitter.size(step.chunks)
                )
            case _:
                emitter.statements([step])
        if not isinstance(step, Statement) or loops_in([step]):
            emitter.forget()

    def _closure(self, task: Task) -> tuple[Value, Value]:
        """The task as a function of (captured, chunk, worker), and what it has captured."""
        outer, buffers = self._builder, task.buffers
        symbols = sorted(task.symbols - {CHUNK, WORKER}, key=lambda symbol: symbol.number)
        values = [
            *(self._pointers[buffer] for buffer in buffers),
            *(self._symbols[symbol] for symbol in symbols),
        ]
        captured = outer.stack(8 * len(values))
        for position, value in enumerate(values):
            outer.put(captured, position, value)
        inner = Builder(self._module, "void", ["ptr", "int64", "int64"])
        table, chunk, worker = inner.parameters
        copies = [inner.get(table, position, value.dtype) for position, value in enumerate(values)]
        known = dict(zip(symbols, copies[len(buffers) :], strict=True)) | {CHUNK: chunk, WORKER: worker}
        pointers = dict(zip(buffers, copies, strict=False))
        task.emit(inner, Emitter(inner, known, pointers), pointers)
        return outer.symbol(self._module.define(inner)), captured


def _saturated(value: Value) -> Value:
    wide = value.cast("int64" if value.is_signed else "uint64")
    capped = CODE["minimum"](wide, wide.like(LARGEST)).cast("int64")
    return CODE["maximum"](capped, capped.like(-LARGEST))


def _work(step: Step) -> Size:
    match step:
        case Product():
            return step.result.bytes * step.inner
        case Task():
            return step.work
    return work([step]) if isinstance(step, Statement) else 0
