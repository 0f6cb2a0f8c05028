import csv

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from steelyard.integrations.lightning import Steelyard
from tests.integrations import course
from tests.integrations.training_course import SAVED_STEP

QUIET = {"accelerator": "cpu", "devices": 2, "enable_progress_bar": False, "enable_model_summary": False}


class Module(lightning.LightningModule):
    def __init__(self, table):
        super().__init__()
        self.table = table

    def training_step(self, batch, index):
        return torch.nn.functional.cross_entropy(self.table(batch[0]), batch[1])

    def validation_step(self, batch, index, dataloader_idx=0):
        return {"logits": self.table(batch[0]), "target": batch[1]}

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1.0)


class Scored(Module):
    def forward(self, rows):
        return self.table(rows)

    def training_step(self, batch, index):
        logits = self(batch[0])
        return {"loss": torch.nn.functional.cross_entropy(logits, batch[1]), "logits": logits, "target": batch[1]}


class ResumableLoader(DataLoader):
    """Lightning starts any other loader from its beginning when it resumes."""

    given = skip = 0

    def __iter__(self):
        skip, self.skip = self.skip % len(self), 0
        for self.given, batch in enumerate(super().__iter__(), 1):
            if self.given > skip:
                yield batch

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.skip = state["given"]


def train(folder, options, resume):
    table, data, _ = course.torch_parts()
    callback = Steelyard(course.METRICS, **options)
    saver = ModelCheckpoint(folder, "{step}", every_n_train_steps=SAVED_STEP, save_top_k=-1)
    trainer = lightning.Trainer(max_epochs=1, callbacks=[callback, saver], logger=False, **QUIET)
    saved = folder / f"step={SAVED_STEP}.ckpt" if resume else None
    trainer.fit(Scored(table), ResumableLoader(data, course.BATCH), ckpt_path=saved)
    return callback.validation, {name: float(value) for name, value in trainer.callback_metrics.items()}


def fit(folder, stopper, epochs, resume):
    table, data, sets = course.torch_parts()
    callback = Steelyard(course.METRICS, stopper=stopper)
    saver = ModelCheckpoint(folder, "last", enable_version_counter=False)
    logger = CSVLogger(folder, version=f"{epochs}-{resume}")
    trainer = lightning.Trainer(max_epochs=epochs, callbacks=[callback, saver], logger=logger, **QUIET)
    loaders = {name: DataLoader(data, course.BATCH) for name, data in sets.items()}
    trainer.fit(
        Module(table), DataLoader(data, course.BATCH), loaders, ckpt_path=(resume and folder / "last.ckpt") or None
    )
    logged = {}
    for path in folder.glob(f"*/{epochs}-{resume}/metrics.csv") if trainer.is_global_zero else ():
        for row in csv.DictReader(path.read_text().splitlines()):
            logged.update({key: float(value) for key, value in row.items() if value})
    return callback.validation, trainer.global_step, table.weight, logged


def extras(folder):
    """`validate` and then `test`, with the same loaders."""
    table, _, sets = course.torch_parts()
    loaders = {name: DataLoader(data, course.BATCH) for name, data in sets.items()}
    callback = Steelyard(course.METRICS)
    trainer = lightning.Trainer(callbacks=[callback], logger=False, enable_checkpointing=False, **QUIET)
    found = []
    for stage in (trainer.validate, trainer.test):
        stage(Module(table), loaders, verbose=False)
        found.append(dict(callback.validation.reports))
        callback.validation.reports.clear()
    return found
