"""Turns sizes, expressions and loops of the kernel IR into LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce

from graphc.codegen.cost import instructions, is_short, store_cost
from graphc.codegen.kernel import Buffer, Expr, Loop, Statement, Store, loops_in, stores_in, stride
from graphc.codegen.lanes import Lanes, Place, fold_lanes, on_stack
from graphc.codegen.llvm.builder import Builder, Register, item_bytes
from graphc.codegen.llvm.values import Value, select
from graphc.codegen.scalar import CODE, cast
from graphc.codegen.user_calls import call_user
from graphc.ir import sizes
from graphc.ir.sizes import Atom, Size, Symbol
from graphc.ops.reduce import identity


def _is_short_and_costly(loop: Loop) -> bool:
    """Such a loop masks every vector, to be written only once. Over a long run, masks halve the speed."""
    costly = sum(map(store_cost, stores_in(loop.body))) > instructions("exp")
    return costly and sizes.at_most(loop.extent, 16 * loop.lanes)


def _floor_divide(a: Value, b: Value) -> Value:
    """Complementing a negative dividend makes truncation round down. The divisor could have wrapped to 0."""
    sign = a >> 63
    return ((a ^ sign).cast("uint64") / CODE["maximum"](b, b.like(1)).cast("uint64")).cast("int64") ^ sign


_SIZE_CODE: dict[str, Callable[..., Value]] = {
    "min": CODE["minimum"],
    "max": CODE["maximum"],
    "floor_divide": _floor_divide,
    "negative": lambda a: (a < 0).cast("int64"),
    "zero": lambda a: a.eq(0).cast("int64"),
    "choose": lambda condition, a, b: select(condition.ne(0), a, b),
    "stretched": lambda *lengths: reduce(lambda a, b: select(a.eq(1), b, a), lengths),
}


def _written_by_lanes(loop: Loop) -> set[Buffer]:
    """The buffers that the lanes of an inner loop each write for themselves, and not through a total."""
    return {
        store.access.buffer
        for inner in loops_in(loop.body)
        if inner.lanes > 1
        for store in stores_in(inner.body)
        if store.target.arguments or not store.combiner or inner.counter in store.target.symbols
    }


class Emitter:
    def __init__(
        self, builder: Builder, symbols: MutableMapping[Symbol, Value], pointers: dict[Buffer, Value]
    ) -> None:
        self._builder, self._symbols, self._pointers = builder, symbols, pointers
        self._registers: dict[Buffer, Register] = {}
        self._totals: dict[Store, Register] = {}
        self._values: dict[Expr, Value] = {}
        # What memory is known to hold, by buffer and offset.
        self._contents: dict[Buffer, dict[Size, Value]] = {}
        self._lanes = Lanes(builder)
        self._vector_counter: Symbol | None = None

    def size(self, size: Size, in_every_lane: bool = False) -> Value:
        """The value of a size in the first lane, or in all of them."""
        found: dict[Atom, Value] = {}

        def atom_value(atom: Atom) -> Value:
            if atom not in found:
                assert isinstance(atom, Symbol)
                varies = in_every_lane and atom is self._vector_counter
                found[atom] = self._symbols[atom] + self._lanes.numbers if varies else self._symbols[atom]
            return found[atom]

        def polynomial(size: Size) -> Value:
            terms = []
            for atoms, scale in sizes.terms(size):
                factors = [
                    *map(atom_value, atoms),
                    *[self._builder.constant(scale)] * (scale != 1 or not atoms),
                ]
                terms.append(reduce(Value.__mul__, factors))
            return reduce(Value.__add__, terms)

        for atom in sizes.derived_atoms(size):
            found[atom] = _SIZE_CODE[atom.kind](*map(polynomial, atom.arguments))
        return polynomial(size)

    def value(self, x: Expr) -> Value:
        if x not in self._values:
            self._values[x] = self._compute(x)
        return self._values[x]

    def _compute(self, x: Expr) -> Value:
        if x.op == "constant":
            return self._builder.constant(x.detail, x.dtype)
        if x.op == "size":
            return self.size(x.detail, in_every_lane=True)
        if x.op == "load":
            return self._load(x)
        if x.op == "user":
            return self._user_value(x)
        operands = [self.value(argument) for argument in x.arguments]
        if x.op == "cast":
            return cast(operands[0], x.dtype)
        lanes = max(operand.lanes for operand in operands)
        return CODE[x.op](*(operand.spread(lanes) for operand in operands), *x.detail)

    # Users' scalar functions

    def _is_run(self, x: Expr, counter: Symbol | None) -> bool:
        """Whether successive iterations load it from consecutive memory, which a function can read itself."""
        direct = x.op == "load" and not x.arguments and x.detail.buffer not in self._registers
        return direct and counter is not None and stride(x.detail.offset, counter) == 1

    def _call_user(self, x: Expr, operands: Sequence[Place], result: Place, count: Value | int) -> None:
        function, fault = map(self.value, x.arguments[-2:])
        call_user(function, x.detail, operands, result, self._builder.integer(count), fault)

    def _user_value(self, x: Expr) -> Value:
        builder, arguments = self._builder, x.arguments[:-2]
        values = {a: self.value(a) for a in arguments if not self._is_run(a, self._vector_counter)}
        lanes = (
            self._lanes.count if len(values) < len(set(arguments)) else max(v.lanes for v in values.values())
        )
        operands = [on_stack(values[a].spread(lanes)) if a in values else self._place(a) for a in arguments]
        result = Place(builder.stack(item_bytes(x.dtype) * lanes, 64), x.dtype, 1)
        self._call_user(x, operands, result, self._lanes.active if lanes > 1 else 1)
        return builder.load(result.address, x.dtype, lanes)

    def _as_one_call(self, loop: Loop, start: Value, extent: Value) -> bool:
        """Emits a loop that only maps a user's function from memory to memory, if this is one."""
        store, *others = loop.body
        if (
            others
            or not isinstance(store, Store)
            or store.combiner
            or store.carrying
            or store.value.op != "user"
        ):
            return False
        runs = [*store.value.arguments[:-2], store.target]
        if loop.locals or not all(self._is_run(x, loop.counter) for x in runs):
            return False
        self._symbols[loop.counter] = start
        *operands, result = map(self._place, runs)
        self._call_user(store.value, operands, result, extent)
        return True

    # Memory

    def _place(self, x: Expr) -> Place:
        buffer, offset = x.detail.buffer, x.detail.offset
        step = 0 if self._vector_counter is None else stride(offset, self._vector_counter)
        indirect = [self.value(argument) for argument in x.arguments]
        regular = isinstance(step, int) and all(jump.lanes == 1 for jump in indirect)
        position = reduce(Value.__add__, indirect, self.size(offset, in_every_lane=not regular))
        address = self._builder.offset(self._pointers[buffer], position, x.dtype)
        return Place(address, x.dtype, step if isinstance(step, int) else None)

    def _load(self, x: Expr) -> Value:
        buffer, offset = x.detail.buffer, x.detail.offset
        if buffer in self._registers:
            return self._registers[buffer].get()
        if x.arguments:
            return self._lanes.load(self._place(x))
        known = self._contents.setdefault(buffer, {})
        if offset not in known:
            known[offset] = self._lanes.load(self._place(x))
        return known[offset]

    def _store(self, store: Store) -> None:
        value = self.value(store.value)
        if store in self._totals:
            assert store.combiner is not None
            total = self._totals[store]
            before = total.get()
            total.set(
                self._lanes.where_active(CODE[store.combiner](before, value.spread(total.lanes)), before)
            )
        elif (
            store.combiner
            and self._vector_counter in store.overlapping
            and store.access.buffer not in self._registers
        ):
            self._lanes.combine_in_turn(self._place(store.target), value, CODE[store.combiner])
            self._contents.pop(store.access.buffer, None)
        else:
            self._write(store, value)

    def _write(self, store: Store, value: Value) -> None:
        buffer, offset = store.access.buffer, store.access.offset
        if store.combiner:
            before = self._load(store.target)
            lanes = max(before.lanes, value.lanes)
            value = CODE[store.combiner](before.spread(lanes), value.spread(lanes))
        if buffer in self._registers:
            self._registers[buffer].set(value)
            return
        self._lanes.store(self._place(store.target), value)
        known = self._contents.pop(buffer, {})
        if not store.target.arguments and self._vector_counter not in store.overlapping:
            apart = (
                {at: held for at, held in known.items() if isinstance(at - offset, int)}
                if len(known) < 16
                else {}
            )
            self._contents[buffer] = apart | {offset: value}

    # Loops

    def statements(self, body: Sequence[Statement]) -> None:
        for statement in body:
            if isinstance(statement, Store):
                self._store(statement)
            else:
                self._loop(statement)

    def forget(self) -> None:
        """Drops what is known of values, after other code has run, and so as to free their registers."""
        self._values, self._contents = {}, {}

    @contextmanager
    def _scope(self) -> Iterator[None]:
        values, contents = self._values, self._contents
        self._values, self._contents = (
            dict(values),
            {buffer: dict(known) for buffer, known in contents.items()},
        )
        yield
        self._values, self._contents = values, contents

    def _loop(self, loop: Loop) -> None:
        builder, stores = self._builder, stores_in(loop.body)
        written = {store.access.buffer for store in stores}
        for buffer in written:
            self._contents.pop(buffer, None)
        extent = self.size(loop.extent)
        with nullcontext() if sizes.at_most(1, loop.extent) else builder.when(extent > 0), self._scope():
            for store in loop.body:
                if isinstance(store, Store):
                    self._hoist([store.value, *store.target.arguments], loop.counter, written)
            promoted = self._promote_totals(loop)
            if not self._as_one_call(loop, start := self.size(loop.start), extent):
                self._iterate(loop, start, extent)
            for store in promoted:
                assert store.combiner is not None
                self._write(store, fold_lanes(self._totals.pop(store).get(), CODE[store.combiner]))

    def _hoist(self, roots: list[Expr], counter: Symbol, written: set[Buffer]) -> None:
        seen = set(roots)
        while roots:
            x = roots.pop()
            if counter not in x.symbols and x.reads.isdisjoint(written):
                self.value(x)
            else:
                roots += [argument for argument in x.arguments if argument not in seen]
                seen.update(x.arguments)

    def _promote_totals(self, loop: Loop) -> list[Store]:
        """Keeps in registers, for the whole of this loop, each total whose place does not move in it."""
        nest = loops_in([loop])
        counters, local = (
            {inner.counter for inner in nest},
            {buffer for inner in nest for buffer in inner.locals},
        )
        promoted = []
        for inner in nest:
            for store in inner.body:
                if not isinstance(store, Store) or store.combiner is None or store in self._totals:
                    continue
                place, buffer = store.target, store.access.buffer
                fixed = place.symbols.isdisjoint(counters) and not place.arguments and buffer not in local
                if fixed and loop.counter in store.overlapping:
                    start = identity(store.combiner, buffer.dtype)
                    self._totals[store] = self._builder.register(buffer.dtype, inner.lanes, start)
                    promoted.append(store)
        return promoted

    def _iterate(self, loop: Loop, start: Value, extent: Value) -> None:
        builder, lanes = self._builder, loop.lanes
        addressed = _written_by_lanes(loop)
        for buffer in loop.locals:
            if buffer.size == 1 and buffer not in addressed:
                self._registers[buffer] = builder.register(buffer.dtype, lanes)
            else:
                self._pointers[buffer] = builder.stack(sizes.hint(buffer.bytes), alignment=64)
        stop = start + extent
        if sizes.at_most(loop.extent, lanes):
            self._iteration(loop, start, loop.extent if isinstance(loop.extent, int) else extent)
        elif lanes == 1 and is_short(loop.extent) and not loops_in(loop.body):
            for step in range(sizes.hint(loop.extent)):
                self._iteration(loop, start + step, 1)
        elif sizes.exact_quotient(loop.extent, lanes) is not None:
            with builder.loop(start, stop, lanes, nonempty=True) as counter:
                self._iteration(loop, counter, lanes)
        elif builder.target.has_free_masks and _is_short_and_costly(loop):
            with builder.loop(start, stop, lanes, nonempty=True) as counter:
                self._iteration(loop, counter, CODE["minimum"](stop - counter, builder.constant(lanes)))
        else:
            rest = loop.extent % lanes if isinstance(loop.extent, int) else extent & (lanes - 1)
            with builder.loop(start, stop - rest, lanes) as counter:
                self._iteration(loop, counter, lanes)
            with nullcontext() if isinstance(rest, int) else builder.when(rest > 0):
                self._iteration(loop, stop - rest, rest)

    def _iteration(self, loop: Loop, counter: Value, active: Value | int) -> None:
        self._symbols[loop.counter] = counter
        if loop.lanes > 1:
            self._lanes, self._vector_counter = Lanes(self._builder, loop.lanes, active), loop.counter
        with self._scope():
            self.statements(loop.body)
        self._lanes, self._vector_counter = Lanes(self._builder), None
