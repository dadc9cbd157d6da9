"""The generator's bits, and that a draw's numbers depend on nothing but its state."""

import re

import numpy as np
import pytest
from codegen.test_fusion import Fused
from scipy import stats
from support import assert_all_match, generate_for, run

import graphc
import graphc.tensor as T
from graphc.codegen.emit.scalar import CODE
from graphc.codegen.llvm import jit
from graphc.codegen.llvm.builder import Builder, Module
from graphc.codegen.llvm.target import Target
from graphc.ops.random import Sample
from graphc.tensor.random import RandomStreams

# Key, counter and result of Philox2x32-10, as published with Random123.
KNOWN_ANSWERS = [
    (0x00000000, 0x00000000_00000000, 0xFF1DAE59_6CD10DF2),
    (0xFFFFFFFF, 0xFFFFFFFF_FFFFFFFF, 0x2C3F628B_AB4FD7AD),
    (0x13198A2E, 0x243F6A88_85A308D3, 0xDD7CE038_F62A4C12),
]


def test_known_answers(mode):
    keys, counters, expected = np.tile(np.array(KNOWN_ANSWERS, np.uint64).T, 11)
    np.testing.assert_array_equal(run(Sample("random_bits", "uint64").apply, keys, counters), expected)


def documented_bits(seed, calls, position):
    """The recipe in docs/random.md, in Python's integers."""
    key = (seed + calls * 0x6A09E667F3BCC909) % 2**64 >> 32
    left, right = divmod((seed * 0x3C6EF372FE94F82B + calls * 0xBB67AE8584CAA73B + position) % 2**64, 2**32)
    for _ in range(10):
        high, low = divmod(left * 0xD256D193, 2**32)
        left, right, key = high ^ key ^ right, low, (key + 0x9E3779B9) % 2**32
    return left << 32 | right


def test_a_state_means_what_the_docs_say(mode):
    draw, seed = RandomStreams(0).uniform((3, 7), dtype="float64"), 0xFEDCBA9876543210
    draw.rng.set_value(np.array([seed, 5], np.uint64))
    f = graphc.function([], draw)
    for calls in (5, 6):
        expected = [((documented_bits(seed, calls, i) >> 12) + 0.5) / 2**52 for i in range(21)]
        np.testing.assert_array_equal(f().ravel(), expected)
    assert draw.rng.get_value().tolist() == [seed, 7]


def every_sampler(streams, size):
    return [
        streams.uniform(size, dtype="float32"),
        streams.uniform(size, dtype="float64"),
        streams.integers((size,), -5, 3 << 61),
        streams.binomial((size,), p=0.3),
        streams.binomial((size,), T.arange(size) % 90, 0.7),
        streams.poisson((size,), T.arange(size) % 23),
        streams.normal(size, dtype="float32"),
        streams.normal(size, dtype="float64"),
        streams.gamma((size,), 0.8 + T.arange(size) % 3, dtype="float64"),
    ]


@pytest.mark.parametrize("processor", ["host", "x86-64"])
def test_native_code_gives_the_reference_numbers_at_any_width(processor, monkeypatch):
    if processor != "host":
        generate_for(processor, monkeypatch)
    n = T.lscalar("n")
    native, reference = (
        graphc.function([n], every_sampler(RandomStreams(3), n), mode=mode)
        for mode in ("native", "reference")
    )
    # The last length is shared among threads.
    for length in (0, 1, 7, 33, 30_001):
        got, expected = native(length), reference(length)
        assert_all_match(got[:6], expected[:6])
        assert_all_match(got[6:], expected[6:], ulps=64, scale=1)


def test_numbers_depend_on_position_and_not_on_shape_or_use():
    def draw(size):
        return RandomStreams(5).normal(size)

    uses = [draw((6, 35)), draw((2, 3, 35)), draw((35, 6)).T * 1.0, draw(500)[:210], draw(())]
    flat, *shaped, transposed, prefix, single = graphc.function([], [draw(210), *uses])()
    for got in (*shaped, transposed.T, prefix):
        np.testing.assert_array_equal(got.ravel(), flat)
    assert single == flat[0]


@pytest.mark.parametrize("shape", [(300, 70), ("n", "m")])
def test_dropout_and_its_gradient_are_one_pass(shape):
    def build(x):
        mask = RandomStreams(0).binomial(x.shape, p=0.8, dtype=x.dtype)
        y = T.tanh(graphc.clone(x * mask / 0.8, {mask.rng: T.constant(mask.rng.get_value())}))
        return [y, graphc.grad(y.sum(), x)]

    fused = Fused(build, shape)
    assert len(fused.nests) == 1
    assert max(fused.scratch, default=0) <= 1


def test_calls_draws_and_neighbouring_states_are_independent():
    streams = RandomStreams(8)
    draws = [streams.uniform(20_000) for _ in range(4)]
    for seed, draw in enumerate(draws[1:]):
        draw.rng.set_value(np.array([seed, 0], np.uint64))
    f = graphc.function([], draws)
    rows = np.concatenate([f() for _ in range(5)])
    assert len(np.unique(rows)) == rows.size
    correlations = np.corrcoef(np.concatenate([rows[:, 1:], rows[:, :-1]]))[np.triu_indices(40, 1)]
    assert abs(correlations).max() < 4.5 / np.sqrt(20_000)
    assert stats.kstest(correlations * np.sqrt(20_000), "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    ("target", "lanes"),
    [(Target("aarch64-unknown-linux-gnu", "generic"), 4), (Target("nvptx64-nvidia-cuda", "sm_80"), 1)],
    ids=["aarch64", "nvptx"],
)
def test_samplers_compile_for_other_processors_without_library_calls(target, lanes):
    signatures = {
        "normal": ("float32", []),
        "below": ("uint64", ["uint64", "uint64"]),
        "gamma": ("float64", ["float64"]),
        "binomial": ("int64", ["int64", "float64"]),
    }
    module = Module(target)
    for name, (result, parameters) in signatures.items():
        builder = Builder(module, "void", ["ptr"] * (2 + len(parameters)))
        pairs = zip(builder.parameters, ["uint64", "uint64", *parameters], strict=True)
        operands = [builder.load(address, dtype, lanes) for address, dtype in pairs]
        builder.store(builder.parameters[0], CODE[f"random_{name}"](*operands, result))
        module.define(builder, name)
    assert not re.search(r"^\s+(call|bl\s)", jit.compile_assembly(module.text(), target), re.MULTILINE)
