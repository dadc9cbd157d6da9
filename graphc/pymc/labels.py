"""The dimensions and coordinates of a model's variables, and the forms of them that nutpie's core takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pymc.pytensorf import extract_obs_data

from graphc.ir.origin import misuse
from graphc.pymc.density import FlatModel

# nutpie's name for the axis of the flat vector.
_FLAT_AXIS = "unconstrained_parameter"
# nutpie joins the names of dimensions with commas, so it gets this look-alike in their place.
COMMA = "\N{SINGLE LOW-9 QUOTATION MARK}"


def escaped(dim: str) -> str:
    return dim.replace(",", COMMA)


def coordinates(flat: FlatModel) -> dict[str, Any]:
    model = flat.model
    if _FLAT_AXIS in model.coords:
        raise misuse(ValueError, f"nutpie keeps the name {_FLAT_AXIS!r} for a dimension of its own.")
    labels = {
        dim: pd.Index(range(int(extract_obs_data(model.dim_lengths[dim]))) if values is None else values)
        for dim, values in model.coords.items()
    }
    elements = [(name, index) for name, shape in flat.shapes.items() for index in np.ndindex(shape)]
    names = [f"{name}_{'.'.join(map(str, index))}" if index else name for name, index in elements]
    return labels | {_FLAT_AXIS: pd.Index(names)}


def plain(labels: Any) -> Any:
    """Labels of a type that nutpie's core can store. It uses them only for a Zarr store."""
    if labels.dtype.kind in "iuf":
        return labels.astype("float64" if labels.dtype.kind == "f" else "int64")
    return labels if labels.dtype == "datetime64[ns]" else pd.Index([str(label) for label in labels], object)


def dimensions(model: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, list[str]]:
    """For each recorded variable. A transformed one has those of its original, if it has its shape."""
    declared = dict(model.named_vars_to_dims)
    for value in model.value_vars:
        if (rv := model.values_to_rvs[value].name) in declared and shapes.get(rv) == shapes[value.name]:
            declared[value.name] = declared[rv]
    return {
        name: [
            escaped(dim or f"{name}_dim_{axis}")
            for axis, dim in enumerate(declared.get(name, [None] * len(shape)))
        ]
        for name, shape in shapes.items()
    }
