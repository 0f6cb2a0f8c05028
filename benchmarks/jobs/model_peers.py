"""The peers in `models.py`, each a program as its users write it: `model_peers.py NAME MODEL DATA`.

Each prints the seconds from its first batch to its last, and its score, as JSON.
"""

import csv
import json
import math
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers as tf


def sst2(path):
    rows = [line.split("\t") for line in Path(path).read_text().splitlines()[1:]]
    return [text for text, _ in rows], [int(label) for _, label in rows]


def timed_trainer(model, dataset, collator, compute_metrics):
    with tempfile.TemporaryDirectory() as folder:
        arguments = tf.TrainingArguments(folder, report_to=[])
        trainer = tf.Trainer(model, arguments, collator, eval_dataset=dataset, compute_metrics=compute_metrics)
        start = time.perf_counter()
        score = trainer.evaluate()["eval_score"]
        return time.perf_counter() - start, score


def trainer(name, path):
    tokenizer, (texts, labels) = tf.AutoTokenizer.from_pretrained(name), sst2(path)
    dataset = [{**tokenizer(text, truncation=True), "label": label} for text, label in zip(texts, labels, strict=True)]
    return timed_trainer(
        tf.AutoModelForSequenceClassification.from_pretrained(name),
        dataset,
        tf.DataCollatorWithPadding(tokenizer),
        lambda found: {"score": (found.predictions.argmax(-1) == found.label_ids).mean()},
    )


def pipeline(name, path):
    classify, (texts, labels) = tf.pipeline("text-classification", name), sst2(path)
    start = time.perf_counter()
    answers = classify(texts)
    seconds = time.perf_counter() - start
    right = [classify.model.config.label2id[a["label"]] == label for a, label in zip(answers, labels, strict=True)]
    return seconds, sum(right) / len(right)


def image_pipeline(name, path):
    classify, rows = (
        tf.pipeline("image-classification", name),
        list(csv.DictReader(Path(path).read_text().splitlines())),
    )
    start = time.perf_counter()
    answers = classify([row["file"] for row in rows])
    seconds, names = time.perf_counter() - start, classify.model.config.id2label
    right = [names[int(row["label"])] == best["label"] for (best, *_), row in zip(answers, rows, strict=True)]
    return seconds, sum(right) / len(right)


def ner_trainer(name, path):
    """It is not asked for spans, so it has less to do than we have."""
    tokenizer = tf.AutoTokenizer.from_pretrained(name)
    sentences = [[line.split("\t")[0] for line in block.splitlines()] for block in Path(path).read_text().split("\n\n")]
    encoded = [tokenizer(words, is_split_into_words=True, truncation=True) for words in sentences if words]
    return timed_trainer(
        tf.AutoModelForTokenClassification.from_pretrained(name),
        [{**each, "labels": [0] * len(each["input_ids"])} for each in encoded],
        tf.DataCollatorForTokenClassification(tokenizer),
        lambda found: {"score": math.nan},
    )


def sliding_window(name, path, length=1024, stride=512):
    model = tf.AutoModelForCausalLM.from_pretrained(name)
    ids = tf.AutoTokenizer.from_pretrained(name)(Path(path).read_text(), return_tensors="pt").input_ids
    start, total, done = time.perf_counter(), 0.0, 1
    for begin in range(0, ids.shape[1], stride):
        window = ids[:, begin : begin + length]
        labels = window.clone()
        labels[:, : done - begin] = -100
        with torch.no_grad():
            total += model(window, labels=labels).loss.item() * (begin + window.shape[1] - done)
        done = begin + window.shape[1]
        if done == ids.shape[1]:
            break
    return time.perf_counter() - start, math.exp(total / (done - 1))


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
