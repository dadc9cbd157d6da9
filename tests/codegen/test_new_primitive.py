"""One lowering rule gives a new primitive its code on every back end."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage

import graphc
import graphc.tensor as T
from graphc.codegen.cpu.pipeline import has_native_form
from graphc.codegen.kernel.ir import Expr, Number
from graphc.codegen.lowering.primitives import lowered
from graphc.ir import sizes
from graphc.ir.types import Shaped
from graphc.ops.primitive import Primitive, shape_of
from graphc.ops.routine import Routine
from graphc.ops.sorting import Sort


@dataclass(frozen=True)
class MovingMedian(Primitive):
    """The median of each full window of a vector."""

    width: int

    def check_operands(self, x):
        assert x.ndim == 1

    def infer(self, facts, x):
        return Shaped(x.dtype, (sizes.maximum(facts.shape(x)[0] - self.width + 1, 0),))


@lowered.register(MovingMedian)
def moving_median(op, stages, y, x):
    def element(window, tap):
        return stages.read(x, (window + tap,))

    def is_below(at, other):
        return Expr("lt", "bool", [element(at[0], other[0]), element(*at)])

    # The median is the largest element that has at most half of its window below it.
    ranks = stages.reduce("add", "int32", (*shape_of(y), op.width), (op.width,), is_below)

    def candidate(window, tap):
        is_low = Expr("le", "bool", [ranks(window + tap), Number(op.width // 2, "int32")])
        return Expr("switch", x.dtype, [is_low, element(*window, *tap), Number(-np.inf, x.dtype)])

    return stages.reduce("maximum", x.dtype, shape_of(y), (op.width,), candidate)


def check_medians(width):
    x = T.dvector()
    f = graphc.function([x], 2 * MovingMedian(width).apply(x + 1))
    for length in (700, 33, 2):
        values = np.random.default_rng(length).integers(0, 20, length).astype(float)
        expected = 2 * ndimage.median_filter(values + 1, width)[width // 2 : length - width // 2]
        np.testing.assert_array_equal(f(values), expected)


@pytest.mark.parametrize("width", [3, 21])
def test_it_runs_on_the_cpu(width):
    check_medians(width)


@pytest.mark.parametrize("width", [3, 21])
def test_it_runs_on_a_gpu(gpu, width):
    check_medians(width)


def test_an_op_without_a_rule_has_no_native_form():
    assert has_native_form(MovingMedian) and has_native_form(Sort)
    assert not has_native_form(type("Bare", (Primitive,), {}))
    assert not has_native_form(type("BareRoutine", (Routine,), {}))
