"""Reverse mode."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from graphc.ir.dtypes import FLOATS, gradient_dtype
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import ZERO, Derivative
from graphc.ir.origin import inheriting
from graphc.ops import scalar
from graphc.ops.elementwise import Cast, Elementwise, cast
from graphc.ops.shape import Broadcast, DimShuffle, Reshape, broadcast_like, sum_like
from graphc.ops.slicing import Slice
from graphc.passes.derivatives import add_derivatives, is_undefined, links

# Ops that only move elements, so that their gradient rule moves a mask as well.
_VIEWS = (DimShuffle, Reshape, Broadcast, Slice)
# Ops with no slope that could be infinite or NaN.
_HARMLESS = (scalar.add, scalar.sub, scalar.neg, scalar.switch, scalar.maximum, scalar.minimum, scalar.clip)


class Term(NamedTuple):
    """One contribution to a variable's gradient."""

    value: Derivative
    # Where this is false, a `switch` discarded the variable. The gradient there stays exactly zero
    # through further elementwise ops, even if their slope is NaN.
    mask: Variable | None = None


def _total(terms: Sequence[Term]) -> Term:
    masks = [term.mask for term in terms if isinstance(term.value, Variable)]
    mask = reduce(scalar.or_, masks) if masks and None not in masks else None
    return Term(add_derivatives([term.value for term in terms]), mask)


def backpropagate(
    seeds: Sequence[tuple[Variable, Derivative]],
    wrt: Sequence[Variable],
    constants: Collection[Variable] = (),
    settled: Collection[Variable] = (),
) -> list[Derivative]:
    """The gradient for each of `wrt`, given gradients that arrive at some variables from outside.

    Nothing flows back from `constants`, and nothing is added to the seeds of the `settled` variables.
    """
    terms: defaultdict[Variable, list[Term]] = defaultdict(list)
    for variable, seed in seeds:
        terms[variable].append(Term(seed))

    def gradient_of(x: Variable) -> Term:
        if len(terms[x]) != 1:
            terms[x] = [_total(terms[x])]
        return terms[x][0]

    for node, varying, stand_in in reversed(links(dict.fromkeys(terms), wrt, constants)):
        with inheriting(node.origin._replace(in_gradient=True)):
            arriving = [Term(None) if y in constants else _leaving(y, gradient_of(y)) for y in node.outputs]
            if stand_in is not None:
                found = [(stand_in, arriving[0])]
            else:
                found = [(node.inputs[i], term) for i, term in _pull_back(node, varying, arriving)]
            for x, (value, mask) in found:
                if isinstance(value, Variable) and not is_undefined(value) and value.dtype != x.dtype:
                    value = cast(value, gradient_dtype(x.dtype))
                if x not in settled:
                    terms[x].append(Term(value, mask))
    return [gradient_of(x).value for x in wrt]


def _leaving(output: Variable, term: Term) -> Term:
    """An integer result is a step function of whatever it was computed from."""
    return term if term.value is None or output.dtype in FLOATS else Term(ZERO)


def _pull_back(node: Apply, varying: list[int], arriving: list[Term]) -> Iterator[tuple[int, Term]]:
    op, values = node.op, [term.value for term in arriving]
    active = []
    for i in varying:
        reaching = [g for j, g in enumerate(values) if g is not None and op.connects(node, i, j)]
        if undefined := next(filter(is_undefined, reaching), None):
            yield i, Term(undefined)
        elif op.has_linear_derivatives and all(g is ZERO for g in reaching):
            yield i, Term(ZERO if reaching else None)
        elif reaching:
            active.append(i)
    if not active:
        return
    g, mask = arriving[0]
    if isinstance(op, Elementwise):
        assert isinstance(g, Variable)
        yield from ((i, _through_elementwise(op, node, i, g, mask)) for i in active)
        return
    results = op.pull_back(node, [None if is_undefined(value) else value for value in values])
    if mask is not None and isinstance(op, _VIEWS) and _wants_mask(node.inputs[0]):
        moved = op.gradients(node, broadcast_like(mask, node.outputs[0]))[0]
        assert isinstance(moved, Variable)
        yield 0, Term(results[0], moved)
    else:
        yield from ((i, Term(results[i])) for i in active)


def _wants_mask(x: Variable) -> bool:
    return x.owner is not None and isinstance(x.owner.op, (Elementwise, *_VIEWS))


def _through_elementwise(
    op: Elementwise, node: Apply, position: int, g: Variable, mask: Variable | None
) -> Term:
    x, value = node.inputs[position], op.chain(node, position, g)
    if value is None:
        return Term(ZERO)
    if mask is not None and op not in _HARMLESS and not isinstance(op, Cast):
        value = scalar.switch(mask, value, 0)
    if not _wants_mask(x):
        mask = None
    elif op is scalar.switch:
        chosen = node.inputs[0] if position == 1 else ~node.inputs[0]
        mask = chosen if mask is None else mask & chosen
    if all(y is x or (y.ndim <= x.ndim and all(y.broadcastable)) for y in node.inputs):
        return Term(value, mask)
    return Term(
        sum_like(value, x), None if mask is None else sum_like(broadcast_like(mask, node.outputs[0]), x)
    )
