"""What reaches TensorBoard and MLflow, read back from their folders."""

import functools
import math

import pytest
import torch
from torch.utils.data import DataLoader

import steelyard as sy
from steelyard.integrations import Validation, logged_values

METRICS = {"ndcg@2": "ndcg@2", "ndcg_at_2": "mrr", "ndcg2": "map", "ndcg_2": "ndcg@1"}
# Texts that MLflow refuses, that trainers strip to one name, or that a file system takes for a path.
TOPICS = ["en", "a=b", "a_eq_b", "C++", "C##", "中文", "日本", "café", "..", "a//b", "", "None", None, "x" * 300]
SCORES = torch.rand(4 * len(TOPICS), 4, generator=torch.Generator().manual_seed(0))
TARGET = (torch.arange(SCORES.numel()).reshape(-1, 4) % 5 < 2).long()
LOADER = DataLoader(range(len(SCORES)), 8)
GROUPS = {"groups": {"lang": ["en", "en", None, "None", "a/b", "a/b"]}}


def step(rows):
    return {"scores": SCORES[rows], "target": TARGET[rows], "groups": {"topic": [TOPICS[row // 4] for row in rows]}}


def test_slices_and_intervals_are_logged_on_request_under_names_of_their_own():
    report = sy.evaluate(["accuracy"], preds=[1] * 6, target=[1, 0, 1, 1, 0, 0], interval=0.9, **GROUPS)
    assert list(logged_values({"dev": report})) == ["dev/accuracy"]
    assert logged_values({"dev": report}, slices=True) == {
        "dev/accuracy": 0.5,
        "dev/lang='None'/accuracy": 1,
        "dev/lang='a/b'/accuracy": 0,
        "dev/lang=en/accuracy": 0.5,
        "dev/lang=None/accuracy": 1,
    }
    low, high = report.intervals["accuracy"]
    expected = {"dev/accuracy": 0.5, "dev/accuracy.low": low, "dev/accuracy.high": high}
    assert logged_values({"dev": report}, intervals=True) == expected


def test_a_stopper_can_watch_a_logged_slice():
    validation = Validation(["accuracy"], log_slices=True, stopper=sy.EarlyStopper("lang=en/accuracy", "val"))
    validation.run([None], lambda _: {"preds": [1] * 6, "target": [1, 1, 0, 0, 0, 0], **GROUPS}, epoch=1)
    assert validation.stopper.best == 1


def test_intervals_cannot_be_logged_without_a_level():
    with pytest.raises(sy.InputError, match=r"interval=0\.95"):
        Validation(["accuracy"], log_intervals=True)


def test_an_error_of_another_logger_is_raised():
    with pytest.raises(ZeroDivisionError):
        Validation(METRICS, log=lambda values, step: 1 / 0).run(LOADER, step)


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    import mlflow

    mlflow.set_tracking_uri((tmp_path / "mlruns").as_uri())
    mlflow.set_experiment("test")
    yield mlflow
    mlflow.end_run()


def in_mlflow(mlflow):
    (run,) = mlflow.search_runs(search_all_experiments=True, output_format="list")
    return run.data.metrics


def in_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (events,) = folder.rglob("events.out.tfevents.*")
    found = EventAccumulator(str(events)).Reload()
    return {tag: found.Scalars(tag)[-1].value for tag in found.Tags()["scalars"]}


def check_mlflow(stored, validation, name, prefix, others=()):
    """Every value arrived under a name of its own, and a name that MLflow accepts is unchanged."""
    report = validation.reports[name]
    expected = validation.logged_values({name: report})
    assert len(expected) == len(METRICS) * (len(TOPICS) + 1)
    ours = [value for key, value in stored.items() if key.startswith(prefix) and key not in others]
    assert sorted(ours) == pytest.approx(sorted(expected.values()))
    unchanged = ("ndcg_at_2", "ndcg2", "ndcg_2")
    assert [stored[prefix + key] for key in unchanged] == pytest.approx([report[key] for key in unchanged])
    assert stored[f"{prefix}topic_eq_en/ndcg2"] == pytest.approx(report.slices["topic"]["en"]["ndcg2"])
    assert not any(map(math.isnan, ours))


@pytest.mark.heavy
@pytest.mark.parametrize("way", ["function", "partial", "lambda"])
def test_log_takes_mlflow_s_function_or_one_that_calls_it(mlflow, way):
    log = {
        "function": mlflow.log_metrics,
        "partial": functools.partial(mlflow.log_metrics, synchronous=True),
        "lambda": lambda values, step: mlflow.log_metrics(values, step=step),
    }[way]
    validation = Validation(METRICS, log=log, stopper=sy.EarlyStopper("ndcg@2", "val"), log_slices=True)
    for epoch in (1, 2):
        validation.run(LOADER, step, epoch=epoch)
    check_mlflow(in_mlflow(mlflow), validation, "val", "val/")
    assert validation.stopper.best == validation.reports["val"]["ndcg@2"]


@pytest.mark.heavy
def test_log_takes_a_tensorboard_writer(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        validation = Validation(METRICS, log=writer, log_slices=True)
        validation.run(LOADER, step, batch=7)
    assert in_tensorboard(tmp_path) == pytest.approx(validation.logged_values(validation.reports))


@pytest.mark.heavy
def test_accelerate_s_trackers_each_get_names_that_they_accept(mlflow, tmp_path):
    from accelerate import Accelerator

    from steelyard.integrations.accelerate import attach

    accelerator = Accelerator(cpu=True, log_with=["mlflow", "tensorboard"], project_dir=tmp_path)
    validation = attach(accelerator, ["ndcg@2"], interval=0.9, log_intervals=True)
    accelerator.init_trackers("test")
    validation.run(accelerator.prepare(LOADER), lambda rows: {**step(rows), "groups": None}, batch=1)
    accelerator.end_training()
    report = validation.reports["val"]
    values = dict(zip(("", ".low", ".high"), (report["ndcg@2"], *report.intervals["ndcg@2"]), strict=True))
    assert in_mlflow(mlflow) == {f"val/ndcg_at_2{end}": value for end, value in values.items()}
    assert in_tensorboard(tmp_path) == pytest.approx({f"val/ndcg@2{end}": value for end, value in values.items()})


@pytest.mark.heavy
def test_lightning_s_loggers_get_names_that_they_accept_and_a_monitor_keeps_the_real_one(mlflow, tmp_path):
    import lightning
    from lightning.pytorch import callbacks, loggers

    from steelyard.integrations.lightning import Steelyard
    from tests.integrations.trainers.lightning_trainer import QUIET, Module

    class Ranker(Module):
        def training_step(self, rows, index):
            return {"loss": self.table(SCORES[rows]).sum(), "values": rows}

        def validation_step(self, rows, index):
            return step(rows)

    ours = Steelyard(METRICS, train_metrics={"top@1": "max"}, log_slices=True)
    best = callbacks.ModelCheckpoint(tmp_path, None, "val/ndcg@2", mode="max")
    both = [loggers.MLFlowLogger("test", tracking_uri=mlflow.get_tracking_uri()), loggers.TensorBoardLogger(tmp_path)]
    options = {**QUIET, "devices": 1, "max_epochs": 1, "num_sanity_val_steps": 0, "log_every_n_steps": 3}
    lightning.Trainer(callbacks=[ours, best], logger=both, **options).fit(Ranker(torch.nn.Linear(4, 1)), LOADER, LOADER)
    stored, validation = in_mlflow(mlflow), ours.validation
    check_mlflow(stored, validation, "val", "val/")
    assert (stored["train/top_at_1"], stored["train_running/top_at_1"]) == (55, 47)
    expected, found = validation.logged_values(validation.reports), in_tensorboard(tmp_path)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert best.best_model_score == pytest.approx(validation.reports["val"]["ndcg@2"])
    assert "log_metrics" not in vars(both[0])


@pytest.mark.heavy
def test_the_trainer_reports_to_both_and_its_best_model_keeps_the_real_name(mlflow, tmp_path, monkeypatch):
    from transformers import Trainer, TrainingArguments

    from steelyard.integrations.transformers import attach

    class Ranker(torch.nn.Linear):
        def forward(self, rows, labels):
            return {"loss": super().forward(SCORES[rows]).sum(), "logits": rows.float()}

    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "board"))
    schedule = {"num_train_epochs": 1, "eval_strategy": "epoch", "save_strategy": "epoch", "logging_steps": 7}
    logging = {"report_to": ["mlflow", "tensorboard"], "metric_for_best_model": "dev_ndcg@2", "disable_tqdm": True}
    rows = [{"rows": row, "labels": row} for row in range(len(SCORES))]
    arguments = TrainingArguments(tmp_path, use_cpu=True, **schedule, **logging)
    trainer = Trainer(Ranker(4, 1), arguments, train_dataset=rows, eval_dataset={"dev": rows})
    training = {"train_metrics": {"top@1": "max"}, "train_fields": lambda logits, labels: {"values": labels}}
    validation = attach(trainer, METRICS, fields=lambda logits, labels: step(labels), log_slices=True, **training)
    trainer.train()
    stored, found = in_mlflow(mlflow), in_tensorboard(tmp_path)
    own = [f"eval_dev_{name}" for name in ("loss", "runtime", "samples_per_second", "steps_per_second")]
    check_mlflow(stored, validation, "dev", "eval_dev_", others=own)
    assert (stored["train_top_at_1"], stored["train_running_top_at_1"], found["train/train_top@1"]) == (55, 55, 55)
    expected = validation.logged_values({"dev": validation.reports["dev"]}, "eval/{set}_{metric}")
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert trainer.state.best_metric == validation.reports["dev"]["ndcg@2"]
