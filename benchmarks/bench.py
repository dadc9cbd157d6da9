"""Reproduces the figures of docs/performance.md, as Markdown tables, and draws its chart.

    bench.py                              everything, which is slow: the peers take minutes to compile
    bench.py race cache -k small gelu     some parts, on some kinds or workloads
    bench.py --python jax=VENV/bin/python torch=... pytensor=...
                                          where the peers live (or set RACE_JAX, RACE_TORCH, RACE_PYTENSOR)

The parts:

    race      each call and the first result, against the peers; race/race.py has the method
    cache     the first result with an empty cache, and then in a second process
    import    importing graphc, against importing NumPy
    lengths   a call whose length is a run-time argument, against one that is compiled for it
    memory    the peak memory of a call, against JAX's (Linux only)
    data      time and memory for ten times the data (Linux only)
    nodes     the time to the first result for ten times the nodes
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE / "race"))

import probes  # noqa: E402
from race import CONTENDERS, new_parser, parse, print_head, print_row, race_all, show  # noqa: E402


def workloads(args, kinds=None):
    for path, chosen in args.chosen.items():
        yield from ((path, name) for name, kind in chosen.items() if kinds is None or kind in kinds)


def completed(name, *results):
    """Prints the row of a measurement that gave no figure."""
    reason = next((result for result in results if isinstance(result, str)), None)
    if reason:
        print_row(name, reason)
    return not reason


def megabytes(count):
    return f"{count / 2**20:.1f} MiB"


def cache(args):
    """With the race's warm-up, and without it: then loading LLVM and building the runtime count too."""
    print_head("workload", "cold", "cached", "ratio", "cold, no warm-up", "cached, no warm-up", "ratio")
    figures = {}
    for path, name in workloads(args):
        runs = []
        for warm_up in [True, False] * args.rounds:
            with tempfile.TemporaryDirectory() as tmp:
                runs += [
                    probes.run(args, "graphc", tmp, probes.first_result, path, name, warm_up) for _ in "12"
                ]
        if completed(name, *runs):
            cold, cached, bare_cold, bare_cached = (min(runs[column::4]) for column in range(4))
            pairs = ((cold, cached), (bare_cold, bare_cached))
            print_row(name, *(cell for a, b in pairs for cell in (show(a), show(b), f"{b / a:.2f}")))
            figures[name] = {
                "cold": cold,
                "cached": cached,
                "bare cold": bare_cold,
                "bare cached": bare_cached,
            }
    return figures


def imports(args):
    """Each in a fresh process, from compiled bytecode as an installed package has it."""
    statements = ["import numpy", "import graphc", "import graphc, graphc.tensor", "from graphc import *"]
    program = "from time import perf_counter as now; start = now(); {}; print(now() - start)"
    with tempfile.TemporaryDirectory() as tmp:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": tmp, "PYTHONDONTWRITEBYTECODE": ""}
        times = [
            float(subprocess.check_output([sys.executable, "-c", program.format(statement)], env=environment))
            for statement in statements * (1 + 4 * args.rounds)
        ]
    figures = {statement: min(times[i :: len(statements)]) for i, statement in enumerate(statements)}
    print_head("statement", "time", "ratio")
    for statement, time in figures.items():
        print_row(f"`{statement}`", show(time), f"{time / figures['import numpy']:.2f}")
    return figures


def lengths(args):
    print_head("workload", "length", "specialised", "run-time", "ratio")
    figures = {}
    for path, name in workloads(args):
        with tempfile.TemporaryDirectory() as tmp:
            runs = [
                probes.run(args, "graphc", tmp, probes.run_time_length, path, name)
                for _ in range(args.rounds)
            ]
        if completed(name, *runs):
            row = figures[name] = {key: min(run[key] for run in runs) for key in runs[0]}
            exact, general = row["specialised"], row["run-time"]
            print_row(name, row["length"], show(exact), show(general), f"{general / exact:.2f}")
    return figures


def peak_memory(args, contender, *arguments):
    # Large blocks then go back to the system when they are freed, so none is reused unseen.
    allocator = {"MALLOC_MMAP_THRESHOLD_": "65536"}
    with tempfile.TemporaryDirectory() as tmp:
        if contender == "graphc":  # fills the cache
            probes.run(args, contender, tmp, probes.memory, *arguments)
        return probes.run(args, contender, tmp, probes.memory, *arguments, **allocator)


def memory(args):
    print_head("workload", "graphc", "jax", "ratio")
    figures = {}
    for path, name in workloads(args, ("fused", "dense", "layers", "chains")):
        ours, theirs = (peak_memory(args, contender, path, name) for contender in ("graphc", "jax"))
        if completed(name, ours, theirs):
            figures[name] = {"graphc": ours, "jax": theirs}
            print_row(name, megabytes(ours), megabytes(theirs), f"{ours / theirs:.2f}" if theirs else "-")
    return figures


def data(args):
    print_head("workload", "length", "time", "ten times", "ratio", "memory", "ten times", "ratio")
    figures = {}
    for path, name in workloads(args):
        with tempfile.TemporaryDirectory() as tmp:
            row = probes.run(args, "graphc", tmp, probes.more_data, path, name, 10)
        if completed(name, row):
            row["bytes"] = [peak_memory(args, "graphc", path, name, row["length"], n) for n in (1, 10)]
            if completed(name, *row["bytes"]):
                (short, long), (small, large), figures[name] = row["times"], row["bytes"], row
                growth = f"{large / small:.1f}" if small >= 2**20 else "-"  # less is lost in the noise
                times = (show(short), show(long), f"{long / short:.1f}")
                print_row(name, row["length"], *times, megabytes(small), megabytes(large), growth)
    return figures


def nodes(args):
    print_head("graph", "1,000 nodes", "10,000 nodes", "ratio")
    figures = {}
    for graph in probes.GRAPHS:
        with tempfile.TemporaryDirectory() as tmp:
            runs = [
                probes.run(args, "graphc", tmp, probes.many_nodes, graph, count, GRAPHC_CACHE_MB="0")
                for count in [1000, 10_000] * args.rounds
            ]
        if completed(graph, *runs):
            few, many = figures[graph] = min(runs[::2]), min(runs[1::2])
            print_row(graph, show(few), show(many), f"{many / few:.1f}")
    return figures


PARTS = {
    "race": race_all,
    "cache": cache,
    "import": imports,
    "lengths": lengths,
    "memory": memory,
    "data": data,
    "nodes": nodes,
}


def main():
    peers = [contender for contender in CONTENDERS if contender != "theano"]
    parser = new_parser(__doc__, peers, ["workloads.py", "more_workloads.py", "layers.py"], rounds=3)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--chart", help="where to draw the race; a whole run draws docs/performance.png")
    parser.add_argument("--keep", help="a --json file, whose figures stand for the parts that are not run")
    args = parse(parser)
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}; the parts are {', '.join(PARTS)}")
    figures = json.loads(Path(args.keep).read_text()) if args.keep else {}
    for part in args.parts or PARTS:
        print(f"\n## {part}\n")
        figures[part] = PARTS[part](args)
        if args.json:
            Path(args.json).write_text(json.dumps(figures, indent=1))
    is_whole = not args.parts and not args.k
    if path := args.chart or (is_whole and HERE.parent / "docs/performance.png"):
        if not any(row["ratios"] for row in figures.get("race", {}).values()):
            sys.exit("There is no chart: it needs a race that graphc and a peer have both finished.")
        from chart import draw

        draw(figures["race"], figures.get("cache", {}), path)
        print(f"\nThe chart is in {path}.")


if __name__ == "__main__":
    main()
