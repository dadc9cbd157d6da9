"""A graph as an indented outline, with a line for each use of a variable."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from graphc.inspection.loop_parts import input_roles, operand_roles, output_roles, root_roles
from graphc.inspection.subjects import Subject, as_subject, one_line, op_text, root_text
from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import toposort
from graphc.ops.loop import Loop, loops_among

# Beyond this depth the margin stops growing, so that a long chain takes space in proportion to its length.
_WIDEST_MARGIN = 40


def _letters(number: int) -> str:
    """A, B, ..., Z, AA, AB..."""
    return ("" if number < 26 else _letters(number // 26 - 1)) + chr(ord("A") + number % 26)


class _Outline:
    def __init__(self, depth: int, print_type: bool, ids: str, stop_on_name: bool) -> None:
        self._depth, self._print_type, self._ids, self._stop_on_name = depth, print_type, ids, stop_on_name
        self._numbers: dict[Variable | Apply, int] = {}
        self._opened: set[Apply] = set()
        # The first node of each op that has a graph inside it.
        self._with_bodies: dict[int, Apply] = {}
        self._loops: dict[Apply, Loop] = {}
        self._output_roles = cache(output_roles)

    def _id(self, item: Variable | Apply) -> str:
        number = self._numbers.setdefault(item, len(self._numbers))
        spelled = {"CHAR": _letters(number), "int": number, "id": id(item)}.get(self._ids)
        return "" if spelled is None else f" [id {spelled}]"

    def _line(self, x: Variable, node: Apply | None) -> str:
        kind = f" <{x.type}>" if self._print_type else ""
        if node is None:
            return f"{root_text(x)}{self._id(x)}{kind}"
        which = f".{x.index}" if len(node.outputs) > 1 else ""
        if loop := self._loops.get(node):
            which = f", {self._output_roles(loop)[x.index]}"
        return f"{one_line(op_text(node.op))}{which}{self._id(node)}{kind}{f' {x.name!r}' if x.name else ''}"

    def _tree(self, subject: Subject, loop: Loop | None = None) -> Iterator[str]:
        """With `loop`, the subject is its body."""
        self._loops |= loops_among(toposort(subject.variables, subject.inputs))
        ends = [key if target is None else root_text(target) for _, target, key in subject.outputs]
        roles, ends = ({}, ends) if loop is None else (input_roles(loop), root_roles(loop))
        for output, end in zip(subject.variables, ends, strict=True):
            pending = [(output, "", 0)]
            while pending:
                x, role, level = pending.pop()
                node = None if x in subject.inputs else x.owner
                margin = " |" * level if level <= _WIDEST_MARGIN else f"{' |' * _WIDEST_MARGIN}({level}) "
                note = ", as ".join(words for words in (roles.get(x), role) if words)
                tail = f" ({note})" * bool(note) + f" -> {end}" * bool(end and not level)
                yield margin + self._line(x, node) + tail
                is_cut = level + 1 == self._depth or (self._stop_on_name and x.name and level)
                if node is not None and node not in self._opened and not is_cut:
                    self._opened.add(node)
                    operands = operand_roles(self._loops.get(node), node)
                    pending += [(*operand, level + 1) for operand in reversed(operands)]
                    if node.op.nested_graph is not None:
                        self._with_bodies.setdefault(id(node.op), node)

    def lines(self, subject: Subject) -> Iterator[str]:
        yield from self._tree(subject)
        done = 0
        while more := list(self._with_bodies.values())[done:]:
            done += len(more)
            for node in more:
                loop = self._loops.get(node)
                direction = ", backwards" * (loop is not None and loop.backwards)
                yield f"\nInside {one_line(op_text(node.op))}{self._id(node)}{direction}:"
                yield from (f" >{line}" for line in self._tree(as_subject(node.op.nested_graph), loop))


def outline_lines(obj: Any, depth: int, print_type: bool, ids: str, stop_on_name: bool) -> Iterable[str]:
    subject = as_subject(obj)
    return _Outline(depth, print_type, ids, stop_on_name).lines(subject) if depth else ()
