"""Scaled dot-product attention. It is the plain formula, which the compiler runs in blocks of queries."""

import math
from functools import partial

from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.control import Require
from graphc.ops.elementwise import cast
from graphc.ops.linalg.algebra import places, product, transposed
from graphc.ops.operands import describe, promoted
from graphc.ops.shape import CheckLengths, Reshape, insert_axes, lengths
from graphc.ops.softmax import Softmax
from graphc.tensor.arguments import require_rank
from graphc.tensor.conversion import as_tensor_variable, retyped
from graphc.tensor.elementwise import as_float
from graphc.tensor.linalg.arguments import flag


def _matched(x: Variable, axis: int, model: Variable, what: str) -> Variable:
    check = CheckLengths((x.ndim + axis,), purpose=f"the {what} of {model.label}")
    return check.apply(x, lengths(model)[axis])


def _in_groups(x: Variable, groups: Variable, size: Variable) -> Variable:
    """With two axes for the heads, if it has one: the group, and the place in it. A single head is shared."""
    if x.ndim < 3:
        return x
    *leading, heads, rows, columns = lengths(x)
    if x.broadcastable[-3]:
        return insert_axes(x, [x.ndim - 2])
    split = (scalar.switch(scalar.eq(heads, 1), 1, n) for n in (groups, size))
    return Reshape().apply(x, *leading, *split, rows, columns)


def _mask(given: TensorLike | None) -> Variable | None:
    if given is None:
        return None
    if (mask := as_tensor_variable(given)).dtype != "bool":
        remedy = "Compare it with 0" + ", or pass it as `bias` to add it" * (mask.dtype in FLOATS)
        raise misuse(TypeError, f"`mask` is bool, not {describe(mask)}. {remedy}.")
    return mask


def _bias(given: TensorLike | None, dtype: str) -> Variable | None:
    if given is None:
        return None
    if (bias := as_tensor_variable(given)).dtype == "bool":
        raise misuse(TypeError, f"`bias` is added to the scores. Pass {describe(bias)} as `mask`.")
    return retyped(bias, dtype)


def _formula(
    q: Variable,
    k: Variable,
    v: Variable,
    mask: Variable | None,
    bias: Variable | None,
    is_causal: bool,
    scale: Variable,
) -> Variable:
    scores = product(q * scale, transposed(k))
    shape, scores.name = lengths(scores)[-2:], "the scores"
    if bias is not None:
        scores = scores + bias
    if mask is not None:
        scores = scalar.switch(mask, scores, -math.inf)
    if mask is not None or bias is not None:  # neither may stretch a single query or key
        scores.name = "the scores with their mask and bias"
        check = CheckLengths((scores.ndim - 2, scores.ndim - 1), purpose="the queries and the keys")
        scores = check.apply(scores, *shape)
    if is_causal:  # a choice of its own, since the two masks together would be stored
        scores = scalar.switch(places(scalar.ge, scores), scores, -math.inf)
    return product(Softmax((scores.ndim - 1,), allows_empty=True).apply(scores), v)


def attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    mask: TensorLike | None = None,
    *,
    bias: TensorLike | None = None,
    is_causal: bool = False,
    scale: TensorLike | None = None,
    enable_gqa: bool = False,
) -> Variable:
    """`softmax(scale * query @ key.mT + bias) @ value`, for the axes (..., heads, tokens, features).

    Only the last two are needed, and the others broadcast. `scale` is `1 / sqrt(features)` by default.
    `mask` is true where a query may see a key; it and `bias` broadcast to (..., heads, queries, keys). With
    `is_causal`, query `i` sees no key after key `i`. A query that sees none gives zeros. With `enable_gqa`,
    each head of `key` and `value` serves a group of neighbouring heads of `query`.
    """
    q, k, v = map(as_float, promoted([query, key, value]))
    is_grouped = flag(enable_gqa, "enable_gqa")
    for x in (q, k, v):
        require_rank(x, 2 + is_grouped, "attention")
    k, v = _matched(k, -1, q, "features"), _matched(v, -2, k, "tokens")
    allowed, offsets = _mask(mask), _bias(bias, q.dtype)
    if scale is None:
        scale = 1 / scalar.sqrt(cast(lengths(q)[-1], "float64"))
    formula = partial(_formula, is_causal=flag(is_causal, "is_causal"), scale=retyped(scale, q.dtype))
    if not is_grouped:
        return formula(q, k, v, allowed, offsets)
    heads, groups = lengths(q)[-3], lengths(k)[-3]
    size = heads // scalar.maximum(groups, 1)
    message = f"The number of heads of {q.label} must be a multiple of that of {k.label}."
    q = Require(ValueError, message).apply(q, scalar.eq(size * groups, heads))
    q = Reshape().apply(q, *lengths(q)[:-3], groups, size, *lengths(q)[-2:])
    k, v = (insert_axes(x, [x.ndim - 2]) for x in (k, _matched(v, -3, k, "heads")))
    result = formula(
        q, k, v, *(None if x is None else _in_groups(x, groups, size) for x in (allowed, offsets))
    )
    return Reshape().apply(result, *lengths(result)[:-4], heads, *lengths(result)[-2:])
