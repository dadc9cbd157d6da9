"""Convolution and pooling, written plainly with SciPy and NumPy."""

import numpy as np
from scipy import signal


def whole_numbers(*shape, dtype="float64"):
    """Their products add up exactly in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def convolve(x, w, border_mode="valid", subsample=None, filter_flip=True, filter_dilation=None, num_groups=1):
    rank = x.ndim - 2
    strides, dilations = subsample or [1] * rank, filter_dilation or [1] * rank
    spans = [(n - 1) * d + 1 for n, d in zip(w.shape[2:], dilations, strict=True)]
    dilated = np.zeros((*w.shape[:2], *spans), w.dtype)
    dilated[(..., *(slice(None, None, d) for d in dilations))] = w
    named = {"valid": [0] * rank, "full": [n - 1 for n in spans], "half": [n // 2 for n in spans]}
    padding = [border_mode] * rank if isinstance(border_mode, int) else named.get(border_mode, border_mode)
    x = np.pad(x, [(0, 0), (0, 0), *(n if isinstance(n, tuple) else (n, n) for n in padding)])
    dilated = np.flip(dilated, tuple(range(2, rank + 2))) if filter_flip else dilated
    groups = np.split(x, num_groups, 1)
    maps = [
        signal.correlate(groups[k * num_groups // len(w)], kernel[None], "valid", "direct")
        for k, kernel in enumerate(dilated)
    ]
    return np.concatenate(maps, 1)[(..., *(slice(None, None, s) for s in strides))]


def pool(x, ws, ignore_border=False, stride=None, pad=None, mode="max"):
    rank = len(ws)
    windows = []
    for length, width, step, margin in zip(x.shape[-rank:], ws, stride or ws, pad or [0] * rank, strict=True):
        if ignore_border:
            starts = range(-margin, length + margin - width + 1, step)
        else:  # until one reaches the end
            starts = [i for i in range(0, length, step) if i == 0 or i - step + width < length]
        windows.append([slice(max(i, 0), i + width) for i in starts])
    result = np.empty((*x.shape[:-rank], *map(len, windows)), x.dtype)
    for index in np.ndindex(result.shape[-rank:]):
        values = x[(..., *(axis[i] for axis, i in zip(windows, index, strict=True)))]
        axes = tuple(range(-rank, 0))
        if mode == "average_inc_pad" and ignore_border:
            result[(..., *index)] = values.sum(axes) / np.prod(ws)
        else:
            result[(..., *index)] = {"max": np.max, "sum": np.sum}.get(mode, np.mean)(values, axes)
    return result
