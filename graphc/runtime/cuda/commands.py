"""Turns the steps of a plan into what a device is asked to do, once their lengths are known."""

import itertools
import math
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from graphc.codegen.cuda.plan import HostStep, Launch, buffers_used
from graphc.codegen.kernel.ir import Block, Buffer, Product, View
from graphc.codegen.kernel.matrices import MatrixProduct
from graphc.codegen.llvm.builder import item_bytes
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol
from graphc.passes.shapes.program import Check, LoopHeader
from graphc.runtime.cuda.device import Gemm, KernelCall, Matrices


class Symbols(dict[Symbol, int]):
    """The values of symbols. As on the CPU, one that nothing has bound is 0."""

    def __missing__(self, symbol: Symbol) -> int:
        return 0

    def value(self, size: Size) -> int:
        if not isinstance(size, int):
            size = sizes.substitute(size, {symbol: self[symbol] for symbol in sizes.symbols(size)})
            assert isinstance(size, int)
        return size

    def shape(self, shape: Sequence[Size]) -> tuple[int, ...]:
        return tuple(map(self.value, shape))


def taken(steps: Sequence[HostStep], symbols: Symbols) -> Iterator[HostStep]:
    """The steps that run, one by one, with the loops' positions bound. It makes the checks itself."""
    for step in steps:
        match step:
            case Check(condition, error):
                if not symbols.value(condition):
                    raise error.exception(symbols.shape(error.sizes))
            case Block(LoopHeader() as loop, body):
                symbols.update(dict.fromkeys(loop.zeroed, 0))
                positions = range(symbols.value(loop.first), symbols.value(loop.count))
                for position in positions[:: -1 if loop.backwards else 1]:
                    symbols[loop.position] = position
                    yield from taken(body, symbols)
                    if symbols.value(loop.stop):
                        break
            case Block(condition, body):
                if symbols.value(condition):  # type: ignore[arg-type]
                    yield from taken(body, symbols)
            case _:
                yield step


class Command(NamedTuple):
    """A call to the device whose addresses are still offsets from the starts of `buffers`."""

    form: KernelCall | Gemm
    buffers: Sequence[Buffer]

    def at(self, addresses: Mapping[Buffer, int]) -> KernelCall | Gemm:
        form, starts = self.form, [addresses[buffer] for buffer in self.buffers]
        if isinstance(form, KernelCall):
            return KernelCall(form.kernel, form.blocks, form.threads, (*starts, *form.arguments))
        a, b, c = (x._replace(address=x.address + start) for x, start in zip(form[-3:], starts, strict=True))
        return form._replace(a=a, b=b, c=c)


def commands_of(
    step: HostStep,
    symbols: Symbols,
    needs: MutableMapping[Buffer, int],
    kernels: Mapping[str, Any],
    tf32: bool,
) -> Iterator[Command]:
    """The commands of a launch or a product. Notes in `needs` how many bytes their buffers must have."""
    for buffer in buffers_used(step):
        needs[buffer] = max(needs.get(buffer, 0), symbols.value(buffer.bytes))
    if isinstance(step, Product):
        yield from _products(MatrixProduct.of(step), symbols, tf32 and step.result.buffer.dtype == "float32")
        return
    assert isinstance(step, Launch)
    if (blocks := symbols.value(step.blocks)) > 0:
        arguments = tuple([symbols[symbol] for symbol in step.symbols])
        yield Command(KernelCall(kernels[step.kernel], blocks, step.threads, arguments), step.buffers)


def _transposed(view: View, rows: int, columns: int, symbols: Symbols) -> Matrices:
    """cuBLAS is column-major, so it sees a row-major matrix as its transpose. An axis of 1 has any stride."""
    down, across = symbols.shape(view.strides[-2:])
    if (across == 1 or columns == 1) and (rows == 1 or down >= columns):
        return Matrices(0, columns if rows == 1 else down, 0)
    return Matrices(0, rows if columns == 1 else across, 0, transposed=True)


def _products(step: MatrixProduct, symbols: Symbols, tf32: bool) -> Iterator[Command]:
    """Computes right' left'. One call takes as many of the last axes of the stack as have even strides."""
    rows, inner, columns, *batch = symbols.shape((step.rows, step.inner, step.columns, *step.batch))
    if 0 in (rows, inner, columns, *batch):
        return
    views, dtype = (step.right, step.left), step.dtype
    axes: list[tuple[int, list[int]]] = []
    for axis, length in enumerate(batch):
        steps = [
            *(symbols.value(v.strides[axis]) for v in views),
            math.prod(batch[axis + 1 :]) * rows * columns,
        ]
        if axes and axes[-1][1] == [length * stride for stride in steps]:
            axes[-1] = (axes[-1][0] * length, steps)
        elif length != 1:
            axes.append((length, steps))
    count, strides = axes.pop() if axes else (1, [0, 0, rows * columns])
    forms = [
        _transposed(step.right, inner, columns, symbols),
        _transposed(step.left, rows, inner, symbols),
        Matrices(0, columns, 0),
    ]
    for index in itertools.product(*(range(length) for length, _ in axes)):
        offsets = [*(symbols.value(view.offset) for view in views), 0]
        for position, (_, steps) in zip(index, axes, strict=True):
            offsets = [offset + position * stride for offset, stride in zip(offsets, steps, strict=True)]
        a, b, c = (
            form._replace(address=offset * item_bytes(dtype), stride=stride)
            for form, offset, stride in zip(forms, offsets, strides, strict=True)
        )
        gemm = Gemm(dtype, tf32, columns, rows, inner, count, a, b, c)
        yield Command(gemm, (step.right.buffer, step.left.buffer, step.result.buffer))
