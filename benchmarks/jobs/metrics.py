"""Metrics against torchmetrics and torcheval, with input checks on."""

import math
from functools import partial

import numpy as np
import scipy.stats
import sklearn.metrics
import torch
import torcheval.metrics as te
import torchmetrics as tm
from harness import FLOOR, OURS, Job

import steelyard as sy

kinds = tm.classification


def ours(names, keyword, batches, **options):
    ids = torch.arange(sum(len(target) for _, target in batches)).split(len(batches[0][1]))

    def work():
        evaluator = sy.Evaluator(names)
        for (outputs, target), own in zip(batches, ids, strict=True):
            evaluator.update(**{keyword: outputs}, target=target, ids=own, **options)
        return list(evaluator.compute().values())

    return work


def collection(metrics, batches):
    together = tm.MetricCollection({str(at): metric for at, metric in enumerate(metrics)})
    for batch in batches:
        together.update(*batch)
    return [float(value) for value in together.compute().values()]


def each(metrics, batches):
    for batch in batches:
        for metric in metrics:
            metric.update(*batch)
    return [metric.compute() for metric in metrics]


def reading(batches):
    return lambda: [array.max() for batch in batches for array in batch]


def class_batches(count):
    targets = [torch.randint(10, (256,)) for _ in range(int(count))]
    return [(torch.randn(256, 10) + torch.eye(10)[target], target) for target in targets]


def from_matrix(matrix):
    matrix = matrix.double()
    n, hit, true, said = matrix.sum(), matrix.diag(), matrix.sum(1), matrix.sum(0)
    mcc = (n * hit.sum() - true @ said) / ((n * n - true @ true) * (n * n - said @ said)).sqrt()
    return hit.sum() / n, (2 * hit / (true + said)).mean(), mcc


def labels(scale):
    batches = class_batches(2000 * scale)

    def by_torcheval():  # it has no MCC, so that comes from its confusion matrix
        f1 = te.MulticlassF1Score(num_classes=10, average="macro")
        accuracy, f1, matrix = each([te.MulticlassAccuracy(), f1, te.MulticlassConfusionMatrix(10)], batches)
        return accuracy, f1, from_matrix(matrix)[2]

    def by_torchmetrics():
        accuracy = kinds.MulticlassAccuracy(10, average="micro")
        return collection([accuracy, kinds.MulticlassF1Score(10), kinds.MulticlassMatthewsCorrCoef(10)], batches)

    own = ours(["accuracy", "f1_macro", "mcc"], "logits", batches)
    return {OURS: own, "torchmetrics": by_torchmetrics, "torcheval": by_torcheval, FLOOR: reading(batches)}


def labels_by_hand(scale):
    batches = class_batches(2000 * scale)
    return {
        OURS: ours(["accuracy", "f1_macro", "mcc"], "logits", batches),
        "torcheval": lambda: from_matrix(*each([te.MulticlassConfusionMatrix(10)], batches)),
    }


def auroc(scale):
    target = torch.randint(2, (int(10_000_000 * scale),))
    scores = torch.sigmoid(torch.randn(len(target)) + target)
    return {
        OURS: lambda: [sy.evaluate(["auroc"], scores=scores, target=target)["auroc"]],
        "torchmetrics": lambda: each([kinds.BinaryAUROC()], [(scores, target)]),
        "torcheval": lambda: each([te.BinaryAUROC()], [(scores, target)]),
        FLOOR: lambda: np.sort(scores.numpy()),
    }


def perplexity(scale):
    batches = [(torch.randn(4, 256, 50_000), torch.randint(50_000, (4, 256)))] * math.ceil(3 * scale)
    return {
        OURS: ours(["perplexity"], "logits", batches),
        "torchmetrics": lambda: each([tm.text.Perplexity(ignore_index=-100)], batches),
        "torcheval": lambda: each([te.Perplexity()], batches),
        FLOOR: reading(batches),
    }


def sums(ours, scale):
    values = np.random.default_rng(0).normal(size=int(10_000_000 * scale))
    return {OURS: partial(ours, values), "numpy.sum": values.sum, FLOOR: values.max}


def bootstrap(scale):
    random = np.random.default_rng(0)
    target = random.integers(0, 10, int(100_000 * scale))
    preds = np.where(random.random(len(target)) < 0.8, target, random.integers(0, 10, len(target)))
    f1 = partial(sklearn.metrics.f1_score, average="macro")
    options = {"paired": True, "vectorized": False, "n_resamples": 1000, "method": "percentile", "batch": 10}
    return {
        OURS: lambda: sy.evaluate(["f1_macro"], preds=preds, target=target, interval=0.95).intervals["f1_macro"],
        "scipy": lambda: scipy.stats.bootstrap((target, preds), f1, **options).confidence_interval,
    }


def one_vs_rest(scale):
    probs = [(logits.softmax(-1), target) for logits, target in class_batches(500 * scale)]
    return {
        OURS: ours(["auroc", "average_precision"], "probs", probs),
        "torchmetrics": lambda: collection([kinds.MulticlassAUROC(10), kinds.MulticlassAveragePrecision(10)], probs),
        "torcheval": lambda: each([te.MulticlassAUROC(num_classes=10), te.MulticlassAUPRC(num_classes=10)], probs),
    }


def calibration(scale):
    batches = class_batches(500 * scale)
    return {
        OURS: ours(["calibration_error"], "logits", batches),
        "torchmetrics": lambda: each([kinds.MulticlassCalibrationError(10)], batches),
        FLOOR: reading(batches),
    }


def value_batches(count):
    return [(target + torch.randn(256), target) for target in torch.randn(int(count), 256)]


def regression(scale):
    batches = value_batches(2000 * scale)
    return {
        OURS: ours(["mse", "r2"], "preds", batches),
        "torchmetrics": lambda: collection([tm.MeanSquaredError(), tm.R2Score()], batches),
        "torcheval": lambda: each([te.MeanSquaredError(), te.R2Score()], batches),
        FLOOR: reading(batches),
    }


def correlations(scale):
    batches = value_batches(500 * scale)
    return {
        OURS: ours(["pearson", "spearman"], "preds", batches),
        "torchmetrics": lambda: collection([tm.PearsonCorrCoef(), tm.SpearmanCorrCoef()], batches),
    }


def aggregates(scale):
    batches = [(values,) for values in torch.rand(int(2000 * scale), 256)]

    def own():
        evaluator = sy.Evaluator(["mean", "sum", "min", "max"])
        for (values,) in batches:
            evaluator.update(values=values)
        return list(evaluator.compute().values())

    return {
        OURS: own,
        "torchmetrics": lambda: each([tm.MeanMetric(), tm.SumMetric(), tm.MinMetric(), tm.MaxMetric()], batches),
        "torcheval": lambda: each([te.Mean(), te.Sum(), te.Min(), te.Max()], batches),
        FLOOR: reading(batches),
    }


def segmentation(scale):
    batches = [(torch.randn(4, 21, 256, 256), torch.randint(21, (4, 256, 256)))] * math.ceil(5 * scale)

    def by_torcheval():
        flat = [(logits.argmax(1).flatten(), target.flatten()) for logits, target in batches]
        matrix = each([te.MulticlassConfusionMatrix(21)], flat)[0].double()
        return [(matrix.diag() / (matrix.sum(0) + matrix.sum(1) - matrix.diag())).mean()]

    return {
        OURS: ours(["mean_iou"], "logits", batches, class_axis=1),
        "torchmetrics": lambda: each([kinds.MulticlassJaccardIndex(21)], batches),
        "torcheval": by_torcheval,
        FLOOR: reading(batches),
    }


def jobs():
    torch.manual_seed(0)
    read = partial(Job, floor="a read")
    yield read("Accuracy, macro F1, MCC: 2,000 batches of 256 x 10", labels, goal=10)
    yield Job("The same, against one confusion matrix and formulas by hand", labels_by_hand, scale=None)
    yield Job("AUROC: 10 million float32 scores", auroc, goal=8, floor="a sort", rounds=2, scale=0.1)
    yield read("Perplexity: 3 batches of 4 x 256 x 50,000", perplexity, goal=1.5, rounds=2)
    yield read("`exact_sum`: 10 million float64", partial(sums, sy.exact_sum), goal=1 / 4)
    through_evaluate = partial(sums, lambda values: sy.evaluate(["sum"], values=values)["sum"])
    yield read("The same sum through `evaluate`", through_evaluate, goal=None, rounds=3)
    with_digest = partial(sums, lambda values: sy.evaluate(["sum"], values=values).digest)
    yield read("The same, with its digest", with_digest, goal=None, rounds=3, scale=None, agree=None)
    yield Job("Bootstrap of macro F1: 1,000 resamples of 100,000", bootstrap, goal=20, rounds=1)
    yield Job("One-vs-rest AUROC, average precision: 500 batches", one_vs_rest, rounds=3)
    yield read("Calibration error: 500 batches", calibration)
    yield read("MSE, R2: 2,000 batches of 256", regression)
    yield Job("Pearson, Spearman: 500 batches", correlations, rounds=3)
    yield read("Mean, sum, min, max: 2,000 batches", aggregates)
    yield read("Mean IoU: 20 images of 21 x 256 x 256", segmentation, rounds=3)
