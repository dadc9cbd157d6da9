"""Algebraic simplification, once shapes are known.

A rule takes a node of the program and returns a better way to compute its output, or None. It builds
that with the ordinary ops, and the specialiser simplifies what it returns in turn.
"""

# Importing these fills the table.
from graphc.passes.simplify import arithmetic, branches, lookups, reductions, sparse, sums, views  # noqa: F401
from graphc.passes.simplify.table import simplified

__all__ = ["simplified"]
