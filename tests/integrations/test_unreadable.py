"""The function that a refusal gives can be pasted, and reads the outputs in the way that their shapes suggest."""

import collections
import re

import pytest
import torch

import steelyard as sy
from steelyard.integrations.unreadable import ask_for_fields

LOGITS, LABELS = torch.eye(3)[[0, 1, 2, 2]], torch.tensor([0, 1, 2, 0])
PIXELS = LOGITS[:, :, None, None].expand(4, 3, 2, 5)
Named = collections.namedtuple("Named", "loss scores")


@pytest.mark.parametrize(
    ("outputs", "batch", "shown"),
    [
        ((torch.zeros(4, 7, 2), LOGITS), (torch.zeros(4, 9), LABELS), "outputs[0] (4, 7, 2), outputs[1] (4, 3)"),
        (Named(torch.tensor(1.0), LOGITS), {"labels": LABELS, "index": LABELS * 0}, "outputs.scores (4, 3)"),
        ({"out": PIXELS}, [PIXELS, LABELS[:, None, None].expand(4, 2, 5)], 'outputs["out"] (4, 3, 2, 5)'),
    ],
)
def test_the_function_scores_the_arrays_that_fit_together(outputs, batch, shown):
    message = ask_for_fields({"outputs": outputs, "batch": batch})
    assert shown in message
    fields = eval(re.search("fields=(.*)", message)[1])
    assert sy.evaluate(["accuracy"], **fields(outputs, batch))["accuracy"] == 0.75


def test_outputs_without_arrays_and_long_lists_of_them_are_described_briefly():
    message = ask_for_fields({"outputs": None, "batch": [LABELS] * 50})
    assert "no array in outputs (NoneType)" in message
    assert "batch[5] (4,), 44 more in batch" in message
