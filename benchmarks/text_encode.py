"""`steelyard.text.encode` against a loop that encodes word by word, on WNUT-17's tagged words."""

from pathlib import Path

import numpy as np
import transformers
from harness import OURS, race, show

import steelyard as sy
from steelyard.files import read_conll

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
LIMIT = 512


def word_by_word(tokenizer, sentences, tags, classes):
    rows, ids = [], {name: index for index, name in enumerate(classes)}
    for words, own in zip(sentences, tags, strict=True):
        pieces, labels = [], []
        for word, tag in zip(words, own, strict=True):
            parts = tokenizer.tokenize(word) or [tokenizer.unk_token]
            pieces += parts
            labels += [ids[tag]] + [-1] * (len(parts) - 1)
        pieces = [tokenizer.cls_token, *pieces[: LIMIT - 2], tokenizer.sep_token]
        rows.append((tokenizer.convert_tokens_to_ids(pieces), [-1, *labels[: LIMIT - 2], -1]))
    width = max(len(tokens) for tokens, _ in rows)
    return [np.array([row[at] + [fill] * (width - len(row[at])) for row in rows]) for at, fill in enumerate((0, -1))]


def batched(tokenizer, sentences, tags, classes):
    encoded = sy.text.encode(tokenizer, sentences, labels=tags, classes=classes, max_length=LIMIT)
    return [encoded.input_ids, encoded.labels]


if __name__ == "__main__":
    data = read_conll(DATA / "wnut17/emerging.test.annotated")
    classes = sorted({tag for tags in data.tags() for tag in tags})
    job = transformers.AutoTokenizer.from_pretrained("dslim/bert-base-NER"), data.words * 4, data.tags() * 4, classes
    assert all(map(np.array_equal, batched(*job), word_by_word(*job)))
    seconds = race({OURS: lambda: batched(*job), "word by word": lambda: word_by_word(*job)}, rounds=3, warm_up=False)
    show(f"encode {len(job[1]):,} tagged sentences", seconds, goal=5)
