"""Classification metrics against scikit-learn."""

import numpy as np
import sklearn.metrics as sk
from scipy.special import expit, softmax

from tests.metrics.suite import Case, flatten, weighted


def _labels(random, shape, classes):
    labels = random.integers(0, classes, shape)
    labels.reshape(len(labels), -1)[:classes] = np.arange(classes)[:, None]
    return labels


def class_logits(random, size):
    return {"target": _labels(random, size, 4), "logits": random.normal(0, 2, (size, 4)).astype(np.float32)}


def class_probs(random, size):
    return {"target": _labels(random, size, 4), "probs": random.dirichlet(np.ones(4), size)}


def two_logits(random, size):
    return {"target": _labels(random, size, 2), "logits": random.normal(0, 2, (size, 2))}


def one_logit(random, size):
    return {"target": _labels(random, size, 2), "logits": np.append([-1, 1], random.normal(0, 2, size - 2))}


def tied_probs(random, size):
    return {"target": _labels(random, size, 2), "probs": np.append([0.1, 0.9], random.integers(1, 8, size - 2) / 8)}


def text_labels(random, size):
    names = np.array(["cat", "dog", "émeu", ""])
    return {"target": names[_labels(random, size, 3)], "preds": names[_labels(random, size, 4)]}


def token_logits(random, size):
    target, mask = _labels(random, (size, 5), 4), random.random((size, 5)) > 0.3
    target[4:][random.random((size - 4, 5)) < 0.2] = -100
    mask[:4, 0], mask[-1] = True, False
    return {"target": target, "logits": random.normal(0, 2, (size, 5, 4)), "mask": mask}


def images(random, size):
    target = _labels(random, (size, 3, 4), 4)
    target[4:, 0, 0] = -100
    return {"target": target, "preds": _labels(random, (size, 3, 4), 4)}


def multilabel(random, size):
    return {"target": _labels(random, (size, 3), 2), "probs": random.integers(1, 8, (size, 3)) / 8}


def _is_multilabel(inputs):
    return inputs["target"].ndim == 2 and "probs" in inputs


def _probs(inputs):
    if "probs" in inputs:
        return inputs["probs"]
    logits = inputs["logits"].astype(np.float64)
    return expit(logits) if logits.ndim == 1 else softmax(logits, axis=-1)


def of_labels(function, **options):
    def oracle(inputs):
        if _is_multilabel(inputs):
            preds = inputs["probs"] > 0.5
        else:
            inputs = flatten(inputs)
            probs = None if "preds" in inputs else _probs(inputs)
            preds = inputs["preds"] if probs is None else probs.argmax(-1) if probs.ndim > 1 else probs > 0.5
        preds = preds.astype(int) if preds.dtype == bool else preds
        return function(inputs["target"], preds, sample_weight=inputs.get("weight"), **options)

    return oracle


def of_probs(function, **options):
    def oracle(inputs):
        inputs = inputs if _is_multilabel(inputs) else flatten(inputs)
        probs = _probs(inputs)
        probs = probs[:, 1] if probs.shape[1:] == (2,) else probs
        return function(inputs["target"], probs, sample_weight=inputs.get("weight"), **options)

    return oracle


def one_against_rest(function, average):
    def score(target, probs, sample_weight):
        truth = np.eye(probs.shape[1])[target] if probs.ndim > target.ndim else target
        value = function(truth, probs, sample_weight=sample_weight, average=average)
        return dict(enumerate(value)) if average is None else value

    return of_probs(score)


def specificity(target, preds, sample_weight, average, zero_division):
    cells = sk.multilabel_confusion_matrix(target, preds, sample_weight=sample_weight)
    each = cells[:, 0, 0] / cells[:, 0].sum(axis=1)
    pooled = cells[:, 0, 0].sum() / cells[:, 0].sum()
    by_support = np.average(each, weights=cells[:, 1].sum(axis=1))
    return {"binary": each[1], "micro": pooled, "macro": each.mean(), "weighted": by_support, None: each}[average]


def per_class(function):
    def score(target, preds, sample_weight):
        values = function(target, preds, sample_weight=sample_weight, average=None, zero_division=0)
        return dict(zip(np.unique(target).tolist(), values, strict=True))

    return of_labels(score)


def calibration(target, probs, sample_weight):
    confidence, right = (probs, target) if probs.ndim == 1 else (probs.max(1), probs.argmax(1) == target)
    weight = np.ones(len(target)) if sample_weight is None else sample_weight
    gaps, _ = np.histogram(confidence, np.arange(16) / 15, weights=(confidence - right) * weight)
    return np.abs(gaps).sum() / weight.sum()


def roc(target, probs, sample_weight):
    curve = sk.roc_curve(target, probs, sample_weight=sample_weight, drop_intermediate=False)
    return dict(zip(("fpr", "tpr", "thresholds"), curve, strict=True))


def pr(target, probs, sample_weight):
    curve = sk.precision_recall_curve(target, probs, sample_weight=sample_weight)
    return dict(zip(("precision", "recall", "thresholds"), curve, strict=True))


def text_losses(random, size):
    counts = {name: random.integers(1, 90, size) for name in ("tokens", "bytes")}
    return {"values": random.gamma(2, 40, size), **counts}


def cases(name, makers, oracle):
    return [Case(name, make, oracle) for make in makers]


def f2(*arguments, **options):
    return sk.fbeta_score(*arguments, beta=2, **options)


SEVERAL = [class_logits, text_labels, weighted(token_logits)]
TWO = [two_logits, weighted(tied_probs), one_logit]
PROBABLE = [class_logits, weighted(class_probs), weighted(token_logits), *TWO]
QUOTIENTS = {
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "f1": sk.f1_score,
    "f2": f2,
    "jaccard": sk.jaccard_score,
    "specificity": specificity,
}

CASES = [
    *cases("accuracy", [*SEVERAL, *TWO, images, weighted(multilabel)], of_labels(sk.accuracy_score)),
    *cases("token_accuracy", [token_logits], of_labels(sk.accuracy_score)),
    *cases("balanced_accuracy", SEVERAL, of_labels(sk.balanced_accuracy_score)),
    *cases("hamming", [class_logits, weighted(multilabel)], of_labels(sk.hamming_loss)),
    *cases("mcc", [*SEVERAL, one_logit], of_labels(sk.matthews_corrcoef)),
    *cases("cohen_kappa", SEVERAL, of_labels(sk.cohen_kappa_score)),
    *cases(
        "cohen_kappa_linear", [class_logits, weighted(token_logits)], of_labels(sk.cohen_kappa_score, weights="linear")
    ),
    *cases("cohen_kappa_quadratic", [class_logits], of_labels(sk.cohen_kappa_score, weights="quadratic")),
    *cases("confusion_matrix", SEVERAL, of_labels(sk.confusion_matrix)),
    *cases("confusion_matrix", [weighted(multilabel)], of_labels(sk.multilabel_confusion_matrix)),
    *cases("mean_iou", [images], of_labels(sk.jaccard_score, average="macro")),
    *cases("dice", [weighted(images)], of_labels(sk.f1_score, average="macro")),
    *cases("top_2_accuracy", [class_logits, weighted(token_logits)], of_probs(sk.top_k_accuracy_score, k=2)),
    *cases("cross_entropy", PROBABLE, of_probs(sk.log_loss)),
    *cases("perplexity", [token_logits], lambda inputs: np.exp(of_probs(sk.log_loss)(inputs))),
    *cases("bits_per_byte", [text_losses], lambda i: i["values"].sum() / np.log(2) / i["bytes"].sum()),
    *cases("brier", PROBABLE, of_probs(sk.brier_score_loss)),
    *cases("calibration_error", [class_logits, weighted(class_probs), one_logit], of_probs(calibration)),
    *cases("auroc_binned", [tied_probs, weighted(tied_probs)], of_probs(sk.roc_auc_score)),
    *cases("roc_curve", [tied_probs], of_probs(roc)),
    *cases("pr_curve", [tied_probs], of_probs(pr)),
]
for name, function in QUOTIENTS.items():
    binary = of_labels(function, average="binary", zero_division=0)
    CASES += cases(name, [weighted(tied_probs), one_logit], binary)
    CASES += cases(f"{name}_per_class", [images], per_class(function))
    for average in ("macro", "micro", "weighted"):
        makers = [*SEVERAL, weighted(multilabel)] if name == "f1" else [weighted(token_logits)]
        CASES += cases(f"{name}_{average}", makers, of_labels(function, average=average, zero_division=0))
for name, function in (("auroc", sk.roc_auc_score), ("average_precision", sk.average_precision_score)):
    CASES += cases(name, [*PROBABLE, tied_probs, multilabel], one_against_rest(function, "macro"))
    CASES += cases(f"{name}_per_class", [class_logits], one_against_rest(function, None))
    for average in ("macro", "micro", "weighted"):
        CASES += cases(f"{name}_{average}", [class_logits, weighted(multilabel)], one_against_rest(function, average))
