"""Lists are sequences if their lengths differ anywhere in the set, however it is cut into batches and ranks."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import steelyard as sy

LENGTHS = [3, 3, 3, 3, 1, 0, 2, 2, 5, 3]
IDS = list(range(len(LENGTHS)))


def ragged(values, lengths=LENGTHS):
    return [part.tolist() for part in np.split(values, np.cumsum(lengths)[:-1])]


def record_of(names, inputs, rows, size, keep="rows", **options):
    evaluator = sy.Evaluator(names, keep=keep)
    for start in range(0, len(rows), size):
        batch = {name: [values[row] for row in rows[start : start + size]] for name, values in inputs.items()}
        evaluator.update(**batch, **options)
    return sy.Record.from_bytes(evaluator.record().to_bytes())


def check_every_batching(expected, inputs, keep="rows", **options):
    names = list(expected)
    whole = sy.score(record_of(names, inputs, IDS, len(IDS), keep, **options))
    assert dict(whole) == pytest.approx(expected)
    records = [record_of(names, inputs, IDS, size, keep, **options) for size in (1, 2, 3)]
    for ranks in ([IDS[:4], IDS[4:]], [[row] for row in IDS]):
        records.append(sy.merge(*(record_of(names, inputs, rows, 2, keep, **options) for rows in ranks)))
    for report in map(sy.score, records):
        assert (dict(report), report.digest) == (dict(whole), whole.digest)


@pytest.fixture
def binary():
    random = np.random.default_rng(0)
    return random.normal(size=sum(LENGTHS)), random.integers(0, 2, sum(LENGTHS))


@pytest.mark.filterwarnings("ignore:coverage was not checked")
@pytest.mark.parametrize("keep", ["rows", "totals"])
def test_binary_logits(binary, keep):
    logits, target = binary
    expected = {
        "accuracy": sk.accuracy_score(target, logits > 0),
        "f1_macro": sk.f1_score(target, logits > 0, average="macro"),
        "cross_entropy": sk.log_loss(target, special.expit(logits)),
    }
    more = {"ids": IDS} if keep == "rows" else {}  # totals without ids fold every row
    if keep == "rows":
        expected["auroc"] = sk.roc_auc_score(target, logits)
    check_every_batching(expected, {"logits": ragged(logits), "target": ragged(target), **more}, keep)


def test_what_only_sequences_allow_is_refused_only_if_the_lengths_never_differ(binary):
    logits, target = binary
    inputs = {"logits": ragged(logits), "target": ragged(np.array(["no", "yes"])[target]), "ids": IDS}
    expected = {"accuracy": sk.accuracy_score(target, logits > 0)}
    check_every_batching(expected, inputs, classes=["no", "yes"])
    with pytest.raises(sy.InputError, match="classes"):
        sy.score(record_of(["accuracy"], inputs, IDS[:4], 1, classes=["no", "yes"]))


@pytest.mark.filterwarnings("ignore:coverage was not checked")
@pytest.mark.parametrize("keep", ["rows", "totals"])
@pytest.mark.parametrize("masked", [False, True])
def test_r2_and_correlations(keep, masked):
    target, preds = np.random.default_rng(0).normal(size=(2, sum(LENGTHS)))
    inputs = {"preds": ragged(preds), "target": ragged(target)}
    if masked:
        mask = np.arange(len(target)) % 4 > 0
        inputs["mask"], target, preds = ragged(mask), target[mask], preds[mask]
    expected = {
        "r2": sk.r2_score(target, preds),
        "pearson": stats.pearsonr(target, preds)[0],
        "rmse": sk.root_mean_squared_error(target, preds),
    }
    if keep == "rows":
        expected["spearman"] = stats.spearmanr(target, preds)[0]
    check_every_batching(expected, inputs, keep)


def test_images_of_different_sizes_are_pooled_at_batch_size_one():
    random = np.random.default_rng(0)
    target, preds = ([random.normal(size=(2, 2 + row // 4)) for row in IDS] for _ in range(2))
    expected = sk.r2_score(*(np.concatenate(side, axis=None) for side in (target, preds)))
    check_every_batching({"r2": expected}, {"preds": preds, "target": target, "ids": IDS})


def test_lists_of_one_length_stay_columns():
    random = np.random.default_rng(0)
    logits, target = random.normal(size=(len(IDS), 3)), random.integers(0, 2, (len(IDS), 3))
    expected = {"accuracy": sk.accuracy_score(target, logits > 0), "auroc": sk.roc_auc_score(target, logits)}
    check_every_batching(expected, {"logits": logits.tolist(), "target": target.tolist(), "ids": IDS})
    check_every_batching(
        {"r2": sk.r2_score(target, logits)}, {"preds": list(logits), "target": list(target), "ids": IDS}
    )
    as_lists = sy.evaluate(["r2"], preds=logits.tolist(), target=target.tolist())
    assert as_lists.digest == sy.evaluate(["r2"], preds=logits, target=target).digest


def test_slices_of_totals_follow_the_set():
    inputs = {"preds": [[1.0, 2], [2, 5], [3, 3, 1]], "target": [[1.0, 3], [2, 4], [3, 5, 0]]}
    parts = [
        sy.evaluate(["r2"], keep="totals", groups={"g": ["a"]}, **{name: [rows[at]] for name, rows in inputs.items()})
        for at in range(3)
    ]
    with pytest.warns(UserWarning, match="coverage"):
        report = sy.score(sy.merge(*(part.record for part in parts)))
    assert report.slices["g"]["a"]["r2"] == pytest.approx(sk.r2_score([1, 3, 2, 4, 3, 5, 0], [1, 2, 2, 5, 3, 3, 1]))


def test_columns_of_an_array_do_not_become_sequences():
    evaluator = sy.Evaluator(["r2"])
    evaluator.update(preds=[[1.0, 2]], target=[[1.0, 3]], ids=[0])
    evaluator.update(preds=np.array([[2.0, 5]]), target=np.array([[2.0, 4]]), ids=[1])
    with pytest.raises(sy.InputError, match="number of outputs"):
        evaluator.update(preds=[[1.0, 2, 3]], target=[[1.0, 2, 3]], ids=[2])
    assert evaluator.compute()["r2"] == pytest.approx(sk.r2_score([[1, 3], [2, 4]], [[1, 2], [2, 5]]))


TAGGED = [["B-PER", "I-PER", "O"], ["B-LOC"]]


def test_small_batches_of_lists_are_copied_before_they_wait():
    evaluator, ids = sy.Evaluator(["span_f1"]), np.arange(2)
    for _ in range(4):
        preds = [list(tags) for tags in TAGGED]
        evaluator.update(preds=preds, target=TAGGED, ids=ids)
        preds[1][0] = "O"
        ids += 2
    report = evaluator.compute()
    assert (report["span_f1"], report.examples) == (1, 8)


def test_a_malformed_batch_of_lists_is_refused_at_once_and_a_bad_value_by_its_id():
    evaluator = sy.Evaluator(["span_f1"])
    for first in (0, 2):
        evaluator.update(preds=TAGGED, target=TAGGED, ids=[first, first + 1])
    with pytest.raises(sy.InputError, match="ids do not say where spans begin"):
        evaluator.update(preds=[[1, 2, 0], [3]], target=TAGGED, ids=[4, 5])
    evaluator.update(preds=[TAGGED[0], ["O", "O"]], target=TAGGED, ids=[4, 5])
    with pytest.raises(sy.InputError, match="example 5 has 1 entries in target and 2 in preds"):
        evaluator.compute()


@pytest.mark.parametrize("low", [-1, 2**62])
def test_lists_of_few_labels_hash_alike_in_large_batches_and_alone(low):
    labels = ragged(low + np.random.default_rng(0).integers(0, 3, 30 * sum(LENGTHS)), 30 * LENGTHS)
    inputs = {"values": np.zeros(len(labels)), "inputs": labels}
    together = sy.evaluate(["mean"], **inputs).record.table["input_hash"]
    for at in range(10):
        alone = sy.evaluate(["mean"], **{name: own[at : at + 1] for name, own in inputs.items()})
        assert alone.record.table["input_hash"][0] == together[at]
