"""The evaluator's life cycle, alone and on real gloo processes."""

import copy
import io
import os
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

import steelyard as sy
from steelyard.errors import SteelyardWarning
from tests.ranks import attempt, run_scenarios, values

NAMES = ["accuracy", "f1_macro", "mcc", "auroc", "cross_entropy", "confusion_matrix", "f1_per_class"]
RANDOM = np.random.default_rng(0)
LOGITS, TARGET = torch.tensor(RANDOM.normal(size=(41, 3))).bfloat16(), torch.tensor(RANDOM.integers(0, 3, 41))


def batch(ids):
    ids = torch.as_tensor(ids)
    return {"logits": LOGITS[ids], "target": TARGET[ids], "ids": ids, "groups": {"odd": ids % 2}}


def whole(**options):
    return sy.evaluate(NAMES, **batch(range(41)), **options)


def test_update_after_compute_needs_a_fresh_start():
    evaluator = sy.Evaluator(["sum"])
    for epoch in (1, 2):
        with evaluator:
            evaluator.update(values=[epoch], ids=[0])
            assert evaluator.compute()["sum"] == evaluator.compute()["sum"] == epoch
    with pytest.raises(sy.InputError, match=r"call reset\(\)"):
        evaluator.update(values=[3], ids=[0])
    evaluator.reset()
    assert evaluator.compute().examples == 0


def test_a_malformed_batch_is_refused_at_once_and_changes_nothing():
    evaluator = sy.Evaluator(NAMES)
    for ids in (range(10), range(10, 20)):
        evaluator.update(**batch(ids))
    for change in ({"logits": torch.zeros(21, 4)}, {"weight": torch.ones(21)}, {"target": TARGET}, {"ids": ["a"] * 21}):
        with pytest.raises(sy.InputError):
            evaluator.update(**{**batch(range(20, 41)), **change})
    evaluator.update(**batch(range(20, 41)))
    assert evaluator.compute().to_json() == whole().to_json()


def test_a_bad_value_is_held_back_until_compute_and_never_forgotten():
    evaluator = sy.Evaluator(["mean"])
    for value in (1.0, np.nan, 2.0):
        evaluator.update(values=np.array([0, value]))
    for finish in (evaluator.compute, evaluator.record, evaluator.compute):
        with pytest.raises(sy.InputError, match=r"mean: values of example 3 \(counted from 0"):
            finish()


def test_expect_names_what_is_missing_and_what_is_extra():
    with pytest.raises(
        sy.InputError, match=r"expected 5 examples and found 3: 2 missing \(if ids count from 0: 1, 4\)"
    ):
        sy.evaluate(["sum"], values=[1] * 4, ids=[3, 0, 2, 0], expect=5)
    with pytest.raises(sy.InputError, match="pass ids= so that its repeats are dropped"):
        sy.evaluate(["sum"], values=[1] * 6, expect=5)


def test_without_ids_the_report_says_that_coverage_was_not_checked():
    evaluator = sy.Evaluator(["sum"], distinct=True)
    evaluator.update(values=[1])
    assert "coverage was not checked" in str(evaluator.compute())
    assert whole().warnings == ()


def test_a_set_that_is_given_at_once_needs_no_ids():
    assert sy.evaluate(["sum"], values=[1]).warnings == ()


def test_missing_ids_are_a_warning_only_where_nothing_accounts_for_the_examples():
    def run(**options):
        evaluator = sy.Evaluator(["sum"], **options)
        evaluator.update(values=[1])
        return evaluator.compute()

    with pytest.warns(SteelyardWarning, match="coverage was not checked") as caught:
        run()
    assert caught[0].filename == __file__
    with pytest.warns(SteelyardWarning, match="outputs that differ"):
        sy.evaluate(["sum"], values=[1, 2, 3], ids=[0, 1, 0])
    with warnings.catch_warnings(action="error"):
        assert run(expect=1) == run(distinct=True) == sy.evaluate(["sum"], values=[1]) == {"sum": 1}


def in_four_threads(work, batches):
    threads = [threading.Thread(target=lambda at=at: [work(ids) for ids in batches[at::4]]) for at in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("keep", ["rows", "totals"])
def test_threads_may_share_an_evaluator(keep):
    values, evaluator = np.random.default_rng(1).normal(size=64_000), sy.Evaluator(["mean"], keep=keep)
    in_four_threads(lambda ids: evaluator.update(values=values[ids], ids=ids), np.arange(64_000).reshape(-1, 16))
    assert evaluator.compute().to_json() == sy.evaluate(["mean"], values=values, ids=np.arange(64_000)).to_json()


def test_threads_may_share_a_collector():
    collector = sy.Collector(budget=1 << 20)
    in_four_threads(lambda ids: collector.add({"a": ids, "b": -ids}, ids=ids), np.arange(64_000).reshape(-1, 16))
    result = collector.gather().padded()
    assert result["a"].tolist() == (-result["b"]).tolist() == list(range(64_000))


@pytest.mark.parametrize("keep", ["rows", "totals"])
def test_state_rides_in_a_torch_checkpoint_and_survives_entering_with(keep):
    before, file = sy.Evaluator(["f1_macro"], keep=keep), io.BytesIO()
    before.update(**batch(range(25)))
    torch.save(before.state_dict(), file)
    after = sy.Evaluator(["f1_macro"], keep=keep, expect=41)
    after.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    with after:
        after.update(**batch(range(20, 41)))
        assert after.compute().digest == sy.evaluate(["f1_macro"], **batch(range(41))).digest
    with pytest.raises(sy.InputError, match="different metrics"):
        sy.Evaluator(["mean"]).load_state_dict(before.state_dict())


def test_a_finished_evaluation_stays_finished_through_a_checkpoint_or_a_failure():
    before, after = sy.Evaluator(["sum"], expect=1), sy.Evaluator(["sum"], expect=1)
    before.update(values=[1], ids=[0])
    before.compute()
    after.load_state_dict(before.state_dict())
    with after:
        after.update(values=[2], ids=[0])
        assert after.compute()["sum"] == 2
    after.reset()
    with pytest.raises(sy.InputError, match="missing"):
        after.compute()
    with pytest.raises(sy.InputError, match="update after compute"):
        after.update(values=[3], ids=[0])


def test_a_copy_goes_on_by_itself():
    evaluator = sy.Evaluator(NAMES)
    for ids in (range(10), range(10, 20)):
        evaluator.update(**batch(ids))
    twin = copy.deepcopy(evaluator)
    twin.update(**batch(range(20, 41)))
    assert (twin.compute(), evaluator.compute().examples) == (whole(), 20)


def test_the_report_shows_text_as_text():
    report = sy.evaluate({"<b>\x1b[2J": "sum"}, values=[1])
    assert "\x1b" not in repr(report)
    assert "<b>" not in report._repr_html_()


def test_no_framework_is_loaded_and_kernels_work_where_nothing_can_be_cached():
    script = (
        "import sys, steelyard as sy; assert 'numpy' not in sys.modules; assert sy.exact_sum([1e99, 1, -1e99]) == 1;"
        "sy.Evaluator(['f1']); assert not {'torch', 'jax', 'paddle', 'pandas'} & set(sys.modules)"
    )
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": os.devnull + "/cache"}
    subprocess.run([sys.executable, "-c", script], env={**os.environ, **nowhere}, check=True)


def with_sampler_repeats(rank, size):
    evaluator = sy.Evaluator(NAMES, expect=41)
    with evaluator:
        for ids in DataLoader(range(41), batch_size=4, sampler=DistributedSampler(range(41))):
            evaluator.update(**batch(ids))
        report = evaluator.compute(interval=0.9)
    return report.to_json(), len(evaluator.record()), report.record is not None


def with_our_sampler(rank, size):
    evaluator, sampler = sy.Evaluator(NAMES, expect=41), sy.ShardSampler(41, even=True)
    for indices, ids, mask in sampler.batches(DataLoader(range(41), batch_size=4, sampler=sampler)):
        evaluator.update(**{**batch(indices), "ids": ids, "mask": mask})
    return evaluator.compute().to_json()


def with_empty_and_uneven_ranks(rank, size):
    first, second = sy.Evaluator(NAMES), sy.Evaluator(["sum"], keep="totals", distinct=True)
    if rank:
        first.update(**batch(range(40) if rank == 1 else [40]))
        second.update(values=[rank])
    reports = sy.compute_all({"first": first, "second": second})
    return reports["first"].to_json(), reports["second"]["sum"], second.compute(local=True)["sum"]


def with_a_missing_example(rank, size):
    evaluator = sy.Evaluator(NAMES, expect=41)
    evaluator.update(**batch(range(rank, 40, size)))
    return attempt(evaluator.compute)


def with_own_metrics(rank, size):
    calls = []
    first = sy.metrics.WholeSet(lambda values: calls.append("whole") or values[0], name="first")
    double = sy.metrics.PerExample(lambda values: calls.append("each") or 2 * values, name="double")
    evaluator = sy.Evaluator([first, double])
    evaluator.update(values=[rank + 1.0] * (rank + 1), ids=[-10 * rank - at for at in range(rank + 1)])
    return dict(evaluator.compute()), calls


def with_a_padded_sampler_and_no_ids(rank, size):
    own, stages = list(DistributedSampler(range(5), shuffle=False)), []

    def inside_with(**options):
        with sy.Evaluator(["sum"], **options) as evaluator:
            evaluator.update(values=own)
            stages.append("updated")
            return evaluator.compute().examples

    def bare(local):
        evaluator = sy.Evaluator(["sum"])
        evaluator.update(values=own)
        return evaluator.compute(local=local).examples

    return {
        "with": attempt(inside_with),
        "stages": list(stages),
        "bare": attempt(bare, False),
        "one batch": attempt(lambda: sy.evaluate(["sum"], values=own, local=False)),
        "expect": attempt(lambda: inside_with(expect=5)),
        "allowed": [inside_with(distinct=True), bare(True), sy.evaluate(["sum"], values=own).examples],
    }


def with_ids_from_zero_on_every_rank(rank, size):
    evaluator, collector = sy.Evaluator(["mean"]), sy.Collector()
    evaluator.update(values=[2.0 * rank + 1] * 100, ids=range(100))
    collector.add(np.full(100, 2.0 * rank + 1), ids=range(100))
    return attempt(evaluator.compute), attempt(collector.gather)


def with_a_warning(rank, size):
    evaluator = sy.Evaluator(["sum"])
    evaluator.update(values=[rank], ids=[min(rank, 1)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sy.compute_all({"dev": evaluator})
    return [str(warning.message) for warning in caught]


@pytest.fixture(scope="module")
def ranks():
    scenarios = [with_sampler_repeats, with_our_sampler, with_empty_and_uneven_ranks, with_a_missing_example]
    scenarios += [with_a_padded_sampler_and_no_ids, with_ids_from_zero_on_every_rank, with_a_warning]
    return {name: values(outcomes) for name, outcomes in run_scenarios([*scenarios, with_own_metrics], 3).items()}


def test_real_ranks_drop_sampler_repeats_and_give_the_bits_of_one_process(ranks):
    expected = {**whole(interval=0.9).to_json(), "repeats": 1}
    assert ranks["with_sampler_repeats"] == [[expected, 41, True], [expected, 0, False], [expected, 0, False]]
    assert ranks["with_our_sampler"] == [whole().to_json()] * 3


def test_real_ranks_may_be_empty_or_uneven_and_finish_several_evaluators_at_once(ranks):
    assert ranks["with_empty_and_uneven_ranks"] == [[whole().to_json(), 3, rank] for rank in range(3)]


def test_a_missing_example_is_an_error_on_every_rank(ranks):
    for outcome in ranks["with_a_missing_example"]:
        assert (outcome["error"], "from 0: 40" in outcome["message"]) == ("InputError", True)


def test_ranks_need_ids_a_count_or_the_callers_word(ranks):
    for outcomes in ranks["with_a_padded_sampler_and_no_ids"]:
        for way in ("with", "bare", "one batch"):
            assert outcomes[way]["error"] == "InputError"
            assert all(remedy in outcomes[way]["message"] for remedy in ("ids=", "expect=", "Evaluator(distinct=True)"))
        assert outcomes["stages"] == []
        assert "expected 5 examples and found 6" in outcomes["expect"]["message"]
        assert outcomes["allowed"] == [6, 2, 2]


def test_ranks_that_each_number_their_examples_from_zero_are_refused(ranks):
    for outcomes in ranks["with_ids_from_zero_on_every_rank"]:
        assert ["different examples seem to share ids" in outcome["message"] for outcome in outcomes] == [True, True]


def test_only_the_first_rank_warns(ranks):
    [message], *others = ranks["with_a_warning"]
    assert message.startswith("dev: 1 of the 1 repeated examples")
    assert others == [[], []]


def test_a_whole_set_function_runs_on_one_rank_and_a_per_example_one_on_each(ranks):
    scores, calls = zip(*ranks["with_own_metrics"], strict=True)
    assert scores == ({"first": 3, "double": 28 / 6},) * 3
    assert calls == (["each", "whole"], ["each"] * 2, ["each"] * 3)
