"""The tools that walk a graph neither recurse over it, nor write more than in proportion to it."""

import inspect
import pickle
import sys
from contextlib import contextmanager

import pytest

import graphc
import graphc.tensor as T
from graphc.inspection.formula import formula


def chain(count):
    x = y = T.dscalar()
    for _ in range(count):
        y = T.sin(y) + 1
    return x, y


def paths(count):
    x = y = T.dscalar()
    for _ in range(count):
        y = y * y
    return x, y


def nested(count):
    x = T.dscalar()
    op = graphc.OpFromGraph([x], [x * x])
    for _ in range(count):
        op = graphc.OpFromGraph([x], [op(x) + 1], grad_overrides=lambda xs, gs, op=op: [gs[0] * op(*xs)])
    return x, op(x)


@contextmanager
def few_frames():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 50)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def sizes(y):
    pickled = pickle.dumps(y)
    texts = graphc.debugprint(pickle.loads(pickled), file="str"), formula(y), graphc.draw(y).source
    return [len(pickled), *map(len, texts), len(graphc.to_networkx(y))]


@pytest.mark.parametrize("build", [chain, paths, nested])
def test_twice_the_graph_takes_twice_the_room(build):
    small, large = (y + graphc.grad(y, x) for x, y in map(build, (60, 120)))
    before = sizes(small)
    with few_frames():
        after = sizes(large)
    assert all(new < 2.6 * old for old, new in zip(before, after, strict=True)), (before, after)
