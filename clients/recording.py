"""What the clients share. It runs on Python 3.8 too."""

import sys

import numpy as np
import theano

CASES = []


def case(function):
    """Marks a function that takes a NumPy generator and returns a list of arrays."""
    CASES.append(function)
    return function


def floats(value):
    return np.asarray(value, theano.config.floatX)


def weights(rng, *shape):
    return theano.shared(floats(rng.uniform(-0.5, 0.5, shape)), borrow=True)


def descent(cost, parameters, rate=0.1, **options):
    return [(p, p - rate * g) for p, g in zip(parameters, theano.grad(cost, parameters, **options))]


def save_cases():
    """Runs the cases, or those named after the first argument, and saves their arrays there."""
    path, *names = sys.argv[1:]
    chosen = [function for function in CASES if not names or function.__name__ in names]
    found = {function.__name__: function(np.random.RandomState(0)) for function in chosen}
    np.savez(
        path, **{f"{name}/{i}": value for name, values in found.items() for i, value in enumerate(values)}
    )
