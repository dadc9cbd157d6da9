"""Theano's other ways to spell a convolution, and what it builds on one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import graphc.tensor as T
from graphc.ir.graph import TensorLike, Variable
from graphc.tensor import nnet
from graphc.tensor.arguments import ShapeLike, as_lengths
from graphc.tensor.errors import misuse

__all__ = [
    "AbstractConv2d", "AbstractConv2d_gradInputs", "AbstractConv2d_gradWeights", "AbstractConv3d",
    "AbstractConv3d_gradInputs", "AbstractConv3d_gradWeights", "bilinear_kernel_1D", "bilinear_kernel_2D",
    "bilinear_upsampling", "border_mode_to_pad", "conv2d", "frac_bilinear_upsampling",
    "get_conv_gradinputs_shape", "get_conv_gradweights_shape", "get_conv_output_shape",
    "get_conv_shape_1axis",
]  # fmt: skip


@dataclass(frozen=True)
class _Conv:
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Variable]]

    imshp: Any = None
    kshp: Any = None
    border_mode: Any = "valid"
    subsample: Sequence[int] | None = None
    filter_flip: bool = True
    filter_dilation: Sequence[int] | None = None
    num_groups: int = 1
    unshared: bool = False

    def _apply(self, *operands: Any) -> Variable:
        ones = (1,) * self._rank
        return type(self)._function(
            *operands,
            border_mode=self.border_mode,
            subsample=self.subsample or ones,
            filter_flip=self.filter_flip,
            filter_dilation=self.filter_dilation or ones,
            num_groups=self.num_groups,
            **({"unshared": True} if self.unshared else {}),
        )

    def _whole(self, spatial: ShapeLike, others: int) -> list[Any]:
        return [*[None] * others, *as_lengths(spatial, "the spatial shape", self._rank)]


class AbstractConv2d(_Conv):
    _rank, _function = 2, nnet.conv2d

    def __call__(self, img: TensorLike, kern: TensorLike) -> Variable:
        return self._apply(img, kern)


class AbstractConv2d_gradInputs(_Conv):
    _rank, _function = 2, nnet.conv2d_grad_wrt_inputs

    def __call__(
        self, kern: TensorLike, topgrad: TensorLike, shape: ShapeLike, add_assert_shape: bool = True
    ) -> Variable:
        return self._apply(topgrad, kern, self._whole(shape, 2))


class AbstractConv2d_gradWeights(_Conv):
    _rank, _function = 2, nnet.conv2d_grad_wrt_weights

    def __call__(
        self, img: TensorLike, topgrad: TensorLike, shape: ShapeLike, add_assert_shape: bool = True
    ) -> Variable:
        return self._apply(img, topgrad, self._whole(shape, 4 if self.unshared else 2))


class AbstractConv3d(AbstractConv2d):
    _rank, _function = 3, nnet.conv3d  # type: ignore[assignment]


class AbstractConv3d_gradInputs(AbstractConv2d_gradInputs):
    _rank, _function = 3, nnet.conv3d_grad_wrt_inputs  # type: ignore[assignment]


class AbstractConv3d_gradWeights(AbstractConv2d_gradWeights):
    _rank, _function = 3, nnet.conv3d_grad_wrt_weights  # type: ignore[assignment]


def conv2d(input: TensorLike, filters: TensorLike, *settings: Any, **named: Any) -> Variable:
    """`abstract_conv.conv2d`, which has no `image_shape` after `filter_flip`."""
    return nnet.conv2d(input, filters, *settings[:5], *[None] * (len(settings) > 5), *settings[5:], **named)


def legacy_conv2d(
    input: TensorLike,
    filters: TensorLike,
    image_shape: ShapeLike = None,
    filter_shape: ShapeLike = None,
    border_mode: Any = "valid",
    subsample: Sequence[int] = (1, 1),
    **kargs: Any,
) -> Variable:
    """`nnet.conv.conv2d`. Its other keywords tuned Theano's C code."""
    if kargs.get("imshp_logical") is not None or kargs.get("kshp_logical") is not None:
        raise misuse(NotImplementedError, "Logical shapes are out of scope. Use `conv2d_transpose`.")
    return nnet.conv2d(input, filters, border_mode=border_mode, subsample=subsample)


def signal_conv2d(input: TensorLike, filters: TensorLike, *arguments: Any, **options: Any) -> Variable:
    """Each of a stack of images with each of a stack of filters. Either may be a single one."""
    operands = [T.as_tensor_variable(x) for x in (input, filters)]
    if any(x.ndim not in (2, 3) for x in operands):
        raise misuse(TypeError, "The images and the filters of `signal.conv2d` have 2 or 3 axes.")
    images, kernels = (x[:, None] if x.ndim == 3 else x[None, None] for x in operands)
    maps = legacy_conv2d(images, kernels, *arguments, **options)
    return maps[tuple(slice(None) if x.ndim == 3 else 0 for x in operands)]


def conv3d2d(
    signals: TensorLike,
    filters: TensorLike,
    signals_shape: ShapeLike = None,
    filters_shape: ShapeLike = None,
    border_mode: Any = "valid",
) -> Variable:
    """`conv3d` with time before the channels, and perhaps a border mode for each axis."""
    x, w = (T.swapaxes(operand, 1, 2) for operand in (signals, filters))
    if not isinstance(border_mode, str):
        margins = border_mode_to_pad(border_mode, 3, list(w.shape)[2:])
        x, border_mode = T.pad(x, [(0, 0), (0, 0), *margins]), "valid"
    return T.swapaxes(nnet.conv3d(x, w, border_mode=border_mode), 1, 2)


# Shapes, whose lengths may be integers, variables or None


def _padding(mode: Any, span: Any) -> tuple[Any, Any]:
    if isinstance(mode, str):
        if mode not in ("valid", "half", "full"):
            raise misuse(ValueError, f'Expected "valid", "half", "full" or a padding, but got {mode!r}.')
        mode = 0 if mode == "valid" else span // 2 if mode == "half" else span - 1
    return mode if isinstance(mode, tuple) else (mode, mode)


def _per_axis(mode: Any, rank: int) -> Sequence[Any]:
    return mode if isinstance(mode, tuple | list) else [mode] * rank


def border_mode_to_pad(mode: Any, convdim: int, kshp: Sequence[Any]) -> tuple[tuple[Any, Any], ...]:
    return tuple(map(_padding, _per_axis(mode, convdim), kshp))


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
    return tuple(map(rule, a[-rank:], b[-rank:], _per_axis(mode, rank), strides, dilations))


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


# Upsampling


def bilinear_kernel_1D(ratio: TensorLike, normalize: bool = True) -> Variable:
    tent = T.cast(ratio - abs(T.arange(1 - ratio, ratio)), "floatX")
    return tent / T.cast(ratio, "floatX") if normalize else tent


def bilinear_kernel_2D(ratio: Any, normalize: bool = True) -> Variable:
    rows, columns = _per_axis(ratio, 2)
    return T.outer(bilinear_kernel_1D(rows, normalize), bilinear_kernel_1D(columns, normalize))


bilinear_upsampling = nnet.bilinear_upsampling


def frac_bilinear_upsampling(input: TensorLike, frac_ratio: Any) -> Variable:
    return bilinear_upsampling(input, frac_ratio=frac_ratio, use_1D_kernel=False)
