"""Lightning's other schedules, in one process."""

import gc
import runpy
import weakref

import pytest
import torch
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


def parts(*callbacks, **options):
    import lightning

    from tests.integrations.trainers.lightning_trainer import QUIET, Module

    table, train, sets = course.torch_parts()
    options = {**QUIET, "devices": 1, "logger": False, "enable_checkpointing": False, "max_epochs": 9, **options}
    trainer = lightning.Trainer(callbacks=list(callbacks), **options)
    return trainer, Module(table), DataLoader(train, 41), DataLoader(sets["dev"], 4)


def steelyard(**options):
    from steelyard.integrations.lightning import Steelyard

    return Steelyard(course.METRICS, **options)


def test_a_stop_is_explained_once_and_again_on_resuming(tmp_path, caplog):
    for resume in (None, tmp_path / "step=22.ckpt"):
        fit(tmp_path, sy.EarlyStopper("cross_entropy", patience="1check"), resume, max_epochs=5)
    first, second = (entry.message for entry in caplog.records if (entry.name, entry.levelno) == ("steelyard", 30))
    assert "no gain for 1 check" in first
    assert "had already stopped: no gain for 1 check" in second


def test_lightning_s_own_early_stopping_and_progress_bar_see_the_values():
    from lightning.pytorch.callbacks import EarlyStopping

    trainer, *arguments = parts(EarlyStopping("val/cross_entropy", patience=2), steelyard(prog_bar=True))
    trainer.fit(*arguments)
    assert trainer.global_step == 3
    assert "val/accuracy" in trainer.progress_bar_metrics


def test_a_set_that_is_not_there_is_refused_by_the_sanity_check():
    trainer, *arguments = parts(steelyard(stopper=sy.EarlyStopper("accuracy", "dev")))
    with pytest.raises(sy.InputError, match="pass dataloader_label='val'"):
        trainer.fit(*arguments)
    assert trainer.global_step == 0


@pytest.mark.parametrize("returned", [None, {"loss": 1.0}])
def test_a_step_that_returns_no_outputs_is_told_what_to_return(returned):
    trainer, module, _, dev = parts(steelyard())
    module.validation_step = lambda *arguments: returned
    with pytest.raises(sy.InputError, match=r"validation_step.*fields="):
        trainer.validate(module, dev)


def test_nested_loaders_are_refused():
    trainer, module, _, dev = parts(steelyard())
    with pytest.raises(sy.InputError, match="one flat dict or list"):
        trainer.validate(module, {"dev": [dev, dev]})


def test_a_share_that_lightning_shares_out_again_is_no_score():
    from lightning.fabric.utilities.distributed import DistributedSamplerWrapper

    trainer, module, _, dev = parts(steelyard())
    share = sy.ShardSampler(dev.dataset, rank=0, size=2)
    twice = DataLoader(dev.dataset, 4, sampler=DistributedSamplerWrapper(share, num_replicas=2, rank=0))
    with pytest.raises(sy.InputError, match="use_distributed_sampler=False"):
        trainer.validate(module, twice)


def test_a_batch_sampler_that_understates_its_length_is_refused():
    class Understated(list):
        def __len__(self):
            return 2

    trainer, module, _, dev = parts(steelyard())
    with pytest.raises(sy.InputError, match=r"expected 41 examples and found 40.*partial=True"):
        trainer.validate(module, DataLoader(dev.dataset, batch_sampler=Understated([range(20), range(20, 40), [40]])))


def test_reloaded_loaders_are_let_go():
    trainer, module, train, dev = parts(steelyard(), reload_dataloaders_every_n_epochs=1, max_epochs=4)
    made, alive = [], []

    def val_dataloader():
        gc.collect()
        alive.append(sum(loader() is not None for loader in made))
        loader = DataLoader(dev.dataset, 41)
        made.append(weakref.ref(loader))
        return loader

    module.val_dataloader = val_dataloader
    trainer.fit(module, train)
    assert alive == [0, 1, 1, 1]


@pytest.mark.parametrize("schedule", [{}, {"check_val_every_n_epoch": 2, "num_sanity_val_steps": 0}])
@pytest.mark.parametrize(
    ("kind", "monitor", "wrong", "right"),
    [
        ("ModelCheckpoint", "val/accuracy", {}, "max"),
        ("EarlyStopping", "val/f1_macro", {}, "max"),
        ("EarlyStopping", "val/cross_entropy", {"mode": "max"}, "min"),
    ],
)
def test_a_callback_that_seeks_the_worst_is_refused(kind, monitor, wrong, right, schedule, tmp_path):
    from lightning.pytorch import callbacks

    def start(**mode):
        callback = getattr(callbacks, kind)(monitor=monitor, **mode)
        return parts(steelyard(), callback, enable_checkpointing=True, default_root_dir=tmp_path, **schedule)

    trainer, *arguments = start(**wrong)
    with pytest.raises(sy.InputError, match=f"{kind}.*pass mode='{right}'"):
        trainer.fit(*arguments)
    assert trainer.global_step == 0
    trainer, *arguments = start(mode=right)
    trainer.fit(*arguments)
    assert trainer.global_step > 1


def test_a_plateau_scheduler_that_seeks_the_worst_is_refused():
    trainer, module, *loaders = parts(steelyard())
    optimizer = torch.optim.SGD(module.parameters(), 1.0)
    plateau = {"scheduler": torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer), "monitor": "val/accuracy"}
    module.configure_optimizers = lambda: {"optimizer": optimizer, "lr_scheduler": plateau}
    with pytest.raises(sy.InputError, match=r"ReduceLROnPlateau.*mode='max'"):
        trainer.fit(module, *loaders)
    assert trainer.global_step == 0


@pytest.mark.parametrize("validates", [True, False])
def test_metrics_of_a_set_that_is_never_evaluated_are_refused(validates):
    from steelyard.integrations.lightning import Steelyard

    trainer, module, train, dev = parts(Steelyard({"train": ["accuracy"], "val": ["accuracy"]}))
    with pytest.raises(sy.InputError, match="'train', which is never evaluated"):
        trainer.fit(module, train, dev if validates else None)
    assert trainer.global_step == 0


def test_metrics_of_the_test_set_wait_for_the_test():
    from steelyard.integrations.lightning import Steelyard

    trainer, module, train, dev = parts(Steelyard({"val": ["accuracy"], "test": ["mcc"]}), max_epochs=1)
    trainer.fit(module, train, dev)
    assert list(trainer.test(module, dev, verbose=False)[0]) == ["test/mcc"]


def test_a_new_run_in_an_old_folder_takes_no_step_and_a_resumed_one_goes_on(tmp_path):
    def start(epochs):
        best = sy.BestCheckpoints(tmp_path / "best", "accuracy", save=lambda folder: (folder / "model").touch())
        return parts(steelyard(checkpoints=best), max_epochs=epochs)

    trainer, *arguments = start(1)
    trainer.fit(*arguments)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    trainer, *arguments = start(2)
    with pytest.raises(sy.InputError, match="earlier run"):
        trainer.fit(*arguments)
    assert trainer.global_step == 0
    trainer, *arguments = start(2)
    trainer.fit(*arguments, ckpt_path=tmp_path / "last.ckpt")
    assert trainer.global_step == 2


def test_the_module_s_loss_says_that_rows_of_one_label_are_multilabel():
    trainer, module, _, dev = parts(steelyard())
    module.criterion = torch.nn.BCEWithLogitsLoss()
    rows = torch.eye(3)
    module.validation_step = lambda batch, *_: {"logits": module.table(batch[0]), "target": rows[batch[1]]}
    expected = module.criterion(module.table.weight, rows[course.TARGETS["dev"]]).item()
    assert trainer.validate(module, dev, verbose=False)[0]["val/cross_entropy"] == pytest.approx(expected)


def test_it_is_a_callback_of_both_packages_when_both_are_loaded():
    import lightning
    import pytorch_lightning

    from steelyard.integrations import lightning as adapter

    callback = runpy.run_path(adapter.__file__)["Steelyard"](["accuracy"])
    for package in (lightning, pytorch_lightning):
        assert isinstance(callback, package.Callback)
        assert callback in package.Trainer(callbacks=[callback], logger=False).callbacks
