import json
import logging
import math
import operator
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import steelyard as sy

NAN, INF = math.nan, math.inf


def stops_at(stopper, values):
    """The number, from 1, of the check that stops; each is an epoch of ten batches."""
    for number, value in enumerate(values, 1):
        if stopper.step(value, epoch=number, batch=10 * number).stop:
            return number
    return None


def through_json(state):
    return json.loads(json.dumps(state, allow_nan=False))


@pytest.mark.parametrize(
    ("values", "options", "stop", "best"),
    [
        ([0.5, 0.5, 0.5, 0.5], {"patience": 1}, 3, 0.5),
        ([0.5, 0.5, 0.5, 0.5], {"patience": "1ep"}, 3, 0.5),
        ([0.5, 0.4, 0.4], {"patience": 0}, 3, 0.4),
        ([0.5, 0.4, 0.4], {"patience": "0checks"}, 3, 0.4),
        ([0.5] * 9, {"patience": "20ba"}, 4, 0.5),
        ([0.5] * 9, {"patience": "19ba"}, 3, 0.5),
        ([0.5, 0.6, 0.7, 0.8, 0.9], {"patience": "3checks"}, 4, 0.5),
        ([0.5, NAN, 0.75, 0.875], {"patience": "2checks"}, 3, 0.5),
        ([NAN, 0.75, 0.5], {"patience": "2checks"}, None, 0.5),
        ([NAN, NAN, 0.5], {"patience": "2checks"}, 2, None),
        ([NAN, INF, NAN, 0.5], {"patience": 1}, 3, None),
        ([0.5, NAN], {"patience": 9, "stop_on_nan": True}, 2, 0.5),
        ([1, 0.875, 0.75, 0.625, 0.5, 0.375], {"patience": "3checks", "min_delta": 0.25}, None, 0.375),
        ([1, 0.875, 0.75, 0.625], {"patience": "2checks", "min_delta": -0.25}, 3, 0.75),
        ([100, 95, 91, 80], {"patience": "2checks", "min_delta": 0.1, "relative": True}, 3, 91),
        ([-100, -105, -109], {"patience": "2checks", "min_delta": 0.1, "relative": True}, 3, -109),
        ([0.01, 0.008, 0.006], {"patience": "1check", "min_delta": 0.1, "relative": True}, None, 0.006),
        ([0.5, 9, 9, 0.6, 0.6, 0.6], {"patience": "2checks", "warmup": 3, "diverged": 2}, 5, 0.5),
        ([0.5, 2, 2.5], {"patience": 9, "diverged": 2}, 3, 0.5),
        ([0.5, INF], {"patience": 9, "diverged": 2}, 2, 0.5),
        ([0.5, 0.25, 0.1], {"patience": 9, "good_enough": 0.25}, 2, 0.25),
    ],
)
def test_it_stops_at_the_right_check(values, options, stop, best):
    for sign, name in ((1, "loss"), (-1, "reward")):
        bounds = {key: sign * options[key] for key in ("good_enough", "diverged") if key in options}
        stopper = sy.EarlyStopper(name, **{**options, **bounds})
        assert stops_at(stopper, [sign * value for value in values]) == stop
        assert stopper.best == (None if best is None else sign * best)
        assert stopper.stopped == (stop is not None)


def test_gains_count_from_the_last_that_counted():
    stopper = sy.EarlyStopper("loss", min_delta=0.25, patience="3checks")
    decisions = [stopper.step(v, epoch=n, batch=7 * n) for n, v in enumerate([1, 0.875, 0.75, 0.625, 0.5, 0.375])]
    assert [decision.improved for decision in decisions] == [True, False, False, True, False, False]
    assert "within min_delta of 0.625" in decisions[-1].reason
    assert (stopper.best_occurred.epoch, stopper.best_occurred.batch) == (5, 35)


def test_a_restart_after_the_third_check_stops_at_the_fourth():
    first, second = (sy.EarlyStopper("loss", patience="3checks") for _ in range(2))
    assert not any(first.step(loss).stop for loss in (0.5, 0.6, 0.7))
    second.load_state_dict(through_json(first.state_dict()))
    assert second.step(0.8).stop


@given(
    st.lists(st.sampled_from([0.1, 0.2, 0.25, 0.5, -1.0, NAN, INF, -INF]), max_size=12),
    st.sampled_from([1, "15ba", "2checks"]),
    st.sampled_from([{}, {"min_delta": 0.07}, {"warmup": "2checks"}, {"min_delta": 0.3, "relative": True}]),
)
def test_a_stopper_restored_before_every_step_decides_as_an_unbroken_one(values, patience, options):
    unbroken, restored = (sy.EarlyStopper("loss", patience=patience, **options) for _ in range(2))
    for number, value in enumerate(values):
        state, restored = restored.state_dict(), sy.EarlyStopper("loss", patience=patience, **options)
        restored.load_state_dict(through_json(state))
        moment = {"epoch": number // 2, "batch": 10 * number}
        assert restored.step(value, **moment) == unbroken.step(value, **moment)
        assert (restored.best, restored.best_occurred) == (unbroken.best, unbroken.best_occurred)


def test_a_stopped_run_goes_on_under_more_patience():
    stopper, patient = sy.EarlyStopper("loss", patience="1check"), sy.EarlyStopper("loss", patience=5)
    assert [stopper.step(1).stop, stopper.step(1).stop] == [False, True]
    patient.load_state_dict(stopper.state_dict())
    assert not patient.stopped
    assert stops_at(patient, [1] * 9) == 7


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({}, "not a stopper's state"),
        ({"format": 2}, "upgrade"),
        ({"format": 1}, "damaged"),
        (sy.EarlyStopper("f1", comp="gt").state_dict(), "watched 'f1'"),
    ],
)
def test_a_wrong_state_is_refused_and_nothing_is_lost(state, words):
    stopper = sy.EarlyStopper("loss")
    stopper.step(0.5, epoch=1)
    with pytest.raises(sy.InputError, match=words):
        stopper.load_state_dict(state)
    assert stopper.best == 0.5


@pytest.mark.parametrize(
    ("monitor", "comp", "higher"),
    [
        *((name, None, False) for name in ("mse", "RMSE", "val_mae", "eval/Cross_Entropy", "CrossEntropy", "valMSE")),
        *((name, None, False) for name in ("Loss", "top5_error", "val_perplexity", "f1_loss", "mse/dev", "mae_epoch")),
        *((name, None, False) for name in ("loss_mean", "val_loss_sum", "max_error", "loss_epoch")),
        *((f"val_{name}", None, False) for name in ("nll", "ppl", "fid", "kl", "bce", "eer", "err", "lpips")),
        *((name, None, False) for name in ("negative_log_likelihood", "fpr@95tpr", "dev/loss_per_token")),
        *((name, None, True) for name in ("neg_log_loss", "glossary_acc", "val_mIoU", "mAP@50", "tpr_at_fpr")),
        *((name, None, True) for name in ("error_detection_f1", "f1_per_class/error", "acc5", "top-1-acc", "pass@1")),
        *((name, None, False) for name in ("false_positive_rate", "miss_rate")),
        *((name, None, True) for name in ("reward_mean", "mean_reward", "max_f1")),
        *((name, None, True) for name in ("accuracy", "eval_R2", "loss_set/accuracy", "reward")),
        *(("loss", comp, True) for comp in ("gt", "GREATER", operator.gt, operator.ge, lambda now, best: now > best)),
        *(("accuracy", comp, False) for comp in ("Lt", "less", np.less)),
        (sy.metrics.MAE(), None, False),
    ],
)
def test_direction(monitor, comp, higher):
    stopper = sy.EarlyStopper(monitor, comp=comp, patience="9checks")
    assert [stopper.step(value).improved for value in (1, 1, 2)] == [True, False, higher]
    assert stopper.best == (2 if higher else 1)


@pytest.mark.parametrize(
    "monitor",
    ["val_quux", "promise", "formae", "terror", "val_std", "mean", "score", "accuracy_drop", "loss_dice", "val/1-acc"],
)
def test_a_name_that_says_nothing_is_refused_until_comp_is_given(monitor):
    stopper = sy.EarlyStopper(monitor)
    with pytest.raises(sy.InputError, match="comp="):
        stopper.step(1.0, epoch=1)
    assert stopper.best is None
    assert "no direction" in repr(stopper)
    assert sy.EarlyStopper(monitor, comp="less").step(1.0, epoch=1).improved


@pytest.mark.parametrize("metric", ["mean", sy.metrics.PerExample(lambda values: values)])
def test_an_aggregate_or_a_function_has_no_direction_of_its_own(metric):
    report = sy.evaluate({"fit": metric, "acc": metric, "loss": metric}, values=[0.5])
    assert report.greater_is_better == {"fit": None, "acc": True, "loss": False}
    with pytest.raises(sy.InputError, match="comp="):
        sy.EarlyStopper("fit").step(report, epoch=1)


def test_each_value_of_a_function_has_its_own_direction():
    metric = sy.metrics.WholeSet(
        lambda values: {"fit": 1, "loss": 2, "other": 3}, name="mine", main_metric="fit", greater_is_better=True
    )
    directions = sy.evaluate([metric], values=[0.5]).greater_is_better
    assert directions == {"mine": True, "fit": True, "loss": False, "other": True}


def test_every_built_in_name_gives_its_metric_s_direction():
    from steelyard.metrics.registry import resolve

    metrics = resolve([name for name in sy.metrics.names() if not name.endswith(("curve", "matrix"))])
    by_name = {name: sy.EarlyStopper(f"val_{name}").direction.higher for name in metrics}
    assert by_name == {name: metric.greater_is_better for name, metric in metrics.items()}


@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize("examples", [100, 872])
def test_a_gain_of_exactly_min_delta_never_counts(dtype, examples):
    for right in range(examples - 2):
        stopper = sy.EarlyStopper("accuracy", min_delta=1 / examples, patience="9checks")
        improved = [stopper.step(dtype((right + more) / examples)).improved for more in range(3)]
        assert improved == [True, False, True]


@pytest.mark.parametrize("monitor", ["recall@10_drop", "ndcg_at_5_gap", "dev_1-acc"])
def test_a_cutoff_or_a_set_s_name_does_not_hide_that_a_name_is_about_something_else(monitor):
    with pytest.raises(sy.InputError, match="comp="):
        sy.EarlyStopper(monitor).step(1.0, epoch=1)


def test_it_says_which_direction_it_took(caplog):
    stopper = sy.EarlyStopper("val_mse")
    with caplog.at_level(logging.INFO, "steelyard"):
        reason = stopper.step(1, epoch=0).reason
    for text in (reason, caplog.text, repr(stopper), str(stopper.direction)):
        assert "lower is better, from the name val_mse" in text


def test_a_report_gives_its_metric_s_direction_and_a_restart_keeps_it():
    stopper, restored = (sy.EarlyStopper("fit", patience="3checks") for _ in range(2))
    stopper.step(sy.evaluate({"fit": "mae"}, preds=[2.0], target=[0.0]))
    restored.load_state_dict(through_json(stopper.state_dict()))
    assert restored.step(1.0).improved


def test_a_mean_named_loss_is_minimised():
    stopper = sy.EarlyStopper("loss", patience="3checks")
    steps = [stopper.step(sy.evaluate({"loss": "mean"}, values=[value])) for value in (2.0, 1.0)]
    assert steps[1].improved


@pytest.mark.parametrize(
    ("monitor", "label", "given"),
    [
        ("loss", None, np.float32(0.25)),
        ("loss", None, np.array([0.25])),
        ("loss", None, {"loss": 0.25, "note": "text"}),
        ("loss", None, {"dev": {"loss": 0.25}}),
        ("loss", "dev", {"loss": 0.25}),
        ("loss", "dev", {"loss": 0.25, "f1_by_class": {"cat": 1.0}}),
        ("loss", "dev", {"train": {"loss": 9}, "dev": {"loss": 0.25}}),
        ("loss", "dev", {"loss": 9, "dev/loss": 0.25}),
        ("loss", "dev", {"eval_test_loss": 9, "eval_dev_loss": 0.25}),
        ("dev/loss", None, {"train": {"loss": 9}, "dev": {"loss": 0.25}}),
    ],
)
def test_the_value_is_found(monitor, label, given):
    stopper = sy.EarlyStopper(monitor, label)
    stopper.step(given, epoch=np.int64(1))
    assert type(stopper.best) is float
    assert stopper.best == 0.25


def test_torch_tensors_and_comparisons():
    import torch

    stopper = sy.EarlyStopper("x", comp=torch.less)
    stopper.step(torch.tensor(0.5, dtype=torch.bfloat16, requires_grad=True), epoch=torch.tensor(1))
    assert stopper.step(0.5 - 1e-12, epoch=2.0).improved


@pytest.mark.parametrize(
    ("label", "given", "moment", "words"),
    [
        (None, {"accuracy": 1, "f1": 1}, {"epoch": 6}, "no loss to watch.*accuracy, f1"),
        ("dev", {"test": {"loss": 1}}, {"epoch": 6}, "no loss on dev.*test/loss"),
        (None, {"a": {"loss": 1}, "b": {"loss": 1}}, {"epoch": 6}, "dataloader_label: a, b"),
        (None, np.ones(2), {"epoch": 6}, r"one number.*\(2,\)"),
        (None, "0.5", {"epoch": 6}, "must be a number"),
        (None, None, {"epoch": 6}, "must be a number"),
        (None, 0.1, {"batch": 6}, "needs step.*epoch="),
        (None, 0.1, {"epoch": 6.5}, "whole number"),
        (None, 0.1, {"epoch": 4}, "went back from 5 to 4"),
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(label, given, moment, words):
    stopper = sy.EarlyStopper("loss", label)
    stopper.step(1, epoch=5)
    before = stopper.state_dict()
    with pytest.raises(sy.InputError, match=words):
        stopper.step(given, **moment)
    assert stopper.state_dict() == before


@pytest.mark.parametrize(
    "options",
    [
        *({"patience": patience} for patience in (-1, 1.5, True, None, "3tok", "ep", "")),
        *({"min_delta": delta} for delta in (NAN, "0.1")),
        {"comp": "up"},
        {"warmup": "soon"},
        {"beyond_noise": 0.95},
        {"timeout": 0},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(sy.InputError, match=next(iter(options))):
        sy.EarlyStopper("loss", **options)


def test_plain_numbers_load_no_framework_and_no_compiler():
    code = (
        "import sys, steelyard as sy; sy.EarlyStopper('val_loss').step(1, epoch=1, sync=True);"
        "sy.EarlyStopper('f1', comp='gt').step(1, epoch=1);"
        "assert not {'numba', 'torch', 'paddle'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_one_class_s_score_can_be_watched():
    dev, news = (sy.evaluate(["recall_per_class"], preds=[0, 1, last], target=[0, 1, 1]) for last in (0, 1))
    for label, source in ((None, dev), ("dev", dev), (None, {"dev": dev}), ("dev", {"news": news, "dev": dev})):
        stopper = sy.EarlyStopper("recall_per_class/1", label)
        stopper.step(source, epoch=1)
        assert (stopper.best, stopper.direction.higher) == (0.5, True)
    with pytest.raises(sy.InputError, match="news/recall_per_class/1"):
        sy.EarlyStopper("recall_per_class/1", "dev").step({"news": news}, epoch=1)
