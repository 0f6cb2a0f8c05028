"""A checksum over all the bytes of a Parquet file or an Arrow stream, in a place that other readers pass over.

Parquet's own checksums cover the pages, but neither their headers nor the footer, which holds the metadata. The *seal*
is a marker and a CRC-32 of all other bytes. It stands between a Parquet file's last page and its footer, and after the
end of an Arrow stream. Data without a seal is taken as it is: it is older, or another tool has saved it again.
"""

from __future__ import annotations

import io
import zlib
from typing import IO

_MARKER = b"steelyard-crc32:"
SEAL_BYTES = len(_MARKER) + 4
_BLOCK = 1 << 20


def _seal(crc: int) -> bytes:
    return _MARKER + crc.to_bytes(4, "little")


def _check(seal: bytes, crc: int) -> None:
    if seal != _seal(crc):
        raise ValueError("its checksum does not match its contents")


def seal_stream(data: memoryview) -> None:
    """Write the seal into the last `SEAL_BYTES` of the data."""
    data[-SEAL_BYTES:] = _seal(zlib.crc32(data[:-SEAL_BYTES]))


def check_stream(data: memoryview) -> None:
    """Raise ValueError if the data has a seal that does not match it."""
    seal = bytes(data[-SEAL_BYTES:])
    if seal.startswith(_MARKER):
        _check(seal, zlib.crc32(data[:-SEAL_BYTES]))


def _footer_start(file: IO[bytes]) -> int:
    """Return where the footer starts. It is followed by its length in four bytes, and by four fixed bytes."""
    end = file.seek(max(0, file.seek(0, io.SEEK_END) - 8))
    return end - int.from_bytes(file.read(4), "little")


def _crc_of_start(file: IO[bytes], size: int) -> int:
    crc = file.seek(0)
    for start in range(0, size, _BLOCK):
        crc = zlib.crc32(file.read(min(_BLOCK, size - start)), crc)
    return crc


def seal_parquet(file: IO[bytes]) -> None:
    """Put the seal into a finished Parquet file that is open for reading and writing."""
    start = _footer_start(file)
    crc, footer = _crc_of_start(file, start), file.read()
    file.seek(start)
    file.write(_seal(zlib.crc32(footer, crc)) + footer)


def check_parquet(file: IO[bytes]) -> bool:
    """Return whether the file has a seal. Raise ValueError if it has one that does not match it."""
    start = file.seek(max(0, _footer_start(file) - SEAL_BYTES))
    seal = file.read(SEAL_BYTES)
    if not seal.startswith(_MARKER):
        return False
    footer = file.read()
    _check(seal, zlib.crc32(footer, _crc_of_start(file, start)))
    return True
