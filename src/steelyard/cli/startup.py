"""Loading the libraries takes longer than scoring a small file, so the command trims what it can of that."""

from __future__ import annotations

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@contextmanager
def quick_imports() -> Iterator[None]:
    """Keep the garbage collector from scanning the objects that the imports in this block make, then or later.

    Afterwards it runs rarely, and not at exit, since libraries that load later make as many objects and no garbage.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        gc.enable()
