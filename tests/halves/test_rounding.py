"""Which dtype a result has, and when a value is rounded to 16 bits."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_all_match, assert_matches, run, sample

import graphc
import graphc.tensor as T


def single(x):
    return x.astype("float32")


@pytest.mark.parametrize(
    ("other", "common"),
    [
        *((other, None) for other in ("bool", "int8", "uint8")),
        *((other, "float32") for other in ("int16", "uint16", "float32")),
        *((other, "float64") for other in ("int32", "uint64", "float64")),
    ],
)
def test_tensors_promote_as_in_numpy(dtype, other, common):
    assert (T.vector(dtype=dtype) + T.vector(dtype=other)).dtype == (common or dtype)


def test_the_two_dtypes_meet_in_float32():
    x, y = T.matrix(dtype="float16"), T.matrix(dtype=ml_dtypes.bfloat16)
    assert {z.dtype for z in (x + y, x @ y, T.concatenate([x, y]), T.linalg.solve(x, y))} == {"float32"}


def test_weak_values_keep_the_dtype(dtype):
    x = T.vector(dtype=dtype)
    results = [x * 0.1, 2**x, x / x.shape[0], x / T.sqrt(x.shape[0]), T.where(x > 0, x, -1e9), T.exp(x)]
    assert {y.dtype for y in results} == {dtype}


def test_arithmetic_rounds_once_at_the_end(mode, dtype):
    def chain(x, y):
        return (x * 300 * y * 300 + 1e-8 - x) / 7e4

    x, y = sample(131, dtype, 1), sample(131, dtype, 2)
    assert_matches(run(chain, x, y), chain(single(x), single(y)).astype(dtype))


def test_a_result_that_is_also_used_is_not_rounded_for_that_use(mode, dtype):
    x = sample(37, dtype)
    third, rest = run(lambda x: [x / 3, x / 3 - 0.25], x)
    assert_all_match([third, rest], [(single(x) / 3).astype(dtype), (single(x) / 3 - 0.25).astype(dtype)])


def test_a_cast_and_an_assignment_round(mode, dtype):
    def build(x):
        return [single(y) for y in (x / 3, (x / 3).astype(dtype), T.set_subtensor(x[1:], x[1:] / 3)[1:])]

    x = sample(37, dtype)
    rounded = single((single(x) / 3).astype(dtype))
    assert_all_match(run(build, x), [single(x) / 3, rounded, rounded[1:]])


def test_float64_is_rounded_once(mode, dtype):
    above_a_tie, above_one = 1 + float(ml_dtypes.finfo(dtype).eps) / 2 + 1e-12, 1 + ml_dtypes.finfo(dtype).eps
    x, identity = T.vector(dtype=dtype), np.ones(3, dtype)
    results = [
        run(lambda x: x.astype(dtype), np.full(3, above_a_tie)),
        T.cast(above_a_tie, dtype).eval(),
        T.constant([above_a_tie], dtype=dtype).eval(),
        graphc.function([x], x * identity)([above_a_tie]),
    ]
    assert all(y.dtype == dtype and (y == above_one).all() for y in results)


@pytest.mark.parametrize(
    "other", ["bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "bfloat16"]
)
def test_casts(mode, dtype, other):
    x, y = np.linspace(0, 100, 37).astype(dtype), np.linspace(0, 100, 37).astype(other)
    got = run(lambda x, y: [x.astype(other), y.astype(dtype)], x, y)
    assert_all_match(got, [single(x).astype(other), single(y).astype(dtype)])


def test_a_python_float_is_compared_in_16_bits(mode, dtype):
    x = np.array([0.1, 0.3, 0], dtype)
    got = run(lambda x: [T.eq(x, 0.1), x > 0.3, x < 0.3, T.clip(x, 0.3, 1) >= 0.3, x < 1e-40], x)
    assert np.array(got, int).tolist() == [[1, 0, 0], [0, 0, 0], [1, 0, 1], [1, 1, 1], [0, 0, 1]]


def test_a_large_length_divides_exactly(mode, dtype):
    def build(x):
        return [x.mean(), x.sum() / x.shape[0], x.var(ddof=1), graphc.grad((x * 1000).mean(), x)[0]]

    for length in (2049, 70_001):
        x = np.resize(np.array([1, 3], dtype), length)
        exact = x.astype(float)
        expected = [exact.mean(), exact.mean(), exact.var(ddof=1), 1000 / length]
        assert_all_match(run(build, x), np.array(expected).astype(dtype))


def test_floatx(mode, dtype):
    with graphc.config.change_flags(floatX=dtype):
        x, i = T.vector(), T.lvector()
        outputs = [x * 0.1, T.ones(3) / x.shape[0], i / 7, x * T.constant(1e5) / 1e5, T.where(i > 1, 0.1, 2)]
        got = graphc.function([x, i], outputs)([1, 2, 3], [1, 2, 70_000])
    expected = [[0.1, 0.2, 0.3], [1 / 3] * 3, [1 / 7, 2 / 7, 1e4], [1, 2, 3], [2, 0.1, 0.1]]
    assert_all_match(got, np.array(expected).astype(dtype))
