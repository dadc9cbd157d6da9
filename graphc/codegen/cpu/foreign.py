"""Calls users' code from a running program.

A function on whole arrays gets a frame of int64 words: for each operand and then each result, the address
of its row-major data and then its lengths. The function fills in the results, with blocks from the
runtime's allocator, and returns 0. A native one is `int64 f(int64 *frame)`. If it returns anything else, the
same op runs in Python, where it can raise a real exception.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphc.ops.external import External, UserScalar


@dataclass(frozen=True, eq=False)
class PythonCall:
    """A call to Python. The runtime turns this into the first argument of its `call_python`."""

    op: External
    # The dtype and rank of each operand.
    operands: Sequence[tuple[str, int]]


@dataclass(frozen=True, eq=False)
class NativeForm:
    op: External


@dataclass(frozen=True)
class Fault:
    """Stands among the errors for an exception in one of the users' scalar functions."""

    functions: Sequence[UserScalar]

    @property
    def sizes(self) -> list[int]:
        """Room for the flag, the function's number and its arguments."""
        return [0] * (2 + max(len(function.operand_dtypes) for function in self.functions))

    def exception(self, values: Sequence[int]) -> Exception:
        function, words = self.functions[values[1]], np.array(values[2:], np.int64)
        return function.explain([words[i:].view(dtype)[0] for i, dtype in enumerate(function.operand_dtypes)])
