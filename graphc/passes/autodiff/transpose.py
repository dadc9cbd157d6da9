"""Proves that a graph is linear in some of its inputs, and transposes it."""

from collections.abc import Collection, Sequence
from enum import Enum
from typing import TypeAlias

from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.limits import once_per_level
from graphc.ir.op import Derivative, undefined
from graphc.ir.origin import inheriting
from graphc.ir.traversal import rebuild
from graphc.ops.call import Respelled
from graphc.ops.loop import Loop
from graphc.passes.autodiff.reverse import backpropagate


class Degree(Enum):
    """How a value depends on the chosen inputs. Zeros are both constant and linear."""

    ZERO = "zero"
    CONSTANT = "constant"
    LINEAR = "linear"


# A node stands for all that it makes nonlinear.
Dependence: TypeAlias = Degree | Apply
_FIXED = (Degree.ZERO, Degree.CONSTANT)


def _either(a: Dependence, b: Dependence, node: Apply) -> Dependence:
    if isinstance(a, Apply) or a is b or b is Degree.ZERO:
        return a
    return b if isinstance(b, Apply) or a is Degree.ZERO else node


class _Analysis:
    def __init__(self, inputs: dict[Variable, Dependence]) -> None:
        self._inputs, self._found = inputs, dict(inputs)

    def __getitem__(self, x: Variable) -> Dependence:
        if x not in self._found:
            is_zero = isinstance(x, Constant) and not x.data.any()
            self._found[x] = Degree.ZERO if is_zero else Degree.CONSTANT
        return self._found[x]

    @once_per_level
    def opened(self, outputs: Sequence[Variable], known: Collection[Variable] = ()) -> list[Variable]:
        """`outputs`, with the calls that vary written out: their values count here, and not their rules."""
        return rebuild(outputs, {x: x for x in known or self._inputs}, self._visit)

    def _visit(self, node: Apply) -> Sequence[Variable]:
        op, operands = node.op, [self[x] for x in node.inputs]
        varies = any(operand not in _FIXED for operand in operands)
        if isinstance(op, Respelled):
            return node.inputs[1:]
        if varies and isinstance(op, Loop):
            return self._loop(op, node)
        if varies and (op.forwards_input or not op.linear_in(node)):
            with inheriting(node.origin):
                if (expansion := op.expand(node)) is not None:
                    return self.opened(expansion, node.inputs)
        self._found |= dict.fromkeys(node.outputs, _result(node, operands))
        return node.outputs

    def _loop(self, loop: Loop, node: Apply) -> Sequence[Variable]:
        inputs = {x: self[operand] for x, operand in zip(loop.body.inputs, node.inputs, strict=False)}
        while True:
            step = _Analysis(dict(inputs))
            opened = loop.with_outputs(step.opened(loop.body.outputs))
            carried = {c.current: _either(inputs[c.current], step[c.next], node) for c in opened.carries}
            if carried.items() <= inputs.items():
                break
            inputs |= carried
        control = [
            *(self[x] for x in node.inputs[-2:]),
            *([] if opened.stop is None else [step[opened.stop]]),
        ]
        results = [*carried.values(), Degree.CONSTANT, *(step[record.value] for record in opened.records)]
        # A truncated gradient is not the transpose.
        if loop.truncate is not None or any(degree not in _FIXED for degree in control):
            results = [node] * len(results)
        outputs = node.with_op(opened).outputs
        self._found |= dict(zip(outputs, results, strict=True))
        return outputs


def _result(node: Apply, operands: Sequence[Dependence]) -> Dependence:
    if node.op.reads_shapes_only:
        return Degree.CONSTANT
    if node.op.is_barrier:
        return operands[0]
    varying = {i for i, operand in enumerate(operands) if operand not in _FIXED}
    if culprit := next((operand for operand in operands if isinstance(operand, Apply)), None):
        return culprit
    for group in node.op.linear_in(node):
        if varying.issubset(group) and all(operands[i] is not Degree.CONSTANT for i in group):
            return Degree.LINEAR if varying else Degree.ZERO
    return node if varying else Degree.CONSTANT


def transposed(
    seeds: Sequence[tuple[Variable, Variable]], inputs: Sequence[Variable], problem: str
) -> list[Derivative]:
    """The transpose of a linear map from the roots `inputs`, applied to a seed for each of its outputs.

    The results read only the shapes of `inputs`. If the map cannot be shown to be linear, they are undefined,
    and `problem`, with a `{}` for the cause, says why.
    """
    analysis = _Analysis(dict.fromkeys(inputs, Degree.LINEAR))
    outputs = analysis.opened([y for y, _ in seeds])
    for found in (analysis[y] for y in outputs):
        if isinstance(found, Apply):
            return [undefined(problem.replace("{}", f"it applies {found.op}"), found.origin)] * len(inputs)
        if found is Degree.CONSTANT:
            return [undefined(problem.replace("{}", "a result does not depend on it"))] * len(inputs)
    return backpropagate([(y, seed) for y, (_, seed) in zip(outputs, seeds, strict=True)], inputs)
