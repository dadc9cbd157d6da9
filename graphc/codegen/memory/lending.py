"""Lets temporaries live in the memory of an output that is not written until later."""

from collections.abc import Sequence

from graphc.codegen.kernel.ir import Buffer, Fused, Interface
from graphc.codegen.kernel.traversal import buffers_touched, foreign_results
from graphc.ir import sizes
from graphc.ir.sizes import likely

# A smaller buffer is not worth the search.
_LEAST_BYTES = 1 << 17
# Only this many of the largest are considered, which keeps planning linear.
_MOST_CANDIDATES = 256


def with_outputs_lent(steps: Sequence[Fused], interface: Interface) -> dict[Buffer, Buffer]:
    """The interface's hosts, and more. The largest temporaries choose first, and take the tightest fit."""
    lives: dict[Buffer, range] = {}
    for number, step in enumerate(steps):
        for host in (interface.hosts.get(buffer, buffer) for buffer in buffers_touched(step)):
            lives[host] = range(lives[host].start if host in lives else number, number + 1)
    fixed = {*interface.inputs, *interface.constants, *foreign_results(steps)}
    # What stays within one step may have a copy for each thread.
    fixed |= {b for b, life in lives.items() if len(life) == 1 and b not in interface.outputs}
    # An output is then allocated early, when only the inputs' lengths are known.
    known = [b for b in lives if b not in fixed and sizes.symbols(b.size) <= interface.lengths]
    large = sorted((b for b in known if likely(b.bytes) >= _LEAST_BYTES), key=lambda b: -likely(b.bytes))
    taken = {
        b: [range(lives[b].start, len(steps))] for b in large[:_MOST_CANDIDATES] if b in interface.outputs
    }
    lent: dict[Buffer, Buffer] = {}
    for buffer in (b for b in large[:_MOST_CANDIDATES] if b not in taken):
        life = lives[buffer]
        for output, spans in reversed(taken.items()):
            is_free = all(life.stop <= span.start or span.stop <= life.start for span in spans)
            if is_free and sizes.at_most(buffer.bytes, output.bytes):
                spans.append(life)
                lent[buffer] = output
                break
    return lent | {buffer: lent.get(host, host) for buffer, host in interface.hosts.items()}
