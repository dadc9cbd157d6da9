"""The tools need to know nothing about a primitive, and the verifier checks calls like other ops."""

from dataclasses import dataclass

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.inspection.formula import formula
from graphc.ir.graph import Apply
from graphc.ir.traversal import Graph
from graphc.ir.types import Shaped
from graphc.ops.primitive import Primitive
from graphc.passes.verify import verify_graph

x = T.dvector("x")


@dataclass(frozen=True)
class RollOnce(Primitive):
    picks_elements = True

    def check_operands(self, x):
        pass

    def infer(self, facts, x):
        return Shaped(x.dtype, facts.shape(x))

    def evaluate(self, x):
        return np.roll(x, 1)


def test_a_new_primitive_is_printed_and_drawn():
    y = RollOnce()(x + 1)
    assert formula(y) == "RollOnce((x + 1.0))"
    assert graphc.debugprint(y, file="str").startswith("RollOnce [id A]\n |add")
    assert 'label="roll_once"' in graphc.draw(y).source


def test_the_nan_guard_follows_its_elements():
    f = graphc.function([x], RollOnce()(T.log(x))[0], mode="nan_guard")
    assert f([-1, 1]) == 0
    with pytest.raises(FloatingPointError, match=r"log made a NaN at \[1\]"):
        f([1, -1])


def test_the_verifier_checks_the_operands_of_a_call():
    op, m = graphc.OpFromGraph([x], [x * 2]), T.dmatrix()
    verify_graph(Graph([x], [op(x)]))
    with pytest.raises(AssertionError, match="operands of the types"):
        verify_graph(Graph([m], Apply(op, [m], [x.type()]).outputs))
