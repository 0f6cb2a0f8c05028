"""Which texts the usual tokenizers cannot read: scripts without spaces, and letters outside a to z."""

from __future__ import annotations

import itertools
import re
import unicodedata
from functools import cache

UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_FROM_THAI_ON = re.compile("[\u0e00-\u1fff\u2e80-\U0003ffff]")  # a quick test that most texts in other scripts fail
_LONGEST_MEAN_WORD = 7  # in letters, of which a Chinese character stands for two


@cache
def _unspaced_weight(character: str) -> int:
    """Return how many letters of an alphabet the character stands for, or 0 if its script has spaces."""
    name = unicodedata.name(character, "")
    if unicodedata.category(character)[0] not in "LM" or not name.startswith((*UNSPACED, "TIBETAN")):
        return 0
    return 2 if name.startswith("CJK") else 1


def unsplit_letters(text: str) -> int:
    """Return how many letters stand in phrases that white space does not split into words.

    It is 0 for a text that was split into words beforehand, and for one that only quotes a word of such a script.

    >>> [unsplit_letters(text) for text in ("猫坐在垫子上", "猫 坐 在 垫子 上", "We flew to 北京")]
    [6, 0, 0]
    """
    if text.isascii() or not _FROM_THAI_ON.search(text):
        return 0
    weights = [weight for weight in map(_unspaced_weight, text) if weight]
    if len(weights) < 2 or sum(weights) <= sum(c.isalpha() and not _unspaced_weight(c) for c in text):
        return 0
    words = [any(map(_unspaced_weight, word)) for word in text.split() if any(map(str.isalpha, word))]
    pieces = 1 + sum(first and second for first, second in itertools.pairwise(words))
    return len(weights) if pieces == 1 or sum(weights) > _LONGEST_MEAN_WORD * pieces else 0


def mixed_words(text: str) -> list[str]:
    """Return the words between white space, with each letter of a script that has no spaces as a word of its own."""
    if text.isascii():
        return text.split()
    return "".join(f" {c} " if _unspaced_weight(c) else c for c in text).split()


def needs_more_than_ascii(text: str) -> bool:
    """Return whether the text's language needs letters outside a to z, which a stray foreign word does not show.

    >>> [needs_more_than_ascii(text) for text in ("кошка", "L'élève a été reçu", "We met at a café in Zürich")]
    [True, True, False]
    """
    if text.isascii():
        return False
    words = [letters for word in unicodedata.normalize("NFC", text).split() if (letters := _letters(word))]
    damaged = {word for word in words if not word.isascii()}
    if len(damaged) > (1 if len(words) < 7 else max(2, len(words) // 20)) or unsplit_letters(text):
        return True
    letters = "".join(words)
    return not any(map(str.isascii, words)) and 3 * len(letters.encode("ascii", "ignore")) < 2 * len(letters)


def _letters(word: str) -> str:
    return "".join(filter(str.isalpha, word))
