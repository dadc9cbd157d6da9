"""The op that draws random numbers. Its algorithms are in `samplers.py`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import graphc.ops.special  # noqa: F401 (samplers call `gammaln`)
from graphc.ir.dtypes import Array
from graphc.ir.fields import DTYPE, need, one_of
from graphc.ir.graph import Apply, Variable
from graphc.ops.arithmetic import Arrays
from graphc.ops.elementwise import Elementwise
from graphc.ops.samplers import SAMPLERS

# The dtypes of each sampler's result, and those of its parameters.
SAMPLER_TYPES: dict[str, tuple[Sequence[str], list[str]]] = {
    "random_bits": (["uint64"], []),
    "random_uniform": (["float32", "float64"], []),
    "random_normal": (["float32", "float64"], []),
    "random_below": (["uint64"], ["uint64", "uint64"]),
    "random_gamma": (["float64"], ["float64"]),
    "random_poisson": (["int64"], ["float64"]),
    "random_binomial": (["int64"], ["int64", "float64"]),
}


@dataclass(frozen=True)
class Sample(Elementwise):
    """(key, counter, *parameters): a sampler's value. The key and the counter are uint64."""

    name: str
    dtype: str
    stored_as = "sample", {"name": one_of(*SAMPLER_TYPES), "dtype": DTYPE}

    @property
    def parameters(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (self.dtype,)

    def result_dtype(self, inputs: Sequence[Variable]) -> str:
        return self.dtype

    def evaluate(self, *values: Array) -> Array:
        operands = np.broadcast_arrays(*values)
        with np.errstate(all="ignore"):
            flat = SAMPLERS[self.name](Arrays(), self.dtype, *map(np.ravel, operands))
        return np.asarray(flat, self.dtype).reshape(operands[0].shape)

    def chain(self, node: Apply, position: int, d: Variable) -> Variable | None:
        """Whoever applies the op marks the derivatives in its parameters as undefined."""
        return None

    def check_operands(self, *xs: Variable) -> None:
        results, parameters = SAMPLER_TYPES[self.name]
        need(self.dtype in results, f"a result of {' or '.join(results)}")
        need([x.dtype for x in xs] == ["uint64", "uint64", *parameters], f"a key, a counter and {parameters}")
