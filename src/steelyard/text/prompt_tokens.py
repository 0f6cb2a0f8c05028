"""Prompts to token ids, with a chat template or the tokenizer's special tokens, and the room that each leaves."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.models.protocol import ModelInfo
from steelyard.record.columns import Table
from steelyard.runner.task import Examples
from steelyard.text import limits
from steelyard.text.special_tokens import find_special_tokens
from steelyard.text.tokenizer_kinds import is_mistral_common
from steelyard.text.tokens import ABSENT, Tokens, bare_ids, tokenize

NEW_TOKENS = 256
# Some chat templates write today's date, which would change the prompts overnight. This is Llama 3's own default.
_TEMPLATE_DATE = datetime.date(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


def encode_prompts(examples: Examples, info: ModelInfo, *, chat: bool, cut_to: int | None) -> Tokens:
    """Return the tokens of a set's prompts. Those of a seq2seq model lose their ends past `cut_to` tokens."""
    tokenizer, table = info.processor, examples.table
    if info.is_seq2seq and not chat:
        return tokenize(tokenizer, table["text"].to_pylist(), None, cut_to)
    if chat:  # A template writes every special token that the model was trained with.
        prompts = _chat_ids(examples, info)
    else:  # An end token would end the prompt.
        texts = (text.as_py() for text in table["text"])
        prompts = map(find_special_tokens(tokenizer).with_start, bare_ids(tokenizer, texts))
    rows = [np.array(ids, np.int32) for ids in prompts]
    lengths, ids = np.array([len(row) for row in rows]), np.concatenate(rows)
    return Tokens(lengths, lengths, None, ids, np.broadcast_to(0, len(ids)), np.broadcast_to(ABSENT, len(ids)))


def find_rooms(lengths: Array, examples: Examples, info: ModelInfo, limit: int | None, asked: int | None) -> Array:
    """Return the most new tokens for each prompt. All that were `asked` for must fit, or else at least one."""
    positions = limits.positions_of(info)
    hard = positions.count if positions is not None and positions.hard else math.inf
    context = min(limit or math.inf, hard)
    row, wanted = int(lengths.argmax()), asked or NEW_TOKENS
    opening = f"{examples.where(row)}: the prompt has {lengths[row]:,} tokens"
    if info.is_seq2seq and lengths[row] > context:
        raise InputError(
            f"{opening}, and the model reads at most {context:,}; shorten it, or pass "
            f"{option('max_length', context)} to cut off the ends of long prompts"
        )
    # A decoder's first two positions may go to its start token and a forced one.
    rooms = np.full(len(lengths), hard - 2) if info.is_seq2seq else context - lengths
    if rooms[row] < 1:
        raise InputError(f"{opening}, which leaves no room in a context of {context:,}; shorten it")
    if asked is not None and rooms[row] < wanted:
        raise InputError(
            f"{opening}, and in a context of {context:,} there is room for only {int(rooms[row]):,} new ones; "
            f"lower {option('max_new_tokens')}, or leave it out to let each prompt have the room that is left"
        )
    capped: Array = np.minimum(rooms, wanted).astype(np.int64)
    return capped


def chat_messages(examples: Table) -> Iterator[Any]:
    """Yield each example's messages. A plain prompt is one message of the user's."""
    for cell in examples["messages" if "messages" in examples.column_names else "text"]:
        yield [{"role": "user", "content": content}] if isinstance(content := cell.as_py(), str) else content


def _chat_ids(examples: Examples, info: ModelInfo) -> Iterator[list[int]]:
    """Return the tokens of each prompt in the chat template, up to where the assistant's turn begins."""
    tokenizer = info.processor
    if is_mistral_common(tokenizer):  # its control tokens have no spelling in a text
        return _conversations(examples, tokenizer, tokenize=True, return_dict=False)
    if not tokenizer.chat_template:
        raise InputError(
            f"the tokenizer of {info.spec.source!r} has no chat template; leave {option('chat', True)} out, and write "
            f"the form that the model expects in {option('prompt')}"
        )
    template = _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template())
    return bare_ids(tokenizer, _conversations(examples, tokenizer, tokenize=False, chat_template=template))


def _conversations(examples: Examples, tokenizer: Any, **options: Any) -> Iterator[Any]:
    for row, messages in enumerate(chat_messages(examples.table)):
        try:
            yield tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)
        except Exception as error:  # A template may raise anything, as for roles in an order that it does not know.
            raise InputError(
                f"{examples.where(row)}: the model's chat template refuses this prompt ({error}); correct the row"
            ) from error
