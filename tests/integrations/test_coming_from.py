"""The manual's table of torchmetrics' names, row by row, against torchmetrics itself."""

import re

import pytest
import torch

import steelyard as sy
from tests.ranks import ROOT

pytestmark = pytest.mark.heavy

TABLE = (ROOT / "docs" / "guides" / "coming-from.md").read_text().partition("### Names")[2].partition("\n## ")[0]


def inputs_for(call):
    """The keyword, the outputs and the target."""
    generator = torch.Generator().manual_seed(0)
    noise, other = torch.rand(2, 200, 4, generator=generator)
    if call.startswith("Binary"):
        return "probs", noise[:, 0], (other[:, 0] < noise[:, 0]).long()
    if call.startswith("Multilabel"):
        return "probs", noise, (other < noise).long()
    if "multiclass" in call.lower():
        return "probs", noise.softmax(1), (noise + other).argmax(1)
    return "preds", noise[:, 0], noise[:, 0] + other[:, 0]


def test_each_name_gives_the_value_of_its_class():
    import torchmetrics

    rows = re.findall(r"^\| `(.+?)` \| `(\w+)` \|", TABLE, re.MULTILINE)
    assert len(rows) == TABLE.count("\n| `") > 0
    for call, name in rows:
        keyword, outputs, target = inputs_for(call)
        theirs = eval(call, {**vars(torchmetrics), **vars(torchmetrics.classification), "n": 4})(outputs, target)
        ours = sy.evaluate(
            [name], target=target, multilabel=call.startswith("Multilabel") or None, **{keyword: outputs}
        )
        assert ours[name] == pytest.approx(theirs.item(), abs=1e-5), call
