"""Mutates saved graphs. Each must be refused, or else run as a graph built by hand would.

`PYTHONPATH=tests python -m saving.fuzz FIRST_SEED COUNT [MOST_RUNS]` prints each seed before it runs it.
"""

import copy
import random
import resource
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from saving import specimens
from saving.stored_ops import OPS
from saving.tampering import parts_of, write_parts

import graphc
import graphc.tensor as T
from graphc.ir.dtypes import DTYPES
from graphc.saving.kinds import KINDS

ODD_VALUES = [None, True, -1, 0, 2**31, 2**63, 1.5, "", "x", "index", [], [0], [[]], {}, *DTYPES]
# What a call may raise for lengths or values that do not fit.
COMPLAINTS = (ValueError, IndexError, TypeError, MemoryError, graphc.MissingInputError)
MOST_BYTES = 4 << 30


def originals(folder):
    """A small file for each output of each specimen."""
    for build, (argument, _) in specimens.CASES.items():
        case = specimens.case(build)
        for y in case["outputs"][:: 9 if build is specimens.scalars else 1]:
            graphc.save([case["x"], y], folder / "original")
            yield *parts_of(folder / "original"), argument
    graphc.save(specimens.other_things(), folder / "original")
    yield *parts_of(folder / "original"), None


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def mutated(table, arrays, rng):
    table, arrays = copy.deepcopy(table), bytearray(arrays)
    records = table["records"]
    for _ in range(rng.choice([1, 1, 2])):
        number = rng.randrange(len(records))
        holder, key = rng.choice(list(places(records[number])) or [(table, "root")])
        old, chance = holder[key], rng.random()
        alike = [h[k] for r in records[:number] for h, k in places(r) if type(h[k]) is type(old)]
        if chance < 0.1 and arrays:
            arrays[rng.randrange(len(arrays))] = rng.choice([0, 1, 2, 3, 5, 255])
        elif chance < 0.2:
            holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))
        elif chance < 0.25:
            del holder[key]
        elif key == "kind":
            holder[key] = rng.choice(
                [name for name, kind in KINDS.items() if {"kind", *kind.fields} == {*holder}] or [""]
            )
        elif isinstance(old, bool):
            holder[key] = not old
        elif isinstance(old, int) and chance < 0.5:
            holder[key] = old + rng.choice([-2, -1, 1, 2])
        elif isinstance(old, list) and old and chance < 0.5:
            rng.shuffle(old)
        elif alike:
            holder[key] = copy.deepcopy(rng.choice(alike))
        if "root" not in table:
            break
    return table, bytes(arrays)


def outcome(x, outputs, argument, mode):
    try:
        return graphc.function([x], outputs, mode, no_default_updates=True, on_unused_input="ignore")(
            argument
        )
    except COMPLAINTS as error:
        return error


def with_gradient(x, y):
    try:
        return [y, graphc.grad(T.sqr(y).sum(), x)]
    except (*COMPLAINTS, NotImplementedError):  # a bare LAPACK routine has no gradient
        return [y]


def run(loaded, argument):
    if not isinstance(loaded, list) or [isinstance(x, graphc.Variable) for x in loaded] != [True, True]:
        return "loaded"
    x, outputs = loaded[0], with_gradient(*loaded)
    reference, native = (outcome(x, outputs, argument, mode) for mode in ("reference", "native"))
    # Native code may skip the checks of a value that it does not need.
    if isinstance(reference, Exception):
        return "raised"
    assert not isinstance(native, Exception), native
    for y, found, expected in zip(outputs, native, reference, strict=True):
        assert (found.dtype.name, found.ndim, found.shape) == (y.dtype, y.ndim, expected.shape)
        if np.isfinite(expected).all():
            np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=1e-3, atol=1e-3)
    return "ran"


def fuzz(first, count, most_runs=sys.maxsize):
    tally = Counter()
    with (
        tempfile.TemporaryDirectory() as name,
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        sources, path = list(originals(Path(name))), Path(name) / "mutant"
        for seed in range(first, first + count):
            rng = random.Random(seed)
            table, arrays, argument = rng.choice(sources)
            mutant = mutated(table, arrays, rng)
            write_parts(path, *mutant)
            try:
                loaded = graphc.load(path, ops=OPS)
            except ValueError:
                tally["refused"] += 1
                continue
            if mutant == (table, arrays) or tally["ran"] + tally["raised"] >= most_runs:
                tally["loaded"] += 1
                continue
            print(seed, flush=True)
            tally[run(loaded, argument)] += 1
    return tally


if __name__ == "__main__":
    # A mutant may be a valid graph with huge tensors, which should raise and not exhaust the machine.
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    print(dict(fuzz(*map(int, sys.argv[1:]))))
