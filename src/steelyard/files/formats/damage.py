"""One message for whatever a library raises on a damaged file."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from steelyard.errors import InputError
from steelyard.files.source import Source

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


@contextmanager
def reading(source: Source, kind: str, *errors: type[BaseException]) -> Iterator[None]:
    """Report the usual errors of a damaged file, and these further `errors`, as an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE + errors as error:
        raise InputError(f"{source.name}: cannot be read as {kind} ({error}); copy or save it again") from None
