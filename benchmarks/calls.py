"""Times the call of a jitted function, whose work is next to nothing.

    calls.py [JAX_PYTHON]      the interpreter that has JAX, if this one does not

Each figure is the least mean of several runs. JAX's arguments are on its device, and it is waited for.
"""

import json
import subprocess
import sys
import timeit

import numpy as np

X = np.ones(4, "float32")
PARAMS = {f"layer {i}": {"w": X.copy(), "b": X.copy()} for i in range(50)}


def microseconds(call, *arguments):
    call(*arguments)
    return min(timeit.repeat(lambda: call(*arguments), number=500, repeat=30)) / 500 * 1e6


def cases(tree):
    return {
        "2 arrays": (lambda x, y: x * y, (X, X)),
        "100 leaves to a scalar": (lambda params: sum(x.sum() for x in tree.leaves(params)), (PARAMS,)),
        "100 leaves to 100": (lambda params: tree.map(lambda x: 2 * x, params), (PARAMS,)),
    }


def with_jax():
    import jax

    def waiting(f):
        # All the results of a call are ready together.
        return lambda *arguments: last(f(*arguments)).block_until_ready()

    def last(result):
        return result["layer 49"]["w"] if isinstance(result, dict) else result

    return {
        name: microseconds(waiting(jax.jit(fn)), *jax.device_put(arguments))
        for name, (fn, arguments) in cases(jax.tree).items()
    }


def main():
    import graphc

    python = sys.argv[1] if len(sys.argv) > 1 else sys.executable
    theirs = json.loads(subprocess.check_output([python, __file__, "--jax"]))
    x, y = graphc.tensor.fvectors("xy")
    print(f"`function` on 2 arrays: {microseconds(graphc.function([x, y], x * y), X, X):.2f} us\n")
    print("| arguments | `graphc.jit` | `jax.jit` | ratio |\n|---|--:|--:|--:|")
    for name, (fn, arguments) in cases(graphc.tree).items():
        ours = microseconds(graphc.jit(fn), *arguments)
        print(f"| {name} | {ours:.2f} us | {theirs[name]:.1f} us | {theirs[name] / ours:.1f} |")


if __name__ == "__main__":
    print(json.dumps(with_jax())) if sys.argv[1:] == ["--jax"] else main()
