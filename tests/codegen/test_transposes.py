"""Transposed reads, and short rows of a run-time length, against NumPy and beside pages that fault."""

from itertools import permutations

import numpy as np
import pytest
from codegen.fences import fenced
from codegen.test_other_processors import AARCH64, AVX512
from scipy.special import logsumexp, softmax
from support import assert_all_match, compiled_program, function_of, generate_for, sample, variable_for

import graphc
import graphc.tensor as T
from graphc.codegen.cpu.pipeline import generate
from graphc.codegen.llvm.jit import compile_assembly
from graphc.codegen.llvm.target import Target, host
from graphc.ir.traversal import Graph
from graphc.runtime.variants.patterns import symbolic_shapes


@pytest.fixture(params=["host", "narrow", "wide"])
def any_width(request, monkeypatch):
    """Vectors of 16 and of 64 bytes too. LLVM splits those that the host lacks."""
    if request.param == "narrow":
        generate_for("x86-64", monkeypatch)
    elif request.param == "wide":
        monkeypatch.setattr(Target, "vector_bytes", 64)


def check(build, expect, calls, dtype, **tolerance):
    """The first call has its lengths compiled in, and the others take theirs at run time."""
    f = function_of(build, *(sample(shape, dtype) for shape in calls[0]))
    for shapes in calls:
        arrays = [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]
        for at_end in (False, True):
            results = f(*(fenced(array, at_end) for array in arrays))
            assert_all_match(results, expect(*arrays), shapes, **tolerance)


def module_for(build, pattern, hints, target, dtype="float32"):
    x = variable_for(sample((2,) * len(pattern), dtype))
    symbols, shapes = symbolic_shapes([pattern], hints)
    return generate(compiled_program(Graph([x], build(x)), shapes), symbols, target).source


def matrices(*shapes):
    return [[shape, shape[::-1]] for shape in shapes]


@pytest.mark.usefixtures("any_width")
@pytest.mark.parametrize(
    ("first", "dtype"),
    [
        ((67, 131), "float32"),
        ((641, 515), "float32"),
        ((301, 299), "float64"),
        ((384, 448), "float64"),
        ((128, 192), "float16"),
        ((641, 515), "bool"),
    ],
)
def test_transposed_copies_and_sums_of_two(first, dtype):
    def build(x, y):
        return [x.T, x[::-1, 1:].T, x[:, ::-1].T, (y ^ x.T) if dtype == "bool" else y + x.T]

    later = [(first[0] + 2, first[1] + 3), (2, 2), (3, 70), (70, 3), (7, 9), (129, 65), (260, 257)]
    check(build, build, matrices(first, *later), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("first", [(131, 67), (576, 640)])
def test_reductions_and_running_sums_of_a_transpose(first, dtype):
    def build(x, y):
        product = y * x.T
        totals = [product.sum(), product.sum(0), (y - x.T).sum(1), (y + x.T).max(0)]
        return [*totals, product.cumsum(0), product.cumsum(1), product - product.max(1, keepdims=True)]

    calls = matrices(first, (first[0] + 1, first[1] + 2), (5, 3), (17, 300), (300, 17))
    check(build, build, calls, dtype, ulps=64, scale=500)


@pytest.mark.parametrize("shape", [(35, 21, 67), (9, 18, 33, 20)])
def test_every_order_of_axes(shape):
    def build(x):
        return [x.transpose(axes) for axes in permutations(range(x.ndim))]

    check(build, build, [[shape], [tuple(n + 1 for n in shape)], [(2, 3, 5, 2)[: len(shape)]]], "float32")


def test_a_transpose_that_is_read_only_in_part():
    def build(x, y):
        return [T.inc_subtensor((y * 2)[3:, :-2], x.T[:-3, 2:]), T.set_subtensor((y + 1).T[1:], x[1:])]

    def expect(x, y):
        added, replaced = y * 2, (y + 1).T
        added[3:, :-2] += x.T[:-3, 2:]
        replaced[1:] = x[1:]
        return [added, replaced]

    check(build, expect, matrices((200, 264), (150, 301), (4, 4)), "float32")


def row_work(x):
    spread = T.logsumexp(x, 1)
    return [
        spread,
        graphc.grad(spread.sum(), x),
        T.sqrt((x * x).sum(1)),
        (x / x.max(1, keepdims=True)).max(0),
    ]


def row_work_in_numpy(x):
    return [logsumexp(x, 1), softmax(x, 1), np.linalg.norm(x, axis=1), (x / x.max(1, keepdims=True)).max(0)]


@pytest.mark.usefixtures("any_width")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_of_every_short_length_and_beyond(dtype):
    shapes = [(100, 9), (203, 6), *((29 + n, n) for n in range(2, 19)), (2, 5), (9, 70), (40_003, 7)]
    check(row_work, row_work_in_numpy, [[shape] for shape in shapes], dtype, ulps=64, scale=1)


def test_a_part_of_each_row_whose_length_is_computed():
    x, n = T.fmatrix(), T.lscalar()
    part = x[:, :n]
    f = graphc.function([x, n], [T.exp(part).sum(1), T.exp(part) / T.exp(part).sum(1, keepdims=True)])
    for width in (12, 20, 5):
        values = fenced(sample((75, width), "float32"))
        for length in range(width + 1):
            powers = np.exp(values[:, :length])
            expected = [powers.sum(1), powers / powers.sum(1, keepdims=True)]
            assert_all_match(f(values, length), expected, (width, length), ulps=16)


def test_only_rows_that_are_likely_to_be_short_get_a_second_version():
    def lines(length):
        return module_for(lambda x: [T.nnet.softmax(x)], (1000, ~0), [length], host()).count("\n")

    assert lines(6) > 1.5 * lines(100)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("target", "shuffle"), [(AVX512, "unpck"), (AARCH64, "zip")], ids=["avx512", "aarch64"]
)
def test_other_processors_transpose_in_registers(target, shuffle, dtype):
    for build, hints in [(lambda x: [x + x.T], [1000]), (row_work, [1000, 7])]:
        source = module_for(build, (~0, ~(len(hints) - 1)), hints, target, dtype)
        assert shuffle in compile_assembly(source, target)
