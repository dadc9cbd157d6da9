"""Replaces a file at once or not at all, by way of a temporary file beside it.

A writer locks its temporary file, and the system drops the lock when a process dies. So one that can be
locked was left by a writer that was killed.
"""

import fcntl
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TypeAlias

Path: TypeAlias = "str | os.PathLike[str]"

_TEMPORARY = re.compile(r"\.graphc-[0-9a-f]{16}\.tmp")
# Some network file systems keep locks to one host, so another host's file must also have lain idle this long.
_IDLE_SECONDS = 600


def _prefix_of_host() -> str:
    return f".graphc-{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"


def _clear_abandoned(directory: str) -> None:
    with suppress(OSError):  # one may write to a directory and yet not list it
        for name in filter(_TEMPORARY.fullmatch, os.listdir(directory)):
            with suppress(OSError):
                descriptor = os.open(path := os.path.join(directory, name), os.O_NOFOLLOW | os.O_NONBLOCK)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    is_idle = time.time() - os.fstat(descriptor).st_mtime > _IDLE_SECONDS
                    if is_idle or name.startswith(_prefix_of_host()):
                        os.unlink(path)
                finally:
                    os.close(descriptor)


def _take_attributes(target: str, temporary: str) -> None:
    """The mode and the access list, and the group and the owner where this process may give them."""
    with suppress(FileNotFoundError):
        status = os.stat(target)
        with suppress(OSError):
            os.chown(temporary, -1, status.st_gid)
        with suppress(OSError):  # as on a file system that has no modes
            shutil.copystat(target, temporary)
        with suppress(OSError):
            os.utime(temporary)
            os.chown(temporary, status.st_uid, -1)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    target = os.path.realpath(os.fsdecode(path))
    _clear_abandoned(directory := os.path.dirname(target))
    # Nobody may open it before it has the target's mode.
    mode = 0o600 if os.path.exists(target) else 0o666
    while True:
        temporary = os.path.join(directory, f"{_prefix_of_host()}{secrets.token_hex(4)}.tmp")
        try:
            with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                with suppress(OSError):  # without locks, nobody can take it for abandoned either
                    fcntl.flock(file, fcntl.LOCK_EX)
                if not os.path.exists(temporary):  # another writer cleared it before it was locked
                    continue
                _take_attributes(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
                os.replace(temporary, target)
                return
        except BaseException as error:
            if not isinstance(error, FileExistsError):
                with suppress(OSError):
                    os.unlink(temporary)
            if isinstance(error, OSError) and error.filename == temporary:
                error.filename = os.fspath(path)
            raise
