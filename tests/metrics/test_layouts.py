"""What a target of several values an example means is proved by the whole set, said by the caller, or refused."""

import numpy as np
import pytest
import sklearn.metrics as sk

import steelyard as sy
from steelyard.metrics import R2, RMSE, MedianError, Spearman
from steelyard.testing import check_metric

TARGET = np.array([[1, 0], [1, 1], [0, 0], [1, 0]])
LOGITS = np.array([[1.0, -1], [1, -1], [-1, -1], [1, -1]])
PREDS = (LOGITS > 0).astype(int)
ONE_HOT = np.eye(2, dtype=int)[[0, 1, 1, 0]]
PIXELS = np.eye(3, dtype=int)[np.arange(120).reshape(4, 5, 6) % 7 % 3]


def every_way(name, **inputs):
    """The score, or the error, from one batch, from one example a batch with totals, and from two merged ranks."""
    size = len(inputs["target"])

    def record(batches, **options):
        evaluator = sy.Evaluator([name], **options)
        for rows in batches:
            evaluator.update(ids=list(rows), **{key: [values[at] for at in rows] for key, values in inputs.items()})
        return evaluator.record()

    singly = [[at] for at in range(size)]
    keep = "totals" if sy.Evaluator([name]).metrics[name].folds else "rows"
    found = set()
    for whole in (record([range(size)]), record(singly, keep=keep), sy.merge(record(singly[:1]), record(singly))):
        try:
            found.add(sy.score(whole)[name])
        except sy.InputError as error:
            found.add(str(error))
    assert len(found) == 1, found
    return found.pop()


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("f1_macro", {"logits": LOGITS, "target": TARGET, "mask": np.ones((4, 2), bool)}),
        ("auroc", {"logits": LOGITS, "target": TARGET, "mask": np.arange(8).reshape(4, 2) != 5}),
        ("f1_macro", {"logits": LOGITS, "target": [[1, 0], [1, 1], [0, -100], [1, 0]]}),
        ("mean_iou", {"logits": LOGITS, "target": TARGET}),
        *((name, {"preds": PREDS, "target": TARGET}) for name in ("accuracy", "f1_macro", "f1_micro", "mcc")),
        *((name, {"logits": LOGITS, "target": ONE_HOT}) for name in ("accuracy", "f1", "cross_entropy", "auroc")),
        ("accuracy", {"logits": PIXELS * 2.0, "target": PIXELS}),
        ("dice", {"preds": PIXELS.transpose(0, 3, 1, 2), "target": PIXELS.transpose(0, 3, 1, 2)}),
    ],
)
def test_a_target_with_two_readings_is_refused_however_it_is_split(name, inputs):
    assert "multilabel=False" in every_way(name, **inputs)


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("f1_macro", {"logits": LOGITS, "target": TARGET}, 1 / 2),  # its first row alone is one-hot
        ("f1_macro", {"preds": PREDS == 1, "target": TARGET == 1}, 1 / 2),
        ("accuracy", {"preds": PREDS, "target": [[1, 0], [1, 1], [0, 0], [1, 2]]}, 3 / 4),
        ("accuracy", {"preds": [[1, 0], [1, 2]], "target": [[1, 0], [1, 1]]}, 3 / 4),
        ("accuracy", {"preds": [[1, 0], [1], [0, 0]], "target": [[1, 1], [1], [0, 0]]}, 4 / 5),
        ("accuracy", {"preds": PREDS[:, :1], "target": TARGET[:, :1]}, 1),
        ("accuracy", {"logits": np.eye(2)[PREDS], "target": TARGET}, 7 / 8),
        ("token_accuracy", {"preds": PREDS, "target": TARGET}, 7 / 8),
        ("mean_iou", {"preds": [[[0, 1], [1, 0]]], "target": [[[0, 1], [1, 0]]]}, 1),
        ("hamming", {"preds": PREDS, "target": TARGET}, 1 / 8),
        ("f1", {"preds": PREDS, "target": TARGET}, 6 / 7),
        ("auroc", {"probs": ONE_HOT * 0.8 + 0.1, "target": ONE_HOT}, 1),
        ("mrr", {"scores": LOGITS, "target": ONE_HOT}, 13 / 16),
    ],
)
def test_a_target_with_one_value_needs_no_option(name, inputs, expected):
    assert every_way(name, **inputs) == expected


def test_the_callers_word_settles_the_layout():
    inputs = {"logits": LOGITS, "target": TARGET, "mask": np.ones((4, 2), bool), "ids": range(4)}
    labels, sequences = (sy.evaluate(["f1_macro"], multilabel=word, **inputs) for word in (True, False))
    assert (labels["f1_macro"], sequences["f1_macro"], labels.warnings) == (1 / 2, 55 / 63, ())


def test_slices_and_subsets_follow_the_whole_set():
    report = sy.evaluate(["accuracy"], logits=LOGITS, target=TARGET, ids=range(4), groups={"g": list("abba")})
    assert report.slices["g"]["a"]["accuracy"] == sy.score(report.record.take([0, 3]))["accuracy"] == 1


def test_a_partial_pass_warns_and_its_record_is_judged_again_with_the_rest():
    first = sy.evaluate(["accuracy"], logits=LOGITS[:1], target=TARGET[:1], ids=[0], partial=True)
    assert first["accuracy"] == 1
    assert "multilabel=True" in first.warnings[0]
    with pytest.raises(sy.InputError, match="single 1"):
        sy.score(first.record)
    rest = sy.evaluate(["accuracy"], logits=LOGITS[1:], target=TARGET[1:], ids=[1, 2, 3])
    assert sy.score(sy.merge(first.record, rest.record))["accuracy"] == 3 / 4


LEVELS = {"target": [[1, 101], [2, 102], [3, 103]], "preds": [[2, 102]] * 3, "mask": np.ones((3, 2), bool)}


def test_stated_outputs_stay_apart_under_a_mask():
    assert sy.evaluate([R2(outputs="mean")], **LEVELS)["r2"] == 0


@pytest.mark.parametrize("name", ["r2", "explained_variance", "pearson", "spearman", "kendall"])
def test_r2_and_correlations_ask_what_a_mask_or_a_third_axis_means(name):
    for inputs in (LEVELS, {"target": [LEVELS["target"]], "preds": [LEVELS["preds"]]}):
        with pytest.raises(sy.InputError, match='outputs="pooled"'):
            sy.evaluate([name], **inputs)


def test_ragged_lists_are_sequences_and_axes_of_length_one_make_no_difference():
    assert sy.evaluate(["r2"], target=[[0, 1, 2], [3]], preds=[[0, 1, 2], [4]])["r2"] == 0.8
    target, preds = (np.array(LEVELS[side])[:, :, None] for side in ("target", "preds"))
    assert sy.evaluate(["r2"], target=target, preds=preds)["r2"] == 0
    with pytest.raises(sy.InputError, match="rows of unequal length"):
        sy.evaluate([R2(outputs="mean")], target=[[0, 1, 2], [3]], preds=[[0, 1, 2], [4]])


@pytest.mark.parametrize("keep", ["rows", "totals"])
def test_a_mask_leaves_out_missing_targets_of_each_output(keep):
    random = np.random.default_rng(0)
    target, weight = random.normal([0, 100, -5], 1, (30, 3)), random.random(30)
    preds, mask = target + random.normal(0, [0.2, 1, 3], (30, 3)), random.random((30, 3)) > 0.3
    mask[:4], mask[7] = True, False
    target[~mask] = np.nan
    evaluator = sy.Evaluator({"rmse": RMSE(), "each": R2(outputs="each"), "mse": "mse"}, keep=keep)
    evaluator.update(target=target[:4], preds=preds[:4], weight=weight[:4])
    evaluator.update(target=target[4:], preds=preds[4:], weight=weight[4:], mask=mask[4:])
    report = evaluator.compute()
    columns = zip(target.T, preds.T, mask.T, strict=True)
    expected = [sk.r2_score(true[own], said[own], sample_weight=weight[own]) for true, said, own in columns]
    assert list(report["each"].values()) == pytest.approx(expected, rel=1e-12)
    assert report["rmse"] == pytest.approx(report["mse"] ** 0.5, rel=1e-15)


def test_missing_targets_pass_the_suite_and_serve_other_metrics_later():
    inputs = {"target": [[1, 9], [2, 0], [3, 7], [0, 0], [5, 8]], "preds": [[1, 8], [3, 0], [2, 5], [0, 0], [9, 9]]}
    inputs["mask"] = np.array([[1, 1], [1, 0], [1, 1], [0, 0], [1, 1]], bool)
    check_metric(Spearman(outputs="mean"), expected=(0.8 + 0.5) / 2, interval=0.8, **inputs)
    record = check_metric(MedianError(outputs="each"), expected={0: 1, 1: 1}, **inputs).record
    assert sy.score(record, ["mae", "median_error"]) == {"mae": 10 / 7, "median_error": 1}
    pooled = sy.evaluate(["rmse"], ids=range(5), **inputs).record
    with pytest.raises(sy.InputError, match="does not keep the outputs apart"):
        sy.score(pooled, [R2(outputs="mean")])


def test_an_output_without_any_target_is_undefined():
    inputs = {**LEVELS, "mask": [[1, 0]] * 3}
    report = sy.evaluate({"mean": R2(outputs="mean"), "each": Spearman(outputs="each")}, **inputs)
    assert report.reasons["mean"] == "output 1 has no target"
    assert np.isnan(report["each"][1])


def test_an_ignore_index_that_is_no_class_drops_none_from_an_average():
    inputs = {"target": [1, 2, 3, 0], "logits": np.eye(3)[[1, 1, 2, 0]], "classes": [1, 2, 3], "ignore_index": 0}
    report = sy.evaluate(["recall_macro", "auroc"], **inputs)
    assert (report["recall_macro"], report["auroc"]) == (2 / 3, 3 / 4)


@pytest.mark.parametrize("sizes", [[(2, 3), (3, 2)], [(2, 3), (4, 5), (1, 2)], [(2, 3), (4, 3)]])
@pytest.mark.parametrize("output", ["preds", "lists", "logits", "channels first"])
def test_images_of_different_sizes_score_as_their_pixels(sizes, output):
    random = np.random.default_rng(0)
    target = [np.where(random.random(size) < 0.2, 255, random.integers(0, 3, size)) for size in sizes]
    logits, mask = [random.normal(size=(*size, 3)) for size in sizes], [random.random(size) < 0.9 for size in sizes]
    preds = [each.argmax(-1) for each in logits]
    inputs = {
        "preds": {"preds": preds},
        "lists": {"preds": [each.tolist() for each in preds], "target": [each.tolist() for each in target]},
        "logits": {"logits": logits},
        "channels first": {"logits": [np.moveaxis(each, -1, 0) for each in logits]},
    }[output]
    inputs = {"target": target, "mask": mask, "ids": list(range(len(sizes))), **inputs}
    options = {"class_axis": 1} if output == "channels first" else {}
    evaluator = sy.Evaluator(["mean_iou"], ignore_index=255)
    evaluator.update(**inputs, **options)
    evaluator.update(**{name: values[:1] for name, values in inputs.items()}, **options)  # a sampler's repeat
    report = evaluator.compute()
    true, said, counts = (np.concatenate([each.ravel() for each in side]) for side in (target, preds, mask))
    counts &= true != 255
    assert report["mean_iou"] == pytest.approx(sk.jaccard_score(true[counts], said[counts], average="macro"))
    assert (report.repeats, report.warnings) == (1, ())


def test_values_of_different_sizes_are_pooled_and_a_mismatch_is_named():
    target = [np.zeros((2, 3)), np.ones((1, 2))]
    report = sy.evaluate(["mse", "mean"], target=target, preds=[each * 3 for each in target], values=target)
    assert dict(report) == {"mse": 1, "mean": 1 / 4}
    with pytest.raises(sy.InputError, match=r"shape \(3, 2\) in preds and \(2, 3\) in target"):
        sy.evaluate(["mean_iou"], target=target, preds=[each.T for each in target])
    area = sy.metrics.PerExample(lambda target, preds: target.shape[0] * preds.shape[0], name="area")
    assert sy.evaluate([area], target=target, preds=[each.T for each in target], ids=[0, 1])["area"] == 4


def test_weighted_kappa_takes_its_distances_from_the_order_of_all_classes():
    order = ["low", "medium", "high", "extreme"]
    inputs = {"target": ["low", "high", "extreme", "medium"], "preds": ["high", "high", "extreme", "low"]}
    with pytest.raises(sy.InputError, match="in order in classes="):
        sy.evaluate(["cohen_kappa_quadratic"], **inputs)
    numbers = {name: [order.index(label) for label in labels] for name, labels in inputs.items()}
    for given in ({**inputs, "classes": order}, numbers):
        report = sy.evaluate(["cohen_kappa_quadratic"], groups={"g": [0, 0, 0, 1]}, **given)
        for part, size in ((report, 4), (report.slices["g"][0], 3)):
            expected = sk.cohen_kappa_score(*(own[:size] for own in inputs.values()), labels=order, weights="quadratic")
            assert part["cohen_kappa_quadratic"] == pytest.approx(expected)


@pytest.mark.parametrize("keep", ["rows", "totals"])
def test_a_slices_confusion_matrix_has_the_text_labels_of_the_whole_set(keep):
    inputs = {"preds": list("abca"), "target": list("abcb"), "groups": {"g": [0, 0, 1, 1]}}
    matrix = sy.evaluate(["confusion_matrix"], keep=keep, **inputs).slices["g"][1]["confusion_matrix"]
    assert matrix.tolist() == [[0, 0, 0], [1, 0, 0], [0, 0, 1]]
