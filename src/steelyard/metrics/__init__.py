"""The metrics, and what it takes to write one.

Each module here is one family of scores, and gives their names to `registry`. What a family keeps of each example is in
`statistics/`, and the compiled loops behind that are in `kernels/`.
"""

from steelyard.inputs.batch import Batch
from steelyard.metrics.aggregates.scores import Max, Mean, Min, Quantile, Std, Sum
from steelyard.metrics.classification import family as _family  # noqa: F401
from steelyard.metrics.classification.class_scores import ClassScores
from steelyard.metrics.classification.curves import AUROC, AveragePrecision, BinnedAUROC, PRCurve, ROCCurve
from steelyard.metrics.classification.labels import (
    MCC,
    Accuracy,
    BalancedAccuracy,
    CohenKappa,
    ConfusionMatrix,
    Hamming,
)
from steelyard.metrics.classification.per_class import F1, Dice, FBeta, Jaccard, MeanIoU, Precision, Recall, Specificity
from steelyard.metrics.classification.probabilities import (
    BitsPerByte,
    Brier,
    CalibrationError,
    CrossEntropy,
    Perplexity,
    TopKAccuracy,
)
from steelyard.metrics.confidence import paired_proportions
from steelyard.metrics.custom.scores import PerExample, WholeSet
from steelyard.metrics.evidence import Estimate, ExampleErrors, Predictions, XYPlot
from steelyard.metrics.protocol import Metric, Several, Statistic, Undefined
from steelyard.metrics.ranking.scores import MAP, MRR, NDCG, HitRate, PrecisionAtK, RecallAtK
from steelyard.metrics.registry import names
from steelyard.metrics.regression.scores import (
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
from steelyard.metrics.spans.scores import SpanF1, SpanPrecision, SpanRecall
from steelyard.metrics.text.scores import BLEU, CER, ROUGE, WER, AnswerF1, ChrF, ExactMatch
from steelyard.record.rows import Rows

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
    "Estimate",
    "ExactMatch",
    "ExampleErrors",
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
    "Predictions",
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
    "XYPlot",
    "names",
    "paired_proportions",
]
