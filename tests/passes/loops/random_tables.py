"""Random steps that read, update and choose between versions of two tables, in inner loops too."""

import random

import graphc
import graphc.tensor as T


class _Writer:
    def __init__(self, rng, x, i, tables, depth):
        self.rng, self.x, self.i, self.depth = rng, x, i, depth
        self.versions = [[table] for table in tables]

    def index(self):
        i, n = self.i, self.x.shape[0]
        return self.rng.choice([i, i - 1, i // 2, -1 - i % 4, (3 * i) % n, 2])

    def key(self):
        at, i = self.index(), self.i
        return self.rng.choice(
            [
                at,
                at,
                (at, self.rng.choice([i % 3, 1])),
                slice(i - 1 - i % 2, i),
                (slice(i - 2, i + 1, 2), slice(1, None)),
                T.stack([i, at, i - 1, at]),
                (T.stack([i, at, at]), T.stack([i % 3, -1 + 0 * i, 2 + 0 * i])),
            ]
        )

    def version(self, which=None):
        versions = self.rng.choice(self.versions) if which is None else self.versions[which]
        return versions[-1] if self.rng.random() < 0.6 else self.rng.choice(versions)

    def number(self):
        return T.sin(self.version()[self.key()].sum() + self.x[self.i, 0])

    def update(self, table):
        part = table[self.key()]
        value = self.number() * (T.cos(part) if self.rng.random() < 0.5 else 1)
        return self.rng.choice([T.set_subtensor, T.inc_subtensor])(part, value)

    def change(self, which):
        rng, table = self.rng, self.version(which)
        kind = rng.choice(["update"] * 3 + ["choice", "choice", "descent"] + ["loop"] * (2 * self.depth))
        if kind == "update":
            return self.update(table)
        if kind == "choice":
            other = self.update(self.version(which)) if rng.random() < 0.6 else self.version(which)
            return rng.choice([T.switch, graphc.ifelse])(self.number() > 0, other, table)
        if kind == "descent":
            slope = graphc.grad(T.sin(table[self.key()]).sum() * table[self.index(), 0], table)
            return table - 0.1 * (slope / (1 + (slope**2).sum()) if rng.random() < 0.3 else slope)
        outer = self.version()

        def inner(j, t):
            return _Writer(rng, self.x, self.i - j, [t, outer], self.depth - 1).step(1 + rng.randrange(2), 1)[
                0
            ]

        return graphc.foldl(inner, T.arange(rng.choice([1, 2, self.i % 2])), table)[0]

    def step(self, changes, tables):
        for _ in range(changes):
            which = self.rng.randrange(tables)
            self.versions[which].append(self.change(which))
        return [versions[-1] for versions in self.versions]


def random_loop(seed):
    def build(x):
        rng = random.Random(seed)

        def step(i, a, b):
            writer = _Writer(rng, x, i, [a, b], depth=seed % 3)
            return [*writer.step(rng.randrange(1, 5), 2), writer.number()]

        indices, backwards = T.arange(5, 12), rng.random() < 0.3
        (a, b, numbers), _ = graphc.scan(step, indices, [x, T.cos(x), None], go_backwards=backwards)
        return a[-1] * b[-1] + numbers.sum()

    return build
