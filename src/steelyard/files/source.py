"""A file's bytes: from a path or standard input, unpacked, and as UTF-8 where they are text."""

from __future__ import annotations

import codecs
import difflib
import hashlib
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import webencodings

from steelyard.errors import InputError, option
from steelyard.files import limits

PathLike = str | os.PathLike[str]
Bytes = bytes | memoryview

BLOCK = 2 << 20
_MAP_FROM = 16 << 20  # Smaller files are copied, so that they may change while their table is in use.
_HASHED_ROWS = 1024
_COMPRESSIONS = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)"),
}
_COMPRESSED_SUFFIXES = (".gz", ".zst", ".zstd", ".bz2")
_WITHOUT_LINES = (".json", ".npy", ".arrow", ".feather")
_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass
class Source:
    """The unpacked bytes of one file, or else a `table` in memory.

    `suffix` is that of the unpacked file, in lower case, and `name` is for messages.
    """

    name: str
    suffix: str
    data: Bytes
    encoding: str | None = None
    warnings: list[str] = field(default_factory=list)
    table: pa.Table | None = None

    @property
    def is_empty(self) -> bool:
        """Whether this is a file of no bytes."""
        return self.table is None and not len(self.data)

    @cached_property
    def text(self) -> Bytes:
        """The content in UTF-8. It is decoded as `encoding` or UTF-8, unless it opens with a byte-order mark."""
        codec, bytes_read = _codec(self.encoding or "utf-8"), 0

        def pieces() -> Iterator[bytes]:
            nonlocal bytes_read
            while piece := bytes(self.data[bytes_read : bytes_read + BLOCK]):
                bytes_read += len(piece)
                yield piece

        try:
            decoded, codec = webencodings.iter_decode(pieces(), codec, errors="strict")
            if codec.name == "utf-8":  # The bytes serve as they are, so a mapped file is never copied.
                mark = len(self.data) - sum(len(piece if piece.isascii() else piece.encode()) for piece in decoded)
                text = self.data[mark:] if mark else self.data
            else:
                text = b"".join(piece.encode() for piece in decoded)
        except UnicodeError as error:
            unread = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else bytes_read
            line = 1 + bytes(self.data[: bytes_read - unread]).count(b"\n")
            raise InputError(
                f"{self.name}, line {line}: this is not text in {codec.name.upper()}; save the file as UTF-8, or name "
                f"its encoding with {option('encoding')}, such as cp1252, cp1251, gbk or shift_jis"
            ) from None
        if b"\0" in bytes(text[:4]):
            raise InputError(
                f"{self.name} is neither a known format nor text in {codec.name.upper()}; save it as UTF-8, or name "
                f"its encoding with {option('encoding')}, such as utf-16-le"
            )
        return text

    def opening(self, size: int) -> bytes:
        """Return the first bytes in UTF-8, to recognise a format by. Unlike `text`, this refuses no file."""
        start: str = webencodings.decode(bytes(self.data[:size]), "utf-8")[0]
        return start.encode()

    def blocks(self, start: int = 0) -> Iterator[tuple[int, int]]:
        """Yield spans of whole lines that cover the text from `start` on, each of about `BLOCK` bytes."""
        text = self.text
        while start < len(text):
            found = _LINE_END.search(text, start + BLOCK, start + BLOCK + limits.LINE_BYTES + 2)
            end = found.end() if found else len(text)
            if end - start > limits.LINE_BYTES:
                last = start + 1 + max(map(bytes(text[start : start + BLOCK]).rfind, (b"\n", b"\r")))
                if (found.start() if found else end) - last > limits.LINE_BYTES:
                    raise limits.too_long(f"{self.name}, line {self.line_at(last)}")
            yield start, end
            start = end

    def block_texts(self, start: int = 0) -> Iterator[bytes]:
        """Yield the text of each of the `blocks`."""
        return (bytes(self.text[first:last]) for first, last in self.blocks(start))

    def lines(self, start: int = 0) -> Iterator[str]:
        """Yield the lines with their ends. Only CR and LF end a line: U+0085 and U+2028 are text."""
        for block in self.block_texts(start):
            yield from io.StringIO(block.decode(), newline="")

    def line_at(self, offset: int) -> int:
        """Return the number, from 1, of the line that holds a byte of the text."""
        before = bytes(self.text[:offset])
        return 1 + before.count(b"\n") + before.count(b"\r") - before.count(b"\r\n")

    def contains(self, needle: bytes, start: int = 0) -> bool:
        """Return whether the text has these bytes within a line, from `start` on."""
        return any(needle in block for block in self.block_texts(start))

    def sha256(self) -> str:
        """Return the hash of the unpacked bytes, or of the table in memory."""
        return hashlib.sha256(self.data).hexdigest() if self.table is None else _hash_table(self.table)


def table_source(name: str, rows: Any) -> Source:
    """Return a table in memory as a source: an Arrow or pandas table, a list of dicts, or a dict of columns."""
    try:
        table = pa.Table.from_pylist(rows) if isinstance(rows, list | tuple) else pa.table(rows)
    except (pa.ArrowException, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{name} is neither a path nor a table ({error}); give an Arrow or pandas table, a list of dicts or a "
            "dict of columns"
        ) from error
    return Source(name, "", b"", table=table)


def _hash_table(table: pa.Table) -> str:
    """Return a hash of a table's content that does not depend on how it is cut into chunks."""
    digest = hashlib.sha256(table.schema.serialize())
    for start in range(0, len(table), _HASHED_ROWS):
        rows = table.slice(start, _HASHED_ROWS)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(pa.table([pa.concat_arrays(cells.chunks) for cells in rows], schema=table.schema))
        digest.update(sink.getvalue())
    return digest.hexdigest()


def content_hash(sources: Sequence[Source]) -> str:
    """Return the SHA-256 of a file's unpacked bytes or, for several files, of their hashes in order."""
    hashes = [source.sha256() for source in sources]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def _codec(name: str) -> webencodings.Encoding:
    """Return the encoding that Python knows by this name."""
    try:
        "".encode(name)  # Unlike the lookup, this refuses codecs that are not for text, such as hex.
    except (LookupError, ValueError):
        raise InputError(f"{option('encoding', name)}: there is no such text encoding; give one like cp1251") from None
    found = codecs.lookup(name)
    return webencodings.Encoding(found.name, found)


def _read_stream(stream: IO[bytes], name: str) -> bytes:
    held = io.BytesIO()
    while piece := stream.read(BLOCK):
        limits.check_unpacked(held.tell() + len(piece), name)
        held.write(piece)
    return held.getvalue()


def _decompress(packed: Bytes, compression: str, name: str) -> bytes:
    has_lines = unpacked_name(name).suffix.lower() not in _WITHOUT_LINES
    try:
        # A first pass keeps nothing, so that a bomb or a line without end is refused before it takes any memory.
        stream, size, unbroken = pa.CompressedInputStream(pa.BufferReader(packed), compression), 0, 0
        while piece := stream.read(BLOCK):
            size += len(piece)
            limits.check_unpacked(size, name)
            unbroken = 0 if b"\n" in piece or b"\r" in piece else unbroken + len(piece)
            if unbroken > limits.LINE_BYTES and has_lines:
                raise limits.too_long(name)
        data: bytes = pa.CompressedInputStream(pa.BufferReader(packed), compression).read(size)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{name}: the {compression} data is damaged or cut short ({error}); copy the file again"
        ) from None
    return data


def unpacked_name(path: PathLike) -> Path:
    """Return the path without a last suffix such as `.gz`."""
    path = Path(path)
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED_SUFFIXES else path


def _suggest_path(path: Path) -> str:
    with suppress(OSError):
        for name in difflib.get_close_matches(path.name, [other.name for other in path.parent.iterdir()], 1, 0.75):
            return f"did you mean {path.with_name(name)}?"
    return "check the path"


def _load(path: Path, name: str) -> Bytes:
    try:
        with path.open("rb") as file:
            if not path.is_file():  # a pipe, as in <(zcat ...)
                return _read_stream(file, name)
            if path.stat().st_size < _MAP_FROM:
                return file.read()
            return memoryview(pa.memory_map(str(path)).read_buffer()).cast("B")
    except FileNotFoundError:
        raise InputError(f"{name}: no such file; {_suggest_path(path)}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot be read ({error}); check the path and its permissions") from None


def open_source(path: PathLike | Source, encoding: str | None = None) -> Source:
    """Read a path, or standard input for `-`. gzip, zstd and bz2 are recognised by their content."""
    if isinstance(path, Source):
        return path
    given = os.fspath(path)
    name = "standard input" if given == "-" else given
    data = _read_stream(sys.stdin.buffer, name) if given == "-" else _load(Path(given), name)
    if compression := next((kind for kind, start in _COMPRESSIONS.items() if start.match(data[:10])), None):
        data = _decompress(data, compression, name)
    return Source(name, unpacked_name(given).suffix.lower(), data, encoding)
