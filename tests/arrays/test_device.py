"""An accelerator that accepts float64 and computes in float32, as Ascend's does, gets no float64 work."""

import numpy as np
import pytest
import torch

import steelyard as sy
from steelyard.arrays import tree
from steelyard.arrays.device import has_float64


class NarrowTensor(torch.Tensor):
    """Says that it is on such a device, and rounds every float64 result that stays there to float32."""

    is_cpu = property(lambda self: False)
    device = property(lambda self: torch.device("privateuseone"))

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        to_host = function is torch.Tensor.cpu or (function is torch.Tensor.to and str(arguments[1]) == "cpu")
        if function is torch.Tensor.to and str(arguments[1]) == "privateuseone":
            return arguments[0]
        result = super().__torch_function__(function, types, arguments, keywords)
        with torch._C.DisableTorchFunctionSubclass():
            if to_host:
                return result.as_subclass(torch.Tensor)
            return result.float().as_subclass(cls) if getattr(result, "dtype", None) is torch.float64 else result


def narrow(tensor):
    return tensor.as_subclass(NarrowTensor)


@pytest.mark.parametrize(("kind", "expected"), [("cuda", True), ("mps", False), ("xla", False), ("hpu", False)])
def test_only_devices_that_are_known_to_have_float64_count(kind, expected):
    assert has_float64(torch.device(kind)) == expected


def test_a_loss_has_the_bits_of_the_host():
    inputs = {"logits": torch.randn(4, 3, 50), "target": torch.randint(50, (4, 3))}
    assert narrow(inputs["logits"]).double().dtype == torch.float32
    assert sy.evaluate(["perplexity"], **tree.map_leaves(narrow, inputs)) == sy.evaluate(["perplexity"], **inputs)


def test_parity_measures_on_the_host():
    golden = torch.randn(20, 64)
    sides = {"candidate": (golden * 1.0001).half(), "baseline": golden.half(), "golden": golden}
    assert sy.parity.check(**tree.map_leaves(narrow, sides)).tensors == sy.parity.check(**sides).tensors


def test_the_golden_of_a_function_is_made_on_the_host_in_float64():
    seen = []

    def reference(x):
        seen.append((x.is_cpu, x.dtype))
        return x.exp()

    sy.parity.check_function(torch.exp, reference, (narrow(torch.from_numpy(np.float32([0.1, 0.2]))),))
    assert (True, torch.float64) in seen


def test_the_golden_of_a_module_is_made_on_the_host_in_float64():
    seen = []

    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("factor", narrow(torch.tensor([0.3])))

        def __deepcopy__(self, memo):
            return Scale()

        def forward(self, x):
            seen.append((self.factor.is_cpu, self.factor.dtype))
            return x * self.factor

    sy.parity.check_function(Scale(), Scale(), (narrow(torch.tensor([0.1, 0.2])),))
    assert (True, torch.float64) in seen
