"""The step that finds repeated positions. A CPU hashes them, and a GPU marks them in a table."""

from __future__ import annotations

from dataclasses import dataclass

from graphc.ir.op import Op
from graphc.ir.sizes import Size


@dataclass(frozen=True)
class FindLast(Op):
    """For each element of an int64 vector in range(`bound`), where the last like it is."""

    bound: Size

    def __str__(self) -> str:
        return "find repeats"
