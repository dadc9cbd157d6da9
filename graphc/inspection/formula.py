"""An expression as a formula on one line."""

from collections import Counter
from collections.abc import Sequence

from graphc.inspection.subjects import is_alias, one_line, op_text, operands_of, root_text
from graphc.ir.graph import Variable
from graphc.ir.op import Op
from graphc.ir.traversal import in_written_order

# A longer subexpression is named, so the text is linear in the graph. The first limit is for one used twice.
_LONGEST_REPEATED, _LONGEST = 60, 2000


def _applied(op: Op, operands: Sequence[str]) -> str:
    if is_alias(op):
        return operands[0]
    if (text := op.as_formula(operands)) is None:
        return f"{one_line(op_text(op))}({', '.join(operands)})"
    return f"({text})" if op.is_elementwise else text


def formula(output: Variable) -> str:
    """The expression in terms of its inputs. Long parts are named t1, t2... and spelled out after it."""
    uses = Counter([output])
    nodes = in_written_order([output])
    for node in reversed(nodes):
        if any(y in uses for y in node.outputs):
            uses.update(operands_of(node))
    texts: dict[Variable, str] = {}
    definitions: list[str] = []
    for node in nodes:
        if count := sum(uses[y] for y in node.outputs):
            text = _applied(node.op, [texts.get(x) or root_text(x) for x in operands_of(node)])
            if len(text) > (_LONGEST_REPEATED if count > 1 else _LONGEST) and node is not output.owner:
                definitions.append(f"t{len(definitions) + 1} = {text}")
                text = f"t{len(definitions)}"
            texts |= {y: text if len(node.outputs) == 1 else f"{text}[{y.index}]" for y in node.outputs}
    return (
        (texts.get(output) or root_text(output)) + (" where " if definitions else "") + "; ".join(definitions)
    )
