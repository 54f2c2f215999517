"""Keeping free memory at hand, as a real machine has it.

A virtual machine may give large free blocks back to its host every few seconds. Writing 1 GiB to a
RAM disk then takes up to eight times as long, for whichever contender comes next.
"""

import mmap

import psutil

_MOST_MIB = 6 * 1024
_STRIDE = 256 * 1024


def keep_resident():
    """Touch memory, and free it in pieces too small to give back. Closing the result ends that."""
    size = min(_MOST_MIB, psutil.virtual_memory().available // 2**21) * 2**20
    pins = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
    pins.madvise(mmap.MADV_DONTFORK)
    for start in range(0, size, _STRIDE):
        pins.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, _STRIDE - mmap.PAGESIZE)
    return pins
