"""Starts jobs on this machine."""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The mpich wheel's launcher for one machine. Its default one listens on every network interface.
MPIEXEC = os.environ.get("MPIEXEC") or Path(sys.executable).with_name("mpiexec.gforker")


def launch(ranks, *arguments, timeout=240, retries=2):
    """The status and the output of `mpiexec -n ranks python arguments`. A job that hangs is an error."""
    with subprocess.Popen(
        [MPIEXEC, "-n", str(ranks), sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT), "GRAPHC_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGTERM)
            raise AssertionError(f"The job hangs:\n{job.communicate(timeout=30)[0]}") from None
    # On a busy machine, MPICH 5.0 over UCX now and then fails inside its own `MPI_Init_thread`.
    if retries and "Fatal error in internal_Init_thread" in output:
        return launch(ranks, *arguments, timeout=timeout, retries=retries - 1)
    return job.returncode, output
