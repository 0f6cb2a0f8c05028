"""Loaders of every shape, in one process."""

import importlib.util
import json
import re
import runpy
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

import steelyard as sy
from steelyard import integrations
from steelyard.integrations import Validation
from steelyard.integrations.settings import check_monitors
from tests.integrations import course

DATA = TensorDataset(torch.tensor(course.START), torch.tensor(course.TARGETS["dev"]))


def step(batch):
    return {"logits": batch[0], "target": batch[1]}


def score(loader, **options):
    return Validation(course.METRICS, **options).score(loader, step)["val"]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4, "shuffle": True},
        {"batch_size": 4, "shuffle": True, "num_workers": 1, "persistent_workers": True},
        {"batch_sampler": [[40, 3], list(range(40)), [7]]},
        {"batch_size": None, "sampler": BatchSampler(SubsetRandomSampler(range(41)), 5, False)},
    ],
)
def test_ids_follow_the_sampler_and_the_loader_is_left_as_it_was(options):
    loader = DataLoader(DATA, **options)
    samplers = (loader.sampler, loader.batch_sampler)
    next(iter(loader))
    for _ in range(2):
        assert course.summary(score(loader)) == course.summary(course.in_one_process(course.START)["dev"])
    assert loader.sampler is samplers[0]
    assert loader.batch_sampler is samplers[1]


def test_batches_that_have_no_sampler_are_scored():
    batches = list(DataLoader(DATA, 4))
    expected = dict(course.in_one_process(course.START)["dev"])
    assert dict(score(batches)) == dict(score(DataLoader(batches, batch_size=None))) == expected


def test_a_subset_needs_no_flag_but_a_lost_share_does():
    assert score(DataLoader(DATA, 4, sampler=SubsetRandomSampler(range(9)))).examples == 9
    half = DataLoader(DATA, 4, sampler=DistributedSampler(DATA, num_replicas=2, rank=0))
    with pytest.raises(sy.InputError, match="41"):
        score(half)
    assert score(half, partial=True).examples == 21


class ShortBatchSampler:
    def __iter__(self):
        return iter([[0, 1], [2]])

    def __len__(self):
        return 2


@pytest.mark.parametrize(
    ("options", "scored"),
    [
        ({"batch_size": 4, "drop_last": True}, 40),
        ({"batch_size": 4, "sampler": SubsetRandomSampler(range(9)), "drop_last": True}, 8),
        ({"batch_size": 4, "sampler": WeightedRandomSampler([1.0] + [0.0] * 40, 41)}, 1),
        ({"batch_size": 4, "sampler": WeightedRandomSampler([1.0] * 41, 30, replacement=False)}, 30),
        ({"batch_size": 4, "sampler": RandomSampler(DATA, num_samples=10)}, 10),
        ({"batch_sampler": ShortBatchSampler()}, 3),
    ],
)
def test_a_loader_that_leaves_examples_out_is_refused_unless_partial(options, scored):
    with pytest.raises(sy.InputError, match="partial=True"):
        score(DataLoader(DATA, **options))
    assert score(DataLoader(DATA, **options), partial=True).examples == scored


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 41, "drop_last": True}, {"sampler": WeightedRandomSampler([1.0] * 41, 41, replacement=False)}],
)
def test_a_loader_that_could_leave_examples_out_and_does_not_is_scored(options):
    assert score(DataLoader(DATA, **options)).examples == 41


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (lambda batch: None, "gave NoneType"),
        (lambda batch: {"values": batch[0].mean()}, "one value an example"),
        (lambda batch: step([part[:2] for part in batch]), "drew 4 examples.*2 rows"),
    ],
)
def test_a_step_that_gives_the_wrong_thing_is_refused(bad, words):
    loader = DataLoader(DATA, 4)
    sampler = loader.batch_sampler
    with pytest.raises(sy.InputError, match=words):
        Validation(course.METRICS).run(loader, bad)
    assert loader.batch_sampler is sampler


def test_sets_have_their_own_metrics_and_the_best_is_kept(tmp_path):
    logged = []
    best = sy.BestCheckpoints(tmp_path, "accuracy", "a", save=lambda folder: (folder / "model").touch())
    validation = Validation(
        {"a": ["accuracy", "confusion_matrix"], "b": ["mcc"]},
        checkpoints=best,
        log=lambda values, step: logged.append((list(values), step)),
    )
    validation.run(dict.fromkeys("ab", DataLoader(DATA, 4)), step, epoch=1, batch=11)
    assert logged == [(["a/accuracy", "b/mcc"], 11)]
    assert (best.best.value, best.best.batch) == (validation.reports["a"]["accuracy"], 11)


def test_an_evaluation_repeated_on_resume_is_one_check():
    validation = Validation(["accuracy"], stopper=sy.EarlyStopper("accuracy", patience="1check"))
    assert [validation.run(DataLoader(DATA, 41), step, batch=batch).stop for batch in (5, 5, 6)] == [False, False, True]


def test_the_epoch_s_mean_loss_survives_a_restart_in_mid_epoch():
    first, second = (Validation(["accuracy"], stopper=sy.EarlyStopper("loss", "train")) for _ in range(2))
    first.after_batch(np.float32(3))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    second.after_batch({"loss": 1})
    second.after_epoch(epoch=1)
    assert second.stopper.best == 2


def test_a_list_of_loaders_is_several_sets():
    reports = Validation(["accuracy"]).score([DataLoader(DATA, 4), DataLoader(DATA, 5)], step)
    assert {name: report.examples for name, report in reports.items()} == {"val0": 41, "val1": 41}


def test_a_metric_with_only_fields_of_its_own_gets_ids_too():
    validation = Validation({"size": sy.metrics.PerExample(lambda answer: len(answer))})
    loader = DataLoader(["a", "bbb"], batch_sampler=[[0, 1], [0]])
    report = validation.score(loader, lambda batch: {"answer": batch})["val"]
    assert (report["size"], report.repeats) == (2, 1)


def test_values_by_class_are_logged():
    logged = {}
    validation = Validation(["f1_per_class", "roc_curve"], log=lambda values, step: logged.update(values))
    validation.run([None], lambda batch: {"logits": [1.0, 2.0, -1.0], "target": [1, 0, 0]})
    assert logged == {"val/f1_per_class/0": 2 / 3, "val/f1_per_class/1": 2 / 3}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stopper": "accuracy"}, "takes a steelyard.EarlyStopper, not str"),
        ({"checkpoints": "runs/best"}, "takes a steelyard.BestCheckpoints"),
        ({"log": True}, "TensorBoard writer"),
        ({"stoper": None}, "did you mean 'stopper'"),
    ],
)
def test_a_wrong_option_is_refused_before_training(options, words):
    with pytest.raises(sy.InputError, match=words):
        Validation(["accuracy"], **options)


def test_a_new_run_in_an_old_folder_is_refused_and_a_resumed_one_is_not(tmp_path):
    def validation(**options):
        best = sy.BestCheckpoints(tmp_path, "accuracy", save=lambda folder: (folder / "model").touch(), **options)
        return Validation(["accuracy"], checkpoints=best)

    first, loader = validation(), DataLoader(DATA, 41)
    first.run(loader, step, epoch=1)
    resumed = validation()
    resumed.load_state_dict(first.state_dict())
    for epoch, run in enumerate((first, resumed, validation(resume=True)), 2):
        run.run(loader, step, epoch=epoch)
        assert run.checkpoints.best.epoch == epoch
    first.reset()
    for new in (first, validation()):
        with pytest.raises(sy.InputError, match="checkpoints of an earlier run"):
            new.run(loader, step, epoch=9)
    assert first.checkpoints.best.epoch == 4


@pytest.mark.parametrize(
    ("metrics", "options", "sets", "words"),
    [
        ({"train": ["accuracy"]}, {}, {"val": None}, "'train', which is never evaluated"),
        ({"val": ["accuracy"], "nwes": ["mcc"]}, {}, {"val": None, "news": None}, "no metrics are given for .*'news'"),
        ({"test": ["accuracy"]}, {}, {"val": None}, "no metrics are given for the set 'val'"),
        (["accuracy"], {"stopper": sy.EarlyStopper("accuracy")}, {}, "runs none"),
        (["accuracy"], {"stopper": sy.EarlyStopper("val_quux")}, {"val": None}, "comp="),
        (["accuracy"], {}, {"val": DataLoader(DATA, 4, drop_last=True)}, "drop_last"),
        (["accuracy"], {}, DataLoader(DATA, 4, drop_last=True), "drop_last"),
        ({"val0": ["accuracy"]}, {}, [DataLoader(DATA, 4)] * 2, "no metrics are given for the set 'val1'"),
    ],
)
def test_what_would_fail_or_be_ignored_is_refused_before_training(metrics, options, sets, words):
    with pytest.raises(sy.InputError, match=words):
        Validation(metrics, **options).check_start(sets)


def test_a_misspelt_monitor_is_refused_where_the_trainer_s_own_values_are_known(tmp_path):
    def check(monitor, metrics=("accuracy", "f1_per_class")):
        check_monitors(Validation(list(metrics), checkpoints=sy.BestCheckpoints(tmp_path, monitor)), ["dev"], ["loss"])

    for monitor in ("accuracy", "dev/lang=en/accuracy", "eval_dev_accuracy", "f1_per_class/2", "eval_loss"):
        check(monitor)
    check("box_ar_1", ["box_ap"])
    for monitor in ("acuracy", "dev/accuracyy"):
        with pytest.raises(sy.InputError, match="did you mean 'accuracy'"):
            check(monitor)


def test_a_set_of_any_name_may_be_scored_only_after_training():
    validation, loader = Validation({"train": ["accuracy"], "holdout": ["mcc"]}), DataLoader(DATA, 41)
    validation.check_start({"train": loader})
    assert list(validation.score({"holdout": loader}, step)["holdout"]) == ["mcc"]


def test_an_adapter_scores_microbatches_and_stops_on_the_trainer_s_own_value():
    validation = Validation(course.METRICS, stopper=sy.EarlyStopper("own_loss", patience="1check"))
    loader, stops = DataLoader(DATA, 4, shuffle=True), []
    sampler = loader.batch_sampler
    for epoch in (1, 2):
        with integrations.recording_indices(loader):
            batches = iter(loader)
            current = validation.begin("dev", loader)
            for batch in batches:
                current.start_batch(batch)
                current.add_microbatch(step([part[:1] for part in batch]))
                current.restart_batch()
                for microbatch in zip(*(part.split(3) for part in batch), strict=True):
                    current.add_microbatch(step(microbatch))
            report = current.finish()
        validation.check({"dev": report}, {"own_loss": epoch}, epoch=epoch)
        stops.append(validation.should_stop())
    assert course.summary(validation.reports["dev"]) == course.summary(course.in_one_process(course.START)["dev"])
    assert integrations.logged_values({"dev": report}, "{set}_{metric}")["dev_accuracy"] == report["accuracy"]
    assert (stops, loader.batch_sampler) == ([False, True], sampler)


def test_a_limited_pass_need_not_be_whole():
    loader = DataLoader(DATA, 4)
    with Validation(["accuracy"], expect=41).begin("dev", loader, limited=True) as current:
        batch = next(iter(loader))
        current.add(batch, step(batch))
        assert current.finish().examples == 4


@pytest.mark.parametrize(
    ("trainer", "command"),
    [
        ("lightning", "[lightning]"),
        ("transformers", "[transformers]"),
        ("paddle", "[paddle]"),
        ("composer", "pip install mosaicml"),
    ],
)
def test_a_missing_trainer_is_named_with_the_command_that_adds_it(trainer, command, monkeypatch):
    for name in (trainer, "lightning.pytorch", "pytorch_lightning"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(sy.InputError, match=re.escape(command)):
        runpy.run_path(importlib.util.find_spec(f"steelyard.integrations.{trainer}").origin)
