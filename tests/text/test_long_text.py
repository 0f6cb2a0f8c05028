import numpy as np
import pytest
import tokenizers
import transformers

from steelyard.text.long_text import stream_tokens
from tests.text import tiny

PROSE = "\n".join(tiny.sentences(900))
TEXTS = {
    "prose": PROSE,
    "no spaces": PROSE.replace(" ", ""),
    "long runs": PROSE[:5000] + " " * 7001 + "a" * 9001 + PROSE[:9000],
    "wide characters": "猫が座った 🐈\n" * 2500,
    "empty": "",
}


def sentencepiece_like():
    """It puts a space before its input and never splits it into words, as Llama's does."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="?"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.train_from_iterator(
        tiny.sentences(200), tokenizers.trainers.BpeTrainer(vocab_size=200, show_progress=False)
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


@pytest.mark.parametrize("make", [lambda: tiny.tokenizer("gpt2"), tiny.tokenizer, sentencepiece_like])
@pytest.mark.parametrize("name", TEXTS)
def test_blocks_give_the_tokens_of_the_whole_text(make, name):
    tokenizer, text = make(), TEXTS[name]
    parts = list(stream_tokens(tokenizer, (text[at : at + 3001] for at in range(0, len(text), 3001))))
    assert np.concatenate(parts).tolist() == tokenizer(text, add_special_tokens=False)["input_ids"]
    assert name != "prose" or len(parts) > 5
