"""keep="totals": the same bits as rows, from a state that does not grow."""

import numpy as np
import pytest
from torch.utils.data import DistributedSampler

import steelyard as sy

NAMES = ["accuracy", "f1_macro", "mcc", "cross_entropy", "mean", "std", "max", "confusion_matrix", "auroc_binned"]
SIZE = 200_003
RANDOM = np.random.default_rng(0)
TARGET = RANDOM.integers(0, 2, SIZE)
LOGITS = RANDOM.normal(TARGET, 1).astype(np.float32)
GROUP = np.where((np.arange(SIZE) > 5000) & (np.arange(SIZE) < 5100), "rare", np.where(TARGET, "a", "b"))


def feed(indices, keep, *, ids=True):
    evaluator = sy.Evaluator(NAMES, keep=keep)
    for part in np.array_split(indices, len(indices) // 5000):
        inputs = {"logits": LOGITS[part], "target": TARGET[part], "values": LOGITS[part], "groups": {"g": GROUP[part]}}
        evaluator.update(**inputs, ids=part if ids else None)
    return evaluator


@pytest.mark.parametrize("ids", [True, False])
def test_totals_give_the_values_slices_and_digest_of_rows(ids):
    rows, totals = (feed(np.arange(SIZE), keep, ids=ids).compute() for keep in ("rows", "totals"))
    assert totals.to_json() == rows.to_json()
    assert totals.record.table.num_rows <= 25_000 * ids


def test_a_samplers_trailing_repeats_are_dropped(tmp_path):
    for rank in range(3):
        indices = np.array(list(DistributedSampler(range(SIZE), 3, rank, shuffle=True)))
        feed(indices, "totals").record().save(tmp_path / str(rank))
    report = sy.score(sy.merge(*map(sy.Record.load, tmp_path.iterdir())), expect=SIZE)
    assert report.to_json() == {**feed(np.arange(SIZE), "rows").compute().to_json(), "repeats": 1}
    assert not [warning for warning in report.warnings if "coverage" in warning]


def totals(*batches, **options):
    evaluator = sy.Evaluator(["sum"], keep="totals", **options)
    for ids in batches:
        for start in range(0, len(ids), 500):
            evaluator.update(values=np.ones(len(ids[start : start + 500])), ids=ids[start : start + 500])
    return evaluator


@pytest.mark.parametrize("first", [0, -150_000, 2**63 + 5])
@pytest.mark.parametrize("again", [10, 5000, 69_000], ids=["from the start", "long folded", "just before"])
def test_a_repeat_in_the_middle_is_refused(first, again):
    ids = np.arange(0, 140_000 * 20, 20, dtype=np.uint64 if first > 0 else np.int64) + first
    assert totals(ids).compute()["sum"] == len(ids)
    with pytest.raises(sy.InputError, match=f'id {ids[again]} came twice, .* use keep="rows"'):
        totals(ids[:70_000], ids[again : again + 1], ids[70_000:]).compute()


def test_parts_that_overlap_beyond_their_ends_are_refused():
    even, odd = (totals(np.arange(start, 20_000, 2)).record() for start in (0, 1))
    assert sy.score(sy.merge(even, odd))["sum"] == 20_000
    for other in (np.arange(10_000, 30_000), np.array([10_000])):
        with pytest.raises(sy.InputError, match="id 10000 came twice"):
            sy.merge(even, totals(other).record())


@pytest.mark.parametrize("ids", [range(5000), [f"n{n}" for n in range(5000)], None])
def test_totals_merged_with_themselves_are_refused(ids):
    record = sy.evaluate(["sum"], values=np.ones(5000), keep="totals").record if ids is None else totals(ids).record()
    with pytest.raises(sy.InputError, match="hold the same examples"):
        sy.merge(record, sy.Record.from_bytes(record.to_bytes()))


def test_equal_totals_of_different_examples_merge():
    parts = [sy.evaluate(["sum"], values=np.ones(50), keep="totals").record for _ in range(2)]
    assert sy.score(sy.merge(*parts))["sum"] == 100


@pytest.mark.parametrize("ids", [[f"n{n}" for n in range(5000)], np.arange(5000) << 40], ids=["text", "sparse"])
def test_ids_that_cannot_be_remembered_need_a_count_or_the_callers_word(ids):
    with pytest.raises(sy.InputError, match=r"Pass expect= .* Evaluator\(distinct=True\)"):
        totals(ids).compute()
    with pytest.raises(sy.InputError, match="expected 5,000 examples and found 5,001"):
        totals(ids[:3000], ids[2000:2001], ids[3000:], expect=5000).compute()
    assert totals(ids, expect=5000).compute() == totals(ids, distinct=True).compute() == {"sum": 5000}
    assert totals(ids[:100]).compute() == {"sum": 100}


def test_the_ids_of_millions_of_examples_take_little_room_and_survive_a_checkpoint():
    evaluator, sizes = sy.Evaluator(["sum"], keep="totals"), []
    for start in range(0, 8_000_000, 4000):
        evaluator.update(values=np.ones(1000), ids=np.arange(start, start + 4000, 4))
        if start in (800_000, 7_996_000):
            sizes.append(len(evaluator.state_dict()["record"]))
    assert sizes[1] < sizes[0] + 5000
    resumed = sy.Evaluator(["sum"], keep="totals")
    resumed.load_state_dict(evaluator.state_dict())
    resumed.update(values=[1.0], ids=[3_000_001])
    assert len(resumed.record()) == 2_000_001
    resumed.update(values=[1.0], ids=[3_000_000])
    with pytest.raises(sy.InputError, match="id 3000000 came twice"):
        resumed.compute()


def test_what_needs_rows_is_refused():
    with pytest.raises(sy.InputError, match="auroc, median: needs every row"):
        sy.Evaluator(["accuracy", "auroc", "median"], keep="totals")
    inputs = {"preds": [0, 1, 1], "target": [0, 1, 0], "keep": "totals"}
    assert sy.evaluate(["accuracy"], interval=0.9, **inputs).intervals["accuracy"][0] > 0
    with pytest.raises(sy.InputError, match="f1: its interval is a bootstrap"):
        sy.evaluate(["f1"], interval=0.9, **inputs)
    with pytest.raises(sy.InputError, match=r"mcc: .* for other metrics"):
        sy.score(sy.evaluate(["accuracy"], **inputs).record, ["mcc"])


@pytest.mark.parametrize("kind", ["logits", "probs", "scores"])
def test_binned_auroc_is_within_the_bound_that_it_states(kind):
    outputs = {"logits": LOGITS, "probs": 1 / (1 + np.exp(-LOGITS.astype(float) - 12)), "scores": LOGITS + 1000}[kind]
    report = sy.evaluate(["auroc", "auroc_binned"], target=TARGET, ids=range(SIZE), **{kind: outputs})
    bound = float(report.warnings[0].split("within ")[1].split()[0])
    assert abs(report["auroc"] - report["auroc_binned"]) <= bound < (0.5 if kind == "scores" else 0.001)


def test_rows_past_the_budget_warn_once():
    evaluator = sy.Evaluator(["mean"], budget=1 << 20)
    with pytest.warns(RuntimeWarning, match='keep="totals"') as caught:
        for _ in range(10_000_000 // LOGITS.nbytes):  # small batches wait, and are measured some megabytes at a time
            evaluator.update(values=LOGITS)
    assert len(caught) == 1


def test_rows_folded_in_blocks_give_the_same_bits(monkeypatch):
    inputs = {"logits": LOGITS[:300].reshape(100, 3), "target": TARGET[:300].reshape(100, 3), "weight": np.arange(100)}
    inputs |= {"mask": LOGITS[300:600].reshape(100, 3) > 0, "multilabel": False}
    whole = sy.evaluate(NAMES[:4], **inputs).to_json()
    monkeypatch.setattr("steelyard.record.rows._BLOCK", 3)
    assert sy.evaluate(NAMES[:4], **inputs).to_json() == whole


def test_with_nothing_scored_totals_are_as_undefined_as_rows():
    inputs = {name: [[1, 0], [0, 1]] for name in ("values", "preds", "target")}
    inputs |= {"mask": [[0, 0], [1, 1]], "groups": {"g": ["masked", "real"]}, "multilabel": False}
    names = ["max", "max_error", "r2(outputs=pooled)", "f1_per_class", "confusion_matrix"]
    assert sy.evaluate(names, keep="totals", **inputs).to_json() == sy.evaluate(names, **inputs).to_json()


def test_loaded_totals_refuse_other_metrics_and_a_replay():
    before, inputs = sy.Evaluator(["accuracy"], keep="totals"), {"preds": TARGET[:1000], "target": TARGET[:1000]}
    for start in range(0, 9000, 1000):
        before.update(**inputs, ids=range(start, start + 1000))
    with pytest.raises(sy.InputError, match="for the same metrics"):
        sy.Evaluator(["mcc"], keep="totals").load_state_dict(before.state_dict())
    before.load_state_dict(before.state_dict())
    with pytest.raises(sy.InputError, match="hold these examples already"):
        before.update(**inputs, ids=range(1000))
