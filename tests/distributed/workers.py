"""Sends functions to the workers of Dask or joblib, each task with a pickle of its own, and prints a report.

It is a script, so that its ops belong to `__main__`, as a user's do.
"""

import json
import os
import sys

import numpy as np
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T


@graphc.as_op([T.dvector], [T.dvector])
def running_total(values):
    return np.cumsum(values)


class Cube(graphc.CustomOp):
    def forward(self, ctx, x):
        ctx.save_for_backward(x)
        return x**3

    def backward(self, ctx, g):
        return 3 * g * ctx.saved_tensors[0] ** 2


class Scale(graphc.Op):
    itypes = otypes = (T.dvector,)

    def __init__(self, factor):
        self.factor = factor

    def perform(self, node, inputs, storage):
        storage[0][0] = self.factor * inputs[0]


@graphc.custom_gradient
def rounded(x):
    return T.round(x), lambda g: 2 * g


def shifter(offset):
    return graphc.as_op([T.dvector], [T.dvector])(lambda values: values + offset)


def model(number):
    """All models have the same code, but other values in their shared variables, ops and closures."""
    x, w = T.dvector("x"), graphc.shared(float(number), "w")
    slope = graphc.grad((Cube()(x) + w * rounded(x)).sum(), x)
    outputs = [slope, running_total(x), Scale(number)(x), shifter(number)(x)]
    return graphc.function([x], outputs, updates={w: w + 1}), w


def expected(number, x):
    return [3 * x**2 + 2 * number, np.cumsum(x), number * x, x + number]


def compilations():
    """How often the compiler has run in this process, since the first time that this was called there."""
    from graphc.runtime.native import compiler

    if not hasattr(compiler, "runs"):
        compiler.runs, original = [], compiler.compile_graph
        compiler.compile_graph = lambda *given: compiler.runs.append(None) or original(*given)
    return len(compiler.runs)


def task(function, x):
    before = compilations()
    return os.getpid(), function(x), compilations() - before


def on_dask(tasks):
    from dask.base import tokenize
    from dask.distributed import Client, LocalCluster

    (f, w), other = model(1), model(2)[0]
    token = tokenize(f, ensure_deterministic=True)
    assert token == tokenize(f) != tokenize(other)
    w.set_value(5.0)
    assert tokenize(f) != token, "a task's result depends on the shared variables"

    quiet = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **quiet) as cluster,
        Client(cluster) as client,
    ):
        results = client.gather([client.submit(task, *arguments) for arguments in tasks])
        assert_allclose(client.submit(*tasks[0]).result(), results[0][1])
    return results


def on_joblib(tasks):
    from joblib import Parallel, delayed

    # joblib maps an array of this size from a file, which it writes once for each array object.
    table = graphc.shared(np.zeros((4096, 64)))
    count = graphc.function([], table.sum(), updates={table: T.inc_subtensor(table[1], 1)})
    read = graphc.function([], table.sum(), "reference")
    with Parallel(n_jobs=2, backend="loky", batch_size=1) as parallel:
        for _ in range(3):
            assert parallel([delayed(read)()]) == [count()]
        return parallel(delayed(task)(*arguments) for arguments in tasks)


if __name__ == "__main__":
    models, x = [model(number) for number in range(10)], np.linspace(0, 2, 5)
    results = {"dask": on_dask, "joblib": on_joblib}[sys.argv[1]]([(f, x) for f, _ in models])
    counts = {}
    for number, ((_, w), (worker, values, compiled)) in enumerate(zip(models, results, strict=True)):
        assert_allclose(values, expected(number, x))
        assert w.get_value() == number, "a worker updates its own copy"
        counts[worker] = counts.get(worker, 0) + compiled
    assert os.getpid() not in counts
    print(json.dumps(list(counts.values())))
