import numpy as np
import torch
from torch.nn.functional import cross_entropy

from steelyard import parity
from tests.parity.samples import rounded


def logits_and_targets():
    return torch.randn(64, 100).bfloat16(), torch.randint(100, (64,))


def loss(candidate, **options):
    return parity.check_function(candidate, cross_entropy, logits_and_targets, **options)


def test_a_float32_loss_from_bfloat16_inputs_needs_no_option():
    result = loss(lambda logits, targets: cross_entropy(logits.float(), targets), gradients=True, seeds=2)
    assert [(tensor.measures.dtype, tensor.verdict) for tensor in result.tensors] == [
        ("float32", "pass"),
        ("bfloat16", "pass"),
    ] * 2
    assert not any(tensor.warnings for tensor in result.tensors)


def test_a_wrong_loss_fails_with_and_without_rounding():
    for round_wider in (False, True):
        result = loss(lambda logits, targets: cross_entropy(logits.float(), targets) * 1.3, round_wider=round_wider)
        assert result.verdict == "fail"
        assert "dtypes differ" not in str(result)


def test_a_result_that_is_only_as_accurate_as_the_baseline_needs_the_option():
    def cast_at_the_end(logits, targets):
        return cross_entropy(logits, targets).float()

    refused = loss(cast_at_the_end)
    assert (refused.verdict, parity.judge(refused.to_json()).verdict) == ("fail", "fail")
    assert "passes if it is rounded to bfloat16, with round_wider=True" in refused["output"].reasons[0]
    assert loss(cast_at_the_end, round_wider=True)


def test_a_wider_tensor_that_passes_is_pointed_out_and_a_narrower_one_fails():
    _, b, g = rounded()
    wider = parity.check(g.astype(np.float32), baseline=b, golden=g)["output"]
    assert wider.verdict == "pass"
    assert "if that is not intended, cast the result" in wider.warnings[0]
    assert not parity.check(g.astype(np.float32), baseline=b, golden=g, round_wider=True)["output"].warnings
    narrower = parity.check(b, baseline=g.astype(np.float32), golden=g, round_wider=True)["output"]
    assert (narrower.verdict, narrower.reasons[0][:13]) == ("fail", "dtypes differ")
