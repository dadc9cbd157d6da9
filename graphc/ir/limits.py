"""How large a graph may be. docs/guarantees.md states these limits."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from graphc.ir.origin import Origin, misuse

P = ParamSpec("P")
T = TypeVar("T")

MOST_NODES = 1_000_000
MOST_DEPTH = 200
# Python's usual stack holds this many levels. Each further one is given this many frames.
_USUAL_STACK, _SHALLOW, _FRAMES_PER_LEVEL = 1000, 16, 40
_depth = ContextVar("depth", default=0)


def too_many_nodes(origin: Origin) -> ValueError:
    return ValueError(
        f"The graph has more than {MOST_NODES:,} nodes, with each op that stands for a graph written out at "
        f"each use. Write what repeats as a `scan`.\n{origin}"
    )


def once_per_level(visit: Callable[P, T]) -> Callable[P, T]:
    """Limits the depth of a function that recurses into nested bodies, and gives it enough stack."""

    @wraps(visit)
    def counted(*arguments: P.args, **keywords: P.kwargs) -> T:
        if (depth := _depth.get()) > MOST_DEPTH:
            raise misuse(
                ValueError,
                f"Loops and ops with their own gradients nest more than {MOST_DEPTH} deep here, or an "
                "override asks for its own gradient. Apply them one after another instead.",
            )
        # It is never lowered again, since another thread may have come to rely on it.
        if depth > _SHALLOW and sys.getrecursionlimit() < (
            needed := _USUAL_STACK + depth * _FRAMES_PER_LEVEL
        ):
            sys.setrecursionlimit(needed)
        try:
            _depth.set(depth + 1)
            return visit(*arguments, **keywords)
        finally:
            _depth.set(depth)

    return counted
