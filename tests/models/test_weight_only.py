"""`int8-weights` and `int4-weights` are torchao's, and a model that is already quantised runs as it is."""

import copy
import subprocess
import sys

import pytest
import torch
import transformers
from torchao import quantization as ao

import steelyard as sy
from tests.models import gguf_files
from tests.text import tiny

ROWS = [{"text": text, "label": at % 2} for at, text in enumerate(tiny.sentences(6))]
LM = {"task": "lm", "max_length": 32, "workers": 1, "interval": 0}
CONFIGS = {
    "int8-weights": ao.Int8WeightOnlyConfig(set_inductor_config=False),
    "int4-weights": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
}


def llama(**options):
    return transformers.AutoModelForCausalLM.from_pretrained(gguf_files.tiny_llama(tied=True), **options)


def evaluate(model, **options):
    tokenizer = {} if isinstance(model, str) else {"tokenizer": tiny.tokenizer("llama")}
    return sy.text.evaluate(model, ROWS, **tokenizer, **LM | options)


@pytest.mark.parametrize("dtype", CONFIGS)
def test_a_variant_has_the_bits_of_torchaos_own_model_and_of_its_checkpoint(dtype, tmp_path):
    theirs = llama(quantization_config=transformers.TorchAoConfig(CONFIGS[dtype]))
    theirs.save_pretrained(tmp_path)
    tiny.tokenizer("llama").save_pretrained(tmp_path)
    original = llama()
    before = copy.deepcopy(original.state_dict())
    runs = [evaluate(original, dtype=dtype), evaluate(theirs), evaluate(str(tmp_path))]
    assert {(run.sets["data"].digest, run.signature["dtype"]) for run in runs} == {(runs[0].sets["data"].digest, dtype)}
    assert evaluate(original).sets["data"].digest != runs[0].sets["data"].digest
    torch.testing.assert_close(original.state_dict(), before, rtol=0, atol=0)


def test_the_share_and_the_size_of_int4_are_those_of_packed_weights_beside_a_tied_head():
    stored = sy.text.verify(gguf_files.tiny_llama(tied=True), ROWS, candidate="int4-weights", **LM).to_json()
    sizes = {name: each.numel() for name, each in llama().named_parameters()}
    matrices = sum(size for name, size in sizes.items() if "_proj" in name)
    norms = sum(size for name, size in sizes.items() if "norm" in name)
    assert stored["quantised_share"] == matrices / (matrices + norms)
    assert stored["changed_share"] == matrices / sum(sizes.values())
    # Half a byte a weight, and for each 32 a scale of four bytes and a zero point of one.
    assert stored["size"]["b_bytes"] == 4 * (sum(sizes.values()) - matrices) + matrices // 2 + 5 * matrices // 32


EXPERTS = {"num_key_value_heads": 2, "head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2}
NOT_LINEAR = ("wte", "wpe", "embed", "lm_head", "gate.weight", "router", "A_log", "conv1d", "bias")


def round_to_int4(matrices):
    for group in matrices.split(50 if matrices.shape[-1] == 100 else 32, dim=-1):
        scale = group.abs().amax(dim=-1, keepdim=True) / 7.5
        group.copy_((group * (1 / scale)).round().clamp(-8, 7) * scale)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("gpt2", {}), ("falcon", {}), ("mixtral", {}), ("mamba", {}), ("gpt_oss", EXPERTS), ("llama", {"head_dim": 50})],
)
def test_other_kinds_of_layer_and_any_width_are_rounded_along_their_rows(family, settings):
    module = tiny.module(family, "CausalLM", vocab_size=len(tiny.tokenizer("llama")), **settings)
    run = evaluate(module, dtype="int4-weights")
    for name, parameter in module.named_parameters():
        if parameter.ndim > 1 and not any(word in name for word in NOT_LINEAR):
            transposed = family == "gpt2" or (family == "gpt_oss" and parameter.ndim == 3)
            round_to_int4(parameter.data.mT if transposed else parameter.data)
    assert run.signature["dtype"] == "int4-weights"
    assert run.sets["data"]["cross_entropy"] == pytest.approx(evaluate(module).sets["data"]["cross_entropy"], rel=1e-5)


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (CONFIGS["int4-weights"], "int4-weights"),
        (
            ao.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False),
            "int8-weights with quantised activations",
        ),
        (ao.Float8WeightOnlyConfig(set_inductor_config=False), "float8-weights"),
    ],
)
def test_a_model_whose_head_torchao_quantised_too_scores_as_it_runs(config, name):
    module = llama()
    ao.quantize_(module, config)
    run, ids = evaluate(module, limit=1), tiny.tokenizer("llama")(ROWS[0]["text"])["input_ids"]
    losses = tiny.plain_losses(module, ids, 32, 16)
    assert run.signature["dtype"] == name
    assert run.sets["data"]["cross_entropy"] == pytest.approx(sum(losses) / len(losses), rel=1e-6)


@pytest.mark.parametrize("dtype", CONFIGS)
def test_a_quantised_checkpoint_keeps_its_floats_unless_a_dtype_is_given(dtype, tmp_path):
    llama(quantization_config=transformers.TorchAoConfig(CONFIGS[dtype]), dtype="bfloat16").save_pretrained(tmp_path)
    tiny.tokenizer("llama").save_pretrained(tmp_path)
    saved, widened = evaluate(str(tmp_path)), evaluate(str(tmp_path), dtype="float32")
    assert (saved.signature["dtype"], widened.signature["dtype"]) == (f"{dtype} in bfloat16", dtype)
    assert widened.sets["data"]["cross_entropy"] == pytest.approx(saved.sets["data"]["cross_entropy"], abs=0.02)
    with pytest.raises(sy.InputError, match="already quantised"):
        evaluate(str(tmp_path), dtype="int8")


def test_a_model_that_torchao_left_alone_is_refused(tmp_path):
    config = transformers.GPT2Config(vocab_size=len(tiny.tokenizer("llama")), n_embd=32, n_layer=1, n_head=1)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    int4 = transformers.TorchAoConfig(CONFIGS["int4-weights"])
    with pytest.raises(sy.InputError, match="none of its weights is quantised"):
        evaluate(transformers.AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=int4))


class PackedLinear(torch.nn.Module):
    """Two weights in each byte, as bitsandbytes and GPTQ keep theirs."""

    def __init__(self, in_features, out_features):
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.register_buffer("packed", torch.randint(256, (out_features, in_features // 2), dtype=torch.uint8))

    def forward(self, hidden):
        return hidden @ (torch.cat([self.packed // 16, self.packed % 16], dim=1).T / 8 - 1)


@pytest.mark.parametrize(("width", "name"), [(4, "uint8"), (64, "float32, partly uint8")])
def test_packed_weights_are_counted_by_the_size_of_their_layer(width, name):
    layers = torch.nn.Linear(64, width, bias=False), torch.nn.Linear(width, 2, bias=False)
    module = torch.nn.Sequential(torch.nn.EmbeddingBag(30, 16), PackedLinear(16, 64), *layers)
    assert sy.text.evaluate(module, ROWS, tokenizer=tiny.tokenizer(), interval=0).signature["dtype"] == name


@pytest.mark.heavy
def test_torchao_writes_nothing_to_the_terminal_from_any_worker(tmp_path):
    command = ["eval", tiny.saved(), tiny.reviews(tmp_path / "dev.tsv"), "--dtype", "int4-weights", "--workers", "2"]
    done = subprocess.run([sys.executable, "-m", "steelyard", *command], capture_output=True, text=True, check=True)
    assert "torchao" not in done.stderr
    assert "Enum" not in done.stderr
