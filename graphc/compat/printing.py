"""Theano's spellings of the tools in `graphc.inspection`."""

import os
from typing import Any

from graphc.compat.flags import config
from graphc.compat.graphs import FunctionGraph
from graphc.inspection import debugprint as core
from graphc.inspection.formula import formula
from graphc.inspection.printing import Print
from graphc.ir.traversal import Graph
from graphc.tensor.conversion import as_tensor_variable

__all__ = ["Print", "debugprint", "min_informative_str", "pp", "pprint", "pydotprint"]


def _shown(obj: Any) -> Any:
    if isinstance(obj, list | tuple):
        return [_shown(item) for item in obj]
    return Graph(obj.inputs, obj.outputs) if isinstance(obj, FunctionGraph) else obj


def debugprint(
    obj: Any,
    depth: int = -1,
    print_type: bool = False,
    file: Any = None,
    ids: str = "CHAR",
    stop_on_name: bool = False,
    done: Any = None,
    print_storage: bool = False,
    print_clients: bool = False,
    used_ids: Any = None,
) -> Any:
    """Prints a graph as an outline. The arguments after `stop_on_name` have no effect."""
    return core.debugprint(_shown(obj), depth, print_type, file, ids, stop_on_name, kernels=False)


def pprint(variable: Any) -> str:
    """An expression as a formula."""
    return formula(as_tensor_variable(variable))


pp = pprint


def min_informative_str(obj: Any) -> str:
    return str(debugprint(obj, file="str", stop_on_name=True)).rstrip()


def pydotprint(
    fct: Any,
    outfile: str | os.PathLike[str] | None = None,
    compact: bool = True,
    format: str = "png",
    with_ids: bool = False,
    high_contrast: bool = True,
    cond_highlight: Any = None,
    colorCodes: Any = None,
    max_label_size: int = 70,
    scan_graphs: bool = False,
    var_with_name_simple: bool = False,
    print_output_file: bool = True,
    return_image: bool = False,
) -> bytes | None:
    """Draws a graph with Graphviz, into a file or with `return_image` as bytes. It has one style."""
    from graphc.inspection.dot import to_dot
    from graphc.inspection.drawing import Drawing

    image = Drawing(to_dot(_shown(fct), scan_graphs, max_label_size)).render(
        "dot" if format == "raw" else format
    )
    if return_image:
        return image
    if outfile is None:
        os.makedirs(config.compiledir, exist_ok=True)
        outfile = os.path.join(config.compiledir, "theano.pydotprint.cpu")
    path = f"{os.fspath(outfile).removesuffix(f'.{format}')}.{format}"
    with open(path, "wb") as file:
        file.write(image)
    if print_output_file:
        print("The output file is available at", path)
    return None
