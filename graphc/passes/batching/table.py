"""The table of batching rules. An op takes the rule of its nearest base class that has one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op


class Site(NamedTuple):
    """Where a rule is applied."""

    # The node of the example's graph.
    node: Apply
    size: Variable


# (op, site, *operands) -> the outputs, each with a batch axis if `plan.py` says that it is batched.
# A rule sees no batched size input, except the plain indices of a slice: `plan.py` sends those to a loop.
Rule: TypeAlias = Callable[..., "Variable | Sequence[Variable]"]
_RULES: dict[type, Rule] = {}


def batches(*kinds: type[Op]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def rule_for(kind: type[Op]) -> Rule | None:
    return next((_RULES[base] for base in kind.__mro__ if base in _RULES), None)
