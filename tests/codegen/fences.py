"""Arrays beside which any access faults."""

import ctypes
import mmap

import numpy as np

_LIBC = ctypes.CDLL(None)


def fenced(array, at_end=True):
    """A copy that touches a page on which any access faults."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        assert _LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page, 0) == 0
    start = page + (size - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
