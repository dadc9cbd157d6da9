import tracemalloc

import numpy as np
import pytest
from support import check_derivatives, function_of, run, sample

import graphc
import graphc.tensor as T
from graphc.gradient import grad_clip, hessian, hessian_vector_product, jacobian

close = np.testing.assert_allclose


def test_a_layer_over_any_number_of_chunks(mode):
    w, x = T.dmatrix(), T.dvector()
    f = graphc.function([w, x], T.jacobian(T.tanh(w @ x), x))
    for rows in (5, 0, 1, 64, 65, 131):
        a, b = sample((rows, 3)), sample(3, seed=1)
        close(f(a, b), a / np.cosh(a @ b)[:, None] ** 2, atol=1e-14, strict=True)


def test_any_rank_and_several_variables(mode):
    def build(a, b, s):
        results = jacobian(s * (a @ b), (a, b, s))
        assert isinstance(results, tuple)
        return [*results, jacobian(s * s, s), jacobian(a, a)]

    a, b = sample((2, 3)), sample((3, 4), seed=1)
    expected = [
        2 * np.einsum("ik,lj->ijkl", np.eye(2), b),
        2 * np.einsum("ik,jl->ijkl", a, np.eye(4)),
        a @ b,
        np.array(4.0),
        np.eye(6).reshape(2, 3, 2, 3),
    ]
    for got, wanted in zip(run(build, a, b, 2.0), expected, strict=True):
        close(got, wanted, strict=True)


def test_the_type_is_that_of_the_gradient():
    x = T.frow()
    assert jacobian(x.astype("float64").T, x).type == T.TensorType("float32", [False, True, True, False])


def test_the_options_of_grad(mode):
    x, unused = T.dvector("x"), T.dvector("unused")
    square = x * x
    with pytest.raises(graphc.DisconnectedInputError, match="unused"):
        jacobian(square, unused)
    with pytest.raises(TypeError, match="`expression` takes symbolic variables"):
        jacobian([x], x)
    with pytest.raises(TypeError, match="must be a scalar"):
        hessian(square, x)
    outputs = jacobian(square * x, [x, unused], [square], "ignore")
    dx, zeros = graphc.function([x, unused], outputs)([1, 2], [1, 2, 3])
    close(dx, np.diag([1, 4]))
    close(zeros, np.zeros((2, 3)), strict=True)


class Cube(graphc.CustomOp):
    runs = 0

    def forward(self, ctx, x):
        self.runs += 1
        return x**3

    def backward(self, ctx, g):
        return np.cumsum(g) ** 2


@graphc.custom_gradient
def normalised(x):
    return x.cumsum(), lambda g: g / abs(g).sum()


@pytest.mark.parametrize(
    "fn",
    [
        Cube(),
        normalised,
        lambda x: grad_clip(x, -0.5, 0.5).cumsum() * x,
        graphc.checkpoint(lambda x: T.nnet.softmax(x)[0]),
        lambda x: graphc.scan(lambda x, h: T.sin(h * x) + x, x, x[0])[0],
        lambda x: graphc.ifelse(x[0] > 9, x * x[99], T.sin(x) * x[0]),
        lambda x: graphc.ifelse(x[0] < 9, T.exp(x) * x[1], T.sqrt(x[:1] - 50)),
    ],
)
def test_equals_repeated_grad(mode, fn):
    def build(x):
        y = fn(2 * x) * x.sum()
        return [jacobian(y, x), T.stack([T.grad(y[i], x) for i in range(3)])]

    close(*run(build, sample(3)), atol=1e-14)


def test_the_forward_pass_runs_once(mode):
    op = Cube()
    run(lambda x: jacobian(T.sin(op(grad_clip(x, -1, 1))), x), sample(130))
    assert op.runs == 1


def test_intermediates_do_not_grow_with_the_square():
    def build(x):
        return jacobian(T.sin(T.exp(x[0] * T.arange(2000)).cumsum()), x)

    f = function_of(build, np.zeros(1), mode="reference")
    tracemalloc.start()
    try:
        f(np.zeros(1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2000 * 2000 * 8 / 4


def test_a_jacobian_can_be_differentiated_and_vectorized(mode):
    check_derivatives(lambda x: [jacobian(T.sin(x) * x.sum(), x)], sample(3))
    xs = sample((4, 3))
    got = run(graphc.vectorize(lambda x: jacobian(T.sin(x), x)), xs)
    close(got, np.cos(xs)[:, None] * np.eye(3))


def test_hessians(mode):
    def build(x, m, b):
        return T.hessian(x @ m @ x + (m**3).sum() + b.sum(), [x, m, b])

    m = sample((3, 3))
    dx, dm, db = run(build, sample(3), m, sample(2))
    close(dx, m + m.T)
    close(dm, np.diag(6 * m.ravel()).reshape(3, 3, 3, 3))
    close(db, np.zeros((2, 2)), strict=True)


def test_hessian_vector_product(mode):
    def build(x, y, p, q):
        cost = (x * x * y).sum()
        return [*hessian_vector_product(cost, [x, y], [p, q]), hessian_vector_product(cost, x, x)]

    x, y, p, q = sample((4, 3))
    close(run(build, x, y, p, q), [2 * y * p + 2 * x * q, 2 * x * p, 2 * y * x])
