"""Random graphs, each run natively and by the reference evaluator on several sets of lengths.

For a long run: `PYTHONPATH=tests python tests/codegen/random_graphs.py FIRST_SEED LAST_SEED`.
"""

import math
import os
import random
import sys
import traceback
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
from codegen.fences import fenced
from support import assert_matches, variable_for

import graphc
import graphc.tensor as T
from graphc.ir.graph import Constant
from graphc.ir.traversal import toposort
from graphc.ops.call import Identity
from graphc.runtime.reference import Interpreter, _ValueFacts

CALLS = 3
MOST_ELEMENTS = 600_000


# With these, small tensors take the paths that are meant for large ones.
LOW_THRESHOLDS = {
    "graphc.codegen.updates._LEAST_POINTWISE": 1,
    "graphc.codegen.overwrite._LEAST_BYTES": 0,
    "graphc.codegen.cpu.rows._MOVE": 1,
    "graphc.codegen.cpu.rows._FOLD": 1000,
    "graphc.codegen.cpu.partial_sums._BLOCK_ROWS": 2,
    "graphc.codegen.cpu.partial_sums._FEWEST_BLOCKS": 1,
    "graphc.codegen.cpu.prefetch._LEAST_BYTES": 0,
    "graphc.passes.simplify.reductions._FEW_TERMS": 0,
    "graphc.codegen.cpu.schedule.CHUNK_WORK": 500,
    "graphc.codegen.cpu.tiling._STRIP": 2,
    "graphc.codegen.cpu.widths._LONG_CHAIN": 0,
    "graphc.codegen.cpu.widths._LEAST_INTERLEAVED_WORK": 0,
}
# With these, code is laid out as for AVX-512, and LLVM makes it run on whatever processor this is.
WIDE_VECTORS = {
    "graphc.codegen.llvm.target.Target.vector_bytes": 64,
    "graphc.codegen.llvm.target.Target.has_free_masks": True,
}


@contextmanager
def patched(values):
    with ExitStack() as patches:
        for name, value in values.items():
            patches.enter_context(patch(name, value))
        yield


def check_seed(seed):
    with patched(LOW_THRESHOLDS if seed % 2 else {}), patched({} if seed % 5 else WIDE_VECTORS):
        RandomGraph(seed).check()


class RandomGraph:
    """A length is a tuple here, with one entry for each call. A step that any call rejects is dropped."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.random.choice(["float64"] * 6 + ["float32", "int64", "int32", "int8"])
        self.is_float = self.dtype[0] == "f"
        self.inputs, self.values, self.log = [], {}, []
        self.lengths = [self.new_length() for _ in range(3)]
        shape = self.random.choices(self.lengths, k=self.random.choice([1, 2, 2, 2, 3, 3]))
        if self.random.random() < 0.15:
            shape = shape[:2]
            rows = 200_000 // max(1, *map(math.prod, zip(*shape, strict=True)))
            shape.insert(self.random.randint(0, len(shape)), (rows, rows + 5, rows // 2 + 1))
        self.pool = [self.new_input(shape)]
        for _ in range(self.random.randint(2, 18)):
            self.grow()
        extra = self.random.choices(self.pool, k=self.random.choice([0, 0, 1, 3]))
        self.outputs = [self.pool[-1], *extra]
        if self.is_float and self.random.random() < 0.5:
            cost = sum((T.sin(y) if self.coin() else y).sum() for y in self.outputs)
            sources = [x for x in self.inputs if x.dtype == self.dtype]
            self.outputs += graphc.grad(cost, sources, disconnected_inputs="ignore")

    def coin(self):
        return self.random.random() < 0.5

    def new_length(self):
        if self.coin():
            return (self.random.choice([1, 2, 2, 3, 3, 4, 4, 5, 8, 16, 17, 33]),) * CALLS
        return tuple(
            self.random.choices([0, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 19, 32, 35, 67], k=CALLS)
        )

    def feed(self, arrays):
        x = variable_for(arrays[0])
        self.inputs.append(x)
        self.values[x] = arrays
        return x

    def draw(self, shape, make):
        shapes = [[length[call] for length in shape] for call in range(CALLS)]
        if max(map(math.prod, shapes)) > MOST_ELEMENTS:
            raise MemoryError
        return self.feed([np.asarray(make(call, shapes[call])) for call in range(CALLS)])

    def new_input(self, shape):
        # Small whole numbers keep float32 sums exact, so that comparisons cannot go different ways.
        if self.dtype == "float64":
            return self.draw(shape, lambda _, size: self.numbers.uniform(-1, 1, size))
        return self.draw(shape, lambda _, size: self.numbers.integers(-3, 4, size).astype(self.dtype))

    def new_indices(self, shape, length):
        return self.draw(shape, lambda call, size: self.numbers.integers(-length[call], length[call], size))

    def shape(self, x):
        """Evaluates `x` for every call, and so raises if any of them would."""
        for node in toposort([x], self.values):
            if isinstance(node.op, Identity):
                source = node.inputs[0]
                self.values[node.outputs[0]] = self.values.get(source) or [source.data] * CALLS
                continue
            results = []
            for call in range(CALLS):
                operands = [v.data if isinstance(v, Constant) else self.values[v][call] for v in node.inputs]
                (shaped,) = node.op.infer_outputs(_ValueFacts(node, operands), node.inputs)
                if math.prod(max(length, 1) for length in shaped.shape) > MOST_ELEMENTS:
                    raise MemoryError
                results.append(Interpreter().node(node, operands)[0])
            self.values[node.outputs[0]] = results
        arrays = [x.data] * CALLS if isinstance(x, Constant) else self.values[x]
        return list(zip(*(array.shape for array in arrays), strict=True))

    def grow(self):
        x = self.pool[-1] if self.random.random() < 0.7 else self.random.choice(self.pool)
        step = self.random.choice(STEPS if x.ndim else [unary, binary, broadcast])
        count = len(self.inputs)
        try:
            y = step(self, x)
            shape = self.shape(y)
            # The sine of a large value magnifies its rounding error beyond any fixed tolerance.
            if self.is_float and any(abs(array).max(initial=0) > 1e4 for array in self.values.get(y, ())):
                y = None
        except (ValueError, IndexError, TypeError, MemoryError):
            y = None
        if y is None or y.ndim > 4 or y not in self.values:
            del self.inputs[count:]
        else:
            self.log.append(f"{len(self.pool)} = {step.__name__}({self.pool.index(x)}): {y} {shape}")
            self.pool.append(y)

    def partner(self, x):
        """An old value or a new input that broadcasts to the shape of `x`."""
        shape, ones = self.shape(x), (1,) * CALLS
        fitting = [
            y
            for y in self.pool
            if y.ndim <= x.ndim
            and all(a in (b, ones) for a, b in zip(self.shape(y)[::-1], shape[::-1], strict=False))
        ]
        if fitting and self.random.random() < 0.65:
            return self.random.choice(fitting)
        kept = shape[self.random.randint(0, x.ndim) if self.coin() else 0 :]
        return self.new_input([ones if self.random.random() < 0.2 else length for length in kept])

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def bound(self, x, axis):
        kind = self.random.random()
        if kind < 0.15:
            return self.feed([np.array(self.random.randint(-4, 6)) for _ in range(CALLS)])
        return x.shape[axis] // 2 if kind < 0.25 else self.random.choice([None, None, None, 0, 1, 2, -1, -2])

    def basic_key(self, x):
        return tuple(
            self.random.choice([0, -1, 1])
            if self.random.random() < 0.15
            else slice(None)
            if self.random.random() < 0.3
            else slice(
                self.bound(x, axis), self.bound(x, axis), self.random.choice([None] * 6 + [-1, 2, -3, 5])
            )
            for axis in range(self.axis(x) + 1)
        )

    def advanced_key(self, x):
        shape, axis, kind = self.shape(x), self.axis(x), self.random.random()
        lead = (slice(None),) * axis
        if kind < 0.15:
            return (*lead, self.draw(shape[axis:][:2], lambda _, size: self.numbers.random(size) < 0.6))
        if kind < 0.25:
            counter = T.arange(x.shape[axis])
            return (
                *lead,
                self.random.choice([counter, counter[::-1], counter // 2, -1 - counter, counter * 0]),
            )
        if kind < 0.45 and axis + 1 < x.ndim:
            return (*lead, T.arange(x.shape[axis]), self.new_indices([shape[axis]], shape[axis + 1]))
        picked = self.random.choices(self.lengths + shape, k=self.random.choice([1, 1, 2]))
        axes = shape[axis : axis + self.random.choice([1, 1, 2])]
        return (*lead, *(self.new_indices(picked, length) for length in axes))

    def check(self):
        native, reference = (
            graphc.function(self.inputs, self.outputs, mode=mode, on_unused_input="ignore")
            for mode in ("native", "reference")
        )
        for call in range(CALLS):
            arguments = [fenced(self.values[x][call], at_end=call != 1) for x in self.inputs]
            before = [argument.copy() for argument in arguments]
            expected = reference(*arguments)
            # Rounding errors are relative to the largest value on the way, which may later cancel.
            seen = [*expected, *(self.values[x][call] for x in self.pool)] if self.is_float else []
            scale = max([1, *(float(abs(array).max(initial=0)) for array in seen)])
            for position, got in enumerate(native(*arguments)):
                label = "\n".join(
                    [f"call {call}, output {position}, from {self.shape(self.pool[0])}", *self.log]
                )
                ulps = 1e6 if self.dtype == "float64" else 1e3
                assert_matches(got, expected[position], label, ulps=ulps, scale=scale)
            assert all(map(np.array_equal, arguments, before))


def unary(g, x):
    smooth = [T.tanh, T.sin, T.nnet.sigmoid, lambda x: T.exp(-x * x), lambda x: x / 3]
    exact = [lambda x: -x, lambda x: x * 2, lambda x: 1 - x, lambda x: x + x, lambda x: T.maximum(x, 0)]
    return g.random.choice(smooth + exact[:4] if g.dtype == "float64" else exact)(x)


def binary(g, x):
    operands = [x, g.partner(x)]
    g.random.shuffle(operands)
    return g.random.choice([T.add, T.sub, T.mul])(*operands)


def choice(g, x):
    condition = g.partner(x) > 0.123 if g.coin() else T.eq(T.arange(x.shape[-1]) % 3, 0)
    return T.switch(condition, x, g.partner(x))


def reduction(g, x):
    axes = g.random.sample(range(x.ndim), g.random.choice([1, 1, g.axis(x) + 1]))
    reduce = g.random.choice([T.sum, T.sum, T.max, T.min])
    # Rounding can make or break a tie, and with it the gradient of an extreme.
    source = x + g.new_input(g.shape(x)) if reduce is not T.sum and g.dtype == "float64" else x
    return reduce(source, axis=axes, keepdims=g.coin()).astype(g.dtype)


def normalise(g, x):
    axis = g.axis(x)
    if g.dtype == "float64" and x.ndim > 1 and g.coin():
        return g.random.choice([T.nnet.softmax, T.nnet.log_softmax])(x, axis=axis)
    return x - x.sum(axis=axis, keepdims=True).astype(g.dtype)


def running(g, x):
    if g.dtype == "float32" or g.coin():
        return T.cumsum(x, axis=g.axis(x))
    return T.cumprod(T.tanh(x) if g.is_float else x, axis=g.axis(x))


def shuffle(g, x):
    order = g.random.sample(range(x.ndim), x.ndim)
    if g.random.random() < 0.2:
        order.insert(g.axis(x), "x")
    return x.dimshuffle(order)


def reshape(g, x):
    shape, axis = [x.shape[axis] for axis in range(x.ndim)], g.axis(x)
    part = g.random.choice([2, 3, 4])
    options = [
        [-1],
        shape[::-1],
        [*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :]],
        [*shape[:axis], -1, part, *shape[axis + 1 :]],
        [*shape[:axis], part, shape[axis] // part, *shape[axis + 1 :]],
    ]
    return x.reshape(g.random.choice(options))


def broadcast(g, x):
    model = g.new_input([g.random.choice(g.lengths)])
    if g.coin():
        return T.alloc(x, model.shape[0], *(x.shape[axis] for axis in range(x.ndim)))
    return T.shape_padright(x) * model


def select(g, x):
    return x[g.basic_key(x) if g.random.random() < 0.6 else g.advanced_key(x)]


def stencil(g, x):
    lead = (slice(None),) * g.axis(x)
    return x[(*lead, slice(1, None))] - x[(*lead, slice(-1))]


def update(g, x):
    part = x[g.basic_key(x) if g.coin() else g.advanced_key(x)]
    g.shape(part)
    return g.random.choice([T.set_subtensor, T.inc_subtensor])(
        part, part * 2 if g.coin() else g.partner(part)
    )


def join(g, x):
    axis, shape = g.axis(x), g.shape(x)
    others = [y for y in g.pool if g.shape(y) == shape]
    if g.random.random() < 0.25:
        return T.stack([x, g.random.choice(others)], axis=g.random.randint(0, x.ndim))
    shape[axis] = g.random.choice(g.lengths)
    parts = [x, g.new_input(shape) if g.coin() else g.random.choice(others), x][: g.random.choice([2, 2, 3])]
    return T.concatenate(g.random.sample(parts, len(parts)), axis=axis)


def product(g, x):
    shape, other = g.shape(x), g.random.choice(g.lengths)
    if x.ndim > 1 and max(shape[-2]) < 200 and g.random.random() < 0.3:
        return x @ T.swapaxes(x, -1, -2)
    if g.coin():
        return x @ g.new_input(
            g.random.choice([shape[-1:], [shape[-1], other], [*shape[:-2], shape[-1], other]])
        )
    return g.new_input([other, shape[-min(2, x.ndim)]]) @ x


def compose(g, x):
    """Functions of the tensor layer, and passages through other dtypes."""
    axis = g.axis(x)
    options = [
        lambda: T.roll(x, g.random.choice([1, -2, x.shape[axis] // 2]), axis),
        lambda: T.repeat(x, g.random.choice([2, 3]), axis),
        lambda: T.tile(x, 2),
        lambda: T.tril(x),
        lambda: T.diagonal(x),
        lambda: x + T.argmax(g.new_input(g.shape(x)), axis, keepdims=True).astype(g.dtype),
        lambda: x * (g.partner(x) > 0.123).any(axis=-1, keepdims=True),
        lambda: x + T.cumsum((x > 0.123).astype("int8"), axis).astype(g.dtype),
    ]
    return g.random.choice(options)()


def branch(g, x):
    """What only `x` needs then runs under a condition, and what it shares with the rest does not."""
    others = [y for y in g.pool if y.type == x.type and g.shape(y) == g.shape(x)]
    taken = g.feed([np.array(g.coin()) for _ in range(CALLS)])
    y = g.random.choice([select, reshape, update, binary])(g, x)
    if y.type != x.type or g.shape(y) != g.shape(x):
        y = x + y.sum().astype(g.dtype)
    return graphc.ifelse(taken, y, g.random.choice(others))


def windows(g, x):
    if g.dtype != "float64":
        return unary(g, x)
    images = T.shape_padleft(x, 4 - x.ndim)
    strides, padding = (tuple(g.random.choices(options, k=2)) for options in ([1, 1, 2], [0, 0, 1]))
    if g.coin():
        count, height, width = ((length,) * CALLS for length in (g.random.choice([1, 3, 9]), 2, 3))
        filters = g.new_input([count, g.shape(images)[1], height, width])
        return T.nnet.conv2d(images, filters, border_mode=padding, subsample=strides)
    noisy, mode = images + g.new_input(g.shape(images)), g.random.choice(["max", "sum", "average_exc_pad"])
    return T.nnet.pool_2d(noisy, (2, 2), ignore_border=True, stride=strides, pad=padding, mode=mode)


def differentiate(g, x):
    """A gradient in the middle of the graph, so that the final one is of second order."""
    if g.dtype != "float64":
        return unary(g, x)
    return graphc.grad(T.sin(x).sum(), g.random.choice(g.pool), disconnected_inputs="ignore")


STEPS = [unary, binary, reduction, select, update] * 2
STEPS += [binary, choice, normalise, running, shuffle, shuffle, reshape, broadcast, stencil, join, product]
STEPS += [compose, compose, branch, branch, windows, differentiate]

if __name__ == "__main__":
    os.environ["GRAPHC_CACHE_MB"] = "0"
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, end=" ", flush=True)
        try:
            check_seed(seed)
        except Exception:
            print(f"\nSeed {seed} fails:\n{traceback.format_exc(-3)}")
