"""Loading the libraries takes longer than scoring a small file, so the command trims what it can of that."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


@contextmanager
def quick_imports() -> Iterator[None]:
    """Import with no garbage collection, then or later, over what the imports make; and keep pandas out of Arrow.

    Arrow imports pandas, if it can, only to ask whether a list is a Series.
    """
    gc.disable()
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        import pyarrow as pa

        pa.array([])  # Arrow remembers that the import failed
        yield
    finally:
        sys.meta_path.remove(finder)
        gc.freeze()
        gc.enable()
