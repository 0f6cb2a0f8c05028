"""What a record of classes can show, and be scored by, beyond the metrics that it was made for."""

from steelyard.metrics.classification.confusion_matrix import ConfusionMatrix
from steelyard.metrics.classification.probability_metrics import CalibrationError, CrossEntropy
from steelyard.metrics.classification.sweep_statistics import ClassScores
from steelyard.metrics.classification.threshold_curves import PRCurve, ROCCurve
from steelyard.metrics.registry import FAMILIES, Family

FAMILIES["classes"] = Family(
    defaults=(
        *("accuracy", "precision", "recall", "f1", "f1_macro", "f1_weighted", "mcc"),
        *("auroc", "average_precision", "cross_entropy"),
    ),
    sources=(ClassScores(),),
    revealing=(ConfusionMatrix(), ROCCurve(), PRCurve(), CalibrationError(bins=10), CrossEntropy()),
)
