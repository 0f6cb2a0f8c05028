"""The start and end tokens around a language model's documents, and the text that an unscored first token covers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.text.tokenizer_kinds import gives_offsets


@dataclass(frozen=True)
class SpecialTokens:
    """The token ids that go before and after each document."""

    start: tuple[int, ...]
    end: tuple[int, ...]

    def with_start(self, ids: list[int]) -> list[int]:
        """Return a prompt's tokens after the start tokens, unless its text has those already."""
        return ids if tuple(ids[: len(self.start)]) == self.start else [*self.start, *ids]


def opening_token(tokenizer: Any) -> list[int]:
    """Return the start token, or else the end token, which parts documents. The list is empty if there is neither."""
    return [token for token in (tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None][:1]


def find_special_tokens(tokenizer: Any, *, start_token: bool = False) -> SpecialTokens:
    """Return what the tokenizer itself adds to a text. With `start_token`, there is a start token in any case."""
    found = tokenizer("a", return_special_tokens_mask=True)
    ids = found["input_ids"]
    own = np.flatnonzero(np.logical_not(found["special_tokens_mask"]))
    start, end = (ids[: own[0]], ids[own[-1] + 1 :]) if len(own) else (ids, [])
    if start_token and not start:
        start = opening_token(tokenizer)
        if not start:
            raise InputError(
                f"{option('start_token', True)}: the model's tokenizer has no start or end token; leave it out"
            )
    return SpecialTokens(tuple(start), tuple(end))


def add_special_tokens(parts: Iterable[Array], special: SpecialTokens) -> Iterator[Array]:
    """Yield a document's tokens between the start and end tokens, unless its text has these already.

    A chat template writes the start token into the text. An empty document stays empty.
    """
    last: Array | None = None
    for part in filter(len, parts):
        if last is None and tuple(part[: len(special.start)]) != special.start:
            yield np.array(special.start, np.int32)
        yield part
        last = part
    if last is not None and tuple(last[len(last) - len(special.end) :]) != special.end:
        yield np.array(special.end, np.int32)


def unscored_bytes(tokenizer: Any, opening: str, special: SpecialTokens) -> int:
    """Return how many bytes at the opening of a text belong to tokens that are given and never predicted.

    These are start tokens that are written in the text or, where there are no start tokens, its first token.
    """
    if special.start:
        written = "".join(tokenizer.convert_ids_to_tokens(list(special.start)))
        return len(written.encode()) if opening.startswith(written) else 0
    offsets = {"return_offsets_mapping": True} if gives_offsets(tokenizer) else {}
    found = tokenizer(opening, add_special_tokens=False, verbose=False, **offsets)
    first = found["input_ids"][:1]
    spans = found.get("offset_mapping", [])[:2]
    if len(spans) == 2 and 0 < spans[0][1] <= spans[1][0]:
        return len(opening[: spans[0][1]].encode())
    decoded: str = tokenizer.decode(first, clean_up_tokenization_spaces=False)
    if "\ufffd" not in decoded:
        return len(opening.encode()) if len(spans) == 1 else len(decoded.encode())
    # The token ends inside a character. It is one byte spelled as <0xE4>, or else has one letter for each byte.
    [piece] = tokenizer.convert_ids_to_tokens(first)
    return 1 if re.fullmatch(r"<0x[0-9A-F]{2}>", piece) else len(piece)
