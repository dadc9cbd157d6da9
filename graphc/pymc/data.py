"""What stands for a model's shared variables: its `pm.Data`, and the lengths of its named dimensions."""

from collections.abc import Callable
from typing import Any

from pytensor.compile.sharedvalue import SharedVariable

from graphc.ir.graph import Variable
from graphc.ops import scalar
from graphc.ops.control import Require
from graphc.ops.elementwise import cast
from graphc.ops.shape import integer, lengths
from graphc.pytensor.values import Symbol, is_native


def originals(model: Any) -> Callable[[Symbol], Symbol]:
    """Gives the model's own variable for a shared one. PyMC's graphs may hold clones of it."""
    own = [v for v in [*model.data_vars, *model.dim_lengths.values()] if isinstance(v, SharedVariable)]
    by_container = {id(v.container): v for v in own}
    return lambda v: by_container.get(id(getattr(v, "container", None)), v)


def data_along(model: Any, dim: str) -> list[tuple[Symbol, int]]:
    """Each `pm.Data` that has a dimension, and its axis."""
    named = ((v, model.named_vars_to_dims.get(v.name, ())) for v in model.data_vars)
    return [
        (v, list(dims).index(dim))
        for v, dims in named
        if dim in dims and isinstance(v, SharedVariable) and is_native(v)
    ]


class ModelData:
    """PyMC keeps the length of a dimension as a value, but graphc specialises code only to shapes.

    So a length is taken from some data that has the dimension. One that no data has, or that a free variable
    has too, is a constant.
    """

    def __init__(self, model: Any, variable_for: Callable[[Symbol], Variable]) -> None:
        self._model, self._variable_for = model, variable_for
        self._original = originals(model)
        self._dims = {v: dim for dim, v in model.dim_lengths.items() if isinstance(v, SharedVariable)}
        self._fixed = {dim for rv in model.free_RVs for dim in model.named_vars_to_dims.get(rv.name, ())}
        self._variables: dict[Symbol, Variable] = {}

    def __call__(self, v: Symbol) -> Variable:
        if (v := self._original(v)) not in self._variables:
            self._variables[v] = self._length(v) if v in self._dims else self._variable_for(v)
        return self._variables[v]

    def _length(self, v: Symbol) -> Variable:
        for data, axis in [] if self._dims[v] in self._fixed else data_along(self._model, self._dims[v]):
            return cast(lengths(self(data))[axis], v.type.dtype)
        return cast(integer(int(v.get_value())), v.type.dtype)

    def checked(self, x: Variable) -> Variable:
        """`x`, with a check at each call that the dimensions still have the lengths that were taken."""
        for v, length in self._variables.items():
            if v in self._dims:
                message = (
                    f"The dimension {self._dims[v]!r} has changed its length. Give all its data that length, "
                    "or, if a free variable has it, compile the model again."
                )
                x = Require(ValueError, message).apply(x, scalar.eq(length, self._variable_for(v)))
        return x
