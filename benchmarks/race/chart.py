"""Draws the race: the speed of a call, and the wait for the first result."""

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from race import NOT_RIVALS, show

OURS, PEER, FAINT = "#1f6fb2", "#d9822b", "#e2e2e2"


def fastest_peer(row, figure):
    times = {c: t[figure] for c, t in row["times"].items() if c not in NOT_RIVALS[figure]}
    return min(times.items(), key=lambda item: item[1])


def draw_calls(axes, rows, places):
    ratios = [row["ratios"]["call"] for row in rows.values()]
    colours = [OURS if ratio >= 1 else PEER for ratio in ratios]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, height=0.65, color=colours)
    for place, ratio, row in zip(places, ratios, rows.values(), strict=True):
        label = f" {ratio:.{1 if ratio >= 2 else 2}f}\N{MULTIPLICATION SIGN} {fastest_peer(row, 'call')[0]}"
        axes.text(max(ratio, 1), place, label, va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    low, high = min(0.9, 0.9 * min(ratios)), max(2, *ratios)
    axes.set_xlim(low, high * (high / low) ** 0.35)  # room for the labels
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}\N{MULTIPLICATION SIGN}"))
    axes.set_title("Speed of a call, against the fastest peer", loc="left")
    axes.set_xlabel("further right is faster")


def draw_first_results(axes, rows, places, cached):
    peers = {name: fastest_peer(row, "first")[1] for name, row in rows.items() if "first" in row["ratios"]}
    series = [
        ("graphc, from its cache", cached, {"facecolor": "white", "edgecolor": OURS}),
        ("graphc", {name: row["times"]["graphc"]["first"] for name, row in rows.items()}, {"color": OURS}),
        ("fastest compiling peer", peers, {"color": PEER, "marker": "s"}),
    ]
    for label, times, style in series:
        points = [(times[name], place) for name, place in zip(rows, places, strict=True) if name in times]
        if points:
            axes.scatter(*zip(*points, strict=True), s=28, label=label, zorder=3, **style)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: show(x)))
    axes.grid(axis="y", color=FAINT)
    axes.set_title("Time to the first result", loc="left")
    axes.set_xlabel("further left is sooner")


def draw(race, cache, path):
    """`race` and `cache` are the figures of those parts of the benchmark."""
    kinds = list(dict.fromkeys(row["kind"] for row in race.values()))
    rows = {n: row for kind in kinds for n, row in race.items() if row["kind"] == kind and row["ratios"]}
    places = [position + kinds.index(row["kind"]) for position, row in enumerate(rows.values())]
    figure = Figure(figsize=(10, 1.7 + 0.23 * (len(rows) + len(kinds))), layout="constrained")
    calls, firsts = figure.subplots(1, 2, sharey=True)
    draw_calls(calls, rows, places)
    draw_first_results(firsts, rows, places, {name: times["cached"] for name, times in cache.items()})
    starts = {row["kind"]: place for row, place in reversed(list(zip(rows.values(), places, strict=True)))}
    calls.set_yticks(places + [start - 1 for start in starts.values()], [*rows, *starts], fontsize=9)
    for label in calls.get_yticklabels()[len(rows) :]:
        label.set_fontweight("bold")
    calls.set_ylim(places[-1] + 0.7, -1.5)
    for axes in (calls, firsts):
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
        axes.xaxis.set_minor_formatter(NullFormatter())
    figure.legend(loc="outside lower right", ncols=3, frameon=False, fontsize=9)
    figure.savefig(path, dpi=130)
