"""A quick run of the differential test."""

import pytest
from loops.random_loops import check
from support import some_slow


@pytest.mark.parametrize("seed", some_slow(range(5), range(5, 40)))
def test_a_loop_agrees_with_its_steps_written_out(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(16, 22))
def test_in_the_reference_mode(seed):
    check(seed, "reference")
