"""Time and memory of long loops, each in a process of its own.

A damped pendulum is stepped forward and read only at its last state. Time per step, compile time and peak
memory should not depend on the number of steps.
"""

import resource
import subprocess
import sys
import time

STEPS = (10_000, 100_000, 1_000_000, 10_000_000)


def measure(steps):
    import numpy as np

    import graphc
    import graphc.tensor as T

    def step(angle, speed):
        return angle + 0.01 * speed, speed - 0.01 * T.sin(angle) + 0.0001 * (0.1 - speed)

    graphc.function([], T.constant(1.0) + 1)()  # the shared runtime is not the loop's cost
    angles = np.linspace(0.1, 1, 16)
    start, began = T.vector(), time.perf_counter()
    (path, _), _ = graphc.scan(step, outputs_info=[start, T.zeros_like(start)], n_steps=steps)
    f = graphc.function([start], path[-1])
    f(angles)
    first = time.perf_counter() - began
    best = float("inf")
    for _ in range(5):
        began = time.perf_counter()
        f(angles)
        best = min(best, time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"| {steps:,} | {best / steps * 1e9:.1f} ns | {(first - best) * 1e3:.0f} ms | {peak:.0f} MB |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(int(sys.argv[1]))
    else:
        print("| Steps | Time per step | Building and compiling | Peak memory of the process |")
        print(
            "|---|---|---|---|",
            flush=True,
        )
        for count in STEPS:
            subprocess.run([sys.executable, __file__, str(count)], check=True)
