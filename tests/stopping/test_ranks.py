from pathlib import Path

import pytest

import steelyard as sy
from tests.ranks import attempt, run_scenarios, values


def losses_that_part(rank, size, folder):
    stopper = sy.EarlyStopper("loss", patience="1check")
    return [stopper.step(loss, sync=True).stop for loss in (0.5, [0.6, 0.3][rank])], stopper.best


def one_rank_alone(rank, size, folder):
    return rank == 0 and sy.EarlyStopper("loss", timeout=5).step(1, epoch=1, sync=False).improved


def sync_left_out(rank, size, folder):
    report = sy.evaluate(["accuracy", "f1_per_class"], preds=[1], target=[1], ids=[rank], local=False)
    steps = [("loss", rank), ("loss", {"loss": rank}), ("accuracy", report), ("f1_per_class/1", {"dev": report})]

    def step(monitor, value):
        sy.EarlyStopper(monitor, patience="1check").step(value)

    return [attempt(step, monitor, value)["message"] for monitor, value in steps]


def a_name_missing_on_one_rank(rank, size, folder):
    sy.EarlyStopper("loss").step({["loss", "cost"][rank]: 1}, epoch=1, sync=True)


def state_loaded_on_one_rank(rank, size, folder):
    stopper = sy.EarlyStopper("loss")
    if rank == 0:
        stopper.step(1, epoch=1, sync=False)
    stopper.step(1, epoch=2, sync=True)


def gains_beyond_noise(rank, size, folder):
    stopper, evaluator = sy.EarlyStopper("accuracy", patience="9checks", beyond_noise=True), sy.Evaluator(["accuracy"])
    improved, ids = [], range(rank, 40, size)
    for right in (10, 12, 30):
        with evaluator:
            evaluator.update(preds=[int(i < right) for i in ids], target=[1] * len(ids), ids=list(ids))
            improved.append(stopper.step(evaluator.compute(), sync=True).improved)
    return improved


def checkpoints(rank, size, folder):
    seen = {}
    for sharded in (False, True):
        best = sy.BestCheckpoints(
            Path(folder, str(sharded)), "loss", save=lambda path: (path / f"{rank}").touch(), sharded=sharded
        )
        offers = [best.offer(loss) is not None for loss in (0.5, [0.625, 0.25][rank], [0.125, 1.0][rank])]
        restored = best.restore(lambda path, sharded=sharded: seen.update({sharded: sorted(path.glob("[01]"))}))
        seen[sharded] = [offers, restored.value, [path.name for path in seen[sharded]]]
    return [seen[False], seen[True]]


def a_shard_that_fails(rank, size, folder):
    def save(path):
        (path / "missing" / "shard" if rank else path / "shard").touch()

    best = sy.BestCheckpoints(Path(folder, "True"), "loss", save=save, sharded=True, resume=True)
    return attempt(best.offer, 0.0)["error"], best.restore(str).value, len(list(best.folder.iterdir()))


def a_save_with_a_collective(rank, size, folder):
    import torch.distributed as dist

    own_group = [dist.new_group([member]) for member in range(size)][rank]

    def offer(name, group, **options):
        def save(path):
            (path / "model").touch()
            dist.barrier(group)

        best = sy.BestCheckpoints(Path(folder, name), "loss", save=save, timeout=60, **options)
        return attempt(best.offer, 0.5)["message"], len(best.kept)

    return offer("all", None), offer("all", None, sharded=True), offer("own", own_group)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    stoppers = [losses_that_part, one_rank_alone, a_name_missing_on_one_rank, state_loaded_on_one_rank]
    return run_scenarios(
        [*stoppers, sync_left_out, gains_beyond_noise, checkpoints, a_shard_that_fails, a_save_with_a_collective],
        2,
        tmp_path_factory.mktemp("ranks"),
    )


def test_ranks_whose_losses_part_both_go_on(outcomes):
    assert values(outcomes["losses_that_part"]) == [[[False, False], (0.6 + 0.3) / 2]] * 2


def test_a_step_without_sync_does_not_communicate(outcomes):
    assert values(outcomes["one_rank_alone"]) == [True, False]


def test_in_a_group_a_number_needs_sync_stated_and_a_report_does_not(outcomes):
    for messages in values(outcomes["sync_left_out"]):
        assert ["sync=True" in (message or "") for message in messages[:2]] == [True, True]
        assert not any(messages[2:])


def test_one_rank_s_bad_step_reaches_all(outcomes):
    assert [outcome.error for outcome in outcomes["a_name_missing_on_one_rank"]] == ["RankError", "InputError"]


def test_ranks_with_different_states_are_told(outcomes):
    assert all("configured differently" in outcome.message for outcome in outcomes["state_loaded_on_one_rank"])


def test_all_ranks_learn_what_the_one_with_the_record_found(outcomes):
    assert values(outcomes["gains_beyond_noise"]) == [[True, False, True]] * 2


def test_one_rank_saves_or_all_do(outcomes):
    offers = [True, True, False]
    assert values(outcomes["checkpoints"]) == [[[offers, 0.4375, ["0"]], [offers, 0.4375, ["0", "1"]]]] * 2


def test_a_failed_shard_raises_everywhere_and_loses_nothing(outcomes):
    assert values(outcomes["a_shard_that_fails"]) == [["RankError", 0.4375, 1], ["FileNotFoundError", 0.4375, 1]]


def test_a_save_that_would_wait_for_the_other_ranks_is_refused_at_once(outcomes):
    for (message, kept), sharded, without_the_others in values(outcomes["a_save_with_a_collective"]):
        assert ("sharded=True" in message, kept) == (True, 0)
        assert sharded == without_the_others == ["", 1]
