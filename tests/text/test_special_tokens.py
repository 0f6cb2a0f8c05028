"""Start and end tokens, and the bytes that a language model's bits are divided by."""

import math

import pytest
import tokenizers
import torch
import transformers

import steelyard as sy
from tests.text import tiny

MODEL = tiny.module("llama", "CausalLM")
TEXT = "the cat sat on the mat"


def run(text, tokenizer, model=MODEL, **options):
    return sy.text.evaluate(model, [{"text": text}], tokenizer=tokenizer, task="lm", **options)


@pytest.mark.parametrize("template", ["$A", "<s> $A", "<s> $A </s>", "$A </s>"])
def test_one_short_text_gives_the_models_own_loss(template):
    tokenizer = tiny.framing_tokenizer(template)
    ids = tokenizer(TEXT, return_tensors="pt")["input_ids"]
    assert run(TEXT, tokenizer).sets["data"]["cross_entropy"] == pytest.approx(MODEL(ids, labels=ids).loss.item())


@pytest.mark.parametrize(("template", "stride"), [("<s> $A", 4), ("<s> $A </s>", 8), ("</s> <s> $A", 7)])
def test_every_window_opens_with_the_start_tokens_and_only_the_last_has_the_end_token(template, stride):
    tokenizer, text = tiny.framing_tokenizer(template), " ".join(tiny.sentences(5))
    ids, opening = tokenizer(text)["input_ids"], template.split().index("$A")
    expected = tiny.plain_losses(MODEL, ids[opening:], 9, stride, ids[:opening])
    result = run(text, tokenizer, max_length=9, stride=stride)
    assert result.details["data"]["tokens"] == len(expected)
    assert result.sets["data"]["bits_per_byte"] == pytest.approx(sum(expected) / math.log(2) / len(text), rel=1e-5)


@pytest.mark.parametrize(
    ("template", "written", "start_token"),
    [("<s> $A", "<s>{}", False), ("<s> $A", "<s>{}", True), ("<s> $A", "{}", True), ("$A", "<s>{}", True)],
)
def test_there_is_never_a_second_start_token(template, written, start_token):
    found = run(written.format(TEXT), tiny.framing_tokenizer(template), start_token=start_token, max_length=4)
    assert dict(found.sets["data"]) == dict(run(TEXT, tiny.framing_tokenizer("<s> $A"), max_length=4).sets["data"])


def test_nor_a_second_end_token():
    tokenizer = tiny.framing_tokenizer("<s> $A </s>")
    assert run(f"{TEXT}</s>", tokenizer).sets["data"]["perplexity"] == run(TEXT, tokenizer).sets["data"]["perplexity"]


def words():
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: at for at, w in enumerate("abcdefghijk?")}, "?"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner)


def pieces():
    vocabulary = ["<unk>", "<s>", "</s>", "▁", "a", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    return transformers.LlamaTokenizer({piece: at for at, piece in enumerate(vocabulary)}, [("▁", "a")])


@pytest.mark.parametrize(
    ("tokenizer", "text", "tokens", "size"),
    [
        (words, "a b", 1, 2),
        (words, "  ünknown b", 1, 2),
        (lambda: tiny.tokenizer("gpt2"), "€ the", 3, 6),  # the first token is one of the sign's three bytes
        (lambda: tiny.tokenizer("gpt2"), " cat sat", 1, 4),
        (pieces, "a a", 1, 2),
        (pieces, "€", 3, 3),  # the first token is the space that this tokenizer puts before a text
    ],
)
def test_bits_and_bytes_cover_the_same_text(tokenizer, text, tokens, size):
    tokenizer = tokenizer()
    uniform = tiny.module("llama", "CausalLM", vocab_size=len(tokenizer))
    torch.nn.init.zeros_(uniform.lm_head.weight)
    expected = tokens * math.log2(len(tokenizer)) / size
    assert run(text, tokenizer, uniform).sets["data"]["bits_per_byte"] == pytest.approx(expected)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("limit", [0, 4])
def test_nor_does_a_classifiers_text_get_a_second_start_token(side, limit):
    tokenizer = tiny.framing_tokenizer("<s> $A")
    tokenizer.truncation_side = side
    expected = tokenizer(TEXT, truncation=bool(limit), max_length=limit or None)["input_ids"]
    assert sy.text.encode(tokenizer, [TEXT, f"<s>{TEXT}"], max_length=limit).input_ids.tolist() == [expected] * 2
