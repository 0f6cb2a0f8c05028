import math
import tracemalloc

import pytest
import torch
import transformers

import steelyard as sy
from steelyard.runner.plan import make_plan
from steelyard.runner.running import open_model
from steelyard.runner.sets import read_sets
from steelyard.runner.settings import Settings
from tests.text import tiny

TEXT = "\n".join(tiny.sentences(30)) + " é\n"


def run(data, **options):
    return sy.text.evaluate(tiny.saved("gpt2", "CausalLM"), data, task="lm", workers=1, **options)


def losses(text, length, stride, start=()):
    ids = tiny.tokenizer("gpt2")(text)["input_ids"]
    return tiny.plain_losses(tiny.module("gpt2", "CausalLM"), ids, length, stride, start)


@pytest.mark.parametrize(
    ("length", "stride", "start"), [(16, 8, []), (16, 15, []), (9, 1, []), (64, 20, [0]), (None, None, [])]
)
def test_a_text_file_equals_the_plain_sliding_window(length, stride, start, tmp_path):
    (tmp_path / "book.txt").write_text(TEXT)
    result = run(tmp_path / "book.txt", max_length=length, stride=stride, start_token=bool(start))
    expected, report = losses(TEXT, length or 64, stride or 32, start), result.sets["book"]
    assert (report.examples, result.details["book"]["tokens"]) == (1, len(expected))
    assert report["perplexity"] == pytest.approx(math.exp(sum(expected) / len(expected)), rel=1e-5)
    covered = TEXT if start else tiny.tokenizer("gpt2").decode(tiny.tokenizer("gpt2")(TEXT)["input_ids"][1:])
    assert report["bits_per_byte"] == pytest.approx(sum(expected) / math.log(2) / len(covered.encode()), rel=1e-5)


def test_a_table_has_one_document_a_row_even_where_there_is_nothing_to_score():
    texts = [*tiny.sentences(12, longest=30), "", "a"]
    result = run([{"text": text} for text in texts], max_length=16, stride=8)
    each = [losses(text, 16, 8) for text in texts]
    assert result.predictions["data"]["loss_sum"].to_pylist() == pytest.approx(list(map(sum, each)), rel=1e-5)
    assert result.sets["data"]["cross_entropy"] == pytest.approx(sum(map(sum, each)) / sum(map(len, each)), rel=1e-5)
    assert result.sets["data"].examples == 14


@pytest.mark.parametrize("name", ["perplexity", "bits_per_byte"])
def test_one_metric_alone_has_the_same_value(name):
    rows = [{"text": text} for text in tiny.sentences(4)]
    assert dict(run(rows, metrics=name).sets["data"]) == {name: run(rows).sets["data"][name]}


def test_line_ends_and_a_byte_order_mark_change_nothing(tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)
    (tmp_path / "b.txt").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    sets = run([tmp_path / "a.txt", tmp_path / "b.txt"]).sets
    assert sets["a"].digest == sets["b"].digest


def test_a_text_file_and_a_table_are_pooled(tmp_path):
    (tmp_path / "book.txt").write_text(TEXT)
    result = run({"book": tmp_path / "book.txt", "rows": [{"text": "the cat sat"}]})
    every = losses(TEXT, 64, 32) + losses("the cat sat", 64, 32)
    assert result.sets["pooled"]["cross_entropy"] == pytest.approx(sum(every) / len(every), rel=1e-5)


def gemma(**options):
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "head_dim": 8,
        "initializer_range": 1.0,
    }
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": len(tiny.tokenizer("gpt2"))}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("gemma2", **sizes, **heads, **options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def rule_out_the_last_tokens(head, given, logits):
    logits[..., -3:] = -math.inf  # in place, and more than a block


@pytest.mark.parametrize("kind", ["plain", "capped", "edited"])
def test_logits_are_made_in_blocks_unless_the_model_changes_them_after_its_head(kind, monkeypatch):
    monkeypatch.setattr("steelyard.text.losses._LOGITS_AT_ONCE", 30)
    model = gemma(final_logit_softcapping=2.0 if kind == "capped" else None)
    if kind == "edited":
        model.lm_head.register_forward_hook(rule_out_the_last_tokens)
    tokenizer, texts = tiny.tokenizer("gpt2"), ["the cat sat on the mat", "the dog sat on a"]
    expected = [sum(tiny.plain_losses(model, tokenizer(text)["input_ids"], 64, 32)) for text in texts]
    made, linear = [], torch.nn.functional.linear
    monkeypatch.setattr(torch.nn.functional, "linear", lambda *given: made.append(len(given[1])) or linear(*given))
    result = sy.text.evaluate(model, [{"text": text} for text in texts], tokenizer=tokenizer, task="lm")
    assert result.predictions["data"]["loss_sum"].to_pylist() == pytest.approx(expected, rel=1e-5)
    assert (made[-1] < len(tokenizer)) == (kind == "plain")


def test_the_plan_holds_no_tokens(tmp_path):
    settings = Settings.of(task="lm", max_length=64, stride=63)
    model, held = open_model(tiny.saved("gpt2", "CausalLM"), settings.task, settings.model), []
    for copies in (20, 400):
        (tmp_path / "book.txt").write_text(TEXT * copies)
        sets = read_sets(tmp_path / "book.txt", settings)
        tracemalloc.start()
        plan = make_plan(settings.task, sets, model.info)
        held.append((plan.sets["book"].details["tokens"], tracemalloc.get_traced_memory()[0]))
        tracemalloc.stop()
    assert held[1][1] - held[0][1] < held[1][0] - held[0][0]  # under a byte a token, where an id takes four


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TEXT, {"max_length": 16, "stride": 16}, "must be less than"),
        (TEXT, {"max_length": 65}, "more than the model's 64 positions"),
        (TEXT, {"target": "label"}, "no meaning"),
        ("a", {}, "nothing to predict"),
    ],
)
def test_bad_windows_are_refused(text, options, message, tmp_path):
    (tmp_path / "book.txt").write_text(text)
    with pytest.raises(sy.InputError, match=message):
        run(tmp_path / "book.txt", **options)
