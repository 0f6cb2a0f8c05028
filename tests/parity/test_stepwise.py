import torch

from steelyard import parity

FUSED = "the baseline is fused"


def softmax(x, temperature=1.0):
    return (x / temperature - (x / temperature).exp().sum(-1, keepdim=True).log()).exp()


def fused(x):
    return x.softmax(-1)


def inputs():
    return (2 * torch.randn(16, 64, generator=torch.Generator().manual_seed(0))).bfloat16()


def reasons(result):
    assert result.verdict == "fail"
    return " ".join(result["output"].reasons)


def test_a_chain_that_is_right_in_float64_is_said_to_fail_by_its_roundings_alone():
    assert "fails only because it rounds after each step" in reasons(parity.check_function(softmax, fused, inputs()))
    assert parity.check_function(softmax, softmax, inputs())


def test_a_chain_with_a_wrong_constant_is_not_excused():
    assert FUSED not in reasons(parity.check_function(lambda x: softmax(x, 1.02), fused, inputs()))


def test_a_fault_that_only_16_bits_have_is_not_excused():
    def wrong_in_16_bits(x):
        return fused(x).index_fill(1, torch.tensor(63), 0) if x.itemsize == 2 else fused(x)

    assert FUSED not in reasons(parity.check_function(wrong_in_16_bits, fused, inputs()))


def test_tensors_alone_can_only_look_like_it():
    x = inputs()
    sides = {"baseline": fused(x), "golden": fused(x.double())}
    assert "may only round after each step" in reasons(parity.check(softmax(x), **sides))
    assert FUSED not in reasons(parity.check(fused(x) * 1.02, **sides))
