"""Training metrics in a loop of one's own, in one process. The oracles are scikit-learn and one whole evaluation."""

import gc
import json
import math
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics as sk
from torch.utils.data import DataLoader, WeightedRandomSampler

import steelyard as sy
from steelyard.integrations import Heads, Validation
from tests.integrations.out_of_memory import TooLarge

METRICS = ["accuracy", "f1_macro", "cross_entropy"]
RANDOM = np.random.default_rng(0)
LOGITS, TARGET = RANDOM.normal(size=(41, 3)), RANDOM.integers(3, size=41)
BATCHES = np.array_split(np.arange(41), 7)


def oracle(rows):
    logits, target = LOGITS[rows], TARGET[rows]
    probs = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    scores = sk.accuracy_score(target, logits.argmax(1)), sk.f1_score(target, logits.argmax(1), average="macro")
    return pytest.approx(dict(zip(METRICS, (*scores, sk.log_loss(target, probs, labels=range(3))), strict=True)))


def fields(rows):
    return {"logits": LOGITS[rows], "target": TARGET[rows]}


def training(metrics=METRICS, **options):
    return Validation(["accuracy"], train_metrics=metrics, **options)


def feed(validation, batches, first_step=1):
    for step, rows in enumerate(batches, first_step):
        validation.add_train_batch(fields(rows))
        validation.after_batch(epoch=0, batch=step)


def test_running_values_cover_the_epoch_so_far_and_each_epoch_starts_afresh():
    logged = []
    validation = training(log=lambda values, step: logged.append((step, values)))
    assert all(map(math.isnan, validation.running().values()))
    for rows in BATCHES:
        validation.add_train_batch(fields(rows))
        assert validation.running() == oracle(np.arange(rows[-1] + 1))
    validation.after_epoch(epoch=1)
    whole = sy.evaluate(METRICS, **fields(slice(None)))
    assert (validation.reports["train"], validation.reports["train"].examples) == (whole, 41)
    assert logged == [(1, {f"train/{name}": value for name, value in whole.items()})]
    assert whole == validation.running()
    feed(validation, BATCHES[:2])
    validation.after_epoch(epoch=2)
    assert dict(validation.reports["train"]) == oracle(np.arange(12))


TAGS = [["B-X", "O"], ["O", "B-X"], ["B-X", "I-X", "O"], ["B-Y"], ["O", "O"], ["B-X", "O"]]
KINDS = {
    "weights": (METRICS, {**fields(slice(6)), "weight": np.arange(6.0)}),
    "groups": (METRICS, {**fields(slice(6)), "groups": {"lang": np.array([0, 0, 1, 1, 2, 0])}}),
    "tokens": (
        ["perplexity", "accuracy"],
        {"logits": LOGITS[:24].reshape(6, 4, 3), "target": np.eye(6, 4, dtype=int) * -100},
    ),
    "a mask": (METRICS, {**fields(slice(6)), "mask": np.array([0, 1, 1, 0, 1, 1], bool)}),
    "multilabel": (
        ["f1_per_class", "f1_micro"],
        {"logits": LOGITS[:6], "target": LOGITS[6:12] > 0, "multilabel": True},
    ),
    "regression": (["mse", "r2", "pearson", "max_error"], {"preds": LOGITS[:6, 0], "target": LOGITS[:6, 1]}),
    "a matrix": (["confusion_matrix", "mcc"], fields(slice(6))),
    "tags": (["span_f1"], {"preds": [TAGS[1], TAGS[1], *TAGS[2:]], "target": TAGS}),
    "lists": (
        ["mse"],
        {"preds": [[1, 2], [3, 4], [1], [2], [0, 1, 2], [7]], "target": [[1, 1], [3, 5], [2], [2], [0, 0, 0], [1]]},
    ),
}


@pytest.mark.parametrize("read_running", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_batch_gives_the_bits_of_one_evaluation(kind, read_running):
    from steelyard.arrays.examples import slice_examples

    metrics, inputs = KINDS[kind]
    validation, whole = training(metrics), sy.evaluate(metrics, **inputs)
    for start in range(6):
        validation.add_train_batch(slice_examples(inputs, slice(start, start + 1)))
        if read_running:
            validation.running()
    assert whole == validation.running()
    validation.after_epoch()
    assert (validation.reports["train"], validation.reports["train"].slices) == (whole, whole.slices)


def test_an_example_counts_as_often_as_a_sampler_draws_it_whatever_its_id():
    loader = DataLoader(range(41), 4, sampler=WeightedRandomSampler([1.0] * 5 + [0.0] * 36, 30), drop_last=True)
    validation, drawn = training(), []
    for rows in loader:
        drawn += rows.tolist()
        validation.add_train_batch({**fields(rows.numpy()), "ids": rows}, loader)
    validation.after_epoch()
    assert (dict(validation.reports["train"]), validation.reports["train"].examples) == (oracle(drawn), 28)


def test_no_tensor_or_graph_is_held():
    validation, logits = training(), torch.tensor(LOGITS, requires_grad=True) * 1
    for _ in range(3):
        validation.add_train_batch({"logits": logits, "target": torch.tensor(TARGET), "loss": logits.sum()})
    held = weakref.ref(logits)
    del logits
    gc.collect(0)
    assert (held(), validation.running()) == (None, oracle(np.arange(41)))


def test_the_state_does_not_grow_with_the_epoch():
    validation, sizes = training(), []
    for repeats in (1, 300):
        for _ in range(repeats):
            validation.add_train_batch(fields(slice(None)))
        sizes.append(len(json.dumps(validation.state_dict())))
    assert sizes[1] < 1.1 * sizes[0]


@pytest.mark.parametrize("read_running", [False, True])
def test_examples_with_outputs_that_overflowed_are_left_out_and_counted(read_running):
    validation, logits = training(), LOGITS.copy()
    logits[BATCHES[0]], logits[20, 1], logits[30] = np.nan, np.nan, np.inf
    for rows in BATCHES:
        validation.add_train_batch({"logits": logits[rows], "target": TARGET[rows]})
        if read_running:
            validation.running()
    with pytest.warns(sy.SteelyardWarning, match="train: 8 examples were left out"):
        validation.after_epoch()
    assert dict(validation.reports["train"]) == oracle(np.isfinite(logits).all(axis=1))


@pytest.mark.filterwarnings("ignore:train. .* left out")
@pytest.mark.parametrize(("spoilt", "stop_on_nan", "stops"), [(1, False, False), (1, True, True), (41, False, False)])
def test_a_stopper_sees_nan_if_it_asks_to_or_nothing_else_is_left(spoilt, stop_on_nan, stops):
    validation = training(stopper=sy.EarlyStopper("accuracy", "train", stop_on_nan=stop_on_nan))
    validation.add_train_batch({"logits": np.where(np.arange(41)[:, None] < spoilt, np.nan, LOGITS), "target": TARGET})
    decision = validation.after_epoch(epoch=1)
    assert (decision.stop, "is nan" in decision.reason) == (stops, stop_on_nan or spoilt == 41)


def test_a_bad_target_is_an_error_and_is_not_taken_for_an_overflow():
    validation = training()
    validation.add_train_batch({"logits": [[np.nan, 0], [1, 0]], "target": [0, 7]})
    with pytest.raises(sy.InputError, match=r"train: .*target 7"):
        validation.after_epoch()


@pytest.mark.parametrize("cut", [1, 4, 7])
def test_a_run_resumed_in_mid_epoch_gives_the_same_bits(cut):
    first, second = training(), training()
    feed(first, BATCHES[:cut])
    second.load_state_dict(json.loads(json.dumps(first.state_dict(), allow_nan=False)))
    assert second.running() == first.running()
    feed(second, BATCHES[cut:], cut + 1)
    second.after_epoch()
    assert second.reports["train"] == sy.evaluate(METRICS, **fields(slice(None)))


def test_a_pickled_copy_has_every_batch():
    validation = training()
    feed(validation, BATCHES)
    assert pickle.loads(pickle.dumps(validation)).running() == oracle(np.arange(41))


def test_an_epoch_begun_with_other_metrics_is_not_reported():
    first, second = training(), training(["accuracy"])
    feed(first, BATCHES[:2])
    second.load_state_dict(first.state_dict())
    feed(second, BATCHES[2:], 3)
    with pytest.warns(sy.SteelyardWarning, match="lacks some of its batches"):
        second.after_epoch()
    assert not second.reports
    feed(second, BATCHES, 8)
    second.after_epoch()
    assert second.reports["train"].examples == 41


def test_a_run_by_steps_reports_each_stretch_of_steps_and_the_rest_at_its_end():
    logged = {}
    validation = training(train_every=3, log=lambda values, step: logged.update({step: list(values.values())}))
    feed(validation, BATCHES[:4])
    validation.after_epoch(epoch=1, batch=4)
    feed(validation, BATCHES[4:], 5)
    validation.after_training(batch=7)
    found = {step: dict(zip(METRICS, values, strict=True)) for step, values in logged.items()}
    assert found == {3: oracle(np.arange(18)), 6: oracle(np.arange(18, 36)), 7: oracle(BATCHES[6])}


@pytest.mark.parametrize("monitor", [("cross_entropy", "train"), ("train/cross_entropy",)])
def test_a_stopper_and_checkpoints_watch_a_training_metric(monitor, tmp_path):
    best = sy.BestCheckpoints(tmp_path, *monitor, save=lambda folder: (folder / "model").touch())
    validation = training(stopper=sy.EarlyStopper(*monitor, patience="2checks"), checkpoints=best)
    validation.check_start({})
    stops = []
    for epoch, margin in enumerate([1.0, 3.0, 2.0, 2.5], 1):
        validation.add_train_batch({"logits": [[margin, 0]], "target": [0]})
        stops.append(validation.after_epoch(epoch=epoch).stop)
    assert (stops, best.best.epoch) == ([False, False, False, True], 2)
    assert validation.stopper.best == pytest.approx(math.log1p(math.exp(-3)))


def test_a_patience_in_batches_checks_each_step_s_own_value_and_the_epoch_is_still_reported():
    validation = training(stopper=sy.EarlyStopper("cross_entropy", "train", patience="99ba"))
    feed(validation, BATCHES)
    validation.after_epoch(epoch=1, batch=7)
    losses = [sy.evaluate(METRICS, **fields(rows))["cross_entropy"] for rows in BATCHES]
    assert (validation.stopper.best, validation.stopper.best_occurred.batch) == (min(losses), np.argmin(losses) + 1)
    assert dict(validation.reports["train"]) == oracle(np.arange(41))


@pytest.mark.parametrize("smaller", [2, 3])
def test_a_microbatch_counts_once_if_memory_runs_out_between_two_heads(smaller):
    def step(rows):
        return {
            "intent": fields(rows),
            "kl": {"mean": LOGITS[rows, 0].mean(), "count": len(rows)},
            "l2": LOGITS[rows, 1],
        }

    validation = training(Heads({"intent": METRICS}, losses=["kl", "l2"]))
    for rows in np.arange(40).reshape(4, 10):
        with pytest.raises(MemoryError):
            validation.add_train_batch({**step(rows[:5]), "l2": TooLarge()})
        for start in range(0, len(rows), smaller):
            validation.add_train_batch(step(rows[start : start + smaller]))
    running = validation.running()
    assert {name: running[f"intent/{name}"] for name in METRICS} == oracle(np.arange(40))
    assert [running["kl"], running["l2"]] == pytest.approx(LOGITS[:40, :2].mean(axis=0))


def test_a_batch_that_starts_over_counts_once_however_it_is_then_split():
    def add(rows):
        validation.add_train_batch({"intent": fields(rows), "kl": {"mean": LOGITS[rows, 0].mean(), "count": len(rows)}})

    validation = training(Heads({"intent": METRICS}, losses=["kl"]))
    for rows in np.arange(40).reshape(4, 10):
        validation.start_train_batch()
        for size in (5, 3):
            add(rows[:size])
            validation.state_dict()  # as a callback may ask for it at any time
            validation.restart_train_batch()
        for part in np.split(rows, 5):
            add(part)
    validation.after_epoch()
    report = validation.reports["train"]
    assert {name: report[f"intent/{name}"] for name in METRICS} == oracle(np.arange(40))
    assert (report["kl"], report.examples) == (pytest.approx(LOGITS[:40, 0].mean()), 40)


def test_heads_and_named_losses_are_scored():
    validation = training(Heads({"intent": METRICS, "rare": ["mse"]}, losses=["kl"]))
    for rows in BATCHES:
        loss = {"mean": LOGITS[rows, 0].mean(), "count": len(rows)}
        validation.add_train_batch({"intent": fields(rows), "rare": None, "kl": loss})
    running = validation.running()
    validation.after_epoch()
    report = validation.reports["train"]
    assert report == running
    assert {name: report[f"intent/{name}"] for name in METRICS} == oracle(np.arange(41))
    assert (report["kl"], math.isnan(report["rare/mse"])) == (pytest.approx(LOGITS[:, 0].mean()), True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"train_metrics": ["accuracy", "auroc"]}, "train_metrics: auroc cannot .* such as accuracy"),
        ({"train_metrics": ["acuracy"]}, "train_metrics: .*'accuracy'"),
        ({"train_metrics": []}, "at least one"),
        ({"train_every": 5}, "pass train_metrics="),
        ({"train_metrics": METRICS, "train_every": "5ba"}, "number of optimizer steps"),
        ({"train_metrics": METRICS, "stopper": sy.EarlyStopper("accuracy", "train", beyond_noise=True)}, "no row"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(options, words):
    with pytest.raises(sy.InputError, match=words):
        Validation(["accuracy"], **options)


def test_a_validation_set_cannot_take_the_name_of_the_training_set():
    with pytest.raises(sy.InputError, match="another name"):
        training().check_start({"train": None})


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_state_goes_on_in_mid_epoch(version):
    """Both were saved after an epoch with the mean loss 4, and then two batches with the losses 3 and 2."""
    validation = training(stopper=sy.EarlyStopper("loss", "train"))
    path = Path(__file__).parents[1] / "stored" / "validation" / f"format-{version}.json"
    validation.load_state_dict(json.loads(path.read_text()))
    assert validation.stopper.best == 4
    validation.add_train_batch({"logits": [[0.0, 1, 0]], "target": [0]})
    validation.after_batch({"loss": 1})
    validation.after_epoch(epoch=2)
    assert validation.stopper.best == 2
    assert validation.reports["train"]["accuracy"] == {1: 0, 2: 2 / 3}[version]  # format 2 has two right answers
