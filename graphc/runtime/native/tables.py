"""The tables that tell the entry point about a variant, and `call_python` about a user's op."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphc.runtime.native.structs import Object


class InputSpec(NamedTuple):
    type_number: int
    ndim: int
    # A length, or ~k for the run-time length number k.
    shape: Sequence[int]
    # For no axes, the NumPy scalar of this dtype.
    scalar_type: object
    # The Python type that stands for a scalar of this dtype as it is, and for an int the range that fits.
    number_type: object
    least: int
    most: int


class OutputSpec(NamedTuple):
    dtype: object
    ndim: int


class PatchSpec(NamedTuple):
    """An update of some rows of an input, whose variable has `cell`. Two outputs say what and where."""

    table: int
    cell: Object
    rows: int
    positions: int
    item_bytes: int
    # The number of the dtype among those that can be added, or -1 if the rows replace the old ones.
    adds_as: int


class VariantSpec(NamedTuple):
    core: int
    externals: Sequence[int]
    # The arguments come first, then the shared variables, which are read from `cells`.
    inputs: Sequence[InputSpec]
    input_count: int
    argument_count: int
    cells: Sequence[Object]
    length_count: int
    report_length: int
    # The results come first, then the updates, which are stored in `targets`, then those of `patches`.
    outputs: Sequence[OutputSpec]
    output_count: int
    result_count: int
    targets: Sequence[Object]
    patches: Sequence[PatchSpec]
    patch_count: int
    copy: object
    returns_one: int
    releases_gil: int
    # The bound methods of a lock for each target.
    acquires: Sequence[object]
    releases: Sequence[object]
    # The address of each target's `Storage.status`, and a callable that raises if one of them is busy.
    statuses: Sequence[int]
    refuse: object
    # A list whose one item is the callable for arguments that do not match.
    otherwise: Object
    # Takes the status and the report, as bytes, and raises.
    explain: object
    memory_handler: object


class TensorSpec(NamedTuple):
    dtype: object
    ndim: int
    item_bytes: int


def tensors(dtypes_and_ranks: Iterable[tuple[str, int]]) -> list[TensorSpec]:
    return [TensorSpec(np.dtype(dtype), ndim, np.dtype(dtype).itemsize) for dtype, ndim in dtypes_and_ranks]


class Callback(NamedTuple):
    """`run` takes an array for each operand, and returns contiguous results: a list, or the only one."""

    run: object
    operands: Sequence[TensorSpec]
    operand_count: int
    results: Sequence[TensorSpec]
    result_count: int
