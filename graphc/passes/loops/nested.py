"""Lets an inner loop add to the sum of the loop around it, so that it need not clear a whole table first."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from operator import attrgetter

from graphc.ir.dtypes import DTYPES
from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import bodies, mapped, toposort
from graphc.ops import scalar
from graphc.ops.elementwise import Cast, cast
from graphc.ops.loop import Carry, Loop, Operands, loops_among
from graphc.ops.primitive import operand_of
from graphc.ops.shape import filled_like, is_zeros


def reads_in(loop: Loop, needed: Collection[int]) -> Counter[Variable]:
    """How often a step uses each value. `needed` numbers the records that are in use."""
    roots = [*(carry.next for carry in loop.carries), *(loop.records[j].value for j in needed)]
    reads = Counter([*roots, *loop.body.outputs[len(loop.carries) + len(loop.records) :]])
    reads.update(x for node in loop.body.nodes for x in node.inputs)
    return reads


def summands(x: Variable, reads: Counter[Variable]) -> list[Variable]:
    terms, pending = [], [x]
    while pending:
        x = pending.pop()
        if x.owner is not None and x.owner.op is scalar.add and reads[x] == 1:
            pending += x.owner.inputs
        else:
            terms.append(x)
    return terms


def _terms(carry: Carry, reads: Counter[Variable]) -> list[Variable]:
    """What a step adds to a carry, if nothing else reads that."""
    terms = summands(carry.next, reads) if carry.is_sum and reads[carry.current] == 1 else []
    return [x for x in terms if x is not carry.current] if carry.current in terms else []


def _can_continue(x: Variable, reads: Counter[Variable]) -> bool:
    """Whether `x` is an inner loop's sum from zeros, whose steps may touch few elements."""
    if (inner := x.owner) is None or not (loop := loops_among([inner]).get(inner)):
        return False
    if reads[x] != 1 or x.index >= len(loop.carries):
        return False
    carry = loop.carries[x.index]
    inside = reads_in(loop, [j for j, y in enumerate(loop.histories(inner)) if reads[y]])
    return (
        bool(_terms(carry, inside))
        and inside[carry.next] == 1
        and is_zeros(loop.operands(inner.inputs).initials[x.index])
        and any(node.op.update_mode for body in bodies([inner]) for node in body.nodes)
    )


def _widened(loop: Loop, operands: Operands, increases: dict[int, Variable]) -> tuple[Loop, Operands]:
    """Makes some carries, by number, sums of new terms, in the dtype of those terms."""
    carries, initials, narrow = list(loop.carries), list(operands.initials), {}
    for k, increase in increases.items():
        old, start = carries[k].current, initials[k]
        current = Variable(old.type.clone(increase.dtype))
        carries[k] = carries[k]._replace(current=current, next=current + increase)
        narrow[old] = cast(current, old.dtype)
        initials[k] = filled_like(start, 0, current.dtype) if is_zeros(start) else cast(start, current.dtype)
    return replace(loop, carries=tuple(carries)).substituted(narrow), operands._replace(initials=initials)


def _total(terms: Sequence[Variable]) -> Variable:
    return sum(terms[1:], terms[0])


def with_wide_sums(loop: Loop, operands: Operands, needed: Collection[int]) -> tuple[Loop, Operands]:
    """Widens the float32 sums that `thread_sums` will pass through inner loops, where they would drift."""
    reads, increases, inner_sums = reads_in(loop, needed), {}, dict[Variable, str]()
    for k, carry in enumerate(loop.carries):
        wide = DTYPES[carry.current.dtype].accumulates_in
        terms = _terms(carry, reads) if wide != carry.current.dtype else []
        # An inner loop may have been widened already, for a loop inside it.
        sources = {x: operand_of(x, Cast) or x if reads[x] == 1 else x for x in terms}
        inner = {x: y for x, y in sources.items() if _can_continue(y, reads)}
        if inner and reads[carry.next] == 1:
            rest = [x for x in terms if x not in inner]
            increases[k] = _total(
                [cast(x, wide) for x in [*inner.values(), *([_total(rest)] if rest else [])]]
            )
            inner_sums.update((y, wide) for y in inner.values() if y.dtype != wide)
    if not increases:
        return loop, operands
    loop, operands = _widened(loop, operands, increases)
    inner_loops, widened = loops_among(loop.body.nodes), dict[Variable, Variable]()

    def rule(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if dtypes := {y.index: inner_sums[y] for y in node.outputs if y in inner_sums}:
            results = _with_sums_in(dtypes, inner_loops[node], inputs).outputs
            widened.update((node.outputs[k], results[k]) for k in dtypes)
        elif (source := operand_of(node.outputs[0], Cast)) in widened:
            results = (widened[source],)
        else:
            return None
        return [cast(result, y.dtype) for y, result in zip(node.outputs, results, strict=True)]

    return loop.with_outputs(loop.body.mapped(rule).outputs), operands


def _with_sums_in(dtypes: dict[int, str], loop: Loop, inputs: Sequence[Variable]) -> Apply:
    """An inner loop, with other dtypes for some of its sums."""
    reads = reads_in(loop, ())
    increases = {k: cast(_total(_terms(loop.carries[k], reads)), dtype) for k, dtype in dtypes.items()}
    loop, operands = _widened(loop, loop.operands(inputs), increases)
    return loop.apply(operands)


def thread_sums(loop: Loop, needed: Collection[int]) -> Loop:
    """total + (an inner loop's sum, from zeros) -> that sum, from total."""
    reads = reads_in(loop, needed)
    starts: dict[Variable, Variable] = {}
    carries = list(loop.carries)
    for k, carry in enumerate(carries):
        terms = _terms(carry, reads)
        # In written order, so that each loop starts from one that cannot depend on it.
        chain = sorted(
            (x for x in terms if _can_continue(x, reads)), key=lambda x: x.owner.number if x.owner else 0
        )
        if chain := list({x.owner: x for x in chain}.values()):
            starts.update(zip(chain, [carry.current, *chain], strict=False))
            carries[k] = carry._replace(next=_total([chain[-1], *(x for x in terms if x not in chain)]))
    if not starts:
        return loop
    loop, inner_loops = replace(loop, carries=tuple(carries)), loops_among(loop.body.nodes)
    new: dict[Variable, Variable] = {}

    def inputs_of(node: Apply) -> list[Variable]:
        inputs = list(node.inputs)
        for y in starts.keys() & node.outputs:
            inputs[len(inner_loops[node].constants) + y.index] = starts[y]
        return inputs

    def rule(node: Apply, _: list[Variable]) -> Sequence[Variable]:
        return node.with_inputs([new.get(x, x) for x in inputs_of(node)]).outputs

    nodes = sorted(toposort(loop.body.outputs, set(loop.body.inputs), inputs_of), key=attrgetter("number"))
    return loop.with_outputs(mapped(nodes, loop.body.outputs, new, rule))
