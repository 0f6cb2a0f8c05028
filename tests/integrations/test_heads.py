"""Several heads and losses from one step, in a loop of one's own."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, mean_squared_error
from torch.utils.data import DataLoader

import steelyard as sy
from steelyard.integrations import Heads, Validation
from tests.integrations.out_of_memory import TooLarge

RANDOM = np.random.default_rng(0)
SIZE = 23
LOGITS, LABELS = RANDOM.normal(size=(SIZE, 3)), RANDOM.integers(3, size=SIZE)
GUESSES, AGES = RANDOM.normal(size=(2, SIZE))
TOKEN_LOSS, REAL = RANDOM.random((SIZE, 6)), np.arange(6) < RANDOM.integers(1, 7, size=(SIZE, 1))
LANGUAGE = np.array(["de", "en"])[RANDOM.integers(2, size=SIZE)]
LOADER = DataLoader(range(SIZE), 5, collate_fn=np.array)
HEADS = Heads({"topic": ["accuracy"], "age": ["mse"]}, losses=["kl"])


def step(rows):
    return {
        "topic": {"logits": LOGITS[rows], "target": LABELS[rows]},
        "age": {"preds": GUESSES[rows], "target": AGES[rows]},
        "kl": TOKEN_LOSS[rows, 0],
    }


def score(step, heads=HEADS, loader=LOADER, **options):
    return Validation(heads, **options).score(loader, step)["val"]


def token_mean(rows):
    return {"mean": torch.tensor(TOKEN_LOSS[rows][REAL[rows]].mean()), "count": REAL[rows].sum()}


@pytest.mark.parametrize("keep", ["rows", "totals"])
def test_each_head_is_scored_with_its_own_metrics(keep):
    report = score(step, keep=keep)
    assert dict(report) == pytest.approx(
        {
            "topic/accuracy": accuracy_score(LABELS, LOGITS.argmax(1)),
            "age/mse": mean_squared_error(AGES, GUESSES),
            "kl": TOKEN_LOSS[:, 0].mean(),
        }
    )
    assert report.examples == SIZE
    assert report.greater_is_better == {"topic/accuracy": True, "age/mse": False, "kl": False}


def test_a_heads_report_is_that_of_the_head_alone():
    report = score(lambda rows: {**step(rows), "groups": {"language": LANGUAGE[rows]}}, interval=0.9)
    everything = np.arange(SIZE)
    alone = sy.evaluate(["mse"], **step(everything)["age"], ids=everything, groups={"language": LANGUAGE}, interval=0.9)
    assert report.heads["age"].to_json() == alone.to_json()
    assert report.intervals["age/mse"] == alone.intervals["mse"]
    assert report.slices["language"]["de"]["age/mse"] == alone.slices["language"]["de"]["mse"]
    with pytest.raises(sy.InputError, match=r"a has several heads.*a.heads\['topic'\]"):
        sy.compare(report, report)
    assert "topic/accuracy" in str(report) and "Slices by language" in str(report)
    assert set(report.to_pandas()["metric"]) == set(report)
    assert pickle.loads(pickle.dumps(report)).to_json() == copy.deepcopy(report).to_json() == report.to_json()


@pytest.mark.parametrize("monitor", ["age/mse", "dev/age/mse", "kl"])
@pytest.mark.parametrize("beyond_noise", [None, 0.05])
def test_heads_are_logged_and_a_stopper_watches_one(monitor, beyond_noise):
    logged = {}
    stopper = sy.EarlyStopper(monitor, patience=0, beyond_noise=beyond_noise)
    validation = Validation({"dev": HEADS}, stopper=stopper, log=lambda values, step: logged.update(values))
    validation.check_start({"dev": LOADER})

    def off_by(error):
        return lambda rows: {
            **step(rows),
            "age": {"preds": AGES[rows] + error * (3 + TOKEN_LOSS[rows, 1]), "target": AGES[rows]},
            "kl": TOKEN_LOSS[rows, 0] * error,
        }

    decisions = [validation.run({"dev": LOADER}, off_by(error), epoch=at) for at, error in enumerate([2, 1, 3], 1)]
    assert [(one.improved, one.stop) for one in decisions] == [(True, False), (True, False), (False, True)]
    assert set(logged) == {"dev/topic/accuracy", "dev/age/mse", "dev/kl"}


@pytest.mark.parametrize("loader", [LOADER, list(LOADER)], ids=["a sampler", "a list of batches"])
@pytest.mark.parametrize("given", [token_mean, lambda rows: {"values": TOKEN_LOSS[rows], "mask": REAL[rows]}])
def test_a_loss_of_tokens_is_the_mean_over_all_tokens(given, loader):
    report = score(lambda rows: {"loss": given(rows)}, Heads(losses=["loss"]), loader)
    assert report["loss"] == pytest.approx(TOKEN_LOSS[REAL].mean(), rel=1e-14)
    assert report.examples == SIZE


def test_a_batch_with_no_terms_in_its_mean_weighs_nothing():
    def given(rows):
        return {"kl": {"mean": math.nan, "count": 0} if 0 in rows else token_mean(rows)}

    assert score(given, Heads(losses=["kl"]))["kl"] == pytest.approx(TOKEN_LOSS[5:][REAL[5:]].mean())


def test_batch_means_have_no_interval_and_no_slices():
    report = score(lambda rows: {**step(rows), "kl": token_mean(rows), "groups": {"l": LANGUAGE[rows]}}, interval=0.95)
    assert "batches' means" in report.interval_reasons["kl"] and math.isnan(report.intervals["kl"][0])
    assert list(report.slices["l"]["de"]) == ["topic/accuracy", "age/mse"]
    assert report.heads["kl"].record is None


@pytest.mark.filterwarnings("ignore:.*repeated examples had outputs that differ")
def test_a_repeat_is_dropped_from_losses_by_example_and_refused_in_a_batchs_mean():
    padded = DataLoader(range(SIZE), 5, sampler=[*range(SIZE), 0], collate_fn=np.array)
    assert score(step, loader=padded) == score(step)
    with pytest.raises(sy.InputError, match=r"val: kl: the sampler repeats.*reduction='none'.*ShardSampler"):
        score(lambda rows: {**step(rows), "kl": token_mean(rows)}, loader=padded)


def test_a_head_may_have_nothing_for_some_examples():
    def given(rows):
        topic = {**step(rows)["topic"], "mask": rows % 2 == 0}
        return {**step(rows), "topic": topic, "age": None if 0 in rows else step(rows)["age"]}

    report = score(given)
    assert report["topic/accuracy"] == accuracy_score(LABELS[::2], LOGITS[::2].argmax(1))
    assert report["age/mse"] == pytest.approx(mean_squared_error(AGES[5:], GUESSES[5:]))
    assert (report.examples, report.heads["age"].examples) == (SIZE, SIZE - 5)


def test_a_set_that_is_not_whole_is_refused():
    with pytest.raises(sy.InputError, match="expected 23 examples and found 22"):
        score(lambda rows: {**step(rows), "mask": rows != 3})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kl": torch.tensor(0.5)}, "val: kl: a batch gave one number.*'count'"),
        ({"kl": {"mean": 0.5}}, "kl: a batch's mean takes the keys mean and count"),
        ({"kl": {"mean": 0.5, "count": 5}, "weight": [1] * 5}, "kl: weight cannot be applied"),
        ({"kl": TOKEN_LOSS[:5]}, r"kl: a batch gave the shape \(5, 6\).*mask"),
        ({"kl": TOKEN_LOSS[:5].ravel()}, "topic has 5, age has 5, kl has 30"),
        ({"topics": {}}, "'topics' is neither a head.*did you mean 'topic'"),
        ({"age": {"preds": [1] * 5, "labels": [1] * 5}}, "age: no metric takes labels="),
        ({"age": {"preds": [1] * 5, "target": [1] * 5, "ids": range(5)}}, "age: ids name the examples for all heads"),
        ({"age": {"preds": [1] * 5, "target": [1] * 5, "mask": [1] * 5}, "mask": [1] * 5}, "age: mask is given both"),
    ],
)
def test_a_step_that_cannot_be_read_is_told_what_to_return(change, message):
    with pytest.raises(sy.InputError, match=message):
        score(lambda rows: {**step(rows), **change})


def test_a_head_that_a_step_forgets_is_refused():
    with pytest.raises(sy.InputError, match=r"the keys \['topic', 'age', 'kl'\], but gave the keys \['logits'"):
        score(lambda rows: step(rows)["topic"])


@pytest.mark.parametrize(
    ("metrics", "losses", "message"),
    [
        (["accuracy"], (), "takes a dict"),
        ({}, (), "at least one head"),
        ({"a": []}, (), "a: name at least one metric"),
        ({"a": ["acuracy"]}, (), "a: there is no metric"),
        ({"a/b": ["accuracy"]}, (), "without a slash"),
        ({"mask": ["dice"]}, (), "rename it"),
        ({"a": ["accuracy"]}, ["a"], "names two"),
    ],
)
def test_bad_heads_are_refused_at_once(metrics, losses, message):
    with pytest.raises(sy.InputError, match=message):
        Heads(metrics, losses=losses)


@pytest.mark.parametrize("smaller", [2, 3])
def test_a_microbatch_counts_once_if_memory_runs_out_between_two_heads(smaller):
    def fields(rows):
        return {**step(rows), "kl": token_mean(rows)}

    batches = list(LOADER)[:4]  # a list gives no ids
    with Validation(HEADS, distinct=True).begin("val", batches) as current:
        for rows in batches:
            current.start_batch(rows)
            with pytest.raises(MemoryError):
                current.add_microbatch({**fields(rows), "age": {"preds": TooLarge(), "target": AGES[rows]}})
            current.restart_batch()
            for start in range(0, len(rows), smaller):
                current.add_microbatch(fields(rows[start : start + smaller]))
        report = current.finish()
    assert dict(report) == pytest.approx(dict(score(fields, loader=batches, distinct=True)))
    assert [own.examples for own in (report, *report.heads.values())] == [20] * 4
