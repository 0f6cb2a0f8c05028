"""Two real Paddle processes that cannot import torch."""

import json

import pytest

from tests.ranks import Outcome, run_paddle, values

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    run_paddle(["-m", "tests.distributed.paddle_ranks", folder], 2)
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    return {name: [Outcome(**outcomes[name]) for outcomes in ranks if name in outcomes] for name in ranks[0]}


def test_the_evaluator_counts_each_example_once(ran):
    assert values(ran["evaluate"]) == [0.8, 0.8]


def test_the_collector_restores_order_across_unequal_shapes(ran):
    expected = [[0, 10, 20, 30, 40], ["paddle.bfloat16", [1.5, 131072]], [30_000, 30_001, 30_000, 30_001, 30_000]]
    assert values(ran["collect"]) == [[*expected, None], [*expected, 5]]


def test_distributed_concat_takes_unequal_shapes_of_bfloat16(ran):
    assert values(ran["concat"]) == [["paddle.bfloat16", [[131072, -100], [131072] * 2, [131072] * 2]]] * 2


def test_an_error_reaches_the_other_rank_and_leaves_the_group_working(ran):
    assert [outcome.error for outcome in ran["fail"]] == ["RankError", "ZeroDivisionError"]
    assert "rank 1 failed with ZeroDivisionError" in ran["fail"][0].message
    assert values(ran["own_collective"]) == [[3], [3]]


def test_a_group_of_one_keeps_to_itself(ran):
    assert values(ran["alone"]) == [[0], [1]]


def test_a_killed_rank_is_named(ran):
    (survivor,) = ran["killed"]
    assert survivor.error == "RankError"
    assert "rank 1 never came" in survivor.message
