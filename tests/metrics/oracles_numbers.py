"""Regression metrics and aggregates against scikit-learn, SciPy and NumPy."""

import numpy as np
import sklearn.metrics as sk
from scipy import stats

from tests.metrics.suite import Case, flatten, weighted


def one_output(random, size):
    target = random.normal(3, 1, size)
    return {"target": target, "preds": (target + random.normal(0, 1, size)).astype(np.float32)}


def outputs(random, size):
    return {"target": random.normal(3, 1, (size, 3)), "preds": random.normal(3, 1, (size, 3))}


def sequences(random, size):
    mask = random.random((size, 3)) > 0.3
    mask[:3] = True
    return {**outputs(random, size), "mask": mask}


def ties(random, size):
    return {name: np.append([0, 1], random.integers(0, 4, size - 2)) for name in ("target", "preds")}


def values(random, size):
    inputs = sequences(random, size)
    return {"values": inputs["target"], "mask": inputs["mask"]}


def of_errors(function, **options):
    def oracle(inputs):
        inputs = flatten(inputs) if "mask" in inputs else inputs
        weight = {"sample_weight": inputs["weight"]} if "weight" in inputs else {}
        return function(inputs["target"], inputs["preds"].astype(np.float64), **weight, **options)

    return oracle


def weighted_pearson(target, preds, sample_weight):
    covariance = np.cov(target, preds, aweights=sample_weight)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def pooled(name):
    return f"{name}(outputs=pooled)"


def of_values(function):
    return lambda inputs: function(**flatten(inputs))


ERRORS = {
    "mse": of_errors(sk.mean_squared_error),
    "rmse": of_errors(sk.root_mean_squared_error),
    "mae": of_errors(sk.mean_absolute_error),
    "mape": of_errors(sk.mean_absolute_percentage_error),
    "pinball": of_errors(sk.mean_pinball_loss),
    "pinball_0.9": of_errors(sk.mean_pinball_loss, alpha=0.9),
    "r2": of_errors(sk.r2_score),
    "explained_variance": of_errors(sk.explained_variance_score),
}
RANKS = {
    "spearman": of_errors(lambda a, b: stats.spearmanr(a, b).statistic),
    "kendall": of_errors(lambda a, b: stats.kendalltau(a, b).statistic),
}
CENTRED = ("r2", "explained_variance")
CASES = [
    *(Case(name, make, ERRORS[name]) for name in ERRORS for make in (one_output, weighted(outputs))),
    *(Case(pooled(name) if name in CENTRED else name, sequences, ERRORS[name]) for name in ERRORS),
    *(Case("median_error", make, of_errors(sk.median_absolute_error)) for make in (one_output, outputs)),
    Case("max_error", sequences, of_errors(sk.max_error)),
    Case("pearson", one_output, of_errors(lambda a, b: stats.pearsonr(a, b).statistic)),
    Case("pearson", outputs, of_errors(lambda a, b: stats.pearsonr(a, b).statistic.mean())),
    Case("pearson", weighted(one_output), of_errors(weighted_pearson)),
    *(Case(name, ties, RANKS[name]) for name in RANKS),
    *(Case(pooled(name), sequences, RANKS[name]) for name in RANKS),
    Case("mean", values, of_values(lambda values: values.mean())),
    Case("mean", weighted(values), of_values(lambda values, weight: np.average(values, weights=weight))),
    Case("sum", values, of_values(lambda values: values.sum())),
    Case("sum", weighted(values), of_values(lambda values, weight: values @ weight)),
    Case("std", values, of_values(lambda values: values.std(ddof=1))),
    Case("min", values, of_values(lambda values: values.min())),
    Case("max", values, of_values(lambda values: values.max())),
    Case("median", values, of_values(lambda values: np.median(values))),
    Case("quantile_0.9", values, of_values(lambda values: np.quantile(values, 0.9))),
]
