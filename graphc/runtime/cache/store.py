"""The cache's files: private to the user, written atomically, checksummed, and bounded in total size.

A file is a SHA-256 of its key and its content, and then the content. The ledger, a file with one byte for
each block written, says when the directory has to be looked through; otherwise no write ever lists it.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from graphc.settings import cache_bytes, cache_directory

_BLOCK = 4096
_CHECKSUM_BYTES = 32
_LEDGER = "ledger"
# Entries, and what a writer that was killed has left.
_OUR_FILES = r"[0-9a-f]{64}(\.[0-9a-f]+)?"


def _require_private(descriptor: int) -> os.stat_result:
    """Entries are machine code, so nobody else may have been able to write them."""
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("others can write to it")
    return status


@contextmanager
def _opened(path: str, flags: int, directory: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=directory)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _directory(create: bool) -> Iterator[int]:
    """The user's own part of the cache. It is held open, so it cannot be swapped once it is checked."""
    root = cache_directory()
    path = os.path.join(root, f"user{os.geteuid()}")
    if create and not os.path.isdir(path):
        os.makedirs(root, 0o700, exist_ok=True)
        os.makedirs(path, 0o700, exist_ok=True)
    with _opened(path, os.O_RDONLY | os.O_DIRECTORY) as directory:
        _require_private(directory)
        yield directory


def _checksum(key: bytes, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key)
    digest.update(content)
    return digest.digest()


def _blocks(size: int) -> int:
    return max(1, -(-size // _BLOCK))


def read(key: bytes) -> memoryview | None:
    with suppress(OSError), _directory(create=False) as directory:  # noqa: SIM117
        with _opened(key.hex(), os.O_RDONLY, directory) as file:
            data = memoryview(os.read(file, min(_require_private(file).st_size, cache_bytes())))
            if data[:_CHECKSUM_BYTES] == _checksum(key, data[_CHECKSUM_BYTES:]):
                with suppress(OSError):
                    os.utime(file)  # the least recently used go first
                return data[_CHECKSUM_BYTES:]
    return None


def has_room_for(size: int) -> bool:
    """One entry may not displace all the others."""
    return size <= cache_bytes() // 8


def write(key: bytes, content: bytes) -> None:
    if not has_room_for(len(content)):
        return
    data, draft = _checksum(key, content) + content, f"{key.hex()}.{os.urandom(8).hex()}"
    with suppress(OSError), _directory(create=True) as directory:
        _make_room(directory, _blocks(len(data)))
        try:
            with _opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, directory) as file:
                if os.write(file, data) != len(data):
                    raise OSError("the disk is full")
            # No fsync: a file that a crash has torn fails its checksum.
            os.replace(draft, key.hex(), src_dir_fd=directory, dst_dir_fd=directory)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=directory)
            raise


def _make_room(directory: int, blocks: int) -> None:
    most = cache_bytes() // _BLOCK
    most -= _blocks(most)  # the ledger's own
    with _opened(_LEDGER, os.O_WRONLY | os.O_CREAT | os.O_APPEND, directory) as ledger:
        used = os.fstat(ledger).st_size
        if not used or used + blocks > most:
            os.ftruncate(ledger, _evict(directory, keep=most * 3 // 4))
        os.write(ledger, bytes(blocks))


def _evict(directory: int, keep: int) -> int:
    """Deletes the least recently used files until at most `keep` blocks are left, and returns how many."""
    files = []
    for name in os.listdir(directory):
        if re.fullmatch(_OUR_FILES, name):
            with suppress(OSError):  # another process may be evicting too
                status = os.stat(name, dir_fd=directory, follow_symlinks=False)
                files.append((status.st_mtime_ns, _blocks(status.st_size), name))
    total = sum(blocks for _, blocks, _ in files)
    for _, blocks, name in sorted(files):
        if total <= keep:
            break
        with suppress(OSError):
            os.unlink(name, dir_fd=directory)
        total -= blocks
    return total
