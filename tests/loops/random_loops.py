"""Random small loops, and the same steps written out one by one.

`python tests/loops/random_loops.py FIRST LAST` checks that range of seeds.
"""

import random
import sys
import traceback

import numpy as np

import graphc
import graphc.tensor as T

# Scalars, vectors of length n, matrices of shape (b, n), and integers.
KINDS = "svmk"


class Body:
    """Draws expressions. Those of the written-out form use neither `scan` nor `ifelse`."""

    def __init__(self, seed, values, weights, looped):
        self.rng, self.values, self.weights, self.looped = random.Random(seed), values, weights, looped

    def choose(self, condition, a, b):
        return graphc.ifelse(condition, a, b) if self.looped else T.switch(condition, a, b)

    def repeat(self, step, start, last_only):
        if self.looped:
            path, _ = graphc.scan(step, outputs_info=[start], n_steps=2)
            return path[-1] if last_only else path.mean(axis=0)
        once = step(start)
        return step(once) if last_only else (once + step(once)) / 2

    def draw(self, kind, depth):
        rng, w = self.rng, self.weights
        if depth == 0 or rng.random() < 0.15:
            return rng.choice(self.values[kind])
        s, v, m, k = (lambda other=other: self.draw(other, depth - 1) for other in KINDS)
        same = dict(zip(KINDS, (s, v, m, k), strict=True))[kind]

        def condition():
            if rng.random() < 0.4 and self.values["c"]:
                return rng.choice(self.values["c"])
            self.values["c"].append(s() > 0.123 if rng.random() < 0.5 else T.eq(k() % 2, 0))
            return self.values["c"][-1]

        def inner_loop():
            other = same()
            return self.repeat(lambda z: T.sin(z * other + 0.3), same(), rng.random() < 0.5)

        def position():
            return k() % w.shape[0]

        def slope():
            z, other = same() * 1.0, same()
            return graphc.grad(T.sin(z * other).sum(), z)

        def shifted():
            x, at = v(), position()
            return T.concatenate([x[at:], x[:at]])

        def if_in_range():
            x, at, other = v(), k() - rng.randrange(4), s()
            in_range = (at >= 0) & (at < w.shape[0])
            return self.choose(in_range, T.sin(x[at if self.looped else at % w.shape[0]]), other)

        def either_length():
            test, a, b = condition(), v()[: position()], v()
            if self.looped:
                return T.sin(graphc.ifelse(test, a, b)).sum()
            return T.switch(test, T.sin(a).sum(), T.sin(b).sum())

        floats = [
            lambda: T.tanh(same()),
            lambda: T.sin(same()) * same(),
            lambda: same() - 0.5 * same(),
            lambda: T.nnet.sigmoid(same()) + s(),
            lambda: T.switch(same() > 0.123, same(), same()),
            lambda: self.choose(condition(), same(), same()),
            lambda: self.choose(condition(), T.cos(same()), same()),
            inner_loop,
            slope,
        ]
        options = {
            "s": [
                *floats,
                lambda: v().dot(v()),
                lambda: v()[position()],
                lambda: m().mean(),
                if_in_range,
                either_length,
                lambda: T.cos(v()[: position()]).sum(),
                lambda: T.cos(k() * 1.0).astype("float64"),
            ],
            "v": [
                *floats,
                lambda: v().dot(w),
                lambda: w.dot(v()),
                lambda: T.tanh(v().dot(w.T)),
                lambda: w[position()],
                lambda: m().sum(axis=0),
                lambda: v()[::-1],
                lambda: T.set_subtensor(v()[position()], s()),
                lambda: T.inc_subtensor(v()[1:], v()[:-1]),
                lambda: v()[(T.arange(w.shape[0]) * 2 + k()) % w.shape[0]],
                shifted,
            ],
            "m": [
                *floats,
                lambda: m().dot(w),
                lambda: T.tanh(m().dot(w.T)),
                lambda: w.dot(m().T).T,
                lambda: m() * v(),
                lambda: T.nnet.softmax(m()),
                lambda: T.set_subtensor(m()[0], v()),
                lambda: m()[::-1],
            ],
            "k": [lambda: k() + 1, lambda: (3 * k() + k()) % 7, lambda: self.choose(condition(), k(), k())],
        }
        result = rng.choice(options[kind])()
        self.values[kind].append(result)
        return result


class Case:
    def __init__(self, seed):
        self.seed, rng = seed, random.Random(seed)
        self.kinds = [rng.choice("svvmk") for _ in range(rng.randint(1, 3))] + [rng.choice("svm")]
        self.taps = [rng.choice([[-1], [-1], [-1], [-2, -1], [-3, -1], [-2], None]) for _ in self.kinds]
        self.reads = [rng.choice([np.s_[:], np.s_[-1], np.s_[-1], np.s_[-2:], np.s_[0]]) for _ in self.kinds]
        self.backwards, self.stops = rng.random() < 0.3, rng.random() < 0.3
        self.may_be_empty = rng.random() < 0.3
        if self.may_be_empty:
            self.reads = [rng.choice([np.s_[:], np.s_[-2:]]) for _ in self.kinds]
        self.forward_mode = rng.random() < 0.4
        self.floats = [T.dmatrix("vs"), T.dtensor3("ms"), T.dmatrix("w"), T.dmatrix("v0"), T.dtensor3("m0")]
        self.ks = T.lvector("ks")

    def arguments(self, steps, b, n):
        rng = np.random.default_rng(self.seed)
        shapes = [(steps, n), (steps, b, n), (n, n), (3, n), (3, b, n)]
        return [*(rng.uniform(-0.9, 0.9, shape) for shape in shapes), rng.integers(0, 9, steps)]

    def pasts(self):
        v0, m0 = self.floats[3:]
        starts = {"s": v0.sum(axis=1), "v": v0, "m": m0, "k": T.arange(3, dtype="int64")}
        return [starts[kind][::-1] if i % 2 else starts[kind] for i, kind in enumerate(self.kinds)]

    def step(self, looped, v, m, k, *past):
        w, v0, m0 = self.floats[2:]
        values = {"s": [v0[0, 0], v[0]], "v": [v, v0[1]], "m": [m, m0[2]], "k": [k], "c": []}
        kinds = [kind for kind, taps in zip(self.kinds, self.taps, strict=True) for _ in taps or ()]
        for kind, x in zip(kinds, past, strict=True):
            values[kind] += [x, x]
        body = Body(self.seed, values, w, looped)
        return [body.draw(kind, body.rng.choice([0, 1, 2, 2, 3])) for kind in self.kinds], body.draw(
            "s", 1
        ) > 0.3

    def looped(self):
        def step(*arguments):
            outputs, stop = self.step(True, *arguments)
            return (outputs, graphc.until(stop)) if self.stops else outputs

        states = [
            taps and (past[0] if taps == [-1] else {"initial": past[: -taps[0]], "taps": taps})
            for past, taps in zip(self.pasts(), self.taps, strict=True)
        ]
        return graphc.scan(step, [*self.floats[:2], self.ks], states, go_backwards=self.backwards)[0]

    def unrolled(self, arguments):
        pairs = zip(self.pasts(), self.taps, strict=True)
        paths = [[past[i] for i in range(-taps[0] if taps else 0)] for past, taps in pairs]
        rows, stops, steps = [], [], len(arguments[0])
        # With no steps, a made-up one gives the shapes.
        sequences = [x if steps else x.sum(axis=0)[None] for x in (*self.floats[:2], self.ks)]
        for t in range(max(steps, 1))[:: -1 if self.backwards else 1]:
            past = [path[tap] for path, taps in zip(paths, self.taps, strict=True) for tap in taps or ()]
            outputs, stop = self.step(False, *(x[t] for x in sequences), *past)
            paths = [[*path, y] for path, y in zip(paths, outputs, strict=True)]
            rows.append(outputs)
            stops.append(stop)
        if self.stops:
            stopped = [*map(bool, self.function(stops, "reference")(*arguments)), True]
            rows = rows[: stopped.index(True) + 1]
        return [T.stack(list(column))[:steps] for column in zip(*rows, strict=True)]

    def function(self, outputs, mode):
        return graphc.function([*self.floats, self.ks], outputs, mode=mode, on_unused_input="ignore")

    def derivatives(self, histories):
        """The parts that are read, a gradient, and a product with the Hessian."""
        parts = [history[key] for history, key in zip(histories, self.reads, strict=True)]
        cost = sum(T.sin(part.astype("float64") + i).sum() for i, part in enumerate(parts))
        first = graphc.grad(cost, self.floats, disconnected_inputs="ignore")
        directions = [graphc.gradient.disconnected_grad(T.cos(3 * x)) for x in self.floats]
        if self.forward_mode:
            second = graphc.Rop(first, self.floats, directions, disconnected_outputs="ignore")
        else:
            slope = sum((g * direction).sum() for g, direction in zip(first, directions, strict=True))
            second = graphc.grad(slope, self.floats, disconnected_inputs="ignore")
        return [parts, first, second]


def check(seed, mode="native"):
    case, rng = Case(seed), random.Random(-seed)
    # Asking for less lets the compiler drop more of a loop.
    orders = rng.choice([[0], [1], [0, 1], [2], [0, 1, 2], [0, 1, 2]])

    def function(histories, mode):
        found = case.derivatives(histories)
        return case.function([y for order in orders for y in found[order]], mode)

    looped = function(case.looped(), mode)
    for _ in range(2):
        steps = 0 if case.may_be_empty and rng.random() < 0.5 else rng.randint(1, 4)
        arguments = case.arguments(steps, rng.choice([1, 2, 3]), rng.choice([1, 2, 3, 5, 9, 17]))
        expected = function(case.unrolled(arguments), "reference")(*arguments)
        for i, (got, wanted) in enumerate(zip(looped(*arguments), expected, strict=True)):
            if not steps and wanted.ndim > 1 and not any(got.shape[:2]):
                assert not wanted.size  # only a step could have revealed the length of a row
                continue
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            scale = 1 + abs(wanted).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=1e-8, atol=1e-9 * scale, err_msg=f"output {i}")


if __name__ == "__main__":
    failures = 0
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        print(seed, end=" ", flush=True)
        try:
            check(seed)
        except Exception:
            failures += 1
            print(traceback.format_exc(limit=-3))
    sys.exit(failures > 0)
