"""Whole runs of the task `generate`: the command, workers, shards, resuming, `verify`, and a real model."""

import json

import pytest
import torch

import steelyard as sy
from tests.text import tiny, writers
from tests.text.commands import call, json_of

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore::steelyard.errors.SteelyardWarning")]
TEXTS = tiny.sentences(12)
ROWS = [{"question": text, "answer": text[::-1], "topic": "ab"[row % 2]} for row, text in enumerate(TEXTS)]
SAMPLING = {"task": "generate", "temperature": 1.0, "max_new_tokens": 4, "batch_tokens": 40}


def test_shards_of_a_sampled_run_merge_to_the_whole_with_its_slices_intervals_and_page(tmp_path):
    (data := tmp_path / "dev.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    options = ["--temperature", 1, "--max-new-tokens", 4, "--batch-tokens", 40, "--stop", " cat, ", "--stop", r"\n"]
    job = ["eval", writers.saved(), data, "--task", "generate", "--by", "topic", "--workers", 1, "--json", *options]
    whole = json_of(call(*job, "--out", tmp_path / "whole"))
    assert whole["signature"]["plan"]["stop"] == [" cat, ", "\n"]
    assert whole["sets"]["dev"]["metrics"]["chrf"]["interval"] and "topic" in whole["sets"]["dev"]["slices"]
    assert "hit the limit" in (tmp_path / "whole" / "report.html").read_text()
    for shard in (1, 2):
        json_of(call(*job, "--shard", f"{shard}/2", "--out", tmp_path / str(shard)))
    merged = json_of(call("merge", tmp_path / "1", tmp_path / "2", "--out", tmp_path / "merged", "--json"))
    assert (merged["sets"], merged["warnings"]) == (whole["sets"], whole["warnings"])


def test_a_run_that_broke_off_resumes_to_the_same_texts(tmp_path):
    def interrupt(done, _):
        if done == 2:
            raise KeyboardInterrupt

    job, options = (writers.saved("t5"), {"dev": ROWS}), {**SAMPLING, "workers": 1}
    with pytest.raises(KeyboardInterrupt):
        sy.text.evaluate(*job, **options, out=tmp_path, progress=interrupt)
    resumed = sy.text.evaluate(*job, **options, out=tmp_path)
    assert resumed.timing["batches_resumed"] == 2
    assert resumed.predictions == sy.text.evaluate(*job, **options).predictions


def test_samples_are_the_same_on_two_workers():
    one, two = (sy.text.evaluate(writers.saved(), {"dev": ROWS}, **SAMPLING, workers=count) for count in (1, 2))
    assert two.timing["workers"] == 2
    assert (one.predictions, one.sets["dev"].digest) == (two.predictions, two.sets["dev"].digest)


def plain_kl(family, other):
    """The KL divergence at each token of the baseline's greedy texts."""
    models, values = (writers.module(family), other), []
    for ids in writers.tokenizer(family)(TEXTS)["input_ids"]:
        tokens = writers.plain_greedy(models[0], ids, 4)
        inputs = {"input_ids": [ids], "decoder_input_ids": [[1, *tokens]]}
        inputs = inputs if family in writers.SEQ2SEQ else {"input_ids": [ids + tokens]}
        with torch.no_grad():
            outputs = (model(**{name: torch.tensor(each) for name, each in inputs.items()}) for model in models)
            p, q = (each.logits[0, -len(tokens) - 1 : -1].double().log_softmax(-1) for each in outputs)
        values += (p.exp() * (p - q)).sum(-1).tolist()
    return values


@pytest.mark.parametrize(
    ("family", "options"), [("llama", {}), ("llama", {"target": "none", "one_at_a_time": True}), ("bart", {})]
)
def test_verify_measures_kl_along_the_baselines_text_with_or_without_references(family, options, tmp_path):
    other = writers.module(family)
    with torch.no_grad():
        other.get_input_embeddings().weight.mul_(3)
    other.save_pretrained(tmp_path)
    writers.tokenizer(family).save_pretrained(tmp_path)
    options = {"task": "generate", "max_new_tokens": 4, "workers": 1, "margin": "rounding", **options}
    found = sy.text.verify(writers.saved(family), {"dev": ROWS}, candidate=tmp_path, **options).to_json()
    result, expected = found["sets"]["dev"], plain_kl(family, other)
    assert result["positions"] == len(expected)
    assert result["kl_divergence"] == pytest.approx(sum(expected) / len(expected), rel=1e-4)
    assert (found["verdict"], found["decoding"]["verdict"]) == ("fail", "pass")
    assert result["flips_of"] == "prediction"
    assert result["flips"] > 0 and ("chrf" in result["metrics"]) == ("target" not in options)


def test_t5_small_gives_the_scores_of_a_plain_loop_on_wmt21(shared_data):
    files = (shared_data / f"wmt21/newstest2021.en-de.{end}" for end in ("src.en", "ref.A.de"))
    rows = [
        {"en": en, "de": de} for en, de in zip(*(file.read_text().splitlines()[:64] for file in files), strict=True)
    ]
    options = {"prompt": "translate English to German: {en}", "target": "de", "max_new_tokens": 128, "workers": 1}
    report = sy.text.evaluate("google-t5/t5-small", {"dev": rows}, task="generate", **options).sets["dev"]
    assert (report["bleu"], report["chrf"]) == pytest.approx((18.2326, 45.5626), abs=5e-5)
