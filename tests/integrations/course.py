"""The course that every trainer runs, on two ranks.

The model is a table of logits, one row an example, so its outputs do not move with the batch. Training pulls it
toward the labels of `same` and away from those of `dev`, whose loss therefore rises at every check.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np

import steelyard as sy

METRICS = ["accuracy", "cross_entropy", "f1_macro"]
BATCH, STEPS_AN_EPOCH = 4, 6
START = np.random.default_rng(0).normal(0, 0.1, (41, 3)).astype(np.float32)
TRAIN = np.arange(41) % 3
TARGETS = {"dev": (TRAIN + 1) % 3, "same": TRAIN[:23]}


def summary(report):
    return [report.examples, report.digest, {name: value.hex() for name, value in report.items()}]


def in_one_process(table):
    return {
        name: sy.evaluate(METRICS, logits=np.float32(table)[: len(y)], target=y, ids=np.arange(len(y)))
        for name, y in TARGETS.items()
    }


def run(fit, folder):
    """`fit(folder, stopper, epochs, resume)` returns the Validation, the steps taken in all, the table, and the log."""

    def legs(name, make, *epochs):
        results = []
        for leg, limit in enumerate(epochs):
            validation, steps, table, logged = fit(Path(folder, name), make(), limit, leg > 0)
            reports = {name: summary(report) for name, report in validation.reports.items()}
            results.append({"steps": int(steps), "table": table.tolist(), "reports": reports, "logged": logged})
            results[-1]["best"] = validation.stopper.best
        return results

    def on_dev(patience):
        return lambda: sy.EarlyStopper("cross_entropy", "dev", patience=patience)

    return {
        "checks": legs("checks", on_dev("3checks"), 3, 9, 9),
        "epochs": legs("epochs", on_dev(1), 9),
        "train_epochs": legs("train_epochs", lambda: sy.EarlyStopper("loss", "train", "greater"), 2, 9),
        "train_batches": legs(
            "train_batches", lambda: sy.EarlyStopper("loss", "train", min_delta=99, patience="7ba"), 1, 9
        ),
    }


def torch_parts():
    """A fresh model, the training set, and the validation sets."""
    import torch

    def dataset(labels):
        return torch.utils.data.TensorDataset(torch.arange(len(labels)), torch.tensor(labels))

    model = torch.nn.Embedding.from_pretrained(torch.tensor(START), freeze=False)
    return model, dataset(TRAIN), {name: dataset(labels) for name, labels in TARGETS.items()}


def main(trainer, folder):
    module = importlib.import_module(f"tests.integrations.trainers.{trainer}")
    if trainer.startswith("paddle"):
        dist = importlib.import_module("paddle.distributed")
        dist.init_parallel_env()
    else:
        dist = importlib.import_module("torch.distributed")
        dist.init_process_group("gloo")
    results = run(module.fit, folder)
    if hasattr(module, "train"):
        results["training"] = importlib.import_module("tests.integrations.training_course").run(module.train, folder)
    extras = module.extras(folder) if hasattr(module, "extras") else []
    results["extras"] = [{name: summary(report) for name, report in reports.items()} for reports in extras]
    Path(folder, f"rank{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
