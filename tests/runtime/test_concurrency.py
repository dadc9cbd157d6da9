"""Threads, forks and signals. Each scenario has its own process, so that a deadlock is only a failure."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).with_name("scenarios.py")


def run(scenario, mode, threads=3):
    done = subprocess.run(
        [sys.executable, SCENARIOS, scenario, mode],
        env=os.environ | {"GRAPHC_NUM_THREADS": str(threads)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "scenario",
    [
        "threads_share_a_function",
        "threads_lose_no_update",
        "a_failure_releases_its_locks",
        "a_child_inherits_functions",
        "a_fork_during_calls_leaves_no_lock_held",
        "an_interrupt_never_splits_the_updates",
    ],
)
def test_scenario(scenario, mode):
    assert run(scenario, mode) == "passed\n"


def test_the_thread_count_changes_no_bit():
    assert len({run("print_digest", "native", threads) for threads in (1, 2, 5)}) == 1
