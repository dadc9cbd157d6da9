"""Raises KeyboardInterrupt at chosen points of compiling and calling: `python interrupts.py MODE STRIDE`.

Python runs a signal's handler as a function starts, after a call into C, and at the end of a loop's body.
The first two are events of the profiler, and the last has the same state as one of them.
"""

import gc
import sys
import threading
from contextlib import suppress

import numpy as np

import graphc
import graphc.tensor as T
from graphc.codegen.llvm import parts
from graphc.ir.origin import current_origin

# A finaliser that is interrupted swallows the exception, and Python then reports it.
sys.unraisablehook = lambda _: None
# So that even a small function is compiled on several threads.
parts._LEAST_PART = 100


def profiled(action, on_point):
    def hook(frame, event, _):
        if event in ("call", "c_return"):
            on_point((frame.f_code, frame.f_lasti, event))

    try:
        sys.setprofile(hook)
        action()
    finally:
        sys.setprofile(None)


def points_of(action):
    points = {}
    profiled(action, points.setdefault)
    return list(points)


def interrupt_at(point, action):
    """The exception, which a prompt would keep, or None if the point was not reached."""

    def on_point(here):
        if here == point:
            raise KeyboardInterrupt

    try:
        profiled(action, on_point)
    except KeyboardInterrupt as error:
        return error
    return None


def in_another_thread(action):
    done = []
    thread = threading.Thread(target=lambda: done.append(action()), daemon=True)
    thread.start()
    thread.join(60)
    assert done, "a lock was left held, or the function is broken"


class Trial:
    def __init__(self):
        x, rate = T.vector("x"), T.scalar("rate")
        self.count, self.table = graphc.shared(0.0), graphc.shared(np.zeros(5000))
        twice = graphc.as_op([x.type], [x.type])(lambda values: 2 * values)
        self.f = graphc.function(
            [x, graphc.In(rate, value=0.0, update=rate + 1)],
            twice(x).sum() + 0 * T.sort(x)[0],
            updates={self.count: self.count + 1, self.table: T.inc_subtensor(self.table[7], 1)},
        )

    def call(self):
        assert self.f([1, 2, 3]) == 12

    def call_from_state(self):
        assert self.f(x=[1], rate=self.count.get_value()) == 2

    def check(self):
        assert gc.isenabled()
        assert current_origin().line == sys._getframe().f_lineno
        before = self.count.get_value()
        assert before == self.table.get_value()[7] == self.f["rate"]
        in_another_thread(self.call)
        assert self.count.get_value() == before + 1


def is_runtime(point):
    """The passes only compute, so a sample of their points will do."""
    return not any(
        f"graphc/{part}/" in point[0].co_filename for part in ("ir", "ops", "passes", "codegen")
    ) or (point[0].co_filename.endswith(("jit.py", "parts.py", "origin.py", "external.py")))


def main(stride):
    warm, reached = Trial(), 0
    warm.call(), warm.call_from_state()
    for action in (warm.call, warm.call_from_state):
        for point in points_of(action)[:: min(stride, 3)]:
            error = interrupt_at(point, action)
            warm.check()
            reached += error is not None
    points = points_of(Trial().call)
    for point in [*filter(is_runtime, points), *points[::25]][::stride]:
        cold = Trial()
        error = interrupt_at(point, cold.call)
        with suppress(AttributeError):
            error.cycle = error
        try:
            cold.check()
        except AssertionError:
            print("after an interrupt at", point, file=sys.stderr)
            raise
        reached += error is not None
    assert reached > 50


if __name__ == "__main__":
    graphc.config.mode = sys.argv[1]
    main(int(sys.argv[2]))
    print("passed")
