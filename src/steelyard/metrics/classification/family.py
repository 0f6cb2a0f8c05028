"""What a record of classes can show, and be scored by, beyond the metrics that it was made for."""

from steelyard.metrics.classification.class_scores import ClassScores
from steelyard.metrics.classification.curves import PRCurve, ROCCurve
from steelyard.metrics.classification.labels import ConfusionMatrix
from steelyard.metrics.classification.probabilities import CalibrationError, CrossEntropy
from steelyard.metrics.registry import FAMILIES, Family

FAMILIES["classes"] = Family(
    defaults=(
        *("accuracy", "precision", "recall", "f1", "f1_macro", "f1_weighted", "mcc"),
        *("auroc", "average_precision", "cross_entropy"),
    ),
    sources=(ClassScores(),),
    revealing=(ConfusionMatrix(), ROCCurve(), PRCurve(), CalibrationError(bins=10), CrossEntropy()),
)
