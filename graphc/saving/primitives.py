"""The stored name of each primitive, and of its parameters.

No name here may change, or come to mean something else. A new parameter is an `unless` field. When an op is
renamed or reshaped, its row gets its own `describe` and `build`. An op that is removed leaves a row that
builds a `Call` with the same meaning.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import graphc.ops.norms
import graphc.ops.special  # noqa: F401 (both add to FUNCTIONS)
from graphc.ir.facts import StaticFacts
from graphc.ir.graph import Variable
from graphc.ir.types import MOST_AXES
from graphc.ops import call, control, gather, reduce, shape, slicing, softmax, sorting, windows
from graphc.ops.contraction import MOST_LABELS, Contraction
from graphc.ops.convolution import Convolution
from graphc.ops.elementwise import Cast
from graphc.ops.linalg import determinant, orthogonal, pseudoinverse, solve, triangular
from graphc.ops.matmul import Matmul
from graphc.ops.primitive import Primitive
from graphc.ops.random import Sample
from graphc.ops.scalar import FUNCTIONS, polygamma
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.streams import ReadStream
from graphc.ops.undefined import NoDerivative
from graphc.saving import operands as takes
from graphc.saving.fields import (
    AXIS,
    COUNT,
    DTYPE,
    ERROR,
    FLAG,
    NAME,
    REAL,
    TEXT,
    Field,
    either,
    integer,
    list_of,
    need,
    one_of,
    optional,
    unless,
)
from graphc.saving.kinds import Rule, kind

SCALAR_FUNCTIONS = [*FUNCTIONS, "polygamma"]
_STATIC = StaticFacts()


def _rule(demand: takes.Demand) -> Rule:
    def output_types(op: Any, inputs: Sequence[Variable]) -> Sequence[Any]:
        demand(op, *inputs)
        return [op.static_type(inputs)] if isinstance(op, Primitive) else op.infer_outputs(_STATIC, inputs)

    return output_types


def _row(name: str, op: type, demand: takes.Demand, /, **fields: Field) -> None:
    """For an op whose attributes still have the names of the fields."""
    kind(
        name,
        [op],
        fields,
        lambda given: [getattr(given, field) for field in fields],
        lambda *values: op(**dict(zip(fields, values, strict=True))),
        rule=_rule(demand),
        is_value=True,
    )


def _scalar_function(name: str, order: int | None) -> ScalarFunction:
    need((name == "polygamma") == (order is not None), "an order for polygamma, and for nothing else")
    return FUNCTIONS[name] if order is None else polygamma(order)


kind(
    "scalar",
    [ScalarFunction],
    {"function": one_of(*SCALAR_FUNCTIONS), "order": optional(COUNT)},
    lambda op: [op.name, *(op.parameters or [None])],
    _scalar_function,
    rule=_rule(takes.scalar),
    is_value=True,
)
_row("cast", Cast, takes.one, dtype=DTYPE)
_row("sample", Sample, takes.sample, name=one_of(*takes.SAMPLER_TYPES), dtype=DTYPE)

_AXES = list_of(AXIS)
_row("length", shape.Length, takes.one_along_axis, axis=AXIS)
_row("iota", shape.Iota, takes.iota)
_row("dimshuffle", shape.DimShuffle, takes.dimshuffle, order=list_of(either(AXIS, x="x")))
_row("reshape", shape.Reshape, takes.reshape)
_row("broadcast", shape.Broadcast, takes.broadcast)
_row("sum_to", shape.SumTo, takes.sum_to, subject=TEXT)
_row("check_lengths", shape.CheckLengths, takes.check_lengths, axes=_AXES, error=ERROR, purpose=TEXT)

_LAYOUT = list_of(either(list_of(FLAG), index="index"))
_row("slice", slicing.Slice, takes.select, layout=_LAYOUT)
_row("update_slice", slicing.UpdateSlice, takes.update, layout=_LAYOUT, adds=FLAG)
_row("concatenate", slicing.Concatenate, takes.along_axis, axis=AXIS)
_row("gather", gather.Gather, takes.gather, axis=AXIS)
_row("scatter", gather.Scatter, takes.update, axis=AXIS, adds=FLAG)

_COMBINER = one_of("add", "mul", "maximum", "minimum")
_row(
    "reduce",
    reduce.Reduce,
    takes.reduce,
    combiner=_COMBINER,
    axes=_AXES,
    needs_elements=FLAG,
    widens=FLAG,
    in_blocks=unless(False, FLAG),
)
_row("cumulative", reduce.Cumulative, takes.one_along_axis, combiner=one_of("add", "mul"), axis=AXIS)
_row("recurrence", reduce.Recurrence, takes.recurrence, axis=AXIS)
_row("softmax", softmax.Softmax, takes.normalisation, axes=_AXES, allows_empty=unless(False, FLAG))
_row("log_softmax", softmax.LogSoftmax, takes.normalisation, axes=_AXES)
_row("logsumexp", softmax.LogSumExp, takes.normalisation, axes=_AXES)
_row("sort", sorting.Sort, takes.sort)
_row("argsort", sorting.ArgSort, takes.argsort, descending=FLAG)
_row("searchsorted", sorting.SearchSorted, takes.searchsorted, right=FLAG)

_LABELS, _STEPS = list_of(integer(0, MOST_LABELS - 1)), list_of(integer(1))
_ROLE = one_of("images", "filters", "maps")
_WINDOWS = {"rank": integer(1, MOST_AXES), "keeps_partial": FLAG}
_row("matmul", Matmul, takes.matmul)
_row("contraction", Contraction, takes.contraction, operands=list_of(_LABELS), result=_LABELS)
_row(
    "convolution", Convolution, takes.convolution, wanted=_ROLE, strides=_STEPS, dilations=_STEPS, flips=FLAG
)
_row("window_sum", windows.WindowSum, takes.pool, **_WINDOWS)
_row("window_max", windows.WindowMax, takes.pool, **_WINDOWS)
_row("spread", windows.Spread, takes.spread, **_WINDOWS)
_row("sum_at_maxima", windows.SumAtMaxima, takes.at_maxima, **_WINDOWS)
_row("spread_to_maxima", windows.SpreadToMaxima, takes.at_maxima, **_WINDOWS)

_STRUCTURE = one_of("general", "positive", "lower", "upper")
_SYSTEM = {"transposed": FLAG, "unit_diagonal": FLAG}
_row("solve", solve.Solve, takes.matrices, structure=_STRUCTURE, subject=NAME, **_SYSTEM)
_row("solve_triangular", triangular.SolveTriangular, takes.matrices, lower=FLAG, **_SYSTEM)
_row("lu", triangular.LU, takes.matrices)
_row("solve_lu", triangular.SolveLU, takes.solve_lu, transposed=FLAG)
_row("cholesky", solve.Cholesky, takes.matrices)
_row("cholesky_gradient", solve.CholeskyGradient, takes.matrices)
_row("eigh", orthogonal.Eigh, takes.matrices, lower=FLAG, vectors=one_of("none", "unsigned", "thin"))
_row("svd", orthogonal.SVD, takes.matrices, vectors=one_of("none", "unsigned", "thin", "full"))
_row("qr", orthogonal.QR, takes.matrices, vectors=one_of("none", "thin", "full"))
_row("pseudoinverse", pseudoinverse.PseudoInverse, takes.matrices, subject=TEXT)
_row("determinant", determinant.Determinant, takes.matrices)
_row("log_determinant", determinant.LogDeterminant, takes.matrices, subject=NAME)
_row("cofactors", determinant.Cofactors, takes.matrices)

_row("ifelse", control.IfElse, takes.ifelse)
_row("barrier", control.Barrier, takes.one_or_more)
_row("require", control.Require, takes.require, error=ERROR, message=TEXT)
_row("identity", call.Identity, takes.one_or_more)
_row("read_stream", ReadStream, takes.one)
_row("assign", call.Assign, takes.two_alike)
_row("zero_grad", call.ZeroGrad, takes.one)
_row("disconnected_grad", call.DisconnectedGrad, takes.one)
_row("undefined_grad", call.UndefinedGrad, takes.one)
_row("no_derivative", NoDerivative, takes.one_or_more, reason=TEXT)
_row("grad_clip", call.GradClip, takes.one, low=REAL, high=REAL)
_row("grad_scale", call.GradScale, takes.two)
_row("straight_through", call.StraightThrough, takes.two_alike)
_row("respelled", call.Respelled, takes.two_alike)
