"""Extreme positions, lengths and values, and the errors that the primitives raise."""

import itertools

import numpy as np
import pytest
from support import assert_all_match, assert_matches, function_of, run, sample

import graphc
import graphc.tensor as T
from graphc.ops.slicing import Slice

LEAST, MOST = -(2**63), 2**63 - 1
ENDS = [LEAST, -(2**61), -8, -7, -3, -1, 0, 1, 6, 7, 8, 2**61, MOST]
STEPS = [LEAST, -(2**40), -3, -1, 1, 2, 2**40, MOST]
INDEX = np.int64(0)


def test_slices_with_any_run_time_bounds(mode):
    def build(x, a, b, c):
        return [x[a:b:c], x[a::c], x[:b:c], x[a:b], T.inc_subtensor(x[a:b:c], 100)]

    f = function_of(build, sample(7), INDEX, INDEX, INDEX)
    for length, a, b, c in itertools.product([7, 0, 1, 6], ENDS, ENDS, STEPS):
        if mode == "native" or (length == 7 and a != b and c in (LEAST, -1, 2)):
            x = np.arange(float(length))
            raised = x.copy()
            raised[a:b:c] += 100
            assert_all_match(f(x, a, b, c), [x[a:b:c], x[a::c], x[:b:c], x[a:b], raised], (length, a, b, c))


def test_slices_with_huge_fixed_bounds(mode):
    ends, steps = [-(10**30), 2, 10**30], [-(10**30), -1, 10**30]
    keys = [slice(*parts) for parts in itertools.product(ends, ends, steps)]
    f = function_of(lambda x: [x[key, key] for key in keys], sample((3, 3)))
    for length in (5, 40):
        x = sample((length, length))
        assert_all_match(f(x), [x[key, key] for key in keys])


def test_an_unsigned_bound_beyond_int64_is_large(mode):
    x = sample(5)
    before, after = Slice(((False, True, False),)), Slice(((True, False, False),))
    assert_all_match(run(lambda x, n: [before(x, n), after(x, n)], x, np.uint64(2**64 - 1)), [x, x[:0]])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_positions_of_any_dtype_are_checked(mode, dtype):
    x, limits = sample(300), np.iinfo(dtype)
    f = function_of(lambda x, i: [x[i], x[i[1]], T.inc_subtensor(x[i], 1).argmax()], x, np.zeros(2, dtype))
    i = np.array([max(limits.min, -300), min(limits.max, 299)], dtype)
    assert_all_match(f(x, i)[:2], [x[i], x[i[1]]])
    for bad in {limits.min, limits.max, 100} - {0}:
        with pytest.raises(IndexError, match="out of range"):
            f(x[:100], np.array([0, bad], dtype))


@pytest.mark.parametrize(
    ("build", "n", "error", "message"),
    [
        (lambda x, n: x[n], 2, IndexError, r"Index 2 is out of range for axis 0 .* \(2, 3\)"),
        (lambda x, n: x[:, n], -4, IndexError, "Index -4 is out of range for axis 1"),
        (lambda x, n: x[n].shape, 2, IndexError, "out of range"),
        (lambda x, n: x[:, T.arange(n)], 4, IndexError, "Index 3 is out of range"),
        (lambda x, n: x[::n], 0, ValueError, "step of a slice cannot be zero"),
        (lambda x, n: x.reshape((n, -1)), 4, ValueError, r"Cannot reshape .* \(2, 3\), to \(4, -1\)"),
        (lambda x, n: x.reshape((n, -1)), 0, ValueError, "Cannot reshape"),
        (lambda x, n: x.reshape((n, -1)), -1, ValueError, "Cannot reshape"),
        (lambda x, n: x[:0].reshape((n, n)), 2**32, (ValueError, MemoryError), "Cannot reshape|too large"),
        (lambda x, n: T.zeros((n,)), -1, ValueError, "negative length"),
        (lambda x, n: T.zeros((n, n)), 2**32, MemoryError, "too large"),
        (lambda x, n: T.zeros((0, n, n)), 2**32, MemoryError, "too large"),
        (lambda x, n: T.zeros((n, 0)).sum(1), 2**60, MemoryError, "too large"),
        (lambda x, n: x + x[:, :n], 2, ValueError, r"\(2, 3\).* \(2, 2\)"),
        (lambda x, n: x[:, :n] @ x.T, 1, ValueError, "matrix product"),
        (lambda x, n: x[:n].max(0), 0, ValueError, "no max of nothing"),
        (lambda x, n: T.concatenate([x, x[:, :n]]), 1, ValueError, "Cannot join"),
        (lambda x, n: T.set_subtensor(x[:, :n], x), 1, ValueError, "Cannot put"),
        (lambda x, n: T.addbroadcast(x[:n], 0), 2, ValueError, "must be"),
    ],
)
def test_errors(mode, build, n, error, message):
    x = sample((2, 3))
    with pytest.raises(error, match=message):
        run(build, x, np.int64(n))
    with pytest.raises(error, match=message):
        run(lambda x: build(x, T.constant(n, dtype="int64")), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_nan_anywhere_reaches_the_extremes(mode, dtype):
    x = sample((67, 67), dtype)
    x[np.arange(66), np.arange(66)] = np.nan
    got = run(lambda x: [x.max(0), x.max(1), x.min(0), x.min(1), x.max(), x.argmax(1)], x)
    assert_all_match(got, [x.max(0), x.max(1), x.min(0), x.min(1), x.max(), x.argmax(1)])


def test_float32_sums_accumulate_in_float64(mode):
    x = np.full((200_000, 2), 0.1, "float32")
    got = run(lambda x: [x.sum(), x.sum(0)], x)
    assert_all_match(got, [np.float32(x.sum(axis, "float64")) for axis in (None, 0)], ulps=1)


def test_tied_maxima_share_the_gradient(mode):
    got = run(lambda x: graphc.grad(x.max(1).sum(), x), np.array([[1.0, 3, 3], [2, 1, 0]]))
    assert got.tolist() == [[0, 0.5, 0.5], [1, 0, 0]]


def test_normalisations_of_infinities(mode):
    x = np.array([[-np.inf, 0, 0], [1e4, -1e4, 0], [-np.inf] * 3, [np.inf, 0, 0]])
    total, p = run(lambda x: [T.logsumexp(x, axis=1), T.nnet.softmax(x)], x)
    assert_matches(total, [np.log(2), 1e4, -np.inf, np.inf], ulps=2)
    assert p[:2].tolist() == [[0, 0.5, 0.5], [1, 0, 0]]
