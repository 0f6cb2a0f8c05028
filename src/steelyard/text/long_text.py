"""Texts of any length as tokens, in constant memory."""

from __future__ import annotations

import hashlib
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.text.tokenizer_kinds import gives_offsets

BLOCK_CHARACTERS = 1 << 16
_OVERLAP = 2048


def stream_tokens(tokenizer: Any, blocks: Iterable[str]) -> Iterator[Array]:
    """Yield the tokens that the whole text would have, without special ones, from its consecutive blocks.

    A tokenizer treats the edges of its input specially, so blocks cannot simply be encoded apart. Each is encoded
    with the end of the one before, and the two are spliced in the middle of that overlap, provided they agree there.
    Where they do not, as inside one very long word, the text is held until they do.
    """
    if not gives_offsets(tokenizer):  # blocks are spliced by them
        yield np.array(tokenizer("".join(blocks), add_special_tokens=False, verbose=False)["input_ids"], np.int32)
        return

    def encode(text: str) -> tuple[Array, Array]:
        found = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return np.array(found["input_ids"], np.int32), np.array([start for start, _ in found["offset_mapping"]], int)

    held, given = "", 0
    ids, starts = encode(held)
    for block in blocks:
        base = len(held) - _OVERLAP
        if base > 0:
            text = held[base:] + block
            next_ids, next_starts = encode(text)
            old = np.flatnonzero(abs(starts - base - _OVERLAP // 2) < _OVERLAP // 4)
            new = np.flatnonzero(abs(next_starts - _OVERLAP // 2) < _OVERLAP // 4)
            agree = np.array_equal(ids[old], next_ids[new]) and np.array_equal(starts[old] - base, next_starts[new])
            if agree and len(old) and old[0] >= given:
                yield ids[given : old[0]]
                held, given, ids, starts = text, int(new[0]), next_ids, next_starts
                continue
        held += block
        ids, starts = encode(held)
    yield ids[given:]


class TokenFile:
    """Token ids in a temporary file that has no name, and so goes with the process however that ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.sha256 = hashlib.sha256()
        self.count = self.largest = 0

    def append(self, ids: Array) -> None:
        """Add tokens at the end. All are added before any is read."""
        data = ids.astype(np.int32).tobytes()
        self._file.write(data)
        self.sha256.update(data)
        self.count, self.largest = self.count + len(ids), int(ids.max(initial=self.largest))

    def read(self, start: int, count: int) -> Array:
        """Return `count` tokens, from the one at `start` on."""
        self._file.seek(4 * start)
        return np.frombuffer(self._file.read(4 * count), np.int32)
