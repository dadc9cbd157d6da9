"""Rough costs. They steer fusion and threading, and never affect a value."""

from collections.abc import Iterable

from graphc.codegen.emit.formulas import FORMULAS, traced
from graphc.codegen.kernel.ir import AXES, For, Statement, Store, subexpressions
from graphc.codegen.kernel.traversal import stores_in
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.maths import ROUTINES
from graphc.ir import sizes
from graphc.ir.sizes import Size
from graphc.ops.special.rows import FAMILIES

# An innermost loop of at most this many steps is unrolled.
SHORT_LOOP = 4
# With rows of at most this many elements, it is likely to be the loop around them that fills the vectors.
SHORT_ROW = 15

_INSTRUCTIONS = {
    "constant": 0,
    "inside": 0,
    "load": 2,
    "true_div": 5,
    "sqrt": 6,
    "int_div": 40,
    "mod": 40,
    "user": 40,
}
_INSTRUCTIONS |= dict.fromkeys(["random_bits", "random_uniform", "random_below", "random_normal"], 60)
# These iterate until they converge, or until a draw is accepted.
_INSTRUCTIONS |= dict.fromkeys(["gammainc", "gammaincc", "betainc", "betaincc", "iv", "ive", "jv"], 500)
_INSTRUCTIONS |= dict.fromkeys(
    ["log_gammainc", "log_gammaincc", "log_betainc", "log_betaincc", *FAMILIES], 500
)
_INSTRUCTIONS |= dict.fromkeys(["kv", "kve", "owens_t", "polygamma_of"], 500)
_INSTRUCTIONS |= dict.fromkeys(["gammaincinv", "gammainccinv", "betaincinv"], 3000)
_INSTRUCTIONS |= dict.fromkeys(["random_gamma", "random_poisson", "random_binomial"], 500)
# How much slower a statement runs on scalars than its share of a vector.
SCALAR_PENALTY = 8


def instructions(op: str) -> int:
    if op in FORMULAS:
        return sum(instructions(str(node.op)) for node in traced(op, "float64").nodes)
    return _INSTRUCTIONS.get(op, 20 if op in ROUTINES else 1)


def store_cost(store: Store) -> int:
    return 2 + sum(instructions(part.op) for part in store.parts)


def body_cost(body: Iterable[Statement]) -> int:
    """The size of its code, however often each part of that runs."""
    return sum(map(store_cost, stores_in(body)))


def _most_steps(loop: For) -> Size:
    """The extent of a strip varies with the counter of the loop over strips."""
    return loop.extent if sizes.symbols(loop.extent).isdisjoint(AXES) else sizes.bounds(loop.extent)[1]


def work(body: Iterable[Statement]) -> Size:
    """Instructions times the bytes that each works on. About 300 of these take a nanosecond."""
    stores = [statement for statement in body if isinstance(statement, Store)]
    loops = [statement for statement in body if not isinstance(statement, Store)]
    parts = subexpressions(part for store in stores for part in (store.target, store.value))
    direct = sum(instructions(part.op) * item_bytes(part.dtype) for part in parts)
    return direct * (SCALAR_PENALTY if loops else 1) + sizes.total(
        _most_steps(loop) * work(loop.body) for loop in loops
    )


def is_short(length: Size) -> bool:
    return isinstance(length, int) and length <= SHORT_LOOP
