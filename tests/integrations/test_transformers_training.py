"""Training metrics under the Trainer's schedules, in one process. See training_course.py for the oracle."""

import pytest

import steelyard as sy
from tests.integrations import course
from tests.integrations.training_course import at_the_start

pytestmark = pytest.mark.heavy


def train(folder, ours=None, resume=None, **settings):
    from steelyard.integrations.transformers import attach
    from tests.integrations.trainers.transformers_trainer import trainer_of_one_epoch

    trainer = trainer_of_one_epoch(folder, **settings)
    validation = attach(trainer, course.METRICS, train_metrics=course.METRICS, **(ours or {}))
    trainer.train(resume_from_checkpoint=resume and str(folder / f"checkpoint-{resume}"))
    history = [entry for entry in trainer.state.log_history if "train_cross_entropy" in entry]
    return validation, {entry["step"]: entry["train_cross_entropy"] for entry in history}


def test_every_microbatch_counts_and_a_resumed_run_gives_the_same(tmp_path):
    for resume in (None, 2):
        validation, logged = train(tmp_path, resume=resume, gradient_accumulation_steps=3, save_steps=2)
        assert (validation.reports["train"], logged) == (at_the_start(), {4: at_the_start()["cross_entropy"]})


def test_a_run_by_steps_logs_each_stretch_and_the_rest(tmp_path):
    in_order = {"train_sampling_strategy": "sequential", "max_steps": 10}
    stretches = {4: slice(16), 8: slice(16, 32), 10: slice(32, 40)}
    logged = train(tmp_path, {"train_every": 4}, **in_order)[1]
    assert logged == {step: at_the_start(rows)["cross_entropy"] for step, rows in stretches.items()}


def test_a_stopper_watches_a_training_metric_without_a_validation_set(tmp_path):
    stopper = sy.EarlyStopper("cross_entropy", "train", min_delta=9, patience="2checks")
    assert list(train(tmp_path, {"stopper": stopper}, max_steps=99)[1]) == [11, 22, 33]
