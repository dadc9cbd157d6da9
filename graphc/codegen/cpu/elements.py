"""Emits the expressions and stores of one iteration, in the lanes of a vector."""

from collections.abc import Collection, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from functools import reduce

from graphc.codegen.cpu.lanes import Lanes, Place, fold_lanes, on_stack
from graphc.codegen.emit.expressions import ExpressionEmitter
from graphc.codegen.emit.scalar import CODE
from graphc.codegen.emit.sizes import size_value
from graphc.codegen.kernel.ir import Buffer, Expr, For, Index, Load, Store, stride
from graphc.codegen.llvm.builder import Builder, Register, item_bytes
from graphc.codegen.llvm.target import WIDEST_VECTOR
from graphc.codegen.llvm.values import Value, select
from graphc.ir.sizes import Size, Symbol, hint
from graphc.ops.reduce import identity

# A store forgets all that is known of its buffer if that is this much, which keeps emitting linear.
_MOST_KNOWN = 16


class ElementEmitter(ExpressionEmitter):
    """Emits expressions and stores in the lanes that the enclosing loop has set."""

    def __init__(
        self, builder: Builder, symbols: MutableMapping[Symbol, Value], pointers: dict[Buffer, Value]
    ) -> None:
        super().__init__(builder, symbols, pointers)
        self._registers: dict[Buffer, Register] = {}
        # The locals that are arrays of vectors, because each lane has a copy.
        self._arrays: set[Buffer] = set()
        # A register for each total, or for each vector of a row of them. `_piece` is the present one.
        self._totals: dict[Store, list[Register]] = {}
        self._piece = 0
        # The loops over such rows.
        self._unrolled: set[For] = set()
        # The tests whose outcomes are known.
        self._assumed: dict[Expr, bool] = {}
        # What memory is known to hold, by buffer and offset.
        self._contents: dict[Buffer, dict[Size, Value]] = {}
        self._lanes = Lanes(builder)
        self._vector_counter: Symbol | None = None

    def _size_in_every_lane(self, size: Size) -> Value:
        """`size` gives only its value in the first."""

        def symbol_value(symbol: Symbol) -> Value:
            first = self._symbols[symbol]
            return first + self._lanes.numbers if symbol is self._vector_counter else first

        return size_value(self.builder, size, symbol_value)

    def _compute(self, x: Expr) -> Value:
        if isinstance(x, Index):
            return self._size_in_every_lane(x.size)
        return self._user_value(x) if x.op == "user" else super()._compute(x)

    def _value_when(self, x: Expr, otherwise: Expr, *tests: Expr) -> Value:
        if any(self._assumed.get(test) is False for test in tests):
            return self.value(otherwise)
        doubtful = [self.value(test) for test in tests if test not in self._assumed]
        if not doubtful:
            return self.value(x)
        holds, lanes = reduce(Value.__and__, doubtful), self._lanes
        result = self.builder.register(x.dtype, lanes.count, self.value(otherwise))
        self._lanes, in_any = lanes.narrowed(holds)
        with self.builder.when(in_any), self._scope():
            result.set(select(holds, self.value(x), self.value(otherwise)))
        self._lanes = lanes
        return result.get()

    # Users' scalar functions

    def _contiguous(self, x: Expr, counter: Symbol | None) -> Load | None:
        """`x`, if iterations load it from consecutive memory, which a user's function can read itself."""
        if not isinstance(x, Load) or x.arguments or x.access.buffer in self._registers or counter is None:
            return None
        return x if stride(x.access.offset, counter) == 1 else None

    def _call_user(self, x: Expr, operands: Sequence[Place], result: Place, count: Value | int) -> None:
        """Calls it as `UserScalar.address` describes. The first to raise leaves its arguments at FAULT."""
        builder, (function, fault) = self.builder, map(self.value, x.arguments[-2:])
        record, count = fault.cast("ptr"), builder.integer(count)
        table = builder.record([place.address for place in (*operands, result)])
        # After a fault no element is computed: the arguments may be what the failed call left unwritten.
        count = select(builder.load_acquire(record).eq(0), count, 0)
        failed = builder.call(function.cast("ptr"), "int64", table, count)
        with builder.when(failed >= 0, rarely=True), builder.when(builder.atomic("xchg", record, 1).eq(0)):
            builder.put(record, 1, int(x.parameters[0]))
            for position, place in enumerate(operands):
                argument = builder.get(place.address, failed, place.dtype)
                builder.store(builder.offset(record, 2 + position, "int64"), argument)

    def _user_value(self, x: Expr) -> Value:
        builder, arguments = self.builder, x.arguments[:-2]
        direct = {a: load for a in arguments if (load := self._contiguous(a, self._vector_counter))}
        values = {a: self.value(a) for a in arguments if a not in direct}
        lanes = self._lanes.count if direct else max(v.lanes for v in values.values())
        operands = [
            self._place(direct[a]) if a in direct else on_stack(values[a].splat(lanes)) for a in arguments
        ]
        result = Place(builder.stack(item_bytes(x.dtype) * lanes, WIDEST_VECTOR), x.dtype, 1)
        self._call_user(x, operands, result, self._lanes.active if lanes > 1 else 1)
        return builder.load(result.address, x.dtype, lanes)

    # Memory

    def _place(self, x: Load) -> Place:
        buffer, offset = x.access.buffer, x.access.offset
        step = 0 if self._vector_counter is None else stride(offset, self._vector_counter)
        indirect = [self.value(argument) for argument in x.arguments]
        if buffer in self._arrays:
            position = reduce(Value.__add__, indirect, self._size_in_every_lane(offset))
            position = position * self._lanes.count
            position = position + self._lanes.numbers if position.lanes > 1 else position
            return Place(self.address(buffer, position), x.dtype, 1)
        regular = isinstance(step, int) and all(jump.lanes == 1 for jump in indirect)
        position = reduce(
            Value.__add__, indirect, self.size(offset) if regular else self._size_in_every_lane(offset)
        )
        address = self.address(buffer, position)
        return Place(address, x.dtype, step if isinstance(step, int) else None)

    def _lanes_for(self, x: Load) -> Lanes:
        """An idle lane has room in an array of vectors, so it needs no mask if all have the same index."""
        count, same_index = self._lanes.count, not x.arguments and self._vector_counter not in x.symbols
        unmasked = same_index and x.access.buffer in self._arrays
        return Lanes(self.builder, count, count) if unmasked else self._lanes

    def _load(self, x: Load) -> Value:
        buffer, offset = x.access.buffer, x.access.offset
        if buffer in self._registers:
            return self._registers[buffer].get()
        if x.arguments:
            return self._lanes.load(self._place(x))
        known = self._contents.setdefault(buffer, {})
        if offset not in known:
            known[offset] = self._lanes_for(x).load(self._place(x))
        return known[offset]

    def _store(self, store: Store, value: Value) -> None:
        if store.combiner is None:
            self._write(store, value)
            return
        combine, buffer = CODE[store.combiner], store.access.buffer
        if store in self._totals:
            totals = self._totals[store]
            total = totals[self._piece if len(totals) > 1 else 0]
            before, value = total.get(), value.splat(max(self._lanes.count, total.lanes))
            total.set(
                self._lanes.where_active(combine(before, fold_lanes(value, combine, total.lanes)), before)
            )
        elif self._vector_counter not in store.overlapping or buffer in self._registers:
            self._write(store, value)
        elif store.target.arguments or self._vector_counter in store.target.symbols:
            self._lanes.combine_in_turn(self._place(store.target), value, combine)
            self._contents.pop(buffer, None)
        else:
            value = value.splat(self._lanes.count)
            value = self._lanes.where_active(value, value.like(identity(store.combiner, value.dtype)))
            with self._in_lanes(None, 1, 1):
                self._write(store, fold_lanes(value, combine))

    def _write(self, store: Store, value: Value) -> None:
        buffer, offset = store.access.buffer, store.access.offset
        if store.combiner:
            before = self._load(store.target)
            lanes = max(before.lanes, value.lanes)
            value = CODE[store.combiner](before.splat(lanes), value.splat(lanes))
        if buffer in self._registers:
            self._registers[buffer].set(value)
            return
        self._lanes_for(store.target).store(self._place(store.target), value)
        known = self._contents.pop(buffer, {})
        if not store.target.arguments and self._vector_counter not in store.overlapping:
            kept = known.items() if len(known) < _MOST_KNOWN else ()
            apart = {at: held for at, held in kept if isinstance(at - offset, int)}
            self._contents[buffer] = apart | {offset: value}

    @contextmanager
    def _with_locals(self, buffers: Sequence[Buffer], addressed: Collection[Buffer]) -> Iterator[None]:
        """Gives each lane a copy of them. Another version of the same loop may keep them differently."""
        count = self._lanes.count
        for buffer in buffers:
            if buffer.size == 1 and buffer not in addressed:
                self._registers[buffer] = self.builder.register(buffer.dtype, count)
            else:
                self._pointers[buffer] = self.builder.stack(count * hint(buffer.bytes), WIDEST_VECTOR)
                self._arrays.update([buffer] * (count > 1))
        yield
        for buffer in buffers:
            self._registers.pop(buffer, None)
            self._arrays.discard(buffer)

    # What is known

    def forget(self) -> None:
        """Drops what is known of values, after other code has run, and so as to free their registers."""
        self._values, self._contents = {}, {}

    @contextmanager
    def _scope(self) -> Iterator[None]:
        values, contents = self._values, self._contents
        self._values = dict(values)
        self._contents = {buffer: dict(known) for buffer, known in contents.items()}
        yield
        self._values, self._contents = values, contents

    @contextmanager
    def _in_lanes(self, counter: Symbol | None, count: int, active: Value | int) -> Iterator[None]:
        outer = self._lanes, self._vector_counter
        self._lanes, self._vector_counter = Lanes(self.builder, count, active), counter
        with self._scope():
            yield
        self._lanes, self._vector_counter = outer
