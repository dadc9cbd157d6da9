"""Strided vectors touch no memory beyond their active lanes, whatever LLVM makes of their masks."""

import numpy as np
import pytest
from codegen.fences import fenced
from support import assert_all_match, function_of, run, sample

import graphc.tensor as T

STEPS = (2, 3, 4, -1, -2, -3)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_neighbouring_strided_loads_stay_inside_their_array(dtype):
    """The lengths leave every tail, and are constant in one function and vary in the other."""
    steps, lengths = zip(*((step, length) for step in STEPS for length in range(16, 24)), strict=True)

    def build(*arrays):
        pairs = zip(arrays, steps, strict=True)
        return [x[:-1][::step] * x[1:][::step] + x[1:][::step] for x, step in pairs]

    def check(f, more):
        for at_end in (False, True):
            sizes = [(length + more - 1) * abs(step) + 2 for step, length in zip(steps, lengths, strict=True)]
            arrays = [fenced(sample(size, dtype), at_end) for size in sizes]
            for got, expected in zip(f(*arrays), build(*arrays), strict=True):
                np.testing.assert_array_equal(got, expected)

    f = function_of(build, *[np.zeros(0, dtype)] * len(steps))
    check(f, 0)
    check(f, 8)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int8"])
def test_short_rows_that_llvm_finds_to_be_constant(dtype):
    def build(*empties):
        totals = [x.sum(1, dtype=dtype) for x in empties]
        return [*totals, *(y * T.arange(y.shape[1], dtype=dtype) for y in totals)]

    results = run(build, *(np.ones((5000, 0, width), dtype) for width in (2, 3, 4)))
    assert_all_match(results, [np.zeros((5000, width), dtype) for width in (2, 3, 4)] * 2)
