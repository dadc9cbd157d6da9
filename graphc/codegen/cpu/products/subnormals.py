"""Keeps subnormal numbers out of the kernels of products. Some x86 processors are far slower on them."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphc.codegen.llvm.builder import Builder

# The bits of MXCSR that flush such operands, and such results, to zero.
_DENORMALS_ARE_ZERO, _FLUSH_TO_ZERO = 1 << 6, 1 << 15


@contextmanager
def flushing(builder: Builder) -> Iterator[None]:
    """It holds for the functions that are called inside. LLVM may move plain arithmetic in or out."""
    if not builder.target.is_x86:
        yield
        return
    usual, changed = builder.stack(4), builder.stack(4)
    builder.call("llvm.x86.sse.stmxcsr", "void", usual)
    builder.store(changed, builder.load(usual, "int32") | (_DENORMALS_ARE_ZERO | _FLUSH_TO_ZERO))
    builder.call("llvm.x86.sse.ldmxcsr", "void", changed)
    yield
    builder.call("llvm.x86.sse.ldmxcsr", "void", usual)
