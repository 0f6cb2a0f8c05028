import torch
from transformers import Trainer, TrainingArguments

from steelyard.integrations.transformers import attach
from tests.integrations import course


class Model(torch.nn.Module):
    def __init__(self, table):
        super().__init__()
        self.table = table

    def forward(self, index, labels):
        logits = self.table(index)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def rows(data):
    return [{"index": index, "labels": label} for index, label in data]


def fit(folder, stopper, epochs, resume):
    table, train, sets = course.torch_parts()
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
    named = {name: rows(data) for name, data in sets.items()}
    trainer = Trainer(Model(table), arguments, train_dataset=rows(train), eval_dataset=named)
    validation = attach(trainer, course.METRICS, stopper=stopper)
    trainer.train(resume_from_checkpoint=resume)
    trainer.accelerator.wait_for_everyone()
    logged = {
        key.removeprefix("eval_").replace("_", "/", 1): value
        for entry in trainer.state.log_history
        for key, value in entry.items()
    }
    return validation, trainer.state.global_step, table.weight, logged
