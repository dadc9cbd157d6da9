"""Finds a point for a chain to start from, or explains why there is none."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pymc.exceptions import SamplingError

from graphc.ir.dtypes import Array
from graphc.ir.origin import misuse
from graphc.pymc.density import FlatModel
from graphc.runtime.function import Function, function


class Starts:
    """seed -> a position at which the log density and its gradient are finite."""

    def __init__(
        self,
        flat: FlatModel,
        point_for: Callable[[Any], Mapping[str, Array]],
        density: Function,
        retries: int,
        data: Mapping[Any, Array],
    ) -> None:
        self._flat, self._point_for, self._density, self._retries, self._data = (
            flat,
            point_for,
            density,
            retries,
            data,
        )
        # PyTensor's functions serve one thread at a time.
        self._lock = threading.Lock()

    def with_data(self, data: Mapping[Any, Array]) -> "Starts":
        other = Starts(self._flat, self._point_for, self._density, self._retries, data)
        other._lock = self._lock
        return other

    def _position(self, seed: Any) -> Array:
        with self._lock:
            point = self._point_for(seed)
        for name, shape in self._flat.shapes.items():
            if point[name].shape != shape:
                problem = f"The initial value of {name!r} has shape {point[name].shape}"
                raise misuse(ValueError, f"{problem}, but the model was compiled for {shape}.")
        return np.concatenate([point[name].ravel() for name in self._flat.shapes], dtype="float64")

    def __call__(self, seed: int | None = None) -> Array:
        seeds = np.random.default_rng(seed)
        for _ in range(self._retries + 1):
            position, error = self._position(seed), None
            try:
                logp, gradient = self._density(position, *self._data.values())
            except Exception as raised:  # a check that fails at one point may hold at the next
                error = raised
            else:
                if np.isfinite(logp) and np.isfinite(gradient).all():
                    return position
            seed = int(seeds.integers(2**30))
        raise error or self._explanation(position, gradient)

    def _explanation(self, position: Array, gradient: Array) -> Exception:
        flat, model = self._flat, self._flat.model
        factors = [*model.basic_RVs, *model.potentials]
        terms = [term.sum() for term in flat.translated(model.logp(factors, sum=False))]
        inputs = [flat.position, *self._data]
        values = function(inputs, terms, on_unused_input="ignore")(position, *self._data.values())
        problems = [
            f"that of {v.name!r} is {x}" for v, x in zip(factors, values, strict=True) if not np.isfinite(x)
        ]
        if not problems:
            pieces = zip(model.free_RVs, _split(gradient, flat), strict=True)
            problems = [
                f"its gradient in {rv.name!r} is not finite" for rv, g in pieces if not np.isfinite(g).all()
            ]
        point = dict(zip(flat.shapes, _split(position, flat), strict=True))
        with np.printoptions(threshold=8, precision=3):
            where = ", ".join(f"{name} = {value}" for name, value in point.items())
        return misuse(
            SamplingError,
            f"The log density is not usable at any of {self._retries + 1} starting points: "
            f"{', '.join(problems)}. The last point was {where}.",
            "Check that the observations lie in the support, or pass `initvals`.",
        )


def _split(vector: Array, flat: FlatModel) -> Sequence[Array]:
    ends = np.cumsum([int(np.prod(shape)) for shape in flat.shapes.values()])
    return [
        part.reshape(shape)
        for part, shape in zip(np.split(vector, ends[:-1]), flat.shapes.values(), strict=True)
    ]
