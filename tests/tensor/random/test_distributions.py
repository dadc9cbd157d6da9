"""Each kind of draw against its exact distribution. Seeds are fixed, so no test fails by chance."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import graphc
import graphc.tensor as T
from graphc.tensor.random import RandomStreams

N = 60_000
SIGNIFICANCE = 1e-4


@pytest.fixture
def streams():
    return RandomStreams(2024)


def assert_follows(sample, law, label=""):
    """A chi-squared test over bins of about equal mass, with narrow ones in the tails."""
    levels = [5e-4, 3e-3, *np.linspace(0.02, 0.98, 49), 1 - 3e-3, 1 - 5e-4]
    edges = np.unique(law.ppf(levels))
    masses = np.diff([0, *law.cdf(edges), 1])
    assert_frequencies(np.bincount(np.searchsorted(edges, sample), minlength=len(masses)), masses, label)


def assert_frequencies(counts, masses, label=""):
    counts, masses = np.asarray(counts), np.asarray(masses)
    possible = masses > 1e-14
    assert not counts[~possible].any(), label
    expected = masses[possible] / masses[possible].sum() * counts.sum()
    assert possible.sum() == 1 or stats.chisquare(counts[possible], expected).pvalue > SIGNIFICANCE, label


def assert_outcomes(rows, masses):
    """`masses` has the probability of each possible row."""
    found, counts = np.unique(rows, axis=0, return_counts=True)
    seen = dict(zip(map(tuple, found.tolist()), counts, strict=True))
    assert seen.keys() <= masses.keys()
    assert_frequencies([seen.get(row, 0) for row in masses], list(masses.values()))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous(streams, dtype):
    cut = stats.truncnorm(-2, 2)
    cases = [
        (streams.uniform(N, dtype=dtype), stats.uniform()),
        (streams.uniform((N,), -3, 5, dtype=dtype), stats.uniform(-3, 8)),
        (streams.normal((N,), 2, 0.5, dtype=dtype), stats.norm(2, 0.5)),
        (streams.normal((N,), 1, 3, dtype=dtype, truncate=True), stats.truncnorm(-2, 2, 1, 3)),
        (streams.truncated_normal((N,), 1, 3, dtype=dtype), stats.truncnorm(-2, 2, 1, 3 / cut.std())),
    ]
    for sample, (_, law) in zip(graphc.function([], [draw for draw, _ in cases])(), cases, strict=True):
        assert sample.dtype == dtype
        assert law.support()[0] < sample.min() and sample.max() < law.support()[1]
        assert_follows(sample, law)


def test_the_tails_of_a_float32_normal(streams):
    z = streams.normal(4_000_000, dtype="float32")
    f = graphc.function([], T.stack([(z < -4.5).sum(), (z < -4).sum(), (z < 4).sum(), (z < 4.5).sum()]))
    below = sum(f() for _ in range(3))
    assert_frequencies(np.diff([0, *below, 12_000_000]), np.diff([0, *stats.norm.cdf([-4.5, -4, 4, 4.5]), 1]))


def test_gamma(streams):
    shape = T.dscalar("shape")
    f = graphc.function([shape], streams.gamma((N,), shape, 2.0))
    for value in (0.02, 0.5, 1, 1.01, 3, 50, 1e6):
        assert_follows(f(value), stats.gamma(value, scale=2), value)
    assert_follows(f(1e18), stats.norm(2e18, 2e9))
    np.testing.assert_array_equal(
        [f(value)[:9] for value in (0, np.inf, np.nan)], [[0] * 9, [np.inf] * 9, [np.nan] * 9]
    )


def test_poisson(streams):
    lam = T.dscalar("lam")
    f = graphc.function([lam], streams.poisson((N,), lam))
    for value in (0.01, 1, 4.5, 9.99, 10, 13.3, 100, 1e5):
        assert_follows(f(value), stats.poisson(value), value)
    for value in (1e13, 9e18):
        assert_follows(f(value), stats.norm(value, math.sqrt(value)), value)
    assert not f(0).any()


def test_binomial(streams):
    n, p = T.lscalar("n"), T.dscalar("p")
    f = graphc.function([n, p], streams.binomial((N,), n, p))
    for case in [(1, 0.3), (5, 0.5), (19, 0.5), (20, 0.5), (30, 0.9), (101, 0.1), (500, 0.77), (10**9, 1e-9)]:
        assert_follows(f(*case), stats.binom(*case), case)
    assert_follows(f(2**60, 0.75), stats.norm(0.75 * 2**60, math.sqrt(3 * 2**56)))
    for case, only in [((0, 0.4), 0), ((50, 0), 0), ((50, 1), 50), ((2**63 - 1, 1), 2**63 - 1)]:
        assert set(f(*case)) == {only}


def test_single_trials(streams):
    chances = np.array([0, 1e-3, 0.25, 0.5, 0.9, 1], "float32")
    sample = streams.binomial((N, 6), p=chances, dtype="float32").eval()
    for column, p in zip(sample.T, chances, strict=True):
        assert_frequencies([(column == 0).sum(), (column == 1).sum()], [1 - p, p])


def test_integers(streams):
    low, high = T.lscalars("low", "high")
    f = graphc.function([low, high], streams.integers((N,), low, high))
    for ends in [(0, 2), (-3, 4), (10, 1010)]:
        assert_frequencies(np.bincount(f(*ends) - ends[0]), np.ones(ends[1] - ends[0]))
    assert set(f(7, 8)) == {7}
    # Without rejection, one residue would be twice as common as the others.
    wide = f(-(2**63), 2**62)
    assert_frequencies(np.bincount(wide % 3), [1, 1, 1])
    assert_follows(wide, stats.uniform(-(2.0**63), 3 * 2.0**62))


def test_integers_over_whole_dtypes(streams):
    draws = [
        streams.integers((N,), 2**64, dtype="uint64"),
        streams.random_integers((N,), -(2**63), 2**63 - 1),
        streams.random_integers((N,), -128, 127, dtype="int8"),
        streams.integers((N,), dtype="bool"),
    ]
    unsigned, signed, small, flags = graphc.function([], draws)()
    assert_follows(unsigned, stats.uniform(0, 2.0**64))
    assert_follows(signed, stats.uniform(-(2.0**63), 2.0**64))
    assert_frequencies(np.bincount(small.view("uint8")), np.ones(256))
    assert_frequencies(np.bincount(flags), [1, 1])


@pytest.mark.parametrize("n", [1, 4])
def test_multinomial(streams, mode, n):
    rows = np.array([[0.2, 0, 0.5, 0.3], [0.5, 0.25, 0.25, 0], [0.1, 0.1, 0.1, 0.1]])
    each, shared = graphc.function(
        [], [streams.multinomial((9000, 3), n, rows), streams.multinomial((9000,), n, rows[0])]
    )()
    rows[2, 3] = 0.7
    outcomes = [row for row in itertools.product(range(n + 1), repeat=4) if sum(row) == n]
    for sample, p in [*zip(each.swapaxes(0, 1), rows, strict=True), (shared, rows[0])]:
        assert_outcomes(sample, {row: stats.multinomial.pmf(row, n, p) for row in outcomes})


def test_multinomial_of_many_trials(streams):
    trials = np.tile([10**12, 0], (5000, 1))
    sample = streams.multinomial(n=trials, pvals=[0.1, 0.6, 0.3]).eval()
    np.testing.assert_array_equal(sample.sum(-1), trials)
    assert_follows(sample[:, 0, 2], stats.norm(3e11, math.sqrt(0.21e12)))


def test_rounding_never_gives_an_impossible_category(streams):
    p = np.array([0.5, 0.4998, 0], "float32")
    assert not any(streams.multinomial((N,), n, p).eval()[:, 2].any() for n in (1, 1000))


def test_choice_with_replacement(streams, mode):
    p = np.array([[0.1, 0, 0.6, 0.3, 0], [0, 0.5, 0.5, 0, 0]])
    draws = [
        streams.choice((N,), 5),
        streams.choice((N // 4, 4), np.arange(5) / 2, p=p[0]),
        streams.choice(N, p=p),
    ]
    even, halves, rows = graphc.function([], draws)()
    assert_frequencies(np.bincount(even), np.ones(5))
    assert_frequencies(np.bincount((2 * halves.ravel()).astype(int), minlength=5), p[0])
    for row, chances in zip(rows, p, strict=True):
        assert_frequencies(np.bincount(row, minlength=5), chances)


def test_choice_without_replacement(streams, mode):
    p = np.array([0.1, 0, 0.6, 0.3])
    pairs = list(itertools.permutations(range(4), 2))
    weighted = streams.choice(2, replace=False, p=np.tile(p, (20_000, 1))).eval()
    assert_outcomes(weighted, {(i, j): p[i] * p[j] / (1 - p[i]) for i, j in pairs})
    even, _ = graphc.scan(lambda: streams.choice((2,), 4, replace=False), n_steps=400)
    assert_outcomes(even.eval(), dict.fromkeys(pairs, 1))


def test_permutations(streams, mode):
    x = np.arange(20_000 * 3).reshape(2, -1, 3)
    shuffled = streams.shuffle_row_elements(x)
    orders, got, used = graphc.function(
        [], [streams.permutation((20_000,), 4), shuffled, shuffled.permutation]
    )()
    assert_outcomes(orders, dict.fromkeys(itertools.permutations(range(4)), 1))
    assert_outcomes(used.reshape(-1, 3), dict.fromkeys(itertools.permutations(range(3)), 1))
    np.testing.assert_array_equal(got, np.take_along_axis(x, used, -1))
