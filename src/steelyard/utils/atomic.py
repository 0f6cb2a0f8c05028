"""Files that appear whole or not at all."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from steelyard.errors import InputError


def flush_to_disk(path: Path) -> None:
    """Wait until a file's bytes, or a folder's list of names, are on the disk."""
    if path.is_dir() and os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:  # some network and FUSE file systems have no such call
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise
    finally:
        os.close(descriptor)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path to write. It replaces `path` if the block succeeds, and is removed if not."""
    final = Path(path)
    if final.exists() and not (final.is_file() or final.is_dir()):  # the rename would put a file in its place
        raise InputError(f"{path} is a device or a pipe; name a file to write")
    final.parent.mkdir(parents=True, exist_ok=True)
    scratch = final.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        yield scratch
        flush_to_disk(scratch)
        scratch.replace(final)
        flush_to_disk(final.parent)
    finally:
        scratch.unlink(missing_ok=True)
