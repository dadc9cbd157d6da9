"""The op that draws random numbers. Its algorithms are in `samplers.py`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.fields import DTYPE, need, one_of
from graphc.ir.graph import Apply, Variable
from graphc.ops import scalar
from graphc.ops.arithmetic import Arrays
from graphc.ops.elementwise import Elementwise
from graphc.ops.samplers import SAMPLERS
from graphc.ops.special.incomplete import log_gamma_quantile_slope

# The dtypes of each sampler's result, and those of its parameters.
SAMPLER_TYPES: dict[str, tuple[Sequence[str], list[str]]] = {
    "random_bits": (["uint64"], []),
    "random_uniform": (["float32", "float64"], []),
    "random_normal": (["float32", "float64"], []),
    "random_below": (["uint64"], ["uint64", "uint64"]),
    "random_gamma": (["float64"], ["float64"]),
    "random_log_gamma": (["float64"], ["float64"]),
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
        """A gamma moves with its shape as the quantile that it is (Figurnov et al. 2018).

        Whoever applies another sampler marks the derivatives in its parameters as undefined.
        """
        if position != 2 or self.name not in ("random_gamma", "random_log_gamma"):
            return None
        shape, draw = node.inputs[2], node.outputs[0]
        if self.name == "random_log_gamma":
            return scalar.mul(d, log_gamma_quantile_slope(shape, draw))
        # A draw that has rounded to 0 stays there.
        shape, size = (scalar.switch(scalar.eq(draw, 0), 1, x) for x in (shape, draw))
        return scalar.mul(d, draw * log_gamma_quantile_slope(shape, scalar.log(size)))

    def check_operands(self, *xs: Variable) -> None:
        results, parameters = SAMPLER_TYPES[self.name]
        need(self.dtype in results, f"a result of {' or '.join(results)}")
        need([x.dtype for x in xs] == ["uint64", "uint64", *parameters], f"a key, a counter and {parameters}")
