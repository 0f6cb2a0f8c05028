"""One long text gets its intervals from its windows."""

import math

import numpy as np
import pytest
from scipy import stats

import steelyard as sy
from tests.text import tiny

TEXT = "\n".join(tiny.sentences(80))


def evaluate(texts=(TEXT,), seed=0, **options):
    options = {"task": "lm", "workers": 1, "max_length": 32, **options}
    rows = [{"text": text} for text in texts]
    return sy.text.evaluate(tiny.saved("gpt2", "CausalLM", seed=seed), rows, **options).sets["data"]


def window_losses(seed):
    ids = tiny.tokenizer("gpt2")(TEXT)["input_ids"]
    losses = tiny.plain_losses(tiny.module("gpt2", "CausalLM", seed=seed), ids, 32, 16)
    return np.split(np.array(losses), range(31, len(losses), 16))


def half_width(windows):
    """That of Student's 95% interval of the mean, from the 13 stretches in which a text of 43 windows is drawn."""
    assert len(windows) == 43
    stretches = [np.concatenate([w for at, w in enumerate(windows) if at * 13 // 43 == k]) for k in range(13)]
    mean = np.concatenate(windows).mean()
    error = np.std([(each - mean).sum() for each in stretches], ddof=1) * math.sqrt(13) / sum(map(len, windows))
    return stats.t.ppf(0.975, 12) * error


@pytest.fixture(scope="module")
def report():
    return evaluate()


def test_one_text_has_the_interval_of_its_windows(report, tmp_path):
    low, high = report.intervals["cross_entropy"]
    assert 0.97 < (high - low) / 2 / half_width(window_losses(0)) < 1.24
    assert all(low < report[name] < high for name, (low, high) in report.intervals.items())
    report.record.save(tmp_path / "record.parquet")
    assert sy.score(sy.Record.load(tmp_path / "record.parquet"), interval=0.95).intervals == report.intervals


def test_two_runs_of_one_text_are_paired_by_window(report):
    low, high = sy.compare(report, evaluate(seed=1)).metrics["cross_entropy"].interval
    added = [new - old for old, new in zip(window_losses(0), window_losses(1), strict=True)]
    assert 0.97 < (high - low) / 2 / half_width(added) < 1.29
    assert sy.compare(report, evaluate(dtype="fp16"), margin="1%").verdict == "pass"


def test_a_leaderboard_of_one_text_is_paired_by_window_too(report):
    other = evaluate(seed=1)
    second = sy.leaderboard({"a": report, "b": other}, ["cross_entropy"]).rankings[0].standings[1]
    added = [new - old for old, new in zip(window_losses(0), window_losses(1), strict=True)]
    assert 0.89 < (second.interval[1] - second.interval[0]) / 2 / half_width(added) < 1.14


def test_other_windows_cannot_be_paired(report):
    assert sy.compare(report, evaluate(stride=8), margin="1%").verdict == "inconclusive"


def test_enough_documents_are_resampled_whole():
    report = evaluate([" ".join(tiny.sentences(12, seed)) for seed in range(12)])
    table = report.record.table
    plain = sy.evaluate(["perplexity"], values=table["loss.sum"], tokens=table["loss.count"], interval=0.95)
    assert report.intervals["perplexity"] == plain.intervals["perplexity"]


def test_a_text_of_few_windows_says_so():
    assert "windows are too few" in evaluate([TEXT[:300]]).interval_reasons["perplexity"]
