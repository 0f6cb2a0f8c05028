"""The pass over two models' logits on a GPU, or else on CPU tensors that are sent down its path."""

import numpy as np
import pytest
import torch

from steelyard.text import losses
from steelyard.text.divergence import compare_tokens
from tests.devices import DEVICE, counting, device_path

POSITIONS, VOCABULARY = 12, 101
TARGETS = np.arange(POSITIONS) * 8


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name in ("_LOGITS_AT_ONCE", "_LOGITS_AT_ONCE_ON_A_DEVICE"):
        monkeypatch.setattr(losses, name, POSITIONS * 20)


def as_logits(values):
    return losses.Logits(None, values, rows=(torch.arange(POSITIONS, device=values.device),))


def test_a_device_agrees_with_plain_float64():
    a = torch.randn(POSITIONS, VOCABULARY, generator=torch.Generator().manual_seed(0)).mul(3).round()  # with ties
    b = a + 1e-3 * a.flip(1)
    with device_path():
        found = compare_tokens(as_logits(a.to(DEVICE)), as_logits(b.to(DEVICE)), TARGETS, VOCABULARY)
    p, q = a.double().log_softmax(-1), b.double().log_softmax(-1)
    np.testing.assert_allclose(found.kl, (p.exp() * (p - q)).sum(-1), rtol=1e-6)
    np.testing.assert_allclose(found.loss_b, -q[np.arange(POSITIONS), TARGETS], rtol=1e-5)
    assert [found.top_a.tolist(), found.top_b.tolist()] == [a.argmax(-1).tolist(), b.argmax(-1).tolist()]


def test_only_the_results_are_waited_for_and_no_block():
    logits = as_logits(torch.empty(POSITIONS, VOCABULARY, device="meta"))
    with counting() as work:
        found = compare_tokens(logits, logits, TARGETS, VOCABULARY)
    assert work.waits == len(found)
