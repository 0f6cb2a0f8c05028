"""The metrics, and what it takes to write one.

Each module here is one family of scores, and gives their names to `registry`. What a family keeps of each example is in
`statistics/`, and the compiled loops behind that are in `kernels/`.
"""

from steelyard.core.batch import Batch
from steelyard.core.protocol import Metric, Several, Statistic, Undefined
from steelyard.core.rows import Rows
from steelyard.metrics.aggregates import Max, Mean, Min, Quantile, Std, Sum
from steelyard.metrics.curves import AUROC, AveragePrecision, BinnedAUROC, PRCurve, ROCCurve
from steelyard.metrics.labels import (
    MCC,
    Accuracy,
    BalancedAccuracy,
    CohenKappa,
    ConfusionMatrix,
    Hamming,
)
from steelyard.metrics.own import PerExample, WholeSet
from steelyard.metrics.per_class import F1, Dice, FBeta, Jaccard, MeanIoU, Precision, Recall, Specificity
from steelyard.metrics.probabilities import BitsPerByte, Brier, CalibrationError, CrossEntropy, Perplexity, TopKAccuracy
from steelyard.metrics.ranking import MAP, MRR, NDCG, HitRate, PrecisionAtK, RecallAtK
from steelyard.metrics.registry import names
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
from steelyard.metrics.spans import SpanF1, SpanPrecision, SpanRecall
from steelyard.metrics.statistics.class_scores import ClassScores
from steelyard.metrics.text import BLEU, CER, ROUGE, WER, AnswerF1, ChrF, ExactMatch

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
]
