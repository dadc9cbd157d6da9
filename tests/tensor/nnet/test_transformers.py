"""The layers of a transformer, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special
from support import assert_all_match, check_derivatives, function_of, run, sample
from tensor.checks import fails_at_call, refused

import graphc
import graphc.tensor as T
from graphc.tensor import nnet

in_reference = pytest.mark.parametrize("mode", ["reference"], indirect=True)


def test_activations():
    x = np.linspace(-12, 12, 49)
    smooth = special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))
    expected = [(x * share).astype("float32") for share in (special.ndtr(x), smooth, special.expit(x))]
    got = run(lambda x: [nnet.gelu(x), nnet.gelu(x, "tanh"), nnet.silu(x)], x.astype("float32"))
    assert_all_match(got, expected, ulps=256, scale=1e-30)


def test_normalisations():
    def build(x, w):
        return [
            nnet.layer_norm(x + 100, w[0], 2),
            nnet.layer_norm(x, w, w, (0, 2), 0.5),
            nnet.rms_norm(x, w[0]),
        ]

    def standard(x, axes, epsilon):
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)

    x, w = sample((2, 3, 5)), sample((2, 5), seed=1)
    x[0, 0] = 0
    rms = np.sqrt((x * x).mean(-1, keepdims=True) + np.finfo(float).eps)
    expected = [standard(x, 2, 1e-5) * w[0] + 2, (standard(x, (0, 2), 0.5) + 1) * w[:, None], x / rms * w[0]]
    assert_all_match(run(build, x, w), expected, ulps=512, scale=1)


def test_cross_entropy():
    def build(x, p, labels):
        loss = nnet.cross_entropy(x, labels, axis=1)
        return [loss, graphc.grad(loss.sum(), x), nnet.cross_entropy(x, p, 1), nnet.cross_entropy(x, p)]

    x, p, labels = 1000 * sample((2, 4, 3)), abs(sample((2, 4, 3), seed=1)), np.array([[0, 3, 1], [1, 1, 0]])
    x[:, 2, 0], p[:, 2, 0] = -np.inf, 0
    chosen = np.arange(4)[:, None] == labels[:, None]
    middle, last = (np.where(p > 0, -special.log_softmax(x, axis), 0) for axis in (1, 2))
    expected = [
        (middle * chosen).sum(1),
        special.softmax(x, 1) - chosen,
        (middle * p).sum(1),
        (last * p).sum(2),
    ]
    assert_all_match(run(build, x, p, labels), expected, ulps=16, scale=1)


def attended(q, k, v, mask=True, bias=0, scale=None):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    weights = np.exp(q @ k.mT * (scale or q.shape[-1] ** -0.5) + bias) * mask
    return weights / weights.sum(-1, keepdims=True).clip(1e-300) @ v


def test_attention():
    def build(q, k, v, mask, bias):
        return [
            nnet.attention(q, k[:, :1], v[:, :1], is_causal=True, scale=0.3),
            nnet.attention(q, k, v, mask, bias=bias, enable_gqa=True),
        ]

    def arguments(heads, groups, queries, keys):
        mask = sample((2, 1, queries, keys), "bool")
        mask[0, 0, 1] = False
        shapes = (2, heads, queries, 3), (2, groups, keys, 3), (1, groups, keys, 2)
        return *(sample(shape, seed=i) for i, shape in enumerate(shapes)), mask, sample((heads, 1, keys))

    f = function_of(build, *arguments(4, 2, 3, 5))
    for q, k, v, mask, bias in arguments(4, 2, 3, 5), arguments(6, 3, 7, 4):
        causal = attended(q, k[:, :1], v[:, :1], np.tri(*mask.shape[-2:]), scale=0.3)
        got = f(q, k, v, mask, bias)
        assert_all_match(got, [causal, attended(q, k, v, mask, bias)], ulps=64, scale=1)
        assert not got[1][0, :, 1].any()


@pytest.mark.parametrize("groups", [4, 2])
def test_the_scores_are_never_stored_whole(groups):
    q, k, v, mask = *(T.ftensor4(name) for name in "qkv"), T.tensor("bool", [False] * 4)
    y = nnet.attention(q, k, v, mask, is_causal=True, enable_gqa=groups < 4)
    f = graphc.function([q, k, v, mask], [y, *graphc.grad((y * y).sum(), [q, k, v])])
    shapes = [(2, 4, 2000, 64), *[(2, groups, 3000, 64)] * 2, (2, 1, 1, 3000)]
    listing = graphc.debugprint(f, shapes=shapes, file="str")
    assert "3000, 64]" in listing and "2000, 3000]" not in listing and "3000, 2000]" not in listing


def layers(x, w):
    mask = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)
    results = [
        nnet.gelu(x),
        nnet.gelu(x, "tanh"),
        nnet.silu(x),
        nnet.layer_norm(x, w, w),
        nnet.rms_norm(x, w),
    ]
    results.append(nnet.attention(x, x[:1] * w, x[1:], mask, bias=w, scale=w[0], enable_gqa=True))
    results += [nnet.cross_entropy(x, x * w, 1), nnet.cross_entropy(x[0], [2, 0, 1])]
    return T.concatenate([y.ravel() for y in results])


@in_reference
def test_derivatives(mode):
    check_derivatives(lambda x, w: [layers(x, w)], sample((2, 3, 3)), sample((3,), seed=1))


@in_reference
def test_vectorize(mode):
    x, w = sample((2, 2, 3, 3)), sample((2, 3), seed=1)
    got = run(lambda x, w: [graphc.vectorize(layers)(x, w), layers(x[1], w[1])], x, w)
    np.testing.assert_allclose(got[0][1], got[1])


@in_reference
def test_bad_input(mode):
    x, w = T.dtensor3("x"), T.dvector("w")
    refused(ValueError, "'none' or 'tanh'", lambda: nnet.gelu(x, True))
    refused(ValueError, "`weight` needs the shape", lambda: nnet.layer_norm(x, x[0]))
    refused(ValueError, "some axes", lambda: nnet.rms_norm(x, axis=()))
    refused(TypeError, "integer labels", lambda: nnet.cross_entropy(x, x[0]))
    refused(ValueError, "2 or more axes", lambda: nnet.attention(w, x, x))
    refused(TypeError, "pass it as `bias`", lambda: nnet.attention(x, x, x, w))
    refused(TypeError, "as `mask`", lambda: nnet.attention(x, x, x, bias=w > 0))
    values = {x: np.ones((3, 2, 4)), w: [1.0]}
    for error, y, pattern in [
        (ValueError, nnet.layer_norm(x, w), "normalised axes of 'x'"),
        (IndexError, nnet.cross_entropy(x[0], [0, 4]), "4"),
        (IndexError, nnet.cross_entropy(x[0], [0, -1]), "negative"),
        (ValueError, nnet.attention(x, x[..., :1], x), "features of 'x'"),
        (ValueError, nnet.attention(x, x, x[:, :1]), "tokens of 'x'"),
        (ValueError, nnet.attention(x, x[:2], x[:2], enable_gqa=True), "multiple"),
        (ValueError, nnet.attention(x[:, :1], x, x, np.tri(2, dtype=bool)), "queries and the keys"),
    ]:
        fails_at_call(error, y, values, pattern)
