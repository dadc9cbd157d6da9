"""The stable forms: formulas that overflow or cancel as written, and what to compute instead.

One table serves values (`stabilise`) and derivatives, which are taken of the stable form.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence

from graphc.ir.constants import scalar_value
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph, communicates
from graphc.ops import scalar
from graphc.ops.call import Call
from graphc.ops.elementwise import Cast
from graphc.ops.norms import norm_root
from graphc.ops.reduce import Reduce
from graphc.ops.shape import DimShuffle, insert_axes
from graphc.ops.softmax import LogSoftmax, LogSumExp, Softmax


class Matcher:
    """Looks at how variables are computed, but never behind the opaque ones."""

    def __init__(self, opaque: Container[Variable]) -> None:
        self._opaque = opaque
        self._expansions: dict[Hashable, Sequence[Variable]] = {}

    def expansion(self, op: Call, node: Apply) -> Sequence[Variable]:
        if (op, node.inputs) not in self._expansions:
            self._expansions[op, node.inputs] = op.expand(node)
        return self._expansions[op, node.inputs]

    def node(self, x: Variable | None) -> Apply | None:
        while x is not None and x not in self._opaque and (node := x.owner) is not None:
            if not (isinstance(node.op, Call) and node.op.is_plain):
                return node
            x = self.expansion(node.op, node)[x.index]
        return None

    def operands(self, x: Variable | None, op: Op) -> Sequence[Variable]:
        node = self.node(x)
        return node.inputs if node is not None and node.op == op else ()

    def operand(self, x: Variable | None, op: Op) -> Variable | None:
        return next(iter(self.operands(x, op)), None)

    def is_one(self, x: Variable) -> bool:
        return not x.ndim and x not in self._opaque and scalar_value(x) == 1

    def one_plus(self, x: Variable) -> Variable | None:
        """t, if x is 1 + t or t + 1."""
        terms = self.operands(x, scalar.add)
        return next((t for one, t in zip(terms, terms[::-1], strict=True) if self.is_one(one)), None)

    def one_minus(self, x: Variable) -> Variable | None:
        terms = self.operands(x, scalar.sub)
        return terms[1] if terms and self.is_one(terms[0]) else None

    def negated(self, x: Variable) -> Variable:
        return self.operand(x, scalar.neg) or -x

    def summed_exponentials(self, x: Variable) -> tuple[Variable, tuple[int, ...]] | None:
        """t and the axes, if x is exp(t).sum(axes)."""
        node = self.node(x)
        if node is None or not isinstance(node.op, Reduce) or node.op.combiner != "add":
            return None
        exponent = self.operand(node.inputs[0], scalar.exp)
        return None if exponent is None else (exponent, node.op.axes)


Form = Callable[..., "Variable | None"]
_FORMS: dict[Op, list[Form]] = {}


def _form_of(op: Op) -> Callable[[Form], Form]:
    def register(form: Form) -> Form:
        _FORMS.setdefault(op, []).append(form)
        return form

    return register


def _before_selections(form: Form, see: Matcher, x: Variable) -> Variable | None:
    """An elementwise form, applied before any indexing, reshaping or widening that `x` ends with."""
    selections: list[Apply] = []
    while (node := see.node(x)) is not None and (
        node.op.picks_elements or (node.op == Cast("float64") and node.inputs[0].dtype == "float32")
    ):
        selections.append(node)
        x = node.inputs[0]
    result = form(see, x)
    for node in reversed(selections):
        result = result and node.with_inputs([result, *node.inputs[1:]]).outputs[0]
    return result


@_form_of(scalar.log)
def log_of_exponentials(see: Matcher, x: Variable) -> Variable | None:
    """The logarithm undoes an exponential that may have overflowed."""
    return _before_selections(_log_without_overflow, see, x)


def _log_without_overflow(see: Matcher, x: Variable) -> Variable | None:
    if (node := see.node(x)) is None:
        return None
    if node.op is scalar.true_div and (quotient := stable_form(node, see)) is not None:
        return _log_without_overflow(see, quotient)
    if isinstance(node.op, Softmax):
        return LogSoftmax(node.op.axes).apply(*node.inputs)
    if node.op is scalar.sigmoid:
        return -scalar.softplus(see.negated(node.inputs[0]))
    if node.op is scalar.exp:
        return node.inputs[0]
    if summed := see.summed_exponentials(x):
        return LogSumExp(summed[1]).apply(summed[0])
    exponents = [see.operand(term, scalar.exp) for term in see.operands(x, scalar.add)]
    if exponents and all(exponents):
        return scalar.logaddexp(*exponents)
    if t := see.one_minus(x):
        return _before_selections(_log_of_complement, see, t)
    return None


def _log_of_complement(see: Matcher, p: Variable) -> Variable | None:
    """log(1 - sigmoid(t)) -> -softplus(t): the sigmoid rounds to 1."""
    node = see.node(p)
    if node is not None and node.op is scalar.true_div:
        p = stable_form(node, see) or p
    t = see.operand(p, scalar.sigmoid)
    return t and -scalar.softplus(t)


@_form_of(scalar.log)
def log_near_one(see: Matcher, x: Variable) -> Variable | None:
    """log(1 + t) -> log1p(t): forming the sum rounds a small t away."""
    if t := see.one_minus(x):
        return scalar.log1p(-t)
    t = see.one_plus(x)
    return t and (log1p_of_exponential(see, t) or scalar.log1p(t))


def _softplus_of_exponent(see: Matcher, x: Variable) -> Variable | None:
    t = see.operand(x, scalar.exp)
    return t and scalar.softplus(t)


@_form_of(scalar.log1p)
def log1p_of_exponential(see: Matcher, x: Variable) -> Variable | None:
    """log1p(exp(t)) -> softplus(t), and log1p(-sigmoid(t)) -> -softplus(t)."""
    if stable := _before_selections(_softplus_of_exponent, see, x):
        return stable
    p = see.operand(x, scalar.neg)
    return p and _before_selections(_log_of_complement, see, p)


@_form_of(scalar.sub)
def difference_from_one(see: Matcher, x: Variable, y: Variable) -> Variable | None:
    """exp(t) - 1 -> expm1(t), and 1 - erf(t) -> erfc(t): the leading digits cancel."""
    if see.is_one(y) and (t := see.operand(x, scalar.exp)):
        return scalar.expm1(t)
    if see.is_one(x) and (t := see.operand(y, scalar.erf)):
        return scalar.erfc(t)
    return None


@_form_of(scalar.mul)
def norm_times_itself(see: Matcher, x: Variable, y: Variable) -> Variable | None:
    """norm(t) * norm(t) -> sum(t * t), which unlike the norm is smooth at 0."""
    return see.operand(x, norm_root) if x is y else None


@_form_of(scalar.pow_)
def norm_squared(see: Matcher, x: Variable, y: Variable) -> Variable | None:
    return norm_times_itself(see, x, x) if not y.ndim and scalar_value(y) == 2 else None


@_form_of(scalar.true_div)
def sigmoid_written_out(see: Matcher, x: Variable, y: Variable) -> Variable | None:
    """1 / (1 + exp(-t)) and exp(t) / (1 + exp(t)) -> sigmoid(t): either gives inf / inf in its gradient."""
    t = see.operand(see.one_plus(y), scalar.exp)
    if t is not None and see.is_one(x):
        return scalar.sigmoid(see.negated(t))
    return scalar.sigmoid(t) if t is not None and see.operand(x, scalar.exp) is t else None


@_form_of(scalar.true_div)
def softmax_written_out(see: Matcher, x: Variable, y: Variable) -> Variable | None:
    """exp(t) / exp(t).sum(axes, keepdims=True) -> softmax(t)."""
    kept = see.node(y)
    shuffle = kept.op if kept is not None and isinstance(kept.op, DimShuffle) else None
    total = kept.inputs[0] if kept is not None and shuffle else y
    summed = see.summed_exponentials(total)
    if summed is None or see.operand(x, scalar.exp) is not summed[0]:
        return None
    t, axes = summed
    restoring = insert_axes(total, axes).owner
    aligned = (
        restoring is not None and restoring.op == shuffle if shuffle else axes == tuple(range(len(axes)))
    )
    return Softmax(axes).apply(t) if aligned else None


def stable_form(node: Apply, see: Matcher) -> Variable | None:
    """A better way to compute the node's output, if the table has one."""
    for form in _FORMS.get(node.op, ()):
        with inheriting(node.origin):
            result = form(see, *node.inputs)
        if result is not None:
            return result
    return None


def stabilise(graph: Graph) -> Graph:
    see = Matcher(set(graph.inputs))

    def rewrite(node: Apply) -> list[Variable] | None:
        result = stable_form(node, see)
        return None if result is None else [result]

    # A form may apply on one rank only, if their constants differ.
    return graph.rewritten(rewrite, keep_order=communicates(graph.nodes))
