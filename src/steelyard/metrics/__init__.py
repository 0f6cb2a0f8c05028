"""The metrics, and what it takes to write one."""

from steelyard.core.batch import Batch
from steelyard.core.protocol import Metric, Several, Statistic, Undefined
from steelyard.core.rows import Rows
from steelyard.metrics.aggregates import Max, Mean, Min, Quantile, Std, Sum
from steelyard.metrics.answers import AnswerF1, ExactMatch
from steelyard.metrics.binned import BinnedAUROC
from steelyard.metrics.edits import CER, WER
from steelyard.metrics.labels import MCC, Accuracy, BalancedAccuracy, CohenKappa, ConfusionMatrix, Hamming
from steelyard.metrics.per_class import F1, Dice, FBeta, Jaccard, MeanIoU, Precision, Recall, Specificity
from steelyard.metrics.per_example import PerExample
from steelyard.metrics.probabilities import BitsPerByte, Brier, CalibrationError, CrossEntropy, Perplexity, TopKAccuracy
from steelyard.metrics.ranking import MAP, MRR, NDCG, HitRate, PrecisionAtK, RecallAtK
from steelyard.metrics.registry import names, register, resolve
from steelyard.metrics.regression import (
    MAE,
    MAPE,
    MSE,
    R2,
    RMSE,
    ExplainedVariance,
    Kendall,
    MaxError,
    MedianError,
    Pearson,
    Pinball,
    Spearman,
)
from steelyard.metrics.rouge import ROUGE
from steelyard.metrics.scores import AUROC, AveragePrecision, ClassScores, PRCurve, ROCCurve
from steelyard.metrics.spans import SpanF1, SpanPrecision, SpanRecall
from steelyard.metrics.translation import BLEU, ChrF
from steelyard.metrics.whole_set import WholeSet

__all__ = [
    "AUROC",
    "BLEU",
    "CER",
    "F1",
    "MAE",
    "MAP",
    "MAPE",
    "MCC",
    "MRR",
    "MSE",
    "NDCG",
    "R2",
    "RMSE",
    "ROUGE",
    "WER",
    "Accuracy",
    "AnswerF1",
    "AveragePrecision",
    "BalancedAccuracy",
    "Batch",
    "BinnedAUROC",
    "BitsPerByte",
    "Brier",
    "CalibrationError",
    "ChrF",
    "ClassScores",
    "CohenKappa",
    "ConfusionMatrix",
    "CrossEntropy",
    "Dice",
    "ExactMatch",
    "ExplainedVariance",
    "FBeta",
    "Hamming",
    "HitRate",
    "Jaccard",
    "Kendall",
    "Max",
    "MaxError",
    "Mean",
    "MeanIoU",
    "MedianError",
    "Metric",
    "Min",
    "PRCurve",
    "Pearson",
    "PerExample",
    "Perplexity",
    "Pinball",
    "Precision",
    "PrecisionAtK",
    "Quantile",
    "ROCCurve",
    "Recall",
    "RecallAtK",
    "Rows",
    "Several",
    "SpanF1",
    "SpanPrecision",
    "SpanRecall",
    "Spearman",
    "Specificity",
    "Statistic",
    "Std",
    "Sum",
    "TopKAccuracy",
    "Undefined",
    "WholeSet",
    "names",
    "register",
    "resolve",
]
