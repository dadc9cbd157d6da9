"""When draws change and when they do not, their shapes and gradients, and bad input."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.gradient import NullTypeGradError, disconnected_grad
from graphc.ops.random import Sample
from graphc.tensor.random import RandomStreams


@pytest.fixture
def streams():
    return RandomStreams(7)


def calls_of(streams):
    return [int(state.get_value()[1]) for state, _ in streams.state_updates]


def test_one_value_in_a_call_and_another_in_the_next(streams, mode):
    a, b, _ = (streams.uniform(5) for _ in range(3))
    f = graphc.function([], [a, a + a - 2 * a, b])
    first, second = f(), f()
    assert not first[1].any()
    assert len(np.unique([first[0], first[2], second[0], second[2]])) == 20
    assert calls_of(streams) == [2, 2, 0]


def test_updates_can_be_switched_off_or_given(streams):
    draw = streams.normal(3)
    assert streams.updates() == [draw.update] == [(draw.rng, draw.rng.default_update)]
    still = graphc.function([], draw, no_default_updates=True)
    moving = graphc.function([], draw, updates=streams.updates(), no_default_updates=True)
    assert_array_equal(still(), still())
    assert_array_equal(still(), moving())
    assert calls_of(streams) == [1]


def test_seeding():
    streams, other = RandomStreams(1), RandomStreams([2, 3])
    f, g = (graphc.function([], [s.uniform(4), s.poisson((4,), 50)]) for s in (streams, other))
    first = f()
    streams.seed()
    assert_array_equal(f(), first)
    streams.seed([2, 3])
    assert_array_equal(f(), g())
    assert_array_equal(streams.normal(3).eval(), other.normal(3).eval())
    assert RandomStreams().uniform().eval() != RandomStreams().uniform().eval()


@pytest.mark.parametrize("duplicate", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_a_copy_goes_on_as_the_original_does(streams, duplicate):
    draw = streams.uniform(4)
    f = graphc.function([], draw)
    f()
    twin, state = duplicate((streams, draw.rng))
    assert twin.state_updates == [(state, state.default_update)]
    g = graphc.function([], draw, givens={draw.rng: state})
    assert_array_equal([f(), f()], [g(), g()])
    assert_array_equal(twin.normal(3).eval(), streams.normal(3).eval())


def test_a_pickle_names_nothing_internal(streams):
    streams.uniform()
    names = [line for line in pickle.dumps(streams, 0).split(b"\n") if b"graphc" in line]
    modules = {name.rpartition(b"cgraphc")[2] for name in names if b"cgraphc" in name}
    assert modules == {b".tensor.random", b".saving"}


def test_shapes_and_dtypes(streams, mode):
    x, size = T.fmatrix("x"), T.lvector("size")
    with graphc.config.change_flags(floatX="float32"):
        cases = [
            (streams.uniform(), (), "float32"),
            (streams.uniform(size, ndim=3), (4, 0, 2), "float32"),
            (streams.normal(x.shape, nstreams=7), (2, 3), "float32"),
            (streams.normal(avg=x[0], std=np.ones((5, 1))), (5, 3), "float64"),
            (streams.gamma((4, 2, 3), x), (4, 2, 3), "float32"),
            (streams.binomial([x.shape[0], 1], p=0.5, dtype="floatX"), (2, 1), "float32"),
            (streams.integers(low=[1, 2], high=[[5], [6], [7]], dtype="int16"), (3, 2), "int16"),
            (streams.multinomial(pvals=x / 3), (2, 3), "int64"),
            (streams.multinomial(n=5), (2,), "int64"),
            (streams.choice(), (), "int64"),
            (streams.choice(a=3, replace=False), (), "int64"),
            (streams.choice((0,), 0), (0,), "int64"),
            (streams.choice((4, 5), x), (4, 5, 3), "float32"),
            (streams.permutation(n=x.shape[1]), (3,), "int64"),
        ]
    results = graphc.function([x, size], [case[0] for case in cases])(np.ones((2, 3), "float32"), [4, 0, 2])
    assert [(y.shape, y.dtype) for y in results] == [case[1:] for case in cases]
    assert cases[5][0].broadcastable == (False, True)


def test_location_and_scale_have_gradients(streams, mode):
    a, b = T.dscalars("a", "b")
    draws = [
        streams.normal((9,), a, b),
        streams.truncated_normal((9,), a, b),
        streams.uniform((9,), a, a + b),
    ]
    items = T.arange(4) * b + a
    for draw in [*draws, a + streams.gamma((9,), 2.0, b), streams.choice((9,), items, p=T.ones(4) / 4)]:
        outputs = [draw, *graphc.grad(draw.sum(), [a, b]), graphc.Rop(draw, b, T.ones_like(b))]
        value, by_location, by_scale, tangent = graphc.function([a, b], outputs)(1.5, 2.0)
        assert_allclose([by_location, by_scale], [9, np.sum(value - 1.5) / 2])
        assert_allclose(tangent, (value - 1.5) / 2)


def test_other_parameters_have_none(streams):
    p = T.dvector("p")
    draws = [
        streams.binomial(p=p),
        streams.binomial(n=9, p=p, dtype="float64"),
        streams.poisson(lam=p),
        streams.categorical(p=p, dtype="float64"),
        streams.multinomial(n=3, pvals=p, dtype="float64"),
        streams.choice(3, p=p),
    ]
    for draw in draws:
        with pytest.raises(NullTypeGradError, match=r"'p' is undefined.*disconnected_grad"):
            graphc.grad((draw * p).sum(), p)
        if draw.dtype == "float64":
            with pytest.raises(NullTypeGradError):
                graphc.Rop(draw, p, p)
        outputs = [draw, graphc.grad((disconnected_grad(draw) * p).sum(), p)]
        assert_array_equal(*graphc.function([p], outputs, mode="reference")([0.2, 0.3, 0.5]))


def test_a_draw_in_non_sequences_is_the_same_at_every_step(streams):
    mask = streams.uniform(3)
    rows, updates = graphc.scan(lambda m: m * 1, non_sequences=mask, n_steps=4)
    assert not updates
    assert len(np.unique(rows.eval())) == 3


def test_gradients_of_nested_loops_see_the_same_draws(streams, mode):
    w = T.dscalar("w")

    def inner(h):
        noise = streams.uniform((2,), 0.5, 1.5)
        return h * w * noise, noise

    def outer(h):
        (states, noise), updates = graphc.scan(inner, outputs_info=[h, None], n_steps=3)
        return [states[-1], noise], updates

    (states, noise), updates = graphc.scan(outer, outputs_info=[T.ones(2), None], n_steps=2)
    slope = graphc.grad(states[-1].sum(), w)
    f = graphc.function([w], [noise, slope, graphc.grad(slope, w)], updates=updates)
    noise, slope, curvature = f(1.1)
    assert_allclose([slope, curvature], noise.prod((0, 1)).sum() * np.array([6 * 1.1**5, 30 * 1.1**4]))
    assert len(np.unique([noise, f(1.1)[0]])) == 24


@pytest.mark.parametrize("wrapper", ["checkpoint", "OpFromGraph"])
def test_draws_inside_ops(streams, mode, wrapper):
    x, inner = T.dvectors("x", "inner")

    def noisy(x):
        return T.exp(x * streams.normal(x.shape))

    op = graphc.checkpoint(noisy) if wrapper == "checkpoint" else graphc.OpFromGraph([inner], [noisy(inner)])
    y = op(x)
    f = graphc.function([x], [y, graphc.grad(y.sum(), x)])
    (first, slope), (second, _) = f(np.ones(5)), f(np.ones(5))
    assert_allclose(slope, first * np.log(first))
    assert not np.isin(first, second).any()
    rows, updates = graphc.scan(lambda: op(x), n_steps=3)
    rows, slope = graphc.function([x], [rows, graphc.grad(rows.sum(), x)], updates=updates)(np.ones(5))
    assert len(np.unique(rows)) == 15
    assert_allclose(slope, (rows * np.log(rows)).sum(0))


INVALID = {
    "std": (lambda s, x: s.normal((3,), 0, x), 1, [-1]),
    "range": (lambda s, x: s.uniform((3,), 0, x), 1, [np.inf, np.nan]),
    "`p`": (lambda s, x: s.binomial((3,), 1, x), 1, [-0.1, 1.1, np.nan]),
    "`n`": (lambda s, x: s.binomial((3,), x, 0.5), 4, [-1, 2.5, np.nan]),
    "lam": (lambda s, x: s.poisson((3,), x), 1, [-1, np.nan, 1e19]),
    "shape": (lambda s, x: s.gamma((3,), x), 1, [-1]),
    "scale": (lambda s, x: s.gamma((3,), 1, x), 1, [-1]),
    "`b`": (lambda s, x: s.beta((3,), 1, x), 1, [0, -1]),
    "`df`": (lambda s, x: s.standard_t((3,), x), 1, [0]),
    "alpha": (lambda s, x: s.dirichlet((3,), [1, x]), 1, [0]),
    "exponential": (lambda s, x: s.exponential((3,), x), 1, [-1]),
    "logits": (lambda s, x: s.categorical((3,), logits=[-np.inf, x]), 1, [np.inf, -np.inf, np.nan]),
    "symmetric": (lambda s, x: s.multivariate_normal(mean=[0, 0], cov=[[1, x], [0, 1]]), 0, [0.5]),
    "definite": (lambda s, x: s.multivariate_normal(mean=[0], cov=[[x]]), 1, [0, -1, np.nan]),
    "semidefinite": (lambda s, x: s.multivariate_normal(mean=[0], cov=[[x]], method="eigh"), 0, [-1]),
    "`low`": (lambda s, x: s.integers((3,), 2, T.cast(x, "int64")), 3, [2, -4]),
    "int8": (lambda s, x: s.integers((3,), 0, T.cast(x, "int64"), dtype="int8"), 128, [129]),
    "pvals": (lambda s, x: s.multinomial((3,), 2, [0.5, x, 0]), 0.5, [-0.1, 0.6, np.nan]),
    "add up": (lambda s, x: s.choice(3, p=[0.5, x]), 0.5, [0.4, 0.6]),
    "nonzero": (lambda s, x: s.choice(2, replace=False, p=[1 - x, x]), 0.5, [0]),
    "items": (lambda s, x: s.choice((3,), T.cast(x, "int64"), replace=False), 3, [2]),
    "choose from": (lambda s, x: s.choice((3,), T.cast(x, "int64")), 1, [0, -1]),
    "negative": (lambda s, x: s.uniform((T.cast(x, "int64"), T.cast(x, "int64"))), 1, [-1, -2]),
}


@pytest.mark.parametrize(
    ("mode", "subject"),
    [*(("reference", s) for s in INVALID), *(("native", s) for s in ("`p`", "pvals", "nonzero", "negative"))],
    indirect=["mode"],
)
def test_invalid_parameters_raise_and_change_nothing(streams, mode, subject):
    build, good, bad = INVALID[subject]
    x = T.dscalar("x")
    f = graphc.function([x], [streams.uniform(2), build(streams, x)])
    f(good)
    for value in bad:
        with pytest.raises(ValueError, match=rf"(?s){subject}.*test_streams"):
            f(value)
    assert calls_of(streams) == [1, 1]


@pytest.mark.parametrize(
    ("error", "build"),
    [
        (ValueError, lambda s: s.normal(3, std=-1)),
        (ValueError, lambda s: s.binomial(3, p=[0.5, 2, 0])),
        (ValueError, lambda s: s.uniform((2, -1))),
        (ValueError, lambda s: s.uniform(T.lvector())),
        (ValueError, lambda s: s.uniform((2, 2), ndim=3)),
        (ValueError, lambda s: s.normal((3,), T.dmatrix())),
        (ValueError, lambda s: s.integers((3,), 0, 300, dtype="uint8")),
        (ValueError, lambda s: s.permutation(n=-1)),
        (ValueError, lambda s: s.multinomial(pvals=0.5)),
        (ValueError, lambda s: s.seed(-1)),
        (ValueError, lambda s: s.dirichlet(alpha=1)),
        (TypeError, lambda s: s.categorical(p=[1], logits=[0])),
        (TypeError, lambda s: s.multivariate_normal(mean=[0])),
        (TypeError, lambda s: s.seed("one")),
        (TypeError, lambda s: s.normal(3, dtype="int32")),
        (TypeError, lambda s: s.uniform(2.5)),
        (TypeError, lambda s: s.integers((3,), 0.5, 2)),
        (TypeError, lambda s: s.choice((3,), 4, T.bscalar())),
    ],
)
def test_mistakes_that_show_in_the_graph(streams, error, build):
    with pytest.raises(error, match="test_streams"):
        build(streams)
    assert not streams.state_updates


def test_parameters_must_fit_the_size(streams, mode):
    x = T.dvector("x")
    for draw in (streams.normal((1,), x), streams.binomial((3,), p=x), streams.choice((1,), 3, p=x)):
        with pytest.raises(ValueError, match=r"\(2,\)"):
            draw.eval({x: [0.5, 0.5]})


def test_samplers_end_whatever_they_are_given(mode):
    """Unused lanes and unchecked parameters reach them too. Valid neighbours must be left alone."""
    odd = np.array([np.nan, np.inf, -np.inf, -1, 0, 1e300, 5e-324, 2, 0.3])
    x, key, counter = T.dvector("x"), np.uint64(1), np.uint64(2)
    draws = [
        Sample("random_gamma", "float64")(key, counter, x),
        Sample("random_poisson", "int64")(key, counter, x),
        Sample("random_binomial", "int64")(key, counter, T.cast(x * 100, "int64"), x),
    ]
    f = graphc.function([x], draws)
    assert [y[-1] for y in f(odd)] == [y[-1] for y in f(np.full(9, 0.3))]


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.permutation(5),
        lambda s: s.permutation(T.vector().shape[0]),
        lambda s: s.choice(np.array([1, 2, 3])),
        lambda s: s.choice(5, 3),
        lambda s: s.poisson(np.array([2, 3])),
        lambda s: s.normal(100, 15),
        lambda s: s.integers(1, 7),
        lambda s: s.integers(7),
        lambda s: s.gamma(2),
        lambda s: s.beta(2, 3),
        lambda s: s.exponential(2),
        lambda s: s.standard_t(5),
        lambda s: s.dirichlet([1, 2]),
        lambda s: s.dirichlet([1, 2], (5,)),
        lambda s: s.categorical(T.vector()),
        lambda s: s.multivariate_normal(T.vector(), T.matrix()),
        lambda s: s.binomial(10, p=0.5),
    ],
)
def test_calls_that_read_as_numpys_are_refused(streams, call):
    with pytest.raises(ValueError, match=r"(?s)is `size`, where NumPy has.*Name the arguments"):
        call(streams)


def test_calls_that_plainly_give_a_size_are_kept(streams):
    draws = [streams.normal(3), streams.normal((3,), 100, 15), streams.poisson(3, lam=2), streams.gamma((3,))]
    draws += [streams.truncated_normal(3), streams.random_integers(size=3), streams.choice(3, p=[0.5, 0.5])]
    assert {y.shape for y in graphc.function([], draws)()} == {(3,)}


@pytest.mark.parametrize(
    "draw",
    [
        lambda s, n: s.binomial(n=n, p=1, dtype="uint8"),
        lambda s, n: s.multinomial(n=n, pvals=[1, 0], dtype="uint8"),
        lambda s, n: s.poisson(lam=n, dtype="uint8"),
        lambda s, n: s.permutation(n=n, dtype="uint8"),
        lambda s, n: s.choice(a=n, dtype="uint8"),
    ],
)
def test_a_count_must_fit_its_dtype(streams, draw, mode):
    n = T.lscalar()
    f = graphc.function([n], draw(streams, n))
    assert f(100).dtype == "uint8"
    with pytest.raises(ValueError, match="fit in uint8"):
        f(1000)
