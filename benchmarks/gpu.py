"""Races graphc against JAX and torch.compile on a GPU, with the race's workloads scaled up to fill an H100.

    python benchmarks/gpu.py                   every fused and dense workload
    python benchmarks/gpu.py -k gelu dense     some workloads or kinds
    python benchmarks/gpu.py -c graphc         some contenders

Each contender has one process, and empty caches. Data starts and ends on the GPU, and nothing uses TF32.
Calls are timed ten at a time, until the GPU has finished the last.

Prints the median time of a call and, in brackets, the time to the first result. The ratios are the fastest
peer's time over graphc's. Bandwidth counts each argument and result once, as a share of what a plain copy
reaches. A result that differs from the first peer's is marked WRONG.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE / "race"), str(HERE.parent)]

import frontends  # noqa: E402
import probes  # noqa: E402
from race import print_head, print_row, show  # noqa: E402

CONTENDERS = ["graphc", "jax", "torch.compile"]
BATCH = 10
# The new value of some of each workload's lengths.
SCALES = {
    "masked_scale": {2048: 65536},
    "gelu": {1 << 21: 1 << 26},
    "softmax_loss": {2048: 65536},
    "layer_norm": {2048: 65536},
    "mixture": {5000: 500_000},
    "mlp": {128: 16384, 512: 2048},
    "attention": {128: 1024, 32: 256},
    "lstm_scan": {16: 4096},
    "lenet_conv": {64: 4096},
    "gp_linalg": {400: 4000},
}
WORKLOADS = probes.read_workloads(HERE / "race" / "workloads.py")


def scaled(name):
    loss, arrays, wrt = WORKLOADS[name][1]()
    for old, new in SCALES[name].items():
        arrays = list(probes.resized(arrays, old, new))
    if name == "gp_linalg":
        arrays[-1] = np.eye(len(arrays[-1]))
    return loss, arrays, wrt


class Graphc:
    def __init__(self):
        import graphc
        from graphc.runtime.cuda.device import current_device

        graphc.config.device, self.xp, cupy = "cuda", frontends.load("graphc"), current_device().numpy
        self.put, self.get = cupy.asarray, cupy.asnumpy
        self.wait = lambda results: cupy.cuda.Device().synchronize()

    def compile(self, loss, arrays, wrt):
        return self.xp.compile(loss, arrays, wrt)(arrays)


class Jax:
    def __init__(self):
        self.xp = frontends.load("jax")
        self.jax = jax = self.xp.jax
        jax.config.update("jax_default_matmul_precision", "highest")
        self.put, self.get = partial(jax.device_put, device=jax.devices("gpu")[0]), np.asarray
        self.wait = jax.block_until_ready

    def compile(self, loss, arrays, wrt):
        both = self.jax.value_and_grad(partial(loss, self.xp), tuple(range(wrt)))
        return partial(self.jax.jit(lambda *given: self.jax.tree.leaves(both(*given))), *arrays)


class Torch:
    def __init__(self):
        self.xp = frontends.load("torch.compile")
        self.torch = torch = self.xp.torch
        torch.backends.cudnn.allow_tf32 = False
        self.xp.arange = lambda length: torch.arange(length, device="cuda")
        self.put, self.get = lambda array: torch.from_numpy(array).cuda(), lambda x: x.cpu().numpy()
        self.wait = lambda results: torch.cuda.synchronize()

    def compile(self, loss, arrays, wrt):
        self.torch.compiler.reset()
        f = self.torch.compile(lambda *tensors: loss(self.xp, *tensors))
        free = [x.requires_grad_() for x in arrays[:wrt]]

        def call():
            cost = f(*arrays)
            return [cost.detach(), *self.torch.autograd.grad(cost, free)]

        return call


def median_time(contender, call):
    def batch():
        for _ in range(BATCH - 1):
            call()
        contender.wait(call())

    return probes.median_times(batch)[0] / BATCH


def measure(contender, loss, arrays, wrt):
    given = list(map(contender.put, arrays))
    contender.wait(given)
    start = time.perf_counter()
    call = contender.compile(loss, given, wrt)
    contender.wait(call())
    first = time.perf_counter() - start
    median = median_time(contender, call)
    results = list(map(contender.get, call()))
    samples = [y.ravel()[:: y.size // 1000 + 1].tolist() for y in results]
    return {
        "first": first,
        "call": median,
        "bytes": sum(x.nbytes for x in arrays + results),
        "samples": samples,
    }


def run_contender(name, workloads):
    """Prints a line of JSON for each workload that it finishes."""
    contender = {"graphc": Graphc, "jax": Jax, "torch.compile": Torch}[name]()
    square = np.ones((64, 64), "float32")
    measure(contender, lambda xp, x: xp.sum(xp.matmul(x, x)), [square], 1)
    if name == "graphc":
        block = contender.put(np.zeros(1 << 27, "float32"))
        seconds = median_time(contender, block.copy)
        print(json.dumps({"copy": 2 * block.nbytes / seconds}), flush=True)
    # torch.compile would spend minutes unrolling a loop.
    for workload in (w for w in workloads if name != "torch.compile" or "scan" not in w):
        try:
            print(json.dumps({workload: measure(contender, *scaled(workload))}), flush=True)
        except Exception:
            print(f"{name}, {workload}: {traceback.format_exc(-4)}", file=sys.stderr)


def figures_of(name, workloads):
    with tempfile.TemporaryDirectory() as caches:
        settings = dict.fromkeys(
            ["CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"], caches
        )
        command = [sys.executable, __file__, "--only", name, "-k", *workloads]
        output = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True).stdout
    return {
        key: value
        for line in output.splitlines()
        if line[:1] == "{"
        for key, value in json.loads(line).items()
    }


def agrees(ours, theirs):
    pairs = zip(ours["samples"], theirs["samples"], strict=True)
    return all(np.linalg.norm(np.subtract(a, b)) <= 5e-3 * np.linalg.norm(b) for a, b in pairs)


def report(figures, workloads):
    """Returns whether graphc finished everything, and with the right results."""
    copy, is_right = figures.get("graphc", {}).get("copy"), True
    print(f"A copy moves {copy / 1e9:.0f} GB/s.\n" if copy else "")
    print_head("workload", *figures, "call ratio", "first-result ratio", "bandwidth")
    for name in workloads:
        row = {contender: found[name] for contender, found in figures.items() if name in found}
        ours, peers = row.get("graphc"), [found for c, found in row.items() if c != "graphc"]
        cells = {c: f"{show(found['call'])} ({show(found['first'])})" for c, found in row.items()}
        cells |= {c: "WRONG" for c, found in row.items() if peers and not agrees(found, peers[0])}
        counts = cells.get("graphc", "WRONG") != "WRONG"
        is_right &= counts or "graphc" not in figures
        ratios = [
            f"{min(p[k] for p in peers) / ours[k]:.2f}" if counts and peers else "-"
            for k in ("call", "first")
        ]
        share = (
            f"{ours['bytes'] / ours['call'] / copy:.0%}" if counts and WORKLOADS[name][0] == "fused" else "-"
        )
        print_row(name, *(cells.get(c, "-") for c in figures), *ratios, share)
    return is_right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", nargs="+", default=list(SCALES), choices=[*SCALES, "fused", "dense"])
    parser.add_argument("-c", "--contenders", nargs="+", default=CONTENDERS, choices=CONTENDERS)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen = [name for name in SCALES if name in options.k or WORKLOADS[name][0] in options.k]
    if options.only:
        run_contender(options.only, chosen)
    else:
        sys.exit(not report({name: figures_of(name, chosen) for name in options.contenders}, chosen))
