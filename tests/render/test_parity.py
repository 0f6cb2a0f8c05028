from xml.etree import ElementTree

import numpy as np
import torch

from benchmarks.parity_cases import planted
from steelyard import parity
from steelyard.render.junit import junit_xml
from steelyard.render.terminal import show
from tests.parity.samples import rounded
from tests.parity.test_models import trio

MARKUP = "[red]<b>&\x1b[2J\uffff"


def mixed():
    x, b, g = rounded()
    wrong = x.copy()
    wrong[5] += 1
    candidate = {"fine": x, MARKUP: wrong, "unsure": x, "extra": x}
    baseline = {"fine": b, MARKUP: b, "unsure": b * np.float16("nan")}
    return parity.check(candidate, baseline=baseline, golden=dict.fromkeys(baseline, g))


def test_the_table_shows_every_tensor_and_names_stay_text(capsys):
    show(mixed().to_document(table=True))
    out = capsys.readouterr().out
    assert "\x1b" not in out
    for words in ("fine", r"[red]<b>&\x1b[2J", "all in row 5", "cosine", "ULPs", "worst [5, ", "missing from"):
        assert words in out
    assert out.endswith("fail under the default policy (tensors: 2 fail, 1 inconclusive, 1 pass)\n")


def test_junit_has_a_case_for_each_tensor():
    (suite,) = ElementTree.fromstring(junit_xml(mixed()))
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "2", "1"]
    assert [case[0].tag for case in suite] == ["system-out", "failure", "error", "failure"]
    assert suite[1].get("name") == r"[red]<b>&\x1b[2J\uffff"


def test_the_table_of_layers_ends_with_the_culprit_or_the_ranking(capsys):
    model, inputs = planted.convolutional()
    candidate, sides = trio(model, torch.float16)
    with planted.replaced(candidate, "3.conv", planted.wrong_scale):
        show(parity.layers(candidate, **sides, inputs=inputs).to_document(table=True))
        out = capsys.readouterr().out
        assert ["3.conv", "fail", "2.0e-02"] in [line.split()[:3] for line in out.splitlines()]
        assert out.endswith("the first module at fault is 3.conv\n")
        show(parity.layers(candidate, golden=sides["golden"], inputs=inputs).to_document(table=True))
        assert "most error is added by 3.conv (0.02)" in capsys.readouterr().out
