"""Keeps the derivative of a discarded element exactly zero, whatever the slopes that it then meets.

Derivative rules discard by `switch(c, d, 0)` and by writing into zeros. This pass follows those structural
zeros through a finished derivative graph, in either mode and through overrides, and selects zero again
wherever 0 * inf could form. A zero that is merely computed has no mask, so it hides no infinite slope.
"""

# Importing these fills the table of rules.
from graphc.passes.masks import indexing, loops, products, rules  # noqa: F401
from graphc.passes.masks.driver import preserve_zeros

__all__ = ["preserve_zeros"]
