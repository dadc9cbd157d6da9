"""Times transposed reads against plain ones, and short rows whose length varies against a fixed length.

    python benchmarks/layouts.py [--dtype float64] [--varying] [--library numpy | jax] [case ...]

It prints microseconds of processor time, so run it with one thread. With --varying, the transposes take
their lengths at run time.
"""

import argparse
import time
from functools import partial

import numpy as np

SQUARES = [(n, n) for n in (64, 100, 256, 501, 1024, 1203, 2048, 4096)]
# What is computed, with `t` as the transpose or as nothing; the axes; and the shapes before the transpose.
TRANSPOSES = {
    "copy": (lambda t, x, y: t(x), (1, 0), [*SQUARES, (100_000, 24), (24, 100_000)]),
    "add": (lambda t, x, y: y + t(x), (1, 0), SQUARES),
    "sum": (lambda t, x, y: (x * t(x)).sum(), (1, 0), SQUARES),
    "batch": (lambda t, x, y: t(x), (0, 2, 1), [(64, 64, 64), (32, 197, 197), (2000, 16, 16)]),
    "reverse": (lambda t, x, y: t(x), (2, 1, 0), [(64, 64, 64), (101, 103, 105), (128, 128, 128)]),
    "channels-last": (lambda t, x, y: t(x), (0, 2, 3, 1), [(16, 64, 28, 28), (16, 3, 224, 224)]),
    "channels-first": (lambda t, x, y: t(x), (0, 3, 1, 2), [(16, 28, 28, 64), (16, 224, 224, 3)]),
    "heads": (lambda t, x, y: t(x), (0, 2, 1, 3), [(8, 256, 12, 64)]),
}
ROWS = {
    "softmax": lambda xp, x: (xp.exp(x - xp.logsumexp(x, 1)[:, None]) * x).sum(),
    "logsumexp": lambda xp, x: xp.logsumexp(x, 1).sum(),
    "norm": lambda xp, x: xp.sqrt((x * x).sum(1)).sum(),
    "row-sum": lambda xp, x: (x.sum(1) ** 2).sum(),
}
ROW_COUNT, ROW_LENGTHS = 20_000, (2, 3, 5, 8, 10, 16)


def microseconds(call):
    call()
    times = []
    for _ in range(5):
        start, count = time.process_time(), 0
        while (spent := time.process_time() - start) < 0.004:
            call()
            count += 1
        times.append(spent / count)
    return min(times) * 1e6


def prepared(library, build, arrays, earlier=None):
    """A call on the arrays. A function of graphc's is first called on the `earlier` ones."""
    if library == "numpy":
        return lambda: np.array(build(*arrays), order="C", copy=None)
    if library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        f, arrays = jax.jit(build), jax.device_put(arrays)
        return lambda: jax.block_until_ready(f(*arrays))
    import graphc
    import graphc.tensor as T

    inputs = [T.TensorType(array.dtype.name, [False] * array.ndim)() for array in arrays]
    f = graphc.function(inputs, build(*inputs), on_unused_input="ignore")
    if earlier:
        f(*earlier)
    return partial(f, *arrays)


def time_transposes(name, options):
    build, axes, shapes = TRANSPOSES[name]
    for shape in shapes:
        x = np.random.default_rng(0).random(shape, options.dtype)
        y = np.ascontiguousarray(x.transpose(axes))
        earlier = [np.ones(np.add(z.shape, 1), z.dtype) for z in (x, y)] if options.varying else None
        turned, plain = (
            microseconds(prepared(options.library, partial(build, t), [x, y], earlier))
            for t in (lambda z: z.transpose(axes), lambda z: -z)
        )
        print(f"{name:15}{shape!s:20}{turned:10.1f} plain {plain:10.1f} ratio {turned / plain:5.2f}")


def with_gradient(library, cost, x):
    if library == "jax":
        import jax

        xp = argparse.Namespace(exp=jax.numpy.exp, sqrt=jax.numpy.sqrt, logsumexp=jax.nn.logsumexp)
        return jax.value_and_grad(partial(cost, xp))(x)
    import graphc
    import graphc.tensor as T

    return [value := cost(T, x), graphc.grad(value, x)]


def time_rows(name, options):
    build = partial(with_gradient, options.library, ROWS[name])
    for length in ROW_LENGTHS:
        x, other = (np.random.default_rng(0).random((ROW_COUNT, n), options.dtype) for n in (length, 7))
        fixed = microseconds(prepared(options.library, build, [x]))
        call = prepared(options.library, build, [x], [other])
        varying = microseconds(call)
        print(
            f"{name:10}{length:3}: fixed {fixed:8.1f}, varying {varying:8.1f}, ratio {varying / fixed:5.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[*TRANSPOSES, *ROWS])
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--library", choices=["graphc", "numpy", "jax"], default="graphc")
    parser.add_argument("--varying", action="store_true")
    options = parser.parse_args()
    for name in options.cases:
        if name in TRANSPOSES:
            time_transposes(name, options)
        elif options.library != "numpy":  # it has no gradients
            time_rows(name, options)


if __name__ == "__main__":
    main()
