"""Times an `elementwise` kernel against the same loop under `numba.njit`. Both return a new array.

    GRAPHC_NUM_THREADS=1 python benchmarks/numba_kernels.py [--dtype float32]
    python benchmarks/numba_kernels.py

Numba's loop always runs on one thread.
"""

import argparse
import math
import time

import numba
import numpy as np

import graphc
import graphc.tensor as T

LENGTHS = (10, 1000, 30_000, 2_000_000)


def polynomial(x):
    return (x * x + x) * x


def huber(x):
    return 0.5 * x * x if abs(x) < 1 else abs(x) - 0.5


def checked_root(x):
    if x < 0:
        raise ValueError("negative")
    return math.sqrt(x)


def softplus(x):
    return math.log1p(math.exp(x))


def lambert(x):
    w = math.log1p(x)
    for _ in range(6):
        w -= (w * math.exp(w) - x) / ((w + 1) * math.exp(w))
    return w


def numba_loop(function):
    scalar = numba.njit(error_model="numpy")(function)

    @numba.njit
    def loop(x):
        y = np.empty_like(x)
        for i in range(len(x)):
            y[i] = scalar(x[i])
        return y

    return loop


def best_seconds(functions, value, budget=0.3):
    """The functions take turns, so that a busy machine slows them alike."""
    repeats, best = max(1, 20_000 // len(value)), [math.inf] * len(functions)
    rounds, stop = 0, time.perf_counter() + budget
    while rounds < 3 or time.perf_counter() < stop:
        rounds += 1
        for position, function in enumerate(functions):
            start = time.perf_counter()
            for _ in range(repeats):
                function(value)
            best[position] = min(best[position], (time.perf_counter() - start) / repeats)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float64")
    dtype = parser.parse_args().dtype
    print(f"{'function':14}{'length':>10}{'graphc, us':>14}{'Numba, us':>14}{'ratio':>8}")
    for function in (polynomial, huber, checked_root, softplus, lambert):
        x, kernel, loop = T.vector(dtype=dtype), graphc.elementwise(function), numba_loop(function)
        for length in LENGTHS:
            value = 2 * np.random.default_rng(0).random(length, dtype)
            compiled = graphc.function([x], kernel(x))
            np.testing.assert_allclose(compiled(value), loop(value), rtol=1e-6)
            ours, theirs = best_seconds([compiled, loop], value)
            print(
                f"{function.__name__:14}{length:10}{ours * 1e6:14.2f}{theirs * 1e6:14.2f}{ours / theirs:8.2f}"
            )


if __name__ == "__main__":
    main()
