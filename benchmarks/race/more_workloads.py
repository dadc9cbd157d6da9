"""More objectives of the same kinds, in awkward shapes: `race.py --workloads more_workloads.py`."""

import numpy as np

rng = np.random.RandomState(1)


def normal(*shape, scale=1.0, dtype="float64"):
    return np.asarray(rng.standard_normal(shape) * scale, dtype)


def single(*shape, scale=1.0):
    return normal(*shape, scale=scale, dtype="float32")


def poisson_glm():
    def loss(xp, w, effects, design, site, counts):
        rate = xp.matmul(design, w) + effects[site]
        return xp.sum(xp.exp(rate) - counts * rate + xp.gammaln(counts + 1)) + xp.sum(effects**2)

    data = [normal(733, 7), rng.randint(41, size=733), rng.poisson(3, 733) * 1.0]
    return loss, [normal(7, scale=0.2), normal(41, scale=0.2), *data], 2


def item_response():
    def loss(xp, ability, difficulty, slope, answers):
        z = xp.exp(slope)[None, :] * (ability[:, None] - difficulty[None, :])
        return xp.sum(xp.softplus(z) - answers * z) + xp.sum(ability**2)

    return loss, [normal(101), normal(13), normal(13, scale=0.1), (rng.rand(101, 13) < 0.5) * 1.0], 3


def garch_scan():
    def loss(xp, p, start, returns):
        def step(carry, r):
            return [p[0] + p[1] * r * r + p[2] * carry[0]]

        (variance,) = xp.scan(step, [start], returns)
        return xp.sum(xp.log(variance[:-1]) + returns[1:] ** 2 / variance[:-1])

    return loss, [np.array([0.1, 0.2, 0.7]), np.array(1.0), normal(1500)], 2


def hmm_scan():
    def loss(xp, transitions, means, start, observed):
        def step(carry, y):
            return [xp.logsumexp(carry[0][:, None] + transitions, 0) - 0.5 * (y - means) ** 2]

        return xp.logsumexp(xp.scan(step, [start], observed)[0][-1], 0)

    return loss, [normal(5, 5), normal(5), normal(5), normal(300)], 3


def small_rnn_scan():
    def loss(xp, w, u, start, xs):
        (states,) = xp.scan(lambda c, x: [xp.tanh(xp.matmul(w, c[0]) + xp.matmul(u, x))], [start], xs)
        return xp.sum(states**2)

    return loss, [normal(12, 12, scale=0.2), normal(12, 3), normal(12), normal(200, 3)], 3


def particles():
    def loss(xp, x, mass):
        gaps = x[:, None, :] - x[None, :, :]
        return xp.sum(mass[:, None] * mass[None, :] / xp.sqrt(xp.sum(gaps * gaps, 2) + 0.01))

    return loss, [normal(701, 3), 1 + rng.rand(701)], 1


def springs():
    def loss(xp, x, left, right, rest):
        gaps = x[left] - x[right]
        return xp.sum((xp.sqrt(xp.sum(gaps * gaps, 1) + 1e-6) - rest) ** 2)

    return loss, [normal(20011, 2), *rng.randint(20011, size=(2, 200003)), rng.rand(200003)], 1


def stencil():
    def loss(xp, u, source):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return xp.sum((around - 4 * u[1:-1, 1:-1] + u[1:-1, 1:-1] ** 3 - source) ** 2)

    return loss, [normal(1001, 999), normal(999, 997)], 1


def batch_norm():
    def loss(xp, x, gain, bias, target):
        centred = x - xp.sum(x, 0) / np.float32(4099)
        variance = xp.sum(centred * centred, 0) / np.float32(4099)
        return xp.sum(xp.relu(centred / xp.sqrt(variance + np.float32(1e-5)) * gain + bias) * target)

    return loss, [single(4099, 301), single(301), single(301), single(4099, 301)], 3


def channel_norm():
    def loss(xp, x, gain, target):
        axes, count = (0, 2, 3), np.float32(32 * 27 * 27)
        centred = x - xp.sum(x, axes, keepdims=True) / count
        variance = xp.sum(centred * centred, axes, keepdims=True) / count
        return xp.sum(xp.tanh(centred / xp.sqrt(variance) * gain[None, :, None, None]) * target)

    return loss, [single(32, 48, 27, 27), single(48), single(32, 48, 27, 27)], 2


def embedding():
    def loss(xp, users, items, user, item, rating):
        return xp.sum((xp.sum(users[user] * items[item], 1) - rating) ** 2)

    pairs = [rng.randint(6007, size=100003), rng.randint(3001, size=100003)]
    return loss, [single(6007, 48, scale=0.1), single(3001, 48, scale=0.1), *pairs, single(100003)], 2


def few_classes():
    def loss(xp, z, labels):
        return xp.sum(xp.logsumexp(z, 1) - z[xp.arange(200003), labels])

    return loss, [single(200003, 10), rng.randint(10, size=200003)], 1


def symmetrise():
    def loss(xp, a):
        return xp.sum(xp.tanh(a + xp.transpose(a, (1, 0))) * a)

    return loss, [single(1203, 1203)], 1


def small_products():
    def loss(xp, a, b):
        return xp.sum(xp.tanh(xp.matmul(a, b)))

    return loss, [single(4001, 8, 8, scale=0.3), single(4001, 8, 8, scale=0.3)], 2


def rotations():
    def loss(xp, a, b):
        return xp.sum(xp.matmul(xp.matmul(a, b), a) ** 2)

    return loss, [normal(20011, 3, 3), normal(20011, 3, 3)], 2


def factorisation():
    def loss(xp, u, v, seen, ratings):
        return xp.sum(seen * (xp.matmul(u, v) - ratings) ** 2)

    return loss, [normal(901, 33), normal(33, 707), (rng.rand(901, 707) < 0.2) * 1.0, normal(901, 707)], 2


def gru_scan():
    def loss(xp, w, u, xs, zero):
        def step(carry, x):
            given, held = xp.matmul(x, w), xp.matmul(carry[0], u)
            gates = xp.sigmoid(given[:, :200] + held[:, :200])
            new = xp.tanh(given[:, 200:] + gates[:, :100] * held[:, 200:])
            return [new + gates[:, 100:] * (carry[0] - new)]

        return xp.sum(xp.scan(step, [zero], xs)[0] ** 2)

    weights = [single(37, 300, scale=0.1), single(100, 300, scale=0.1)]
    return loss, weights + [single(40, 24, 37), np.zeros((24, 100), "float32")], 2


def convnet():
    def loss(xp, k1, k2, k3, x):
        return xp.sum(xp.conv(xp.pool(xp.relu(xp.conv(xp.relu(xp.conv(x, k1)), k2))), k3) ** 2)

    weights = [
        single(32, 3, 3, 3, scale=0.2),
        single(32, 32, 3, 3, scale=0.06),
        single(64, 32, 3, 3, scale=0.06),
    ]
    return loss, weights + [single(16, 3, 32, 32)], 3


KINDS = {
    "small": [poisson_glm, item_response, garch_scan, hmm_scan, small_rnn_scan],
    "fused": [particles, springs, stencil, batch_norm, channel_norm, embedding, few_classes, symmetrise],
    "dense": [small_products, rotations, factorisation, gru_scan, convnet],
}
