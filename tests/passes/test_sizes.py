"""The algebra of sizes agrees with Python's integers, and its bounds hold."""

import itertools
import operator
import random

from graphc.ir import sizes
from graphc.ir.sizes import Symbol

# Each operation on sizes, and on integers.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.minimum, min),
    (sizes.maximum, max),
    (sizes.less, operator.lt),
    (sizes.equal, operator.eq),
    (lambda a, b: sizes.floor_divide(a, sizes.maximum(b, 1)), lambda a, b: a // max(b, 1)),
    (lambda a, b: sizes.ceil_divide(a, sizes.maximum(b, 1)), lambda a, b: -(-a // max(b, 1))),
    (lambda a, b: sizes.choose(sizes.less(a), b, a), lambda a, b: b if a < 0 else a),
]


def test_random_formulas():
    rng = random.Random(0)
    symbols = [Symbol(-3, 4), Symbol(2, 5)]
    points = list(itertools.product([-3, -1, 0, 1, 4], [2, 3, 5]))
    for _ in range(150):
        pool = [(symbol.size, [point[i] for point in points]) for i, symbol in enumerate(symbols)]
        pool += [(number, [number] * len(points)) for number in rng.sample(range(-3, 5), 2)]
        for _ in range(6):
            (a, a_values), (b, b_values) = rng.choices(pool, k=2)
            symbolic, concrete = rng.choice(OPERATIONS)
            size, values = symbolic(a, b), list(map(concrete, a_values, b_values))
            low, high = sizes.bounds(size)
            assert low <= min(values) and max(values) <= high, size
            assert [sizes.substitute(size, dict(zip(symbols, p, strict=True))) for p in points] == values, (
                size
            )
            pool.append((size, values))


def test_equal_formulas_are_equal():
    n, m = Symbol(2).size, Symbol(2).size
    assert (n + m) * (n - m) == n * n - m * m
    assert sizes.floor_divide(6 * n * m + 2 * m, 2 * m) == 3 * n + 1
    assert sizes.maximum(n, m) == sizes.maximum(m, n)
    assert sizes.maximum(n - 1, 0) == n - 1


def test_a_length_that_cannot_be_one_decides_a_broadcast():
    n, maybe, perhaps = Symbol(2).size, Symbol(0).size, Symbol(0).size
    assert sizes.stretched(1, maybe, n) == n
    assert sizes.stretched(sizes.stretched(maybe, perhaps), maybe) == sizes.stretched(perhaps, maybe)
