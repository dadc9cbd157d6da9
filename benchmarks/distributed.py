"""Times a training step on one single-thread rank, and on two that each take half of the batch.

    python benchmarks/distributed.py [--ranks 2] [--rounds 3] [--mpiexec PATH]

The model is a float32 network of 512-512-512-10 on a batch of 4,096, so matrix products take most of a step.
The jobs alternate, and each figure is the best of their medians. The exit status is 1 if their losses differ.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

WIDTHS, BATCH, STEPS = (512, 512, 512, 10), 4096, 30
ONE_THREAD = dict.fromkeys(["GRAPHC_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def timed(function, arguments, calls):
    """The median time of a call after the first, and the last result."""
    function(*arguments)
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return float(np.median(times)), float(result)


def run_rank():
    import graphc
    import graphc.tensor as T
    from graphc import distributed

    rng, x, y = np.random.default_rng(0), T.fmatrix("x"), T.lvector("y")
    weights, h = [], x
    for inputs, outputs in itertools.pairwise(WIDTHS):
        w = graphc.shared(rng.normal(0, inputs**-0.5, (inputs, outputs)).astype("float32"))
        weights += [w, b := graphc.shared(np.zeros(outputs, "float32"))]
        logits = h @ w + b
        h = T.tanh(logits)
    loss = T.nnet.categorical_crossentropy(T.nnet.softmax(logits), y).mean()
    loss, *gradients = distributed.average_gradients([loss, *graphc.grad(loss, weights)], x.shape[0])
    updates = [(w, w - 0.1 * g) for w, g in zip(weights, gradients, strict=True)]

    data = rng.normal(size=(BATCH, WIDTHS[0])).astype("float32"), rng.integers(WIDTHS[-1], size=BATCH)
    shard = [np.array_split(array, distributed.size())[distributed.rank()] for array in data]
    step, final = timed(graphc.function([x, y], loss, updates=updates), shard, STEPS)
    number = T.dscalar()
    latency, ranks = timed(graphc.function([number], distributed.allreduce(number)), [1.0], 1000)
    if distributed.rank() == 0:
        print(json.dumps({"step": step, "loss": final, "latency": latency, "ranks": ranks}))


def run_job(mpiexec, ranks):
    command = [mpiexec, "-n", str(ranks), sys.executable, __file__, "--as-rank"]
    output = subprocess.check_output(command, env=os.environ | ONE_THREAD, text=True, timeout=600)
    figures = json.loads(output.splitlines()[-1])
    if figures["ranks"] != ranks:
        sys.exit(f"{mpiexec} does not belong to the MPI library that mpi4py uses.")
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    beside_python = shutil.which("mpiexec.gforker", path=Path(sys.executable).parent)
    parser.add_argument("--mpiexec", default=beside_python or "mpiexec")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        return run_rank()

    rounds = [[run_job(options.mpiexec, n) for n in (1, options.ranks)] for _ in range(options.rounds)]
    one, many = (min(jobs, key=lambda job: job["step"]) for jobs in zip(*rounds, strict=True))
    print("| Ranks | Step | Speed-up | Final loss | A call that sums one number |\n|---|---|---|---|---|")
    for job in (one, many):
        print(
            f"| {job['ranks']:.0f} | {job['step'] * 1e3:.1f} ms | {one['step'] / job['step']:.2f} "
            f"| {job['loss']:.5f} | {job['latency'] * 1e6:.0f} µs |"
        )
    return int(not np.isclose(one["loss"], many["loss"], rtol=1e-4))


if __name__ == "__main__":
    sys.exit(main())
