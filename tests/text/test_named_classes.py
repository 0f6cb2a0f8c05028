"""Class ids whose names are stored in the file, as `datasets` stores them."""

import json

import pyarrow as pa
import pytest

import steelyard as sy
from tests.text import tiny


def run(model, data, **options):
    return sy.text.evaluate(model, data, workers=1, interval=None, **options).sets["data"]


def with_features(columns, **features):
    return pa.table(columns).replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


def test_class_ids_stand_for_the_files_names_if_the_model_has_them():
    model, texts, ids = tiny.saved(labels=tiny.NLI), tiny.sentences(9), [0, 1, 2, 0, 0, 1, 0, 2, 0]

    def numbered(names):
        return run(model, with_features({"text": texts, "label": ids}, label={"names": names}))

    names = [*tiny.NLI[1:], tiny.NLI[0]]
    assert numbered(names).digest == run(model, pa.table({"text": texts, "label": [names[at] for at in ids]})).digest
    assert numbered(["x", "y", "z"]).digest == run(model, pa.table({"text": texts, "label": ids})).digest
    with pytest.raises(sy.InputError, match="which the file names 'other'"):
        numbered([*names[:2], "other"])


def test_tag_ids_stand_for_the_files_names(tmp_path):
    model, names = tiny.saved("bert", "TokenClassification", tiny.TAGS), tiny.TAGS[::-1]
    _, words, tags = tiny.tagged(tmp_path / "dev.conll")
    ids = [list(map(names.index, row)) for row in tags]
    numbered = with_features({"tokens": words, "ner_tags": ids}, ner_tags={"feature": {"names": names}})
    expected = run(model, pa.table({"tokens": words, "ner_tags": tags}), task="ner")
    assert run(model, numbered, task="ner").digest == expected.digest


def test_the_class_that_means_yes_is_the_positive_one_wherever_the_model_has_it():
    model, texts = tiny.saved(labels=("POSITIVE", "NEGATIVE")), tiny.sentences(6)
    data = pa.table({"text": texts, "label": ["positive"] * 4 + ["negative"] * 2})
    report = run(model, data, metrics=["recall", "recall_per_class"])
    assert report["recall"] == report["recall_per_class"]["POSITIVE"] != report["recall_per_class"]["NEGATIVE"]
