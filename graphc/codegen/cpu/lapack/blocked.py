"""Algorithms that do nearly all their work in the matrix product's micro-kernel, on a panel of scratch.

The kernel can only add, so wherever a product is to be subtracted, one of the terms is negated.
"""

from collections.abc import Callable, Iterator

from graphc.codegen.cpu.lapack import unblocked
from graphc.codegen.cpu.lapack.matrices import Index, Matrix, copy, copy_rows, each, fill, outlined, smaller
from graphc.codegen.cpu.products.tiles import MatrixPointer, Tile, call_multiply, define_multiply
from graphc.codegen.llvm.builder import Builder, item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import opaque, select


def tile_for(dtype: str, target: Target) -> Tile:
    """The tile for factorisations. It is narrow, since diagonal blocks that wide do without the kernel."""
    return Tile(dtype, 6, 2, target.vector_bytes // item_bytes(dtype))


def _tile(x: Matrix) -> Tile:
    return tile_for(x.dtype, x.builder.target)


def _blocks(
    builder: Builder, length: Index, size: int, backwards: bool = False
) -> Iterator[tuple[Index, Index]]:
    """Yields the start and length of each block."""
    with builder.loop(0, length, size) as counter:
        start = opaque(counter)
        if backwards:
            start = builder.integer(length - 1) / size * size - start
        yield start, smaller(length - start, size)


def _add_product(result: Matrix, left: Matrix, panel: Matrix) -> None:
    builder = result.builder
    kernel = builder.symbol(define_multiply(builder.module, _tile(result)))
    pointers = [
        MatrixPointer(x.corner, *map(builder.integer, (x.row_stride, x.column_stride)))
        for x in (left, panel, result)
    ]
    call_multiply(kernel, pointers, (result.rows, left.columns, result.columns), adds=1)


@outlined
def _pack(panel: Matrix, strip: Matrix) -> None:
    """Copies the negative of a strip, whose rows are contiguous, into a panel."""
    builder, width = panel.builder, _tile(panel).width
    mask = builder.lane_numbers(width) < strip.columns
    for i in each(builder, 0, strip.rows):
        panel[i, 0] = -builder.load(strip.address(i, 0), strip.dtype, width, mask)


@outlined
def _unpack(strip: Matrix, panel: Matrix) -> None:
    builder, width = panel.builder, _tile(panel).width
    is_whole = builder.integer(strip.columns).eq(width)
    with builder.when(is_whole):
        copy_rows(strip, panel.block(0, 0, strip.rows, width))
    with builder.when(~is_whole):
        copy(strip.T, panel.block(0, 0, strip.rows, strip.columns).T)


@outlined
def _substitute_panel(t: Matrix, panel: Matrix, unit_diagonal: bool) -> None:
    """Replaces the panel by -inv(t) @ panel."""
    tile = _tile(t)
    panel = Matrix(panel.corner, panel.dtype, t.rows, tile.width, tile.width)
    for top, count in _blocks(t.builder, t.rows, tile.height):
        rows = panel.block(top, 0, count, tile.width)
        _add_product(rows, t.block(top, 0, count, top), panel)
        unblocked.substitute(t.block(top, top, count, count), rows, unit_diagonal, negated=True)


@outlined
def substitute(t: Matrix, x: Matrix, panel: Matrix, unit_diagonal: bool = False) -> None:
    """Replaces `x` by inv(t) @ x, for a lower triangular `t`."""
    for start, count in _blocks(x.builder, x.columns, _tile(x).width):
        strip = x.block(0, start, x.rows, count)
        _pack(panel, strip)
        _substitute_panel(t, panel, unit_diagonal=unit_diagonal)
        _unpack(strip, panel)


@outlined
def cholesky(factor: Matrix, a: Matrix, panel: Matrix) -> None:
    """Writes the lower triangle, a few rows at a time: each is a solution with the rows above it."""
    width = _tile(a).width
    for top, count in _blocks(a.builder, a.rows, width):
        with a.builder.when(a.builder.integer(count) < width):
            # Whatever the unused lanes hold might be subnormal, and slow.
            fill(Matrix(panel.corner, a.dtype, a.rows, width, width), 0)
        copy(panel.T, a.block(top, 0, count, top + count), negated=True)
        _substitute_panel(factor.block(0, 0, top, top), panel, unit_diagonal=False)
        solved, rest = panel.block(0, 0, top, count).T, panel.block(top, 0, count, count)
        copy(factor.block(top, 0, count, top), solved)
        _add_product(rest, solved, panel)
        corner = factor.block(top, top, count, count)
        copy(corner, rest.T, negated=True)
        unblocked.cholesky(corner)


def _eliminate(a: Matrix, j: Index, width: int) -> None:
    """One step of Gaussian elimination, on rows that are each one vector. The ratios take column j."""
    builder = a.builder
    pivot, top, lane = a[j, j], a.run(j, 0, width), builder.lane_numbers(width)
    divisor, at_pivot, beyond = select(pivot.eq(0), 1, pivot), lane.eq(builder.integer(j)), lane > j
    for i in each(builder, j + 1, a.rows):
        row, ratio = a.run(i, 0, width), a[i, j] / divisor
        a[i, 0] = select(beyond, row - ratio * top, select(at_pivot, ratio, row))


@outlined
def lu(a: Matrix, swaps: Matrix, panel: Matrix) -> None:
    """Left-looking LU factorisation in place, one panel of columns at a time."""
    builder, width = a.builder, _tile(a).width
    for start, count in _blocks(builder, a.columns, width):
        height, strip = a.rows - start, a.block(0, start, a.rows, count)
        _pack(panel, strip)
        _substitute_panel(a.block(0, 0, start, start), panel, unit_diagonal=True)
        rest = Matrix(panel.address(start, 0), a.dtype, height, width, width)
        _add_product(rest, a.block(start, 0, height, start), panel)
        copy_rows(rest, rest, negated=True)
        for j in each(builder, 0, count):
            other = unblocked.pivot_row(rest, j)
            swaps[start + j, 0] = (start + other).cast("int32")
            unblocked.swap_rows(rest, j, other)
            unblocked.swap_rows(a, start + j, start + other)
            _eliminate(rest, j, width)
        _unpack(strip, panel)


def reverse_cholesky_by(
    factor: Matrix,
    s: Matrix,
    panel: Matrix,
    width: int,
    add_product: Callable[[Matrix, Matrix, Matrix], None],
    substitute_upper: Callable[[Matrix, Matrix], None],
    on_diagonal: Callable[[Matrix, Matrix], None],
) -> None:
    """`unblocked.reverse_cholesky`, with blocks of `width` columns in the place of columns."""
    for start, count in _blocks(s.builder, s.rows, width, backwards=True):
        stop = start + count
        rest = s.rows - stop
        pivot, corner = factor.block(start, start, count, count), s.block(start, start, count, count)
        with s.builder.when(s.builder.integer(rest) > 0):
            below, beside = s.block(stop, start, rest, width), s.block(start, stop, width, rest)
            copy_rows(panel, factor.block(stop, start, rest, width), negated=True)
            add_product(below, s.block(stop, stop, rest, rest), panel)
            copy(beside, below.T)
            substitute_upper(pivot.T, beside)
            copy(below.T, beside)
            add_product(corner, beside, panel)
        on_diagonal(pivot, corner)


def as_lower(t: Matrix, x: Matrix) -> tuple[Matrix, Matrix]:
    """An upper triangular system with its equations and unknowns in reverse order."""
    return t.upside_down.T.upside_down.T, x.upside_down


@outlined
def reverse_cholesky(factor: Matrix, s: Matrix, panel: Matrix) -> None:
    def substitute_upper(t: Matrix, x: Matrix) -> None:
        unblocked.substitute(*as_lower(t, x))

    width = _tile(s).width
    reverse_cholesky_by(factor, s, panel, width, _add_product, substitute_upper, unblocked.reverse_cholesky)
