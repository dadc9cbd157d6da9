"""Gives each buffer of a running program its address, allocating when it must."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from graphc.codegen.cpu.steps import CpuStep
from graphc.codegen.emit.scalar import CODE
from graphc.codegen.kernel.ir import Buffer, Define, Interface, Statement
from graphc.codegen.kernel.traversal import foreign_results
from graphc.codegen.llvm.builder import Builder, Register
from graphc.codegen.llvm.values import Value
from graphc.codegen.memory.scratch import CACHE_LINE, Slot, plan_scratch, timeline
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol

_LARGEST_STACK_ARENA = 32768
# About as many pointers as there are registers for.
_FEW_POINTERS = 16


def _private_scalars(used: Mapping[CpuStep, Sequence[Buffer]]) -> list[Buffer]:
    """The buffers of one element whose addresses go to no other function."""
    escaping = {
        b for step, buffers in used.items() if not isinstance(step, Statement | Define) for b in buffers
    }
    everything = dict.fromkeys(buffer for buffers in used.values() for buffer in buffers)
    return [buffer for buffer in everything if buffer.size == 1 and buffer not in escaping]


class HostMemory:
    """Scalars are locals, and other scratch of constant size lies in one arena. The rest is on the heap.

    A block on the heap grows when a buffer needs more than it has, so a loop stops allocating after one step.
    """

    def __init__(
        self,
        builder: Builder,
        steps: Sequence[CpuStep],
        used: Mapping[CpuStep, Sequence[Buffer]],
        interface: Interface,
        external: Callable[[str | Buffer], Value],
        allocate: Callable[[Value, Value], None],
    ) -> None:
        self._builder, self._interface = builder, interface
        self._external, self._allocate = external, allocate
        _, self._inputs, _, self._outputs, _ = builder.parameters
        self._input_numbers = {buffer: number for number, buffer in enumerate(interface.inputs)}
        self._output_numbers = {buffer: number for number, buffer in enumerate(interface.outputs)}
        given, self._foreign = interface.given, dict.fromkeys(foreign_results(steps))
        self._locals = {buffer: builder.stack(8) for buffer in _private_scalars(used) if buffer not in given}
        self._plan = plan_scratch(timeline(steps, used), given.union(self._foreign, self._locals))

        self._arena, self._stack = Slot(self._plan.arena_bytes), None
        slots = [slot for slot in dict.fromkeys(self._plan.slots.values()) if slot.arena_offset is None]
        blocks: list[Slot | Buffer] = [*slots, *(buffer for buffer in self._foreign if buffer not in given)]
        if self._plan.arena_bytes <= _LARGEST_STACK_ARENA:
            self._stack = builder.stack(self._plan.arena_bytes, CACHE_LINE)
        else:
            blocks.insert(0, self._arena)
        self._heap_numbers = {block: number for number, block in enumerate(blocks)}
        self._heap = builder.record([0] * len(blocks))
        varying: list[Slot | Buffer] = [*slots, *interface.outputs]
        self._capacities = {block: builder.register("int64", initial=-1) for block in varying}
        self._reserved: set[Buffer] = set()
        self._untouched = set(varying)
        self._depth = 0
        # What the running loops count, and the histories whose size depends on that. These keep their rows.
        self._counters: set[Symbol] = set()
        self._growing: set[Buffer] = set()

    def _block_of(self, buffer: Buffer) -> Slot | Buffer:
        return self._plan.slots.get(buffer, buffer)

    def _cell(self, block: Slot | Buffer) -> Value:
        """Where the address of a block on the heap is kept."""
        if isinstance(block, Buffer) and block in self._output_numbers:
            return self._builder.offset(self._outputs, self._output_numbers[block], "ptr")
        return self._builder.offset(self._heap, self._heap_numbers[block], "ptr")

    def open(self) -> None:
        if self._stack is None:
            self._allocate(self._cell(self._arena), self._builder.constant(self._plan.arena_bytes))

    def close(self) -> None:
        if self._heap_numbers:
            with self._builder.loop(0, len(self._heap_numbers)) as number:
                self._release(self._builder.offset(self._heap, number, "ptr"))

    def _release(self, cell: Value) -> None:
        self._builder.call(self._external("release"), "void", self._builder.load(cell, "ptr"))

    @contextmanager
    def region(self, counters: Sequence[Symbol] = ()) -> Iterator[None]:
        """Code that may run many times or not at all."""
        reserved, self._reserved = self._reserved, set(self._reserved)
        self._depth += 1
        self._counters.update(counters)
        yield
        self._counters.difference_update(counters)
        self._reserved, self._depth = reserved, self._depth - 1

    def reserve(self, buffers: Sequence[Buffer], size: Callable[[Size], Value]) -> None:
        for buffer in buffers:
            block = self._block_of(buffer)
            is_counted = not self._counters.isdisjoint(sizes.symbols(buffer.size))
            is_ready = buffer in self._foreign or (buffer in self._reserved and not is_counted)
            if is_ready or block not in self._capacities:
                continue
            self._reserved.add(buffer)
            need, capacity, cell = size(buffer.bytes), self._capacities[block], self._cell(block)
            if buffer in self._growing or is_counted:
                self._growing.add(buffer)
                self._grow(cell, capacity, need)
            elif block in self._untouched and not self._depth:
                self._allocate(cell, need)
                capacity.set(need)
            else:
                with self._builder.when(need > capacity.get(), rarely=True):
                    self._release(cell)
                    self._allocate(cell, need)
                    capacity.set(need)
            self._untouched.discard(block)

    def _grow(self, cell: Value, capacity: Register, need: Value) -> None:
        builder = self._builder
        with builder.when(need > capacity.get(), rarely=True):
            used = CODE["maximum"](capacity.get(), need.like(0))
            larger, fresh = CODE["maximum"](need, used * 2), builder.stack(8)
            self._allocate(fresh, larger)
            builder.call("memcpy", "ptr", builder.load(fresh, "ptr"), builder.load(cell, "ptr"), used)
            self._release(cell)
            builder.store(cell, builder.load(fresh, "ptr"))
            capacity.set(larger)

    def adopt(self, buffer: Buffer, block: Value) -> None:
        """Takes over what a user's function allocated."""
        self._release(self._cell(buffer))
        self._builder.store(self._cell(buffer), block)

    def address(self, buffer: Buffer) -> Value:
        builder, block = self._builder, self._block_of(buffer)
        if buffer in self._locals:
            return self._locals[buffer]
        if buffer in self._input_numbers:
            return builder.get(self._inputs, self._input_numbers[buffer], "ptr")
        if buffer in self._interface.constants:
            return self._external(buffer)
        if isinstance(block, Buffer) or block.arena_offset is None:
            return builder.load(self._cell(block), "ptr")
        arena = builder.load(self._cell(self._arena), "ptr") if self._stack is None else self._stack
        return builder.offset(arena, block.arena_offset)

    def addresses(self, buffers: Sequence[Buffer]) -> tuple[list[Value], list[tuple[int, int]]]:
        """Some addresses, and for each buffer the number of one and an offset from it.

        Many buffers in the arena share one address. A few do not, so that more tasks have equal code.
        """
        slots = {buffer: self._plan.slots.get(buffer) for buffer in buffers}
        offsets = {b: s.arena_offset for b, s in slots.items() if s and s.arena_offset is not None}
        if len(offsets) <= _FEW_POINTERS:
            return [self.address(b) for b in buffers], [(number, 0) for number in range(len(buffers))]
        first = min(offsets, key=offsets.__getitem__)
        numbers = {b: n for n, b in enumerate([first, *(b for b in slots if b not in offsets)])}
        places = [(0, offsets[b] - offsets[first]) if b in offsets else (numbers[b], 0) for b in buffers]
        return [self.address(b) for b in numbers], places
