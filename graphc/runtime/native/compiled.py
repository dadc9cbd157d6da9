"""A program as machine code, with all that it takes to call it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from graphc.codegen.cpu.core import Wanted
    from graphc.codegen.cpu.foreign import Fault
    from graphc.ir.facts import DeferredError


class Compiled(NamedTuple):
    objects: Sequence[bytes]
    externals: Sequence[Wanted]
    errors: Sequence[DeferredError | Fault]
    # The cache stores the remaining fields as JSON.
    length_count: int
    report_length: int
    out_of_memory_status: int
    releases_gil: bool
