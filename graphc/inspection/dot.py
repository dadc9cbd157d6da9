"""A graph in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphc.inspection.subjects import Subject, as_subject, body_of, one_line, op_text, root_text
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.traversal import in_written_order, leaves
from graphc.runtime.shared import SharedVariable


def _quoted(*lines: str, longest: int) -> str:
    """Graphviz reads backslashes and HTML entities even inside quotes."""
    cut = [line if len(line) <= longest else line[: max(longest - 3, 0)] + "..." for line in lines]
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(one_line(line).translate(escapes) for line in cut if line) + '"'


def _colour(x: Variable) -> str:
    return (
        "lightblue" if isinstance(x, SharedVariable) else "white" if isinstance(x, Constant) else "palegreen"
    )


class _Drawing:
    def __init__(self, longest: int) -> None:
        self._longest, self._count = longest, 0
        # The box of each op that has a graph inside it. It is drawn once, however often the op is used.
        self._boxes: dict[int, Apply] = {}

    def _text(self, *lines: str) -> str:
        return _quoted(*lines, longest=self._longest)

    def _new_id(self) -> str:
        self._count += 1
        return f"n{self._count}"

    def _statements(self, subject: Subject) -> Iterator[str]:
        outputs = [y for y, _ in subject.outputs]
        ids = {x: self._new_id() for x in leaves(outputs, subject.inputs)}
        for x, own in ids.items():
            label = self._text(root_text(x), str(x.type) if x.name else "")
            yield f"{own} [label={label}, shape=box, style=filled, fillcolor={_colour(x)}]"
        for node in in_written_order(outputs, subject.inputs):
            own = self._new_id()
            yield f"{own} [label={self._text(op_text(node.op), *(y.name or '' for y in node.outputs))}]"
            for position, x in enumerate(node.inputs):
                label = f"{position}: {x.type}" if len(node.inputs) > 1 else str(x.type)
                yield f"{ids[x]} -> {own} [label={self._text(label)}]"
            ids |= {y: own for y in node.outputs if y not in ids}
            if body_of(node.op) is not None:
                self._boxes.setdefault(id(node.op), node)
        for position, (y, target) in enumerate(subject.outputs):
            own = self._new_id()
            label = self._text(f"output {position}" if target is None else f"new {root_text(target)}")
            yield f"{own} [label={label}, shape=box, style=filled, fillcolor=lightgrey]"
            yield f"{ids[y]} -> {own} [label={self._text(str(y.type))}]"

    def lines(self, subject: Subject, with_bodies: bool) -> Iterator[str]:
        yield "digraph {"
        yield from (f"  {statement};" for statement in self._statements(subject))
        done = 0
        while with_bodies and (more := list(self._boxes.values())[done:]):
            done += len(more)
            for node in more:
                yield f"  subgraph cluster_{self._new_id()} {{"
                yield f"    label={self._text(op_text(node.op))};"
                yield from (f"    {line};" for line in self._statements(as_subject(body_of(node.op))))
                yield "  }"
        yield "}"


def to_dot(obj: Any, with_bodies: bool = True, longest_label: int = 70) -> str:
    """The graph of whatever `debugprint` takes. The bodies of loops and of `OpFromGraph`s become boxes."""
    return "".join(f"{line}\n" for line in _Drawing(longest_label).lines(as_subject(obj), with_bodies))
