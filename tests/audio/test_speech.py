import json
import re
import shutil
from unittest import mock

import jiwer
import numpy as np
import pytest
import torch
import transformers

import steelyard as sy
from tests.audio import tiny
from tests.text import tiny as tiny_text
from tests.text.commands import call, json_of

pytestmark = pytest.mark.filterwarnings("ignore:.*ran out of the decoder")  # as a random model often does

SECONDS = (0.5, 3, 1.2, 8, 2, 0.7)
REFERENCES = ("the cat", "it costs", "a mat", "sat on a cat", "cat", "the mat")


def evaluate(model, data, **options):
    return sy.audio.evaluate(model, {"dev": data}, **{"workers": 1, **options})


def transcripts(run):
    return run.predictions["dev"]["prediction"].to_pylist()


@pytest.fixture
def manifest(tmp_path):
    with (tmp_path / "dev.jsonl").open("w") as file:
        for at, (seconds, text) in enumerate(zip(SECONDS, REFERENCES, strict=True)):
            (tmp_path / f"{at}.wav").write_bytes(tiny.encoded(tiny.tones(seconds, at)))
            print(json.dumps({"audio": f"{at}.wav", "text": text, "speaker": at % 2}), file=file)
    return tmp_path / "dev.jsonl"


def loaded(folder, kind):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    clips = [tiny.tones(seconds, at) for at, seconds in enumerate(SECONDS)]
    inputs = [processor(audio=clip, sampling_rate=tiny.RATE, return_tensors="pt") for clip in clips]
    return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(folder), processor, inputs


def generated(model, inputs, **options):
    """What transformers' own `generate` gives for one clip, with the prompt."""
    return model.generate(**inputs, task="transcribe", force_unique_generate_call=True, max_new_tokens=12, **options)


@pytest.mark.parametrize("language", ["en", "German", None])
def test_whisper_gives_the_transcripts_of_its_own_generate(manifest, language):
    model, processor, inputs = loaded(tiny.whisper(), "SpeechSeq2Seq")
    ids = [generated(model, each, language=language)[0] for each in inputs]
    expected = [processor.decode(own, skip_special_tokens=True).strip() for own in ids]
    run = evaluate(tiny.whisper(), manifest, language=language, normalize="none")
    assert transcripts(run) == expected
    assert len(set(map(len, ids))) > 1
    assert run.predictions["dev"]["hit_limit"].to_pylist() == [own[-1] != model.config.eos_token_id for own in ids]
    assert run.details["dev"]["hit_limit"] == sum(own[-1] != model.config.eos_token_id for own in ids)
    assert run.sets["dev"]["wer"] == pytest.approx(jiwer.wer(list(REFERENCES), expected))
    assert run.sets["dev"]["cer"] == pytest.approx(jiwer.cer(list(REFERENCES), expected))


def test_of_a_checkpoints_own_settings_only_its_language_is_used(manifest, tmp_path):
    folder = shutil.copytree(tiny.whisper(), tmp_path / "sampling")
    settings = json.loads((folder / "generation_config.json").read_text())
    settings |= {"do_sample": True, "repetition_penalty": 5.0, "language": "german", "task": "translate"}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    run = evaluate(folder, manifest)
    assert transcripts(run) == transcripts(evaluate(tiny.whisper(), manifest, language="de"))
    assert (run.signature["plan"]["decoding"], run.details["dev"]["language"]) == ("greedy", "de")


def test_a_ctc_model_gives_the_transcripts_of_each_clip_alone(manifest):
    model, processor, inputs = loaded(tiny.ctc(), "CTC")
    expected = [processor.decode(model(**each).logits[0].argmax(-1)) for each in inputs]
    assert transcripts(evaluate(tiny.ctc(), manifest)) == expected


def test_a_blank_keeps_a_double_letter(manifest):
    assert transcripts(evaluate(tiny.Listener("CCAL_LL|A"), manifest, processor=tiny.ctc_processor()))[0] == "CALL A"


@pytest.mark.parametrize(("model", "seconds"), [(tiny.whisper, 35), (tiny.ctc, 45)])
def test_long_clips_that_differ_only_near_their_end_are_told_apart(model, seconds):
    opening = tiny.tones(seconds - 4)
    rows = [{"audio": tiny.encoded(np.append(opening, tiny.tones(4, seed))), "text": "a"} for seed in (1, 2, 1)]
    run = evaluate(model(), rows, batch_size=1)
    first, second, third = run.predictions["dev"]["loss"].to_pylist()
    assert first == third != second
    assert run.details["dev"]["cut_at_pauses"] == 3


def said(prediction, reference, **options):
    """A run in which a model says this of one clip."""
    processor = tiny.ctc_processor()
    processor.tokenizer.decode = lambda ids: prediction
    rows = [{"audio": tiny.encoded(tiny.tones(1)), "text": reference}]
    return evaluate(tiny.Listener(), rows, processor=processor, **options)


@pytest.mark.parametrize(
    ("options", "name", "wer"),
    [
        ({"normalize": "none", "language": "en"}, "none", 0.75),
        ({"language": "en-US"}, "english", 0),
        ({"normalize": "english"}, "english", 0),
        ({}, "basic", 0.5),
        ({"language": "en", "metrics": "wer(normalize=none),wer_deletions"}, "english", 0.75),
    ],
)
def test_the_report_names_the_normaliser_that_scored_it(options, name, wer):
    run = said("it costs $20", "It costs twenty dollars.", **options)
    assert (run.sets["dev"]["wer"], run.to_json()["sets"]["dev"]["normalizer"]) == (wer, name)
    assert transcripts(run) == ["it costs $20"]


def test_the_basic_normaliser_keeps_vowel_signs():
    assert said("काम", "कीम।").sets["dev"]["wer"] == 1
    assert said("कीम", "कीम।").sets["dev"]["wer"] == 0


def test_the_page_marks_the_word_errors_as_text(tmp_path):
    said("the <b>cat on a red mat", "the cat sat on a mat", normalize="none", out=tmp_path / "run")
    for page in ((tmp_path / "run" / "report.html").read_text(), sy.page(tmp_path / "run").html):
        assert re.search(r">the <mark>cat( |</mark> <mark>)sat</mark> on a mat<", page)
        assert ">the <mark>&lt;b&gt;cat</mark> on a <mark>red</mark> mat<" in page


def test_shards_have_the_bits_of_a_whole_run(manifest, tmp_path):
    command = "eval", tiny.whisper(), manifest, "--task", "speech", "--json", "--workers", 1, "--by", "speaker"
    command += "--batch-size", 2, "--language", "en"
    whole = json_of(call(*command))
    for shard in range(2):
        json_of(call(*command, "--shard", f"{shard}/2", "--out", tmp_path / str(shard)))
    merged = json_of(call("merge", tmp_path / "0", tmp_path / "1", "--out", tmp_path / "merged", "--json"))
    assert merged["sets"] == whole["sets"]
    assert list(whole["sets"]["dev"]["slices"]["speaker"]) == ["0", "1"]


def test_finished_batches_are_kept_and_a_mended_clip_lets_the_run_go_on(manifest, tmp_path):
    sound = tiny.encoded(tiny.tones(0.5), kind="FLAC", subtype="PCM_16")
    (tmp_path / "0.wav").write_bytes(sound[: len(sound) // 2])
    with pytest.raises(sy.InputError, match=r"0\.wav is damaged"):
        evaluate(tiny.ctc(), manifest, out=tmp_path / "run")
    (tmp_path / "0.wav").write_bytes(sound)
    run = evaluate(tiny.ctc(), manifest, out=tmp_path / "run")
    assert (run.timing["batches_resumed"], run.timing["batches_run"]) == (1, 1)
    assert run.sets["dev"].digest == evaluate(tiny.ctc(), manifest).sets["dev"].digest


@pytest.mark.parametrize(
    ("make", "kind", "target"), [(tiny.whisper, "SpeechSeq2Seq", "text"), (tiny.ctc, "CTC", "none")]
)
def test_verify_gives_the_kl_divergence_at_each_step_of_the_baselines_transcripts(manifest, make, kind, target):
    (old, _, inputs), (new, *_) = loaded(make(0), kind), loaded(make(1), kind)
    divergences = []
    with torch.no_grad():
        for each in inputs:
            given = {"decoder_input_ids": generated(old, each, language="en")[:, :-1]} if kind != "CTC" else {}
            p, q = (
                model(**each, **given).logits[0, 3 * bool(given) :].double().log_softmax(-1) for model in (old, new)
            )
            divergences += (p.exp() * (p - q)).sum(-1).tolist()
    run = sy.audio.verify(make(0), manifest, candidate=make(1), language="en", target=target, layers=True, workers=1)
    outputs = run.sets["dev"].outputs
    assert (outputs.positions, outputs.kl_divergence) == (len(divergences), pytest.approx(np.mean(divergences), 1e-4))
    assert run.details["batching"]["depends"] is False
    sides = [transcripts(evaluate(make(seed), manifest, language="en")) for seed in (0, 1)]
    assert len(run.sets["dev"].changes) == sum(a != b for a, b in zip(*sides, strict=True))


@pytest.mark.heavy
@pytest.mark.parametrize("make", [tiny.whisper, tiny.ctc])
def test_a_quantised_model_is_judged_against_rounding(manifest, make):
    options = {"candidate": "int8-weights", "margin": "rounding", "layers": True, "workers": 1}
    run = sy.audio.verify(make(), manifest, **options)
    assert run.verdict is not None
    assert min(run.details["rounding"]["kl_divergence"], run.sets["dev"].outputs.kl_divergence) > 0
    assert run.details["keep_in_high_precision"]


@pytest.mark.heavy
def test_whisper_and_a_ctc_model_are_compared_by_their_transcripts_alone(manifest):
    with pytest.warns(sy.SteelyardWarning, match="outputs were not compared"):
        compared = sy.audio.verify(tiny.whisper(), manifest, candidate=tiny.ctc(), workers=1).sets["dev"]
    assert (compared.metrics["wer"].b, compared.outputs) == (evaluate(tiny.ctc(), manifest).sets["dev"]["wer"], None)


def test_verify_resumes_only_the_clips_that_are_unchanged(manifest, tmp_path):
    command = "verify", tiny.ctc(), manifest, "--task", "speech", "--candidate", tiny.ctc(1), "--json"
    command += "--batch-size", 1, "--workers", 1
    with mock.patch("steelyard.runner.verification.compare_sides", side_effect=KeyboardInterrupt):
        assert call(*command, "--out", tmp_path / "run").returncode == 4
    (tmp_path / "0.wav").write_bytes(tiny.encoded(tiny.tones(5, 9)))
    (tmp_path / "2.wav").write_bytes((tmp_path / "4.wav").read_bytes())
    resumed, fresh = json_of(call(*command, "--out", tmp_path / "run")), json_of(call(*command))
    assert resumed["sets"] == fresh["sets"]
    assert resumed["timing"]["batches_run"] == 1


def test_outputs_that_are_not_numbers_are_no_transcript(manifest):
    model, processor, _ = loaded(tiny.whisper(), "SpeechSeq2Seq")
    model.get_encoder().conv1.bias.data.fill_(torch.nan)
    with pytest.raises(sy.InputError, match="hold NaN"):
        evaluate(model, manifest, processor=processor)


def test_a_wrong_model_language_or_normaliser_is_refused(manifest):
    with pytest.raises(sy.InputError, match=r"Whisper or a (model with a )?CTC"):
        evaluate(tiny_text.saved("bert"), manifest)
    with pytest.raises(sy.InputError, match="did you mean 'english'"):
        evaluate(tiny.whisper(), manifest, language="englsh")
    with pytest.raises(sy.InputError, match="did you mean 'basic'"):
        evaluate("no model", manifest, normalize="basik")


@pytest.mark.heavy
def test_two_workers_have_the_bits_of_one(manifest):
    one, two = (evaluate(tiny.whisper(), manifest, workers=count, batch_size=2) for count in (1, 2))
    assert (two.timing["workers"], two.predictions) == (2, one.predictions)


@pytest.mark.heavy
def test_an_export_of_a_ctc_model_is_the_same_model(manifest, tmp_path):
    model, _, inputs = loaded(tiny.ctc(), "CTC")
    names = {"input_names": ["input_values"], "output_names": ["logits"], "dynamic_axes": {"input_values": {1: "time"}}}
    torch.onnx.export(model, (inputs[0].input_values,), tmp_path / "model.onnx", dynamo=False, **names)
    compared = sy.audio.verify(tiny.ctc(), manifest, candidate=tmp_path / "model.onnx", workers=1).sets["dev"]
    assert (len(compared.changes), compared.outputs.kl_divergence < 1e-8) == (0, True)


@pytest.mark.heavy
def test_whisper_tiny_makes_150_errors_in_850_words(shared_data):
    run = evaluate("openai/whisper-tiny", shared_data / "librispeech/manifest.jsonl", language="en")
    assert run.sets["dev"]["wer"] == 150 / 850


@pytest.mark.heavy
def test_wav2vec2_transcribes_a_clip_of_another_sample_rate(shared_data):
    rows = [{"audio": str(shared_data / "ljspeech/audio/LJ001-0002.flac"), "text": "in being comparatively modern."}]
    assert transcripts(evaluate("facebook/wav2vec2-base-960h", rows)) == ["IN BEING COMPARATIVELY MODERN"]
