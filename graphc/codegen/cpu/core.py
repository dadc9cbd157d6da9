"""Emits the function that runs a whole program. It has a plain C signature, and holds no address:

    int64 core(void **externals, void **inputs, int64 *lengths, void **outputs, int64 *report)

`externals` has what `Core.externals` names, and `lengths` the values of the inputs' symbols. The function
allocates the outputs, which start null and become the caller's even if it fails. It returns 0, with the
outputs' shapes in `report`; or n > 0, with the sizes of error n - 1; or OUT_OF_MEMORY, with a byte
count; or PYTHON_ERROR, with an exception set.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.foreign import Fault, NativeForm, PythonCall
from graphc.codegen.cpu.memory import HostMemory
from graphc.codegen.cpu.steps import POLL_WORK, STEP_WORK, CpuStep, buffers_used, may_fault, step_work
from graphc.codegen.cpu.tasks import CHUNK, WORKER, WORKERS, Address, Task
from graphc.codegen.emit.scalar import CODE
from graphc.codegen.kernel.ir import FAULT, Block, Buffer, Define, For, Foreign, Interface, Store
from graphc.codegen.kernel.traversal import flattened
from graphc.codegen.llvm.builder import Builder, Module, Register
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value
from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.facts import DeferredError
from graphc.ir.sizes import LARGEST, Size, Symbol
from graphc.ops.external import UserScalar
from graphc.passes.shapes.program import Check, LoopHeader

OUT_OF_MEMORY, PYTHON_ERROR = -1, -2

# The name of a function or number of the runtime, a constant, or some of the user's code.
Wanted: TypeAlias = str | Array | PythonCall | NativeForm | UserScalar
# The same, with a constant known by its buffer.
_External: TypeAlias = str | Buffer | PythonCall | NativeForm | UserScalar


@dataclass(frozen=True)
class Core:
    source: str
    externals: Sequence[Wanted]
    errors: Sequence[DeferredError | Fault]
    report_length: int
    work: Size


def emit_core(
    steps: Sequence[CpuStep], interface: Interface, lengths: Sequence[Symbol], target: Target
) -> Core:
    return _CoreEmitter(steps, interface, Module(target)).emit(lengths)


class _Symbols(dict[Symbol, Value]):
    """The symbols' values. One that a step binds is in a register, since that may be in a branch or loop."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._registers: dict[Symbol, Register] = {}

    def register(self, symbol: Symbol) -> Register:
        if symbol not in self._registers:
            self._registers[symbol] = self._builder.zeroed_register("int64")
        return self._registers[symbol]

    def __missing__(self, symbol: Symbol) -> Value:
        return self.register(symbol).get()


class _CoreEmitter:
    def __init__(self, steps: Sequence[CpuStep], interface: Interface, module: Module) -> None:
        self._steps, self._interface, self._module = steps, interface, module
        self._builder = builder = Builder(module, "int64", ["ptr"] * 5)
        self._table, _, self._lengths, _, self._report = builder.parameters
        self._externals: dict[_External, int] = {}
        self._errors: list[DeferredError | Fault] = []
        self._symbols = _Symbols(builder)
        self._pointers: dict[Buffer, Value] = {}
        self._emitter = Emitter(builder, self._symbols, self._pointers)
        self._named = {step: buffers_used(step) for step in flattened(steps)}
        self._used: dict[CpuStep, Sequence[Buffer]] = {
            step: [interface.hosts.get(b, b) for b in named] for step, named in self._named.items()
        }
        self._memory = HostMemory(builder, steps, self._used, interface, self._external, self._allocate)
        self._status, self._work_done = builder.zeroed_register("int64"), builder.zeroed_register("int64")
        self._last_poll = builder.zeroed_register("int64")
        self._leave: Callable[[], None]

    def emit(self, lengths: Sequence[Symbol]) -> Core:
        builder, interface = self._builder, self._interface
        self._symbols.update({symbol: builder.get(self._lengths, i) for i, symbol in enumerate(lengths)})
        self._symbols[WORKERS] = self._external("workers").cast("int64")
        if interface.functions:
            self._errors.append(Fault(list(interface.functions)))
            self._symbols.update(
                {symbol: self._external(f).cast("int64") for f, symbol in interface.functions.items()}
            )
            self._symbols[FAULT] = self._report.cast("int64")
            builder.put(self._report, 0, 0)
        shapes = [length for shape in interface.outputs.values() for length in shape]
        with builder.block() as self._leave:
            self._memory.open()
            self._run(self._steps)
            self._memory.reserve(list(interface.outputs), self._emitter.size)
            self._write_report([self._emitter.size(length) for length in shapes])
        self._memory.close()
        builder.ret(self._status.get())
        self._module.define(builder, "core")
        externals = [interface.constants[key] if isinstance(key, Buffer) else key for key in self._externals]
        report_length = max(1, len(shapes), *(len(error.sizes) for error in self._errors))
        work = sizes.total(map(step_work, self._steps))
        return Core(self._module.text(), externals, self._errors, report_length, work)

    def _external(self, key: _External) -> Value:
        return self._builder.get(self._table, self._externals.setdefault(key, len(self._externals)), "ptr")

    def _write_report(self, values: Sequence[Value]) -> None:
        for position, value in enumerate(values):
            self._builder.put(self._report, position, value)

    @contextmanager
    def _failing_when(self, condition: Value, status: int) -> Iterator[None]:
        with self._builder.when(condition, rarely=True):
            yield
            self._status.set(status)
            self._leave()

    def _fail_when(self, condition: Value, status: int) -> None:
        with self._failing_when(condition, status):
            pass

    def _allocate(self, cell: Value, size: Value) -> None:
        address = self._builder.call(self._external("allocate"), "ptr", size)
        self._builder.store(cell, address)
        with self._failing_when(address.eq(0), OUT_OF_MEMORY):
            self._write_report([size])

    def _run(self, steps: Sequence[CpuStep]) -> None:
        for step in steps:
            if isinstance(step, Block):
                self._block(step)
            else:
                self._memory.reserve(self._used[step], self._emitter.size)
                if not isinstance(step, Task):
                    addresses = map(self._memory.address, self._used[step])
                    self._pointers.update(zip(self._named[step], addresses, strict=True))
                self._step(step)
                if self._interface.functions and may_fault(step):
                    self._fail_when(self._builder.get(self._report, 0).ne(0), status=1)
            if not isinstance(step, Store):
                self._emitter.forget()

    def _step(self, step: CpuStep) -> None:
        builder, emitter = self._builder, self._emitter
        match step:
            case Check(condition, error):
                self._errors.append(error)
                with self._failing_when(emitter.size(condition).eq(0), len(self._errors)):
                    self._write_report([emitter.size(size) for size in error.sizes])
            case Define(symbol, value):
                self._symbols.register(symbol).set(_saturated(emitter.value(value)))
            case Foreign():
                self._foreign(step)
            case Task(chunks=1):
                function, captured = self._closure(step)
                builder.call(function, "void", captured, 0, 0)
            case Task():
                self._in_parallel(step)
            case Store() | For():
                emitter.statements([step])

    def _in_parallel(self, task: Task) -> None:
        builder, is_short = self._builder, sizes.at_most(task.work, POLL_WORK)
        last_poll = builder.constant(0, "ptr") if is_short else self._last_poll.address
        arguments = *self._closure(task), self._emitter.size(task.chunks), last_poll
        interrupted = builder.call(self._external("parallel"), "int64", *arguments)
        if not is_short:
            self._fail_when(interrupted.ne(0), PYTHON_ERROR)

    def _block(self, block: Block[CpuStep]) -> None:
        self._emitter.forget()
        with self._memory.region(block.control.zeroed if isinstance(block.control, LoopHeader) else ()):
            if isinstance(block.control, LoopHeader):
                self._repeat(block.control, block.body)
            else:
                with self._builder.when(self._emitter.size(block.control).ne(0)):
                    self._run(block.body)

    def _repeat(self, steps: LoopHeader, body: Sequence[CpuStep]) -> None:
        builder, size = self._builder, self._emitter.size
        for symbol in steps.zeroed:
            self._symbols.register(symbol).set(0)
        first, count = size(steps.first), size(steps.count)
        with builder.block() as stop, builder.loop(first, count) as counter:
            self._symbols.register(steps.position).set(
                first + count - 1 - counter if steps.backwards else counter
            )
            self._run(body)
            if steps.stop != 0:
                with builder.when(size(steps.stop).ne(0), rarely=True):
                    stop()
            self._poll(
                size(STEP_WORK + sizes.total(step_work(step, with_inner_loops=False) for step in body))
            )

    def _poll(self, work: Value) -> None:
        builder, done = self._builder, self._work_done.get() + work
        self._work_done.set(done)
        with builder.when(done.cast("uint64") >= POLL_WORK, rarely=True):
            self._work_done.set(0)
            self._fail_when(
                builder.call(self._external("interrupted"), "int64", self._last_poll.address).ne(0),
                PYTHON_ERROR,
            )

    def _foreign(self, step: Foreign) -> None:
        builder, op = self._builder, step.op
        frame, results = _write_frame(self._emitter, step)
        site = PythonCall(op, [(buffer.dtype, len(shape)) for buffer, shape in step.operands])
        status = builder.register("int64", initial=0)
        with ExitStack() as fallback:
            if op.native is not None:
                failed = builder.call(self._external(NativeForm(op)), "int64", frame).ne(0)
                fallback.enter_context(builder.when(failed, rarely=True))
            status.set(builder.call(self._external("call_python"), "int64", self._external(site), frame))
        for result, (buffer, lengths) in zip(results, step.results, strict=True):
            self._memory.adopt(buffer, builder.get(result, 0, "ptr"))
            for axis, symbol in enumerate(lengths):
                if symbol is not None:
                    self._symbols.register(symbol).set(builder.get(result, 1 + axis))
        self._fail_when(status.get().ne(0), PYTHON_ERROR)

    def _closure(self, task: Task) -> tuple[Value, Value]:
        """The task as a function of (captured, chunk, worker), and what it has captured."""
        outer, (bases, places) = self._builder, self._memory.addresses(self._used[task])
        symbols = sorted(task.symbols - {CHUNK, WORKER}, key=lambda symbol: symbol.number)
        values = [
            *bases,
            *(
                self._external(s.name).cast("int64") if isinstance(s, Address) else self._symbols[s]
                for s in symbols
            ),
        ]
        captured = outer.passing(values)
        inner = Builder(self._module, "void", ["ptr", "int64", "int64"])
        table, chunk, worker = inner.parameters
        copies = [inner.get(table, position, value.dtype) for position, value in enumerate(values)]
        known = dict(zip(symbols, copies[len(bases) :], strict=True)) | {CHUNK: chunk, WORKER: worker}
        pointers = {
            buffer: inner.offset(copies[base], offset) if offset else copies[base]
            for buffer, (base, offset) in zip(task.buffers, places, strict=True)
        }
        task.emit(Emitter(inner, known, pointers))
        return outer.symbol(self._module.define(inner)), captured


def _write_frame(emitter: Emitter, step: Foreign) -> tuple[Value, list[Value]]:
    """The frame that `foreign.py` describes, and the address of each result's part of it."""
    words: list[Value | int] = []
    for buffer, shape in step.operands:
        words += [emitter.address(buffer), *map(emitter.size, shape)]
    starts = []
    for _, lengths in step.results:
        starts.append(len(words))
        words += [0] * (1 + len(lengths))
    frame = emitter.builder.passing(words)
    return frame, [emitter.builder.offset(frame, start, "int64") for start in starts]


def _saturated(value: Value) -> Value:
    wide = value.cast("int64" if value.is_signed else "uint64")
    capped = CODE["minimum"](wide, wide.like(LARGEST)).cast("int64")
    return CODE["maximum"](capped, capped.like(-LARGEST))
