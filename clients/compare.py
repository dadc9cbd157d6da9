"""Runs each client under graphc and under Theano 1.0.5, and compares what they save.

    python clients/compare.py THEANO_PYTHON [NAME ...]

A client is a plain Theano program that writes arrays to the .npz file named by its argument.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CLIENTS = sorted(Path(__file__).parent.glob("*_models.py"))
# All clients compute in float64.
TOLERANCE = {"rtol": 1e-6, "atol": 1e-8}
# With these, Theano needs no C++ compiler: it runs every op in Python, as the graph has it.
FLAGS = "cxx=,optimizer=fast_compile,optimizer_excluding=AbstractConvCheck"


def results_of(command, client, home):
    # The home directory keeps the user's settings out.
    environment = os.environ | {"HOME": home, "THEANO_FLAGS": FLAGS, "THEANORC": "", "KERAS_HOME": home}
    saved = Path(home, "results.npz")
    done = subprocess.run([*command, client, saved], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{client.name} failed under {' '.join(command)}:\n{done.stdout}{done.stderr}")
    with np.load(saved) as arrays:
        return dict(arrays)


def agrees(client, theano_python):
    with tempfile.TemporaryDirectory() as home:
        ours = results_of([sys.executable, "-m", "graphc"], client, home)
        theirs = results_of([theano_python], client, home)
    assert ours.keys() == theirs.keys()
    wrong = [
        key
        for key, value in theirs.items()
        if value.shape != ours[key].shape or not np.allclose(ours[key], value, **TOLERANCE)
    ]
    for group in dict.fromkeys(key.partition("/")[0] for key in theirs):
        keys = [key for key in theirs if key.partition("/")[0] == group]
        if differing := [key for key in keys if key in wrong]:
            print(f"{client.stem:16} {group:28} DIFFERS in {', '.join(differing)}")
        else:
            gap = max(np.abs(ours[key] - theirs[key].astype(float)).max(initial=0) for key in keys)
            print(f"{client.stem:16} {group:28} {len(keys):3} arrays agree, to {gap:.0e}", flush=True)
    return not wrong


if __name__ == "__main__":
    theano_python, *names = sys.argv[1:]
    chosen = [client for client in CLIENTS if not names or any(name in client.stem for name in names)]
    sys.exit([agrees(client, theano_python) for client in chosen].count(False))
