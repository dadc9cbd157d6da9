"""Sorting and searching. Values are sorted by NumPy's C code, which is vectorised and needs no GIL.

Positions are sorted by the same code, as words with a key in the high bits and the position in the low ones.
That is stable, and several times as fast as NumPy's own stable `argsort`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.tasks import WORKER, WORKERS, Address, Task, chunks_for, even_share, schedule_routine
from graphc.codegen.kernel.ir import Buffer, Invoke
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import BITS, Value, intrinsic, select
from graphc.ir import sizes
from graphc.ir.sizes import Size
from graphc.ops.sorting import ArgSort, SearchSorted, Sort

# `int sort(void *data, intptr_t count, void *unused)`, for each dtype.
_SORTS = {dtype: Address(f"numpy_sort.{dtype}") for dtype in BITS if dtype != "ptr"}
# To sort one element or find one value, and to pass over one, in the units of `cost.work`.
_ELEMENT_WORK, _SKIP_WORK = 2000, 150
# Searches that run side by side, so that each waits for memory while the others work.
_SEARCHES = 8

# (emitter, start, stop) emits the work for a range of items.
_Share = Callable[[Emitter, Value, Value], None]


def _shared(
    step: Invoke,
    items: Size,
    work: Size,
    share: _Share,
    needs: Sequence[Size],
    scratch: Sequence[Buffer] = (),
) -> list[Task]:
    """Work on `items` independent things, in even shares."""
    tensors, chunks = [*step.operands, *step.results], chunks_for(items, work)

    def emit(emitter: Emitter) -> None:
        share(emitter, *map(emitter.size, even_share(items, chunks)))

    buffers = dict.fromkeys([*(x.view.buffer for x in tensors), *scratch])
    symbols = sizes.symbols(*needs, *(length for x in tensors for length in x.shape))
    return [Task(chunks, list(buffers), symbols, work, emit)]


def _sort(function: Value, data: Value, count: Value) -> None:
    builder = data.builder
    with builder.when(count > 1):
        builder.call(function.cast("ptr"), "int32", data, count, builder.constant(0, "ptr"))


@schedule_routine.register
def _sort_rows(op: Sort, step: Invoke, target: Target) -> list[Task]:
    (x,), (y,) = step.operands, step.results
    dtype, rows = x.view.buffer.dtype, sizes.product(x.shape[:-1])

    def share(emitter: Emitter, start: Value, stop: Value) -> None:
        builder, length = start.builder, emitter.size(x.shape[-1])
        with builder.loop(start, stop) as row:
            source, result = (emitter.address(z.view.buffer, row * length) for z in (x, y))
            size, volatile = length * item_bytes(dtype), builder.constant(0, "bool")
            builder.call("llvm.memcpy.p0.p0.i64", "void", result, source, size, volatile)
            _sort(emitter.size(_SORTS[dtype].size), result, length)

    return _shared(step, rows, rows * x.shape[-1] * _ELEMENT_WORK, share, [_SORTS[dtype].size])


def _key(x: Value) -> Value:
    """An unsigned word that compares as `x` is to be sorted. A narrow `x` fills its high bits."""
    bits = BITS[x.dtype]
    if x.is_float:
        pattern = (x + 0.0).bitcast(f"int{bits}")  # the sum turns -0.0 into 0.0
        x = select(x.ne(x), (1 << bits - 1) - 1, select(pattern < 0, pattern ^ (1 << bits - 1) - 1, pattern))
    word = x.cast("uint64") << 64 - bits
    return word ^ 1 << 63 if x.is_signed else word


@dataclass(frozen=True)
class _Row:
    """A row of elements, and the words in which positions in it are put in order."""

    elements: Value
    dtype: str
    descending: bool
    words: Value
    position_bits: Value
    sort: Value

    def key(self, position: Value) -> Value:
        key = _key(position.builder.get(self.elements, position, self.dtype))
        return ~key if self.descending else key

    def word(self, slot: Value) -> Value:
        return slot.builder.get(self.words, slot, "uint64")

    def position(self, slot: Value) -> Value:
        bits = self.position_bits
        return (self.word(slot) & (bits.like(1) << bits) - 1).cast("int64")

    def _order_by(self, digit: Callable[[Value], Value], start: Value, stop: Value) -> None:
        builder = start.builder
        previous, unsorted = builder.register("uint64", initial=0), builder.register("bool", initial=0)
        with builder.loop(start, stop) as slot:
            position = self.position(slot)
            word = digit(self.key(position)) << self.position_bits | position.cast("uint64")
            builder.put(self.words, slot, word)
            unsorted.set(unsorted.get() | (word < previous.get()))
            previous.set(word)
        with builder.when(unsorted.get()):
            _sort(self.sort, builder.offset(self.words, start, "uint64"), stop - start)

    def order(self, count: Value) -> None:
        """Sorts the first `count` words, of which there is at least one, by the keys at their positions."""
        builder, bits = count.builder, self.position_bits
        self._order_by(lambda key: key >> bits, count.like(0), count)
        if BITS[self.dtype] < 64:
            return
        # The position took the place of the key's low bits, which now settle each run of ties.
        run = builder.register("int64", initial=0)
        with builder.loop(1, count + 1) as end:
            start, following = run.get(), self.word(intrinsic("smin", end, count - 1))
            with builder.when(end.eq(count) | (following >> bits).ne(self.word(start) >> bits)):
                with builder.when(end - start > 1, rarely=True):
                    self._order_by(lambda key: key, start, end)
                run.set(end)

    def select(self, length: Value, count: Value, room: Value) -> None:
        """Leaves the first `count` positions in order. Each time the room is full, only those are kept."""
        builder = length.builder
        with builder.loop(0, room) as slot:
            builder.put(self.words, slot, slot)
        seen, filled = (builder.register("int64", initial=room) for _ in range(2))
        with builder.forever() as finish:
            self.order(filled.get())
            with builder.when(seen.get().eq(length)):
                finish()
            limit = self.key(self.position(count - 1))
            filled.set(count)
            with builder.block() as full, builder.loop(seen.get(), length) as position:
                seen.set(position + 1)
                with builder.when(self.key(position) < limit, rarely=True):
                    builder.put(self.words, filled.get(), position)
                    filled.set(filled.get() + 1)
                    with builder.when(filled.get().eq(room)):
                        full()


@schedule_routine.register
def _argsort_rows(op: ArgSort, step: Invoke, target: Target) -> list[Task]:
    (x,), (y,) = step.operands, step.results
    dtype, rows, sort = x.view.buffer.dtype, sizes.product(x.shape[:-1]), _SORTS["uint64"].size
    room = sizes.minimum(2 * y.shape[-1] + 32, x.shape[-1])
    work = rows * (room * _ELEMENT_WORK + x.shape[-1] * _SKIP_WORK)
    # A result that has a slot for every position is its own scratch. Otherwise threads stay a line apart.
    spacing, copies = room + 8, 1 if chunks_for(rows, work) == 1 else WORKERS.size
    scratch = [] if y.shape == x.shape else [Buffer("uint64", spacing * copies)]

    def share(emitter: Emitter, start: Value, stop: Value) -> None:
        builder, (length, count) = start.builder, (emitter.size(z.shape[-1]) for z in (x, y))
        slots, mine, function = map(emitter.size, (room, WORKER.size * spacing, sort))
        bits = 64 - builder.call("llvm.ctlz.i64", "uint64", length, builder.constant(0, "bool"))
        with builder.when(count > 0), builder.loop(start, stop) as number:
            elements = emitter.address(x.view.buffer, number * length)
            result = emitter.address(y.view.buffer, number * count)
            words = emitter.address(scratch[0], mine) if scratch else result
            row = _Row(elements, dtype, op.descending, words, bits, function)
            row.select(length, count, slots)
            with builder.loop(0, count) as slot:
                builder.put(result, slot, row.position(slot))

    return _shared(step, rows, work, share, [sort], scratch)


def _precedes(a: Value, b: Value) -> Value:
    return ~(a >= b) & a.eq(a) if a.is_float else a < b


def _search(table: Value, length: Value, values: Sequence[Value], right: bool) -> list[Value]:
    """Binary searches with no branch that depends on the data."""
    builder = table.builder
    lows, span = [builder.register("int64", initial=0) for _ in values], builder.register("int64")
    span.set(length + 1)  # the number of answers that are still possible
    with builder.forever() as finish:
        half = span.get() >> 1
        with builder.when(half.eq(0)):
            finish()
        for low, value in zip(lows, values, strict=True):
            entry = builder.get(table, low.get() + half - 1, value.dtype)
            before = ~_precedes(value, entry) if right else _precedes(entry, value)
            low.set(low.get() + (half & -before.cast("int64")))
        span.set(span.get() - half)
    return [low.get() for low in lows]


@schedule_routine.register
def _search_rows(op: SearchSorted, step: Invoke, target: Target) -> list[Task]:
    (tables, values), (found,) = step.operands, step.results
    dtype, per_table = tables.view.buffer.dtype, sizes.product(values.shape[len(tables.shape) - 1 :])
    width = max(1, min(_SEARCHES, sizes.bounds(per_table)[1]))
    groups = sizes.ceil_divide(per_table, width)

    def share(emitter: Emitter, start: Value, stop: Value) -> None:
        builder = start.builder
        length, count, each = map(emitter.size, (tables.shape[-1], per_table, sizes.maximum(groups, 1)))
        with builder.loop(start, stop) as group:
            row, first = group / each, group % each * width
            # A short group repeats its last value.
            places = [row * count + intrinsic("smin", first + i, count - 1) for i in range(width)]
            table = emitter.address(tables.view.buffer, row * length)
            wanted = [builder.get(emitter.address(values.view.buffer), place, dtype) for place in places]
            for place, answer in zip(places, _search(table, length, wanted, op.right), strict=True):
                builder.put(emitter.address(found.view.buffer), place, answer)

    items = sizes.product(tables.shape[:-1]) * groups
    return _shared(step, items, items * width * _ELEMENT_WORK, share, [])
