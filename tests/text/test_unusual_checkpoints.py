"""Checkpoints that depart from transformers' usual forms: Qwen3.5's nested configuration, and Mistral's tokenizer."""

import shutil
from importlib import resources

import pytest
import torch
import transformers

import steelyard as sy
from tests.text import tiny

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore::steelyard.errors.SteelyardWarning")]
TEXTS = tiny.sentences(12, longest=4)
ROWS = [{"text": text, "label": at % 2} for at, text in enumerate(TEXTS)]
SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}


def evaluate(model, rows, **options):
    return sy.text.evaluate(model, {"dev": rows}, interval=None, workers=1, **options)


def assert_classifies_as_a_plain_loop(model, tokenizer):
    logits = torch.tensor(tiny.plain_logits(model, tokenizer, TEXTS))
    expected = torch.nn.functional.cross_entropy(logits, torch.arange(len(TEXTS)) % 2).item()
    run = evaluate(model, ROWS, tokenizer=tokenizer, metrics=["cross_entropy"])
    assert run.sets["dev"]["cross_entropy"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("outer", "inner"), [(None, None), (1, None), (None, 1)])
def test_a_qwen_classifier_needs_no_padding_id_in_either_configuration(outer, inner):
    tokenizer = tiny.tokenizer("gpt2")
    tokenizer.pad_token = "<pad>"
    linear = {f"linear_{side}_head_dim": 8 for side in ("key", "value")}
    text = {**SMALL, **linear, "vocab_size": len(tokenizer), "num_hidden_layers": 2, "initializer_range": 0.5}
    text |= {"layer_types": ["linear_attention", "full_attention"], "pad_token_id": inner}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16}
    config = transformers.Qwen3_5Config(text_config=text, vision_config=vision, pad_token_id=outer)
    torch.manual_seed(0)
    model = transformers.Qwen3_5ForSequenceClassification(config).eval()
    assert_classifies_as_a_plain_loop(model, tokenizer)
    assert model.config.text_config.pad_token_id == inner


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    """A folder with a tiny causal model and Mistral's own tokenizer, and both as transformers loads them."""
    folder = tmp_path_factory.mktemp("mistral")
    shutil.copy(resources.files("mistral_common") / "data" / "tekken_240911.json", folder / "tekken.json")
    config = transformers.MistralConfig(**SMALL, vocab_size=2**17, num_hidden_layers=1, initializer_range=0.5)
    torch.manual_seed(0)
    model = transformers.MistralForCausalLM(config).eval()
    model.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert type(tokenizer).__name__ == "MistralCommonBackend"
    return folder, model, tokenizer


def test_mistrals_tokenizer_serves_a_classifier(mistral):
    _, causal, tokenizer = mistral
    model = transformers.MistralForSequenceClassification(causal.config).eval()
    assert_classifies_as_a_plain_loop(model, tokenizer)
    with pytest.raises(sy.InputError, match="cannot encode pairs of texts"):
        evaluate(model, [{"sentence1": "a cat", "sentence2": "a dog", "label": 0}], tokenizer=tokenizer)


def test_mistrals_tokenizer_gives_a_language_models_own_loss(mistral, tmp_path):
    folder, model, tokenizer = mistral
    ids = tokenizer(" ".join(TEXTS), return_tensors="pt")["input_ids"]
    (tmp_path / "book.txt").write_text(" ".join(TEXTS))
    run = evaluate(str(folder), tmp_path / "book.txt", task="lm")
    assert run.sets["dev"]["cross_entropy"] == pytest.approx(model(ids, labels=ids).loss.item(), rel=1e-5)


@pytest.mark.parametrize("chat", [False, True])
def test_mistrals_tokenizer_serves_generation(mistral, chat):
    _, model, tokenizer = mistral
    if chat:
        inputs = tokenizer.apply_chat_template([{"role": "user", "content": "a cat"}], return_tensors="pt")
    else:
        inputs = tokenizer("a cat", return_tensors="pt")
    written = model.generate(**inputs, max_new_tokens=3, do_sample=False)[0, -3:]
    run = evaluate(model, [{"prompt": "a cat"}], tokenizer=tokenizer, task="generate", chat=chat, max_new_tokens=3)
    assert run.predictions["dev"]["prediction"].to_pylist() == [tokenizer.decode(written).strip()]


def test_mistrals_tokenizer_serves_multiple_choice(mistral):
    _, model, tokenizer = mistral
    batches = [tokenizer(f"the {choice}", return_tensors="pt")["input_ids"] for choice in ("cat", "dog")]
    answer = min(range(2), key=lambda at: model(batches[at], labels=batches[at]).loss)
    rows = [{"question": "the", "choices": ["cat", "dog"], "label": "AB"[answer]}]
    assert evaluate(model, rows, tokenizer=tokenizer, task="choice", prompt="{question}").sets["dev"]["accuracy"] == 1
