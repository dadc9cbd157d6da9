"""Batching: a graph written for one example, rebuilt for many. A batched value has the batch as axis 0.

A primitive has its own `batch_rule`. This package has those of the ops that hold a graph or a user's code.
"""

# Importing these registers their rules.
from graphc.passes.batching import calls, loops  # noqa: F401
from graphc.passes.batching.driver import batch, with_draws_for_each

__all__ = ["batch", "with_draws_for_each"]
