"""Checking what an error says."""

import linecache
from contextlib import contextmanager

import pytest


@contextmanager
def raises(error, *fragments):
    """The block raises `error`, whose message has each fragment and names the line that raised."""
    with pytest.raises(error) as caught:
        yield
    message = str(caught.value)
    for fragment in fragments:
        assert fragment in message
    block = caught.tb.tb_next
    file, line = block.tb_frame.f_code.co_filename, block.tb_lineno
    assert f"{file}:{line}: {linecache.getline(file, line).strip()}" in message
