"""Seconds that very large graphs take in each step, with no cache: python benchmarks/scale.py [WORD]"""

import os
import pickle
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import graphc
import graphc.tensor as T

TARGET_SECONDS = 30
POINT = np.linspace(0.1, 0.9, 8)
WEIGHTS = np.eye(8) * 0.5 + 0.05


class Case(NamedTuple):
    # (library, *vectors) -> a vector. The library is `T`, or NumPy for the expected values.
    build: Callable
    input_count: int = 1


def chain(step, turns):
    def build(library, x):
        y = x
        for turn in range(turns):
            y = step(library, y, x, turn)
        return y

    return Case(build)


def irregular(library, y, x, turn):
    steps = [library.sin, library.tanh, library.cos, lambda y: y * 1.1, lambda y: y + 0.3, lambda y: y - x]
    return steps[np.random.default_rng(turn).integers(len(steps))](y)


def many_terms(library, *xs):
    return sum(library.tanh(xs[k % 500] * xs[(7 * k + 1) % 500] + k / 2000) for k in range(2000))


def nested_overrides(library, x):
    def inner(a):
        return library.sin(a)

    for _ in range(50):

        def outer(a, inner=inner):
            return library.sin(inner(a))

        inner = outer if library is np else with_override(outer)
    return inner(x)


def with_override(function):
    a = T.dvector()
    return graphc.OpFromGraph(
        [a], [function(a)], grad_overrides=lambda x, g: [graphc.Lop(function(*x), *x, *g)]
    )


CASES = {
    "20,000 ops of arithmetic": chain(lambda _, y, x, turn: y * 0.9999 + 0.001, 10_000),
    "20,000 ops with sines": chain(lambda library, y, x, turn: library.sin(y) * 0.9 + turn / 1e4 + x, 5000),
    "20,000 ops of a recurrent net": chain(lambda library, y, x, turn: library.tanh(y @ WEIGHTS + x), 6667),
    "20,000 ops in random order": chain(irregular, 20_000),
    "2,000 terms over 500 inputs": Case(many_terms, 500),
    "overrides 50 deep": Case(nested_overrides),
    "2^60 paths": chain(lambda library, y, x, turn: library.sin(y) * 0.5 + library.cos(y) * 0.5 + x, 60),
}


class Steps:
    """Iterating gives the steps in order. Each leaves its results here."""

    def __init__(self, case):
        self.case, self.arguments = case, [POINT + k / 1000 for k in range(case.input_count)]

    def __iter__(self):
        return iter([self.build, self.grad, self.function, self.first_call, self.print, self.pickle])

    def build(self):
        self.inputs = [T.dvector() for _ in self.arguments]
        self.cost = self.case.build(T, *self.inputs).sum()

    def grad(self):
        self.outputs = [self.cost, *graphc.grad(self.cost, self.inputs)]

    def function(self):
        self.compiled = graphc.function(self.inputs, self.outputs)

    def first_call(self):
        self.results = self.compiled(*self.arguments)

    def print(self):
        self.text = graphc.debugprint(self.outputs, file="str")

    def pickle(self):
        self.unpickled = pickle.loads(pickle.dumps(self.compiled))

    def expected(self):
        """From NumPy. A tiny imaginary step in each element, one to a row, gives its slope."""
        build, step = partial(self.case.build, np), 1e-30j * np.eye(len(POINT))
        yield build(*self.arguments).sum()
        for k, x in enumerate(self.arguments):
            yield build(*self.arguments[:k], x + step, *self.arguments[k + 1 :]).sum(1).imag * 1e30


def main():
    os.environ["GRAPHC_CACHE_MB"] = "0"
    for name, case in CASES.items():
        if all(word in name for word in sys.argv[1:]):
            seconds = {}
            for step in Steps(case):
                start = time.perf_counter()
                step()
                seconds[step.__name__] = time.perf_counter() - start
            total = sum(seconds.values())
            parts = ", ".join(f"{step} {spent:.1f}" for step, spent in seconds.items())
            verdict = "" if total < TARGET_SECONDS else f", over the target of {TARGET_SECONDS}"
            print(f"{name}: {total:.1f} s{verdict} ({parts})", flush=True)


if __name__ == "__main__":
    main()
