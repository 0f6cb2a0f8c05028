"""The metrics, and what it takes to write one.

A family of metrics is one file or folder here, with its `metrics`, the `statistics` that they keep of each example, and
any compiled `kernels`. It gives its names to `registry` when it is imported below. The other files are shared.
"""

from steelyard.inputs.batch import Batch
from steelyard.metrics import logged as _logged  # noqa: F401
from steelyard.metrics.aggregates import Max, Mean, Min, Quantile, Std, Sum
from steelyard.metrics.classification import family as _family  # noqa: F401
from steelyard.metrics.classification.binned_auroc import BinnedAUROC
from steelyard.metrics.classification.choices import AccuracyNorm
from steelyard.metrics.classification.confusion_matrix import ConfusionMatrix
from steelyard.metrics.classification.label_metrics import Accuracy, BalancedAccuracy, Hamming
from steelyard.metrics.classification.mcc_kappa import MCC, CohenKappa
from steelyard.metrics.classification.per_class_metrics import F1, FBeta, Jaccard, Precision, Recall, Specificity
from steelyard.metrics.classification.probability_metrics import (
    BitsPerByte,
    Brier,
    CalibrationError,
    CrossEntropy,
    Perplexity,
    TopKAccuracy,
)
from steelyard.metrics.classification.segmentation import Dice, MeanIoU
from steelyard.metrics.classification.sweep_metrics import AUROC, AveragePrecision
from steelyard.metrics.classification.sweep_statistics import ClassScores
from steelyard.metrics.classification.threshold_curves import PRCurve, ROCCurve
from steelyard.metrics.confidence import paired_proportions
from steelyard.metrics.custom.metrics import PerExample, WholeSet
from steelyard.metrics.detection.metrics import BoxAP, MaskAP
from steelyard.metrics.evidence import Estimate, ExampleErrors, Predictions, XYPlot
from steelyard.metrics.images.metrics import PSNR, SSIM
from steelyard.metrics.protocol import Metric, Several, Statistic, Undefined
from steelyard.metrics.ranking.metrics import MAP, MRR, NDCG, HitRate, PrecisionAtK, RecallAtK
from steelyard.metrics.ranking.runs import judge_run
from steelyard.metrics.registry import names
from steelyard.metrics.regression.correlations import Kendall, Pearson, Spearman
from steelyard.metrics.regression.metrics import (
    MAE,
    MAPE,
    MSE,
    R2,
    RMSE,
    ExplainedVariance,
    MaxError,
    MedianError,
    Pinball,
)
from steelyard.metrics.spans.metrics import SpanF1, SpanPrecision, SpanRecall
from steelyard.metrics.text.error_rates import CER, WER, EditCounts
from steelyard.metrics.text.metrics import BLEU, ROUGE, AnswerF1, ChrF, ExactMatch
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
    "PSNR",
    "R2",
    "RMSE",
    "ROUGE",
    "SSIM",
    "WER",
    "Accuracy",
    "AccuracyNorm",
    "AnswerF1",
    "AveragePrecision",
    "BalancedAccuracy",
    "Batch",
    "BinnedAUROC",
    "BitsPerByte",
    "BoxAP",
    "Brier",
    "CalibrationError",
    "ChrF",
    "ClassScores",
    "CohenKappa",
    "ConfusionMatrix",
    "CrossEntropy",
    "Dice",
    "EditCounts",
    "Estimate",
    "ExactMatch",
    "ExampleErrors",
    "ExplainedVariance",
    "FBeta",
    "Hamming",
    "HitRate",
    "Jaccard",
    "Kendall",
    "MaskAP",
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
    "judge_run",
    "names",
    "paired_proportions",
]
