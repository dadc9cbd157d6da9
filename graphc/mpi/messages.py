"""The collectives, on contiguous arrays that they overwrite."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.mpi.job import Intent, Job, job


def _sum(ranks: Job, root: int, x: NDArray[Any]) -> None:
    ranks.communicator.Allreduce(ranks.mpi.IN_PLACE, x, ranks.mpi.SUM)


def _mean(ranks: Job, root: int, x: NDArray[Any]) -> None:
    _sum(ranks, root, x)
    x /= ranks.size


def _reorder(x: NDArray[Any], bits: NDArray[Any]) -> None:
    """Turns the bits of `x` into signed integers that are in the same order, or back again."""
    limits = np.iinfo(bits.dtype)
    if x.dtype.kind == "f":
        np.bitwise_xor(bits, limits.max, out=bits, where=bits < 0)
    elif x.dtype.kind == "u":
        bits ^= limits.min


def _extreme(greatest: bool, ranks: Job, root: int, x: NDArray[Any]) -> None:
    """MPI does not say what becomes of a NaN, and ranks could get different answers. Integers have none."""
    bits = x.view(f"i{x.itemsize}")
    if x.dtype.kind == "f":
        x[np.isnan(x)] = np.copysign(np.nan, 1 if greatest else -1)
    _reorder(x, bits)
    ranks.communicator.Allreduce(ranks.mpi.IN_PLACE, bits, ranks.mpi.MAX if greatest else ranks.mpi.MIN)
    _reorder(x, bits)


def _broadcast(ranks: Job, root: int, x: NDArray[Any]) -> None:
    ranks.communicator.Bcast(x, root)


def _sum_to_root(ranks: Job, root: int, x: NDArray[Any]) -> None:
    if ranks.rank == root:
        ranks.communicator.Reduce(ranks.mpi.IN_PLACE, x, ranks.mpi.SUM, root)
    else:
        ranks.communicator.Reduce(x, None, ranks.mpi.SUM, root)
        x.fill(0)


# The code of each, and how an error speaks of it.
_OPERATIONS: dict[str, tuple[Callable[..., None], str]] = {
    "sum": (_sum, "allreduce (sum)"),
    "mean": (_mean, "allreduce (mean)"),
    "max": (partial(_extreme, True), "allreduce (max)"),
    "min": (partial(_extreme, False), "allreduce (min)"),
    "broadcast": (_broadcast, "broadcast from rank {}"),
    "sum_to_root": (_sum_to_root, "the gradient of a broadcast from rank {}"),
}


_name_of = cache(str)  # NumPy spells a dtype in Python, which takes longer than a short message does


def require_rank(root: int, line: object) -> None:
    if not 0 <= root < job().size:
        raise ValueError(f"The root is rank {root}, but the job's ranks are 0 to {job().size - 1}.\n{line}")


def exchange(operation: str, root: int, x: NDArray[Any], turn: int, place: int, line: object) -> None:
    require_rank(root, line)
    if (ranks := job()).size > 1:
        code, name = _OPERATIONS[operation]
        action = f"{name.format(root)} of {_name_of(x.dtype)} with shape {x.shape}"
        ranks.together(Intent(action, turn, place, line), partial(code, ranks, root, x.reshape(-1)))
