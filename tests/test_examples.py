"""Every example runs. An example checks its own results, and fails by its exit status."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(name, directory):
    command = [sys.executable, EXAMPLES / name]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


# gpt2.py downloads a model, so programs/test_gpt2.py runs it on random weights.
@pytest.mark.parametrize("name", sorted({path.name for path in EXAMPLES.glob("*.py")} - {"gpt2.py"}))
def test_example(name, tmp_path):
    output = output_of(name, tmp_path)
    if name == "digits.py":
        assert float(re.search(r"test accuracy ([\d.]+)%", output)[1]) >= 95
