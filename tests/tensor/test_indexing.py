import random

import numpy as np
import pytest
from numpy import s_
from tensor.checks import agree, assert_same, counting, fails_at_call, gradients_agree, normal, refused

import graphc
import graphc.tensor as T
from graphc.ops.gather import Gather

X = counting(3, 4, 5)
ROWS, GRID = np.array([2, 0, -1]), np.array([[0], [1]])
BASIC = [
    s_[1], s_[-1, 2, 0], s_[:], s_[...], s_[()], s_[None], s_[1:, ::-2], s_[:, None, 1], s_[..., 1, None],
    s_[None, 0, ..., None, -9:9], s_[2:1], s_[np.int8(1), np.array(2)], s_[: 10**30, :, 3:0:-1],
]  # fmt: skip
ADVANCED = [
    s_[ROWS], s_[[]], s_[[[0, 1], [1, 1]]], s_[:, (1, 2)], s_[range(2)], s_[ROWS, ROWS], s_[..., GRID, ROWS],
    s_[ROWS, :, ROWS], s_[1, :, ROWS], s_[:, 1, ROWS], s_[:, ROWS, None, ROWS], s_[:, ROWS, ..., ROWS],
    s_[None, 1:, GRID, None, ::2], s_[None, GRID, 1:3, ROWS, None], s_[ROWS.astype("int8"), np.uint8([3])],
]  # fmt: skip
MASKS = [
    s_[X % 7 < 3], s_[X[..., 0] > 20], s_[:, X[0] % 2 == 0], s_[[True, False, True]], s_[X < 0], s_[np.True_],
    s_[:, np.False_], s_[ROWS > -1, 1:, [0, 4]], s_[None, ..., X[0, 0] > 2], s_[1, np.True_, :, [0, 1]],
]  # fmt: skip
KEYS = {"basic": BASIC, "advanced": ADVANCED, "masks": MASKS}


def assigned(x, key, y):
    x = x.copy()
    x[key] = y
    return x


def added(x, key, y):
    # Going by flat positions counts each repeat, for every kind of key.
    places = np.arange(x.size).reshape(x.shape)[key]
    return x + np.bincount(places.ravel(), np.broadcast_to(y, places.shape).ravel(), x.size).reshape(x.shape)


def reads(keys):
    return [lambda xp, x, key=key: x[key] for key in keys]


def writes(keys, values):
    return [
        (lambda x, k=key, y=y, f=ours: f(x[k], y), lambda x, k=key, y=y, f=theirs: f(x, k, y))
        for key in keys
        for y in values(np.shape(X[key]))
        for ours, theirs in [(T.set_subtensor, assigned), (T.inc_subtensor, added)]
    ]


@pytest.mark.parametrize("kind", KEYS)
def test_reading(mode, kind):
    agree(reads(KEYS[kind]), X)


@pytest.mark.parametrize("kind", KEYS)
def test_writing(mode, kind):
    agree(writes(KEYS[kind], lambda shape: [0.1, normal(*shape), normal(*shape[-1:])]), X)


def test_random_keys(mode):
    items = [0, -1, None, ..., s_[:], s_[1:], s_[::-2], ROWS, GRID, [1], np.True_, ROWS > -1, X[0] > 17]
    rng, keys = random.Random(0), []
    while len(keys) < 150:
        key = tuple(rng.choices(items, k=rng.randint(1, 5)))
        try:
            X[key]
        except IndexError:
            continue
        keys.append(key)
    agree(reads(keys) + writes(keys, lambda shape: [normal(*shape)]), X)


def test_symbolic_keys(mode):
    def arguments(x, i, j):
        return x, np.int8(i), np.int64(j), np.int32([j, 0, i])

    agree(
        [
            lambda xp, x, i, j, k: [
                x[i],
                x[i:j],
                x[:, j::i],
                x[i * 2 : (i + 1) * 2, j],
                x[[i, j]],
                x[k, :, i],
            ],
            lambda xp, x, i, j, k: [
                x[x > 10 * j],
                x[:, x[0] % 3 > i],
                x[k > 0],
                x[i > 0],
                x[k][1:, k[:, None]],
            ],
            (lambda x, i, j, k: x[[slice(i), None, j]], lambda x, i, j, k: x[:i, None, j]),
            (
                lambda x, i, j, k: T.set_subtensor(x[i:, j], x[0, 0]),
                lambda x, i, j, k: assigned(x, s_[i:, j], x[0, 0]),
            ),
            (lambda x, i, j, k: T.inc_subtensor(x[:, k], i), lambda x, i, j, k: added(x, s_[:, k], i)),
            (
                lambda x, i, j, k: T.set_subtensor(x[x > 9], -x[x > 9]),
                lambda x, i, j, k: np.where(x > 9, -x, x),
            ),
        ],
        *arguments(X, 1, 2),
        also=[arguments(X, -1, 0), arguments(counting(3, 6, 4), 2, -3)],
    )


def test_an_update_returns_what_was_last_indexed(mode):
    agree(
        [
            (lambda x: T.set_subtensor(x[1][ROWS], 0), lambda x: assigned(x[1], ROWS, 0)),
            (
                lambda x: T.set_subtensor(x[1:], T.inc_subtensor(x[1:][:, ROWS], 2)),
                lambda x: added(x, s_[1:, ROWS], 2),
            ),
            (lambda x: T.set_subtensor(x.shape[-1], 9), lambda x: [np.array([3, 4, 9])]),
            (lambda x: T.inc_subtensor(x.shape[1:][0], 1), lambda x: [np.array([5, 5])]),
            (
                lambda x: T.inc_subtensor(x.take([0], 1), 1, set_instead_of_inc=True),
                lambda x: assigned(x, s_[:, 0], 1),
            ),
            (lambda x: T.set_subtensor(x.astype("int8")[0], 2.5), lambda x: assigned(x.astype("int8"), 0, 2)),
            (lambda x: T.inc_subtensor(x.sum()[()], 1), lambda x: x.sum() + 1),
        ],
        X,
    )


def test_finding_and_picking(mode):
    picks = np.array([[0, 2, 1, 1, 0]])
    agree(
        [
            lambda xp, x: [*xp.nonzero(x % 7 // 5), *(x[0, 0] > 99).nonzero(), xp.flatnonzero(x % 3)],
            (lambda x: (x % 2).nonzero(return_matrix=True), lambda x: np.array((x % 2).nonzero())),
            (lambda x: (x % 3).nonzero_values(), lambda x: (x % 3)[x % 3 != 0]),
            lambda xp, x: [
                x.take(7),
                x.take(GRID, 1),
                xp.take(x, [-1, 9], -1, mode="clip"),
                x.take([-7, 9], 0, mode="wrap"),
            ],
            lambda xp, x: [xp.compress([0, 1, 1], x, 1), xp.compress(x[0, 0] > 2, x), *x[:0].nonzero()],
            lambda xp, x: [
                xp.choose(picks, x),
                xp.choose(picks, [x[0], 7, x[1, 0]]),
                (x > 9).choose([x, -x]),
            ],
            lambda xp, x: [
                xp.choose(3 * picks - 2, x, mode="wrap"),
                xp.choose(3 * picks - 2, x, mode="clip"),
            ],
        ],
        X,
    )


def test_adjacent_index_tensors_are_one_gather():
    x, i = T.matrix(), T.ivector()
    node = x[T.arange(i.shape[0]), i].owner
    assert node.op == Gather(0) and node.inputs[0] is x


def test_gradients(mode):
    keys = [s_[1, ::-1], s_[None, :, 1], s_[[0, 0, 1]], s_[[1, 1], None, [2, 2]], s_[:, [True, False, True]]]
    cases = [lambda x, y, key=key: x[key] for key in keys]
    for update in (T.set_subtensor, T.inc_subtensor):
        cases += [lambda x, y, key=key, update=update: update(x[key], y * x[key] ** 2) for key in keys]
        cases += [lambda x, y, update=update: update(x[x > 0], y)]
    gradients_agree([*cases, lambda x, y: x[x > 0], lambda x, y: T.choose([1, 0, 1], x)], normal(2, 3), 0.7)


def test_a_selection_is_a_variable_of_its_own(mode):
    x = T.vector("x")
    whole = x[:]
    assert_same(T.grad((whole + 2 * x).sum(), whole).eval({x: [1, 2]}), np.ones(2))


def test_errors_at_the_call(mode):
    x, i, mask = T.matrix("x"), T.lvector("i"), T.vector("mask", "bool")
    values = {x: counting(2, 3), i: [0, 2], mask: [True]}
    for output in (x[2], x[i], x[:, -2 * i], T.inc_subtensor(x[i], 1), x[mask], T.set_subtensor(x[mask], 0)):
        fails_at_call(IndexError, output, values, "'x'")
    fails_at_call(IndexError, T.choose(-i // 2, x.T), values)
    fails_at_call(ValueError, T.set_subtensor(x[0], i), values)
    assert graphc.function([x, i], x[:, i])(counting(2, 3), [0, 2]).shape == (2, 2)


def test_bad_arguments():
    x, v = T.matrix("x"), T.vector("v")
    refused(IndexError, "Too many .* 'x'", lambda: x[0, 0, 0])
    refused(IndexError, "Too many .* 'v'", lambda: v[x > 0])
    refused(IndexError, "Ellipsis", lambda: x[..., ...])
    for error in (IndexError, TypeError):
        refused(error, "'x'", lambda: x[0.5])
        refused(error, "'x'.* 'v'", lambda: x[v])
        refused(error, "'x'", lambda: x["first"])
        refused(error, "`~`", lambda: x[x in [0]])
    refused(TypeError, "slice of 'x'", lambda: x[: x.shape[0] / 2])
    refused(ValueError, "step", lambda: x[::0])
    refused(TypeError, "indexed .* 'x'", lambda: T.set_subtensor(x, 0))
    refused(TypeError, "'v'.* 'x'", lambda: T.set_subtensor(x[0, 0], v))
    refused(TypeError, "'v'.* 'n'", lambda: T.inc_subtensor(T.lvector("n")[:], v))
    refused(ValueError, "wrap", lambda: x.take(0, mode="around"))
    refused(ValueError, "nonzero", lambda: T.nonzero(1))
