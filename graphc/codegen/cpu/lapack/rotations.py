"""Orthogonal factors of small matrices, on which LAPACK spends most of its time in calls and checks."""

import numpy as np

from graphc.codegen.cpu.lapack.matrices import Index, Matrix, each
from graphc.codegen.llvm.values import Value, intrinsic, multiply_add, select

# Jacobi's method converges quadratically, and needs fewer than ten.
_MOST_SWEEPS = 50


def set_identity(x: Matrix) -> None:
    for i in each(x.builder, 0, x.rows):
        for j in each(x.builder, 0, x.columns):
            x[i, j] = x.builder.integer(i).eq(x.builder.integer(j)).cast(x.dtype)


def _rotate(x: Matrix, p: Index, q: Index, cosine: Value, sine: Value) -> None:
    """Two columns."""
    for i in each(x.builder, 0, x.rows):
        first, second = x[i, p], x[i, q]
        x[i, p], x[i, q] = cosine * first - sine * second, sine * first + cosine * second


def _annihilate(a: Matrix, p: Index, q: Index, vectors: tuple[Matrix, ...]) -> None:
    first, second, coupling = a[p, p], a[q, q], a[p, q]
    ratio = (0.5 * second - 0.5 * first) / coupling
    tangent = 1 / (ratio + intrinsic("copysign", intrinsic("sqrt", multiply_add(ratio, ratio, 1)), ratio))
    cosine = 1 / intrinsic("sqrt", multiply_add(tangent, tangent, 1))
    for x in (a, *vectors):
        _rotate(x, p, q, cosine, tangent * cosine)
    for i in each(a.builder, 0, a.rows):
        a[p, i], a[q, i] = a[i, p], a[i, q]
    a[p, p], a[q, q] = first - tangent * coupling, second + tangent * coupling
    a[p, q] = a[q, p] = 0


def jacobi(a: Matrix, values: Matrix, *vectors: Matrix) -> Value:
    """Diagonalises the symmetric matrix that has the lower triangle of `a`. Returns whether that ended."""
    builder, order, negligible = a.builder, a.rows, float(np.finfo(a.dtype).eps) / 8
    for i in each(builder, 0, order):
        for j in each(builder, 0, i):
            a[j, i] = a[i, j]
    for basis in vectors:
        set_identity(basis)
    settled = builder.register("bool")
    with builder.block() as leave, builder.loop(0, _MOST_SWEEPS):
        settled.set(1)
        with builder.loop(1, order) as q, builder.loop(0, q) as p:
            matters = abs(a[p, q]) > negligible * abs(a[p, p]) + negligible * abs(a[q, q])
            with builder.when(matters):
                settled.set(0)
                _annihilate(a, p, q, vectors)
        with builder.when(settled.get()):
            leave()
    for j in each(builder, 0, order):
        values[j, 0] = a[j, j]
    _sort(values, vectors)
    return settled.get()


def _sort(values: Matrix, vectors: tuple[Matrix, ...]) -> None:
    builder = values.builder
    with builder.loop(0, values.rows) as first, builder.loop(first + 1, values.rows) as second:
        other = select(values[second, 0] < values[first, 0], second, first)
        for x in (values.T, *vectors):
            for i in each(builder, 0, x.rows):
                x[i, first], x[i, other] = x[i, other], x[i, first]


def _reflect(x: Matrix, a: Matrix, j: Index, weight: Value, start: Index) -> None:
    """Reflects the columns of `x` from `start` on. The normal is a 1 and what is below a[j, j]."""
    builder = x.builder
    with builder.loop(start, x.columns) as k:
        along = builder.register(x.dtype, initial=x[j, k])
        for i in each(builder, j + 1, a.rows):
            along.set(multiply_add(a[i, j], x[i, k], along.get()))
        step = -weight * along.get()
        x[j, k] += step
        for i in each(builder, j + 1, a.rows):
            x[i, k] = multiply_add(step, a[i, j], x[i, k])


def _length(a: Matrix, j: Index) -> tuple[Value, Value]:
    """That of column j from the diagonal down, without overflow; and whether any of it lies below."""
    builder = a.builder
    below = builder.register(a.dtype, initial=0)
    for i in each(builder, j + 1, a.rows):
        below.set(select(abs(a[i, j]) > below.get(), abs(a[i, j]), below.get()))
    scale, squares = (
        select(abs(a[j, j]) > below.get(), abs(a[j, j]), below.get()),
        builder.register(a.dtype, initial=0),
    )
    for i in each(builder, j, a.rows):
        part = a[i, j] / scale
        squares.set(multiply_add(part, part, squares.get()))
    return scale * intrinsic("sqrt", squares.get()), below.get() > 0


def householder(a: Matrix, weights: Matrix, *bases: Matrix) -> None:
    """Leaves R in the upper triangle of `a`, and Q in any basis. The signs are LAPACK's."""
    builder, count = a.builder, weights.rows
    with builder.loop(0, count) as j:
        weights[j, 0] = 0
        length, is_needed = _length(a, j)
        with builder.when(is_needed):
            lead = a[j, j]
            a[j, j] = pivot = -intrinsic("copysign", length, lead)
            weights[j, 0] = weight = 1 - lead / pivot
            for i in each(builder, j + 1, a.rows):
                a[i, j] = -(a[i, j] / pivot) / weight
            _reflect(a, a, j, weight, j + 1)
    for q in bases:
        set_identity(q)
        with builder.loop(0, count) as step:
            j = count - 1 - step
            _reflect(q, a, j, weights[j, 0], j)
