"""Metrics against torchmetrics and torcheval: one thread, input checks on, and every side's answer compared.

Run `python benchmarks/metrics.py [JOB...]`.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import math
import sys
import tracemalloc

import numpy as np
import scipy.stats
import sklearn.metrics
import torch
import torcheval.metrics as te
import torchmetrics as tm
from harness import OURS, race, show

import steelyard as sy

torch.manual_seed(0)


IDS = torch.arange(512_000).split(256)


def ours(names, keyword, batches, **options):
    evaluator = sy.Evaluator(names)
    for (outputs, target), ids in zip(batches, IDS, strict=False):
        evaluator.update(**{keyword: outputs}, target=target, ids=ids if len(target) == 256 else None, **options)
    return list(evaluator.compute().values())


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


def contest(job, sides, goal=1, rounds=3):
    answers = {name: [float(value) for value in work()] for name, work in sides.items()}  # the warm-up too
    for name, answer in answers.items():
        np.testing.assert_allclose(answer, answers[OURS], rtol=2e-3, atol=1e-5, err_msg=name)
    show(job, race(sides, rounds=rounds, warm_up=False), goal)


def class_batches(count=2000):
    targets = [torch.randint(10, (256,)) for _ in range(count)]
    return [(torch.randn(256, 10) + torch.eye(10)[target], target) for target in targets]


def labels():
    batches, kinds = class_batches(), tm.classification

    def from_matrix(matrix):
        n, hit, true, said = matrix.sum(), matrix.diag(), matrix.sum(1), matrix.sum(0)
        mcc = (n * hit.sum() - true @ said) / ((n * n - true @ true) * (n * n - said @ said)).sqrt()
        return hit.sum() / n, (2 * hit / (true + said)).mean(), mcc

    def by_torcheval():  # it has no MCC, so that comes from its confusion matrix
        f1 = te.MulticlassF1Score(num_classes=10, average="macro")
        accuracy, f1, matrix = each([te.MulticlassAccuracy(), f1, te.MulticlassConfusionMatrix(10)], batches)
        return accuracy, f1, from_matrix(matrix.double())[2]

    def by_torchmetrics():
        accuracy = kinds.MulticlassAccuracy(10, average="micro")
        return collection([accuracy, kinds.MulticlassF1Score(10), kinds.MulticlassMatthewsCorrCoef(10)], batches)

    def own():
        return ours(["accuracy", "f1_macro", "mcc"], "logits", batches)

    sides = {OURS: own, "torchmetrics": by_torchmetrics, "torcheval": by_torcheval}
    contest("accuracy, macro F1 and MCC of 2,000 batches of 256 x 10", sides, 6, rounds=5)
    by_hand = {"torcheval": lambda: from_matrix(each([te.MulticlassConfusionMatrix(10)], batches)[0].double())}
    contest("  against one confusion matrix, with all three worked out by hand", {OURS: own, **by_hand}, rounds=5)


def auroc():
    target = torch.randint(2, (10_000_000,))
    scores = torch.sigmoid(torch.randn(len(target)) + target)
    sides = {
        OURS: lambda: sy.evaluate(["auroc"], scores=scores, target=target).values(),
        "torchmetrics": lambda: each([tm.classification.BinaryAUROC()], [(scores, target)]),
        "torcheval": lambda: each([te.BinaryAUROC()], [(scores, target)]),
    }
    contest("AUROC of 10 million float32 scores", sides, 8)


def perplexity():
    batches = [(torch.randn(4, 256, 50_000), torch.randint(50_000, (4, 256)))] * 3
    sides = {
        OURS: lambda: ours(["perplexity"], "logits", batches),
        "torchmetrics": lambda: each([tm.text.Perplexity(ignore_index=-100)], batches),
        "torcheval": lambda: each([te.Perplexity()], batches),
    }
    contest("perplexity of 3 batches of 4 x 256 x 50,000", sides, 1.5)
    logits, target = batches[0]
    tracemalloc.start()
    ours(["perplexity"], "logits", [batches[0], (logits[:, :-1], target[:, 1:])])
    print(f"  extra memory, shifted logits too: {tracemalloc.get_traced_memory()[1] / logits.nbytes:.2%} of the logits")
    tracemalloc.stop()


def exact_sum():
    values = np.random.default_rng(0).normal(size=10_000_000)
    assert sy.exact_sum(values) == math.fsum(values)
    show("exact_sum of 10 million float64", race({OURS: lambda: sy.exact_sum(values), "numpy.sum": values.sum}), 1 / 4)
    whole = {OURS: lambda: sy.evaluate(["sum"], values=values), "numpy.sum": values.sum}
    show("  the same through evaluate, which also checks, keeps and hashes the values", race(whole))


def bootstrap():
    random = np.random.default_rng(0)
    target = random.integers(0, 10, 100_000)
    preds = np.where(random.random(len(target)) < 0.8, target, random.integers(0, 10, len(target)))

    def by_scipy():
        def f1(a, b):
            return sklearn.metrics.f1_score(a, b, average="macro")

        options = {"paired": True, "vectorized": False, "n_resamples": 1000, "method": "percentile", "batch": 10}
        return scipy.stats.bootstrap((target, preds), f1, **options).confidence_interval

    def own():
        return sy.evaluate(["f1_macro"], preds=preds, target=target, interval=0.95).intervals["f1_macro"]

    contest("1,000 resamples of macro F1, 100,000 rows", {OURS: own, "scipy": by_scipy}, 20, rounds=1)


def scores():
    batches, kinds = class_batches(500), tm.classification
    probs = [(logits.softmax(-1), target) for logits, target in batches]
    sides = {
        OURS: lambda: ours(["auroc", "average_precision"], "probs", probs),
        "torchmetrics": lambda: collection([kinds.MulticlassAUROC(10), kinds.MulticlassAveragePrecision(10)], probs),
        "torcheval": lambda: each([te.MulticlassAUROC(num_classes=10), te.MulticlassAUPRC(num_classes=10)], probs),
    }
    contest("one-vs-rest AUROC and average precision of 500 batches of 256 x 10", sides)
    sides = {
        OURS: lambda: ours(["calibration_error"], "logits", batches),
        "torchmetrics": lambda: each([kinds.MulticlassCalibrationError(10)], batches),
    }
    contest("calibration error of the same", sides)


def regression():
    batches = [(target + torch.randn(256), target) for target in torch.randn(2000, 256)]
    sides = {
        OURS: lambda: ours(["mse", "r2"], "preds", batches),
        "torchmetrics": lambda: collection([tm.MeanSquaredError(), tm.R2Score()], batches),
        "torcheval": lambda: each([te.MeanSquaredError(), te.R2Score()], batches),
    }
    contest("MSE and R2 of 2,000 batches of 256", sides, rounds=5)
    sides = {
        OURS: lambda: ours(["pearson", "spearman"], "preds", batches[:500]),
        "torchmetrics": lambda: collection([tm.PearsonCorrCoef(), tm.SpearmanCorrCoef()], batches[:500]),
    }
    contest("Pearson and Spearman of 500 of them", sides)


def aggregates():
    batches = [(values,) for values in torch.rand(2000, 256)]

    def own():
        evaluator = sy.Evaluator(["mean", "sum", "min", "max"])
        for (values,) in batches:
            evaluator.update(values=values)
        return evaluator.compute().values()

    sides = {
        OURS: own,
        "torchmetrics": lambda: each([tm.MeanMetric(), tm.SumMetric(), tm.MinMetric(), tm.MaxMetric()], batches),
        "torcheval": lambda: each([te.Mean(), te.Sum(), te.Min(), te.Max()], batches),
    }
    contest("mean, sum, min and max of 2,000 batches of 256", sides, rounds=5)


def segmentation():
    batches = [(torch.randn(4, 21, 256, 256), torch.randint(21, (4, 256, 256)))] * 5

    def by_torcheval():
        flat = [(logits.argmax(1).flatten(), target.flatten()) for logits, target in batches]
        matrix = each([te.MulticlassConfusionMatrix(21)], flat)[0].double()
        return [(matrix.diag() / (matrix.sum(0) + matrix.sum(1) - matrix.diag())).mean()]

    sides = {
        OURS: lambda: ours(["mean_iou"], "logits", batches, class_axis=1),
        "torchmetrics": lambda: each([tm.classification.MulticlassJaccardIndex(21)], batches),
        "torcheval": by_torcheval,
    }
    contest("mean IoU of 5 batches of 4 x 21 x 256 x 256", sides)


if __name__ == "__main__":
    for job in (labels, auroc, perplexity, exact_sum, bootstrap, scores, regression, aggregates, segmentation):
        if job.__name__ in sys.argv[1:] or not sys.argv[1:]:
            job()
