import pytest
import torch
from torch import nn

from benchmarks.parity_cases import decoders, planted
from steelyard import parity
from tests.parity.test_models import trio


def llama(batch, golden_attention):
    """A float32 candidate whose attention is of the other kind, and the keywords for `layers`."""
    model, inputs = decoders.decoder("llama", batch, golden_attention)
    del model.layers[1:]
    candidate, sides = trio(model, torch.float32)
    candidate.set_attn_implementation("eager" if golden_attention == "sdpa" else "sdpa")
    return candidate, {**sides, "inputs": inputs}


@pytest.mark.parametrize(("batch", "attention"), [("plain", "sdpa"), ("plain", "eager"), ("cached", "sdpa")])
def test_eager_attention_and_sdpa_agree_and_a_fault_in_either_is_still_named(batch, attention):
    candidate, sides = llama(batch, attention)
    sound = parity.layers(candidate, **sides)
    assert {layer.verdict for layer in sound.layers} == {"pass"}
    assert max(layer.added for layer in sound.layers) < 1e-5
    with planted.replaced(candidate, "layers.0.self_attn", decoders.sees_the_future):
        assert parity.layers(candidate, **sides).culprit == "layers.0.self_attn"


@pytest.mark.parametrize("by_position", [False, True])
def test_padding_on_the_left_has_no_right_value_and_hides_no_fault(by_position):
    candidate, sides = llama("padded", "sdpa")
    tokens, mask = sides["inputs"]["input_ids"], sides["inputs"]["attention_mask"].flip(1)
    sides["inputs"] = (tokens, mask) if by_position else {"input_ids": tokens, "attention_mask": mask}
    assert parity.layers(candidate, **sides).verdict == "pass"
    forward = candidate.forward
    candidate.forward = lambda input_ids, attention_mask: forward(input_ids)
    assert parity.layers(candidate, **sides).culprit == ""


def test_a_baseline_of_the_candidates_form_does_not_hide_a_fault():
    candidate, sides = llama("plain", "sdpa")
    sides["baseline"].set_attn_implementation("eager")
    candidate.layers[0].self_attn.scaling *= 1.01
    assert parity.layers(candidate, **sides).culprit == "layers.0.self_attn"


class Shift(nn.Module):
    def forward(self, x, by):
        return x + by


class Shifting(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = Shift()

    def forward(self, x):
        return self.shift(x, x[0])


def test_the_caller_answers_for_a_module_whose_inputs_have_another_form():
    (candidate, sides), x = trio(Shifting()), torch.randn(16, 32)
    candidate.shift.forward = lambda x, by: x - by
    candidate.forward = lambda x: candidate.shift(x, -x[:1])
    result = parity.layers(candidate, **sides, inputs=x)
    assert (result.verdict, result.layers[0].verdict) == ("pass", None)
    assert "another form" in result.layers[0].note
    candidate.forward = lambda x: candidate.shift(x, -x[1:2])
    assert parity.layers(candidate, **sides, inputs=x).culprit == ""


def test_a_token_that_rounding_sends_to_another_expert_is_no_fault_but_a_wrong_choice_is():
    torch.manual_seed(0)
    model, x = decoders.Mixture(), torch.randn(64, 32)
    with torch.no_grad():  # two experts tie on every token, but for a difference that rounding outweighs
        model.router.weight[1], model.router.bias[1] = model.router.weight[0], model.router.bias[0] - 2e-7
    candidate, sides = trio(model, torch.float32)
    candidate.router.bias.data[1] += 4e-7
    choices = [each.router(x).softmax(-1).topk(2).indices.sort().values for each in (candidate, sides["baseline"])]
    assert not torch.equal(*choices)
    assert parity.layers(candidate, **sides, inputs=x).verdict == "pass"
    candidate.largest = False
    assert parity.layers(candidate, **sides, inputs=x).culprit == ""


@pytest.mark.heavy
def test_faults_in_a_mixture_of_experts_are_named_and_sound_variants_are_not():
    model, inputs = decoders.decoder("mixtral", "cached")
    candidate, sides = trio(model)
    for name in decoders.sound_variants(candidate):
        assert parity.layers(candidate, **sides, inputs=inputs).culprit is None, name
    for path, fault in decoders.faults("mixtral", "cached")[-4:]:
        with planted.replaced(candidate, path, fault):
            assert parity.layers(candidate, **sides, inputs=inputs).culprit == path


@pytest.mark.heavy
@pytest.mark.parametrize(("largest", "culprit"), [(True, None), (False, "0")])
def test_a_compiled_candidate_is_judged(largest, culprit):
    torch.manual_seed(0)
    candidate, sides = trio(nn.Sequential(decoders.Mixture()), torch.float32)
    candidate[0].largest = largest
    compiled = torch.compile(candidate, backend="eager")
    assert parity.layers(compiled, **sides, inputs=torch.randn(16, 32)).culprit == culprit
