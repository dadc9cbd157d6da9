"""The memory of one call on a device."""

import math
from collections.abc import Mapping

from graphc.codegen.kernel.ir import Buffer
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.memory.scratch import ScratchPlan, Slot
from graphc.runtime.cuda.device import Device, DeviceArray


class DeviceMemory:
    """Scratch of constant size lies in one arena. Any other block grows when a buffer needs more."""

    def __init__(self, device: Device, plan: ScratchPlan) -> None:
        self._device, self._slots = device, plan.slots
        self._arena = self._allocate(plan.arena_bytes) if plan.arena_bytes else None
        self.arena_address = 0 if self._arena is None else device.address(self._arena)
        # A buffer keeps its block when the slot gets a larger one, since it may not have been read yet.
        self._blocks: dict[Buffer | Slot, DeviceArray] = {}

    def _allocate(self, size: int) -> DeviceArray:
        try:
            return self._device.allocate((size,), "uint8")
        except MemoryError as error:
            raise MemoryError(f"Unable to allocate {size:,} bytes on the GPU. {error}") from None

    def _has(self, holder: Buffer | Slot, size: int) -> bool:
        return holder in self._blocks and self._blocks[holder].nbytes >= size

    def place(self, buffer: Buffer, array: DeviceArray) -> None:
        self._blocks[buffer] = array

    def reserve(self, needs: Mapping[Buffer, int]) -> None:
        """Allocates memory for buffers outside the arena, given their sizes in bytes."""
        lacking = {b: self._slots.get(b, b) for b, size in needs.items() if not self._has(b, size)}
        for buffer in sorted(lacking, key=lambda buffer: -needs[buffer]):
            if buffer in self._blocks and buffer not in self._slots:
                self._grow(buffer, needs[buffer])
            elif not self._has(lacking[buffer], needs[buffer]):
                self._blocks[lacking[buffer]] = self._allocate(needs[buffer])
            self._blocks[buffer] = self._blocks[lacking[buffer]]

    def _grow(self, buffer: Buffer, size: int) -> None:
        """Gives a buffer a larger block. Its contents are kept, since it may be a loop's history."""
        old = self._bytes(buffer)
        self._blocks[buffer] = self._allocate(max(size, 2 * old.nbytes))
        self._blocks[buffer][: old.nbytes] = old

    def _bytes(self, buffer: Buffer) -> DeviceArray:
        return self._blocks[buffer].reshape(-1).view("uint8")

    def address(self, buffer: Buffer) -> int:
        offset = arena_offset(self._slots, buffer)
        return self._device.address(self._blocks[buffer]) if offset is None else self.arena_address + offset

    def array(self, buffer: Buffer, shape: tuple[int, ...], start: int = 0) -> DeviceArray:
        """A buffer's elements from `start` on, as an array. Memory is allocated if need be."""
        first, last = (item_bytes(buffer.dtype) * n for n in (start, start + math.prod(shape)))
        if first == last:
            return self._device.allocate(shape, buffer.dtype)
        if (offset := arena_offset(self._slots, buffer)) is None:
            self.reserve({buffer: last})
        block = self._bytes(buffer) if offset is None else self._arena[offset:]  # type: ignore[index]
        return block[first:last].view(buffer.dtype).reshape(shape)


def arena_offset(slots: Mapping[Buffer, Slot], buffer: Buffer) -> int | None:
    return slots[buffer].arena_offset if buffer in slots else None
