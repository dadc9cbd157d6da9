"""Makes nutpie's result what PyMC's own samplers would give, and explains what went wrong on the way."""

import logging
from collections.abc import Collection
from typing import Any

import numpy as np
from pymc.stats.convergence import log_warnings, warn_divergences, warn_treedepth

from graphc.ir.origin import misuse, warn_user
from graphc.pymc.compiled import CompiledModel
from graphc.pymc.labels import COMMA

log = logging.getLogger("pymc")


def _whole_chains(result: Any, draws: int) -> tuple[Any, int] | None:
    """After Ctrl-C, the chains and the length that keep the most draws. nutpie pads the others with NaN."""
    stats = result.sample_stats
    lengths = np.isfinite(stats["logp"].values).sum(1) if "logp" in stats else np.zeros(1, int)
    if lengths.min() >= draws:
        return None
    length = int(max(lengths, key=lambda length: length * (lengths >= length).sum()))
    if not length:
        raise KeyboardInterrupt("The sampling was interrupted before its first draw.")
    chains = np.flatnonzero(lengths >= length)
    warn_user(f"The sampling was interrupted. The result has {len(chains)} chains of {length} draws.")
    return chains, length


def tidy(result: Any, compiled: CompiledModel, draws: int) -> None:
    """Gives each group whole chains, and the model's own labels and dtypes."""
    kept = _whole_chains(result, draws)
    for name in list(result.children):
        group = result[name].to_dataset()
        if kept is not None:
            group = group.isel(chain=kept[0], draw=slice(None if name.startswith("warmup") else kept[1]))
        group = group.rename({dim: dim.replace(COMMA, ",") for dim in group.dims if COMMA in dim})
        has_other_labels = [
            dim for dim in group.dims if dim in compiled.labels and compiled.labels[dim].nlevels == 1
        ]
        group = group.assign_coords({dim: compiled.labels[dim] for dim in has_other_labels})
        if name in ("posterior", "warmup_posterior"):
            types = compiled.expansion.types
            group = group.assign({v: group[v].astype(types[v].dtype, copy=False) for v in group.data_vars})
        result[name] = group


def keep_only(result: Any, names: Collection[str]) -> None:
    """nutpie records every value variable."""
    for name in {"posterior", "warmup_posterior"} & {*result.children}:
        group = result[name].to_dataset()
        result[name] = group[[v for v in group.data_vars if v in names]]


def failure_of_expansion(compiled: CompiledModel) -> BaseException | None:
    """nutpie knows only that the callback has failed."""
    for error in compiled.site.expand.handle.raised.values():
        return error
    if np.isnan(position := compiled.site.faults[1]).all():
        return None
    lengths = compiled.expansion.function(position, *compiled.initial_point_func.arrays)[1]
    changed = [
        name for name, shape in compiled.expansion.shapes(lengths).items() if shape != compiled.shapes[name]
    ]
    return misuse(
        ValueError, f"The shapes of {changed} change from draw to draw.", "Leave them out of `var_names`."
    )


def log_problems(result: Any, compiled: CompiledModel) -> None:
    log_warnings([*warn_divergences(result), *warn_treedepth(result)])
    for error in list(compiled.site.logp.handle.raised.values())[:1]:
        log.warning(
            f"Points at which the model raised were rejected. One was {type(error).__name__}: {error}"
        )
    # While it tunes, a chain may stray to where any gradient overflows.
    if result.sample_stats["diverging"].any() and not np.isnan(position := compiled.site.faults[0]).all():
        starts = compiled.initial_point_func
        gradient = starts.flat.split(starts.density(position, *starts.arrays)[1])
        if names := [name for name, part in gradient.items() if np.isnan(part).any()]:
            where = starts.flat.described(position)
            log.warning(
                f"The gradient in {names} was NaN where the density is finite, as at {where}. "
                "Chains cannot enter such a region, so the posterior may lack it."
            )
