"""An expression as a formula on one line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from graphc.inspection.subjects import one_line, op_text, operands_of, root_text
from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import in_written_order
from graphc.ops.call import Identity
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import Length
from graphc.ops.slicing import Layout, Slice, join_key

OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "true_div": "/", "int_div": "//", "mod": "%", "pow": "**",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
# A longer part gets a name, at the first length if it is used twice. So the text grows only with the graph.
_LONGEST_REPEATED, _LONGEST = 60, 2000


def _subscript(item: slice | str) -> str:
    if not isinstance(item, slice):
        return item
    return f"{item.start or ''}:{item.stop or ''}{f':{item.step}' if item.step else ''}"


def subscripts(layout: Layout, parts: Sequence[str]) -> str:
    return ", ".join(map(_subscript, join_key(layout, parts)))


def _applied(node: Apply, operands: Sequence[str]) -> str:
    match op := node.op:
        case ScalarFunction(name="neg"):
            return f"(-{operands[0]})"
        case ScalarFunction(name=name) if name in OPERATORS:
            return f"({f' {OPERATORS[name]} '.join(operands)})"
        case Slice():
            return f"{operands[0]}[{subscripts(op.layout, operands[1:])}]"
        case Length():
            return f"{operands[0]}.shape[{op.axis}]"
    return f"{one_line(op_text(op))}({', '.join(operands)})"


def _operands(node: Apply) -> Sequence[Variable]:
    return node.inputs[:1] if type(node.op) is Identity else operands_of(node)


def formula(output: Variable) -> str:
    """The expression in terms of its inputs. Long parts are named t1, t2... and spelled out after it."""
    uses = Counter([output])
    nodes = in_written_order([output])
    for node in reversed(nodes):
        if any(y in uses for y in node.outputs):
            uses.update(_operands(node))
    texts: dict[Variable, str] = {}
    definitions: list[str] = []
    for node in nodes:
        if count := sum(uses[y] for y in node.outputs):
            operands = [texts.get(x) or root_text(x) for x in _operands(node)]
            text = operands[0] if type(node.op) is Identity else _applied(node, operands)
            if len(text) > (_LONGEST_REPEATED if count > 1 else _LONGEST) and node is not output.owner:
                definitions.append(f"t{len(definitions) + 1} = {text}")
                text = f"t{len(definitions)}"
            texts |= {y: text if len(node.outputs) == 1 else f"{text}[{y.index}]" for y in node.outputs}
    return (
        (texts.get(output) or root_text(output)) + (" where " if definitions else "") + "; ".join(definitions)
    )
