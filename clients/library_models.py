"""The spellings that `graphc.compat` adds to graphc's library."""

import numpy as np
import theano
import theano.tensor as T
from recording import case, floats, save_cases, weights
from theano.tensor import extra_ops, nlinalg, slinalg
from theano.tensor.nnet import abstract_conv, conv, conv3d2d, neighbours
from theano.tensor.signal import conv as signal


def values(outputs, *wrt):
    return theano.function([], outputs + T.grad(sum(T.sin(y).sum() for y in outputs), list(wrt)))()


@case
def older_convolutions(rng):
    x, w = weights(rng, 2, 2, 5, 4), weights(rng, 3, 2, 2, 3)
    outputs = [conv.conv2d(x, w, border_mode=mode) for mode in ("valid", "full")]
    outputs += [signal.conv2d(a, b, border_mode="full") for a in (x[0], x[0, 0]) for b in (w[:, 0], w[0, 0])]
    solids, kernels = weights(rng, 1, 4, 2, 4, 4), weights(rng, 2, 3, 2, 3, 3)
    modes = ["valid", "full", ("full", "valid", "valid"), ("valid", "half", "half")]
    outputs += [conv3d2d.conv3d(solids, kernels, border_mode=mode) for mode in modes]
    return theano.function([], outputs)()


@case
def upsampling(rng):
    x = weights(rng, 1, 2, 3, 2)
    outputs = [abstract_conv.bilinear_upsampling(x, ratio) for ratio in (2, 3, 4)]
    fractions = [(3, 2), ((4, 2), (5, 3))]
    outputs += [abstract_conv.bilinear_upsampling(x, frac_ratio=f, use_1D_kernel=False) for f in fractions]
    return theano.function(
        [], [*outputs, abstract_conv.bilinear_kernel_2D(3), abstract_conv.bilinear_kernel_1D(2, False)]
    )()


@case
def convolution_shapes(rng):
    found = []
    for mode in ("valid", "full", "half", 2, (1, (0, 2))):
        for strides in ((1, 1), (2, 1)):
            top = abstract_conv.get_conv_output_shape((None, 4, 9, 8), (6, 2, 3, 2), mode, strides, (2, 1))
            found += [
                top,
                abstract_conv.get_conv_gradinputs_shape((6, 2, 3, 2), top, mode, strides, (2, 1), 2),
            ]
            found += [abstract_conv.get_conv_gradweights_shape((None, 4, 9, 8), top, mode, strides, (2, 1))]
    return [[[-1 if n is None else n for n in shape] for shape in found]]


@case
def patches(rng):
    x = weights(rng, 2, 1, 7, 5)
    modes = ["valid", "ignore_borders", "half", "full", "wrap_centered"]
    outputs = [neighbours.images2neibs(x, (3, 3), (2, 2), mode) for mode in modes]
    rows = neighbours.images2neibs(x, (2, 2), mode="ignore_borders")
    outputs += [neighbours.neibs2images(rows, (2, 2), x.shape, "ignore_borders")]
    tiles = neighbours.images2neibs(x[:, :, :6, :4], (3, 2))
    return theano.function([], outputs)() + values(
        [neighbours.neibs2images(tiles * 2, (3, 2), (2, 1, 6, 4))], x
    )


@case
def matrices(rng):
    a, b = weights(rng, 4, 4), weights(rng, 4, 2)
    square = a.dot(a.T) + T.eye(4)
    outputs = [
        slinalg.Solve(kind)(a + T.eye(4), b) for kind in ("general", "lower_triangular", "upper_triangular")
    ]
    outputs += [slinalg.Cholesky(lower=False)(square), slinalg.kron(a, b), nlinalg.matrix_power(a, 3)]
    outputs += [nlinalg.norm(a, order) for order in ("inf", "-inf", "fro", 1)] + [nlinalg.trace(a)]
    outputs += [nlinalg.alloc_diag(b[:, 0]), nlinalg.extract_diag(a), nlinalg.MatrixInverse()(square)]
    others = [
        nlinalg.Eigh("U")(square)[0],
        nlinalg.SVD(compute_uv=False)(b),
        nlinalg.pinv(b),
        slinalg.expm(a),
    ]
    others += [
        abs(nlinalg.qr(b)[1]),
        nlinalg.lstsq()(b, a, -1)[0],
        slinalg.eigvalsh(square, square.dot(square)),
    ]
    return values(outputs, a, b) + theano.function([], others)()


@case
def small_functions(rng):
    x, labels = weights(rng, 3, 4), theano.shared(np.array([2, 0, 2]))
    outputs = [T.smallest(x, x**2, -x), T.largest(x, 0), T.horizontal_stack(x, x), T.vertical_stack(x, x[:1])]
    outputs += [T.xlogx.xlogx(abs(x)), T.DimShuffle(x.broadcastable, (1, "x", 0))(x), T.second(x, x[0, 0])]
    outputs += [T.opt.Assert("small")(x, x.sum() < 9), theano.compile.view_op(x), *T.Split(2)(x, 1, [1, 3])]
    outputs += [
        T.nnet.softmax_with_bias(x, x[0]),
        T.nnet.crossentropy_softmax_1hot(x, labels)[0],
        T.nnet.selu(x),
    ]
    others = [
        T.ceil_intdiv(labels + 3, 2),
        *extra_ops.Unique(True, True, True)(labels),
        T.xlogx.xlogy0(x * 0, 0 * x),
    ]
    others += T.nnet.confusion_matrix(labels, labels[::-1] // 2)
    fixed = [T.get_scalar_constant_value(T.ones_like(x)), T.get_vector_length(x.shape)]
    return values(outputs, x) + theano.function([], others)() + fixed


@case
def partial_gradients(rng):
    x, w, v = T.vector(), weights(rng, 3, 3), weights(rng, 3)
    hidden = T.tanh(x.dot(w))
    (to_v,), (to_hidden,) = theano.subgraph_grad([v], [hidden], cost=T.sqr(hidden.dot(v)))
    (to_w,), _ = theano.subgraph_grad([w], [x], start={hidden: to_hidden}, cost=T.sqr(w).sum())
    last, _ = theano.scan_checkpoints(
        lambda h, w: T.tanh(h.dot(w)), outputs_info=x, non_sequences=w, n_steps=7, save_every_N=3
    )
    return theano.function([x], [to_v, to_w, last, T.grad(last[-1].sum(), w)])(floats(rng.randn(3)))


if __name__ == "__main__":
    save_cases()
