"""Prints the errors in docs/maths.md, and times, for all routines or those named on the command line."""

import sys
import timeit

import numpy as np
from codegen.maths.cases import CASES, DTYPES, errors_in_ulps
from codegen.maths.kernels import TARGETS, kernel

SAMPLES = {"float32": 300_000, "float64": 3_000}
TIMED_ELEMENTS = 16_384


def worst_error(name, dtype):
    return max(
        errors_in_ulps(name, kernel(name, dtype, target), SAMPLES[dtype])[1].max() for target in TARGETS
    )


def nanoseconds_per_element(name, dtype):
    buffer = np.random.default_rng(0).uniform(0.1, 0.9, 3 * TIMED_ELEMENTS).astype(dtype)
    x = buffer.ctypes.data + -buffer.ctypes.data % 64
    # An odd distance keeps loads from aliasing recent stores.
    result = x + TIMED_ELEMENTS * buffer.itemsize + 2048
    run = kernel(name, dtype, "host").run
    seconds = min(timeit.repeat(lambda: run(result, x, x, x, TIMED_ELEMENTS), number=5, repeat=100)) / 5
    return seconds / TIMED_ELEMENTS * 1e9


if __name__ == "__main__":
    print("| Routine | Bound | Worst, float32 | Worst, float64 | ns, float32 | ns, float64 |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or CASES:
        errors = [f"{worst_error(name, dtype):.1f}" for dtype in DTYPES]
        times = [f"{nanoseconds_per_element(name, dtype):.2f}" for dtype in DTYPES]
        print(f"| {' | '.join([name, str(CASES[name].bound), *errors, *times])} |", flush=True)
