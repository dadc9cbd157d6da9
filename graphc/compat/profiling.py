"""Theano's `ProfileStats`: a profile, under Theano's names."""

import atexit
import sys
from typing import Any, TextIO

from graphc.runtime.profiling.profile import Profile


class ProfileStats(Profile):
    """Its summary has kernels where Theano's has ops, and is printed at exit too."""

    def __init__(self, atexit_print: bool = True, flag_time_thunks: Any = None, **attributes: Any) -> None:
        super().__init__()
        self.compile_time = 0.0
        vars(self).update(attributes)
        if atexit_print:
            atexit.register(self._summary_if_called)

    def _summary_if_called(self) -> None:
        if self.fct_callcount:
            self.summary()

    def reset(self) -> None:
        super().reset()
        self.fct_callcount, self.fct_call_time, self.first_call_time = 0, 0.0, 0.0

    def add_call(self, seconds: float, compiling: float) -> None:
        super().add_call(seconds, compiling)
        self.first_call_time = self.first_call_time or seconds
        self.fct_callcount += 1
        self.fct_call_time += seconds

    def summary(
        self, file: TextIO | None = None, n_ops_to_print: int = 20, n_apply_to_print: int = 20
    ) -> None:
        print(
            f"Function profiling\n==================\n  Message: {self.message}\n"
            f"  Time in {self.fct_callcount} calls to Function.__call__: {self.fct_call_time:e}s\n"
            f"    The first, which generates the code: {self.first_call_time:e}s\n"
            f"  Time in theano.function: {self.compile_time:e}s\n",
            file=file or sys.stderr,
        )
        super().summary(file or sys.stderr, n_apply_to_print)

    print_summary = summary
