"""Work that is compiled as a function of its own, and that threads may share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.kernel.cost import work
from graphc.codegen.kernel.ir import Buffer, Invoke, Statement
from graphc.codegen.kernel.traversal import buffers_touched, locals_in, symbols_in
from graphc.codegen.llvm.target import Target
from graphc.codegen.rounding import power_of_two_at_most
from graphc.ir import sizes
from graphc.ir.op import Op
from graphc.ir.sizes import Size, Symbol

# This many chunks balance the threads well enough, where more would cost something.
ENOUGH_CHUNKS = 8
MOST_CHUNKS = 64
# The least work in a chunk, in the units of `cost.work`: several times what it costs to hand one over.
CHUNK_WORK = 3_000_000

# Which chunk is running, on which thread, and how many threads there are.
CHUNK, WORKER, WORKERS = Symbol(0, MOST_CHUNKS), Symbol(0, MOST_CHUNKS), Symbol(1, MOST_CHUNKS)


class Address(Symbol):
    """A symbol for the address of a function in the runtime or in a library, such as "lapack.dpotrf"."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name


@dataclass(frozen=True, eq=False)
class Task:
    """Code that runs once for each CHUNK, on any WORKER. A buffer that only it uses is its scratch."""

    chunks: Size
    buffers: Sequence[Buffer]
    # The symbols that the code needs the values of.
    symbols: set[Symbol]
    work: Size
    emit: Callable[[Emitter], None]
    # What `emit` writes, if that is statements.
    body: Sequence[Statement] = ()


@singledispatch
def schedule_routine(op: Op, step: Invoke, target: Target) -> Sequence[Statement | Task]:
    """The table of the CPU's code for each op that is run on whole arrays."""
    raise NotImplementedError(f'{op} has no code for the CPU; it runs only with mode="reference".')


def chunks_for(items: Size, total_work: Size) -> Size:
    """How many chunks to share independent items among."""
    affordable = sizes.minimum(sizes.floor_divide(total_work, CHUNK_WORK), MOST_CHUNKS)
    return sizes.maximum(sizes.minimum(affordable, items), 1)


def for_even_threads(chunks: Size) -> Size:
    """Rounds a constant number of chunks down, so that 2, 4 or 8 threads share them evenly."""
    return power_of_two_at_most(chunks) if isinstance(chunks, int) else chunks


def even_share(items: Size, chunks: Size) -> tuple[Size, Size]:
    """The start and the stop of the items that CHUNK has."""
    start, stop = (sizes.floor_divide(items * (CHUNK.size + end), chunks) for end in (0, 1))
    return (0, items) if chunks == 1 else (start, stop)


def outer_buffers(body: Sequence[Statement]) -> list[Buffer]:
    local, used = set(locals_in(body)), (b for statement in body for b in buffers_touched(statement))
    return [buffer for buffer in dict.fromkeys(used) if buffer not in local]


def task_of(body: Sequence[Statement], chunks: Size = 1, total_work: Size | None = None) -> Task:
    """A task that runs some statements. If they depend on CHUNK, their total work has to be given."""
    total = work(body) if total_work is None else total_work
    return Task(
        chunks, outer_buffers(body), symbols_in(body), total, lambda emitter: emitter.statements(body), body
    )
