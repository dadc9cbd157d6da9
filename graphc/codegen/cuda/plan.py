"""A compiled program for a GPU, as data: the kernels' source, and the steps that the host takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphc.codegen.cuda.teams import Kernel
from graphc.codegen.kernel.ir import Block, Buffer, Foreign, Interface, Invoke, Product
from graphc.codegen.kernel.traversal import buffers_touched
from graphc.codegen.memory.scratch import ScratchPlan
from graphc.ir.sizes import Size, Symbol
from graphc.passes.shapes.program import Check


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel launch. Its arguments are the addresses of `buffers`, and then the values of `symbols`."""

    kernel: str
    blocks: Size
    threads: int
    buffers: Sequence[Buffer]
    symbols: Sequence[Symbol]
    # What the kernel was emitted from.
    form: Kernel


@dataclass(frozen=True, eq=False)
class Read:
    """Waits for the device, and gives a symbol the value of one element."""

    symbol: Symbol
    buffer: Buffer
    offset: Size


@dataclass(frozen=True, eq=False)
class LaunchGroup:
    """Steps that never wait for the device. Given `symbols` and addresses, they always do the same."""

    steps: Sequence[HostStep]
    symbols: Sequence[Symbol]


HostStep: TypeAlias = Launch | Product | Check | Read | Foreign | Invoke | LaunchGroup | Block["HostStep"]


@dataclass(frozen=True)
class LaunchPlan:
    # LLVM IR for NVPTX.
    source: str
    steps: Sequence[HostStep]
    interface: Interface
    scratch: ScratchPlan
    # The symbols in the inputs' shapes.
    lengths: Sequence[Symbol]


def buffers_used(step: HostStep) -> Sequence[Buffer]:
    """The buffers that a step other than a block or a group reads or writes."""
    if isinstance(step, Launch | Read):
        return step.buffers if isinstance(step, Launch) else [step.buffer]
    assert not isinstance(step, LaunchGroup | Block)
    return buffers_touched(step)
