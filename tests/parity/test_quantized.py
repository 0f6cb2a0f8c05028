import copy
import json
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import linear

from benchmarks.parity_cases import quantized
from benchmarks.parity_cases.quantized import W4, W8, W8A8
from steelyard import InputError, parity
from steelyard.parity import Quantization

SHAPE = (16, 16, 128)


def judged(kernel, dtype=torch.float32):
    with warnings.catch_warnings(action="ignore"):
        inputs = quantized.inputs(SHAPE, dtype)
        return parity.check_function(kernel.function, linear, inputs, quantization=kernel.scheme)


def by_row(values, rounding=torch.round):
    scale = values.abs().amax(-1, keepdim=True) / 127
    return rounding(values / scale) * scale


@pytest.mark.parametrize("kernel", quantized.SOUND, ids=lambda kernel: kernel.name)
def test_sound_kernels_pass_whatever_their_conventions(kernel):
    assert judged(kernel, kernel.dtypes[-1]).verdict == "pass"


@pytest.mark.heavy
def test_torchaos_kernels_pass():
    assert [kernel.name for kernel in quantized.TORCHAO if not judged(kernel, torch.bfloat16)] == []


@pytest.mark.parametrize("kernel", quantized.FAULTY, ids=lambda kernel: kernel.name)
def test_a_fault_fails_and_is_named(kernel):
    (tensor,) = judged(kernel).tensors
    assert tensor.verdict == "fail"
    assert kernel.cause in tensor.reasons[0]


def test_a_fault_in_the_activations_is_found_under_the_noise_of_int4_weights():
    scheme = Quantization("int4", scales=32, activations=Quantization("int8", scales="row"))

    def check(rounding):
        def kernel(x, w):
            return quantized.int4(by_row(x, rounding), w)

        return parity.check_function(kernel, linear, quantized.inputs(SHAPE), quantization=scheme)

    assert check(torch.round)
    assert "the activations are rounded toward zero" in check(torch.trunc)["output"].reasons[0]


def test_only_the_operand_that_has_the_fault_is_named():
    def kernel(x, w):
        return linear(by_row(x), by_row(w, torch.trunc))

    result = parity.check_function(
        kernel, linear, lambda: (torch.randn(32, 256), torch.randn(64, 256)), quantization=W8A8
    )
    assert result["output"].reasons[0] == (
        "the likely cause is truncation: the weights are rounded toward zero, and not to the nearest code"
    )


@pytest.mark.parametrize("shape", [(200, 1, 64), (200, 2, 3), (64, 64, 1)])
def test_no_fault_is_fitted_to_a_sound_kernel_with_few_weights(shape):
    inputs = quantized.inputs(shape, values="after ReLU", seed=1)
    assert parity.check_function(lambda x, w: quantized.int8(x, w, top=128), linear, inputs, quantization=W8A8)


def test_a_fault_of_another_kind_is_given_no_cause_but_its_place():
    def dropped_tail(x, w):
        return quantized.int8(x, w).index_fill(1, torch.tensor([14, 15]), 0)

    result = parity.check_function(dropped_tail, linear, quantized.inputs(SHAPE), quantization=W8A8)
    assert result.verdict == "fail"
    assert "columns 14 to 15" in str(result)
    assert "likely cause" not in str(result)


def test_a_value_that_was_never_written_is_found_in_the_noise_of_int4():
    def check(kernel):
        return parity.check_function(kernel, linear, quantized.inputs((8, 48, 128)), quantization=W4)

    def one_lost(x, w):
        result = quantized.int4(x, w)
        result[7, (result[7].abs() - 0.8 * result[7].std()).abs().argmin()] = 0
        return result

    assert check(quantized.int4)
    assert "1 of its values are further off than quantising explains, first at [7, " in str(check(one_lost))


def test_a_tie_that_goes_the_other_way_under_one_huge_activation_is_no_fault():
    x, w = quantized.inputs((8, 64, 64))
    w = (50 * w).clamp(-6, 6)
    x[0], x[:, 1], w[:, 0], w[5, 1] = 0, 0, 7, 2.5  # each scale is 1, and only the first token meets the tie
    x[0, 1] = 100

    def kernel(x, w):
        return linear(x, (w + 0.5).floor())

    assert parity.check_function(kernel, linear, (x, w), quantization=Quantization("int4", scales="row"))


def test_truncation_before_the_zero_point_is_added_is_named():
    def kernel(x, w):
        scale = (w.amax(-1, keepdim=True) - w.amin(-1, keepdim=True)) / 15
        return linear(x, (w / scale).trunc() * scale)

    scheme = Quantization("uint4", scales="row")
    assert "truncation" in str(parity.check_function(kernel, linear, quantized.inputs(SHAPE), quantization=scheme))


def test_the_reference_shows_the_layout_of_a_square_weight():
    x, w = quantized.inputs((8, 64, 64))
    w = w * torch.logspace(0, 1, 64)[:, None]

    def check(kernel, scheme=W8):
        return parity.check_function(kernel, torch.matmul, (x, w.T), quantization=scheme).verdict

    assert check(lambda x, w: x @ by_row(w.T).T) == "pass"
    assert check(lambda x, w: x @ by_row(w)) == "fail"
    assert check(lambda x, w: x @ by_row(w), Quantization("int8", scales="row", axis=-1)) == "pass"
    with pytest.raises(InputError, match="give axis=-1"):
        parity.check_function(*[lambda x, w: (x @ w).sum()] * 2, (x, w), quantization=W8)


def test_a_bias_keywords_numpy_and_a_last_group_that_is_short():
    random = np.random.default_rng(0)
    inputs = {
        name: random.standard_normal(shape, np.float32)
        for name, shape in (("b", 24), ("w", (24, 80)), ("x", (2, 5, 80)))
    }

    def kernel(b, w, x, factor=1):
        groups = np.split(w, [32, 64], axis=1)
        scales = [np.abs(group).max(1, keepdims=True) / 7 for group in groups]
        return x @ np.hstack([np.rint(g / s) * s for g, s in zip(groups, scales, strict=True)]).T * factor + b

    def check(candidate):
        return parity.check_function(candidate, lambda x, w, b: x @ w.T + b, inputs, quantization=W4)

    assert check(kernel)
    assert "1.05 times the right one" in check(lambda **given: kernel(**given, factor=1.05))["output"].reasons[0]


def test_blocks_and_operands_that_are_named():
    x, w = quantized.inputs((16, 32, 64))

    def kernel(w, x, cast=torch.Tensor.to):
        blocks = w.view(2, 16, 4, 16)
        scale = blocks.abs().amax((1, 3), keepdim=True) / 448
        return x @ (cast(blocks / scale, torch.float8_e4m3fn).float() * scale).view(32, 64).T

    def check(candidate):
        scheme = Quantization("e4m3", scales=(16, 16), input="w")
        return parity.check_function(candidate, lambda w, x: x @ w.T, (w, x), quantization=scheme)

    assert check(kernel)["output"].measures.baseline.rmse == pytest.approx(
        check(kernel)["output"].measures.candidate.rmse, rel=1e-3
    )
    assert "truncation" in check(lambda w, x: kernel(w, x, quantized.truncated))["output"].reasons[0]


def test_the_linear_layers_of_a_module_are_quantised_and_left_as_they_were():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(64, 32), nn.GELU(), nn.Linear(32, 16)), torch.randn(16, 64)
    weights = copy.deepcopy(model.state_dict())

    def check(rounding):
        candidate = copy.deepcopy(model)
        for layer in candidate[::2]:
            layer.weight.data = by_row(layer.weight.data, rounding)
        return parity.check_function(candidate, model, x, quantization=W8)

    sound = check(torch.round)
    assert "as a product of int8 weights (a scale for each row)" in str(sound)
    assert (sound.verdict, check(torch.trunc).verdict) == ("pass", "fail")
    assert (
        "call check_function again"
        in parity.judge(json.loads(json.dumps(sound.to_json(), allow_nan=False))).warnings[0]
    )
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ({"format": "fp8", "scales": "row"}, "e4m3 or e5m2"),
        ({"format": "int8", "scales": "channel"}, 'give "tensor", "row"'),
        ({"format": "int8", "scales": None}, "what shares a scale"),
        ({"format": "int8", "scales": "row", "activations": True}, "activations=True does not say"),
        ({"format": "e4m3", "scales": "row", "symmetric": False}, "no zero point"),
        ({"format": "int8", "scales": "row", "input": 2}, r"choose from \[0, 1\]"),
        ({"format": "int8", "scales": "row", "axis": 2}, "not one of the 2 axes"),
    ],
)
def test_a_bad_scheme_is_refused(scheme, message):
    with pytest.raises(InputError, match=message):
        parity.check_function(linear, linear, quantized.inputs(SHAPE), quantization=Quantization(**scheme))


def test_what_a_scheme_cannot_judge_is_refused():
    x, w = quantized.inputs(SHAPE)
    with pytest.raises(InputError, match="needs the weight"):
        parity.check_function(torch.relu, torch.relu, x, quantization=W8)
    with pytest.raises(InputError, match="leave gradients= out"):
        parity.check_function(linear, linear, (x, w), quantization=W8, gradients=True)
    with pytest.raises(InputError, match="built from the inputs"):
        parity.check(x, golden=x, quantization=W8)
    with pytest.raises(InputError, match="takes a scheme"):
        parity.check_function(linear, linear, (x, w), quantization="int8")
