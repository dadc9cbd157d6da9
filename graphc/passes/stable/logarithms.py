"""The logarithm of an expression, computed from those of its parts so that none of them overflows."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import Op
from graphc.ops import scalar, special
from graphc.ops.concatenate import Concatenate
from graphc.ops.elementwise import Cast, cast
from graphc.ops.linalg.determinant import Determinant, LogDeterminant
from graphc.ops.reduce import Reduce
from graphc.ops.softmax import LogSoftmax, LogSumExp, Softmax
from graphc.passes.stable.distributions import logistic_interval, normal_interval
from graphc.passes.stable.matching import Matcher, is_selection, selected


class Logarithm(NamedTuple):
    """The logarithm of a variable, and what is known of the variable."""

    value: Variable
    # Whether it is better than `log` of the variable, which that of a constant is not.
    is_stable: bool = True
    # If so, the logarithm is NaN where the variable is negative, and says nothing of its size there.
    may_be_negative: bool = False
    # Whether it is made of exponentials and nonnegative factors, and so overflows.
    is_exponential: bool = False

    @property
    def is_term(self) -> bool:
        """Whether a sum with it is better formed from logarithms."""
        return self.is_exponential or not (self.is_stable or self.may_be_negative)


_OF_FUNCTIONS: dict[Op, Callable[..., Logarithm]] = {
    scalar.exp: lambda see, t: Logarithm(t, is_exponential=True),
    scalar.exp2: lambda see, t: Logarithm(t * math.log(2), is_exponential=True),
    scalar.expm1: lambda see, t: Logarithm(t + special.log1mexp(see.negated(t)), may_be_negative=True),
    scalar.sigmoid: lambda see, t: Logarithm(-scalar.softplus(see.negated(t))),
    scalar.erfc: lambda see, t: Logarithm(special.log_erfc(t)),
    special.ndtr: lambda see, t: Logarithm(special.log_ndtr(t)),
    special.gammainc: lambda see, a, t: Logarithm(special.log_gammainc(a, t)),
    special.gammaincc: lambda see, a, t: Logarithm(special.log_gammaincc(a, t)),
    special.betainc: lambda see, a, b, t: Logarithm(special.log_betainc(a, b, t)),
    special.betaincc: lambda see, a, b, t: Logarithm(special.log_betaincc(a, b, t)),
}
# For f: a height, and log((f(b) - f(a)) / height) given a and b.
_OF_INTERVALS: dict[Op, tuple[float, Callable[[Variable, Variable], Variable]]] = {
    scalar.sigmoid: (1, logistic_interval),
    special.ndtr: (1, normal_interval),
    scalar.erf: (2, partial(normal_interval, scale=math.sqrt(2))),
    scalar.erfc: (-2, partial(normal_interval, scale=math.sqrt(2))),
}


def logarithm(see: Matcher, x: Variable) -> Logarithm | None:
    """None if nothing is known of `x`."""
    pending = [x]
    while pending:
        y = pending[-1]
        node = see.node(y)
        if missing := [part for part in _parts(see, node) if part not in see.notes]:
            pending += missing
        elif pending.pop() not in see.notes:
            see.notes[y] = _of_node(see, node) if node is not None else _of_constant(see.constant(y))
    found: Logarithm | None = see.notes[x]
    return found


def _parts(see: Matcher, node: Apply | None) -> Sequence[Variable]:
    """The variables from whose logarithms that of the node's result is made."""
    if node is None or node.outputs[0].dtype not in FLOATS:
        return ()
    if node.op in (scalar.add, scalar.sub):
        return [see.operand(x, scalar.neg) or x for x in node.inputs]
    if node.op in (scalar.mul, scalar.true_div, scalar.neg) or isinstance(node.op, Concatenate):
        return node.inputs
    if node.op is scalar.switch:
        return node.inputs[1:]
    passes_on = is_selection(node) or isinstance(node.op, Reduce) or node.op in (scalar.pow_, scalar.sqrt)
    return node.inputs[:1] if passes_on else ()


def _of_constant(x: Constant | None) -> Logarithm | None:
    if x is None or x.dtype not in FLOATS or not (x.data >= 0).all():
        return None
    return Logarithm(scalar.log(x), is_stable=False)


def _of_node(see: Matcher, node: Apply) -> Logarithm | None:
    op, parts = node.op, [see.notes[x] for x in _parts(see, node)]
    if node.outputs[0].dtype not in FLOATS:
        return None
    if op in _OF_FUNCTIONS:
        return _OF_FUNCTIONS[op](see, *node.inputs)
    if isinstance(op, Softmax) and not op.allows_empty:
        return Logarithm(LogSoftmax(op.axes).apply(*node.inputs))
    if isinstance(op, Determinant):
        sign, size = LogDeterminant().apply(*node.inputs)
        return Logarithm(scalar.switch(sign < 0, math.nan, size), may_be_negative=True)
    if op is scalar.abs_:
        magnitude = _of_magnitude(see, node.inputs[0])
        # It may be 0, so a sum with it must not be formed from logarithms, whose slope would be infinite.
        return None if magnitude is None else Logarithm(magnitude, may_be_negative=True)
    if op is scalar.neg:
        return _of_negation(see, *node.inputs)
    if op is scalar.switch or isinstance(op, Concatenate):
        return _of_alternatives(see, node, parts)
    if isinstance(op, Cast) and node.inputs[0].dtype == "bool":
        return Logarithm(scalar.switch(node.inputs[0], cast(0, op.dtype), -math.inf), is_stable=False)
    if op in (scalar.add, scalar.sub):
        return _of_complement(see, node) or _of_interval(see, node) or _of_sum(see, node)
    if op in (scalar.mul, scalar.true_div):
        return _of_product(see, node, *parts)
    return _of_one_part(see, node, parts[0]) if parts and parts[0] else None


def _of_one_part(see: Matcher, node: Apply, part: Logarithm) -> Logarithm | None:
    op = node.op
    if is_selection(node):
        return part._replace(value=selected(node, part.value))
    if part.may_be_negative:
        return None
    if isinstance(op, Reduce):
        if op.combiner == "add" and part.is_exponential:
            return part._replace(value=LogSumExp(op.axes).apply(part.value))
        return part._replace(value=Reduce("add", op.axes).apply(part.value)) if op.combiner == "mul" else None
    power = 0.5 if op is scalar.sqrt else None if node.inputs[1].ndim else see.number(node.inputs[1])
    return part._replace(value=part.value * power) if power and math.isfinite(power) else None


def _of_magnitude(see: Matcher, x: Variable, depth: int = 3) -> Variable | None:
    """log(abs(x)), for a determinant or an exponential, or a choice or product with one within `depth`."""
    node = see.node(x)
    if node is None or not depth:
        return None
    if isinstance(node.op, Determinant):
        return LogDeterminant().apply(*node.inputs)[1]
    if node.op is scalar.exp:
        return node.inputs[0]
    parts = node.inputs[-2:] if node.op in (scalar.mul, scalar.switch) else ()
    if not any(found := [_of_magnitude(see, part, depth - 1) for part in parts]):
        return None
    a, b = (own or see.stable(scalar.log(abs(part))) for own, part in zip(found, parts, strict=True))
    return a + b if node.op is scalar.mul else scalar.switch(node.inputs[0], a, b)


def _of_negation(see: Matcher, x: Variable) -> Logarithm | None:
    if t := see.argument(x, scalar.expm1):
        return Logarithm(special.log1mexp(t), may_be_negative=True)
    reversed_difference = see.operands(x, scalar.sub)[::-1]
    return logarithm(see, scalar.sub(*reversed_difference)) if reversed_difference else None


def _of_complement(see: Matcher, node: Apply) -> Logarithm | None:
    """log(1 - sigmoid(t)) -> -softplus(t): the sigmoid rounds to 1."""
    offset = see.offset(node.op, *node.inputs)
    if offset is None or not 0 < offset.number == -offset.factor:
        return None
    if (t := see.argument(offset.term, scalar.sigmoid)) is None:
        return None
    value = -scalar.softplus(offset.spread(t))
    return Logarithm(value if offset.number == 1 else value + math.log(offset.number))


def _of_interval(see: Matcher, node: Apply) -> Logarithm | None:
    """For the difference of a distribution function at two points, where it may round to the same value."""
    (factor, first), (other, second) = map(see.scaled, node.inputs)
    if factor != (other if node.op is scalar.sub else -other):
        return None
    for function, (height, formula) in _OF_INTERVALS.items():
        if (b := see.argument(first, function)) and (a := see.argument(second, function)):
            size = factor * height
            value = formula(a, b) if size > 0 else formula(b, a)
            return Logarithm(value if abs(size) == 1 else value + math.log(abs(size)), may_be_negative=True)
    return None


def terms_of(see: Matcher, node: Apply) -> list[tuple[int, Variable, Logarithm]]:
    """Each operand of a sum or difference as a sign, a size and its logarithm; or nothing."""
    terms = []
    for sign, x in zip((1, 1 if node.op is scalar.add else -1), node.inputs, strict=True):
        if positive := see.operand(x, scalar.neg):
            sign, x = -sign, positive
        elif (see.number(x) or 0) < 0 and (constant := see.constant(x)):
            sign, x = -sign, Constant(constant.type, np.asarray(abs(constant.data)))
        if (found := logarithm(see, x)) is None or not found.is_term:
            return []
        terms.append((sign, x, found))
    return terms if any(found.is_exponential for *_, found in terms) else []


def _of_sum(see: Matcher, node: Apply) -> Logarithm | None:
    if not (terms := terms_of(see, node)):
        return None
    # A positive term first, and of two such an exponential one.
    (sign, _, first), (other_sign, x, second) = sorted(terms, key=lambda t: (-t[0], not t[2].is_exponential))
    number, a, b = None if x.ndim else see.number(x), first.value, second.value
    if sign < 0:
        return None
    if number == 0:  # as Python's `sum` starts with
        return first
    if other_sign < 0:
        return Logarithm(a + special.log1mexp(scalar.log_ratio(b, a)), may_be_negative=True)
    return first._replace(value=scalar.softplus(a) if number == 1 else scalar.logaddexp(a, b))


def _values(see: Matcher, node: Apply) -> list[Variable]:
    """The best logarithm of each part."""
    return [found.value if (found := see.notes[x]) else see.stable(scalar.log(x)) for x in _parts(see, node)]


def _of_alternatives(see: Matcher, node: Apply, parts: Sequence[Logarithm | None]) -> Logarithm | None:
    """For an op that takes each element from one of its parts."""
    known = [part for part in parts if part is not None]
    is_stable, are_known = any(part.is_stable for part in known), len(known) == len(parts)
    if not (is_stable or are_known):
        return None
    value = node.with_inputs([*node.inputs[: -len(parts)], *_values(see, node)]).outputs[0]
    may_be_negative = not are_known or any(part.may_be_negative for part in known)
    is_exponential = not may_be_negative and any(part.is_exponential for part in known)
    return Logarithm(value, is_stable, may_be_negative, is_exponential)


def _of_product(see: Matcher, node: Apply, *parts: Logarithm | None) -> Logarithm | None:
    """One factor may be anything, since the product then has its sign."""
    known = [part for part in parts if part is not None]
    unsigned = [part for part in known if not part.may_be_negative]
    is_stable = any(part.is_stable for part in known)
    if not unsigned or not (is_stable or len(known) == 2):
        return None
    a, b = _values(see, node)
    is_exponential = len(unsigned) == 2 and any(part.is_exponential for part in known)
    return Logarithm(a + b if node.op is scalar.mul else a - b, is_stable, len(unsigned) < 2, is_exponential)
