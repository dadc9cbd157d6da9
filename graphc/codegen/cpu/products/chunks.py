"""What every kind of product does in a chunk: it finds its part, and its partial result is added in."""

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.products.blocking import Cut
from graphc.codegen.cpu.schedule import schedule
from graphc.codegen.cpu.tasks import Task, task_of
from graphc.codegen.kernel.ir import AXES, Buffer, For, Store, View, load_flat
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value, intrinsic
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


def sum_tasks(partials: Buffer, parts: Size, result: Buffer, target: Target) -> list[Task]:
    """Adds up, in order, the products of the parts of the inner length."""
    part, element = AXES[:2]
    total = load_flat(result, element.size)
    first = Store(total, load_flat(partials, element.size))
    later = load_flat(partials, (part.size + 1) * result.size + element.size)
    add = For(element, result.size, [Store(total, later, "add", frozenset([part]))])
    loops = For(element, result.size, [first]), For(part, parts - 1, [add])
    steps = [step for loop in loops for step in schedule(loop, target)]
    return [step if isinstance(step, Task) else task_of([step]) for step in steps]
