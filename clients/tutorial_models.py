"""Small models on the topics of Theano's tutorial and of the Deep Learning Tutorials, in their idioms.

A model that draws random numbers cannot match Theano's draws, so it asserts what it should learn.
"""

import pickle

import numpy as np
import scipy.optimize
import theano
import theano.tensor as T
import theano.tensor.slinalg
from recording import case, descent, floats, save_cases, weights
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.signal import pool

floatX = theano.config.floatX


class Classifier:
    def __init__(self, rng, x, inputs, classes):
        self.x, self.parameters = x, [weights(rng, inputs, classes), weights(rng, classes)]
        self.chances = T.nnet.softmax(T.dot(x, self.parameters[0]) + self.parameters[1])
        self.choice = T.argmax(self.chances, axis=1)

    def loss(self, y):
        return -T.mean(T.log(self.chances)[T.arange(y.shape[0]), y])


def in_batches(rng, x, y, outputs, updates, width):
    """Trains on slices of shared data, with labels that are stored as floats."""
    data, labels = theano.shared(floats(rng.rand(20, width))), theano.shared(floats(rng.randint(3, size=20)))
    i = T.lscalar()
    givens = {x: data[i * 5 : (i + 1) * 5], y: T.cast(labels, "int32")[i * 5 : (i + 1) * 5]}
    step = theano.function([i], outputs, updates=updates, givens=givens, on_unused_input="ignore")
    return [np.array([step(batch % 4) for batch in range(8)])] + [p.get_value() for p, _ in updates]


@case
def pickled_classifier(rng):
    x, y = T.matrix("x"), T.ivector("y")
    model = Classifier(rng, x, 6, 3)
    errors = T.mean(T.neq(model.choice, y))
    found = in_batches(rng, x, y, [model.loss(y), errors], descent(model.loss(y), model.parameters), 6)
    loaded = pickle.loads(pickle.dumps(model))
    return found + theano.function([loaded.x], [loaded.chances, loaded.choice])(floats(rng.rand(4, 6)))


@case
def conjugate_gradients(rng):
    x, y, theta = floats(rng.randn(30, 4)), rng.randint(3, size=30), weights(rng, 15)
    chances = T.nnet.softmax(T.dot(x, theta[:12].reshape((4, 3))) + theta[12:])
    cost = T.nnet.categorical_crossentropy(chances, y).mean() + 0.01 * (theta**2).sum()
    both = theano.function([], [cost, T.grad(cost, theta)], name="both")

    def objective(value):
        theta.set_value(floats(value), borrow=True)
        return both()

    return [scipy.optimize.minimize(objective, np.zeros(15), jac=True, method="CG", tol=1e-7).fun]


@case
def lenet(rng):
    x, y, filters, bias = T.matrix("x"), T.ivector("y"), weights(rng, 2, 1, 3, 3), weights(rng, 2)
    maps = T.nnet.conv2d(
        input=x.reshape((5, 1, 7, 7)), filters=filters, filter_shape=(2, 1, 3, 3), input_shape=(5, 1, 7, 7)
    )
    hidden = T.tanh(
        pool.pool_2d(input=maps, ds=(2, 2), ignore_border=True) + bias.dimshuffle("x", 0, "x", "x")
    )
    model = Classifier(rng, hidden.flatten(2), 8, 3)
    cost = model.loss(y) + 0.001 * abs(filters).sum()
    return in_batches(rng, x, y, cost, descent(cost, [filters, bias, *model.parameters]), 49)


@case
def contractive_autoencoder(rng):
    x, W, b, c = T.matrix("x"), weights(rng, 6, 4), weights(rng, 4), weights(rng, 6)
    hidden = T.nnet.sigmoid(T.dot(x, W) + b)
    z = T.nnet.sigmoid(T.dot(hidden, W.T) + c)
    jacobian = T.reshape(hidden * (1 - hidden), (5, 1, 4)) * T.reshape(W, (1, 6, 4))
    cost = T.mean(-T.sum(x * T.log(z) + (1 - x) * T.log(1 - z), axis=1)) + 0.1 * T.mean(
        T.sum(jacobian**2) // 5
    )
    return in_batches(rng, x, T.ivector(), cost, descent(cost, [W, b, c]), 6)


@case
def tagger(rng):
    windows, tags, rate = T.imatrix(), T.ivector(), T.scalar()
    parameters = E, Wx, Wh, W, h0 = [weights(rng, *s) for s in [(9, 2), (6, 4), (4, 4), (4, 3), (4,)]]

    def step(row, h):
        h = T.nnet.sigmoid(T.dot(row, Wx) + T.dot(h, Wh))
        return [h, T.nnet.softmax(T.dot(h, W))]

    x = E[windows].reshape((windows.shape[0], 6))
    (_, s), _ = theano.scan(fn=step, sequences=x, outputs_info=[h0, None], n_steps=x.shape[0])
    cost = -T.mean(T.log(s[:, 0, :])[T.arange(x.shape[0]), tags])
    train = theano.function([windows, tags, rate], cost, updates=dict(descent(cost, parameters, rate)))
    normalise = theano.function([], updates={E: E / T.sqrt((E**2).sum(axis=1)).dimshuffle(0, "x")})
    costs = []
    for length in (4, 1, 7, 3):
        sentence = rng.randint(-1, 8, (length, 3)).astype("int32")
        costs += [train(sentence, rng.randint(3, size=length).tolist(), 0.3), normalise()][:1]
    return [costs, E.get_value(), h0.get_value()]


@case
def masked_lstm(rng):
    words, mask, y = T.matrix(dtype="int64"), T.matrix(), T.vector(dtype="int64")
    E, W, U, noisy = weights(rng, 9, 3), weights(rng, 3, 12), weights(rng, 3, 12), theano.shared(floats(0))

    def step(present, row, h, c):
        i, f, o, g = ((T.dot(h, U) + row)[:, 3 * k : 3 * k + 3] for k in range(4))
        new = T.nnet.sigmoid(f) * c + T.nnet.sigmoid(i) * T.tanh(g)
        pairs = [(T.nnet.sigmoid(o) * T.tanh(new), h), (new, c)]
        return [present[:, None] * a + (1.0 - present)[:, None] * b for a, b in pairs]

    steps, count = words.shape
    rows = T.dot(E[words.flatten()].reshape([steps, count, 3]), W)
    (h, _), _ = theano.scan(
        step, [mask, rows], [T.alloc(floats(0), count, 3)] * 2, name="lstm", n_steps=steps
    )
    mean = (h * mask[:, :, None]).sum(axis=0) / mask.sum(axis=0)[:, None]
    kept = MRG_RandomStreams(1).binomial(mean.shape, p=0.5, n=1, dtype=mean.dtype)
    model = Classifier(rng, T.switch(noisy, mean * kept, mean * 0.5), 3, 2)
    train = theano.function([words, mask, y], model.loss(y), updates=descent(model.loss(y), [E, W, U]))
    shapes = [(5, 4), (3, 4), (6, 1)]
    batches = [
        (rng.randint(9, size=s), floats(np.tri(*s[::-1], 1).T), rng.randint(2, size=s[1])) for s in shapes
    ]
    return [[train(*batch) for batch in batches], U.get_value()]


def gibbs_chain(streams, v, W, visible, hidden, length):
    def step(v):
        chances = T.nnet.sigmoid(T.dot(v, W) + hidden)
        h = streams.binomial(size=chances.shape, n=1, p=chances, dtype=floatX)
        chances = T.nnet.sigmoid(T.dot(h, W.T) + visible)
        return chances, streams.binomial(size=chances.shape, n=1, p=chances, dtype=floatX)

    (chances, samples), updates = theano.scan(step, outputs_info=[None, v], n_steps=length)

    def energy(v):
        return -(v * visible).sum() - T.log(1 + T.exp(T.dot(v, W) + hidden)).sum()

    last = samples[-1]
    return chances[-1], last, (energy(v) - energy(last)) / v.shape[0], updates


@case
def boltzmann_machine(rng):
    v, parameters, bit = T.matrix(), [weights(rng, 6, 4), weights(rng, 6), weights(rng, 4)], theano.shared(0)
    streams = T.shared_randomstreams.RandomStreams(rng.randint(2**30))
    chances, sample, cost, updates = gibbs_chain(streams, v, *parameters, 2)
    for p, new in descent(cost, parameters, T.cast(0.5, dtype=floatX), consider_constant=[sample]):
        updates[p] = new
    updates[bit] = (bit + 1) % 6
    flipped = T.set_subtensor(T.round(v)[:, bit], 1 - T.round(v)[:, bit])
    fit = (T.xlogx.xlogy0(v, chances) + T.xlogx.xlogy0(1 - v, 1 - chances)).mean()
    train = theano.function([v], [fit, flipped], updates=updates)
    fits, flips = zip(*(train(floats([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]] * 8)) for _ in range(150)))
    assert np.mean(fits[-20:]) > -0.25 > np.mean(fits[:3])
    return flips[:7]


@case
def recurrent_boltzmann_machine(rng):
    v, streams = T.matrix(), MRG_RandomStreams(seed=3)
    parameters = W, hidden, A, B = tuple(weights(rng, *s) for s in [(4, 3), (3,), (4, 5), (5, 4)])

    def generate(u, *_):
        _, sample, _, updates = gibbs_chain(streams, T.zeros((4,)), W, T.dot(u, B), hidden, 3)
        return [sample, T.tanh(T.dot(sample, A))], updates

    (_, biases), updates = theano.scan(
        lambda row, u, *_: [T.tanh(T.dot(row, A)), T.dot(u, B)], v, [T.zeros((5,)), None], parameters
    )
    _, sample, cost, more = gibbs_chain(streams, v, W, biases[:], hidden, 2)
    updates.update(more)
    updates.update(iter(descent(cost, parameters, 0.3, consider_constant=[sample])))
    train = theano.function([v], updates=updates)
    (tune, _), updates = theano.scan(
        generate, outputs_info=[None, T.zeros((5,))], non_sequences=parameters, n_steps=60
    )
    for _ in range(200):
        train(floats(np.eye(4)[np.arange(16) % 4]))
    notes = theano.function([], tune, updates=updates)()
    assert np.mean((np.roll(notes[:-1], 1, 1) == notes[1:]).all(1) & (notes[1:].sum(1) == 1)) > 0.3
    return [notes.shape]


@case
def hamiltonian_monte_carlo(rng):
    precision, streams = floats([[2, 1], [1, 2]]), T.shared_randomstreams.RandomStreams(5)
    x, size, rate = (
        theano.shared(floats(rng.randn(40, 2))),
        theano.shared(floats(0.2)),
        theano.shared(floats(1)),
    )

    def energy(x):
        return 0.5 * (T.dot(x - 3, precision) * (x - 3)).sum(axis=1)

    def leap(x, v, size):
        v -= size / 2 * T.grad(energy(x).sum(), x)
        x += size * v
        return [x, v - size / 2 * T.grad(energy(x).sum(), x)], {}

    v = streams.normal(size=x.shape)
    (xs, vs), none = theano.scan(
        leap, outputs_info=[{"initial": x}, {"initial": v}], non_sequences=[size], n_steps=6
    )
    assert not none
    gain = energy(x) - energy(xs[-1]) + 0.5 * (v**2 - vs[-1] ** 2).sum(axis=1)
    accept = (T.exp(gain) - streams.uniform(size=gain.shape)) >= 0
    mean = accept.mean(dtype=theano.scalar.upcast(accept.dtype, rate.dtype))
    updates = [(x, T.switch(accept.dimshuffle(0, "x"), xs[-1], x)), (rate, T.add(0.9 * rate, 0.1 * mean))]
    move = theano.function([], [], updates=updates)
    samples = np.concatenate([move() or x.get_value() for _ in range(120)][20:])
    np.testing.assert_allclose(np.cov(samples.T), np.linalg.inv(precision), atol=0.08)
    return [samples.mean(0).round(), rate.get_value() > 0.9]


@case
def derivatives(rng):
    x, v, W = T.vector("x"), T.vector("v"), weights(rng, 3, 3)
    y = T.sqr(T.tanh(T.dot(x, W)))
    cost = T.log(y.sum())
    rows, updates = theano.scan(lambda i, y, x: T.grad(y[i], x), T.arange(y.shape[0]), non_sequences=[y, x])
    outputs = [rows, theano.gradient.jacobian(y, x), theano.gradient.hessian(cost, x), T.Lop(y, W, v)]
    outputs += [T.Rop(T.grad(cost, x), x, v), T.grad(T.sum(T.grad(cost, x) * v), x)]
    return theano.function([x, v], outputs, updates=updates)(floats(rng.randn(3)), floats(rng.randn(3)))


@case
def loops(rng):
    A, k, limit, xs = T.vector(), T.iscalar(), T.scalar(), T.matrix()
    powers, _ = theano.scan(
        lambda prior, A: prior * A, outputs_info=T.ones_like(A), non_sequences=A, n_steps=k
    )
    terms, _ = theano.scan(lambda c, power, x: c * x**power, [A, T.arange(10000)], non_sequences=limit)
    doubled, _ = theano.scan(
        lambda x: (x * 2, theano.scan_module.until(x * 2 > limit)),
        outputs_info=T.constant(floats(1)),
        n_steps=1024,
    )
    smooth, _ = theano.scan(
        lambda early, late, h2, h1: T.tanh(early - late + h2 * h1),
        [{"input": xs, "taps": [-2, 0]}],
        [{"initial": xs[:2], "taps": [-2, -1]}],
    )
    total, _ = theano.reduce(lambda row, total: total * 0.5 + row, xs, T.zeros_like(xs[0]), go_backwards=True)
    calls = theano.shared(1)
    _, updates = theano.scan(lambda: {calls: calls + 1}, n_steps=k)
    outputs = [powers[-1], terms.sum(), doubled, smooth, T.grad(smooth.sum(), xs), total, updates[calls]]
    return theano.function([A, k, limit, xs], outputs)(floats(rng.rand(4)), 3, 45, floats(rng.randn(6, 2)))


@case
def conditions_and_state(rng):
    a, b, state, other = T.scalar("a"), T.scalar("b"), theano.shared(floats(0)), theano.shared(floats(5))
    value = ifelse(T.lt(a, b), T.sqrt(b - a), a * state)
    inputs = [a, theano.In(b, value=2, name="bound")]
    f = theano.function(inputs, value, updates=[(state, state + a)], mode=theano.Mode(linker="vm"))
    g = f.copy(swap={state: other})
    return [f(1), f(3), f(4, bound=9), g(7), state.get_value(), other.get_value()]


@case
def gaussian_process(rng):
    x, y, scale = floats(rng.randn(7, 1)), floats(rng.randn(7)), T.scalar()
    K = T.exp(-((x - x.T) ** 2) / scale) + 0.1 * T.eye(7)
    L = theano.tensor.slinalg.cholesky(K)
    white = theano.tensor.slinalg.solve_lower_triangular(L, y)
    by_factor = white.dot(white) + 2 * T.log(T.nlinalg.diag(L)).sum()
    directly = T.nlinalg.matrix_dot(y, T.nlinalg.matrix_inverse(K), y) + T.log(T.nlinalg.det(K))
    return theano.function([scale], [by_factor, directly, T.grad(by_factor, scale), T.grad(directly, scale)])(
        2
    )


if __name__ == "__main__":
    save_cases()
