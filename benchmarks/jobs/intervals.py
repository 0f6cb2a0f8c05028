"""How the cost of intervals and scores grows with slices and classes. Each job races a smaller case of itself."""

from functools import partial

import numpy as np
from harness import OURS, Job

import steelyard as sy


def in_groups(names, classes, scale):
    rows, random = int(4000 * scale), np.random.default_rng(0)
    if classes:
        target = random.integers(0, classes, rows)
        outputs = {"logits": random.normal(size=(rows, classes)) + 2 * np.eye(classes)[target]}
    else:
        target = random.normal(size=rows)
        outputs = {"preds": target + random.normal(size=rows) / 2}
    evaluate = partial(sy.evaluate, names, **outputs, target=target, interval=0.95)
    return {
        OURS: partial(evaluate, groups={"source": random.integers(0, 40, rows)}),
        "one group": partial(evaluate, groups={"source": np.zeros(rows, int)}),
    }


def labels(name, rows, classes, **options):
    random = np.random.default_rng(0)
    target = random.integers(0, classes, rows)
    preds = np.where(random.random(rows) < 0.8, target, random.integers(0, classes, rows))
    return partial(sy.evaluate, [name], preds=preds, target=target, **options)


def macro_f1(rows, scale):
    of_classes = partial(labels, "f1_macro", int(rows * scale), interval=0.95)
    return {OURS: of_classes(2100), "10 classes": of_classes(10)}


def weighted_kappa(scale):
    of_classes = partial(labels, "cohen_kappa_quadratic", int(20_000 * scale))
    return {OURS: of_classes(2000), "200 classes": of_classes(200)}


def jobs():
    job = partial(Job, rounds=3, scale=None, agree=None)
    for title, names, classes in [
        ("accuracy, F1, AUROC, cross-entropy", ["accuracy", "f1", "auroc", "cross_entropy"], 2),
        ("accuracy, macro F1 of 10 classes", ["accuracy", "f1_macro"], 10),
        ("MSE, R2, Pearson", ["mse", "r2", "pearson"], 0),
    ]:
        yield job(f"Intervals of 4,000 rows in 40 slices: {title}", partial(in_groups, names, classes), goal=1 / 3)
    for rows in (4200, 21_000):
        yield job(f"The interval of macro F1: {rows:,} rows of 2,100 classes", partial(macro_f1, rows), goal=1 / 5)
    yield job("Quadratic kappa: 20,000 rows of 2,000 classes", weighted_kappa, goal=1 / 10)
