"""Turns a loop whose iterations are independent into one task. Each thread has a copy of its temporaries."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.steps import CpuStep, buffers_used, step_work
from graphc.codegen.cpu.tasks import CHUNK, WORKER, WORKERS, Task
from graphc.codegen.kernel.ir import Block, Buffer, Define, For, Interface, Store
from graphc.codegen.kernel.traversal import flattened, symbols_in
from graphc.codegen.llvm.values import Value, opaque
from graphc.codegen.memory.scratch import in_whole_lines, plan_scratch, timeline
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol
from graphc.passes.shapes.program import LoopHeader


def is_parallel(control: Size | LoopHeader) -> bool:
    return isinstance(control, LoopHeader) and control.tiling is not None and control.tiling.is_parallel


def as_tasks(steps: Sequence[CpuStep], interface: Interface) -> Sequence[CpuStep]:
    if not any(isinstance(step, Block) and is_parallel(step.control) for step in _walk(steps)):
        return steps
    uses = Counter(b for step in flattened(steps) for b in _hosts(step, interface)) + Counter(interface.given)

    def converted(step: CpuStep) -> list[CpuStep]:
        if not isinstance(step, Block):
            return [step]
        return [_task(step, interface, uses) if is_parallel(step.control) else step.expanded(converted)]

    return [new for step in steps for new in converted(step)]


def _walk(steps: Sequence[CpuStep]) -> Iterator[CpuStep]:
    for step in steps:
        yield step
        yield from _walk(step.body) if isinstance(step, Block) else ()


def _hosts(step: CpuStep, interface: Interface) -> list[Buffer]:
    return [interface.hosts.get(buffer, buffer) for buffer in buffers_used(step)]


def largest_values(loop: Block[CpuStep]) -> dict[Symbol, Size]:
    """For each symbol that the loop binds, a value at which its temporaries are at least as large as ever."""
    found: dict[Symbol, Size] = {}
    for step in _walk([loop]):
        if isinstance(step, Define):
            found.setdefault(step.symbol, step.symbol.high)
        elif isinstance(step, Block) and isinstance(header := step.control, LoopHeader):
            found[header.position] = 0
            found |= {
                window.length: window.whole for window in (header.tiling.windows if header.tiling else ())
            }
    return found


def _symbols_of(step: CpuStep) -> set[Symbol]:
    match step:
        case Task():
            return step.symbols | sizes.symbols(step.chunks)
        case Define():
            return step.value.symbols
        case Block(control):
            return sizes.symbols(control.count if isinstance(control, LoopHeader) else control)
    assert isinstance(step, Store | For), "a tiled loop has no checks, and calls nothing"
    return symbols_in([step])


def _task(loop: Block[CpuStep], interface: Interface, uses: Counter[Buffer]) -> Task:
    header = loop.control
    assert isinstance(header, LoopHeader)
    largest = largest_values(loop)
    used = {step: _hosts(step, interface) for step in flattened(loop.body)}
    inside = Counter(buffer for buffers in used.values() for buffer in buffers)
    slots = plan_scratch(
        timeline(loop.body, used), {b for b, count in inside.items() if count < uses[b]}
    ).slots
    starts, size = {}, sizes.total([])
    for slot in dict.fromkeys(slots.values()):
        starts[slot], size = size, size + in_whole_lines(sizes.substitute(slot.bytes, largest), "uint8")
    # With more threads than chunks, the copies go by chunk.
    scratch = Buffer("uint8", size * sizes.minimum(WORKERS.size, header.count))
    copy = sizes.choose(sizes.less(header.count, WORKERS.size), CHUNK.size, WORKER.size)
    named = {b: interface.hosts.get(b, b) for step in used for b in buffers_used(step)}
    offsets = {b: copy * size + starts[slots[host]] for b, host in named.items() if host in slots}
    shared = [buffer for buffer in named if buffer not in offsets]
    free = sizes.symbols(size).union(*map(_symbols_of, _walk(loop.body))) - largest.keys()
    captured = free | {WORKERS} | sizes.symbols(header.count)
    work = sizes.substitute(step_work(loop), largest)
    emit = partial(_emit, loop, free, shared, scratch, offsets)
    return Task(header.count, [*shared, scratch], captured, work, emit)


def _emit(
    loop: Block[CpuStep],
    free: set[Symbol],
    shared: Sequence[Buffer],
    scratch: Buffer,
    offsets: Mapping[Buffer, Size],
    outer: Emitter,
) -> None:
    assert isinstance(loop.control, LoopHeader)
    pointers = {buffer: outer.address(buffer) for buffer in shared}
    pointers |= {buffer: outer.address(scratch, outer.size(offset)) for buffer, offset in offsets.items()}
    symbols = {symbol: outer.size(symbol.size) for symbol in free}
    symbols |= {loop.control.position: outer.size(CHUNK.size), WORKER: outer.size(0)}
    _run(loop.body, Emitter(outer.builder, symbols, pointers), symbols)


def _run(steps: Sequence[CpuStep], emitter: Emitter, symbols: dict[Symbol, Value]) -> None:
    builder = emitter.builder
    for step in steps:
        match step:
            case Define(symbol, value):
                symbols[symbol] = opaque(emitter.value(value))
            case Task(chunks=1):
                symbols[CHUNK] = builder.constant(0)
                step.emit(emitter)
            case Task(chunks):
                with builder.loop(0, emitter.size(chunks)) as symbols[CHUNK]:
                    step.emit(emitter)
            case Block(LoopHeader() as header, body):
                assert header.tiling
                with builder.loop(0, emitter.size(header.count)) as position:
                    symbols[header.position] = opaque(position)
                    _run(body, emitter, symbols)
            case Block(condition, body) if not isinstance(condition, LoopHeader):
                with builder.when(emitter.size(condition).ne(0)):
                    _run(body, emitter, symbols)
            case Store() | For():
                emitter.statements([step])
            case _:
                raise AssertionError(f"A tiled loop cannot run {step}.")
        emitter.forget()
