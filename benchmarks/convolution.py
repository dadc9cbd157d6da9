"""Times a convolution with both of its gradients, on layers of several kinds.

    python benchmarks/convolution.py [--torch | --jax] [--dtype float64] [case ...]

Each library runs in a process of its own, because its spinning threads would slow the others.
"""

import argparse
from functools import partial

import numpy as np
from matmul import best_seconds, seconds

# The shapes of the images and of the filters, the stride, and the padding.
CASES = {
    "lenet-first": ((64, 1, 28, 28), (20, 1, 5, 5), 1, 0),
    "lenet-second": ((64, 20, 12, 12), (50, 20, 5, 5), 1, 0),
    "from-colour": ((32, 3, 32, 32), (32, 3, 3, 3), 1, 1),
    "to-colour": ((16, 64, 32, 32), (3, 64, 3, 3), 1, 1),
    "same-16": ((32, 16, 32, 32), (16, 16, 3, 3), 1, 1),
    "same-64": ((16, 64, 28, 28), (64, 64, 3, 3), 1, 1),
    "same-256": ((8, 256, 14, 14), (256, 256, 3, 3), 1, 1),
    "pointwise": ((16, 128, 28, 28), (64, 128, 1, 1), 1, 0),
    "strided": ((16, 64, 28, 28), (128, 64, 3, 3), 2, 1),
    "stem": ((4, 3, 112, 112), (64, 3, 7, 7), 2, 3),
    "grouped": ((16, 128, 14, 14), (128, 16, 3, 3), 1, 1),
    "depthwise": ((16, 64, 28, 28), (64, 1, 3, 3), 1, 1),
    "depthwise-strided": ((16, 64, 28, 28), (64, 1, 3, 3), 2, 1),
    "sequence": ((32, 64, 1, 400), (64, 64, 1, 5), 1, 0),
    "one-image": ((1, 64, 56, 56), (64, 64, 3, 3), 1, 1),
    "blur": ((1, 1, 512, 512), (1, 1, 5, 5), 1, 2),
}


def with_graphc(arrays, stride, padding, groups):
    import graphc
    import graphc.tensor as T

    inputs = [T.tensor4(dtype=array.dtype) for array in arrays]
    y = T.nnet.conv2d(*inputs, border_mode=padding, subsample=(stride, stride), num_groups=groups)
    return partial(graphc.function(inputs, graphc.grad((y * y).sum(), inputs)), *arrays)


def with_torch(arrays, stride, padding, groups):
    import torch

    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]

    def call():
        y = torch.nn.functional.conv2d(*inputs, stride=stride, padding=padding, groups=groups)
        return torch.autograd.grad((y * y).sum(), inputs)

    return call


def with_jax(arrays, stride, padding, groups):
    import jax

    def loss(x, w):
        margins = [(padding, padding)] * 2
        return (
            jax.lax.conv_general_dilated(x, w, (stride, stride), margins, feature_group_count=groups) ** 2
        ).sum()

    jax.config.update("jax_enable_x64", True)
    gradients, inputs = jax.jit(jax.grad(loss, (0, 1))), jax.device_put(arrays)
    return lambda: jax.block_until_ready(gradients(*inputs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--torch", dest="build", action="store_const", const=with_torch, default=with_graphc)
    parser.add_argument("--jax", dest="build", action="store_const", const=with_jax)
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    print(f"{'case':20}{'first call, ms':>16}{'best call, ms':>16}{'GFLOP/s':>10}")
    for name in options.cases:
        images, filters, stride, padding = CASES[name]
        arrays = [
            np.random.default_rng(0).standard_normal(shape, options.dtype) for shape in (images, filters)
        ]
        call = options.build(arrays, stride, padding, images[1] // filters[1])
        first, best = seconds(call), best_seconds(call)
        positions = (np.array(images[2:]) + 2 * padding - filters[2:]) // stride + 1
        operations = 6 * images[0] * positions.prod() * np.prod(filters)
        print(f"{name:20}{first * 1e3:16.1f}{best * 1e3:16.2f}{operations / best / 1e9:10.0f}")


if __name__ == "__main__":
    main()
