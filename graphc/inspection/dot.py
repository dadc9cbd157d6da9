"""A graph in Graphviz's DOT language. A loop, or an op made of a graph, is a box around that graph."""

from collections.abc import Collection, Generator, Sequence
from typing import Any, NamedTuple

from graphc.inspection.captions import BLANK, caption, heading, is_hidden, root_caption, shown_inputs
from graphc.inspection.subjects import Subject, as_subject, one_line, root_kind, root_text
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.traversal import Graph, in_written_order
from graphc.ops import scalar
from graphc.ops.loop import Loop, loops_among

# The fill and the border of each kind of thing.
_COLOURS = {
    "input": ("#dcf2e1", "#4c9a64"), "shared": ("#dbe9fb", "#4f83c4"), "constant": ("#f6f7f8", "#b9c0c8"),
    "output": ("#e4e7eb", "#3e4c59"), "op": ("#ffffff", "#7b8794"), "gradient": ("#fdeae6", "#d9806e"),
    "python": ("#fff6d5", "#c9a227"), "loop": ("#f6f3fd", "#7c5fc0"), "override": ("#fff4e6", "#c9771a"),
    "call": ("#f5f7f9", "#616e7c"), "step": ("#e6dcf8", "#8d72c9"),
}  # fmt: skip
_DEFAULTS = (
    'graph [fontname="Helvetica", fontsize=11, bgcolor=white, pad=0.2, nodesep=0.3, ranksep=0.25]',
    'node [fontname="Helvetica", fontsize=11, fontcolor="#1f2933", shape=box, style="rounded,filled", '
    'height=0.3, width=0.5, margin="0.12,0.05"]',
    'edge [fontname="Helvetica", fontsize=8, fontcolor="#7b8794", color="#8794a1", arrowsize=0.6]',
)
_COMMUTATIVE = (scalar.add, scalar.mul, scalar.and_, scalar.or_, scalar.eq, scalar.neq)
# Graphviz reads backslashes and HTML entities even inside quotes, and the backslashes of a tooltip twice.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_TOOLTIP_ESCAPES = _ESCAPES | {ord("\\"): "\\" * 4}
_LONGEST_TOOLTIP = 300

# The DOT node that stands for a variable; or a number, which is written where it is used.
_Source = str | Variable
_Sources = dict[Variable, _Source]
# A trampolined traversal: it yields each nested one to be run first, so deep nesting needs no recursion.
_Walk = Generator["_Walk", None, None]


class Dot(NamedTuple):
    source: str
    node_count: int


def _quoted(lines: Sequence[str], longest: int, escapes: dict[int, str]) -> str:
    cut = [line if len(line) <= longest else line[: max(longest - 3, 0)] + "..." for line in lines]
    return '"' + "\\n".join(one_line(line).translate(escapes) for line in cut if line) + '"'


def _is_number(x: _Source) -> bool:
    return isinstance(x, Constant) and not x.ndim and not x.name


def _loop_results(node: Apply, loop: Loop, needed: Collection[Variable]) -> dict[Variable, Variable | None]:
    """The body's variable behind each needed output of a loop. For the number of steps, that is the stop."""
    inner = [*(carry.next for carry in loop.carries), loop.stop, *(record.value for record in loop.records)]
    stops = [] if loop.stop is None else [loop.steps(node)]
    return {y: x for y, x in zip(node.outputs, inner, strict=True) if y in needed or y in stops}


def _used_by_steps(node: Apply, loop: Loop, needed: Collection[Variable]) -> set[Variable]:
    """The variables of a body that the needed outputs come from. A derivative has many that nobody wants."""
    pending = [x for x in _loop_results(node, loop, needed).values() if x is not None]
    later, used = {carry.current: [carry.next] for carry in loop.carries}, set()
    while pending:
        if (x := pending.pop()) not in used:
            used.add(x)
            pending += later.get(x, ()) if x.owner is None else shown_inputs(x.owner)
    return used


class _Drawing:
    def __init__(self, with_bodies: bool, longest: int) -> None:
        self._with_bodies, self._longest, self.count = with_bodies, longest, 0
        # Arrows come last: one that is written inside a box would pull both of its ends in.
        self.statements: list[str] = []
        self.arrows: list[str] = []
        # An op's graph is drawn only where it is first used, or nested calls would grow without bound.
        self._opened: set[int] = set()

    def _paint(self, role: str, lines: Sequence[str], tooltip: Sequence[str]) -> list[str]:
        fill, border = _COLOURS[role]
        label = _quoted(lines, self._longest, _ESCAPES)
        more = _quoted(tooltip, _LONGEST_TOOLTIP, _TOOLTIP_ESCAPES)
        return [f"label={label}", f"tooltip={more}", f'fillcolor="{fill}"', f'color="{border}"']

    def _node(self, role: str, lines: Sequence[str], x: Variable, *more: str) -> str:
        self.count += 1
        tooltip = [str(x.type), str(x.origin or "").strip()]
        self.statements.append(f"n{self.count} [{', '.join([*self._paint(role, lines, tooltip), *more])}]")
        return f"n{self.count}"

    def _id(self, x: Variable, sources: _Sources) -> str:
        """A root gets its node at its first use, and a number gets one at each."""
        found = sources.get(x, x)
        if isinstance(found, str):
            return found
        own = self._node(root_kind(found), root_caption(found), x, "style=filled")
        if not _is_number(found):
            sources[x] = own
        return own

    def _source(self, x: Variable, sources: _Sources) -> _Source:
        found = sources.get(x, x)
        return found if _is_number(found) else self._id(x, sources)

    def _arrow(self, start: _Source, end: str, *attributes: str) -> str:
        if isinstance(start, str):
            self.arrows.append(f"{start} -> {end}" + (f" [{', '.join(attributes)}]" if attributes else ""))
        return end

    def _plain(self, node: Apply, found: Sequence[_Source]) -> str:
        role, _ = heading(node.op)
        lines = caption(node, [BLANK if isinstance(x, str) else root_text(x) for x in found])
        own = self._node(
            "gradient" if role == "op" and node.origin.in_gradient else role, lines, node.outputs[0]
        )
        is_ordered = sum(isinstance(x, str) for x in found) > 1 and node.op not in _COMMUTATIVE
        for position, start in enumerate(found):
            self._arrow(start, own, *[f'label=" {position}"'] * is_ordered)
        return own

    def _open_box(self, node: Apply) -> None:
        self._opened.add(id(node.op))
        role, title = heading(node.op)
        self.statements += [
            f"subgraph cluster_{len(self._opened)} {{",
            *self._paint(role, [", ".join(filter(None, title))], [str(node.origin).strip()]),
            *('style="rounded,filled"', "labeljust=l", "margin=12", f'fontcolor="{_COLOURS[role][1]}"'),
        ]

    def _call(self, node: Apply, body: Graph, inner: _Sources, sources: _Sources) -> _Walk:
        before = self.count
        yield self._walk(body.outputs, inner, set(body.inputs))
        for y, result in zip(node.outputs, body.outputs, strict=True):
            own = self._id(result, inner)
            if y.name or self.count == before:  # Graphviz would drop an empty box
                own = self._arrow(own, self._node("op", [y.name or "unchanged"], y))
            sources[y] = own

    def _steps(
        self, node: Apply, loop: Loop, inner: _Sources, needed: Collection[Variable], sources: _Sources
    ) -> _Walk:
        if not loop.items:
            count = sources.get(node.inputs[-1], node.inputs[-1])
            words = "n_steps" if isinstance(count, str) else f"{count} steps"
            self._arrow(count, self._node("step", [words], node.inputs[-1]))
        carries = [carry for carry in loop.carries if carry.current in inner]
        for x, words in [*((c.current, "carried") for c in carries), *((x, "each row") for x in loop.items)]:
            if (start := inner.get(x)) is not None:
                lines = [x.name or "", words if isinstance(start, str) else f"{words}, from {start}"]
                inner[x] = self._arrow(start, self._node("step", lines, x))
        results = _loop_results(node, loop, needed)
        roots = [*(c.next for c in carries), *(x for x in results.values() if x is not None)]
        yield self._walk(roots, inner, set(loop.body.inputs))
        for carry in carries:
            ends = self._id(carry.current, inner), self._id(carry.next, inner)
            self._arrow(*ends, "dir=back", "style=dashed", f'color="{_COLOURS["step"][1]}"')
        for y, result in results.items():
            counts = "number of steps" if result is None else "until"
            words = (
                "last" if y.index < len(loop.carries) else counts if y is loop.steps(node) else "all steps"
            )
            sources[y] = own = self._node("step", [y.name or "", words], y)
            if result is not None:
                self._arrow(self._id(result, inner), own)

    def _walk(self, outputs: Sequence[Variable], sources: _Sources, inputs: Collection[Variable]) -> _Walk:
        needed, wanted = set(outputs), dict[Apply, dict[int, Variable]]()
        loops = loops_among(nodes := in_written_order(outputs, inputs))
        for node in reversed(nodes):
            if any(y in needed and y not in inputs for y in node.outputs):
                wanted[node] = dict(enumerate(shown_inputs(node)))
                if loop := loops.get(node):
                    used = _used_by_steps(node, loop, needed)
                    idle = {i for i, x in enumerate(loop.body.inputs) if x not in used}
                    wanted[node] = {i: x for i, x in wanted[node].items() if i not in idle}
                needed.update(wanted[node].values())
        for node, operands in reversed(wanted.items()):
            found, body = {i: self._source(x, sources) for i, x in operands.items()}, node.op.nested_graph
            if body is None or not self._with_bodies or id(node.op) in self._opened:
                own = found[0] if is_hidden(node) else self._plain(node, list(found.values()))
                sources.update({y: own for y in node.outputs if y not in inputs})
                continue
            inner = {x: found[i] for i, x in enumerate(body.inputs) if i in found}
            self._open_box(node)
            if node in loops:
                yield self._steps(node, loops[node], inner, needed, sources)
            else:
                yield self._call(node, body, inner, sources)
            self.statements.append("}")

    def whole(self, subject: Subject) -> _Walk:
        sources: _Sources = {}
        yield self._walk(subject.variables, sources, subject.inputs)
        for position, (y, target, key) in enumerate(subject.outputs):
            role, lines = "output", [f"output {key or position}", str(y.type)]
            if target is not None:
                role, lines = "shared", [f"new {root_caption(target)[0]}"]
            self._arrow(self._id(y, sources), self._node(role, lines, y, 'style="filled,bold"'))


def to_dot(obj: Any, with_bodies: bool = True, longest_label: int = 70) -> Dot:
    """The graph of whatever `debugprint` takes."""
    drawing = _Drawing(with_bodies, longest_label)
    walks = [drawing.whole(as_subject(obj, as_written=True))]
    while walks:
        if (inner := next(walks[-1], None)) is None:
            walks.pop()
        else:
            walks.append(inner)
    lines = [f"  {line}\n" for line in (*_DEFAULTS, *drawing.statements, *drawing.arrows)]
    return Dot("".join(["digraph {\n", *lines, "}\n"]), drawing.count)
