"""How much memory this process holds."""

import mmap
from pathlib import Path

import pytest

STATM = Path("/proc/self/statm")


def resident_megabytes():
    if not STATM.exists():
        pytest.skip("reads Linux's count of resident pages")
    return int(STATM.read_text().split()[1]) * mmap.PAGESIZE / 2**20
