"""`compile_model`: a model in the form that `nutpie.sample` takes."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import extract_obs_data
from pytensor.compile.sharedvalue import SharedVariable

import graphc.tensor as T
from graphc.ir.dtypes import Array
from graphc.ir.garbage import without_collection
from graphc.ir.graph import Variable
from graphc.ir.origin import misuse
from graphc.pymc import callbacks
from graphc.pymc.data import data_along
from graphc.pymc.density import FlatModel, checked_model, joined
from graphc.pymc.start import Starts
from graphc.pymc.startup import on_graphc
from graphc.pytensor.interface import mirror
from graphc.pytensor.values import Symbol, constant_for, is_float, is_native, type_for
from graphc.runtime.function import Function, function

# nutpie's name for the axis of the flat vector.
_FLAT_AXIS = "unconstrained_parameter"


@dataclasses.dataclass(frozen=True)
class _Code:
    """What `with_data` leaves as it is."""

    flat: FlatModel
    density: Function
    # It gives the recorded variables, joined, and then the lengths of each.
    expansion: Function
    ranks: Mapping[str, int]
    # The functions' arguments after the position, for each of the model's shared variables.
    arguments: Mapping[Symbol, Variable]


@dataclasses.dataclass(frozen=True)
class CompiledModel(CompiledPyMCModel):  # type: ignore[misc]
    """What `compile_model` returns. It holds a copy of the model's data."""

    _code: _Code = dataclasses.field(kw_only=True)

    def with_data(self, **updates: Any) -> CompiledModel:
        """A model with other values for some `pm.Data`, by name, on the same machine code.

        A named dimension follows the length of its data, and is then labelled by positions. The free
        variables must keep their shapes.
        """
        code, model = self._code, self._code.flat.model
        data, labels = dict(self.shared_data), dict(self.coords)
        variables = {v.name: v for v in model.data_vars if v in data}
        for name, value in updates.items():
            if name not in variables:
                raise misuse(
                    KeyError, f"The compiled model has no data {name!r}, but only {sorted(variables)}."
                )
            data[variables[name]] = _as_data(variables[name], value)
        for dim, old in self.coords.items():
            found = {v.name: data[v].shape[axis] for v, axis in data_along(model, dim) if v in data}
            if len(new := set(found.values())) > 1:
                raise misuse(ValueError, f"The data along {dim!r} must have one length, but has {found}.")
            if new - {len(old)}:
                _require_free(code, dim)
                labels[dim] = pd.RangeIndex(new.pop())
        return _assembled(code, data, labels, self.initial_point_func)


def _require_free(code: _Code, dim: str) -> None:
    model = code.flat.model
    for rv in model.free_RVs:
        if dim in model.named_vars_to_dims.get(rv.name, ()):
            problem = f"The new data changes the length of {dim!r}, and so the shape of {rv.name!r}."
            raise misuse(ValueError, problem, "Use `pm.set_data`, and compile the model again.")


def _as_data(v: Symbol, value: Any) -> Array:
    """A private copy. Floats are rounded, as by `pm.set_data`, but integers must fit."""
    try:
        given = np.asarray(value)
        fits = is_float(v) or np.array_equal(given.astype(v.type.dtype), given)
        array = type_for(v).filter(value, allow_downcast=fits).copy()
    except (TypeError, ValueError) as error:
        raise misuse(TypeError, f"Bad value for the data {v.name!r}: {error}.") from None
    array.flags.writeable = False
    return array


def _coordinates(flat: FlatModel) -> dict[str, Any]:
    model = flat.model
    if _FLAT_AXIS in model.coords:
        raise misuse(ValueError, f"nutpie keeps the name {_FLAT_AXIS!r} for a dimension of its own.")
    labels = {
        dim: pd.RangeIndex(int(extract_obs_data(model.dim_lengths[dim])))
        if values is None
        else pd.Index(values)
        for dim, values in model.coords.items()
    }
    elements = [(name, index) for name, shape in flat.shapes.items() for index in np.ndindex(shape)]
    names = [f"{name}_{'.'.join(map(str, index))}" if index else name for name, index in elements]
    return labels | {_FLAT_AXIS: pd.Index(names)}


def _assembled(
    code: _Code, data: Mapping[Symbol, Array], labels: Mapping[str, Any], starts: Starts
) -> CompiledModel:
    """Calls both functions once, which compiles them for these lengths and shows the results' shapes."""
    flat, model, arrays = code.flat, code.flat.model, [data[v] for v in code.arguments]
    starts = starts.with_data(dict(zip(code.arguments.values(), arrays, strict=True)))
    values, all_lengths = code.expansion(starts(0), *arrays)
    remaining = iter(all_lengths.tolist())
    shapes = {name: tuple(itertools.islice(remaining, rank)) for name, rank in code.ranks.items()}
    dims = {name: names for name, names in model.named_vars_to_dims.items() if None not in names}
    transformed = {
        value.name: rv.name
        for value in model.value_vars
        if (rv := model.values_to_rvs[value]).name != value.name
    }
    dims |= {
        name: dims[rv] for name, rv in transformed.items() if rv in dims and shapes.get(rv) == shapes[name]
    }
    site = callbacks.site_for(code.density, code.expansion, flat.size, arrays)
    logp, expand = (
        SimpleNamespace(address=callbacks.library()[name], site=site) for name in ("logp", "expand")
    )
    return CompiledModel(
        dims=dims,
        reparameterized_names=list(transformed),
        compiled_logp_func=logp,
        compiled_expand_func=expand,
        initial_point_func=starts,
        shared_data=data,
        shared_var_keys={},
        user_data=site[0],
        n_expanded=len(values),
        shape_info=(list(shapes), None, list(shapes.values())),
        logp_func=code.density,
        expand_func=code.expansion,
        _n_dim=flat.size,
        _shapes=shapes,
        _coords=labels,
        _code=code,
    )


def _recorded(model: Any, var_names: Iterable[str] | None) -> list[Symbol]:
    """The value variables, which nutpie always records, and then the others that are wanted."""
    variables = {v.name: v for v in model.unobserved_value_vars}
    wanted = (
        variables.keys() if var_names is None else {var_names} if isinstance(var_names, str) else {*var_names}
    )
    if unknown := sorted(wanted - variables.keys()):
        raise misuse(KeyError, f"The model has no free variable or deterministic called {unknown[0]!r}.")
    return [v for name, v in variables.items() if name in wanted or v in model.value_vars]


def _code_for(
    model: Any, point: Mapping[str, Array], var_names: Iterable[str] | None, freeze_data: bool
) -> _Code:
    arguments: dict[Symbol, Variable] = {}

    def variable_for(v: Symbol) -> Variable:
        if not isinstance(v, SharedVariable) or not is_native(v):
            return mirror(v)
        if freeze_data:
            return constant_for(v, v.get_value(borrow=True))
        return arguments.setdefault(v, type_for(v)(v.name))

    shapes = {v.name: point[v.name].shape for v in model.value_vars}
    flat, recorded = FlatModel(model, shapes, variable_for), _recorded(model, var_names)
    density, values = flat.logp_and_gradient(), flat.translated(recorded)
    all_lengths = T.concatenate([T.zeros((0,), "int64"), *(T.shape(x) for x in values)])
    compiled = partial(function, [flat.position, *arguments.values()], on_unused_input="ignore", device="cpu")
    ranks = {v.name: x.ndim for v, x in zip(recorded, values, strict=True)}
    expansion = compiled([joined(values), all_lengths], name="expand")
    return _Code(flat, compiled(density, name="logp_and_gradient"), expansion, ranks, arguments)


def compile_model(
    model: Any = None,
    *,
    var_names: Iterable[str] | None = None,
    initial_points: Mapping[Any, Any] | None = None,
    jitter_rvs: Collection[Any] | None = None,
    jitter_max_retries: int = 10,
    default_initialization_strategy: str = "support_point",
    freeze_data: bool = False,
) -> CompiledModel:
    """The model as native code for `nutpie.sample`, which runs its chains in parallel without the GIL.

    - `var_names` are the variables to record; by default, all the free ones and the deterministics.
    - `initial_points` has initial values by name. The others come from `default_initialization_strategy`,
      which is "support_point" or "prior".
    - `jitter_rvs` are the variables whose start is moved at random; by default all, unless they are drawn
      from the prior. A chain tries `jitter_max_retries` further starts before it gives up.
    - `freeze_data` makes constants of `pm.Data`, so that work on the data alone is done once. `with_data`
      cannot change them then.
    """
    model = checked_model(model)
    if jitter_rvs is None:
        jitter_rvs = model.free_RVs if default_initialization_strategy == "support_point" else ()
    with on_graphc():
        point_for = make_initial_point_fn(
            model=model,
            overrides=initial_points,
            jitter_rvs=set(jitter_rvs),
            default_strategy=default_initialization_strategy,
        )
        code = without_collection(lambda: _code_for(model, point_for(0), var_names, freeze_data))
        held = [*code.arguments, *(v for v in model.data_vars if is_native(v) and not freeze_data)]
        data = {v: _as_data(v, v.get_value(borrow=True)) for v in held if isinstance(v, SharedVariable)}
        starts = Starts(code.flat, point_for, code.density, jitter_max_retries, {})
        return _assembled(code, data, _coordinates(code.flat), starts)
