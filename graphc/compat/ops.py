"""The op classes that Theano's programs call or test for, as callables that apply graphc's functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import graphc.tensor as T
from graphc.compat.unavailable import C_CODE, OLD_PICKLE, out_of_scope
from graphc.compat.variables import VirtualClass
from graphc.custom.theano_op import Op
from graphc.ir.graph import Apply, TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import shape
from graphc.ops.control import Require
from graphc.ops.elementwise import Elementwise

# The ops of `theano.scalar` stand for the functions of tensors that `Elemwise` would make of them.
_SCALAR_NAMES = """
    abs_ add and_ arccos arccosh arcsin arcsinh arctan arctan2 arctanh ceil chi2sf clip cos cosh deg2rad eq
    erf erfc erfcinv erfcx erfinv exp exp2 expm1 floor floor_div gamma gammainc gammaincc gammal gammaln
    gammau ge gt i0 i1 int_div inv invert isinf isnan iv j0 j1 jv le log log10 log1p log2 lt maximum minimum
    mod mul neg neq or_ pow psi rad2deg round_half_away_from_zero round_half_to_even sgn sin sinh sqr sqrt
    sub switch tan tanh tri_gamma true_div trunc xor
"""
SCALAR_OPS = {name: getattr(T, name) for name in _SCALAR_NAMES.split()}


def op_class(function: Callable[..., Any], *settings: str) -> Callable[..., Any]:
    """`Class(*settings)(*operands)`, for a function that takes the settings as keywords."""
    return lambda *values, **named: partial(function, **dict(zip(settings, values, strict=False)), **named)


class Elemwise(metaclass=VirtualClass):
    """Its instances are the elementwise ops, as found in `node.op`. Only the built-in ones can be made."""

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        scalar_op = arguments[0] if arguments else options.get("scalar_op")
        if any(scalar_op is function for function in SCALAR_OPS.values()):
            return scalar_op
        if arguments or options:
            raise out_of_scope("An `Elemwise` of a new scalar op", C_CODE)
        raise out_of_scope("An expression that Theano pickled", OLD_PICKLE)

    @staticmethod
    def _admits(op: object) -> bool:
        return isinstance(op, Elementwise)


@dataclass(frozen=True)
class DimShuffle(metaclass=VirtualClass):
    input_broadcastable: Sequence[bool]
    new_order: Sequence[int | str]
    inplace: bool = True

    @staticmethod
    def _admits(op: object) -> bool:
        return isinstance(op, shape.DimShuffle)

    def __call__(self, x: TensorLike) -> Variable:
        return T.as_tensor_variable(x).dimshuffle(self.new_order)


@dataclass(frozen=True)
class Assert:
    """`Assert(msg)(value, *conditions)` is `value`, and raises AssertionError unless each scalar is true."""

    msg: str = "Theano Assert failed!"

    def __call__(self, value: TensorLike, *conds: TensorLike) -> Variable:
        result = T.as_tensor_variable(value)
        for condition in map(T.as_tensor_variable, conds):
            if condition.ndim:
                raise misuse(TypeError, f"A condition of `Assert` is a scalar, not {condition.type}.")
            result = Require(AssertionError, self.msg).apply(result, T.cast(condition, "bool"))
        return result


class Raise(Op):
    """An op that raises `exc(msg)` if it is ever computed."""

    __props__ = ("msg", "exc")

    def __init__(self, msg: str = "", exc: type[Exception] = NotImplementedError) -> None:
        self.msg, self.exc = msg, exc

    def make_node(self, /, *inputs: Any, **options: Any) -> Apply:
        (x,) = map(T.as_tensor_variable, inputs)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> NoReturn:
        raise self.exc(self.msg)


class ViewOp(Op):
    """The identity. Programs subclass it to give it a gradient of their own, and it costs nothing to run."""

    __props__: tuple[str, ...] = ()

    def make_node(self, /, *inputs: Any, **options: Any) -> Apply:
        (x,) = map(T.as_tensor_variable, inputs)
        return Apply(self, [x], [x.type()])

    def expand(self, node: Apply) -> Sequence[Variable]:
        return super().expand(node) if hasattr(self, "perform") else node.inputs

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> list[Variable]:
        return output_grads

    def R_op(self, inputs: list[Variable], eval_points: list[Variable]) -> list[Variable]:
        return eval_points


class Rebroadcast:
    """Takes pairs of an axis and whether it is to be broadcastable."""

    def __init__(self, *axis: tuple[int, bool]) -> None:
        self.axis = dict(axis)

    def __call__(self, x: Variable) -> Variable:
        return T.patternbroadcast(x, [self.axis.get(i, flag) for i, flag in enumerate(x.broadcastable)])


@dataclass(frozen=True)
class Shape_i:
    i: int

    def __call__(self, x: TensorLike) -> Variable:
        return T.shape(x)[self.i]


def shape_i(var: TensorLike, i: int, fgraph: Any = None) -> Variable:
    return Shape_i(i)(var)


@dataclass(frozen=True)
class AllocEmpty:
    dtype: str

    def __call__(self, *shape: TensorLike) -> Variable:
        return T.zeros(shape, self.dtype)


@dataclass(frozen=True)
class MakeVector:
    dtype: str = "int64"

    def __call__(self, *scalars: TensorLike) -> Variable:
        return T.cast(T.as_tensor_variable(list(scalars)), self.dtype)


@dataclass(frozen=True)
class Split:
    len_splits: int

    def __call__(self, x: TensorLike, axis: int, splits: TensorLike) -> Any:
        return T.split(x, splits, self.len_splits, axis)
