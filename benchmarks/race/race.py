"""Races graphc against its peers on value-and-gradient workloads, one process per measurement.

    race.py                                   every workload; graphc and jax
    race.py -k gelu mlp -c graphc torch       some workloads, some contenders
    race.py --python jax=VENV/bin/python      a contender that lives in another environment
                                              (or set RACE_JAX, RACE_TORCH, RACE_PYTENSOR, RACE_THEANO)

Prints the median time of a call (the best of --rounds interleaved rounds) and, in brackets, the time
from building the graph to the first result with empty caches, after imports and one trivial
compilation. The ratios are the fastest peer's time over graphc's; for the first result only compiling
peers count. Results are taken at the first call and, on changed data, after the last; one that differs
from the first peer's is marked WRONG and does not count.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent


def read_workloads(path):
    spec = importlib.util.spec_from_file_location("raced", path)
    module = sys.modules["raced"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {w.__name__: (kind, w) for kind, group in module.KINDS.items() for w in group}


def measure(path, name, contender, out):
    import frontends

    xp = frontends.load(contender)
    if importlib.util.find_spec("scipy"):
        importlib.import_module("scipy.linalg")
    xp.compile(lambda xp, x: xp.sum(x * x), [np.ones(3)], 1)([np.ones(3)])()
    loss, arrays, wrt = read_workloads(path)[name][1]()
    start = time.perf_counter()
    bind = xp.compile(loss, arrays, wrt)
    call = bind(arrays)
    results = [np.array(r) for r in call()]
    first = time.perf_counter() - start

    def timed(calls):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls

    timed(2)
    calls = max(1, int(0.1 / timed(3)))
    median = statistics.median(timed(calls) for _ in range(9))
    for array in arrays[:wrt]:
        array *= 0.9
    np.savez(out, *results, *map(np.array, bind(arrays)()), times=[first, median])


def run(args, name, contender, tmp):
    family = contender.split(".")[0]
    python = args.python.get(family) or os.environ.get("RACE_" + family.upper(), sys.executable)
    os.makedirs(tmp, mode=0o700, exist_ok=True)
    env = dict(
        os.environ,
        NUMBA_CACHE_DIR=tmp,
        TORCHINDUCTOR_CACHE_DIR=tmp,
        PYTENSOR_FLAGS="base_compiledir=" + tmp,
        THEANO_FLAGS="blas.ldflags=-lopenblas,base_compiledir=" + tmp,
    )
    command = [python, __file__, "--measure", args.workloads, name, contender, tmp + ".npz"]
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=args.timeout)
    except subprocess.TimeoutExpired:
        return "timed out"
    if done.returncode:
        print(f"{name}/{contender}: {done.stderr.strip()[-300:]}", file=sys.stderr)
        return "failed"
    with np.load(tmp + ".npz") as saved:
        first, call = saved["times"]
        return {
            "first": first,
            "call": call,
            "results": [saved[f"arr_{i}"] for i in range(len(saved.files) - 1)],
        }


def run_rounds(args, name):
    """Later rounds keep the caches of the first, whose time to the first result stands."""
    with tempfile.TemporaryDirectory() as tmp:
        # torch.compile would spend minutes unrolling a loop.
        entrants = [c for c in args.contenders if not (c == "torch.compile" and "scan" in name)]
        row = {c: run(args, name, c, f"{tmp}/{c}") for c in entrants}
        for contender in list(row) * (args.rounds - 1):
            best = row[contender]
            if isinstance(best, dict):
                again = run(args, name, contender, f"{tmp}/{contender}")
                row[contender] = (
                    again
                    if isinstance(again, str)
                    else dict(again, first=best["first"], call=min(best["call"], again["call"]))
                )
    return row


def agrees(results, reference):
    tolerance = 2e-3 if reference[-1].dtype == np.float32 else 1e-8
    return len(results) == len(reference) and all(
        a.shape == b.shape and np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)
        for a, b in zip(results, reference, strict=True)
    )


def show(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def race(args, name):
    row = run_rounds(args, name)
    peers = [r for c, r in row.items() if c != "graphc" and isinstance(r, dict)]
    for contender, result in row.items():
        if peers and isinstance(result, dict) and not agrees(result["results"], peers[0]["results"]):
            row[contender] = "WRONG"
    times = {c: {k: r[k] for k in ("first", "call")} for c, r in row.items() if isinstance(r, dict)}
    ratios = {}
    for figure, left_out in (("call", {"graphc"}), ("first", {"graphc", "torch"})):
        others = [t[figure] for c, t in times.items() if c not in left_out]
        if others and "graphc" in times:
            ratios[figure] = min(others) / times["graphc"][figure]
    cells = [
        f"{show(times[c]['call'])} ({show(times[c]['first'])})" if c in times else row.get(c, "-")
        for c in args.contenders
    ]
    cells += [f"{ratios[f]:.2f}" if f in ratios else "-" for f in ("call", "first")]
    print("|", " | ".join([name, *cells]), "|", flush=True)
    return {"times": times, "ratios": ratios, "absent": {c: r for c, r in row.items() if c not in times}}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-k", nargs="+", default=[], help="workloads or kinds, by name")
    parser.add_argument(
        "-c",
        "--contenders",
        nargs="+",
        default=["graphc", "jax"],
        choices=["graphc", "jax", "torch", "torch.compile", "pytensor", "theano"],
    )
    parser.add_argument("--python", nargs="+", default=[], metavar="CONTENDER=PATH")
    parser.add_argument("--workloads", default=str(HERE / "workloads.py"))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=240)
    parser.add_argument("--json", help="also write the figures to this file")
    args = parser.parse_args()
    args.python = dict(pair.split("=", 1) for pair in args.python)

    print("| workload |", " | ".join(args.contenders), "| call ratio | first-result ratio |")
    print("|---" * (len(args.contenders) + 3) + "|")
    table = {
        name: dict(race(args, name), kind=kind)
        for name, (kind, _) in read_workloads(args.workloads).items()
        if not args.k or name in args.k or kind in args.k
    }
    kinds = dict.fromkeys(row["kind"] for row in table.values())
    for kind, figure in [(kind, "call") for kind in kinds] + [("all", "call"), ("all", "first")]:
        ratios = [row["ratios"].get(figure) for row in table.values() if kind in ("all", row["kind"])]
        if ratios and all(ratios):
            mean = statistics.geometric_mean(ratios)
            print(f"{kind}, {figure}: geometric mean {mean:.2f}, worst {min(ratios):.2f}")
    if args.json:
        Path(args.json).write_text(json.dumps(table, indent=1))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        main()
