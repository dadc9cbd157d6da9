"""`pad` against NumPy's."""

import numpy as np
import pytest
from support import check_derivatives, sample
from tensor.checks import agree, fails_at_call, normal, refused

import graphc
import graphc.tensor as T

MODES = [
    "constant",
    "edge",
    "wrap",
    "reflect",
    "symmetric",
    "linear_ramp",
    "maximum",
    "minimum",
    "mean",
    "median",
]


@pytest.mark.parametrize("dtype", ["float64", "int16"])
def test_modes_with_margins_wider_than_the_tensor(mode, dtype):
    cases = [lambda xp, x: [xp.pad(x, ((2, 0), (8, 5)), name) for name in MODES]]
    others = [[sample((1, 2), dtype)]] * (dtype == "float64")
    agree(cases, sample((4, 3), dtype), also=others)


def test_widths_and_options(mode):
    cases = [
        lambda xp, x, n: xp.pad(x, n),
        lambda xp, x, n: xp.pad(x > 0, (1, n), constant_values=True),
        lambda xp, x, n: xp.pad(x, [[1], [2]], constant_values=((1, 2), (3, x[0, 0]))),
        lambda xp, x, n: xp.pad(x, x.shape, "reflect", reflect_type="even"),
        lambda xp, x, n: xp.pad(x, np.array([[0, 1], [2, 0]]), "linear_ramp", end_values=(5, -4)),
        lambda xp, x, n: xp.pad(x, (n, 1), "mean", stat_length=(2, 9)),
        lambda xp, x, n: xp.pad(x[:0], 1, constant_values=0.1),
        lambda xp, x, n: xp.pad(x[:0], ((0, 0), (1, 1)), "edge"),
    ]
    agree(cases, normal(3, 4), np.int64(2), also=[(normal(2, 2), np.int64(0))])


def test_derivatives():
    def build(x, c):
        filled = [T.pad(x, 1, constant_values=c), T.pad(x, 2, "linear_ramp", end_values=c)]
        return [*filled, T.pad(x, (1, 4), "reflect"), T.pad(x, 1, "mean")]

    check_derivatives(build, normal(3), np.array(0.5))


def test_batching():
    rows = graphc.vectorize(lambda row: [T.pad(row, 2, name) for name in MODES[:4]])
    agree([(rows, lambda x: [np.pad(x, [[0], [2]], name) for name in MODES[:4]])], normal(2, 3))


def test_bad_input(mode):
    x, n = T.dvector("x"), T.lscalar("n")
    refused(ValueError, "mode of `pad` must be 'constant', ", lambda: T.pad(x, 1, "mirror"))
    refused(ValueError, "no option 'end_values'", lambda: T.pad(x, 1, end_values=1))
    refused(ValueError, "must be 'even', not 'odd'", lambda: T.pad(x, 1, "reflect", reflect_type="odd"))
    refused(ValueError, "no entry below 0", lambda: T.pad(x, -1))
    refused(ValueError, "a pair for each axis", lambda: T.pad(x, [(1, 1), (1, 1)]))
    refused(ValueError, "a pair for each axis", lambda: T.pad(x, []))
    refused(TypeError, "integer scalar", lambda: T.pad(x, 1.5))
    fails_at_call(ValueError, T.pad(x, n), {x: [1, 2], n: -1}, "negative width")
    fails_at_call(ValueError, T.pad(x, 1, "wrap"), {x: []}, "Axis 0 of 'x' is empty")
