"""Algorithms that do nearly all their work in the matrix product's micro-kernel, on a panel of scratch memory.

The kernel can only add, so wherever a product is to be subtracted, one of the terms is negated.
"""

from collections.abc import Callable, Iterator

from graphc.codegen.cpu.lapack import unblocked
from graphc.codegen.cpu.lapack.matrices import Index, Matrix, copy, copy_rows, each, outlined, smaller
from graphc.codegen.cpu.tiles import Tile, define_multiply, opaque
from graphc.codegen.llvm.builder import Builder, item_bytes
from graphc.codegen.llvm.target import Target


def tile_for(dtype: str, target: Target) -> Tile:
    """It is narrow, since the work on a diagonal block as wide as it is done without the kernel."""
    return Tile(dtype, 6, 2, target.vector_bytes // item_bytes(dtype))


def _tile(x: Matrix) -> Tile:
    return tile_for(x.dtype, x.builder.target)


def _blocks(
    builder: Builder, length: Index, size: int, backwards: bool = False
) -> Iterator[tuple[Index, Index]]:
    """The start and length of each."""
    with builder.loop(0, length, size) as counter:
        start = opaque(counter)
        if backwards:
            start = builder.integer(length - 1) / size * size - start
        yield start, smaller(length - start, size)


def _add_product(result: Matrix, left: Matrix, panel: Matrix) -> None:
    builder = result.builder
    kernel = builder.symbol(define_multiply(builder.module, _tile(result)))
    strides = (left.row_stride, left.column_stride, panel.row_stride, result.row_stride)
    corners = (left.corner, panel.corner, result.corner)
    builder.call(kernel, "void", *corners, *strides, result.rows, left.columns, result.columns, 1)


def _pad(panel: Matrix, rows: Index, used: Index) -> None:
    """Whatever the unused lanes held before might be subnormal, and slow."""
    builder, width = panel.builder, _tile(panel).width
    with builder.when(builder.integer(used) < width):
        for i in each(builder, 0, rows):
            panel[i, 0] = builder.constant(0, panel.dtype, width)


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
        _pad(panel, x.rows, count)
        copy(panel.T, strip.T, negated=True)
        _substitute_panel(t, panel, unit_diagonal=unit_diagonal)
        copy(strip.T, panel.block(0, 0, x.rows, count).T)


@outlined
def cholesky(factor: Matrix, a: Matrix, panel: Matrix) -> None:
    """Writes the lower triangle, a few rows at a time: each is a solution with the rows above it."""
    for top, count in _blocks(a.builder, a.rows, _tile(a).width):
        _pad(panel, top + count, count)
        copy(panel.T, a.block(top, 0, count, top + count), negated=True)
        _substitute_panel(factor.block(0, 0, top, top), panel, unit_diagonal=False)
        solved, rest = panel.block(0, 0, top, count).T, panel.block(top, 0, count, count)
        copy(factor.block(top, 0, count, top), solved)
        _add_product(rest, solved, panel)
        corner = factor.block(top, top, count, count)
        copy(corner, rest.T, negated=True)
        unblocked.cholesky(corner)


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
