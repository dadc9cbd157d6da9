"""Where two of the back end's mechanisms meet in one nest."""

import numpy as np
import pytest
from codegen.fences import fenced
from support import assert_modes_agree, sample

import graphc
import graphc.tensor as T
from graphc.codegen.cpu.rows import across_rows
from graphc.codegen.kernel.ir import AXES, Access, Buffer, Expr, For, Load, Store
from graphc.codegen.llvm.target import host

CONDITIONS = (np.array(0), np.array(1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [9, 12])
def test_a_diagonal_of_short_rows(length, dtype):
    def build(x):
        rows = T.arange(x.shape[0])
        matched = T.nnet.softmax(x)[rows, rows]
        return [matched, graphc.grad(T.sin(matched).sum(), x)]

    arguments = (sample((length, length), dtype),)
    assert_modes_agree(build, arguments)
    assert_modes_agree(lambda x: [T.diagonal(T.nnet.softmax(x))], arguments)


@pytest.mark.parametrize("columns", [2, 3, 4])
@pytest.mark.parametrize("at_end", [False, True])
def test_short_rows_outside_an_update_are_not_read(columns, at_end):
    def build(x, values):
        return [T.inc_subtensor(x[:-1000] if at_end else x[1000:], values).sum(1)]

    assert_modes_agree(build, (sample((20_000, columns)), fenced(sample((19_000, columns)), at_end)))


@pytest.mark.parametrize("columns", [5, 6])
def test_short_rows_that_are_updated_and_then_die(columns):
    def build(x, w):
        y = T.inc_subtensor((x @ w)[:, 1:], x[:, : columns - 1])
        return [T.sin(y - y.sum(1, keepdims=True) * y.max(1, keepdims=True) / 900)]

    assert_modes_agree(build, (sample((2000, 9)), sample((9, columns))), ulps=1000)


def test_a_row_that_other_threads_share_is_not_written_back_whole():
    half, row, column = AXES[:3]
    buffer = Buffer("float32", 4000)
    place = Access(buffer, (row.size, half.size, column.size), (1000, 2, 2))
    passes = [For(column, 2, [Store(Load(place), Expr("exp", "float32", [Load(place)]))]) for _ in range(3)]
    assert across_rows(For(row, 1000, passes), host()).locals == []


@pytest.mark.parametrize("columns", [7, 11, 13])
def test_two_versions_of_a_loop_may_fill_their_vectors_differently(columns):
    def build(x, y, m, n):
        return [T.nnet.softmax(x[:m] * y[:n])[:, -1]]

    x, y = (sample((40, columns), seed=seed) for seed in range(2))
    assert_modes_agree(build, *((x, y, np.array(m), np.array(n)) for m, n in [(40, 40), (1, 40), (40, 1)]))


def test_a_copy_that_a_branch_makes_is_not_read_outside_it():
    def build(x, condition):
        turned = x.T
        shifted = turned + 1
        inside = T.sin(turned.flatten()).sum() + shifted.sum()
        return [graphc.ifelse(condition, inside, x.sum()), shifted.max(0)]

    assert_modes_agree(build, *((sample((5, 7), seed=int(c)), c) for c in CONDITIONS))


@pytest.mark.parametrize("shared", [False, True])
def test_a_branch_can_be_a_gather_from_what_is_not_in_memory(shared):
    def build(x, indices, condition):
        table = (x * 2)[1:]
        return [graphc.ifelse(condition, table[indices], x[:3]), *[table.sum()] * shared]

    assert_modes_agree(build, *((sample(9), np.array([1, -2, 0]), c) for c in CONDITIONS))


def test_a_users_function_sees_only_its_operand_when_a_branch_updates_most_of_a_tensor():
    @graphc.elementwise
    def checked(value):
        if value < 1:
            raise ValueError("not one of the values")
        return value

    def build(x, values, condition):
        return [graphc.ifelse(condition, T.set_subtensor(x[3:-3], checked(values)), x)]

    values = fenced(sample(40_000 - 6) + 3)
    assert_modes_agree(build, *((sample(40_000), values, c) for c in CONDITIONS))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("columns", [2, 3, 4])
def test_the_last_few_short_rows_are_read_no_further_than_their_end(columns, dtype):
    def build(*arrays):
        return [graphc.grad(T.sin(x.max(1)).sum(), x) for x in arrays]

    assert_modes_agree(build, [fenced(sample((rows, columns), dtype)) for rows in (33, 34, 37)])
