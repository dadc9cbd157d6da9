"""Lets a loop nest write a result over an operand that nothing reads afterwards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from graphc.codegen.cost import likely
from graphc.codegen.kernel import Block, Buffer, Foreign, Interface, Loop, Opaque, Statement, Store
from graphc.codegen.traversal import buffers_of, flattened, stores_in

# A smaller buffer stays in the cache anyway.
_LEAST_BYTES = 1 << 14


def _may_overwrite(statement: Statement, old: Buffer, new: Buffer) -> bool:
    """Whether each iteration has finished with its part of `old` before it writes that part of `new`."""
    if isinstance(statement, Store):
        return True
    accesses = [[a for s in stores_in([part]) for a in (s.access, *s.loads)] for part in statement.body]
    slabs = {a.slab(statement.counter) for made in accesses for a in made if a.buffer in (old, new)}
    if len(slabs) > 1 or None in slabs:
        return False
    reads, writes = (
        [i for i, made in enumerate(accesses) if any(a.buffer is b for a in made)] for b in (old, new)
    )
    return reads[-1] < writes[0] or (
        reads[-1] == writes[0] and _may_overwrite(statement.body[writes[0]], old, new)
    )


def _touched(step: Statement | Opaque) -> list[Buffer]:
    return [buffer for part in buffers_of(step) for buffer in part]


def overwritten(steps: Sequence[Statement | Opaque], interface: Interface) -> dict[Buffer, Buffer]:
    """For each buffer that is overwritten, the last one to use its memory."""
    everywhere = Counter(buffer for step in steps for buffer in _touched(step))
    foreign = {buffer for step in flattened(steps) if isinstance(step, Foreign) for buffer, _ in step.results}
    heirs: dict[Buffer, Buffer] = {}
    bodies = [steps]
    for body in bodies:
        touched = list(map(_touched, body))
        here = Counter(buffer for buffers in touched for buffer in buffers)
        fixed = {
            *interface.inputs,
            *interface.constants,
            *foreign,
            *(() if body is steps else interface.outputs),
        }
        free = {
            b for b, count in here.items() if count == everywhere[b] and likely(b.bytes) >= _LEAST_BYTES
        } - fixed
        last = {buffer: number for number, buffers in enumerate(touched) for buffer in buffers}
        first = {buffer: number for number, buffers in reversed([*enumerate(touched)]) for buffer in buffers}
        for number, step in enumerate(body):
            if isinstance(step, Block):
                bodies.append(step.body)
            elif isinstance(step, Loop):
                own = [buffer for buffer in dict.fromkeys(touched[number]) if buffer in free]
                # A schedule may put off a store until the end of its iteration, and so past those of an heir.
                kept = {*interface.outputs, *buffers_of(step)[1]}
                dying = [b for b in own if first[b] < last[b] == number and b not in kept]
                for new in (
                    b for b in own if first[b] == number and (last[b] > number or b in interface.outputs)
                ):
                    alike = (old for old in dying if (old.dtype, old.size) == (new.dtype, new.size))
                    if (
                        old := next((old for old in alike if _may_overwrite(step, old, new)), None)
                    ) is not None:
                        heirs[old] = new
                        dying.remove(old)
    for old in reversed(heirs):
        heirs[old] = heirs.get(heirs[old], heirs[old])
    return heirs
