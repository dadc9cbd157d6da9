import numpy as np
import pytest
from support import assert_all_match, check_derivatives, function_of, run, sample
from tensor.checks import refused
from tensor.nnet.oracles import convolve, whole_numbers

import graphc
import graphc.tensor as T
from graphc.tensor import nnet

BORDERS = ["valid", "full", "half", 2, (1, 2), ((0, 2), 1)]
AWKWARD = {"subsample": (2, 1), "filter_dilation": (1, 2), "num_groups": 2, "filter_flip": False}


def test_values_in_every_border_mode():
    x, w = whole_numbers(2, 4, 7, 6), whole_numbers(6, 4, 2, 3)
    cases = [
        ({"border_mode": b} | rest, 4 // rest.get("num_groups", 1)) for b in BORDERS for rest in ({}, AWKWARD)
    ]
    got = run(lambda x, w: [nnet.conv2d(x, w[:, :n], **how) for how, n in cases], x, w, mode="reference")
    assert_all_match(got, [convolve(x, w[:, :n], **how) for how, n in cases])


def test_other_ranks_and_separable_filters(mode):
    def build(x, w, mixing):
        return [
            nnet.conv3d(x, w, border_mode="half", subsample=(1, 2, 1), num_groups=2),
            nnet.separable_conv3d(x, w, mixing, 2),
            nnet.separable_conv2d(x[..., 0], w[..., 0], mixing[..., 0], 2, border_mode="full"),
            nnet.causal_conv1d(x[..., 0, 0], w[..., 0, 0], subsample=2, filter_dilation=3, num_groups=2),
        ]

    x, w, mixing = whole_numbers(2, 2, 4, 5, 3), whole_numbers(4, 1, 2, 3, 2), whole_numbers(3, 4, 1, 1, 1)
    expected = [
        convolve(x, w, "half", (1, 2, 1), num_groups=2),
        convolve(convolve(x, w, num_groups=2), mixing),
        convolve(convolve(x[..., 0], w[..., 0], "full", num_groups=2), mixing[..., 0]),
        convolve(x[..., 0, 0], w[..., 0, 0], ((3, 0),), (2,), True, (3,), 2),
    ]
    assert_all_match(run(build, x, w, mixing), expected)


def test_hints_are_only_hints_and_dtypes_are_promoted(mode):
    def build(x, w):
        return [
            nnet.conv2d(x, w, (128, 2, None, None), (3, 2, 2, 2)),
            nnet.conv2d(input=x, filters=w.astype("float32"), image_shape=(1, 2, 4, 4)),
        ]

    x, w = whole_numbers(1, 2, 4, 4, dtype="int16"), whole_numbers(3, 2, 2, 2, dtype="int16")
    assert_all_match(run(build, x, w), [convolve(x, w), convolve(x, w).astype("float32")])


@pytest.mark.parametrize("rank", [2, 3])
def test_transposes_are_the_adjoints(rank):
    how = {"border_mode": 1, "subsample": (2, 3, 1)[:rank], "num_groups": 2}
    x, w = whole_numbers(2, 4, *(6, 7, 2)[:rank]), whole_numbers(6, 2, *(3, 2, 2)[:rank])
    y = convolve(x, w, **how)
    for_inputs, for_weights = (
        getattr(nnet, f"conv{rank}d_grad_wrt_{name}") for name in ("inputs", "weights")
    )

    def build(a, b, g):
        maps = getattr(nnet, f"conv{rank}d")(a, b, **how)
        explicit = [for_inputs(g, b, (None, None, *x.shape[2:]), **how), for_weights(a, g, b.shape, **how)]
        return explicit + graphc.grad(None, [a, b], known_grads={maps: g})

    dx, dw, *by_grad = run(build, x, w, g := whole_numbers(*y.shape), mode="reference")
    assert_all_match([dx, dw], by_grad)
    assert (dx * x).sum() == (dw * w).sum() == (g * y).sum() != 0


def test_transpose_enlarges(mode):
    x, w = whole_numbers(1, 1, 2, 3), whole_numbers(1, 1, 2, 2)
    got = run(
        lambda x, w: nnet.conv2d_transpose(x, w, (1, 1, 4, 6), input_dilation=(2, 2), filter_flip=False), x, w
    )
    np.testing.assert_array_equal(got, np.kron(x, w))


def test_unshared_filters():
    x, w = whole_numbers(2, 4, 5, 6), whole_numbers(6, 2, 2, 2, 2, 3)

    def build(a, b):
        y = nnet.conv2d(a, b, unshared=True, **AWKWARD)
        return [
            y,
            nnet.conv2d_grad_wrt_inputs(y, b, x.shape, unshared=True, **AWKWARD),
            nnet.conv2d_grad_wrt_weights(a, y, w.shape, unshared=True, **AWKWARD),
            *graphc.grad((y * y).sum() / 2, [a, b]),
        ]

    y, *gradients = run(build, x, w, mode="reference")
    for i, j in np.ndindex(2, 2):
        np.testing.assert_array_equal(y[..., i, j], convolve(x, w[:, i, j], **AWKWARD)[..., i, j])
    assert_all_match(gradients[:2], gradients[2:])


def test_derivatives():
    def build(x, w):
        return [
            nnet.conv2d(x, w, border_mode=((0, 2), 1), **AWKWARD),
            nnet.conv2d(x[:, :2], w, border_mode="half"),
        ]

    with graphc.config.change_flags(mode="reference"):
        check_derivatives(build, sample((2, 4, 4, 5)), sample((4, 2, 2, 3), seed=1))


@pytest.mark.parametrize("batched", [(0,), (1,), (2,), (0, 1, 2)])
def test_batching(batched):
    def three_roles(x, w, g):
        y = nnet.conv2d(x, w, border_mode="half", **AWKWARD)
        return [y, *graphc.grad((y * g).sum(), [x, w])]

    arrays = [whole_numbers(3, *shape) for shape in [(2, 4, 5, 4), (6, 2, 3, 3), (2, 6, 3, 4)]]

    def build(*inputs):
        def example(*own):
            given = dict(zip(batched, own, strict=True))
            return three_roles(*(given.get(i, x[0]) for i, x in enumerate(inputs)))

        return graphc.vectorize(example)(*(inputs[i] for i in batched))

    one = function_of(three_roles, *(a[0] for a in arrays), mode="reference")
    rows = [one(*(a[n * (i in batched)] for i, a in enumerate(arrays))) for n in range(3)]
    assert_all_match(
        run(build, *arrays, mode="reference"), [np.stack(part) for part in zip(*rows, strict=True)]
    )


@pytest.mark.parametrize(
    ("images", "filters", "groups", "reason"),
    [
        ((2, 3, 5, 5), (4, 2, 3, 3), 1, "numbers of channels"),
        ((2, 3, 5, 5), (4, 2, 3, 3), 2, "with 2 groups"),
        ((2, 4, 5, 5), (3, 2, 3, 3), 2, "do not divide into 2 groups"),
        ((2, 2, 5, 2), (4, 2, 3, 3), 1, "on axis 3 a filter spans 3 elements, but the images have only 2"),
        ((2, 2, 5, 5), (4, 2, 0, 3), 1, "filters are empty"),
    ],
)
def test_mismatched_shapes(mode, images, filters, groups, reason):
    x, w, calls = T.dtensor4("x"), T.dtensor4("w"), graphc.shared(0)
    f = graphc.function([x, w], nnet.conv2d(x, w, num_groups=groups), updates=[(calls, calls + 1)])
    with pytest.raises(ValueError, match=reason) as caught:
        f(np.zeros(images), np.zeros(filters))
    assert all(str(part) in str(caught.value) for part in (images, filters, "'x'", "'w'", __file__))
    assert calls.get_value() == 0


def test_a_transpose_checks_its_output_shape(mode):
    with pytest.raises(ValueError, match=r"\(1, 2, 3, 3\), for .* \(1, 1, 5, 4\).* give \(1, 2, 4, 3\)"):
        run(
            lambda x, w: nnet.conv2d_transpose(x, w, (1, 1, 5, 4)),
            np.ones((1, 2, 3, 3)),
            np.ones((2, 1, 2, 2)),
        )


def test_misuse():
    x = T.dtensor4("x")
    refused(TypeError, "filters of a 2-D convolution have 4 axes", lambda: nnet.conv2d(x, T.dmatrix()))
    refused(TypeError, "images of a 3-D convolution have 5 axes", lambda: nnet.conv3d(x, x))
    for border in ["same", -1, (1,), (1, (1, 2, 3)), (1.5, 1), None]:
        refused(ValueError, "border_mode", lambda b=border: nnet.conv2d(x, x, border_mode=b))
    refused(ValueError, "2 of them for the strides", lambda: nnet.conv2d(x, x, subsample=(2,)))
    refused(ValueError, "positive integer", lambda: nnet.conv2d(x, x, filter_dilation=(1, 0)))
    refused(ValueError, "positive integer for num_groups", lambda: nnet.conv2d(x, x, num_groups=0))
    refused(ValueError, "last 2 are needed", lambda: nnet.conv2d_transpose(x, x, (1, 1, None, 3)))
