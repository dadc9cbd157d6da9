"""Every way of lowering a convolution gives the reference's values, and the same bits on any threads."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_modes_agree, function_of, generate_for, program_of, sample
from tensor.nnet.oracles import whole_numbers

import graphc
from graphc.codegen.cpu.pipeline import generate
from graphc.codegen.kernel.traversal import buffers_of
from graphc.codegen.llvm.jit import compile_assembly
from graphc.codegen.llvm.target import Target
from graphc.codegen.lowering import convolution as lower_convolution
from graphc.codegen.lowering.program import lower
from graphc.tensor import nnet


def three_roles(**how):
    def build(x, w):
        y = nnet.conv2d(x, w, **how)
        return [y, *graphc.grad((y * y).sum(), [x, w])]

    return build


def check(how, *shapes, dtype="float64"):
    calls = [[whole_numbers(*shape, dtype=dtype) for shape in pair] for pair in shapes]
    assert_modes_agree(three_roles(**how), *calls, ulps=0)


@pytest.mark.parametrize("choice", [0, 1, 2])
@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize("depthwise", [False, True])
def test_each_plan(monkeypatch, choice, dual, depthwise):
    plans = lower_convolution._strategies

    def only_one(problem):
        found = list(plans(problem))
        is_dual = problem.filter_letters[0] == "gc"
        return [found[min(choice, len(found) - 1)]] * (is_dual == dual)

    monkeypatch.setattr(lower_convolution, "_strategies", only_one)
    how = {"border_mode": ((0, 2), 1), "filter_dilation": (2, 1), "subsample": (1, 1 if dual else 2)}
    shapes = ((2, 9, 6, 7), (9, 1, 2, 3)) if depthwise else ((2, 6, 6, 7), (10, 3, 2, 3))
    check(how | {"num_groups": 9 if depthwise else 2, "filter_flip": choice != 1}, shapes)


@pytest.mark.parametrize(
    ("how", "shapes"),
    [
        ({"subsample": (2, 2)}, ((5, 20, 13, 13), (50, 20, 5, 5))),  # several blocks, and ragged tiles
        ({"subsample": (2, 1)}, ((1, 8, 90, 40), (16, 8, 5, 3))),  # one image, in chunks that overlap
        ({"border_mode": "half"}, ((9, 3, 30, 30), (17, 3, 3, 3))),  # partial sums for the filters
        ({}, ((2, 140, 1, 9), (135, 140, 1, 1))),  # wider than a block
    ],
)
def test_blocks_and_chunks(how, shapes):
    check(how, shapes)


def test_lengths_at_run_time():
    shapes = [
        ((3, 9, 8, 9), (18, 9, 3, 3)),
        ((4, 10, 11, 7), (21, 10, 2, 4)),
        ((9, 35, 20, 21), (2, 35, 5, 2)),
    ]
    check({"border_mode": "full", "subsample": (1, 2)}, *shapes)


@pytest.mark.parametrize(
    "shapes", [((0, 9, 4, 4), (9, 9, 2, 2)), ((3, 0, 4, 4), (9, 0, 2, 2)), ((3, 9, 4, 4), (0, 9, 2, 2))]
)
def test_empty_operands(shapes):
    check({}, shapes)


def test_lengths_that_turn_out_to_be_zero():
    def build(x, w, n):
        return three_roles(subsample=(2, 2))(x[: n[0], : n[1]], w[: n[2], : n[1]])

    x, w = whole_numbers(3, 9, 6, 6), whole_numbers(20, 9, 3, 3)
    counts = [(3, 9, 20), (0, 9, 20), (3, 0, 20), (3, 9, 0), (1, 1, 1)]
    assert_modes_agree(build, *((x, w, np.array(n)) for n in counts), ulps=0)


def test_a_copy_made_in_a_branch_is_not_used_outside_it():
    def build(x, w, flag):
        inside = graphc.ifelse(flag, nnet.conv2d(x, w, border_mode=1).sum(), 0.0)
        return [inside, nnet.conv2d(x, w + 1, border_mode=1)]

    x, w = whole_numbers(2, 3, 5, 5), whole_numbers(9, 3, 3, 3)
    assert_modes_agree(build, (x, w, np.array(False)), (x + 1, w, np.array(True)), ulps=0)


def test_baseline_processor(monkeypatch):
    generate_for("x86-64", monkeypatch)
    check({"subsample": (2, 1)}, ((2, 5, 6, 6), (11, 5, 2, 2)), dtype="float32")


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx512bw,+avx2,+fma"), "%zmm"),
        (Target("aarch64-unknown-linux-gnu", "generic", "+neon"), "fmla"),
    ],
)
def test_other_processors(target, instruction):
    program = program_of(three_roles(), (4, 20, 9, 9), (70, 20, 3, 3), dtype="float32")
    assert instruction in compile_assembly(generate(program, [], target).source, target)


def test_no_matrix_of_patches_is_stored():
    images = (8, 16, 32, 32)
    steps, _ = lower(program_of(three_roles(border_mode="half"), images, (16, 16, 5, 5)))
    largest = max(buffer.size for step in steps for buffer in buffers_of(step)[1])
    assert np.prod(images) <= largest <= 8 * 16 * 36 * 36


def digest():
    found = hashlib.sha256()
    for examples in (1, 12):
        arrays = sample((examples, 8, 80, 40), "float32"), sample((24, 8, 3, 3), "float32")
        for y in function_of(three_roles(subsample=(2, 1)), *arrays)(*arrays):
            found.update(y.tobytes())
    return found.hexdigest()


def test_bits_do_not_depend_on_the_thread_count():
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])

    def with_threads(count):
        environment = os.environ | {"GRAPHC_NUM_THREADS": str(count), "PYTHONPATH": paths}
        return subprocess.check_output([sys.executable, __file__], env=environment, text=True, timeout=120)

    assert with_threads(1) == with_threads(3)


if __name__ == "__main__":
    print(digest())
