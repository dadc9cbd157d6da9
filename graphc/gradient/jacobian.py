"""Jacobians and Hessians: the reverse pass, batched over a chunk of basis vectors at a time."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from graphc.gradient.arguments import as_seeds, held_constant, variables
from graphc.gradient.differentiate import Lop, grad
from graphc.ir.constants import scalar_constant
from graphc.ir.dtypes import gradient_dtype
from graphc.ir.forms import OneOrMany, as_list, in_form_of
from graphc.ir.graph import Constant, TensorLike, Variable
from graphc.ir.traversal import Graph, rebuild
from graphc.ir.types import TensorType
from graphc.ops import scalar
from graphc.ops.batching import Operand
from graphc.ops.call import Identity
from graphc.ops.control import IfElse
from graphc.ops.elementwise import cast
from graphc.ops.loop import Guard, Record
from graphc.ops.primitive import operand_of
from graphc.ops.shape import Iota, Reshape, insert_axes, integer, lengths, pad_rank, with_pattern
from graphc.ops.slicing import slice_axis
from graphc.passes.autodiff.loops import Scan
from graphc.passes.batching import batch
from graphc.passes.guards import common, guard_of_input, guarded_nodes
from graphc.passes.loops.build import build_loop

# The most rows that are computed together: enough for matrix products to run at full speed.
_CHUNK = 64


def _only_if(x: Variable, guard: Guard) -> Variable:
    """`x` where the guard holds. Elsewhere it is not computed, and a dummy takes its place."""
    dummy = pad_rank(scalar_constant(0, x.dtype), x.ndim)
    for condition, wanted in reversed(guard):
        x = IfElse().apply(*((x, dummy) if wanted else (dummy, x)), condition)
    return x


def _fixed_values(outputs: Sequence[Variable], source: Variable) -> dict[Variable, Guard]:
    """What `outputs` read that does not depend on `source`, and in which branches each is needed."""
    varying = {source}
    uses: dict[Variable, list[Guard]] = {y: [()] for y in outputs}
    for node, guard in guarded_nodes([(y, ()) for y in outputs], ()).items():
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            for position, x in enumerate(node.inputs):
                uses.setdefault(x, []).append(guard_of_input(node, position, guard))
    return {
        x: tuple(test for test in common(guards) if x.owner is not None and test[0] not in varying)
        for x, guards in uses.items()
        if x not in varying and not isinstance(x, Constant)
    }


def _rows(y: Variable, seed: Variable, gradients: Sequence[Variable]) -> list[Variable]:
    """Each gradient for every basis vector in place of `seed`, stacked in the shape of `y`."""
    shape = lengths(y)
    count = reduce(scalar.mul, shape)
    steps = (count + (_CHUNK - 1)) // _CHUNK
    width = -(-count // scalar.maximum(steps, 1))

    step = TensorType("int64", ())()
    # The last chunk is filled up with its final row, so an override sees nothing but basis vectors.
    chosen = scalar.minimum(step * width + Iota().apply(width), count - 1)
    basis = cast(scalar.eq(insert_axes(chosen, [1]), Iota().apply(count)), seed.dtype)
    seeds = with_pattern(Reshape().apply(basis, width, *shape), (False, *y.broadcastable))
    forward = _fixed_values(gradients, seed)
    operands = [Operand(seeds, True), *(Operand(x, False) for x in forward)]
    chunks = batch(Graph([seed, *forward], gradients), operands)

    fixed = _fixed_values(chunks, step)
    roots = {x: x.type.clone()(x.name) for x in fixed}
    records = tuple(Record(chunk, "a chunk of rows") for chunk in rebuild(chunks, roots))
    draft = Scan((), (), (step,), records, name="the loop over the rows of a Jacobian")
    bound = {roots[x]: _only_if(x, guard) for x, guard in fixed.items()}
    return [
        Reshape().apply(history, steps * width, *lengths(history)[2:])
        for history in build_loop(draft, [], [Iota().apply(steps)], integer(0), steps, bound=bound).histories
    ]


def jacobian(
    expression: Variable,
    wrt: Variable | Sequence[Variable],
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> OneOrMany:
    """The gradient of each element of `expression`, for a variable or for each of a list or tuple of them.

    A result has the axes of `expression` and then those of its variable. The options are those of `grad`.
    """
    (y,), targets = variables([expression], "expression"), variables(as_list(wrt), "wrt")
    if not y.ndim:
        return grad(y, wrt, consider_constant, disconnected_inputs)
    seed = y.type.clone(gradient_dtype(y.dtype))()
    # A row is the gradient of one element, and the others are discarded, whatever their slopes.
    gradients = Lop(
        scalar.switch(seed, y, np.zeros((), y.dtype)), targets, seed, consider_constant, disconnected_inputs
    )
    # The nominal dependence on `y` is restored outside the loop, where it costs nothing.
    stacks = _rows(y, seed, [g if (inner := operand_of(g, Identity)) is None else inner for g in gradients])
    results = []
    for x, rows in zip(targets, stacks, strict=True):
        used = slice_axis(rows, 0, slice(reduce(scalar.mul, lengths(y))))
        shaped = Reshape().apply(used, *lengths(y), *lengths(x))
        results.append(Identity().apply(with_pattern(shaped, y.broadcastable + x.broadcastable), y))
    return in_form_of(wrt, results)


def hessian(
    cost: Variable,
    wrt: Variable | Sequence[Variable],
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> OneOrMany:
    """The Jacobian of the gradient of a scalar `cost`. It has the axes of its variable twice.

    For a list or tuple of variables, each gets its own Hessian, with no terms that mix them.
    """
    targets = as_list(wrt)
    constants = held_constant(consider_constant)
    gradients = grad(cost, targets, constants, disconnected_inputs)
    # A cost that is linear in a variable has a gradient that does not depend on it.
    return in_form_of(
        wrt, [jacobian(g, x, constants, "ignore") for g, x in zip(gradients, targets, strict=True)]
    )


def hessian_vector_product(cost: Variable, wrt: Variable | Sequence[Variable], p: TensorLike) -> OneOrMany:
    """The Hessian of a scalar `cost` times `p`, without forming it. `p` has the form of `wrt`.

    For a list or tuple of variables this is the whole Hessian, with the terms that mix them.
    """
    points = as_list(p) if isinstance(wrt, list | tuple) else [p]
    targets = variables(as_list(wrt), "wrt")
    vectors = [vector for _, vector in as_seeds(targets, points, "vector")]
    return Lop(grad(cost, targets), wrt, vectors, disconnected_inputs="ignore")
