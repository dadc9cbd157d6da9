"""`graphc.draw`: a picture of a graph, laid out by Graphviz's `dot` program."""

import os
import shutil
import subprocess
from typing import Any

from graphc.inspection.dot import Dot, to_dot
from graphc.ir.origin import misuse

_FORMATS = ("svg", "png", "pdf", "dot")
# Graphviz may take minutes over a larger graph, which is too long for a notebook to wait unasked.
_MOST_INLINE_NODES = 1000
_NO_GRAPHVIZ = (
    "Drawing needs Graphviz's `dot` program, which is not on the PATH. Install it with "
    "`apt install graphviz`, `brew install graphviz` or `conda install graphviz`. The drawing's `source`, "
    "or a .dot file, does without it."
)


class Drawing:
    """A picture of a graph. A notebook shows it, and `source` is its text in the DOT language."""

    def __init__(self, dot: Dot) -> None:
        self.source, self._node_count = dot

    def render(self, format: str = "svg") -> bytes:
        """The picture in a format that Graphviz has, such as "svg", "png" or "pdf"."""
        if format in ("dot", "gv"):
            return self.source.encode()
        if (program := shutil.which("dot")) is None:
            raise misuse(RuntimeError, f"{_NO_GRAPHVIZ}")
        done = subprocess.run(
            [program, f"-T{format}"], input=self.source.encode(), capture_output=True, check=False
        )
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").strip()
            raise misuse(RuntimeError, f"Graphviz could not draw the graph: {complaint}")
        return done.stdout

    def save(self, file: str | os.PathLike[str]) -> None:
        """Writes a file, in the format that its name ends with."""
        format = os.path.splitext(file)[1][1:].lower()
        if not format.isalnum():
            raise misuse(
                ValueError,
                f"The name {os.fspath(file)!r} must end with a format, such as .{', .'.join(_FORMATS)}.",
            )
        picture = self.render(format)
        with open(file, "wb") as stream:
            stream.write(picture)

    def _obstacle(self) -> str:
        if shutil.which("dot") is None:
            return _NO_GRAPHVIZ
        is_large = self._node_count > _MOST_INLINE_NODES
        return "It is too large to show unasked: draw a part of the graph, or `save` it." * is_large

    def _repr_svg_(self) -> str | None:
        return None if self._obstacle() else self.render("svg").decode()

    def __repr__(self) -> str:
        return f"<graphc drawing of {self._node_count} nodes> {self._obstacle()}".rstrip()


def draw(obj: Any, file: str | os.PathLike[str] | None = None) -> Drawing:
    """A picture of a variable, a function or a list of them, with each loop and override as a box.

    A notebook shows it. With `file`, it is saved too, as .svg, .png, .pdf or .dot.
    """
    drawing = Drawing(to_dot(obj))
    if file is not None:
        drawing.save(file)
    return drawing
