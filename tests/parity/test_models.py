import copy
import json
import warnings
import weakref

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from benchmarks.parity_cases import planted
from steelyard import InputError, parity
from steelyard.parity.checking import check_named
from steelyard.parity.policies import Policy
from steelyard.parity.tensor_files import RawLayout, open_sides

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def trio(model, dtype=torch.bfloat16):
    """A candidate, and the keywords for its baseline and golden."""
    return copy.deepcopy(model).to(dtype), {"baseline": copy.deepcopy(model).to(dtype), "golden": model.double()}


def blame(build, faults, dtype):
    model, inputs = build()
    candidate, sides = trio(model, dtype)
    for name in planted.sound_variants(candidate):
        result = parity.layers(candidate, **sides, inputs=inputs)
        assert (result.culprit, result.verdict) == (None, "pass"), (name, result)
    for path, fault in faults:
        with planted.replaced(candidate, path, fault):
            # A known miss: in 40 outputs of 16 bits, this fault is no larger than the rounding of the weights allows.
            hidden = path == "7" and dtype != torch.float32
            culprit = parity.layers(candidate, **sides, inputs=inputs).culprit
            assert culprit == path or (hidden and culprit is None), fault.__name__


@pytest.mark.parametrize("dtype", DTYPES)
def test_faults_in_a_convolutional_network_are_named_and_sound_variants_are_not(dtype):
    blame(planted.convolutional, planted.CONVOLUTIONAL_FAULTS, dtype)


@pytest.mark.heavy
def test_faults_in_distilbert_are_named_and_sound_variants_are_not():
    blame(planted.distilbert, planted.DISTILBERT_FAULTS, torch.bfloat16)


class Pair(nn.Module):
    def forward(self, x, *, gain):
        return {"both": (x * gain, x.sum(-1)), "nothing": None, "count": 3}


class Awkward(nn.Module):
    """One module called twice, in-place work on inputs and outputs, keywords, and nested outputs."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.shared, self.act, self.drop, self.pair = nn.Linear(32, 32), nn.SiLU(inplace=True), nn.Dropout(), Pair()

    def forward(self, x):
        hidden = self.act(self.shared(x.mul_(2)))
        hidden += 1
        return self.pair(self.drop(self.shared(hidden)), gain=3)


def awkward_inputs():
    return torch.randn(16, 32, generator=torch.Generator().manual_seed(1))


def test_calls_come_in_order_and_models_and_inputs_are_left_as_they_were():
    (candidate, sides), inputs = trio(Awkward()), awkward_inputs()
    sides["golden"].pair.eval()
    result = parity.layers(candidate, **sides, inputs={"x": inputs})
    assert [layer.name for layer in result.layers] == ["shared", "act", "shared#2", "drop", "pair", "(model)"]
    assert [tensor.name for tensor in result.tensors][4:6] == ["pair:both[0]", "pair:both[1]"]
    assert all(layer.added < 0.01 and layer.accumulated < 0.02 for layer in result.layers)
    assert result.layers[3].added == 0 < result.layers[3].accumulated
    assert json.loads(json.dumps(result.to_json(), allow_nan=False))["culprit"] is None
    assert torch.equal(inputs, awkward_inputs())
    assert (candidate.drop.training, sides["golden"].training, sides["golden"].pair.training) == (True, True, False)


def test_a_fault_in_a_second_call_is_blamed_there_and_not_downstream():
    candidate, sides = trio(Awkward())
    candidate.shared.register_forward_hook(lambda _, inputs, out: out * 1.1 if inputs[0].min() > 0 else out)
    result = parity.layers(candidate, **sides, inputs=awkward_inputs())
    assert result.culprit == "shared"
    assert [layer.name for layer in result.layers if layer.verdict == "fail"] == ["shared#2", "(model)"]
    assert result.layers[4].added < 0.01 < 0.05 < result.layers[4].accumulated


def test_a_fault_in_the_models_own_code_is_the_empty_path():
    candidate, sides = trio(Awkward())
    candidate.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
    assert parity.layers(candidate, **sides, inputs=awkward_inputs()).culprit == ""


def test_hooks_are_removed_even_after_an_error():
    candidate, sides = trio(Awkward())
    parity.layers(candidate, **sides, inputs=awkward_inputs())
    with pytest.raises(RuntimeError, match="shapes"):
        parity.layers(candidate, **sides, inputs=torch.ones(2, 5))
    modules = [module for model in (candidate, *sides.values()) for module in model.modules()]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in modules)
    assert candidate.training


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_folded_batch_norm_is_sound_and_a_badly_folded_one_is_not(dtype):
    model, inputs = planted.convolutional()
    folded = copy.deepcopy(model)
    folded[3].conv, folded[3].norm = nn.utils.fuse_conv_bn_eval(model[3].conv, model[3].norm), nn.Identity()
    _, sides = trio(model, dtype)
    assert parity.layers(folded.to(dtype), **sides, inputs=inputs).verdict == "pass"
    folded[3].conv.bias.data += 0.5
    assert parity.layers(folded, **sides, inputs=inputs).culprit == "3.conv"


def test_modules_that_one_side_has_are_listed_and_their_parent_answers_for_them():
    model, inputs = planted.convolutional()
    candidate, sides = trio(model)
    candidate[7] = nn.Sequential(candidate[7], nn.Identity())
    result = parity.layers(candidate, **sides, inputs=inputs)
    assert [(layer.name, layer.verdict) for layer in result.layers[-4:-1]] == [
        ("7.0", None),
        ("7.1", None),
        ("7", "pass"),
    ]
    candidate[7][1] = nn.Tanh()
    assert parity.layers(candidate, **sides, inputs=inputs).culprit == "7"
    result = parity.layers(sides["baseline"], baseline=sides["baseline"], golden=candidate.double(), inputs=inputs)
    assert result.layers[-3].note == "not called in the candidate or the baseline"


def test_without_a_baseline_of_its_precision_modules_are_ranked_and_none_is_blamed():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64), nn.LayerNorm(64))
    with warnings.catch_warnings(action="ignore"):
        int8 = torch.ao.quantization.quantize_dynamic(model, {"0", "2"})
        for baseline in (None, model):
            result = parity.layers(
                int8, baseline=baseline, golden=copy.deepcopy(model).double(), inputs=torch.randn(8, 64)
            )
            assert (result.culprit, result.verdict) == (None, "inconclusive")
            assert {layer.name for layer in result.ranking[:2]} == {"0", "2"}
    assert "baseline was not used" in result.warnings[0]


def test_autocast_is_kept_in_a_replay():
    class Mixed(nn.Sequential):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16, enabled=x.dtype == torch.float32):
                return super().forward(x)

    candidate, sides = trio(Mixed(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32)), torch.float32)
    result = parity.layers(candidate, **sides, inputs=awkward_inputs())
    assert [(tensor.measures.dtype, tensor.verdict) for tensor in result.tensors] == [("bfloat16", "pass")] * 4


def test_outputs_do_not_pile_up_in_memory():
    made, most = [], []

    class Counted(nn.Module):
        def forward(self, x):
            out = x * 1.01
            made.extend(weakref.ref(each.untyped_storage()) for each in (x, out))
            most.append(len({id(storage()) for storage in made if storage() is not None}))
            return out

    candidate, sides = trio(nn.Sequential(*(Counted() for _ in range(40))))
    parity.layers(candidate, **sides, inputs=awkward_inputs().bfloat16())
    assert 2 <= max(most) <= 12


def test_dumps_are_safetensors_in_call_order_and_can_be_judged(tmp_path):
    candidate, sides = trio(Awkward())
    parity.layers(candidate, **sides, inputs=awkward_inputs(), dump=tmp_path)
    expected = candidate.shared(2 * awkward_inputs().bfloat16())
    assert torch.equal(load_file(tmp_path / "candidate.safetensors")["shared"], expected)
    with planted.replaced(candidate, "act", planted.wrong_scale):
        parity.dump_layers(candidate, awkward_inputs(), tmp_path / "candidate.safetensors")
    files = open_sides({role: (tmp_path / f"{role}.safetensors", RawLayout()) for role in ("candidate", *sides)})
    tensors = check_named(files, Policy.of("default", {}, None)).tensors
    assert [(tensor.name, tensor.verdict) for tensor in tensors[:2]] == [("shared", "pass"), ("act", "fail")]
    assert tensors[2].name == "shared#2"


def test_only_torch_modules_are_taken():
    with pytest.raises(InputError, match=r"candidate is a function.*steelyard parity"):
        parity.layers(lambda x: x, golden=nn.ReLU(), inputs=torch.ones(3))


def test_layers_judged_again_say_that_their_wider_limits_are_gone():
    candidate, sides = trio(nn.Sequential(nn.Linear(4, 4)))
    result = parity.layers(candidate, **sides, inputs=torch.ones(2, 4))
    for stored in (result, result.to_json()):
        assert "call layers again" in parity.judge(stored).warnings[0]
    assert not parity.judge(parity.check(torch.ones(2), golden=torch.ones(2))).warnings
