"""Noticing that a file was overwritten while a model's weights lie in it.

transformers maps a checkpoint into memory, and copies no weight that already has the right dtype. That is how all
workers on a host share one copy. But a write to the file then changes the running model. Replacing the file by another,
or deleting it, does not, unless another host does that on a network file system.
"""

from __future__ import annotations

import bisect
import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from steelyard.errors import InputError

_MAPS = Path("/proc/self/maps")


@dataclass(frozen=True)
class FileVersion:
    """A file as it was at one moment."""

    path: Path
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> Self:
        with path.open("rb") as file:  # NFS may answer a bare `stat` from a cache that is a minute old.
            status = os.fstat(file.fileno())
        return cls(path, status.st_ino, status.st_size, status.st_mtime_ns)

    def check(self) -> None:
        """Refuse to go on if this same file has been written to since."""
        with contextlib.suppress(OSError):
            if (now := self.of(self.path)).inode == self.inode and now != self:
                raise overwritten(self.path)


def overwritten(path: Path) -> InputError:
    """Return the error for weights that changed under a run."""
    return InputError(
        f"{path} was overwritten during the run, so the scores would mix two models; evaluate a copy that nothing "
        "writes to, or save each checkpoint to a new folder"
    )


def files_holding(addresses: Iterable[int]) -> tuple[FileVersion, ...]:
    """Return the files that are mapped at any of these addresses. Only Linux lists them."""
    ordered = sorted(addresses)
    paths: set[Path] = set()
    for line in _MAPS.read_text(errors="surrogateescape").splitlines() if _MAPS.exists() else ():
        span, _, _, _, inode, *name = line.split(maxsplit=5)
        start, end = (int(bound, 16) for bound in span.split("-"))
        if inode != "0" and bisect.bisect_left(ordered, start) < bisect.bisect_left(ordered, end):
            paths.update(map(Path, name))
    return tuple(FileVersion.of(path) for path in sorted(paths) if path.is_file())
