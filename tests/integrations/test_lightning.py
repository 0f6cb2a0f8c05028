"""Lightning's other schedules, in one process."""

import pytest
from torch.utils.data import DataLoader

import steelyard as sy
from tests.integrations import course

pytestmark = pytest.mark.heavy


def fit(folder, stopper, resume=None, **options):
    import lightning

    from steelyard.integrations.lightning import Steelyard
    from tests.integrations.trainers.lightning_trainer import QUIET, Module

    table, train, sets = course.torch_parts()
    callback = Steelyard(course.METRICS, stopper=stopper)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", "val/cross_entropy", save_top_k=-1)
    trainer = lightning.Trainer(callbacks=[callback, saver], logger=False, **{**QUIET, "devices": 1, **options})
    loader = DataLoader(sets["dev"], 4, shuffle=True)
    sampler = loader.batch_sampler
    trainer.fit(Module(table), DataLoader(train, 4), loader, ckpt_path=resume)
    assert loader.batch_sampler is sampler
    return trainer.global_step, callback.validation.reports["val"], table.weight.detach()


def test_checks_within_an_epoch_stop_and_resume_at_the_right_step(tmp_path):
    def stopper():
        return sy.EarlyStopper("cross_entropy", patience="3checks")

    steps, report, table = fit(tmp_path, stopper(), val_check_interval=2, max_epochs=3)
    assert (steps, report.digest) == (8, course.in_one_process(table)["dev"].digest)
    assert fit(tmp_path, stopper(), tmp_path / "step=4.ckpt", val_check_interval=2, max_epochs=3)[0] == 8


def test_a_limited_validation_is_not_taken_for_lost_examples(tmp_path):
    assert fit(tmp_path, None, limit_val_batches=2, max_epochs=1)[1].examples == 8
