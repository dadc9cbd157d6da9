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
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
import probes

HERE = Path(__file__).resolve().parent
CONTENDERS = ["graphc", "jax", "torch", "torch.compile", "pytensor", "theano"]
NOT_RIVALS = {"call": {"graphc"}, "first": {"graphc", "torch"}}


def new_parser(description, contenders, workloads, rounds):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", nargs="+", default=[], help="workloads or kinds, by name")
    parser.add_argument("-c", "--contenders", nargs="+", default=contenders, choices=CONTENDERS)
    parser.add_argument("--python", nargs="+", default=[], metavar="CONTENDER=PATH")
    parser.add_argument("--workloads", nargs="+", default=[str(HERE / name) for name in workloads])
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--timeout", type=float, default=240, help="seconds for each process")
    parser.add_argument("--json", help="also write the figures to this file")
    return parser


def parse(parser):
    """The options. `chosen` has, for each file of workloads, the kind of each one that is to run."""
    args = parser.parse_args()
    args.python, args.chosen, known = dict(pair.split("=", 1) for pair in args.python), {}, set()
    for path in (name if Path(name).exists() else str(HERE / name) for name in args.workloads):
        for name, (kind, _) in probes.read_workloads(path).items():
            known |= {name, kind}
            if not args.k or name in args.k or kind in args.k:
                args.chosen.setdefault(path, {})[name] = kind
    if unknown := set(args.k) - known:
        parser.error(f"no workload or kind is called {', '.join(sorted(unknown))}")
    return args


def show(seconds):
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")


def run_rounds(args, path, name, tmp):
    """Later rounds keep the caches of the first, whose time to the first result stands."""
    # torch.compile would spend minutes unrolling a loop.
    entrants = [c for c in args.contenders if not (c == "torch.compile" and "scan" in name)]
    row = {}
    for c in entrants * args.rounds:
        if not isinstance(best := row.get(c), str):
            row[c] = now = probes.run(args, c, f"{tmp}/{c}", probes.race, path, name, f"{tmp}/{c}.npz")
            if best and not isinstance(now, str):
                row[c] = {"first": best["first"], "call": min(best["call"], now["call"])}
    return row


def agrees(file, reference_file):
    with np.load(file) as saved, np.load(reference_file) as saved_reference:
        results, reference = list(saved.values()), list(saved_reference.values())
    tolerance = 2e-3 if reference[-1].dtype == np.float32 else 1e-8
    return len(results) == len(reference) and all(
        a.shape == b.shape and np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)
        for a, b in zip(results, reference, strict=True)
    )


def race(args, path, name):
    with tempfile.TemporaryDirectory() as tmp:
        row = run_rounds(args, path, name, tmp)
        finished = [c for c, result in row.items() if not isinstance(result, str)]
        if judge := next((c for c in finished if c != "graphc"), None):
            row |= {c: "WRONG" for c in finished if not agrees(f"{tmp}/{c}.npz", f"{tmp}/{judge}.npz")}
    times, ratios = {c: result for c, result in row.items() if not isinstance(result, str)}, {}
    for figure, left_out in NOT_RIVALS.items():
        others = [t[figure] for c, t in times.items() if c not in left_out]
        if others and "graphc" in times:
            ratios[figure] = min(others) / times["graphc"][figure]
    cells = [
        f"{show(times[c]['call'])} ({show(times[c]['first'])})" if c in times else row.get(c, "-")
        for c in args.contenders
    ]
    print_row(name, *cells, *(f"{ratios[f]:.2f}" if f in ratios else "-" for f in NOT_RIVALS))
    return {"times": times, "ratios": ratios, "absent": {c: r for c, r in row.items() if c not in times}}


def print_means(table):
    print_head("kind", "figure", "geometric mean", "worst")
    kinds = dict.fromkeys(row["kind"] for row in table.values())
    for kind, figure in [(kind, "call") for kind in kinds] + [("all", "call"), ("all", "first")]:
        ratios = {n: row["ratios"].get(figure) for n, row in table.items() if kind in ("all", row["kind"])}
        title = "call ratio" if figure == "call" else "first-result ratio"
        if missing := [name for name, ratio in ratios.items() if ratio is None]:
            print_row(kind, title, "-", f"none for {', '.join(missing)}")
        else:
            worst, mean = min(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
            print_row(kind, title, f"{mean:.2f}", f"{ratios[worst]:.2f} ({worst})")


def race_all(args):
    """Prints a table and its means for each file of workloads, and returns all their rows."""
    rows = {}
    for path, kinds in args.chosen.items():
        print_head(Path(path).stem.replace("_", " "), *args.contenders, "call ratio", "first-result ratio")
        table = {name: dict(race(args, path, name), kind=kind) for name, kind in kinds.items()}
        print()
        print_means(table)
        print()
        rows |= table
    return rows


if __name__ == "__main__":
    options = parse(new_parser(__doc__, ["graphc", "jax"], ["workloads.py"], rounds=1))
    figures = race_all(options)
    if options.json:
        Path(options.json).write_text(json.dumps(figures, indent=1))
