"""What every kind of product does in a chunk: it finds its part, and its partial result is added in."""

from functools import partial
from operator import mul

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.products.cuts import Cut
from graphc.codegen.cpu.schedule import schedule
from graphc.codegen.cpu.tasks import Task, task_of
from graphc.codegen.fusion.nests import collapse_loops
from graphc.codegen.kernel.ir import AXES, Access, Buffer, For, Load, Store, Tensor, View, load_flat
from graphc.codegen.kernel.traversal import nested
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value, intrinsic
from graphc.ir import sizes
from graphc.ir.sizes import Shape, Size


def positions(emitter: Emitter, number: Value, shape: Shape) -> list[Value]:
    """The index of element `number` of a row-major array."""
    positions = []
    for length in map(emitter.size, shape[:0:-1]):
        positions.append(number % length)
        number = number / length
    return [number, *positions[::-1]] if shape else []


def share(emitter: Emitter, cut: Cut, part: Value) -> tuple[Value, Value]:
    """The start and length of a part. One past the end is empty."""
    if cut.parts == 1:
        return emitter.size(0), emitter.size(cut.length)
    length, most = emitter.size(cut.length), emitter.size(cut.share)
    start = intrinsic("smin", part * most, length)
    return start, intrinsic("smin", most, length - start)


def corner_of(emitter: Emitter, view: View, batch: Shape, number: Value) -> Value:
    """The offset of one matrix of a stack."""
    jumps = zip(positions(emitter, number, batch), map(emitter.size, view.strides), strict=False)
    return sum((position * stride for position, stride in jumps), emitter.size(view.offset))


def sum_tasks(
    partials: Buffer, parts: Size, result: Tensor, target: Target, adds: bool = False
) -> list[Task]:
    """Adds up, in order, the products of the parts of the inner length. Each is in row-major order."""
    (view, shape), part, counters = result, AXES[0], AXES[1 : 1 + len(result.shape)]
    index = tuple([counter.size for counter in counters])
    total = load_flat(view.buffer, view.offset + sizes.total(map(mul, index, view.strides)))
    loops = list(map(partial(For, body=()), counters, shape))

    def term(number: Size) -> Load:
        return Load(Access(partials, (number, *index), (parts, *shape)))

    first = nested(loops, [Store(total, term(0), "add" if adds else None)])
    later = For(part, parts - 1, nested(loops, [Store(total, term(part.size + 1), "add", frozenset([part]))]))
    nests = [collapse_loops(nest, lambda loop: None) for nest in (*first, later)]
    return [
        step if isinstance(step, Task) else task_of([step])
        for nest in nests
        for step in schedule(nest, target)
    ]
