"""Rows whose golden is small by cancellation are forgiven their rounding, and nothing else."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

from steelyard import parity
from tests.parity.samples import cancelling, noisy, rounded
from tests.parity.test_measuring import check

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def plain(query, key, value, diagonal=0):
    hidden = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool).triu(1 + diagonal)
    return (query @ key.mT * query.shape[-1] ** -0.5).masked_fill(hidden, -torch.inf).softmax(-1) @ value


def fused(query, key, value):
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def against_plain(candidate, dtype, seeds=1, sharpness=1):
    def inputs():
        return tuple((scale * torch.randn(2, 4, 64, 32)).to(dtype) for scale in (sharpness, 1, 1))

    return parity.check_function(candidate, plain, inputs, seeds=seeds, gradients=True)


def with_query_gradient(change):
    def candidate(query, key, value):
        query = query.clone()
        if query.requires_grad:
            query.register_hook(lambda gradient: change(gradient.clone()))
        return fused(query, key, value)

    return candidate


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sharpness", [1, 4])
def test_fused_attention_passes_against_plain_attention(dtype, sharpness):
    result = against_plain(fused, dtype, seeds=[6, 7, 10, 11], sharpness=sharpness)
    assert result.verdict == "pass", str(result)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("row", "factor", "offset"), [(0, 1, 0.05), (1, 0, 0), (1, 1.2, 0), (63, 0, 0)])
def test_one_wrong_row_of_the_querys_gradient_fails(dtype, row, factor, offset):
    def change(gradient):
        gradient[:, :, row] = gradient[:, :, row] * factor + offset
        return gradient

    result = against_plain(with_query_gradient(change), dtype)
    assert [tensor.name for tensor in result.tensors if tensor.verdict == "fail"] == ["gradient of input[0]"]
    assert result["gradient of input[0]"].measures.worst[0].index[2] == row


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_mask_that_is_off_by_one_fails_in_every_tensor(dtype):
    result = against_plain(lambda *inputs: plain(*inputs, diagonal=1), dtype)
    assert {tensor.verdict for tensor in result.tensors} == {"fail"}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_rows_that_cancel_pass_however_lucky_the_baseline_is_in_them(dtype):
    for seed in range(10):
        candidate, baseline, golden = cancelling((200, 32), dtype, seed)
        baseline[:2] = golden[:2]
        assert check(candidate, baseline, golden).verdict == "pass"


def test_the_only_row_that_cancels_passes_among_few_though_the_baseline_shows_nothing():
    candidate, baseline, golden = noisy((16, 64), np.float16)
    error = candidate[5] - golden[5]
    for side in (baseline, golden):
        side[5] /= 256
    candidate[5] = golden[5] + error
    assert check(candidate, baseline, golden).verdict == "pass"


@pytest.mark.parametrize("make", [rounded, noisy])
def test_a_row_that_is_small_by_its_inputs_keeps_its_scale_among_large_ones(make):
    candidate, baseline, golden = make((32, 64), ml_dtypes.bfloat16)
    for side in (candidate, baseline, golden):
        side[5] *= 2.0**-12
    assert check(candidate, baseline, golden).verdict == "pass"
    candidate[5] = 0
    assert check(candidate, baseline, golden).verdict == "fail"


def test_one_element_that_stands_out_of_a_quiet_row_fails_though_other_rows_are_noisier():
    candidate, baseline, golden = rounded()
    noise = np.random.default_rng(1).standard_normal((2, 16, 64)) * 2.0**-10
    candidate[16:], baseline[16:] = golden[16:] + noise
    assert check(candidate, baseline, golden).verdict == "pass"
    candidate[3, np.abs(golden[3]).argmin()] += 2.0**-8
    (tensor,) = check(candidate, baseline, golden).tensors
    assert [criterion.name for criterion in tensor.criteria if not criterion.passes] == ["lone_ratio"]


def test_against_a_baseline_that_rounds_once_the_hint_names_cancellation_and_no_head():
    candidate, baseline, golden = rounded((2, 4, 16, 32))
    for side in (candidate, baseline, golden):
        side[0, 2, 1] /= 64
    candidate[0, 2, 1] += np.resize([4e-4, -4e-4], 32)
    (tensor,) = check(candidate, baseline, golden).tensors
    assert "if terms cancel" in tensor.reasons[1]
    assert tensor.measures.clusters == ("32 errors stand out, all in row 1 of [0, 2]",)
