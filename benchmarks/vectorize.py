"""Times per-example gradients by `graphc.vectorize` against `jax.vmap(jax.grad(...))`, in float32.

    RACE_JAX=/path/to/python python benchmarks/vectorize.py [case ...]

RACE_JAX names an interpreter that has JAX. Each system runs in a process of its own, so that one's spinning
threads do not slow the other. The exit status is 1 if their results differ.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# A loss takes the tensor namespace, a fold, the parameters and then one example.


def logistic(xp, fold, w, b, x, y):
    return xp.log1p(xp.exp(-y * (x @ w + b)))


def mlp(xp, fold, w1, b1, w2, b2, x, y):
    logits = xp.tanh(x @ w1 + b1) @ w2 + b2
    return xp.log(xp.exp(logits).sum()) - logits[y]


def recurrent(xp, fold, wx, wh, b, xs, y):
    state = fold(lambda x, h: xp.tanh(x @ wx + h @ wh + b), xs, xp.zeros_like(b))
    return ((state - y) ** 2).sum()


def data(case):
    """The parameters, and the batches."""
    rng = np.random.default_rng(0)

    def normal(*shape, scale=1.0):
        return np.asarray(scale * rng.standard_normal(shape), np.float32)

    def weights(*shapes):
        return [normal(*shape, scale=0.1) for shape in shapes]

    return {
        "logistic": (weights((100,), ()), [normal(4096, 100), np.sign(normal(4096))]),
        "mlp": (weights((64, 128), (128,), (128, 10), (10,)), [normal(128, 64), rng.integers(0, 10, 128)]),
        "recurrent": (weights((8, 32), (32, 32), (32,)), [normal(64, 50, 8), normal(64, 32)]),
    }[case]


def with_graphc(loss, parameters, batches):
    import graphc
    import graphc.tensor as T

    def fold(step, xs, start):
        return graphc.reduce(step, xs, start)[0]

    arrays = [*parameters, *batches]
    inputs = [T.TensorType(array.dtype, [False] * array.ndim)() for array in arrays]
    shared, mapped = inputs[: len(parameters)], inputs[len(parameters) :]
    gradients = graphc.vectorize(lambda *example: graphc.grad(loss(T, fold, *shared, *example), shared))
    f = graphc.function(inputs, gradients(*mapped))
    return lambda: f(*arrays)


def with_jax(loss, parameters, batches):
    import jax
    import jax.numpy as jnp

    def fold(step, xs, start):
        return jax.lax.scan(lambda h, x: (step(x, h), None), start, xs)[0]

    gradients = jax.grad(lambda shared, example: loss(jnp, fold, *shared, *example))
    f = jax.jit(jax.vmap(gradients, (None, 0)))
    arrays = jax.device_put((parameters, batches))
    return lambda: jax.block_until_ready(f(*arrays))


CASES = {loss.__name__: loss for loss in (logistic, mlp, recurrent)}
SYSTEMS = {"graphc": with_graphc, "jax": with_jax}


def measure(system, case, path):
    call = SYSTEMS[system](CASES[case], *data(case))
    results, times = [np.array(result) for result in call()], []
    while sum(times) < 1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    np.savez(path, np.median(times), *results)


def measured(python, system, case):
    """The median time of a call, and its results."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.npz")
        subprocess.run([python, __file__, case, "--measure", system, path], check=True)
        with np.load(path) as saved:
            seconds, *results = saved.values()
    return seconds, results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="case", help=", ".join(CASES))
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no case is called {min(unknown)!r}")
    if options.measure:
        return measure(options.measure[0], options.cases[0], options.measure[1])
    if "RACE_JAX" not in os.environ:
        parser.error("set RACE_JAX to a Python interpreter that has JAX")
    print(f"{'case':<12}{'graphc, ms':>12}{'JAX, ms':>12}{'speed-up':>12}")
    for case in options.cases or CASES:
        ours, got = measured(sys.executable, "graphc", case)
        theirs, expected = measured(os.environ["RACE_JAX"], "jax", case)
        for a, b in zip(got, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4, err_msg=case, strict=True)
        print(f"{case:<12}{ours * 1e3:>12.3f}{theirs * 1e3:>12.3f}{theirs / ours:>12.2f}")


if __name__ == "__main__":
    main()
