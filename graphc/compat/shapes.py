"""The shapes that convolutions and pooling give. Lengths may be integers, variables or None."""

from collections.abc import Callable, Sequence
from typing import Any

import graphc.tensor as T
from graphc.ir.graph import Variable
from graphc.ir.origin import misuse

__all__ = [
    "border_mode_to_pad", "get_conv_gradinputs_shape", "get_conv_gradweights_shape", "get_conv_output_shape",
    "get_conv_shape_1axis",
]  # fmt: skip


def _padding(mode: Any, span: Any) -> tuple[Any, Any]:
    if isinstance(mode, str):
        if mode not in ("valid", "half", "full"):
            raise misuse(ValueError, f'Expected "valid", "half", "full" or a padding, but got {mode!r}.')
        mode = 0 if mode == "valid" else span // 2 if mode == "half" else span - 1
    return mode if isinstance(mode, tuple) else (mode, mode)


def per_axis(mode: Any, rank: int) -> Sequence[Any]:
    return mode if isinstance(mode, tuple | list) else [mode] * rank


def border_mode_to_pad(mode: Any, convdim: int, kshp: Sequence[Any]) -> tuple[tuple[Any, Any], ...]:
    return tuple(map(_padding, per_axis(mode, convdim), kshp))


def get_conv_shape_1axis(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, dilation: Any = 1
) -> Any:
    if None in (image_shape, kernel_shape, border_mode, subsample, dilation):
        return None
    span = (kernel_shape - 1) * dilation + 1
    return (image_shape + sum(_padding(border_mode, span)) - span) // subsample + 1


def _image_length(kernel: Any, top: Any, mode: Any, stride: Any, dilation: Any) -> Any:
    if None in (kernel, top, mode, dilation) or stride != 1:
        return None
    span = (kernel - 1) * dilation + 1
    return top + span - 1 - sum(_padding(mode, span))


def _kernel_length(image: Any, top: Any, mode: Any, stride: Any, dilation: Any) -> Any:
    if None in (image, top, mode, dilation) or stride != 1 or mode == "half":
        return None
    return (top - image if mode == "full" else image + sum(_padding(mode, None)) - top) // dilation + 1


def _spatial(
    rule: Callable[..., Any], a: Any, b: Any, mode: Any, strides: Sequence[Any], dilations: Any
) -> tuple[Any, ...]:
    rank = len(strides)
    dilations = [1] * rank if dilations is None else dilations
    return tuple(map(rule, a[-rank:], b[-rank:], per_axis(mode, rank), strides, dilations))


def get_conv_output_shape(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, filter_dilation: Any = None
) -> tuple[Any, ...]:
    spatial = _spatial(
        get_conv_shape_1axis, image_shape, kernel_shape, border_mode, subsample, filter_dilation
    )
    return image_shape[0], kernel_shape[0], *spatial


def get_conv_gradinputs_shape(
    kernel_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
) -> tuple[Any, ...]:
    channels = kernel_shape[-len(subsample) - 1]
    spatial = _spatial(_image_length, kernel_shape, top_shape, border_mode, subsample, filter_dilation)
    return top_shape[0], channels and channels * num_groups, *spatial


def get_conv_gradweights_shape(
    image_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
    unshared: bool = False,
) -> tuple[Any, ...]:
    spatial = _spatial(_kernel_length, image_shape, top_shape, border_mode, subsample, filter_dilation)
    positions = top_shape[2:] if unshared else ()
    return top_shape[1], *positions, image_shape[1] and image_shape[1] // num_groups, *spatial


def pooled_length(length: Any, width: Any, stride: Any, pad: Any, ignore_border: bool) -> Any:
    if length is None:
        return None
    is_symbolic = any(isinstance(n, Variable) for n in (length, width, stride, pad))
    greater: Callable[[Any, Any], Any] = T.maximum if is_symbolic else max
    padded = length + 2 * pad
    if ignore_border:
        return greater((padded - width) // stride + 1, 0)
    # A window begins wherever those before it have left an element out.
    return greater((padded - 1 - greater(width - stride, 0)) // stride, 0) + 1
