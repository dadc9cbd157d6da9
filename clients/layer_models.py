"""What the layers of Lasagne's development version ask of Theano beyond Lasagne 0.1, without Lasagne."""

import inspect

import numpy as np
import theano
import theano.tensor as T
from recording import case, descent, floats, save_cases, weights
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.nnet import abstract_conv
from theano.tensor.signal import pool


def with_gradients(rng, build, shape, *parameters):
    """The outputs, and the gradients of their squares, at two batch sizes."""
    x = T.TensorType(theano.config.floatX, [False] + [n == 1 for n in shape])("x")
    outputs = build(x)
    f = theano.function([x], outputs + T.grad(sum(T.sqr(y).sum() for y in outputs), [x, *parameters]))
    return [value for count in (2, 3) for value in f(floats(rng.randn(count, *shape)))]


@case
def convolutions(rng):
    W, V = weights(rng, 4, 2, 3, 3), weights(rng, 2, 1, 2, 2, 2)
    assert "num_groups" in inspect.signature(T.nnet.conv2d).parameters

    def build(x):
        hints = (None, 4, 5, 5), (4, 2, 3, 3)
        grouped = T.nnet.conv2d(
            x, W, *hints, subsample=(2, 1), border_mode="half", filter_flip=False, num_groups=2
        )
        spread = abstract_conv.AbstractConv2d_gradInputs(
            imshp=(None, 2, None, None), kshp=hints[1], subsample=(2, 2), border_mode=(1, 0), filter_flip=True
        )(W, x, (2 * x.shape[2] - 1, 2 * x.shape[3] + 1))
        dilated = abstract_conv.AbstractConv2d_gradWeights(
            subsample=(2, 1), border_mode="valid", filter_flip=False
        )(x.transpose(1, 0, 2, 3), W, (1, x.shape[3] - 2))
        solid = T.nnet.conv3d(
            T.shape_padaxis(x, 1), V, None, None, subsample=(2, 2, 1), border_mode=(0, 1, 0)
        )
        back = abstract_conv.AbstractConv3d_gradInputs(subsample=(2, 2, 1), border_mode=(0, 1, 0))
        return [grouped, spread, dilated, back(V, solid, x.shape[1:])]

    return with_gradients(rng, build, (4, 5, 5), W, V)


@case
def pooling(rng):
    pool.pool_2d(T.tensor4(), ws=T.ivector(), stride=T.ivector(), ignore_border=True, pad=None)

    def build(x):
        windows, strides = tuple((n + 1) // 2 for n in x.shape[2:]), tuple(n // 2 for n in x.shape[2:])
        pyramid = pool.pool_2d(x, ws=windows, stride=strides, mode="max", pad=None, ignore_border=True)
        start, end = T.floor(0.5 * x.shape[2]).astype("int32"), T.ceil(0.9 * x.shape[2]).astype("int32")
        holes = T.zeros(shape=[x.shape[0], 2, x.shape[2] * 2, x.shape[3]], dtype=x.dtype)
        return [
            pyramid.flatten(3),
            T.max(x[:, :, start:end], axis=(2, 3)).dimshuffle(0, 1, "x"),
            T.set_subtensor(holes[:, :, ::2], x),
            T.extra_ops.repeat(x, 2, 3),
            pool.pool_3d(
                T.shape_padaxis(x, 1),
                ws=(2, 2, 2),
                ignore_border=True,
                stride=(1, 2, 2),
                mode="average_inc_pad",
            ),
        ]

    return with_gradients(rng, build, (2, 5, 7))


@case
def running_statistics(rng):
    x, gain, stored = T.matrix(), weights(rng, 3), theano.shared(floats(np.zeros(3)))
    mean, running = x.mean((0,)), theano.clone(stored, share_inputs=False)
    running.default_update = 0.9 * running + 0.1 * mean
    mean += 0 * running
    y = (x - mean.dimshuffle("x", 0)) * (gain * T.inv(T.sqrt(x.var((0,)) + 1e-4)))
    train = theano.function([x], y, updates=descent(T.sum(y**3), [gain], 0.01))
    return [train(floats(rng.randn(5, 3))) for _ in range(3)] + [
        stored.get_value(),
        (x - stored).eval({x: [[0] * 3]}),
    ]


@case
def inversion(rng):
    W = weights(rng, 3, 2, 2, 2)

    def build(x):
        maps = T.tanh(T.nnet.conv2d(x, W))
        pooled = pool.pool_2d(maps, (2, 2), True)
        unpooled = theano.grad(None, wrt=maps, known_grads={pooled: pooled})
        return [theano.grad(None, wrt=x, known_grads={maps: unpooled})]

    return with_gradients(rng, build, (2, 5, 5), W)


@case
def sampling_grid(rng):
    theta = weights(rng, 6)

    def build(x):
        count, channels, height, width = x.shape
        points = T.cast(height // 1.5, "int64")
        line = T.arange(T.cast(points, x.dtype), dtype=x.dtype) / T.cast(points - 1, x.dtype)
        across = T.dot(T.ones((points, 1)), line.dimshuffle("x", 0))
        grid = T.concatenate(
            [across.reshape((1, -1)), across.T.reshape((1, -1)), T.ones((1, points**2))], axis=0
        )
        places = T.clip(
            T.dot(T.tile(theta, (count, 1)).reshape((-1, 2, 3)), grid)[:, 0].flatten() + 0.3, 0, 0.99
        )
        places *= T.cast(width * height - 1, x.dtype)
        left = T.cast(T.floor(places), "int64") + T.repeat(
            T.arange(count, dtype="int64") * width * height, points**2
        )
        pixels, share = x.dimshuffle(0, 2, 3, 1).reshape((-1, channels)), T.mod(places, 1).dimshuffle(0, "x")
        return [T.sum([pixels[left] * (1 - share), pixels[left + 1] * share], axis=0)]

    return with_gradients(rng, build, (2, 5, 4), theta)


@case
def local_connections(rng):
    W, slopes = weights(rng, 3, 2, 2, 4, 4), weights(rng, 3)

    def build(x):
        y = (x[:, None, :, :, :] * W[:, :, -1, :, :]).sum(axis=-3)
        y = T.inc_subtensor(y[:, :, 1:4, 0:4], (x[:, None, :, 0:3, :] * W[:, :, 0, 1:4]).sum(axis=-3))
        y = T.nnet.relu(y, slopes.dimshuffle(["x", 0, "x", "x"]))
        return [y, T.switch(y > 0, y, T.expm1(y))[[slice(None), slice(1, None)]], T.nnet.softplus(y)]

    return with_gradients(rng, build, (2, 4, 4), W, slopes)


@case
def recurrence(rng):
    U, start = weights(rng, 3, 3), theano.shared(floats(rng.randn(1, 3)), broadcastable=(True, False))

    def build(x):
        def step(row, present, h, U):
            return [T.switch(present, T.tanh(theano.gradient.grad_clip(row + T.dot(h, U), -0.2, 0.2)), h)]

        rows, first = x.dimshuffle(1, 0, 2), T.dot(T.ones((x.shape[0], 1)), start)
        options = {"non_sequences": [U], "go_backwards": True, "truncate_gradient": -1, "strict": True}
        history = theano.scan(step, [rows, (rows[:, :, 0] > -0.5).dimshuffle(0, 1, "x")], [first], **options)[
            0
        ]
        return [history.dimshuffle(1, 0, 2)[:, ::-1], history[-1]]

    return with_gradients(rng, build, (5, 3), U, start)


@case
def objectives_and_updates(rng):
    p, y, W, t = T.matrix(), T.ivector(), weights(rng, 4, 4), theano.shared(floats(0))
    scores, hot = T.dot(p, W), T.extra_ops.to_one_hot(y, p.shape[1])
    rest = T.max(T.reshape(scores[(1 - hot).nonzero()], (-1, p.shape[1] - 1)), axis=1)
    hinge = T.nnet.relu(rest - scores[hot.nonzero()] + 1)
    in_top = T.any(
        T.eq(T.argsort(scores, axis=-1)[[slice(None), slice(-2, None)]], T.shape_padaxis(y, -1)), axis=-1
    )
    g, one = T.grad(hinge.mean(), W), T.constant(1)
    norm = T.sqrt(T.sum(T.sqr(g), axis=(0,), keepdims=True))
    step = (
        0.1
        * T.sqrt(one - 0.999 ** (t + 1))
        / (one - 0.9 ** (t + 1))
        * g
        * T.clip(norm, 0, 0.3)
        / (1e-7 + norm)
    )
    train = theano.function([p, y], [hinge, in_top], updates=[(W, W - step), (t, t + 1)])
    return [value for _ in range(2) for value in train(floats(rng.randn(5, 4)), [0, 3, 1, 2, 2])]


@case
def shapes_and_noise(rng):
    x = T.tensor3()
    mask = MRG_RandomStreams(7).binomial((x.shape[0], 1, x.shape[2]), p=T.constant(1) - 0.5, dtype=x.dtype)
    dropped = (x * T.patternbroadcast(mask, (False, True, False))).eval({x: floats(np.ones((30, 4, 30)))})
    assert 0.4 < dropped.mean() < 0.6 and not dropped.std(1).any()
    return [T.alloc(0, 0, 3, 5).mean(-1).shape.eval()]


if __name__ == "__main__":
    save_cases()
