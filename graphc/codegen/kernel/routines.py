"""The routines that only lowering invokes, and that each back end implements in its own way."""

from dataclasses import dataclass

from graphc.ir.op import Op
from graphc.ir.sizes import Size


@dataclass(frozen=True)
class FindLast(Op):
    """For each element of an int64 vector in range(`bound`), the position of its last occurrence."""

    bound: Size

    def __str__(self) -> str:
        return "find repeats"
