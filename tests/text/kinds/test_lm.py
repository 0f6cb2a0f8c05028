import math
import tracemalloc

import pytest

import steelyard as sy
from steelyard.text.plan import make_plan, read_sets
from steelyard.text.runner import open_model
from steelyard.text.settings import Settings
from tests.text import tiny

TEXT = "\n".join(tiny.sentences(30)) + " é\n"


def run(data, **options):
    return sy.text.evaluate(tiny.saved("gpt2", "CausalLM"), data, task="lm", workers=1, **options)


def losses(text, length, stride, start=()):
    ids = [*start, *tiny.tokenizer("gpt2")(text)["input_ids"]]
    return tiny.plain_losses(tiny.module("gpt2", "CausalLM"), ids, length, stride)


@pytest.mark.parametrize(
    ("length", "stride", "start"), [(16, 8, []), (16, 15, []), (9, 1, []), (64, 20, [0]), (None, None, [])]
)
def test_a_text_file_equals_the_plain_sliding_window(length, stride, start, tmp_path):
    (tmp_path / "book.txt").write_text(TEXT)
    result = run(tmp_path / "book.txt", max_length=length, stride=stride, start_token=bool(start))
    expected, report = losses(TEXT, length or 64, stride or 32, start), result.sets["book"]
    assert (report.examples, result.details["book"]["tokens"]) == (1, len(expected))
    assert report["perplexity"] == pytest.approx(math.exp(sum(expected) / len(expected)), rel=1e-5)
    assert report["bits_per_byte"] == pytest.approx(sum(expected) / math.log(2) / len(TEXT.encode()), rel=1e-5)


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


def test_the_plan_holds_no_tokens(tmp_path):
    settings = Settings(task="lm", max_length=64, stride=63)
    model, held = open_model(tiny.saved("gpt2", "CausalLM"), settings), []
    for copies in (20, 400):
        (tmp_path / "book.txt").write_text(TEXT * copies)
        sets = read_sets(tmp_path / "book.txt", settings)
        tracemalloc.start()
        plan = make_plan(sets, model, settings)
        held.append((plan.sheets["book"].details["tokens"], tracemalloc.get_traced_memory()[0]))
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
