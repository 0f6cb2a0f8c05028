"""Each adapter in its real trainer: 41 examples, two ranks, batches of 4. See course.py."""

import json
import sys

import pytest

from tests.integrations import composer_environment, course, training_course
from tests.integrations.course import STEPS_AN_EPOCH
from tests.ranks import ROOT, run_paddle, run_script

HEAVY = [
    "accelerate_loop",
    "transformers_trainer",
    "lightning_trainer",
    "composer_trainer",
    "paddle_loop",
    "paddle_model",
]
STOPPERS = ["checks", "epochs", "train_epochs", "train_batches"]
EXTRAS = {"torch_loop": 1, "accelerate_loop": 5, "lightning_trainer": 2, "composer_trainer": 1}


@pytest.fixture(scope="module", params=["torch_loop", *(pytest.param(name, marks=pytest.mark.heavy) for name in HEAVY)])
def trainer(request):
    return request.param


@pytest.fixture(scope="module")
def ranks(trainer, tmp_path_factory):
    folder = tmp_path_factory.mktemp(trainer)
    with pytest.MonkeyPatch.context() as patch:
        if trainer == "composer_trainer":
            patch.setattr(sys, "executable", str(composer_environment.build()))
            patch.setenv("PYTHONPATH", str(ROOT / "src"))
        arguments = ["-m", course.__name__, trainer, folder]
        if trainer.startswith("paddle"):
            run_paddle(arguments, 2)
        else:
            finished = run_script(arguments, 2, env={"NODE_RANK": "0"})
            assert not any(rank.returncode for rank in finished), "\n".join(rank.stderr[-4000:] for rank in finished)
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]


def alone(table):
    return {name: course.summary(report) for name, report in course.in_one_process(table).items()}


# One test a trainer, so that test workers never launch the same one twice.
def test_it_scores_logs_stops_and_resumes(trainer, ranks):
    for results in ranks:
        steps = {name: [leg["steps"] for leg in legs] for name, legs in results.items() if name in STOPPERS}
        assert steps == {
            "checks": [3 * STEPS_AN_EPOCH, 4 * STEPS_AN_EPOCH, 4 * STEPS_AN_EPOCH],  # a stopped run stays stopped
            "epochs": [3 * STEPS_AN_EPOCH],
            "train_epochs": [2 * STEPS_AN_EPOCH, 3 * STEPS_AN_EPOCH],
            "train_batches": [STEPS_AN_EPOCH, 9],
        }
        for leg in (*results["checks"][:2], *results["epochs"]):
            assert leg["reports"] == alone(leg["table"])
        assert results["checks"][1]["best"] == results["checks"][0]["best"]
        assert results["train_epochs"][1]["best"] == ranks[0]["train_epochs"][0]["best"] == pytest.approx(1.1, abs=0.1)
        assert results["extras"] == [alone(course.START)] * EXTRAS.get(trainer, 0)

    last = ranks[0]["epochs"][0]
    for name, report in course.in_one_process(last["table"]).items():
        for metric, value in report.items():
            assert last["logged"][f"{name}/{metric}"] == pytest.approx(value, rel=1e-7)  # Lightning logs float32

    if trainer not in ("torch_loop", "paddle_loop"):  # test_training_ranks.py has a loop of one's own
        check_training_metrics(ranks)


def check_training_metrics(ranks):
    expected, stopper = training_course.at_the_start(), ranks[0]["training"][0]["stopper"]
    assert stopper["now"]["check"] == STEPS_AN_EPOCH
    for results in ranks:
        for leg in results["training"]:
            assert (leg["report"], leg["stopper"]["now"]) == ([41, expected], stopper["now"])
            assert leg["stopper"]["best_occurred"] == stopper["best_occurred"]
            assert leg["stopper"]["best"] == pytest.approx(stopper["best"], rel=1e-6)  # microbatches round otherwise
    for metric, value in expected.items():
        assert ranks[0]["training"][0]["logged"][f"train/{metric}"] == pytest.approx(value, rel=1e-7)
