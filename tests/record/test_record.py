"""Records on disk, and records merged."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import steelyard as sy


def record(metrics=("accuracy",), **inputs):
    evaluator = sy.Evaluator(metrics)
    evaluator.update(**inputs)
    return evaluator.record()


@pytest.fixture
def saved(tmp_path):
    made = record(preds=[1, 0, 1], target=[1, 1, 1], ids=["c", "a", "b"], groups={"lang": ["en", None, "de"]})
    made.signed({"model": "tiny"}).save(tmp_path / "record.parquet")
    return tmp_path / "record.parquet"


def test_a_saved_record_opens_in_pandas_and_scores_by_itself(saved):
    assert pd.read_parquet(saved)[["id", "labels.pred"]].to_numpy().tolist() == [["c", 1], ["a", 0], ["b", 1]]
    report = sy.score(sy.Record.load(saved))
    assert (report["accuracy"], report.signature) == (2 / 3, {"model": "tiny"})
    assert list(report.slices["lang"]) == ["de", "en", None]


def test_the_digest_of_stored_rows_never_changes(saved):
    assert sy.Record.load(saved).digest == "6f9777cb7347de669421b48fb82f2e07"


def test_what_is_not_a_whole_record_is_refused(saved, tmp_path):
    table = pq.read_table(saved)
    newer = table.schema.metadata[b"steelyard"].replace(b'"format": 2', b'"format": 3')
    pq.write_table(table.replace_schema_metadata({"steelyard": newer}), tmp_path / "newer")
    pq.write_table(pa.table({"a": [1]}), tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:-20])
    for name, cause in [("newer", "format 3"), ("foreign", "no Steelyard metadata"), ("cut", "cut"), ("no", "No such")]:
        with pytest.raises(sy.InputError, match=cause):
            sy.Record.load(tmp_path / name)


def test_a_flipped_bit_in_the_rows_is_noticed(tmp_path):
    record(["mean"], values=np.random.default_rng(0).normal(size=5000)).save(tmp_path / "r")
    data = bytearray((tmp_path / "r").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "r").write_bytes(data)
    with pytest.raises(sy.InputError, match="cannot be read"):
        sy.Record.load(tmp_path / "r")


def flipped(data):
    """The data with one bit flipped, once for every byte."""
    for at, bit in enumerate(np.random.default_rng(0).integers(0, 8, len(data)).tolist()):
        yield data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def contents(record):
    return record.table.to_pylist(), record.statistics, record.metrics, record.facts, record.signature, record.repeats


@pytest.mark.parametrize("form", ["file", "bytes"])
def test_no_flipped_bit_changes_a_record_unnoticed(saved, form):
    def load(data):
        if form == "bytes":
            return sy.Record.from_bytes(data)
        saved.write_bytes(data)
        return sy.Record.load(saved)

    original, opened = sy.Record.load(saved), 0
    for data in flipped(saved.read_bytes() if form == "file" else bytes(original.to_bytes())):
        try:
            assert contents(load(data)) == contents(original)
            opened += 1
        except sy.InputError as error:
            assert "damaged" in str(error)
    assert opened <= 16  # the bytes that announce the checksum


def test_a_record_that_was_saved_again_opens_and_its_metadata_is_still_checked(saved):
    original = contents(sy.Record.load(saved))
    pq.write_table(pq.read_table(saved), saved)
    assert contents(sy.Record.load(saved)) == original
    data = saved.read_bytes()
    for old, new in ((b"tiny", b"tinx"), (b"labels.pred", b"labels.qred")):
        saved.write_bytes(data.replace(old, new))
        with pytest.raises(sy.InputError, match="damaged"):
            sy.Record.load(saved)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def fail(table, file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(pq, "write_table", fail)
    with pytest.raises(OSError, match="No space"):
        sy.Record.load(saved).save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_of_repeats_that_differ_the_earliest_in_its_stream_stays_then_the_lowest_rank():
    first = record(["sum"], values=[1, 10, 100], ids=[0, 1, 2])
    second = record(["sum"], values=[200, 20, 1000], ids=[2, 1, 3])
    report = sy.score(sy.merge(first, second))
    assert (report["sum"], report.repeats) == (1 + 10 + 200 + 1000, 2)
    assert "2 of the 2 repeated examples" in report.warnings[0]


@pytest.mark.parametrize("metric", ["accuracy", "cross_entropy"])
def test_one_id_with_two_targets_is_an_error(metric):
    halves = [record([metric], logits=[[0.0, 0.0]], target=[target], ids=["q-7"]) for target in (0, 1)]
    with pytest.raises(sy.InputError, match="'q-7' came with two different targets"):
        sy.merge(*halves)


def test_a_copy_that_is_masked_out_whole_yields_to_the_real_one():
    filler = record(preds=[[0, 0]], target=[[1, 1]], mask=[[0, 0]], ids=[5])
    report = sy.score(sy.merge(filler, record(preds=[[1, 1]], target=[[1, 1]], ids=[5], multilabel=False)))
    assert (report["accuracy"], report.warnings) == (1, ())


def test_records_that_do_not_belong_together_are_refused():
    base = record(logits=[[0.0, 1.0]], target=[1], ids=[0]).signed({"model": "a"})
    others = {
        "different metrics": record(["mean"], values=[1], ids=[1]),
        "number of classes: 2 for some examples and 3": record(logits=[[0.0, 1.0, 2.0]], target=[1], ids=[1]),
        "id.* came with some examples": record(logits=[[0.0, 1.0]], target=[1]),
        "id holds numbers for some examples and text": record(logits=[[0.0, 1.0]], target=[1], ids=["1"]),
        "model is 'a' and 'b'": base.signed({"model": "b"}),
    }
    for cause, other in others.items():
        with pytest.raises(sy.InputError, match=cause):
            sy.merge(base, other)


def test_a_metric_that_the_record_cannot_serve_is_a_clear_error():
    made = record(logits=[[0.0, 1.0]], target=[1])
    assert sy.score(made, ["f1"])["f1"] == 1
    with pytest.raises(sy.InputError, match=r"auroc: needs the statistic class_scores .* holds only labels"):
        sy.score(made, ["auroc"])
    with pytest.raises(sy.InputError, match="version 0"):
        sy.score(dataclasses.replace(made, statistics={"labels": 0}))


@pytest.mark.parametrize(("shape", "classes"), [((30,), (3,)), ((30, 4), (3,)), ((30, 4), ())])
def test_kept_class_scores_serve_other_metrics_later(shape, classes):
    random, names = np.random.default_rng(0), ["f1_macro", "cross_entropy", "brier"]
    target = random.integers(0, 2, shape)
    target[random.random(shape) < 0.2] = -100
    inputs = {"target": target, "logits": random.normal(size=shape + classes), "multilabel": not classes}
    later = sy.score(sy.evaluate([], also=[sy.metrics.ClassScores()], **inputs).record, names)
    assert dict(later) == dict(sy.evaluate(names, **inputs))


def test_the_digest_tells_apart_any_change_to_the_scored_rows():
    base = {"preds": [1, 0, 1], "target": [1, 1, 0], "ids": [0, 1, 2]}
    changes = [{}, {"preds": [0, 1, 1]}, {"target": [1, 0, 1]}, {"ids": [0, 1, 3]}, {"weight": [1, 1, 2]}]
    changes += [{"preds": base["target"], "target": base["preds"]}, {"mask": [1, 1, 0]}]
    assert len({record(**{**base, **change}).digest for change in changes}) == len(changes)


def test_take_gives_the_record_of_some_rows():
    made = record(["sum"], values=[1, 2, 4])
    parts = [made.take(rows) for rows in ([2, 0], pd.Series([False, True, True]), [])]
    assert [sy.score(part)["sum"] for part in parts] == [5, 6, 0]
    with pytest.raises(sy.InputError, match="has 3 rows"):
        made.take([3])


def test_a_folder_and_an_option_of_a_later_version_are_refused_with_advice(tmp_path):
    with pytest.raises(sy.InputError, match="it is a folder; name a file"):
        sy.Record.load(tmp_path)
    later = {"sum": {"module": "steelyard", "class": "Sum", "options": {"novel": 1}}}
    with pytest.raises(sy.InputError, match=r"'novel'.*upgrade"):
        sy.score(dataclasses.replace(record(["sum"], values=[1]), metrics=later))


def test_a_loaded_state_is_recorded_for_the_metrics_of_the_evaluator_that_loads_it():
    first, second = sy.Evaluator(["sum"]), sy.Evaluator(["max"])
    first.update(values=[1, 2])
    second.load_state_dict(first.state_dict())
    assert sy.score(second.record()) == {"max": 2}


def test_a_repeat_that_differs_only_by_rounding_is_dropped_without_a_warning():
    first, second = record(["sum"], values=[1.0, 2.0], ids=[0, 1]), record(["sum"], values=[3.0, 1 + 1e-7], ids=[2, 0])
    report = sy.score(sy.merge(first, second))
    assert (report["sum"], report.repeats, report.warnings) == (6, 1, ())
