"""Times the generated matrix product, or NumPy's, on shapes of several kinds.

    python benchmarks/matmul.py [--numpy] [--dtype float64] [case ...]

The two run in separate processes, because each one's spinning threads would slow the other.
"""

import argparse
import time
from functools import partial

import numpy as np

# The batch, rows, inner length and columns, and whether each operand lies by rows (N) or by columns (T).
CASES = {
    "recurrent": ((), 16, 128, 512, "NN"),
    "recurrent-back": ((), 16, 512, 128, "NN"),
    "recurrent-NT": ((), 16, 512, 128, "NT"),
    "recurrent-TN": ((), 128, 16, 512, "TN"),
    "medium": ((), 128, 784, 512, "NN"),
    "medium-NT": ((), 128, 512, 784, "NT"),
    "medium-TN": ((), 784, 128, 512, "TN"),
    "odd": ((), 301, 203, 107, "NN"),
    "skinny": ((), 128, 512, 10, "NN"),
    "skinny-NT": ((), 128, 10, 512, "NT"),
    "skinny-TN": ((), 512, 128, 10, "TN"),
    "deep-TN": ((), 32, 50000, 32, "TN"),
    "batch": ((32,), 128, 128, 64, "NN"),
    "batch-NT": ((32,), 128, 64, 128, "NT"),
    "batch-tiny": ((1000,), 8, 8, 8, "NN"),
    "large": ((), 1024, 1024, 1024, "NN"),
    "large-TN": ((), 1024, 1024, 1024, "TN"),
    "huge": ((), 2048, 2048, 2048, "NN"),
    "huge-NT": ((), 2048, 2048, 2048, "NT"),
    "huge-TN": ((), 2048, 2048, 2048, "TN"),
}


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_seconds(call, budget=0.25):
    times, stop = [], time.perf_counter() + budget
    while len(times) < 5 or time.perf_counter() < stop:
        times.append(seconds(call))
    return min(times)


def measure(name, dtype, with_numpy):
    batch, rows, inner, columns, layouts = CASES[name]
    swap = [*range(len(batch)), len(batch) + 1, len(batch)]
    shapes = [(rows, inner), (inner, columns)]
    arrays = [
        np.random.default_rng(0).random(batch + (shape if layout == "N" else shape[::-1]), dtype)
        for shape, layout in zip(shapes, layouts, strict=True)
    ]

    def oriented(operands):
        return [
            x if layout == "N" else x.transpose(swap) for x, layout in zip(operands, layouts, strict=True)
        ]

    if with_numpy:
        call = partial(np.matmul, *oriented(arrays), out=np.empty((*batch, rows, columns), dtype))
    else:
        import graphc
        import graphc.tensor as T

        inputs = [T.TensorType(dtype, (False,) * len(swap))() for _ in arrays]
        call = partial(graphc.function(inputs, T.matmul(*oriented(inputs))), *arrays)
    first, best = seconds(call), best_seconds(call)
    return first, best, 2 * np.prod(batch) * rows * inner * columns / best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--numpy", action="store_true")
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    print(f"{'case':16}{'first call, ms':>16}{'best call, us':>16}{'GFLOP/s':>10}")
    for name in options.cases:
        first, best, rate = measure(name, options.dtype, options.numpy)
        print(f"{name:16}{first * 1e3:16.1f}{best * 1e6:16.1f}{rate / 1e9:10.0f}")


if __name__ == "__main__":
    main()
