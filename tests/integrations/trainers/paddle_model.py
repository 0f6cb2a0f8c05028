import numpy as np
import paddle

from steelyard.integrations.paddle import attach
from tests.integrations import course


class Data(paddle.io.Dataset):
    def __init__(self, labels):
        self.labels = labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return np.int64(index), self.labels[index : index + 1]


def parts():
    with paddle.utils.unique_name.guard():
        table = paddle.nn.Embedding(*course.START.shape)
    table.weight.set_value(course.START)
    sets = {name: Data(labels) for name, labels in course.TARGETS.items()}
    return table, paddle.optimizer.SGD(1.0, table.parameters()), Data(course.TRAIN), sets


class Listener(paddle.callbacks.Callback):
    """Reads an evaluation as Paddle's VisualDL and W&B callbacks do."""

    def __init__(self):
        self.logged, self.steps = {}, 0

    def on_train_batch_end(self, step, logs):
        self.steps += 1

    def on_epoch_end(self, epoch, logs):
        self.logged.update({name: value for name, value in logs.items() if name.startswith("train/")})

    def on_eval_begin(self, logs):
        self.names = logs["metrics"]

    def on_eval_end(self, logs):
        self.logged.update({name: logs[name] for name in self.names})


def train(folder, options, resume):
    """Paddle cannot resume within an epoch, so both legs run all of it."""
    table, optimizer, data, _ = parts()
    model = paddle.Model(table)
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss())
    validation, listener = attach(model, course.METRICS, **options), Listener()
    model.fit(data, batch_size=course.BATCH, shuffle=False, callbacks=listener)
    return validation, listener.logged


STEPS = {}  # Paddle keeps no count across a restart


def fit(folder, stopper, epochs, resume):
    table, optimizer, data, sets = parts()
    model = paddle.Model(table)
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss())
    validation, listener = attach(model, course.METRICS, stopper=stopper), Listener()
    if resume:
        model.load(f"{folder}/final")
    model.fit(data, sets, course.BATCH, epochs, save_dir=str(folder), callbacks=listener)
    paddle.distributed.barrier()
    STEPS[folder] = STEPS.get(folder, 0) + listener.steps
    return validation, STEPS[folder], table.weight.numpy(), listener.logged
