"""The verifiers of graphs and programs catch what a faulty pass would leave."""

from dataclasses import replace

import pytest
from support import program_of

import graphc
import graphc.tensor as T
from graphc.ir.graph import Apply
from graphc.ir.traversal import Graph
from graphc.ops import scalar
from graphc.ops.reduce import Reduce
from graphc.passes.shapes.program import Bind
from graphc.passes.verify import verify_graph, verify_program

x, f = T.dvector("x"), T.fvector("f")


def loop_with_a_free_variable():
    node = graphc.scan(lambda row, total: total + row, x, 0.0)[0].owner
    outputs = node.op.body.outputs
    return node.with_op(node.op.with_outputs([outputs[0] + T.dscalar(), *outputs[1:]])).outputs[0]


@pytest.mark.parametrize(
    ("build", "rule"),
    [
        (lambda: scalar.add.apply(x, f), "operands of one dtype"),
        (lambda: Apply(Reduce("add", (1,)), [x], [T.dscalar()]).outputs[0], "distinct axes"),
        (lambda: Apply(scalar.exp, [x], [T.fvector()]).outputs[0], "outputs of the types"),
        (loop_with_a_free_variable, "no free variables"),
    ],
)
def test_a_malformed_graph(build, rule):
    with pytest.raises(AssertionError, match=rule):
        verify_graph(Graph([x, f], [build()]))


def test_a_malformed_program():
    program = program_of(lambda x: T.exp(x[: x.argmax()]) + 1, (5,))
    verify_program(program)
    with pytest.raises(AssertionError, match=r"computed first|bound first"):
        verify_program(replace(program, steps=program.steps[::-1]))
    with pytest.raises(AssertionError, match="bound first"):
        verify_program(replace(program, steps=[s for s in program.steps if not isinstance(s, Bind)]))
