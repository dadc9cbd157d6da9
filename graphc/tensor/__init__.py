"""Symbolic tensors with NumPy's functions, by convention `import graphc.tensor as T`."""

# The public names are the ones imported here. The topics' modules are internal.
# Some editors offer all that a starred module itself imports, so only the tables of names are starred.
# ruff: noqa: F403
import types as _types
import typing as _typing

from graphc.advice import absent as _absent
from graphc.gradient import Lop as Lop
from graphc.gradient import Rop as Rop
from graphc.gradient import grad as grad
from graphc.gradient import hessian as hessian
from graphc.gradient import jacobian as jacobian
from graphc.gradient import verify_grad as verify_grad
from graphc.ir.constants import constant as constant
from graphc.ir.graph import Constant as Constant
from graphc.ir.graph import Variable as Variable
from graphc.ir.types import DisconnectedType as DisconnectedType
from graphc.ir.types import NullType as NullType
from graphc.ir.types import TensorType as TensorType
from graphc.ops.scalar import *
from graphc.ops.special import *
from graphc.tensor import at as at
from graphc.tensor import equality as equality
from graphc.tensor import linalg as linalg
from graphc.tensor import nnet as nnet
from graphc.tensor import random as random
from graphc.tensor.constructors import *
from graphc.tensor.contraction import einsum as einsum
from graphc.tensor.conversion import as_tensor_variable as as_tensor_variable
from graphc.tensor.conversion import cast as cast
from graphc.tensor.conversion import conj as conj
from graphc.tensor.conversion import real as real
from graphc.tensor.counting import bincount as bincount
from graphc.tensor.counting import count_nonzero as count_nonzero
from graphc.tensor.counting import unique as unique
from graphc.tensor.creation import alloc as alloc
from graphc.tensor.creation import arange as arange
from graphc.tensor.creation import broadcast_to as broadcast_to
from graphc.tensor.creation import fill as fill
from graphc.tensor.creation import full as full
from graphc.tensor.creation import full_like as full_like
from graphc.tensor.creation import imag as imag
from graphc.tensor.creation import meshgrid as meshgrid
from graphc.tensor.creation import mgrid as mgrid
from graphc.tensor.creation import ogrid as ogrid
from graphc.tensor.creation import ones as ones
from graphc.tensor.creation import ones_like as ones_like
from graphc.tensor.creation import zeros as zeros
from graphc.tensor.creation import zeros_like as zeros_like
from graphc.tensor.diagonals import diag as diag
from graphc.tensor.diagonals import diagonal as diagonal
from graphc.tensor.diagonals import eye as eye
from graphc.tensor.diagonals import fill_diagonal as fill_diagonal
from graphc.tensor.diagonals import fill_diagonal_offset as fill_diagonal_offset
from graphc.tensor.diagonals import identity_like as identity_like
from graphc.tensor.diagonals import trace as trace
from graphc.tensor.diagonals import tri as tri
from graphc.tensor.diagonals import tril as tril
from graphc.tensor.diagonals import triu as triu
from graphc.tensor.elementwise import *
from graphc.tensor.indexing import inc_subtensor as inc_subtensor
from graphc.tensor.indexing import set_subtensor as set_subtensor
from graphc.tensor.indices import inverse_permutation as inverse_permutation
from graphc.tensor.indices import permute_row_elements as permute_row_elements
from graphc.tensor.indices import ravel_multi_index as ravel_multi_index
from graphc.tensor.indices import to_one_hot as to_one_hot
from graphc.tensor.indices import unravel_index as unravel_index
from graphc.tensor.joining import concatenate as concatenate
from graphc.tensor.joining import hstack as hstack
from graphc.tensor.joining import join as join
from graphc.tensor.joining import repeat as repeat
from graphc.tensor.joining import roll as roll
from graphc.tensor.joining import split as split
from graphc.tensor.joining import stack as stack
from graphc.tensor.joining import stacklists as stacklists
from graphc.tensor.joining import tile as tile
from graphc.tensor.joining import vstack as vstack
from graphc.tensor.padding import pad as pad
from graphc.tensor.products import batched_dot as batched_dot
from graphc.tensor.products import batched_tensordot as batched_tensordot
from graphc.tensor.products import cross as cross
from graphc.tensor.products import dot as dot
from graphc.tensor.products import matmul as matmul
from graphc.tensor.products import outer as outer
from graphc.tensor.products import tensordot as tensordot
from graphc.tensor.reductions import all as all
from graphc.tensor.reductions import any as any
from graphc.tensor.reductions import argmax as argmax
from graphc.tensor.reductions import argmin as argmin
from graphc.tensor.reductions import cumprod as cumprod
from graphc.tensor.reductions import cumsum as cumsum
from graphc.tensor.reductions import logsumexp as logsumexp
from graphc.tensor.reductions import max as max
from graphc.tensor.reductions import max_and_argmax as max_and_argmax
from graphc.tensor.reductions import mean as mean
from graphc.tensor.reductions import min as min
from graphc.tensor.reductions import prod as prod
from graphc.tensor.reductions import ptp as ptp
from graphc.tensor.reductions import std as std
from graphc.tensor.reductions import sum as sum
from graphc.tensor.reductions import var as var
from graphc.tensor.sampled import bartlett as bartlett
from graphc.tensor.sampled import diff as diff
from graphc.tensor.sampled import interp as interp
from graphc.tensor.sampled import linspace as linspace
from graphc.tensor.selection import choose as choose
from graphc.tensor.selection import compress as compress
from graphc.tensor.selection import flatnonzero as flatnonzero
from graphc.tensor.selection import nan_to_num as nan_to_num
from graphc.tensor.selection import nonzero as nonzero
from graphc.tensor.selection import nonzero_values as nonzero_values
from graphc.tensor.selection import take as take
from graphc.tensor.selection import take_along_axis as take_along_axis
from graphc.tensor.shapes import addbroadcast as addbroadcast
from graphc.tensor.shapes import expand_dims as expand_dims
from graphc.tensor.shapes import flatten as flatten
from graphc.tensor.shapes import flip as flip
from graphc.tensor.shapes import moveaxis as moveaxis
from graphc.tensor.shapes import patternbroadcast as patternbroadcast
from graphc.tensor.shapes import ravel as ravel
from graphc.tensor.shapes import reshape as reshape
from graphc.tensor.shapes import shape as shape
from graphc.tensor.shapes import shape_padaxis as shape_padaxis
from graphc.tensor.shapes import shape_padleft as shape_padleft
from graphc.tensor.shapes import shape_padright as shape_padright
from graphc.tensor.shapes import size as size
from graphc.tensor.shapes import specify_shape as specify_shape
from graphc.tensor.shapes import squeeze as squeeze
from graphc.tensor.shapes import swapaxes as swapaxes
from graphc.tensor.shapes import transpose as transpose
from graphc.tensor.shapes import unbroadcast as unbroadcast
from graphc.tensor.sorting import argsort as argsort
from graphc.tensor.sorting import argtopk as argtopk
from graphc.tensor.sorting import searchsorted as searchsorted
from graphc.tensor.sorting import sort as sort
from graphc.tensor.sorting import topk as topk
from graphc.tensor.sorting import topk_and_argtopk as topk_and_argtopk
from graphc.tensor.special import chi2sf as chi2sf
from graphc.tensor.special import expit as expit
from graphc.tensor.special import gammal as gammal
from graphc.tensor.special import gammau as gammau
from graphc.tensor.special import multigammaln as multigammaln
from graphc.tensor.special import ndtri as ndtri
from graphc.tensor.special import polygamma as polygamma
from graphc.tensor.statistics import cov as cov
from graphc.tensor.statistics import median as median
from graphc.tensor.statistics import percentile as percentile
from graphc.tensor.statistics import quantile as quantile

TensorVariable = Variable
TensorConstant = Constant

# Type checkers follow the imports above, but would take a computed `__all__` to be empty.
if not _typing.TYPE_CHECKING:
    __all__ = sorted(
        name
        for name, value in vars().items()
        if not name.startswith("_")
        and (name in ("linalg", "nnet", "random") or not isinstance(value, _types.ModuleType))
    )

    def _publish(names: dict[str, _typing.Any]) -> None:
        """A pickle of a model names the functions that it holds, and only their public paths will last."""
        for name in names["__all__"]:
            function = names[name]
            if isinstance(function, _types.FunctionType) and function.__module__.startswith(f"{__name__}."):
                function.__module__ = names["__name__"]
                if names.get(function.__qualname__) is not function:
                    function.__qualname__ = name

    for _names in (vars(linalg), vars(nnet), vars()):
        _publish(_names)

    def __getattr__(name: str) -> _typing.NoReturn:
        raise _absent(__name__, name)
