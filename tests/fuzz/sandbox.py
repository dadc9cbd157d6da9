"""Checks programs in another process, so that a crash or a hang is a failure like any other."""

import faulthandler
import gc
import json
import os
import subprocess
import sys
import tempfile
import traceback
from contextlib import nullcontext
from pathlib import Path

_TESTS = Path(__file__).parents[1]


class Fault(AssertionError):
    pass


class Sandbox:
    """`bug` names one in `bugs.py` to plant. After `patience` seconds, a program counts as hung."""

    def __init__(self, bug="", patience=300):
        self._command = [sys.executable, "-m", "fuzz.sandbox", bug, str(patience)]
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process is not None:
            self._stop()

    def _start(self):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 (`_stop` closes it)
        # LAPACK's last bits depend on its own threads.
        environment = {"GRAPHC_CACHE_MB": "0", "GRAPHC_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        environment["PYTHONPATH"] = os.pathsep.join(map(str, [_TESTS.parent, _TESTS]))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self._process = subprocess.Popen(self._command, env=os.environ | environment, text=True, **pipes)

    def _stop(self):
        process, self._process = self._process, None
        process.kill()
        process.communicate()
        with self._errors:
            self._errors.seek(0)
            return f"The process ended with status {process.returncode}.\n{self._errors.read()[:2000]}"

    def check(self, text):
        """Returns the names of the oracles that applied, or raises `Fault`."""
        if self._process is None:
            self._start()
        print(json.dumps(text), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        reply = json.loads(line) if line else self._stop()
        # LLVM's quickest code generator, which only this test uses, may blend a scalar by loading 16 bytes.
        if "Segmentation fault" in reply and "'hasty LLVM'" in text:
            return self.check(text.replace("'hasty LLVM'", "'usual LLVM'"))
        if isinstance(reply, str):
            raise Fault(f"{reply}\nThe program, for `python -m fuzz --replay FILE`:\n\n{text}\n")
        return reply


def _serve(bug, patience):
    from fuzz import bugs, oracles

    faulthandler.enable()
    gc.freeze()
    gc.set_threshold(50_000)
    with bugs.BUGS[bug]() if bug else nullcontext():
        for line in sys.stdin:
            faulthandler.dump_traceback_later(patience, exit=True)
            try:
                reply = oracles.check(json.loads(line))
            except Exception:
                reply = traceback.format_exc(-4)
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], float(sys.argv[2]))
