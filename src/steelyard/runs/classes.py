"""What the classes of a record mean to the command or the program that made it."""

from __future__ import annotations

from steelyard.analysis.rescoring import built_in
from steelyard.metrics.classification.classes import class_id
from steelyard.metrics.model_options import positive_class
from steelyard.record.record import Record
from steelyard.record.rows import Rows


def thresholded_class(record: Record, rows: Rows) -> int:
    """Return which of the two classes of a record's rows a threshold is for, when the same outputs are scored again.

    In Python it is always class 1. `steelyard score` keeps the order of the file's columns until it is given a
    threshold, and then numbers its positive class as 1.
    """
    positive = class_id(positive_class(*built_in(record).values()), rows)
    return 0 if record.signature.get("command") == "score" and positive == 0 else 1
