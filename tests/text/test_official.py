import numpy as np
import pytest

import steelyard as sy


def test_a_tasks_metrics_in_one_call():
    target, preds = [1, 0, 1, 1, 0], [1, 1, 0, 1, 0]
    assert dict(sy.text.task_metrics("QQP", preds=preds, target=target)) == {"f1": 2 / 3, "accuracy": 0.6}
    assert sy.text.task_metrics("cola", preds=preds, target=target)["mcc"] == pytest.approx(1 / 6)
    assert (
        sy.text.task_metrics("rte", preds=np.array([0, 0]), target=("entailment", "not_entailment"))["accuracy"] == 0.5
    )
    assert sy.text.task_metrics("sst2", logits=[[0.0, 0.0]], target=[1])["cross_entropy"] == np.log(2)
    assert sy.text.task_metrics("STS-B", preds=[1.0, 2.0, 3.0], target=[1.0, 3.0, 2.0])["spearman"] == 0.5
    with pytest.raises(sy.InputError, match="preds 2 of example 1"):
        sy.text.task_metrics("rte", preds=[0, 2], target=[0, 1])
