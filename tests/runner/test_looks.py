"""`verify` with `stop_early`."""

import json

import numpy as np
import pytest
import torch

import steelyard as sy
from steelyard.text import verify
from tests.runner.test_rounding import LM, cooled, framed, language_model, named
from tests.text import tiny
from tests.text.commands import call

COUNT = 4000
OPTIONS = {"task": "sst2", "workers": 1, "stop_early": True}


class FirstWord(torch.nn.Module):
    """Says that a text is positive if it opens with "good". It gets those wrong that end in one of the `faults`."""

    def __init__(self, *faults):
        super().__init__()
        self.good, *self.faults = tiny.tokenizer().convert_tokens_to_ids(["good", *faults])
        self.scale = torch.nn.Parameter(torch.tensor(0.37))

    def forward(self, input_ids, attention_mask):
        last = input_ids.gather(1, attention_mask.sum(1, keepdim=True) - 2)[:, 0]
        positive = (input_ids[:, 1] == self.good) != torch.isin(last, torch.tensor(self.faults, dtype=last.dtype))
        score = (2 * positive - 1) * self.scale * input_ids.sum(1).sqrt()
        return torch.stack([-score, score], dim=1) / 10


def right():
    return FirstWord(), tiny.tokenizer()


def wrong_on_dogs():
    return FirstWord("dog"), tiny.tokenizer()


def wrong_on_birds():
    return FirstWord("bird"), tiny.tokenizer()


@pytest.fixture(scope="module")
def sorted_file(tmp_path_factory):
    """The last 8% of the rows end in "dog", and the 0.1% before them in "bird"."""
    endings = ["cat"] * (COUNT - 324) + ["bird"] * 4 + ["dog"] * 320
    labels, middles = np.arange(COUNT) % 2, tiny.sentences(COUNT, longest=3)
    texts = [
        f"{('bad', 'good')[label]} {middle} {end}" for label, middle, end in zip(labels, middles, endings, strict=True)
    ]
    return tiny.write_table(tmp_path_factory.mktemp("looks") / "dev.tsv", sentence=texts, label=labels, kind=endings)


def test_a_loss_at_the_end_of_a_sorted_file_fails_on_a_small_sample(sorted_file):
    run = verify(named(right), sorted_file, candidate=named(wrong_on_dogs), margin=0.01, by="kind", **OPTIONS)
    found = run.to_json()
    dev, ids = found["sets"]["dev"], run.sets["dev"].records[0].table["id"].to_numpy()
    assert (run.verdict, dev["examples"], found["stop_early"]["of"]) == ("fail", found["stop_early"]["run"], COUNT)
    assert len(ids) == dev["examples"] <= COUNT // 10
    assert [each["id"] for each in dev["changed"]] == [each for each in ids if each >= COUNT - 320]
    assert all(each["text"].endswith("dog") for each in dev["changed"])
    assert dev["metrics"]["accuracy"]["b"] == pytest.approx((ids < COUNT - 320).mean())
    assert (dev["confidence"] > 0.999, dev["slices"][0]["value"], found["batching"]["depends"]) == (True, "dog", False)
    assert f"of a random sample, {len(ids)} of the 4,000 examples" in str(run)
    assert "random sample" in found["summary"]
    assert "in_sample" not in run.sides["dev"][0].predictions.column_names


def test_a_tiny_loss_passes_early_but_not_on_identical_outputs_alone(sorted_file):
    options = {"metrics": "f1", "margin": 0.05, **OPTIONS}
    run = verify(named(right), sorted_file, candidate=named(wrong_on_birds), **options)
    found = run.sets["dev"]
    assert (run.verdict, found.flips) == ("pass", 0)
    assert found.examples <= COUNT // 4
    assert 0.95**found.examples < 1 - found.confidence  # the chance that a fault in 5% of them showed in none


def test_a_loss_at_the_margin_runs_everything_and_scores_as_without_looks(sorted_file):
    options = {"candidate": named(wrong_on_dogs), "margin": 0.08, "metrics": "accuracy", **OPTIONS}
    run = verify(named(right), sorted_file, **options)
    assert (run.verdict, run.sets["dev"].examples, run.details["stop_early"]["stopped"]) == (
        "inconclusive",
        COUNT,
        False,
    )
    assert (run.sets["dev"].metrics["accuracy"].b, "sample" in run.sets["dev"].records[0].signature) == (0.92, False)
    assert run.details["timing"]["batches_resumed"] == 0


def test_a_small_set_has_one_look_and_the_usual_result(tmp_path):
    reviews = tiny.reviews(tmp_path / "dev.tsv", 30)
    options = {"candidate": "fp16", "margin": 0.3, "metrics": "accuracy", **OPTIONS}
    runs = [verify(tiny.saved(), reviews, **options | {"stop_early": each}).to_json() for each in (True, False)]
    assert (runs[0]["sets"], runs[0]["stop_early"]["looks"]) == (runs[1]["sets"], 1)


def test_one_long_text_is_sampled_by_its_windows(tmp_path):
    (tmp_path / "text.txt").write_text(text := " ".join(tiny.sentences(800)))
    options = {"margin": "rounding", "stop_early": True, **LM}
    run = verify(named(language_model), tmp_path / "text.txt", candidate=named(cooled), **options)
    found, stop = run.sets["text"], run.details["stop_early"]
    assert (run.verdict, stop["unit"], len(found.outputs.units.ids)) == ("fail", "window", stop["run"])
    assert stop["run"] < stop["of"] / 10
    model, tokenizer = language_model()
    losses = np.array([np.nan, *tiny.plain_losses(model, tokenizer(text)["input_ids"][:1200], 32, 16)])
    windows = np.maximum(np.arange(len(losses)) // 16 - 1, 0)
    ran = found.records[0].table
    for window, loss in zip(found.outputs.units.ids, ran["windows/loss"][0].as_py(), strict=True):
        assert window >= windows[-1] or loss == pytest.approx(np.nansum(losses[windows == window]), rel=1e-5)
    mean = sum(ran["windows/loss"][0].as_py()) / found.outputs.positions
    assert found.metrics["cross_entropy"].a == pytest.approx(mean)


def test_it_needs_a_margin(sorted_file):
    with pytest.raises(sy.InputError, match="give a margin="):
        verify("never/loaded", sorted_file, candidate="bf16", **OPTIONS)


@pytest.mark.heavy
def test_where_it_stops_does_not_depend_on_the_workers(steelyard, sorted_file, tmp_path):
    arguments = [tiny.saved(), sorted_file, "--task", "sst2", "--candidate", "fp16", "--margin", "0.02", "--stop-early"]
    one = json.loads(call("verify", *arguments, "--workers", 1, "--json").stdout)
    two = json.loads(steelyard("verify", *arguments, "--workers", 2, "--json", "--out", tmp_path / "out").stdout)
    assert (one["sets"], one["stop_early"], two["timing"]["workers"]) == (two["sets"], two["stop_early"], 2)
    assert 1 < one["stop_early"]["look"] < one["stop_early"]["looks"]
    assert "of a random sample" in (tmp_path / "out/report.html").read_text()


def test_several_sets_give_the_same_share_and_a_second_run_takes_up_the_saved_batches(sorted_file, tmp_path):
    rows = [{"sentence": f"good {text} cat", "label": 1} for text in tiny.sentences(COUNT // 4, longest=3)]
    data = sorted_file, tiny.write_table(tmp_path / "small.tsv", **{key: [row[key] for row in rows] for key in rows[0]})
    options = "--task", "sst2", "--workers", 1, "--margin", 0.03, "--stop-early", "--json", "--out", tmp_path / "out"
    first, again = (
        json.loads(call("verify", named(right), *data, "--candidate", named(wrong_on_dogs), *options).stdout)
        for _ in range(2)
    )
    counts = {name: each["examples"] for name, each in first["sets"].items()}
    assert (first["verdict"], first["stop_early"]["look"] > 1) == ("fail", True)
    assert (counts["small"], counts["pooled"]) == (-(-counts["dev"] // 4), counts["dev"] + counts["small"])
    assert (again["sets"], again["stop_early"]) == (first["sets"], first["stop_early"])


def test_a_large_set_does_not_end_the_run_with_a_pass_on_a_few_windows_of_a_small_one():
    data = {"large": [{"text": " ".join(tiny.sentences(400))}], "small": [{"text": "the cat sat"}] * 8}
    run = verify(named(language_model), data, candidate="fp32", margin="rounding", stop_early=True, **LM)
    assert (run.verdict, run.sets["small"].outputs.details["windows"]) == ("pass", 8)


@pytest.mark.filterwarnings("ignore::steelyard.errors.SteelyardWarning")
def test_both_models_are_scored_on_the_same_sample_where_one_has_nothing_to_predict_in_some_texts():
    data = [{"text": text} for text in tiny.sentences(400, longest=3)]
    options = {"margin": {"bits_per_byte": "1%"}, "stop_early": True, **LM}
    run = verify(named(language_model), data, candidate=named(framed), **options)
    assert [each.examples for each in run.sets.values()] == [run.details["stop_early"]["run"]]
