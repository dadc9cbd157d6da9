"""Python numbers and lengths are weak: they take the dtype of the tensor that they meet."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_matches, program_of, run

import graphc
import graphc.tensor as T
from graphc.ir.graph import Apply

X = np.array([-1.0, 1.0])
FLOATX = pytest.mark.parametrize("floatX", ["float64", "float32"])

WITH_FLOATS = [
    lambda m, x: x + (x > 0) * 1.0 / 3,
    lambda m, x: x + m.log(m.where(x > 0, 1.0, 0.0) + 1e-30),
    lambda m, x: x + m.where(x > 0, 0.5, 1.0) * 0.1,
    lambda m, x: x + (1.0 - (x > 0)) * -1e30,
    lambda m, x: x + m.arange(1.0, 3.0) * 0.1,
    lambda m, x: x + m.linspace(0, 0.1, 2),
    lambda m, x: x + m.sqrt(2.0) * np.pi,
    lambda m, x: x / m.sqrt(x.shape[-1]),
    lambda m, x: x * (1 / (x.size + 1)),
    lambda m, x: x / m.log(m.prod(x.shape)),
    lambda m, x: x * m.mean(m.stack([0.1, 0.7])),
    lambda m, x: x * m.full(2, 0.1),
    lambda m, x: x * m.sin(m.arange(x.shape[0]) / 10)[::-1],
    lambda m, x: x * m.where(x > 0, 1, 0),
]


@FLOATX
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_weak_floats_take_the_dtype_and_precision_of_a_tensor(dtype, floatX, mode):
    with graphc.config.change_flags(floatX=floatX):
        results = run(lambda x: [case(T, x) for case in WITH_FLOATS], X.astype(dtype))
    for number, (got, case) in enumerate(zip(results, WITH_FLOATS, strict=True)):
        assert_matches(got, case(np, X).astype(dtype), number, ulps=4)


@FLOATX
def test_weak_values_alone_are_int64_or_floatx(floatX):
    x = T.fvector()
    with graphc.config.change_flags(floatX=floatX):
        floats = [T.constant(0.5), T.sqrt(4), T.where(x > 0, 1.0, 0), x.size / 2, T.alloc(0.0, 3)]
        integers = [T.constant(1), 1 - (x > 0), T.stack([1, 2]), T.fill(x, 1), x.shape[0] + 1]
    assert {y.dtype for y in floats} == {floatX} and {y.dtype for y in integers} == {"int64"}


def test_python_floats_are_not_rounded_on_their_way_to_a_double(mode):
    got = run(lambda x: [T.log(T.where(x > 0, 1.0, 0.0) + 1e-100), x + (1.0 - (x > 0)) * -1e300], X)
    assert_allclose(got, [[np.log(1e-100), 0], [-1e300, 1]], rtol=1e-15)


def test_python_integers_do_not_wrap_at_127(mode):
    got = run(lambda x: [T.where(x > 0, 100, 1) * 2, T.power(2, 8), T.cumsum((x > 0) * 1)], np.ones(200))
    assert [y.max() for y in got] == [200, 256, 200]


def test_a_dtype_that_was_asked_for_is_kept():
    x = T.fvector()
    strong = [T.constant(2.0, dtype="float64"), x.shape[0].astype("int64"), T.cast(T.sqrt(2.0), "float64")]
    strong += [T.zeros(3), T.arange(3, dtype="int64"), np.float64(2), T.ivector() * 0.5, (x > 0).sum()]
    assert {(x * y).dtype for y in strong} == {"float64"}


def test_weak_integers_with_integer_tensors():
    pixels, count = T.vector(dtype="uint8"), T.iscalar()
    found = [pixels + 1, pixels + 300, pixels * -1, count + pixels.size, count + (pixels.size // 2 - 1)]
    assert [y.dtype for y in found] == ["uint8", "int16", "int16", "int32", "int32"]
    assert (pixels + T.arange(pixels.size)).dtype == "int64"
    assert (T.fvector() * (pixels / 255.0)).dtype == "float32"


def test_integers_that_come_from_arrays_do_not_wrap_a_small_dtype(mode):
    u = np.array([0, 3, 200, 255], "uint8")
    cases = [
        lambda m, u: m.arange(4)[3] * u,
        lambda m, u: m.full(2, 3)[0] * u,
        lambda m, u: u + 100 * (u > 100),
        lambda m, u: u + 100 * (u[2] > 100),
        lambda m, u: u - 10 * (u < 100),
        lambda m, u: u + m.where(u > 100, 100, 0),
        lambda m, u: u + u.shape,
        lambda m, u: u // (u.shape[::-1][0] - 1),
    ]
    for number, got in enumerate(run(lambda u: [case(T, u) for case in cases], u)):
        assert_matches(got, cases[number](np, u), number)
    got = run(lambda u: graphc.scan(lambda k: u[k] * k, T.arange(u.shape[0]))[0], u)
    assert_matches(got, u * np.arange(4))


def test_a_length_that_does_not_fit_is_refused_but_compares_exactly(mode):
    assert run(lambda k: k + k.shape[0], np.ones(100, "int8"))[0] == 101
    assert run(lambda k: k < k.shape[0], np.ones(256, "int8")).all()
    with pytest.raises(OverflowError, match=r"int8 cannot hold .* length of axis 0.*\n.*test_promotion"):
        run(lambda k: k + k.shape[0], np.ones(200, "int8"))


@pytest.mark.parametrize(
    "store",
    [
        lambda u, n: T.set_subtensor(u[0], n),
        lambda u, n: T.inc_subtensor(u[u < 1], n),
        lambda u, n: T.full_like(u, n),
        lambda u, n: T.full(2, n, u.dtype),
        lambda u, n: T.pad(u, 1, constant_values=n),
    ],
)
def test_a_stored_integer_must_fit(store):
    zeros = np.zeros(300, "uint8")
    assert run(lambda u: store(u, 255), zeros)[0] == 255
    for build in (lambda u: store(u, 300), lambda u: store(u, -1), lambda u: store(u, u.size)):
        with pytest.raises(OverflowError, match="uint8 cannot hold"):
            run(build, zeros)


def test_theanos_policy_keeps_integers_signed_and_lengths_wide():
    pixels = T.vector(dtype="uint8")
    with graphc.config.change_flags(cast_policy="theano"):
        centred, offset = pixels - 1, T.iscalar() * pixels.shape[0]
        count = T.iscalar() + T.switch(pixels[0], 1, 0)
    assert centred.eval({pixels: [0]}) == -1 and (offset.dtype, count.dtype) == ("int64", "int32")


def test_a_weak_value_serves_as_an_update_or_an_argument():
    w, count, a = graphc.shared(np.float32(1)), graphc.shared(np.int32(0)), T.fscalar()
    half = graphc.OpFromGraph([a], [a * a])(T.sqrt(0.5))
    x = T.dvector()
    graphc.function([x], [], updates={w: half / x.size, count: x.shape[0]})(np.ones(4))
    assert w.get_value() == pytest.approx(0.125) and count.get_value() == 4


def test_weakness_passes_through_functions_loops_copies_and_files():
    x = T.fvector()
    scale = 1 / T.sqrt(x.shape[0])
    copies = [graphc.clone(scale), pickle.loads(pickle.dumps(scale)), graphc.checkpoint(T.sqrt)(scale)]
    found = [x * y for y in copies] + [graphc.checkpoint(T.mul)(x, scale)]
    found += [graphc.scan(lambda i, row: i * row, [T.arange(3), x])[0]]
    found += [graphc.scan(lambda row, total: total * 0.5 + row, x, start)[0] for start in (0.0, scale)]
    assert {y.dtype for y in found} == {"float32"}
    assert_allclose(found[-1].eval({x: np.ones(4, "float32")}), [1.25, 1.625, 1.8125, 1.90625])


@FLOATX
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("start", [0, 1, 0.1])
def test_a_state_that_starts_as_a_python_number_takes_the_dtype_of_the_step(start, dtype, floatX):
    x = np.array([0.1, 0.2, 0.7], dtype)
    with graphc.config.change_flags(floatX=floatX):
        got = run(lambda x: graphc.scan(lambda row, total: total * 2 + row, x, start)[0], x)
    assert_matches(got, [start := start * 2 + row for row in x], ulps=2)


def test_an_integer_state_stays_wide(mode):
    u = np.array([200, 200], "uint8")
    assert_matches(run(lambda u: graphc.scan(T.add, u, 0)[0], u), [200, 400])


def test_a_weak_argument_is_not_rounded_to_floatx(mode):
    scaled = graphc.custom_gradient(lambda a, s: (a * s, lambda g: (g * s, (g * a).sum())))

    def build(x):
        s = 1 / x.shape[0]
        steps, _ = graphc.scan(T.mul, [x, T.full(3, s)])
        return [graphc.checkpoint(T.mul)(x, s), scaled(x, s), graphc.grad(scaled(x, s).sum(), x), steps]

    with graphc.config.change_flags(floatX="float32"):
        assert_array_equal(run(build, np.ones(3)), np.full((4, 3), 1 / 3))
        assert {y.dtype for y in build(T.fvector())} == {"float32"}


def test_a_weak_value_that_is_widened_keeps_its_gradient():
    with graphc.config.change_flags(floatX="float32"):
        x = T.dvector()
        weights = (x > 0) * 0.1
        assert_array_equal(graphc.grad((weights * x).sum(), weights).eval({x: X}), X)


def test_a_mask_of_python_numbers_needs_no_double_precision():
    program = program_of(lambda x: x + (1 - (x > 0)) * -1e9 / 3, (100,), dtype="float32")
    assert {step.outputs[0].dtype for step in program.steps if isinstance(step, Apply)} == {"bool", "float32"}


def test_an_array_that_is_used_many_times_is_held_once():
    a, x = np.eye(40), T.dvector()
    products = [a @ x, a.T @ x]
    a[0, 0] = 2
    first, second, changed = (y.owner.inputs[0].data for y in [*products, a @ x])
    assert first is second and (first[0, 0], changed[0, 0]) == (1, 2)


def test_a_weak_float_that_is_widened_can_still_be_replaced():
    with graphc.config.change_flags(floatX="float32"):
        x = T.dvector()
        mask, scale = T.switch(x > 0, 1.0, 0.0), 1 / T.sqrt(x.shape[0])
        assert graphc.function([x, mask], x * mask)([1, -1], [5, 5]).tolist() == [5, -5]
        assert graphc.function([x], x * scale, givens={scale: 3.0})([1, 2]).tolist() == [3, 6]
