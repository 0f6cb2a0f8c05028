"""Training metrics under Lightning's schedules, in one process.

Each row of the table of logits is trained once an epoch, so the first epoch's outputs are those at the start.
"""

import pytest
import torch

import steelyard as sy
from tests.integrations import course
from tests.integrations.training_course import at_the_start

pytestmark = pytest.mark.heavy


def fit(folder, ours=None, resume=None, module=None, **options):
    """Returns the callback's validation, the trainer, and the logged values of `train/accuracy` by step."""
    import lightning
    from lightning.pytorch.loggers import Logger

    from steelyard.integrations.lightning import Steelyard
    from tests.integrations.trainers.lightning_trainer import QUIET, ResumableLoader, Scored

    class Kept(Logger):
        name = version = "kept"

        def log_hyperparams(self, params):
            pass

        def log_metrics(self, metrics, step):
            if "train/cross_entropy" in metrics:
                logged.append((step, metrics["train/cross_entropy"]))

    logged, (table, train, _) = [], course.torch_parts()
    callback = Steelyard(course.METRICS, train_metrics=course.METRICS, **(ours or {}))
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer = lightning.Trainer(callbacks=[callback, saver], logger=Kept(), **{**QUIET, "devices": 1, **options})
    trainer.fit(
        (module or Scored)(table), ResumableLoader(train, 4), ckpt_path=resume and folder / f"step={resume}.ckpt"
    )
    return callback.validation, trainer, logged


def loss_of(rows):
    return pytest.approx(at_the_start(rows)["cross_entropy"])


def test_every_microbatch_counts_when_gradients_accumulate(tmp_path):
    validation, trainer, logged = fit(tmp_path, max_epochs=1, accumulate_grad_batches=3)
    assert (validation.reports["train"], logged) == (at_the_start(), [(3, loss_of(slice(None)))])
    assert trainer.callback_metrics["train/cross_entropy"] == loss_of(slice(None))


@pytest.mark.parametrize("step", [4, 11])
def test_a_run_resumed_within_an_epoch_or_at_its_last_batch_gives_the_unbroken_values(step, tmp_path):
    unbroken = [value for _, value in fit(tmp_path, max_epochs=2)[2]]
    assert [value for _, value in fit(tmp_path, resume=step, max_epochs=2)[2]] == unbroken[step // 11 :]


def test_epochs_stay_apart_after_a_restart_at_the_last_batch_if_the_stopper_watches_a_logged_value(tmp_path):
    from tests.integrations.trainers.lightning_trainer import Scored

    class Logs(Scored):
        def training_step(self, batch, index):
            self.log("epoch_loss", 9.0 - self.current_epoch, on_step=False, on_epoch=True)
            return super().training_step(batch, index)

    def run(resume):
        stopper = sy.EarlyStopper("epoch_loss", "train", patience=5)
        validation, _, logged = fit(tmp_path, {"stopper": stopper}, resume, Logs, max_epochs=2)
        return validation.reports["train"].examples, logged[-1][1], stopper.best, stopper.best_occurred.epoch

    unbroken = run(None)
    assert run(11) == unbroken == (41, unbroken[1], 8, 2)


def test_an_epoch_that_max_steps_cuts_short_is_reported_and_goes_on_after_a_restart(tmp_path):
    assert fit(tmp_path, max_steps=4)[0].reports["train"] == at_the_start(slice(16))
    assert fit(tmp_path, resume=4, max_steps=11)[0].reports["train"] == at_the_start()


def test_a_run_by_steps_logs_each_stretch_once(tmp_path):
    logged = fit(tmp_path, {"train_every": 4}, max_steps=10, log_every_n_steps=3)[2]
    assert [value for _, value in logged] == [loss_of(slice(16)), loss_of(slice(16, 32)), loss_of(slice(32, 40))]


def test_a_stopper_watches_a_training_metric_without_a_validation_set(tmp_path):
    stopper = sy.EarlyStopper("cross_entropy", "train", min_delta=9, patience="2checks")
    assert fit(tmp_path, {"stopper": stopper}, max_epochs=9)[1].global_step == 33


def test_a_step_that_returns_only_its_loss_is_refused_at_once(tmp_path):
    from tests.integrations.trainers.lightning_trainer import Module

    with pytest.raises(sy.InputError, match="returned no more than the loss"):
        fit(tmp_path, module=Module, max_epochs=1)


def test_a_step_that_a_grad_scaler_skips_is_left_out(tmp_path):
    from lightning.pytorch.plugins import MixedPrecision

    from tests.integrations.trainers.lightning_trainer import Scored

    class Overflows(Scored):
        def forward(self, rows):
            return self.table(rows) * (torch.inf if rows[0] == 40 else 1)

    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    with pytest.warns(sy.SteelyardWarning, match="1 examples were left out"):
        validation, *_ = fit(
            tmp_path, module=Overflows, max_epochs=1, plugins=MixedPrecision("16-mixed", "cpu", scaler)
        )
    assert (scaler.get_scale(), validation.reports["train"]) == (4, at_the_start(slice(40)))
