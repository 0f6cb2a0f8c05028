"""Ids that repeat: copies of an example are dropped, and different examples that share ids are refused."""

import numpy as np
import pytest
from torch.utils.data import DistributedSampler

import steelyard as sy
from tests.distributed.simulated import simulate

SHARED_IDS = "different examples seem to share ids"


def padded_by_torch(examples, ranks):
    return [list(DistributedSampler(range(examples), ranks, rank)) for rank in range(ranks)]


def padded_by_accelerate(examples, ranks, batch):
    from accelerate.data_loader import BatchSamplerShard
    from torch.utils.data import BatchSampler

    batches = BatchSampler(np.random.default_rng(0).permutation(examples).tolist(), batch, drop_last=False)
    return [np.concatenate(list(BatchSamplerShard(batches, ranks, rank))) for rank in range(ranks)]


def on_ranks(streams, output):
    """For each rank, the examples that an Evaluator and a Collector found, or their errors."""

    def evaluate(rank, group):
        ids = np.asarray(streams[rank])
        return sy.evaluate(["mean"], values=output(rank, ids), ids=ids, group=group, local=False).examples

    def collect(rank, group):
        collector, ids = sy.Collector(group=group), np.asarray(streams[rank])
        collector.add({"out": output(rank, ids), "text": ["same"] * len(ids)}, ids=ids)
        return len(collector.gather())

    return [*simulate(evaluate, len(streams)), *simulate(collect, len(streams))]


def dropout(rank, ids):
    return np.random.default_rng(rank).normal(size=len(ids))


@pytest.mark.parametrize(("examples", "ranks"), [(5, 2), (1, 3), (41, 4), (2, 5)])
def test_the_padding_of_torchs_sampler_is_dropped_whatever_its_outputs(examples, ranks):
    assert set(on_ranks(padded_by_torch(examples, ranks), dropout)) == {examples}


@pytest.mark.parametrize(
    ("examples", "ranks", "batch"), [(33, 2, 16), (100, 3, 32), (65, 4, 16), (20, 4, 16), (17, 2, 16), (5, 2, 8)]
)
def test_the_padding_of_accelerate_is_dropped_whatever_its_outputs(examples, ranks, batch):
    assert set(on_ranks(padded_by_accelerate(examples, ranks, batch), dropout)) == {examples}


def test_replicas_whose_outputs_differ_in_the_last_bits_count_once():
    def output(rank, ids):
        return np.float32(np.sin(ids)) + np.float32(rank * 3e-7)

    assert set(on_ranks([range(100)] * 3, output)) == {100}


@pytest.mark.parametrize(
    "streams",
    [
        [range(100)] * 2,
        [range(2)] * 2,
        [range(100), range(3)],
        [np.random.default_rng(rank).permutation(50) for rank in range(3)],
        [range(100), range(1, 101)],
        [[*range(10)] * 5],
        [[*range(8), *range(8), *range(4)]] * 2,
        [[*range(rank, 100, 2), *range(rank, 49, 2)] for rank in range(2)],
    ],
    ids=["ranks", "tiny", "uneven", "shuffled", "offset", "batches", "batches and ranks", "two sets"],
)
def test_examples_that_are_numbered_alike_are_refused(streams):
    for outcome in on_ranks(streams, dropout):
        assert isinstance(outcome, sy.InputError)
        assert SHARED_IDS in str(outcome)


def part(ids, values, **more):
    return sy.evaluate(["mean"], values=values, ids=ids, **more).record


def test_merge_refuses_parts_numbered_from_zero_unless_their_inputs_are_equal():
    for first, second in (([1] * 100, [3] * 100), (range(0, 200, 2), range(1, 200, 2))):
        with pytest.raises(sy.InputError, match=f"at least 100 rows .* {SHARED_IDS}.* inputs="):
            sy.merge(part(range(100), first), part(range(100), second))
    texts = [f"text {n}" for n in range(100)]
    assert len(sy.merge(*(part(range(100), [value] * 100, inputs=texts) for value in (1, 3)))) == 100


def test_equal_targets_do_not_prove_that_examples_are_the_same():
    target = np.arange(100) // 10  # a set sorted by class, dealt to two ranks in turn
    parts = [sy.evaluate(["accuracy"], preds=p, target=target, ids=range(100)).record for p in (target, target % 9)]
    with pytest.raises(sy.InputError, match=SHARED_IDS):
        sy.merge(*parts)


def test_sequences_are_compared_by_length_and_value():
    values = [[1.0], [2.0, 3.0], [4.0, 5.0, 6.0]]
    rounded = [[value * (1 + 1e-7) for value in row] for row in values]
    assert len(sy.merge(part(range(3), values), part(range(3), rounded))) == 3
    with pytest.raises(sy.InputError, match="at least 2 rows"):
        sy.merge(part(range(3), values), part(range(3), [[1.0, 0.0], rounded[1], [4.0, 5.0, 7.0]]))


def test_jobs_that_overlap_merge_and_the_report_counts_the_other_outputs():
    report = sy.score(sy.merge(part(range(60), [1] * 60), part(range(40, 100), [3] * 60)))
    assert (report.examples, report.warnings[0][:21]) == (100, "20 of the 20 repeated")


def test_a_record_without_ids_does_not_merge_with_itself():
    record = part(None, [1, 2])
    assert len(sy.merge(record, part(None, [1, 2]))) == 4
    with pytest.raises(sy.InputError, match="give each part once"):
        sy.merge(record, record)


def test_a_resumed_evaluation_may_see_its_rows_again_with_other_outputs():
    def resume(rank, group):
        before, after = (sy.Evaluator(["sum"], group=group) for _ in range(2))
        before.update(values=[1] * 40, ids=range(rank, 80, 2))
        after.load_state_dict(before.state_dict())
        after.update(values=[2] * 50, ids=range(rank, 100, 2))
        report = after.compute()
        return report["sum"], report.examples, report.repeats

    assert simulate(resume, 2) == [(120, 100, 80)] * 2


CANDIDATES = {
    "query": ["q1", "q1", "q2", "q2"],
    "ids": ["d1", "d2", "d1", "d2"],
    "target": [1, 0, 1, 0],
    "scores": [0.9, 0.5, 0.2, 0.7],
}


def candidates(*rows, **options):
    return sy.evaluate(["mrr"], **{key: [column[at] for at in rows] for key, column in CANDIDATES.items()}, **options)


def test_a_document_is_an_example_under_each_of_its_queries():
    whole = candidates(0, 1, 2, 3, expect=4)
    assert (whole["mrr"], whole.repeats) == (0.75, 0)
    merged = sy.score(sy.merge(candidates(3, 2, 0).record, candidates(1, 0).record), expect=4)
    assert (merged["mrr"], merged.repeats, merged.record.table) == (0.75, 1, whole.record.table)
    assert sy.evaluate(["mrr"], **{**CANDIDATES, "target": [1, 0, 0, 1], "ids": [7, 8, 7, 8]})["mrr"] == 1
