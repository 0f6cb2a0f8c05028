import warnings

import numpy as np
import pytest

import steelyard as sy
from tests.text import tiny


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
@pytest.mark.parametrize("paired", [False, True])
def test_equals_the_tokenizer_on_each_example(family, paired):
    tokenizer = tiny.tokenizer(family)
    sides = [tiny.sentences(30, seed) for seed in range(1 + paired)]
    with pytest.warns(UserWarning, match="examples were truncated to 12 tokens") as caught:
        encoded = sy.text.encode(tokenizer, *sides, max_length=12)
    assert len(caught) == 1
    full = [len(tokenizer(*row)["input_ids"]) for row in zip(*sides, strict=True)]
    assert encoded.truncated == sum(length > 12 for length in full)
    assert encoded.statistics == {
        "min": min(full),
        "median": np.median(full),
        "mean": np.mean(full),
        "p75": np.percentile(full, 75),
        "p99": np.percentile(full, 99),
        "max": max(full),
    }
    for at, row in enumerate(zip(*sides, strict=True)):
        alone = tokenizer(*row, truncation=True, max_length=12, return_token_type_ids=True)
        real = encoded.mask[at] == 1
        assert encoded.input_ids[at][real].tolist() == alone["input_ids"]
        assert encoded.segment_ids[at][real].tolist() == alone["token_type_ids"]
        assert encoded.word_ids[at][real].tolist() == [-1 if word is None else word for word in alone.word_ids()]


def test_the_limit_includes_the_special_tokens():
    with pytest.warns(UserWarning, match="1 of 2"):
        encoded = sy.text.encode(tiny.tokenizer(), ["cat " * 512, "cat " * 510], max_length=512)
    assert encoded.input_ids.shape == (2, 512)
    assert [tokens[-1] for tokens in encoded.tokens()] == ["[SEP]", "[SEP]"]


def test_without_a_stated_limit_514_positions_with_an_offset_take_512():
    model = tiny.module("roberta")
    for source, known in [
        (tiny.saved("roberta"), None),
        *((tiny.tokenizer("roberta"), m) for m in (model, model.config)),
    ]:
        with pytest.warns(UserWarning, match="truncated"):
            assert sy.text.encode(source, ["cat " * 600], model=known).lengths.tolist() == [512]


@pytest.mark.parametrize("limit", [0, -1])
def test_zero_or_less_means_no_limit(limit):
    with warnings.catch_warnings(action="error"):
        assert sy.text.encode(tiny.saved(), ["cat " * 600], max_length=limit).lengths.tolist() == [602]


def test_labels_become_ids_and_absent_ones_minus_one():
    tokenizer, texts = tiny.tokenizer(), ["a", "a cat", "a dog"]
    assert sy.text.encode(tokenizer, texts).labels.tolist() == [-1, -1, -1]
    assert sy.text.encode(tokenizer, texts, labels=[1, None, 0]).labels.tolist() == [1, -1, 0]
    assert sy.text.encode(tokenizer, texts, labels=np.array([0.5, np.nan, 2])).labels.tolist() == [0.5, -1, 2]
    named = sy.text.encode(tokenizer, texts, labels=["No", "yes", None], classes=["yes", "no"])
    assert named.labels.tolist() == [1, 0, -1]


def test_a_words_label_goes_to_its_first_piece_and_no_word_vanishes():
    words = [["cats", "\u200b", "sat"], ["dog"]]
    encoded = sy.text.encode(tiny.tokenizer(), words, labels=[["B", "O", "I"], ["O"]])
    assert encoded.tokens(1) == [["[CLS]", "cat", "##s", "[UNK]", "sat", "[SEP]"]]
    assert encoded.word_ids.tolist() == [[-1, 0, 0, 1, 2, -1], [-1, 0, -1, -1, -1, -1]]
    assert encoded.classes == ("B", "I", "O")
    assert encoded.labels.tolist() == [[-1, 0, -1, 2, 1, -1], [-1, 2, -1, -1, -1, -1]]
    assert words[0][1] == "\u200b"


def test_what_is_no_tokenizer_is_refused():
    with pytest.raises(sy.InputError, match="AutoTokenizer"):
        sy.text.encode(["a cat"], tiny.tokenizer())


def test_byte_level_words_are_encoded_as_they_are_in_running_text():
    tokenizer = tiny.tokenizer("roberta")
    encoded = sy.text.encode(tokenizer, [["the", "cat", "sat"]])
    assert encoded.input_ids[0].tolist() == tokenizer(" the cat sat")["input_ids"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["a cat"], {}, "not one text"),
        ([[]], {}, "no texts"),
        ([["a", None]], {}, "example 1 is None"),
        ([["a", ["b"]]], {}, r"example 1 is \['b'\]"),
        ([[["a"], ["b", 3]]], {}, "example 1 .* not a list of words"),
        ([["a", "\ud800"]], {}, "example 1 holds half"),
        ([["a"], ["b", "c"]], {}, "1 texts but 2 second"),
        ([["a"]], {"labels": [1, 2]}, "1 texts but 2 labels"),
        ([[["a", "b"]]], {"labels": [[1]]}, "one label for each word"),
        ([["a"]], {"labels": ["x"], "classes": ["y"]}, "'x' is not one of the classes"),
        ([["a"], ["b"]], {"max_length": 3}, "no room"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(sy.InputError, match=message):
        sy.text.encode(tiny.tokenizer(), *arguments, **options)
