"""Batching: a graph written for one example, rebuilt for many. A batched value has the batch as axis 0."""

# Importing these fills the table of rules.
from graphc.passes.batching import (  # noqa: F401
    calls,
    collectives,
    contraction,
    indexing,
    linalg,
    loops,
    rules,
    sorting,
    windows,
)
from graphc.passes.batching.driver import batch, with_draws_for_each
from graphc.passes.batching.operands import Operand, example_of, move_axis

__all__ = ["Operand", "batch", "example_of", "move_axis", "with_draws_for_each"]
