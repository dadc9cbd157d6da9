"""Times the product of a large matrix with a vector, in float32 and in the 16-bit floats.

GRAPHC_NUM_THREADS=1 python benchmarks/halves.py
"""

from functools import partial

import numpy as np
from matmul import best_seconds

import graphc
import graphc.tensor as T

SHAPES = [(8192, 8192), (50257, 768), (9001, 7003)]
DTYPES = ("float32", "float16", "bfloat16")


def milliseconds(matrix, dtype, on_left):
    x = T.vector(dtype=dtype)
    w = graphc.shared(matrix.astype(dtype), borrow=True)
    f = graphc.function([x], x @ w if on_left else w @ x)
    return 1e3 * best_seconds(partial(f, np.ones(matrix.shape[0 if on_left else 1], dtype)))


def main():
    print(
        f"{'matrix':16}{'product':8}" + "".join(f"{dtype + ', ms':>14}" for dtype in DTYPES) + "  speed-ups"
    )
    for shape in SHAPES:
        matrix = np.random.default_rng(0).standard_normal(shape, "float32")
        for on_left in (False, True):
            times = [milliseconds(matrix, dtype, on_left) for dtype in DTYPES]
            columns = "".join(f"{t:14.1f}" for t in times) + "".join(
                f"{times[0] / t:6.2f}" for t in times[1:]
            )
            print(f"{shape!s:16}{'x @ w' if on_left else 'w @ x':8}{columns}")


if __name__ == "__main__":
    main()
