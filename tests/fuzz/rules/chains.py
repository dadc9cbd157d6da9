"""Rules for chains of products and row-wise work, which may run a block at a time."""

from fuzz.writer import Unfit, rule


def _rows(g, x):
    if x.size > 6000:
        raise Unfit
    return g.let(f"T.tanh({g.floating(x)})")


def _new(g, shape, x):
    return g.new(shape, x.dtype, "real")


def _long(g):
    return g.length() if g.chance(0.4) else g.fixed(17, 40, 70, 131, 200)


def _mask(g, scores):
    i, j = f"T.arange({scores}.shape[-2])[:, None]", f"T.arange({scores}.shape[-1])"
    shift = g.pick(0, 0, 1, 30, 70)
    return g.pick(
        f"{j} <= {i} + {shift}",
        f"{j} >= {i} * {g.pick(1, 9)}",
        f"abs({j} - {i} - {shift}) < {g.pick(2, 20)}",
        f"T.eq({j} // 40, {i} % 3)",
        f"{j} < {g.scalar('int64', 1, 20, 100)}",
        f"{g.new(scores.shape[-g.pick(1, 2, scores.ndim) :], 'bool')} & ({j} <= {i} + {shift})",
    )


def _finish(g, y):
    """The value, or a gradient, whose chain joins that of the value."""
    if g.chance(0.4):
        return y
    cost = g.pick(f"T.sin({y}).sum()", f"T.sin({y} / (1 + abs({y}).sum())).sum()")
    sources = [x for x in g.sources[-4:] if x.is_float]
    return f"sum(T.sin(part).sum() for part in slopes({cost}, {sources})) + {y}"


@rule(4, rank=2)
def attention(g, x):
    q, length = _rows(g, x), _long(g)
    stack = g.pick(q.shape[:-2], q.shape[:-2], [])
    k, v = (_new(g, [*stack, length, n], q) for n in (q.shape[-1], g.length()))
    scores = g.let(f"{q} @ T.swapaxes({k}, -1, -2) / 2")
    mask = g.let(_mask(g, scores))
    masked = f"T.where({mask}, {scores}, -np.inf)"
    weights = g.pick(
        f"nnet.softmax({scores}, axis={g.pick(-1, -1, -2)})",
        f"nnet.softmax({masked}, axis=-1)",
        f"nnet.softmax({masked}.reshape((-1, {scores}.shape[-1]))).reshape({scores}.shape)",
        f"nnet.softmax({scores} + T.where({mask}, 0, -np.inf), axis=-1)",
        f"T.exp({scores} / 9) * {mask}",
        f"T.exp({masked} - {masked}.max(-1, keepdims=True))",
        f"T.where({mask}, 0, T.tanh({scores}))",
    )
    if g.chance(0.3):  # a total down the columns is fed back, or a mask first appears after one
        total = f"({weights}).sum(-2, keepdims=True)"
        weights = g.pick(
            f"T.tanh({scores}) * {total}", f"({scores} - {scores}.mean(-2, keepdims=True)) * {mask}"
        )
    dropped = f"{weights} * (streams.uniform({scores}.shape, dtype={q.dtype!r}) < 0.8)"
    return _finish(g, g.let(f"({g.pick(weights, weights, weights, dropped)}) @ {v}"))


@rule(3, rank=2)
def classifier(g, x):
    h, classes = _rows(g, x), _long(g)
    logits = g.let(f"{h} @ {_new(g, [h.shape[-1], classes], h)} + {_new(g, [classes], h)}")
    labels = g.new(h.shape[:-1], "int64", classes)
    picked = f"T.take_along_axis({logits}, {labels}[..., None], -1)[..., 0]"
    loss = g.let(f"T.logsumexp({logits}, -1) - {picked}")
    return _finish(g, g.pick(loss, g.let(f"{loss} + T.logsumexp({logits}, -2).mean() + {logits}.max()")))


@rule(3, rank=2)
def gated(g, x):
    h, hidden = _rows(g, x), _long(g)
    if g.chance():
        gate, value = (f"({h} @ {_new(g, [h.shape[-1], hidden], h)})" for _ in range(2))
    else:
        both = g.let(f"{h} @ {_new(g, [h.shape[-1], tuple(2 * n for n in hidden)], h)}")
        gate, value = f"{both}[..., ::2]", f"{both}[..., {both}.shape[-1] // 2 :]"
    return _finish(g, g.let(f"(nnet.sigmoid({gate}) * {value}) @ {_new(g, [hidden, g.length()], h)}"))


@rule(2, rank=2)
def kernel_matrix(g, x):
    points, count = _rows(g, x), _long(g)
    centres = _new(g, [count, points.shape[-1]], points)
    kernel = f"T.exp(-(({points}[..., None, :] - {centres}) ** 2).sum(-1))"
    return _finish(g, g.let(f"{kernel} @ {_new(g, [count, g.length()], points)}"))
