import torch
from transformers import Trainer, TrainingArguments

from steelyard.integrations.transformers import attach
from tests.integrations import course
from tests.integrations.training_course import SAVED_STEP


class Model(torch.nn.Module):
    def __init__(self, table):
        super().__init__()
        self.table = table

    def forward(self, index, labels):
        logits = self.table(index)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def rows(data):
    return [{"index": index, "labels": label} for index, label in data]


def trainer_of_one_epoch(folder, **settings):
    table, data, _ = course.torch_parts()
    usual = {"use_cpu": True, "num_train_epochs": 1, "optim": "sgd", "learning_rate": 1.0, "disable_tqdm": True}
    arguments = TrainingArguments(folder, per_device_train_batch_size=course.BATCH, **usual, **settings)
    return Trainer(Model(table), arguments, train_dataset=rows(data))


def train(folder, options, resume):
    trainer = trainer_of_one_epoch(folder, ddp_backend="gloo", save_steps=SAVED_STEP)
    validation = attach(trainer, course.METRICS, **options)
    trainer.train(resume_from_checkpoint=resume and str(folder / f"checkpoint-{SAVED_STEP}"))
    trainer.accelerator.wait_for_everyone()
    history = trainer.state.log_history
    return validation, {key.replace("_", "/", 1): value for entry in history for key, value in entry.items()}


def fit(folder, stopper, epochs, resume):
    table, data, sets = course.torch_parts()
    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        ddp_backend="gloo",
        num_train_epochs=epochs,
        per_device_train_batch_size=course.BATCH,
        per_device_eval_batch_size=course.BATCH,
        eval_strategy="epoch",
        save_strategy="epoch",
        metric_for_best_model="dev_accuracy",
        optim="sgd",
        learning_rate=1.0,
        lr_scheduler_type="constant",
        disable_tqdm=True,
    )
    named = {name: rows(own) for name, own in sets.items()}
    trainer = Trainer(Model(table), arguments, train_dataset=rows(data), eval_dataset=named)
    validation = attach(trainer, course.METRICS, stopper=stopper)
    trainer.train(resume_from_checkpoint=resume)
    trainer.accelerator.wait_for_everyone()
    logged = {
        key.removeprefix("eval_").replace("_", "/", 1): value
        for entry in trainer.state.log_history
        for key, value in entry.items()
    }
    return validation, trainer.state.global_step, table.weight, logged
