"""What a picture says about each node, and which nodes and arrows it leaves out."""

from __future__ import annotations

import re
from collections.abc import Sequence

from graphc.custom.subgraph import Subgraph
from graphc.inspection.formula import OPERATORS, subscripts
from graphc.inspection.subjects import op_text, operands_of, root_text
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op
from graphc.ops.call import Call, Identity
from graphc.ops.concatenate import Concatenate
from graphc.ops.control import IfElse
from graphc.ops.external import External
from graphc.ops.loop import Loop
from graphc.ops.primitive import Primitive, operand_of
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import Broadcast, CheckLengths, DimShuffle, Length, SumTo
from graphc.ops.slicing import Slice, UpdateSlice
from graphc.runtime.shared import SharedVariable

# It stands for an operand that arrives by an arrow.
BLANK = "_"


def only_fits(node: Apply) -> bool:
    """Whether it merely checks or keeps a shape, or holds a gradient's cost in the graph."""
    fits = isinstance(node.op, Broadcast | SumTo) and node.origin.in_gradient
    is_same = isinstance(node.op, CheckLengths) or (fits and node.inputs[0].ndim == node.outputs[0].ndim)
    return (type(node.op) is Identity or is_same) and not node.outputs[0].name


def _measured(node: Apply) -> Variable | None:
    """x, if the node is `x.shape`."""
    if not isinstance(node.op, Concatenate):
        return None
    lengths = [operand_of(part, DimShuffle) for part in node.inputs]
    x, *others = [None if n is None else operand_of(n, Length(axis)) for axis, n in enumerate(lengths)]
    return x if x is not None and x.ndim == len(lengths) and all(y is x for y in others) else None


def shown_inputs(node: Apply) -> Sequence[Variable]:
    """Another tensor's length is shown as that tensor; or not at all, in a gradient, which has many."""
    op = node.op
    if type(op) is Identity or only_fits(node):
        return node.inputs[:1]
    if (x := _measured(node)) is not None:
        return [x]
    if isinstance(op, Loop):
        return [*node.inputs[:-2], *(() if op.items else node.inputs[-1:])]
    if op.first_size_input is None or isinstance(op, Slice | UpdateSlice | IfElse):
        return operands_of(node)
    lengths = node.inputs[op.first_size_input :]
    models = [] if node.origin.in_gradient else [operand_of(n, Length) for n in lengths]
    others = [n for n in lengths if operand_of(n, Length) is None]
    return [*node.inputs[: op.first_size_input], *dict.fromkeys(x for x in models if x is not None), *others]


def role_of(op: Op) -> str:
    if isinstance(op, Subgraph):
        return "call" if op.is_plain else "override"
    is_users = isinstance(op, External) or (
        isinstance(op, Call) and (hasattr(op, "perform") or hasattr(op, "user"))
    )
    return "python" if is_users else "loop" if isinstance(op, Loop) else "op"


def title_of(op: Op) -> list[str]:
    if isinstance(op, Subgraph):
        own = ["gradient"] * op.has_reverse_rule + ["tangent"] * op.has_forward_rule
        return [str(op), f"with its own {' and '.join(own)}" if own else ""]
    if isinstance(op, Primitive) and str(op) == type(op).__name__:
        return [re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(op)).lower()]
    return [str(op), "backwards" * (isinstance(op, Loop) and op.backwards)]


def _shuffle(order: Sequence[int | str], rank: int) -> str:
    kept = [axis for axis in order if axis != "x"]
    if list(order) == [*range(rank)][::-1]:
        return "transpose"
    if kept == [*range(rank)]:
        return f"[{', '.join('None' if axis == 'x' else ':' for axis in order)}]"
    return "squeeze" if kept == sorted(kept) == list(order) else f"dimshuffle({', '.join(map(repr, order))})"


def caption(node: Apply, operands: list[str]) -> list[str]:
    """`operands` has a number or BLANK for each of the `shown_inputs`."""
    op, names = node.op, [y.name for y in node.outputs if y.name]
    text, *more = title_of(op)
    has_numbers = any(operand != BLANK for operand in operands)
    settings = op_text(op).removeprefix(str(op))[1:-1]
    if type(op) is Identity:
        return names
    if _measured(node) is not None:
        text = "shape"
    elif isinstance(op, Length):
        text = f"shape[{op.axis}]"
    elif isinstance(op, Slice):
        text = f"[{subscripts(op.layout, operands[1:])}]"
    elif isinstance(op, UpdateSlice):
        text = f"[{subscripts(op.layout, operands[2:]) or '...'}] {'+' * op.adds}= {operands[1]}"
    elif isinstance(op, DimShuffle):
        text = operands[0] * has_numbers + _shuffle(op.order, node.inputs[0].ndim)
    elif isinstance(op, ScalarFunction) and op.name in OPERATORS and has_numbers:
        text = f" {OPERATORS[op.name]} ".join(operands)
    elif arguments := [
        *operands * has_numbers,
        *filter(None, [re.sub(r"axes=\((\d+),\)", r"axis=\1", settings)]),
    ]:
        text += f"({', '.join(arguments)})"
    return [text, *more, *(f"= {name}" for name in names)]


def root_caption(x: Variable) -> list[str]:
    if isinstance(x, SharedVariable):
        return [x.name or "shared", f"{x.dtype}{list(x.storage.cell[0].shape) or ''}"]
    return [root_text(x), str(x.type) if x.name else ""]
