"""GLUE, classification and regression, against a plain transformers loop and scikit-learn."""

import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.special
import scipy.stats
from sklearn import metrics

import steelyard as sy
from tests.text import tiny

ENTAILMENT = ("entailment", "not_entailment")
PAIR, QUESTIONS = ("sentence1", "sentence2"), ("question1", "question2")
# The file, the places of its texts and its label, the hub's columns and its labels, and the official metrics.
GLUE = {
    "cola": ("CoLA/dev.tsv", [3], 1, ["sentence"], ("unacceptable", "acceptable"), ["mcc"]),
    "sst2": ("SST-2/dev.tsv", [0], 1, ["sentence"], ("negative", "positive"), ["accuracy"]),
    "mrpc": ("MRPC/dev.tsv", [3, 4], 0, PAIR, ("not_equivalent", "equivalent"), ["f1", "accuracy"]),
    "qqp": ("QQP/dev.head.tsv", [3, 4], 5, QUESTIONS, ("not_duplicate", "duplicate"), ["f1", "accuracy"]),
    "stsb": ("STS-B/dev.tsv", [7, 8], 9, PAIR, (), ["pearson", "spearman"]),
    "mnli": ("MNLI/dev_matched.head.tsv", [8, 9], 15, ["premise", "hypothesis"], tiny.NLI[::-1], ["accuracy"]),
    "qnli": ("QNLI/dev.tsv", [1, 2], 3, ["question", "sentence"], ENTAILMENT, ["accuracy"]),
    "rte": ("RTE/dev.tsv", [1, 2], 3, PAIR, ENTAILMENT, ["accuracy"]),
    "wnli": ("WNLI/dev.tsv", [1, 2], 3, PAIR, ENTAILMENT[::-1], ["accuracy"]),
}


def run(model, data, **options):
    return sy.text.evaluate(model, data, **{"workers": 1, "interval": None, **options})


def oracle(logits, target):
    if logits.shape[1] == 1:
        return {
            "pearson": scipy.stats.pearsonr(logits[:, 0], target)[0],
            "spearman": scipy.stats.spearmanr(logits[:, 0], target)[0],
            "mse": metrics.mean_squared_error(target, logits[:, 0]),
        }
    preds = logits.argmax(axis=1)
    return {
        "accuracy": metrics.accuracy_score(target, preds),
        "cross_entropy": -scipy.special.log_softmax(logits, axis=1)[np.arange(len(target)), target].mean(),
        **({"f1": metrics.f1_score(target, preds)} if logits.shape[1] == 2 else {}),
        **({"mcc": metrics.matthews_corrcoef(target, preds)} if len({*preds}) > 1 < len({*target}) else {}),
    }


@pytest.mark.parametrize("task", GLUE)
def test_glue_in_both_layouts_equals_a_plain_loop(task, shared_data, tmp_path):
    file, text_places, label_place, hub_columns, names, official = GLUE[task]
    path = shared_data / "glue" / file
    rows = [line.split("\t") for line in path.read_text().splitlines()][task != "cola" :][:30]
    texts = [[row[place] for row in rows] for place in text_places]
    cells = [row[label_place] for row in rows]
    target = [names.index(cell) if cell in names else int(cell) if names else float(cell) for cell in cells]
    labels = names[::-1] or 1  # the model has them in the other order
    logits = tiny.plain_logits(tiny.module(labels=labels), tiny.tokenizer(), *texts, truncation=True, max_length=64)
    expected = oracle(logits[:, ::-1].astype(float), target)

    result = run(tiny.saved(labels=labels), path, task=task, limit=30)
    report = result.sets[path.stem]
    if not names:
        # In the tiny vocabulary some rows are equal. Alone they tie, and in batches their last bits may rank them.
        values = result.predictions[path.stem]["prediction"].to_numpy()
        assert values == pytest.approx(logits[:, 0], abs=1e-4)
        expected["spearman"] = scipy.stats.spearmanr(values, target)[0]
    assert list(report)[: len(official)] == official
    assert ("cross_entropy" if names else "mse") in report
    for name in report.keys() & expected.keys():
        assert report[name] == pytest.approx(expected[name], rel=1e-4), name

    hub = pa.table({**dict(zip(hub_columns, texts, strict=True)), "label": target, "idx": range(len(rows))})
    pq.write_table(hub, tmp_path / "validation-00000-of-00001.parquet")
    assert run(tiny.saved(labels=labels), tmp_path, task=task).sets["validation"].digest == report.digest


def test_several_sets_are_reported_apart_and_pooled(tmp_path):
    generator, files, targets = random.Random(0), {}, {}
    for seed, name in enumerate(["matched", "mismatched"]):
        targets[name] = generator.choices(range(3), k=20 + seed)
        texts = {"premise": tiny.sentences(20 + seed, seed), "hypothesis": tiny.sentences(20 + seed, 9)}
        files[name] = tiny.write_table(tmp_path / f"{name}.tsv", **texts, label=targets[name])
    model = tiny.saved(labels=tiny.NLI)
    both = run(model, [f"{name}={path}" for name, path in files.items()], task="mnli", out=tmp_path / "out")
    assert list(both.sets) == ["matched", "mismatched", "pooled"]
    right = 0
    for name, path in files.items():
        assert both.sets[name].digest == run(model, path, task="mnli").sets[name].digest
        labels, preds = (tmp_path / "out" / f"mnli_{name.upper()}.txt").read_text().splitlines()
        assert labels == "labels\t" + " ".join(map(str, targets[name]))
        assert preds.startswith("preds\t")
        right += sum(a == b for a, b in zip(labels.split()[1:], preds.split()[1:], strict=True))
    assert (both.sets["pooled"].examples, both.sets["pooled"]["accuracy"]) == (41, right / 41)
    assert both.details["matched"]["labels"]["entailment"] == "entailment (2)"


@pytest.mark.parametrize(
    ("task", "labels", "name", "file"),
    [
        ("mnli", tiny.NLI, "test_mismatched", "MNLI-mm.tsv"),
        ("mrpc", 2, "test", "MRPC.tsv"),
        ("stsb", 1, "test", "STS-B.tsv"),
    ],
)
@pytest.mark.parametrize("withheld", [{}, {"label": [-1] * 12}])
def test_an_unlabelled_set_gives_a_submission(task, labels, name, file, withheld, tmp_path):
    texts = {"sentence1": tiny.sentences(12), "sentence2": tiny.sentences(12, 1)}
    path = tiny.write_table(tmp_path / f"{name}.tsv", index=range(12), **texts, **withheld)
    assert len(run(tiny.saved(labels=labels), path, task=task).predictions[name]) == 12
    report = run(tiny.saved(labels=labels), path, task=task, out=tmp_path / "out").sets[name]
    assert (report.examples, dict(report)) == (12, {})
    header, *rows = [line.split("\t") for line in (tmp_path / "out" / file).read_text().splitlines()]
    assert (header, [row[0] for row in rows]) == (["index", "prediction"], list(map(str, range(12))))
    logits = tiny.plain_logits(tiny.module(labels=labels), tiny.tokenizer(), *texts.values())
    if task == "stsb":
        assert [float(row[1]) for row in rows] == pytest.approx(logits[:, 0].clip(0, 5), abs=6e-4)
    else:
        assert [row[1] for row in rows] == [tiny.NLI[i] if task == "mnli" else str(i) for i in logits.argmax(axis=1)]


def test_examples_whose_label_is_withheld_are_predicted_but_not_scored(tmp_path):
    texts = {"premise": tiny.sentences(3), "hypothesis": tiny.sentences(3, 1)}
    path = tiny.write_table(tmp_path / "dev.tsv", **texts, gold_label=["neutral", "-", "entailment"])
    result = run(tiny.saved(labels=tiny.NLI), path, task="mnli", out=tmp_path / "out")
    assert result.sets["dev"].record.table["id"].to_pylist() == [0, 2]
    assert result.predictions["dev"]["target"].to_pylist() == ["neutral", None, "entailment"]
    assert any("1 examples have the label -" in warning for warning in result.warnings)


def test_merged_outputs_add_their_probabilities():
    rows = [{"sentence1": text, "sentence2": "a cat", "label": at % 2} for at, text in enumerate(tiny.sentences(9))]
    label_map = {"neutral": "not_entailment", "contradiction": "not_entailment"}
    report = run(tiny.saved(labels=tiny.NLI), rows, task="rte", label_map=label_map).sets["data"]
    logits = tiny.plain_logits(tiny.module(labels=tiny.NLI), tiny.tokenizer(), tiny.sentences(9), ["a cat"] * 9)
    entails = scipy.special.softmax(logits.astype(float), axis=1)[:, 2]
    expected = metrics.log_loss([row["label"] for row in rows], 1 - entails)
    assert report["cross_entropy"] == pytest.approx(expected, rel=1e-4)


def test_own_columns_slices_metrics_and_truncation(tmp_path):
    texts = [*tiny.sentences(19), "cat " * 100]
    rows = [{"body": text, "mood": ["Sad", "glad"][at % 2], "lang": "xy"[at < 5]} for at, text in enumerate(texts)]
    Path(tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"text": "body", "target": 2, "by": "lang", "metrics": "accuracy,mcc"}
    result = run(tiny.saved(labels=("GLAD", "SAD")), tmp_path / "own.jsonl", **options)
    logits = tiny.plain_logits(tiny.module(), tiny.tokenizer(), texts, truncation=True, max_length=64)
    right = logits.argmax(axis=1) != np.arange(20) % 2
    report = result.sets["own"]
    assert list(report) == ["accuracy", "mcc"]
    assert (report["accuracy"], report.slices["lang"]["y"]["accuracy"]) == (right.mean(), right[:5].mean())
    assert (result.details["own"]["truncated"], result.details["own"]["lengths"]["max"]) == (1, 102)
    assert sum("truncated" in warning for warning in result.warnings) == 1
    assert result.predictions["own"]["text"].to_pylist() == texts
    assert "input_hash" in report.record.table.column_names
    assert sy.score(report.record, ["auroc"])["auroc"] == pytest.approx(
        metrics.roc_auc_score(1 - np.arange(20) % 2, logits[:, 1] - logits[:, 0])
    )


def test_empty_texts_are_scored_with_a_warning():
    result = run(tiny.saved(), [{"text": text, "label": 1} for text in ("a", " ", "")])
    assert result.sets["data"].examples == 3
    assert any("'text' is empty in 2 of 3 examples" in warning for warning in result.warnings)


def test_one_output_is_a_binary_logit_only_when_named():
    rows = [{"text": text, "label": ["no", "yes"][at % 2]} for at, text in enumerate(tiny.sentences(10))]
    with pytest.raises(sy.InputError, match="has one output"):
        run(tiny.saved(labels=1), rows)
    logits = tiny.plain_logits(tiny.module(labels=1), tiny.tokenizer(), tiny.sentences(10))[:, 0]
    report = run(tiny.saved(labels=1), rows, label_map="yes=1,no=0").sets["data"]
    assert report["cross_entropy"] == pytest.approx(metrics.log_loss([0, 1] * 5, scipy.special.expit(logits)), rel=1e-4)
