"""A second meaning for a program, for one call, that uses no loop, branch, batching or override.

The reference mode shares those ops' derivatives and their construction with native code. This does not.
"""

import numpy as np
from fuzz.vocabulary import Program, evaluate

import graphc.tensor as T
from graphc.gradient import grad_scale

MOST_STEPS = 24


class TooLong(Exception):
    pass


class WrittenOut(Program):
    def __init__(self, text, call):
        self._call, self._known, self._budget = call, {}, MOST_STEPS
        # Whether a step was made up to find shapes, which the real thing may report as 0.
        self.made_up = False
        super().__init__(text)

    def _value(self, x):
        x = T.as_tensor_variable(x)
        self._known |= {source: arrays[self._call] for source, arrays in self.data.items()}
        return evaluate([x], [self._known])[0][0]

    def _spend(self, count):
        self._budget -= count
        self.made_up |= not count
        if self._budget < 0:
            raise TooLong

    def scan(self, step, sequences, states, stops=False, n_steps=None, go_backwards=False, name=None):
        sequences = [x[::-1] if go_backwards else x for x in sequences]
        count = int(
            min(self._value(x.shape[0]) for x in sequences) if n_steps is None else self._value(n_steps)
        )
        self._spend(count)
        taps = [[] if x is None else x["taps"] if isinstance(x, dict) else [-1] for x in states]
        paths = [
            [x["initial"][i] for i in range(-lags[0])] if isinstance(x, dict) else [x]
            for x, lags in zip(states, taps, strict=True)
        ]
        starts = list(map(len, paths))
        for t in range(max(count, 1)):
            items = [x[t] if count else x.sum(0).astype(x.dtype) for x in sequences]
            pasts = [path[lag] for path, lags in zip(paths, taps, strict=True) for lag in lags]
            results = step(*(x.copy() for x in items + pasts))
            for path, y in zip(paths, results, strict=False):
                path.append(y)
            if stops and self._value(results[-1]):
                break
        return [T.stack(path[start:])[:count] for path, start in zip(paths, starts, strict=True)]

    def ifelse(self, condition, a, b):
        return (a if self._value(condition) else b).astype(np.result_type(a.dtype, b.dtype).name).copy()

    def vectorize(self, function, arguments, axes):
        batches = [T.moveaxis(x, axis, 0) for x, axis in zip(arguments, axes, strict=True)]
        self._spend(count := int(self._value(batches[0].shape[0])))
        examples = [[x[i] if count else x.sum(0).astype(x.dtype) for x in batches] for i in range(count or 1)]
        return T.stack([function(*example) for example in examples])[:count]

    def wrapped(self, tool, function, arguments, gain=1):
        return function(*(x.copy() if gain == 1 else grad_scale(x, gain) for x in arguments)).copy()
