"""A file's bytes: from a path or standard input, unpacked, and as UTF-8 where they are text."""

from __future__ import annotations

import codecs
import difflib
import gzip
import hashlib
import io
import mmap
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO

from steelyard.errors import InputError
from steelyard.files import limits

PathLike = str | os.PathLike[str]
Bytes = bytes | mmap.mmap

BLOCK = 2 << 20
_MAP_FROM = 16 << 20
_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's, so it goes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass
class Source:
    """The unpacked bytes of one file. `suffix` is in lower case and has no `.gz`; `name` is for messages."""

    name: str
    suffix: str
    data: Bytes
    encoding: str | None = None
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def text(self) -> Bytes:
        """The content in UTF-8 with no byte-order mark."""
        text = self._as_utf8()
        if text[:3] == codecs.BOM_UTF8:
            return text[3:]
        return text

    def _as_utf8(self) -> Bytes:
        marked = next((name for mark, name in _MARKS.items() if self.data[: len(mark)] == mark), None)
        encoding = self.encoding or marked
        if encoding is None:
            if b"\0" in self.data[:4]:
                raise InputError(f"{self.name}: not text or a known format; if it is UTF-16, pass --encoding utf-16-le")
            if _is_utf8(self.data):
                return self.data
            if self.data[:3] == codecs.BOM_UTF8:
                raise InputError(f"{self.name} is marked as UTF-8 and is not; save it again, or pass --encoding")
            encoding = "windows-1252"
            self.warnings.append(f"{self.name} is not UTF-8, so it was read as Windows-1252; --encoding names another")
        try:
            return str(self.data, encoding).encode()
        except LookupError:
            raise InputError(f"--encoding {encoding}: there is no such text encoding; give one like cp1251") from None
        except UnicodeError as error:
            raise InputError(f"{self.name}: not text in UTF-8 or {encoding} ({error}); pass --encoding") from None

    def blocks(self, start: int = 0) -> Iterator[tuple[int, int]]:
        """Spans of whole lines that cover the text from `start` on, each of about `BLOCK` bytes."""
        text = self.text
        while start < len(text):
            found = _LINE_END.search(text, start + BLOCK, start + BLOCK + limits.LINE_BYTES + 2)
            end = found.end() if found else len(text)
            if end - start > limits.LINE_BYTES:
                last = max(text.rfind(mark, start, start + BLOCK) for mark in (b"\n", b"\r")) + 1 or start
                if (found.start() if found else end) - last > limits.LINE_BYTES:
                    raise limits.too_long(f"{self.name}, line {self.line_at(last)}")
            yield start, end
            release(text, start, end)
            start = end

    def lines(self, start: int = 0) -> Iterator[str]:
        """Lines with their ends. Only CR and LF end a line: U+0085 and U+2028 are text."""
        for first, last in self.blocks(start):
            yield from io.StringIO(self.text[first:last].decode(), newline="")

    def line_at(self, offset: int) -> int:
        """The number, from 1, of the line that holds a byte of the text."""
        before = self.text[:offset]
        return 1 + before.count(b"\n") + before.count(b"\r") - before.count(b"\r\n")

    def holds(self, needle: bytes) -> bool:
        """Whether the text has these bytes within a line."""
        return any(self.text.find(needle, start, end) >= 0 for start, end in self.blocks())

    def sha256(self) -> str:
        """The hash of the unpacked bytes."""
        digest = hashlib.sha256()
        for piece in _pieces(self.data):
            digest.update(piece)
        return digest.hexdigest()


def content_hash(sources: Sequence[Source]) -> str:
    """SHA-256 of a file's unpacked bytes; of several files, SHA-256 of their hashes in order."""
    hashes = [source.sha256() for source in sources]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def release(data: Bytes, start: int, end: int) -> None:
    """Hand a mapped file's pages back to the system's cache, so that reading it costs the memory of one block."""
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        first = max(start // BLOCK - 1, 0) * BLOCK  # the system maps pages on both sides of those that are read
        data.madvise(mmap.MADV_DONTNEED, first, end - first)


def _pieces(data: Bytes) -> Iterator[bytes]:
    for start in range(0, len(data), BLOCK):
        yield data[start : start + BLOCK]
        release(data, start, start + BLOCK)


def _is_utf8(data: Bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for piece in _pieces(data):
            if not piece.isascii() or decoder.getstate()[0]:
                decoder.decode(piece)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _drain(stream: IO[bytes] | gzip.GzipFile, name: str) -> bytes:
    held = io.BytesIO()
    while piece := stream.read(BLOCK):
        limits.check_unpacked(held.tell() + len(piece), name)
        held.write(piece)
    return held.getvalue()


def _gunzip(packed: Bytes, name: str) -> bytes:
    try:
        # A first pass keeps nothing, so that a bomb or a line without end is refused before it takes any memory.
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as stream:
            size = unbroken = 0
            while piece := stream.read(BLOCK):
                size += len(piece)
                limits.check_unpacked(size, name)
                unbroken = 0 if b"\n" in piece or b"\r" in piece else unbroken + len(piece)
                if unbroken > limits.LINE_BYTES and not name.lower().endswith((".json.gz", ".npy.gz")):
                    raise limits.too_long(name)
            stream.seek(0)
            return stream.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: the gzip data is damaged or cut short ({error}); copy the file again") from None


def _nearest(path: Path) -> str:
    with suppress(OSError):
        for name in difflib.get_close_matches(path.name, [other.name for other in path.parent.iterdir()], 1, 0.75):
            return f"did you mean {path.with_name(name)}?"
    return "check the path"


def _load(path: Path, name: str) -> Bytes:
    try:
        with path.open("rb") as file:
            if not path.is_file():  # a pipe, as in <(zcat ...)
                return _drain(file, name)
            if path.stat().st_size < _MAP_FROM:
                return file.read()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except FileNotFoundError:
        raise InputError(f"{name}: no such file; {_nearest(path)}") from None
    except IsADirectoryError:
        raise InputError(f"{name} is a folder; name the files in it") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot be read ({error}); check the path and its permissions") from None


def open_source(path: PathLike | Source, encoding: str | None = None) -> Source:
    """Read a path, or standard input for `-`. gzip is recognised by its content."""
    if isinstance(path, Source):
        return path
    given = os.fspath(path)
    name = "standard input" if given == "-" else given
    data = _drain(sys.stdin.buffer, name) if given == "-" else _load(Path(given), name)
    if data[:2] == b"\x1f\x8b":
        data = _gunzip(data, name)
    if not len(data):
        raise InputError(f"{name} is empty; check what wrote it")
    return Source(name, Path(given.lower().removesuffix(".gz")).suffix, data, encoding)
