import torch
from accelerate import Accelerator
from accelerate.tracking import GeneralTracker
from accelerate.utils import DataLoaderConfiguration
from torch.utils.data import DataLoader

from steelyard.integrations.accelerate import attach
from tests.integrations import course
from tests.integrations.training_course import SAVED_STEP


class Tracker(GeneralTracker):
    name, requires_logging_directory, tracker = "kept", False, None

    def __init__(self):
        super().__init__()
        self.logged = {}

    def log(self, values, step):
        self.logged.update(values)


class Progress(dict):
    state_dict, load_state_dict = dict.copy, dict.update


def fit(folder, stopper, epochs, resume):
    tracker, progress = Tracker(), Progress(epoch=0, batch=0)
    accelerator = Accelerator(cpu=True, log_with=[tracker])
    accelerator.init_trackers("course")
    table, data, sets = course.torch_parts()
    optimizer = torch.optim.SGD(table.parameters(), 1.0)
    model, optimizer, train = accelerator.prepare(table, optimizer, DataLoader(data, course.BATCH))
    loaders = {name: accelerator.prepare(DataLoader(data, course.BATCH, shuffle=True)) for name, data in sets.items()}
    accelerator.register_for_checkpointing(progress)
    validation = attach(accelerator, course.METRICS, stopper=stopper)
    if resume:
        accelerator.load_state(folder)
    while progress["epoch"] < epochs and not validation.stopped:
        for x, y in train:
            loss = torch.nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
            progress["batch"] += 1
            if validation.after_batch({"loss": loss}, **progress).stop:
                break
        progress["epoch"] += 1
        validation.after_epoch(**progress)
        with torch.no_grad():
            validation.run(loaders, lambda b: {"logits": table(b[0]), "target": b[1]}, **progress)
        accelerator.save_state(folder)
        accelerator.wait_for_everyone()
    return validation, progress["batch"], table.weight, tracker.logged


def train(folder, options, resume):
    tracker = Tracker()
    accelerator = Accelerator(cpu=True, log_with=[tracker])
    accelerator.init_trackers("course")
    table, data, _ = course.torch_parts()
    optimizer = torch.optim.SGD(table.parameters(), 1.0)
    model, optimizer, loader = accelerator.prepare(table, optimizer, DataLoader(data, course.BATCH))
    validation, done = attach(accelerator, course.METRICS, **options), SAVED_STEP if resume else 0
    if resume:
        accelerator.load_state(folder)
    for step, (x, y) in enumerate(accelerator.skip_first_batches(loader, done), done + 1):
        logits = model(x)
        loss = torch.nn.functional.cross_entropy(logits, y)
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        validation.add_train_batch({"logits": logits, "target": y}, loader)
        validation.after_batch({"loss": loss}, epoch=0, batch=step, defer=True)
        if step == SAVED_STEP:
            accelerator.save_state(folder)
    validation.after_epoch(epoch=1, batch=step)
    return validation, tracker.logged


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return (self.data[index] for index in range(len(self.data)))


class SizedStream(Stream):
    def __len__(self):
        return len(self.data)


def extras(folder):
    """The other ways in which Accelerate shares a set out."""
    table, _, sets = course.torch_parts()
    ways = [
        (lambda data: data, {"even_batches": False}),
        (lambda data: data, {"split_batches": True}),
        (lambda data: data, {"dispatch_batches": True}),
        (Stream, {}),
        (SizedStream, {"dispatch_batches": False}),
    ]
    found = []
    for wrap, options in ways:
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
        loaders = {name: accelerator.prepare(DataLoader(wrap(data), course.BATCH)) for name, data in sets.items()}
        found.append(
            attach(accelerator, course.METRICS).score(loaders, lambda b: {"logits": table(b[0]), "target": b[1]})
        )
    return found
