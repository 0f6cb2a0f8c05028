import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import steelyard as sy
from tests.text import tiny

TEXTS = tiny.sentences(40)
ROWS = [{"text": text, "label": at % 2} for at, text in enumerate(TEXTS)]


def logits_of(model, tokenizer=None, rows=ROWS, **options):
    """The model's raw logits, from the record."""
    run = sy.text.evaluate(model, rows, tokenizer=tokenizer, workers=1, interval=0, metrics="accuracy", **options)
    return run.sets["data"].record.rows(sy.metrics.ClassScores())["scores"]


@pytest.mark.parametrize("family", ["bert", "distilbert", "electra", "roberta", "xlm-roberta", "convbert", "fnet"])
def test_batched_logits_equal_each_example_alone(family):
    model, tokenizer = tiny.module(family).double(), tiny.tokenizer(family)  # so that no CPU's rounding shows
    assert logits_of(model, tokenizer) == pytest.approx(tiny.plain_logits(model, tokenizer, TEXTS), abs=1e-8)


@pytest.mark.parametrize(
    ("side", "own", "models"),
    [("left", 1, 1), ("right", 1, 1), ("right", 1, None), ("left", None, None), ("right", 1, 2)],
)
def test_a_decoder_classifier_answers_as_if_unpadded(side, own, models):
    model, tokenizer = tiny.module("gpt2"), tiny.tokenizer("gpt2")
    tokenizer.padding_side, tokenizer.pad_token_id, model.config.pad_token_id = side, own, models
    assert logits_of(model, tokenizer) == pytest.approx(tiny.plain_logits(model, tokenizer, TEXTS), abs=1e-4)
    assert model.config.pad_token_id == models


def test_a_long_text_fits_a_model_whose_tokenizer_states_no_limit():
    text = "cat " * 700
    expected = tiny.plain_logits(
        tiny.module("roberta"), tiny.tokenizer("roberta"), [text], truncation=True, max_length=512
    )
    assert logits_of(tiny.saved("roberta"), rows=[{"text": text, "label": 0}]) == pytest.approx(expected, abs=1e-4)


def test_a_model_in_memory_gives_the_saved_ones_bits_and_is_left_as_it_was():
    model, threads = tiny.module().train(), torch.get_num_threads()
    model.bert.embeddings.eval()
    modes = [module.training for module in model.modules()]
    run = sy.text.evaluate(model, ROWS, tokenizer=tiny.tokenizer())
    assert run.sets["data"].digest == sy.text.evaluate(tiny.saved(), ROWS, workers=1).sets["data"].digest
    for dtype in ("bf16", "int8"):
        other = sy.text.evaluate(model, ROWS, tokenizer=tiny.tokenizer(), dtype=dtype, threads=2)
        assert other.sets["data"].digest != run.sets["data"].digest
    assert [module.training for module in model.modules()] == modes
    assert not any(module._forward_hooks for module in model.modules())
    assert (model.dtype, type(model.classifier), torch.get_num_threads()) == (torch.float32, torch.nn.Linear, threads)


def test_running_out_of_memory_says_what_to_lower():
    model = tiny.module()
    model.classifier.register_forward_hook(lambda *_: torch.empty(1 << 58))
    with pytest.raises(MemoryError, match="lower batch_tokens="):
        sy.text.evaluate(model, ROWS, tokenizer=tiny.tokenizer())


def test_the_mode_is_restored_when_the_model_fails():
    model = tiny.module().train()
    model.classifier.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sy.text.evaluate(model, ROWS, tokenizer=tiny.tokenizer())
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("fp16", 0.05), ("bfloat16", 0.5), (torch.float64, 1e-4), ("int8", 1.5)]
)
def test_a_dtype_is_a_loader_option(dtype, tolerance):
    exact, variant = logits_of(tiny.saved()), logits_of(tiny.saved(), dtype=dtype)
    assert 0 < np.abs(variant - exact).max() < tolerance


def test_a_function_may_make_the_users_own_module(tmp_path, monkeypatch):
    (tmp_path / "my_bag.py").write_text(
        "import torch\nfrom tests.text import tiny\n"
        "class Bag(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.table = torch.nn.Parameter(torch.arange(90.0).reshape(30, 3).sin())\n"
        "    def forward(self, ids):\n"
        "        return self.table[ids].mean(1)\n"
        "def make():\n"
        "    return Bag(), tiny.tokenizer()\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    table = np.sin(np.arange(90.0).reshape(30, 3))
    expected = np.array([table[ids].mean(axis=0) for ids in tiny.tokenizer()(TEXTS)["input_ids"]])
    for source in ("my_bag:make", f"{tmp_path / 'my_bag.py'}:make"):
        assert logits_of(source) == pytest.approx(expected, abs=1e-6)
    for source, message in [("my_bag:Bag", r"must return \(model, tokenizer\)"), ("my_bag:gone", "no attribute")]:
        with pytest.raises(sy.InputError, match=message):
            logits_of(source)


def test_files_of_one_name_in_two_folders_make_two_models(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for seed in "01":
        (tmp_path / seed).mkdir()
        (tmp_path / seed / "my_seed.py").write_text(f"SEED = {seed}")
        (tmp_path / seed / "my_net.py").write_text(
            "from my_seed import SEED\nfrom tests.text import tiny\n"
            "def make():\n    return tiny.module(seed=SEED), tiny.tokenizer()\n"
            "def slip():\n    return 1 / 0\n"
        )
    for seed in (0, 1, 0):
        assert np.array_equal(logits_of(f"{tmp_path}/{seed}/my_net.py:make"), logits_of(tiny.saved(seed=seed)))
    (tmp_path / "0" / "random.py").touch()
    slips = {"my_net.py:slip": r"my_net\.py, line 6", "random.py:make": "rename the file", "gone.py:make": "no file"}
    for source, message in slips.items():
        with pytest.raises(sy.InputError, match=message):
            logits_of(f"{tmp_path}/0/{source}")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (("bert", ""), {}, "no trained weights for 'classifier.bias'.*freshly initialised"),
        (("bert", "MaskedLM"), {}, "freshly initialised"),
        (("bert", "TokenClassification"), {}, "task='ner'"),
        (("bert", "MaskedLM"), {"task": "lm"}, "predicts the next token"),
        (("bert",), {"task": "regression"}, "needs a model with one output"),
        (("bert",), {"device": "cuda:99"}, "no such device"),
        (("bert",), {"device": "abacus"}, "not a device"),
        (("bert",), {"dtype": "int3"}, "no dtype"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(model, options, message):
    with pytest.raises(sy.InputError, match=message):
        logits_of(tiny.saved(*model), **options)


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", "{", "cannot load the model"),
        ("model.safetensors", None, "cannot load the model"),
        ("model.safetensors", "cut short", "cannot load the model"),
        ("tokenizer*", None, "no tokenizer files"),
    ],
)
def test_a_damaged_folder_is_refused(pattern, content, message, tmp_path):
    folder = Path(shutil.copytree(tiny.saved(), tmp_path / "model"))
    for path in folder.glob(pattern):
        path.unlink() if content is None else path.write_text(content)
    with pytest.raises(sy.InputError, match=message):
        logits_of(folder)


def test_another_models_tokenizer_is_refused():
    with pytest.raises(sy.InputError, match="do not belong together"):
        logits_of(tiny.module(), tiny.tokenizer("roberta"))


def test_nan_logits_name_the_example():
    model = tiny.module()
    model.bert.embeddings.word_embeddings.weight.data[tiny.tokenizer().convert_tokens_to_ids("dog")] = torch.nan
    rows = [{"text": text, "label": 0} for text in ("a cat", "a cat", "a dog")]
    with pytest.raises(sy.InputError, match="example 2 hold NaN"):
        sy.text.evaluate(model, rows, tokenizer=tiny.tokenizer())


@pytest.mark.parametrize("more_layers", [False, True])
def test_a_checkpoint_of_the_users_own_class_loads_only_if_no_weight_is_left_out(more_layers, tmp_path):
    module = tiny.module()
    if more_layers:
        module.adjust = torch.nn.Linear(2, 2)
    module.save_pretrained(shutil.copytree(tiny.saved(), tmp_path, dirs_exist_ok=True))
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("BertForSequenceClassification", "MyClassifier"))
    if more_layers:
        with pytest.raises(sy.InputError, match=r"MyClassifier.*without its weight 'adjust\.bias'"):
            logits_of(tmp_path)
    else:
        assert np.array_equal(logits_of(tmp_path), logits_of(tiny.saved()))


def test_a_multilabel_model_is_refused_inside_the_users_own_module_too():
    wrapped = torch.nn.Sequential(tiny.module(problem_type="multi_label_classification"))
    with pytest.raises(sy.InputError, match="several labels"):
        logits_of(wrapped, tiny.tokenizer())


class Pair(torch.nn.Module):
    """It names only the ids, and passes all else on."""

    def __init__(self):
        super().__init__()
        self.inner = tiny.module()

    def forward(self, input_ids, **others):
        return self.inner(input_ids, **others)


def test_a_module_that_takes_any_keyword_gets_the_segments_of_a_pair():
    rows = [{**row, "text_pair": "the dog sat"} for row in ROWS]
    expected = tiny.plain_logits(tiny.module(), tiny.tokenizer(), TEXTS, ["the dog sat"] * len(TEXTS))
    assert logits_of(Pair(), tiny.tokenizer(), rows) == pytest.approx(expected, abs=1e-4)


class Mean(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(30, 2)
        self.register_buffer("scale", torch.tensor(2.0))

    def forward(self, ids, mask):
        return self.scale * (self.table(ids) * mask[..., None]).mean(1)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("dtype", [None, "float64"])
def test_a_torchscript_module_gives_the_logits_of_its_source(dtype):
    module, ones = Mean(), torch.ones(1, 3, dtype=torch.int64)
    expected = logits_of(module, tiny.tokenizer(), dtype=dtype)
    for compiled in (torch.jit.script(module), torch.jit.trace(module, (ones, ones))):
        assert np.array_equal(logits_of(compiled, tiny.tokenizer(), dtype=dtype), expected)
        assert compiled.table.weight.dtype == torch.float32


def test_every_layer_of_a_classifier_runs_on_every_position(monkeypatch):
    model, widths, gelu = tiny.module(), [], torch.nn.functional.gelu
    for layer in model.bert.encoder.layer:
        monkeypatch.setattr(
            layer.intermediate.intermediate_act_fn, "act", lambda x: widths.append(x.shape[1]) or gelu(x)
        )
    logits_of(model, tiny.tokenizer(), [{"text": "the cat sat", "label": 0}])
    assert widths == [5, 5]
