"""What custom gradients cost.

    python benchmarks/custom_gradients.py [override] [python] [checkpoint]

override    a gradient given by `custom_gradient`, against the same maths written out
python      what a `CustomOp` adds to a call, beyond the time of its own methods
checkpoint  the peak memory of a deep network's gradient, with and without `checkpoint`
"""

import argparse
import multiprocessing
import re
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import graphc
import graphc.tensor as T

LAYERS, BLOCKS, BATCH, WIDTH = 64, 8, 65536, 64


def best_times(*calls):
    """Microseconds for each call. They take turns, so that a busy moment slows them alike."""
    for call in calls:
        call()
    number = max(1, int(0.002 * 10 / timeit.timeit(calls[0], number=10)))
    rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(100)]
    return np.min(rounds, axis=0) / number * 1e6


def swish(x):
    gate = T.nnet.sigmoid(x)
    y = x * gate
    return y, lambda g: g * (gate + y * (1 - gate))


def override():
    x = T.fvector("x")
    cost = (graphc.custom_gradient(swish)(x) ** 2).sum()
    overridden = graphc.function([x], [cost, graphc.grad(cost, x)])
    y, backward = swish(x)
    written_out = graphc.function([x], [(y**2).sum(), backward(2 * y)])
    for size in (16, 4096, 1 << 20):
        value = np.linspace(-3, 3, size, dtype="float32")
        np.testing.assert_allclose(overridden(value)[1], written_out(value)[1], rtol=1e-5)
        ours, plain = best_times(partial(overridden, value), partial(written_out, value))
        print(f"override, {size:7} floats: {ours:7.2f} us, written out {plain:7.2f}, {ours / plain - 1:+.1%}")


class Identity(graphc.CustomOp):
    """Its methods take next to no time, so all that it adds is overhead."""

    def forward(self, ctx, x):
        return x

    def backward(self, ctx, g):
        return g


def python():
    x, value = T.vector("x"), np.ones(16)
    costs = [T.sin(layer(2 * x)).sum() for layer in (Identity(), lambda h: h)]
    for name, outputs in [("forward", costs), ("and backward", [[y, graphc.grad(y, x)] for y in costs])]:
        ours, plain = best_times(*(partial(graphc.function([x], y), value) for y in outputs))
        print(f"CustomOp, {name:12}: {ours:.2f} us, without it {plain:.2f} us, adds {ours - plain:.2f} us")


def peak_megabytes():
    """Needs Linux. `getrusage` will not do, since its peak starts at that of the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def deep_gradient(checkpointed):
    """How far calls raise the peak memory of the process, that peak, and the seconds that a call takes."""
    rng = np.random.default_rng(0)
    weights = [graphc.shared(rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype("f")) for _ in range(LAYERS)]

    def block(h, start):
        for w in weights[start : start + LAYERS // BLOCKS]:
            h = T.tanh(h @ w)
        return h

    h = x = T.fmatrix("x")
    for start in range(0, LAYERS, LAYERS // BLOCKS):
        h = (graphc.checkpoint(block) if checkpointed else block)(h, start)
    f = graphc.function([x], graphc.grad((h * h).mean(), weights))
    data, before = rng.standard_normal((BATCH, WIDTH), "float32"), peak_megabytes()
    f(data)
    started = time.perf_counter()
    f(data)
    return peak_megabytes() - before, peak_megabytes(), time.perf_counter() - started


def checkpoint():
    found = []
    for checkpointed in (False, True):
        # A process's peak never falls, so each measurement needs a new one.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rise, peak, seconds = process.submit(deep_gradient, checkpointed).result()
        name = f"in {BLOCKS} blocks" if checkpointed else "plain"
        print(f"{LAYERS} layers, {name:11}: peak {peak:.0f} MB, {rise:.0f} from calls; {seconds:.2f} s")
        found.append((peak, rise))
    print("checkpoint cuts the peak {:.1f} times, and the calls' share {:.1f}".format(*np.divide(*found)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (override, python, checkpoint)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help="all of them by default")
    names = parser.parse_args().parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in names:
        parts[name]()
