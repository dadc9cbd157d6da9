"""Convolutions, their transposes and their gradients. Images have the axes (example, channel, *space).

Shapes that are given as hints are not needed, since code is compiled for the shapes that it meets.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.convolution import Convolution, Role
from graphc.ops.operands import describe, promoted
from graphc.ops.shape import integer, lengths
from graphc.tensor.arguments import ShapeLike, as_lengths, fixed_integer, is_integer, listed
from graphc.tensor.nnet.unshared import convolve_unshared

# "valid", "full", "half", one padding for every side, or for each axis one padding or a pair.
BorderMode: TypeAlias = Any
# One for every axis, or one for each.
Steps: TypeAlias = int | Sequence[int]


class _Settings(NamedTuple):
    rank: int
    border_mode: BorderMode
    strides: Steps
    flips: bool
    dilations: Steps
    groups: int
    unshared: bool = False


def _positive(value: Any, role: str) -> int:
    number = fixed_integer(value, role)
    if number < 1:
        raise misuse(ValueError, f"Expected a positive integer for {role}, but got {number}.")
    return number


def _for_each_axis(values: Any, rank: int, role: str) -> tuple[int, ...]:
    items = [values] * rank if is_integer(values) else listed(values)
    if len(items) != rank:
        raise misuse(ValueError, f"Expected an integer or {rank} of them for {role}, but got {values!r}.")
    return tuple([_positive(item, f"an entry of {role}") for item in items])


def _padding(mode: BorderMode, spans: Sequence[Variable]) -> list[Variable]:
    """The padding before each axis and then after each, for filters that span so many elements."""
    if isinstance(mode, str) and mode in ("full", "half"):
        return [scalar.maximum(span - 1 if mode == "full" else span // 2, 0) for span in spans] * 2
    mode_or_none = 0 if isinstance(mode, str) and mode == "valid" else mode
    axes = [mode_or_none] * len(spans) if is_integer(mode_or_none) else listed(mode)
    pairs = [[axis] * 2 if is_integer(axis) else listed(axis) for axis in axes]
    if len(pairs) != len(spans) or not all(
        len(pair) == 2 and all(is_integer(n) and n >= 0 for n in pair) for pair in pairs
    ):
        raise misuse(
            ValueError,
            f'Expected "valid", "full", "half", a padding, or a padding or a pair of them for each of '
            f"{len(spans)} axes as border_mode, but got {mode!r}. Paddings are integers from 0 up, and "
            '"half" keeps the size with odd filters.',
        )
    return [integer(int(pair[side])) for side in (0, 1) for pair in pairs]


def _spatial_lengths(shape: ShapeLike, rank: int, ndim: int, role: str) -> list[Variable]:
    """The last entries of a shape. The others follow from the operands, and may be None."""
    if isinstance(shape, Variable):
        return as_lengths(shape, role, ndim)[-rank:]
    items = listed(shape)
    if len(items) != ndim or any(item is None for item in items[-rank:]):
        message = (
            f"Expected {ndim} entries for {role}, of which the last {rank} are needed, but got {shape!r}."
        )
        raise misuse(ValueError, message)
    return as_lengths(items[-rank:], role)


def _check_hint(input_shape: ShapeLike, ndim: int) -> None:
    """Checks the length of `input_shape`, in whose position other libraries take strides or padding."""
    if input_shape is not None and not isinstance(input_shape, Variable) and len(listed(input_shape)) != ndim:
        raise misuse(
            ValueError,
            f"Expected {ndim} entries for `input_shape`, but got {input_shape!r}. Give the padding as "
            "`border_mode=`, and the strides as `subsample=`.",
        )


def _convolved(
    wanted: Role, a: TensorLike, b: TensorLike, how: _Settings, shape: ShapeLike = None
) -> Variable:
    rank = how.rank
    op = Convolution(
        wanted,
        _for_each_axis(how.strides, rank, "the strides"),
        _for_each_axis(how.dilations, rank, "filter_dilation"),
        bool(how.flips),
    )
    ranks = {"images": rank + 2, "filters": rank * (1 + bool(how.unshared)) + 2, "maps": rank + 2}
    tensors = dict(zip(op.given, promoted([a, b]), strict=True))
    for role, x in tensors.items():
        if x.ndim != ranks[role]:
            message = f"The {role} of a {rank}-D convolution have {ranks[role]} axes, but got {describe(x)}."
            raise misuse(TypeError, message)
    asked = [] if wanted == "maps" else _spatial_lengths(shape, rank, ranks[wanted], f"the {wanted}' shape")
    taps = asked if wanted == "filters" else lengths(tensors["filters"])[-rank:]
    padding = _padding(how.border_mode, [(n - 1) * d + 1 for n, d in zip(taps, op.dilations, strict=True)])
    settings = [integer(_positive(how.groups, "num_groups")), *padding]
    return (convolve_unshared if how.unshared else Convolution.of)(op, tensors, settings, *asked)


def conv2d(
    input: TensorLike,
    filters: TensorLike,
    input_shape: ShapeLike = None,
    filter_shape: ShapeLike = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1),
    filter_flip: bool = True,
    image_shape: ShapeLike = None,
    filter_dilation: Steps = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Convolves images with filters that have the axes (output channel, channel of a group, row, column).

    Images have the axes (example, channel, row, column). `border_mode` is "valid", "half", "full", or the
    number of zeros to put around them. `subsample` gives the strides. Without `filter_flip` it is a
    correlation. With `unshared`, each position has its own filters: (output channel, output row, output
    column, channel, row, column). The three shapes are hints, and are not needed.
    """
    _check_hint(input_shape, 4)
    how = _Settings(2, border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
    return _convolved("maps", input, filters, how)


def conv3d(
    input: TensorLike,
    filters: TensorLike,
    input_shape: ShapeLike = None,
    filter_shape: ShapeLike = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Steps = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """`conv2d` over three axes."""
    _check_hint(input_shape, 5)
    how = _Settings(3, border_mode, subsample, filter_flip, filter_dilation, num_groups)
    return _convolved("maps", input, filters, how)


def causal_conv1d(
    input: TensorLike,
    filters: TensorLike,
    filter_shape: ShapeLike = None,
    input_shape: ShapeLike = None,
    subsample: int = 1,
    filter_flip: bool = True,
    filter_dilation: int = 1,
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Convolves sequences (example, channel, time), padded in front so that no output sees a later input."""
    x, w = promoted([input, filters])
    if (x.ndim, w.ndim) != (3, 3 + bool(unshared)):
        message = f"`causal_conv1d` needs 3 axes in its operands, but got {describe(x)} and {describe(w)}."
        raise misuse(ValueError, message)
    stride, dilation = _positive(subsample, "subsample"), _positive(filter_dilation, "filter_dilation")
    op = Convolution("maps", (stride,), (dilation,), bool(filter_flip))
    before = scalar.maximum(lengths(w)[-1] - 1, 0) * dilation
    settings = [integer(_positive(num_groups, "num_groups")), before, integer(0)]
    return (convolve_unshared if unshared else Convolution.of)(op, {"images": x, "filters": w}, settings)


def conv2d_grad_wrt_inputs(
    output_grad: TensorLike,
    filters: TensorLike,
    input_shape: ShapeLike,
    filter_shape: ShapeLike = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Steps = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The gradient for the images, of `input_shape`, of a `conv2d` with these arguments."""
    how = _Settings(2, border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
    return _convolved("images", filters, output_grad, how, input_shape)


def conv3d_grad_wrt_inputs(
    output_grad: TensorLike,
    filters: TensorLike,
    input_shape: ShapeLike,
    filter_shape: ShapeLike = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Steps = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """The gradient for the images, of `input_shape`, of a `conv3d` with these arguments."""
    how = _Settings(3, border_mode, subsample, filter_flip, filter_dilation, num_groups)
    return _convolved("images", filters, output_grad, how, input_shape)


def conv2d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: ShapeLike,
    filter_shape: ShapeLike = None,
    border_mode: BorderMode = "valid",
    input_dilation: Steps = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Steps = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The transpose of the `conv2d` that takes `output_shape` to the shape of `input`.

    So the filters have the axes (input channel, output channel of a group, row, column).
    """
    how = _Settings(2, border_mode, input_dilation, filter_flip, filter_dilation, num_groups, unshared)
    return _convolved("images", filters, input, how, output_shape)


def conv2d_grad_wrt_weights(
    input: TensorLike,
    output_grad: TensorLike,
    filter_shape: ShapeLike,
    input_shape: ShapeLike = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Steps = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The gradient for the filters, of `filter_shape`, of a `conv2d` with these arguments."""
    how = _Settings(2, border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
    return _convolved("filters", input, output_grad, how, filter_shape)


def conv3d_grad_wrt_weights(
    input: TensorLike,
    output_grad: TensorLike,
    filter_shape: ShapeLike,
    input_shape: ShapeLike = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Steps = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """The gradient for the filters, of `filter_shape`, of a `conv3d` with these arguments."""
    how = _Settings(3, border_mode, subsample, filter_flip, filter_dilation, num_groups)
    return _convolved("filters", input, output_grad, how, filter_shape)


def separable_conv2d(
    input: TensorLike,
    depthwise_filters: TensorLike,
    pointwise_filters: TensorLike,
    num_channels: int,
    input_shape: ShapeLike = None,
    depthwise_filter_shape: ShapeLike = None,
    pointwise_filter_shape: ShapeLike = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Steps = (1, 1),
) -> Variable:
    """Convolves each of `num_channels` channels alone, and then mixes the results with 1 by 1 filters."""
    how = _Settings(2, border_mode, subsample, filter_flip, filter_dilation, num_channels)
    return conv2d(
        _convolved("maps", input, depthwise_filters, how), pointwise_filters, filter_flip=filter_flip
    )


def separable_conv3d(
    input: TensorLike,
    depthwise_filters: TensorLike,
    pointwise_filters: TensorLike,
    num_channels: int,
    input_shape: ShapeLike = None,
    depthwise_filter_shape: ShapeLike = None,
    pointwise_filter_shape: ShapeLike = None,
    border_mode: BorderMode = "valid",
    subsample: Steps = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Steps = (1, 1, 1),
) -> Variable:
    """`separable_conv2d` over three axes."""
    how = _Settings(3, border_mode, subsample, filter_flip, filter_dilation, num_channels)
    return conv3d(
        _convolved("maps", input, depthwise_filters, how), pointwise_filters, filter_flip=filter_flip
    )
