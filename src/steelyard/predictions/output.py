"""The table of predictions that `--out` keeps: every example in input order, with labels by name."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.evaluator import Evaluator
from steelyard.files.cells import Cells
from steelyard.metrics import Accuracy
from steelyard.predictions.class_metrics import decides_labels
from steelyard.predictions.request import Examples


def _arrow(values: Any) -> Cells:
    if isinstance(values, np.ndarray) and values.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(_arrow(values.reshape(-1, *values.shape[2:])), values.shape[1])
    try:
        return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    except (pa.ArrowException, OverflowError):  # lists of mixed types
        return pa.array(map(str, values))


def predictions_table(examples: Examples, threshold: float | None) -> Cells:
    """The table that `SetOutput` describes. Where only class scores were given, labels are decided from them."""
    fields, output = dict(examples.fields), examples.class_scores
    if output and "preds" not in fields and np.ndim(fields["target"][0]) == 0 and decides_labels(fields, threshold):
        metric = Accuracy(threshold=threshold)
        decider = Evaluator([metric])
        decider.update(target=np.zeros(len(examples), np.int8), **{output: fields[output]})
        fields["preds"] = decider.record().rows(metric.statistic)["pred"]
    columns = {"id": fields.pop("ids", np.arange(len(examples))), "text": examples.texts}
    for role, name in {"target": "target", "preds": "prediction"}.items():
        columns[name] = ids = fields.pop(role, None)
        if (names := examples.details.get("classes")) and ids is not None:
            columns[name] = pa.array(names).take(pa.array(ids, mask=ids < 0))
    return pa.table({name: _arrow(values) for name, values in (columns | fields).items() if values is not None})
