"""`graphc.to_networkx`."""

from typing import Any

from graphc.inspection.subjects import as_subject, op_text, root_kind, root_text
from graphc.ir.graph import Variable
from graphc.ir.traversal import in_written_order, leaves


def to_networkx(obj: Any) -> Any:
    """The graph of a variable, a function or a list of them, as a `networkx.MultiDiGraph`.

    Its nodes are the `Variable`s and the `Apply`s themselves, and each edge's key is the variable's position
    among the op's inputs or outputs. Every node has a `label`, and a `kind`: "input", "shared", "constant",
    "result" or "op". A loop or an override is one op.
    """
    import networkx

    subject, network = as_subject(obj), networkx.MultiDiGraph()
    outputs = subject.variables
    returned = set(outputs)

    def add(x: Variable, kind: str) -> None:
        place = x.origin._asdict() if x.origin else {}
        network.add_node(x, kind=kind, label=root_text(x), type=str(x.type), is_output=x in returned, **place)

    for x in leaves(outputs, subject.inputs):
        add(x, root_kind(x))
    for node in in_written_order(outputs, subject.inputs):
        network.add_node(node, kind="op", label=op_text(node.op), **node.origin._asdict())
        for position, x in enumerate(node.inputs):
            network.add_edge(x, node, position)
        for y in node.outputs:
            if y not in subject.inputs:
                add(y, "result")
                network.add_edge(node, y, y.index)
    return network
