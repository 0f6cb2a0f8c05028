"""A validation pass through each adapter, and an epoch of training metrics, against the same with torchmetrics.

The model is one linear layer and a batch is one slice of a tensor, so that little hides the metrics' own cost.
torchmetrics runs with its argument checks off and its compute groups on.
"""

import logging
import tempfile
import warnings
from functools import partial

import lightning
import torch
import torchmetrics
import transformers
from accelerate import Accelerator
from harness import OURS, Job
from torch.utils.data import DataLoader

from steelyard.integrations import Validation
from steelyard.integrations import accelerate as for_accelerate
from steelyard.integrations import transformers as for_transformers
from steelyard.integrations.lightning import Steelyard

METRICS, CLASSES, BATCH, PEER = ["accuracy", "f1_macro", "cross_entropy"], 10, 32, "torchmetrics"


class Data(torch.utils.data.Dataset):
    def __init__(self, size):
        self.x, self.labels = torch.randn(size, 64), torch.randint(CLASSES, (size,))

    def __len__(self):
        return len(self.x)

    def __getitems__(self, indices):
        return [{"x": self.x[indices], "labels": self.labels[indices]}]


def only(items):
    return items[0]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(64, CLASSES)

    def forward(self, x, labels):
        logits = self.linear(x)
        return {"loss": logits.new_zeros(()), "logits": logits}

    def fields(self, batch):
        return {"logits": self.linear(batch["x"]), "target": batch["labels"]}


class Peer:
    def __init__(self):
        options = {"task": "multiclass", "num_classes": CLASSES, "validate_args": False}
        accuracy, f1 = torchmetrics.Accuracy(**options), torchmetrics.F1Score(average="macro", **options)
        self.labels = torchmetrics.MetricCollection({"accuracy": accuracy, "f1_macro": f1})
        self.loss = torchmetrics.MeanMetric(nan_strategy="disable")

    def update(self, logits, target):
        self.labels.update(logits, target)
        self.loss.update(torch.nn.functional.cross_entropy(logits, target, reduction="none"))

    def running(self):
        values = {**self.labels.compute(), "cross_entropy": self.loss.compute()}
        return {name: float(value) for name, value in values.items()}

    def finish(self):
        values = self.running()
        self.labels.reset()
        self.loss.reset()
        return values


def loop(model, loader, validation):
    peer = Peer()

    def theirs():
        for batch in loader:
            peer.update(**model.fields(batch))
        return peer.finish()

    return {OURS: lambda: validation.score(loader, model.fields)["val"], PEER: theirs}


def in_torch(model, data):
    return loop(model, DataLoader(data, BATCH, collate_fn=only), Validation(METRICS))


def in_accelerate(model, data):
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(DataLoader(data, BATCH, collate_fn=only))
    return loop(model, loader, for_accelerate.attach(accelerator, METRICS))


def in_lightning(model, data):
    peer = Peer()

    class Ours(lightning.LightningModule):
        def validation_step(self, batch, index):
            return model.fields(batch)

    class Theirs(lightning.LightningModule):
        def validation_step(self, batch, index):
            peer.update(**model.fields(batch))

        def on_validation_epoch_end(self):
            self.log_dict({f"val/{name}": value for name, value in peer.finish().items()})

    def side(module, callbacks):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "inference_mode": False}
        trainer = lightning.Trainer(accelerator="cpu", callbacks=callbacks, **quiet)
        loader = DataLoader(data, BATCH, collate_fn=only)
        return lambda: trainer.validate(module, loader, verbose=False)[0]

    return {OURS: side(Ours(), [Steelyard(METRICS)]), PEER: side(Theirs(), [])}


def in_transformers(model, data):
    peer = Peer()

    def at_the_end(gathered):  # faster than batch_eval_metrics
        peer.update(torch.from_numpy(gathered.predictions), torch.from_numpy(gathered.label_ids))
        return peer.finish()

    def trainer(**options):
        settings = {"use_cpu": True, "per_device_eval_batch_size": BATCH, "remove_unused_columns": False}
        arguments = transformers.TrainingArguments(tempfile.gettempdir(), disable_tqdm=True, **settings)
        made = transformers.Trainer(model, arguments, only, eval_dataset=data, **options)
        made.remove_callback(transformers.PrinterCallback)
        return made

    ours = trainer()
    for_transformers.attach(ours, METRICS)
    return {OURS: ours.evaluate, PEER: trainer(compute_metrics=at_the_end).evaluate}


def epoch_in_torch(model, data, read):
    """Only the metrics' own work on outputs that have a graph: no backward pass hides it."""
    peer, validation = Peer(), Validation(METRICS, train_metrics=METRICS)
    loader = DataLoader(data, BATCH, collate_fn=only)
    steps = [model.fields(batch) for batch in loader]

    def ours():
        for fields in steps:
            validation.add_train_batch(fields, loader)
            validation.after_batch()
            if read:
                validation.running()
        validation.after_epoch()
        return validation.reports["train"]

    def theirs():
        for fields in steps:
            peer.update(fields["logits"].detach(), fields["target"])
            if read:
                peer.running()
        return peer.finish()

    return {OURS: ours, PEER: theirs}


def epoch_in_lightning(model, data, read):
    peer = Peer()

    class Ours(lightning.LightningModule):
        def training_step(self, batch, index):
            fields = model.fields(batch)
            return {"loss": fields["logits"].sum(), **fields}

        def configure_optimizers(self):
            return torch.optim.SGD(model.parameters(), 0.0)

    class Theirs(Ours):
        def training_step(self, batch, index):
            outputs = super().training_step(batch, index)
            peer.update(outputs["logits"].detach(), outputs["target"])
            if read:
                self.log_dict({f"running/{name}": value for name, value in peer.running().items()})
            return outputs["loss"]

        def on_train_epoch_end(self):
            self.log_dict({f"train/{name}": value for name, value in peer.finish().items()})

    def fit(module, callbacks):
        quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary"), False)
        schedule = {"max_epochs": 1, "log_every_n_steps": 1 if read else 10**6}
        trainer = lightning.Trainer(accelerator="cpu", callbacks=callbacks, **schedule, **quiet)
        trainer.fit(module, DataLoader(data, BATCH, collate_fn=only))
        return {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("train/")}

    return {OURS: lambda: fit(Ours(), [Steelyard(METRICS, train_metrics=METRICS)]), PEER: lambda: fit(Theirs(), [])}


def epoch(build, read, scale):
    return build(Model(), Data(int(200 * BATCH * scale)), read)


def agree(ours, theirs):
    names = [name for name in theirs if name.endswith(tuple(METRICS))]
    assert len(names) == len(METRICS), theirs
    assert all(abs(ours[name] - theirs[name]) < 1e-4 for name in names), (ours, theirs)


def passes(build, scale):
    return {name: torch.no_grad()(work) for name, work in build(Model(), Data(int(1000 * scale))).items()}


def jobs():
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    builds = {"a torch loop": in_torch, "Accelerate": in_accelerate, "Lightning": in_lightning}
    for name, build in (builds | {"transformers": in_transformers}).items():
        yield Job(f"A pass of 1,000 examples in {name}", partial(passes, build), rounds=7, agree=agree)
    for name, build in {"a torch loop": epoch_in_torch, "Lightning": epoch_in_lightning}.items():
        for read, when in ((False, "read at the end"), (True, "read at each step")):
            title = f"Training metrics of 200 steps in {name}, {when}"
            yield Job(title, partial(epoch, build, read), scale=0.1, agree=agree)
