"""Loops whose steps touch a few rows of a matrix, and the derivatives to take of them."""

from support import program_of

import graphc
import graphc.tensor as T
from graphc import ifelse
from graphc.codegen.kernel.ir import Block, Stage
from graphc.codegen.lowering.program import lower
from graphc.ir import sizes
from graphc.passes.shapes.program import LoopHeader
from graphc.tensor import inc_subtensor, set_subtensor

ROWS = 1_000_003


def stages_in_loops(steps, inside=False):
    for step in steps:
        if isinstance(step, Block):
            yield from stages_in_loops(step.body, inside or isinstance(step.control, LoopHeader))
        elif inside and isinstance(step, Stage):
            yield step


def assert_linear(build, *shapes):
    """No step passes over as many elements as the table has rows, or fills many tables' worth of memory."""
    stages = list(stages_in_loops(lower(program_of(build, *shapes))[0]))
    assert stages
    assert not [s.extents for s in stages if isinstance(n := sizes.product(s.extents), int) and n > ROWS // 2]
    assert not [n for s in stages if isinstance(n := s.store.access.buffer.size, int) and n > 100 * ROWS]


def rows(x, first=3):
    return T.arange(first, x.shape[0])


def fold(step, indices, *initials):
    return graphc.foldl(step, indices, list(initials))[0]


def filled(step, **options):
    def loop(x, start=None):
        start = T.cos(x if start is None else start)
        return graphc.scan(lambda i, h: step(x, i, h), rows(x), start, **options)[0][-1]

    return loop


def descent(loss, update=lambda w, g: w - 0.1 * g):
    return filled(lambda x, i, w: update(w, graphc.grad(loss(x, i, w), w)))


def near(i):
    """Positions of which one repeats, and one counts from the end."""
    return T.stack([i - 1, i // 2, i - 1, -1])


def put(h, i):
    return set_subtensor(h[i], T.tanh(h[i - 1] * h[i // 2] + 0.3))


def under(choose):
    return filled(lambda x, i, h: choose(x[i, 0] > -0.3, put(h, i), h))


def both_sides(choose):
    return filled(lambda x, i, h: choose(x[i, 0] > 0, put(h, i), inc_subtensor(h[i - 2], T.sin(h[i]))))


def trial_move(choose):
    def step(x, i, h):
        trial = inc_subtensor(h[i - 1], T.sin(x[i] * h[i]))
        gain = (trial[i - 2 : i + 1] ** 2).sum() - (h[i - 2 : i + 1] ** 2).sum()
        return choose(gain > 0, trial, h)

    return filled(step)


def several(x, i, h):
    first = put(h, i)
    second = inc_subtensor(first[i - 2], T.sin(first[i - 1 : i + 1].sum(0) * h[i]))
    return set_subtensor(second[i // 3, 1], second[i - 2, 0] * T.cos(first[i // 3, 1]))


def two_tables(x):
    def step(i, a, b):
        a = set_subtensor(a[i], T.tanh(b[i - 2 : i].sum(0) * a[i - 1]))
        return a, T.switch(a[i, 0] > 0, inc_subtensor(b[i], T.sin(a[i - 3 : i + 1].mean(0))), b)

    a, b = fold(step, rows(x), x, T.cos(x))
    return a * b


def only_read(x):
    table, total = fold(lambda i, h, total: (h, T.sin(total + h[i - 2 : i].prod(0))), rows(x), x, x[0])
    return table * total


def factorisation(x):
    def step(i, u, v):
        gu, gv = graphc.grad((((u[near(i)] * v[i]).sum(1) - 0.5) ** 2).mean(), [u, v])
        return u - 0.1 * gu, v - 0.1 * gv

    u, v = fold(step, rows(x), x, T.cos(x))
    return u + v


def cell(i, j, t, above):
    return set_subtensor(t[i, j], T.tanh(above[i - 1, j] * t[i, j - 1] + above[i - 1, j - 1]))


def each_cell(x, i, h, change):
    return fold(lambda j, t: change(j, t), T.arange(1, 3), h)


def alignment(x, i, j, t):
    best = T.maximum(T.maximum(t[i - 1, j], t[i, j - 1]) - 0.1, t[i - 1, j - 1] + x[i, j])
    return set_subtensor(t[i, j], T.sin(best))


def inner_reads(x, i, h):
    total = fold(lambda j, total: T.sin(total + h[i - j]), T.arange(1, 2 + i % 3), x[i])
    return set_subtensor(h[i], total)


def three_deep(x, i, h):
    def middle(k, t):
        return each_cell(x, i, t, lambda j, u: cell(i - k, j, u, u))

    return fold(middle, T.arange(2), h)


def window(x, i, h):
    return set_subtensor(h[i], T.tanh((h[i - 3 : i] ** 2).mean(0) - x[i]))


def stopping(x):
    def step(i, h):
        return window(x, i, h), graphc.until(i >= x.shape[0] - 4)

    return graphc.scan(step, rows(x), x)[0][-1]


def with_outputs(x):
    def step(i, h):
        new = window(x, i, h)
        return new, (new[i - 1 : i + 1] ** 2).sum(0)

    (tables, outputs), _ = graphc.scan(step, rows(x), [x, None])
    return inc_subtensor(tables[-1][3:], outputs)


def batched(loop):
    return lambda x: graphc.vectorize(loop)(T.stack([x, T.sin(x)])).sum(0)


TABLES = {
    "fill": filled(lambda x, i, h: put(h, i)),
    "window": filled(window),
    "written window": filled(lambda x, i, h: set_subtensor(h[i - 2 : i], T.sin(h[i - 3 : i - 1] * h[i]))),
    "uneven window": filled(lambda x, i, h: inc_subtensor(h[i], T.sin(h[i - 1 - i % 3 : i].prod(0)))),
    "switch": under(T.switch),
    "ifelse": under(ifelse),
    "both sides of a switch": both_sides(T.switch),
    "both sides of an ifelse": both_sides(ifelse),
    "nested switches": filled(
        lambda x, i, h: T.switch(x[i, 0] > 0, T.switch(x[i, 1] > 0, put(h, i), h), window(x, i, h))
    ),
    "trial under switch": trial_move(T.switch),
    "trial under ifelse": trial_move(ifelse),
    "gather": filled(lambda x, i, h: set_subtensor(h[i], T.sin(h[near(i)].prod(0)))),
    "scatter": filled(lambda x, i, h: set_subtensor(h[near(i)], T.sin(h[near(i - 1)] * h[i]))),
    "scatter that adds": filled(lambda x, i, h: inc_subtensor(h[near(i)], 0.1 * T.sin(h[near(i - 1)]))),
    "scattered elements": filled(
        lambda x, i, h: inc_subtensor(h[near(i), near(i) % 3], 0.1 * T.sin(h[i - 2 : i].sum()))
    ),
    "several reads and writes": filled(several),
    "two tables": two_tables,
    "table that is only read": only_read,
    "index of an index": lambda x: filled(
        lambda x, i, h: set_subtensor(h[1, i], T.sin(h[0][i - 1] * h[1][i - 2] * h[1][i - 3 : i].sum()))
    )(x, x.T),
    "descent": descent(lambda x, i, w: (T.sin(w[i] * w[i - 1]) * x[i]).sum()),
    "descent on a batch": descent(lambda x, i, w: (T.sin(w[near(i)]) * x[i]).mean()),
    "clipped descent": descent(
        lambda x, i, w: (w[near(i)] ** 2).sum(), lambda w, g: w - T.clip(g, -1, 1) / (3 + w[0, 0] ** 2)
    ),
    "normalised descent": descent(
        lambda x, i, w: T.sin(w[near(i)] * w[i - 2 : i].sum(0)).sum(),
        lambda w, g: w - g / T.sqrt(1 + (g * g).sum()),
    ),
    "factorisation": factorisation,
    "inner fill": filled(lambda x, i, h: each_cell(x, i, h, lambda j, t: cell(i, j, t, t))),
    "inner fill from the outer table": filled(
        lambda x, i, h: each_cell(x, i, h, lambda j, t: cell(i, j, t, h))
    ),
    "inner window": filled(lambda x, i, h: each_cell(x, i, h, lambda j, t: window(x, i - j + 1, t))),
    "alignment": filled(lambda x, i, h: each_cell(x, i, h, lambda j, t: alignment(x, i, j, t))),
    "inner reads": filled(inner_reads),
    "inner fill in a branch": filled(
        lambda x, i, h: ifelse(x[i, 0] > 0, each_cell(x, i, h, lambda j, t: cell(i, j, t, t)), h)
    ),
    "inner fill under switch": filled(
        lambda x, i, h: T.switch(x[i, 0] > 0, each_cell(x, i, h, lambda j, t: cell(i, j, t, t)), h)
    ),
    "inner reads in a branch": filled(lambda x, i, h: ifelse(x[i, 0] > 0, inner_reads(x, i, h), h)),
    "three loops": filled(three_deep),
    "until": stopping,
    "truncated": filled(window, truncate_gradient=7),
    "backwards": filled(window, go_backwards=True),
    "outputs too": with_outputs,
    "checkpoint": filled(lambda x, i, h: graphc.checkpoint(window)(x, i, h)),
    "batched": batched(filled(window)),
}


def gradient(y, x):
    return graphc.grad(T.sin(y).sum(), x)


def tangent(y, x):
    return graphc.Rop(y, x, T.cos(3 * x))


DERIVATIVES = {
    "value": (),
    "gradient": (gradient,),
    "tangent": (tangent,),
    "gradient of gradient": (gradient, gradient),
    "tangent of gradient": (gradient, tangent),
    "gradient of tangent": (tangent, gradient),
    "third gradient": (gradient, gradient, gradient),
}


def derived(name, derivative):
    def build(x):
        y = TABLES[name](x)
        for step in DERIVATIVES[derivative]:
            y = step(y, x)
        return y

    return build
