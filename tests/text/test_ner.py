import json

import pytest
import seqeval.metrics
import torch

import steelyard as sy
from tests.text import tiny

MODEL = ("bert", "TokenClassification", tiny.TAGS)


def run(data, model=None, **options):
    return sy.text.evaluate(model or tiny.saved(*MODEL), data, task="ner", workers=1, interval=None, **options)


def plain_tags(model, sentences):
    tokenizer, tags = tiny.tokenizer(), []
    for words in sentences:
        encoded = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        best = model(**encoded).logits[0].argmax(-1)
        tags.append([tiny.TAGS[best[encoded.word_ids().index(word)]] for word in range(len(words))])
    return tags


def test_conll_columns_equal_a_plain_loop_and_seqeval(tmp_path):
    path, words, tags = tiny.tagged(tmp_path / "dev.txt", 40)
    result, expected = run(path), plain_tags(tiny.module(*MODEL), words)
    assert result.predictions["dev"]["prediction"].to_pylist() == expected
    report = result.sets["dev"]
    assert report.examples == 40
    assert report["span_f1"] == pytest.approx(seqeval.metrics.f1_score(tags, expected), rel=1e-12)
    by_type = seqeval.metrics.classification_report(tags, expected, output_dict=True, zero_division=0)
    assert report["span_f1_per_class"] == pytest.approx({kind: by_type[kind]["f1-score"] for kind in ("LOC", "PER")})


def test_json_lines_with_names_or_ids_equal_conll(tmp_path):
    path, words, tags = tiny.tagged(tmp_path / "dev.conll")
    for name, spell in (("names", str), ("ids", tiny.TAGS.index)):
        rows = [{"tokens": w, "ner_tags": list(map(spell, t))} for w, t in zip(words, tags, strict=True)]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sets = run([path, tmp_path / "names.jsonl", tmp_path / "ids.jsonl"]).sets
    assert sets["dev"].digest == sets["names"].digest == sets["ids"].digest


def test_iob1_iob2_and_iobes_name_the_same_spans(tmp_path):
    words = ["anna", "anna", "sat", "on", "paris", "paris", ".", "anna"]
    schemes = {
        "iob1": "I-PER I-PER O O I-LOC B-LOC O I-PER",
        "iob2": "B-PER I-PER O O B-LOC B-LOC O B-PER",
        "iobes": "B-PER E-PER O O S-LOC S-LOC O S-PER",
    }

    class Oracle(torch.nn.Module):
        def forward(self, input_ids):
            ids = [0, *map(tiny.TAGS.index, schemes["iob2"].split()), 0]
            return torch.eye(5)[ids][None, : input_ids.shape[1]]

    for name, tags in schemes.items():
        (tmp_path / name).write_text("".join(f"{w}\t{t}\n" for w, t in zip(words, tags.split(), strict=True)))
    label_map = {f"LABEL_{index}": tag for index, tag in enumerate(tiny.TAGS)}
    result = run([tmp_path / name for name in schemes], Oracle(), tokenizer=tiny.tokenizer(), label_map=label_map)
    assert [report["span_f1"] for report in result.sets.values()] == [1, 1, 1, 1]


@pytest.mark.parametrize(("limit", "stride"), [(3, None), (8, None), (9, 7), (9, 100), (None, 5)])
def test_windows_leave_no_word_unscored(limit, stride, tmp_path):
    model = tiny.module(*MODEL)
    model.bert.encoder.layer = torch.nn.ModuleList()  # a tag now depends on the token alone, so windows cannot move it
    model.bert.embeddings.position_embeddings.weight.data.zero_()
    path, words, _ = tiny.tagged(tmp_path / "dev.txt", 6, longest=150)
    result = run(path, model, tokenizer=tiny.tokenizer(), max_length=limit, stride=stride)
    alone = {word: plain_tags(model, [[word]])[0][0] for word in {word for sentence in words for word in sentence}}
    assert result.predictions["dev"]["prediction"].to_pylist() == [[alone[word] for word in each] for each in words]
    assert result.details["dev"]["windowed"] > 0


def test_words_without_tags_are_only_predicted(tmp_path):
    (tmp_path / "test.txt").write_text("anna\nsat\n\nparis\n")
    result = run(tmp_path / "test.txt", out=tmp_path / "out")
    assert result.predictions["test"]["prediction"].to_pylist() == plain_tags(
        tiny.module(*MODEL), [["anna", "sat"], ["paris"]]
    )


def test_a_row_with_too_few_tags_is_named(tmp_path):
    (tmp_path / "dev.jsonl").write_text('{"tokens": ["a"], "tags": ["O"]}\n{"tokens": ["a", "b"], "tags": ["O"]}\n')
    with pytest.raises(sy.InputError, match=r"line 2.*has 1 tags for 2 words"):
        run(tmp_path / "dev.jsonl")
