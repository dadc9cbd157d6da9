"""Whole layers, and other chains of products and row-wise work: `race.py --workloads layers.py`."""

import numpy as np
from workloads import cross_entropy, normal, rng, single


def standardised(xp, x, width):
    centred = x - xp.sum(x, 1, keepdims=True) / np.float32(width)
    return centred / xp.sqrt(xp.sum(centred**2, 1, keepdims=True) / np.float32(width) + np.float32(1e-5))


def attending(batch, heads, tokens, width, causal):
    def loss(xp, q, k, v):
        return xp.sum(xp.attention(q, k, v, width, causal) ** 2)

    return loss, [single(batch, heads, tokens, width) for _ in range(3)], 3


def transforming(layers, batch, tokens, heads, width, words):
    rows, wide = batch * tokens, heads * width

    def loss(xp, table, *arrays):
        *weights, ids, labels = arrays
        x = table[ids]
        for at in range(0, len(weights), 4):
            qkv, out, up, down = weights[at : at + 4]
            parts = xp.matmul(standardised(xp, x, wide), qkv).reshape((batch, tokens, 3, heads, width))
            q, k, v = (xp.transpose(parts[:, :, i], (0, 2, 1, 3)) for i in range(3))
            seen = xp.transpose(xp.attention(q, k, v, width, True), (0, 2, 1, 3)).reshape((rows, wide))
            x = x + xp.matmul(seen, out)
            h = xp.matmul(standardised(xp, x, wide), up)
            x = x + xp.matmul(h * xp.sigmoid(np.float32(1.702) * h), down)
        return cross_entropy(
            xp, xp.matmul(standardised(xp, x, wide), xp.transpose(table, (1, 0))), labels, rows
        )

    shapes = [(words, wide)] + [(wide, 3 * wide), (wide, wide), (wide, 4 * wide), (4 * wide, wide)] * layers
    data = [rng.randint(words, size=rows), rng.randint(words, size=rows)]
    return loss, [single(*shape, scale=0.03) for shape in shapes] + data, len(shapes)


def causal_attention():
    return attending(1, 12, 900, 64, True)


def transformer():
    return transforming(layers=3, batch=4, tokens=256, heads=6, width=64, words=8000)


def wide_mlp():
    def loss(xp, a, b, x):
        return xp.sum(xp.matmul(xp.tanh(xp.matmul(x, a)), b) ** 2)

    return loss, [single(768, 3072, scale=0.03), single(3072, 768, scale=0.03), single(512, 768)], 2


def few_rows():
    """The weights do not fit in cache, as when a language model writes."""

    def loss(xp, x, *weights):
        for w in weights:
            x = xp.tanh(xp.matmul(x, w))
        return xp.sum(x)

    return loss, [single(13, 768)] + [single(*s, scale=0.02) for s in [(768, 3072), (3072, 768)] * 8], 1


def full_covariances():
    """A mixture whose components lie far apart, so that some of the weights in its gradient are subnormal."""

    def loss(xp, means, factors, x):
        z = xp.matmul(x[None] - means[:, None], factors)
        return xp.sum(xp.logsumexp(-0.5 * xp.sum(z * z, 2), 0))

    return loss, [normal(50, 64), normal(50, 64, 64, scale=0.7), normal(1000, 64)], 2


def classifier_head():
    def loss(xp, w, b, x, labels):
        return cross_entropy(xp, xp.matmul(x, w) + b, labels, 2048)

    data = [single(2048, 128), rng.randint(10000, size=2048)]
    return loss, [single(128, 10000, scale=0.05), single(10000), *data], 3


def contrastive():
    def loss(xp, a, b):
        s = xp.matmul(a, xp.transpose(b, (1, 0))) / np.float32(0.5)
        i = xp.arange(3000)
        return cross_entropy(xp, s, i, 3000) + cross_entropy(xp, xp.transpose(s, (1, 0)), i, 3000)

    return loss, [single(3000, 96, scale=0.1), single(3000, 96, scale=0.1)], 2


def kernel_matrix():
    def loss(xp, z, w, x):
        d = xp.sum(x * x, 1)[:, None] + xp.sum(z * z, 1) - 2 * xp.matmul(x, xp.transpose(z, (1, 0)))
        return xp.sum(xp.matmul(xp.exp(-0.5 * d), w) ** 2)

    return loss, [normal(2000, 16, scale=0.4), normal(2000, 8), normal(5000, 16, scale=0.4)], 2


def gated_mlp():
    def loss(xp, g, u, d, x):
        h = xp.matmul(x, g)
        return xp.sum(xp.matmul(h * xp.sigmoid(h) * xp.matmul(x, u), d) ** 2)

    return (
        loss,
        [
            single(128, 512, scale=0.05),
            single(128, 512, scale=0.05),
            single(512, 128, scale=0.05),
            single(8192, 128),
        ],
        4,
    )


def one_head():
    return attending(1, 1, 1000, 64, True)


def long_attention():
    return attending(1, 1, 4000, 64, True)


def full_attention():
    return attending(2, 8, 512, 32, False)


def short_attention():
    return attending(64, 8, 48, 64, True)


KINDS = {
    "layers": [causal_attention, transformer, wide_mlp, few_rows, full_covariances],
    "chains": [
        classifier_head,
        contrastive,
        kernel_matrix,
        gated_mlp,
        one_head,
        long_attention,
        full_attention,
        short_attention,
    ],
}
