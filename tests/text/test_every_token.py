"""Two language models are compared at every token, as a plain float64 loop over the windows compares them."""

import math

import numpy as np
import pytest
import torch
import transformers
from scipy import stats

import steelyard as sy
from tests.text import exports, tiny

TEXT = "\n".join(tiny.sentences(60))
OPTIONS = {"task": "lm", "workers": 1, "max_length": 32, "batch_tokens": 100}


def model(seed=0, **settings):
    return tiny.module("llama", "CausalLM", seed=seed, **settings)


def saved(seed=0):
    return tiny.saved("llama", "CausalLM", seed=seed)


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    path = tmp_path_factory.mktemp("every") / "book.txt"
    path.write_text(TEXT)
    return path


def plain(a, b, text=TEXT, length=32, stride=16):
    """A row for each scored token, from whole logits in float64."""
    ids, rows, done = tiny.tokenizer("llama")(text)["input_ids"], [], 1
    for window, start in enumerate(range(0, len(ids), stride)):
        tokens = ids[start : start + length]
        with torch.no_grad():
            p, q = (each(torch.tensor([tokens])).logits[0].double().log_softmax(-1) for each in (a, b))
        for at in range(done - start, len(tokens)):
            old, new, right = p[at - 1], q[at - 1], tokens[at]
            kl, agrees = (old.exp() * (old - new[: len(old)])).sum(), old.argmax() == new.argmax()
            rows.append([window, at, right, kl, agrees, old[right], new[right], old.argmax(), new.argmax()])
        if (done := start + len(tokens)) == len(ids):
            break
    names = ("window", "position", "token", "kl", "agrees", "log_a", "log_b", "top_a", "top_b")
    return dict(zip(names, np.array([list(map(float, row)) for row in rows]).T, strict=True))


def verify(data, candidate, **options):
    return sy.text.verify(saved(), data, candidate=candidate, **OPTIONS | options)


@pytest.fixture(scope="module")
def other(book):
    """Another checkpoint's result, from many blocks of the vocabulary, and the plain loop's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("steelyard.text.losses._LOGITS_AT_ONCE", 2000)
        return verify(book, saved(1)).to_json()["sets"]["book"], plain(model(), model(1))


def test_the_means_are_over_every_token(other):
    found, rows = other
    assert (found["positions"], found["windows"], found["sampled"]) == (len(rows["kl"]), rows["window"][-1] + 1, False)
    assert found["kl_divergence"] == pytest.approx(rows["kl"].mean(), rel=1e-5)
    assert found["largest_kl_divergence"] == pytest.approx(rows["kl"].max(), rel=1e-5)
    assert found["top1_agreement"] == rows["agrees"].mean()
    assert found["perplexity_ratio"] == pytest.approx(math.exp((rows["log_a"] - rows["log_b"]).mean()), rel=1e-5)
    change = np.exp(rows["log_b"]) - np.exp(rows["log_a"])
    assert found["probability_change"]["mean"] == pytest.approx(change.mean(), rel=1e-3)
    assert found["probability_change"]["rms"] == pytest.approx(math.sqrt((change**2).mean()), rel=1e-4)
    for quantiles, values in ((found["kl_quantiles"], rows["kl"]), (found["probability_change"]["quantiles"], change)):
        assert list(quantiles.values()) == pytest.approx(np.quantile(values, list(map(float, quantiles))), rel=2e-3)


def test_the_ratio_of_the_perplexities_has_the_interval_that_their_difference_rests_on(book):
    result = verify(book, saved(1)).sets["book"]
    assert tuple(result.to_json()["perplexity_ratio_interval"]) == result.metrics["perplexity"].ratio_interval


def test_the_interval_is_that_of_the_windows(other):
    found, rows = other
    windows = rows["window"].astype(int)
    stretches = windows * 12 // (windows.max() + 1)  # so few windows are drawn in 12 stretches
    sums, counts = (np.bincount(stretches, values) for values in (rows["kl"], None))
    error = (sums - rows["kl"].mean() * counts).std(ddof=1) * math.sqrt(len(sums)) / counts.sum()
    low, high = found["kl_interval"]
    assert low < found["kl_divergence"] < high
    assert 0.97 < (high - low) / 2 / (stats.t.ppf(0.975, 11) * error) < 1.23


def test_by_position_and_the_worst_tokens(other):
    found, rows = other
    assert (
        sum(part["positions"] for part in found["by_position"])
        == sum(found["kl_histogram"]["counts"])
        == len(rows["kl"])
    )
    for part in found["by_position"]:
        inside = (part["first"] <= rows["position"]) & (rows["position"] <= part["last"])
        assert part["kl_divergence"] == pytest.approx(rows["kl"][inside].mean(), rel=1e-4)
        assert part["top1_agreement"] == rows["agrees"][inside].mean()
    decode = tiny.tokenizer("llama").decode
    for token, at in zip(found["worst_tokens"], np.argsort(-rows["kl"])[:10], strict=True):
        assert (token["window"], token["position"]) == (rows["window"][at], rows["position"][at])
        assert [token["token"], token["b"]["top"]] == [decode([int(rows[name][at])]) for name in ("token", "top_b")]
        assert token["before"] + token["token"] + token["after"] in TEXT
        assert token["a"]["probability"] == pytest.approx(math.exp(rows["log_a"][at]), rel=1e-4)


def test_a_model_against_itself_differs_by_nothing(book):
    found = verify(book, "float32").to_json()["sets"]["book"]
    assert (found["kl_divergence"], found["kl_interval"], found["top1_agreement"]) == (0, [0, 0], 1)
    assert (set(found["kl_quantiles"].values()), found["worst_tokens"], found["perplexity_ratio"]) == ({0}, [], 1)


def test_each_side_has_the_bits_of_its_own_evaluation(book):
    run = verify(book, "bf16")
    for side, dtype in zip(run.sides["book"], (None, "bf16"), strict=True):
        assert side.record.digest == sy.text.evaluate(saved(), book, dtype=dtype, **OPTIONS).sets["book"].digest


def test_several_sets_are_also_pooled(book):
    sets = verify({"book": book, "rows": [{"text": text} for text in tiny.sentences(20, 1)]}, saved(1)).sets
    book, rows, pooled = (sets[name].outputs for name in ("book", "rows", "pooled"))
    assert pooled.positions == book.positions + rows.positions
    totals = [each.kl_divergence * each.positions for each in (book, rows, pooled)]
    assert totals[2] == pytest.approx(totals[0] + totals[1])


def padded(rows=40):
    """The baseline with further tokens in its output layer, to which it gives some probability."""
    module = model()
    torch.manual_seed(1)
    module.resize_token_embeddings(module.config.vocab_size + rows, mean_resizing=False)
    return module, tiny.tokenizer("llama")


def capped():
    """The baseline with logits that are changed after its output layer, so that it does not split."""
    module = model()
    module.lm_head.register_forward_hook(lambda _, __, logits: 20 * torch.tanh(logits / 20))
    return module, tiny.tokenizer("llama")


def shifted():
    """A model that is very nearly the baseline, and whose logits are all far lower, as GPT-2's are."""
    module = model()
    module.lm_head.bias = torch.nn.Parameter(1e-3 * torch.randn(module.config.vocab_size) - 100)
    return module, tiny.tokenizer("llama")


def ruling_out():
    module = model()
    module.lm_head.bias = torch.nn.Parameter(torch.zeros(module.config.vocab_size))
    module.lm_head.bias.data[:2] = -math.inf
    return module, tiny.tokenizer("llama")


@pytest.mark.parametrize("make", [padded, capped, shifted])
def test_candidates_of_the_users_own_making(make, book, monkeypatch):
    monkeypatch.setattr("steelyard.text.losses._LOGITS_AT_ONCE", 2000)
    found = verify(book, f"{__name__}:{make.__name__}").sets["book"].outputs
    assert found.kl_divergence == pytest.approx(
        plain(model(), make()[0])["kl"].mean(), rel=1e-4 if make != shifted else 1e-3
    )


def test_padding_that_only_the_baseline_has_is_left_out(book):
    found = sy.text.verify(f"{__name__}:padded", book, candidate=saved(), **OPTIONS).sets["book"]
    assert (found.outputs.kl_divergence < 1e-9, found.metrics["perplexity"].difference < 0) == (True, True)


def test_a_token_that_only_the_candidate_rules_out_makes_the_divergence_infinite(book):
    run = verify(book, f"{__name__}:ruling_out")
    assert run.sets["book"].outputs.kl_divergence == math.inf
    assert "infinity" in repr(run)
    reverse = sy.text.verify(f"{__name__}:ruling_out", book, candidate=saved(), **OPTIONS)
    assert 0 < reverse.sets["book"].outputs.kl_divergence < 0.1


@pytest.mark.heavy
def test_an_onnx_export(book, tmp_path):
    export = exports.export(model(1), tmp_path / "model.onnx", use_cache=False)
    found = verify(book, export).sets["book"].outputs
    assert found.kl_divergence == pytest.approx(plain(model(), model(1))["kl"].mean(), rel=1e-4)


@pytest.mark.heavy
def test_the_small_divergence_of_a_real_model_in_bfloat16():
    name, text = "distilbert/distilgpt2", "The cat sat on the mat, and the dog ran under a tree."
    a, b = (transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype) for dtype in ("float32", "bfloat16"))
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        p, q = (each(ids).logits[0, :-1].double().log_softmax(-1) for each in (a, b))
    found = sy.text.verify(name, [{"text": text}], candidate="bf16", task="lm", workers=1).sets["data"].outputs
    assert found.kl_divergence == pytest.approx((p.exp() * (p - q)).sum(-1).mean().item(), rel=1e-4)
