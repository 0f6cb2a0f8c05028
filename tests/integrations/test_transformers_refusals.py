"""What the Trainer's adapter refuses, when it does so, and that the remedies which it gives work."""

import re

import pytest
import torch

import steelyard as sy
from steelyard.integrations import Heads

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    from tests.integrations import fine_tunes

    monkeypatch.chdir(tmp_path)
    return fine_tunes


def refusal(jobs, trainer, metrics, method="evaluate", **options):
    """The message, which must come before the model has run a second batch, or a step of training."""
    calls = []
    trainer.model.register_forward_hook(lambda *_: calls.append(1))
    jobs.attach(trainer, metrics, **options)
    with pytest.raises(sy.InputError) as caught:
        getattr(trainer, method)()
    assert len(calls) <= (method == "evaluate")
    return str(caught.value)


def suggested(message):
    return [eval(code) for code in re.findall(r"fields=(lambda .*?})", message)]


def test_several_labels_are_shown_with_a_function_that_works(jobs):
    model, rows = jobs.tiny.module("bert", "QuestionAnswering"), jobs.classifier()[1]
    rows = [{"input_ids": row["input_ids"], "start_positions": 1, "end_positions": 2} for row in rows]
    message = refusal(jobs, jobs.trainer_of(model, rows), ["accuracy"])
    width = len(rows[0]["input_ids"])
    assert f"logits[0] (3, {width}), logits[1] (3, {width}), labels[0] (3,), labels[1] (3,)" in message

    trainer = jobs.trainer_of(model, rows)
    jobs.attach(trainer, ["accuracy"], fields=suggested(message)[0])
    starts = model(torch.tensor([row["input_ids"] for row in rows])).start_logits.argmax(-1)
    assert trainer.evaluate()["eval_accuracy"] == (starts == 1).sum().item() / 7


def test_several_outputs_have_their_names_and_go_to_heads(jobs):
    def fields(outputs, labels, scale=1):
        assert scale == 1  # a function of two arguments may have a default after them
        return {
            "start": {"logits": outputs[0], "target": labels[0]},
            "end": {"logits": outputs.end_logits, "target": labels[1]},
        }

    model, rows = jobs.tiny.module("bert", "QuestionAnswering"), jobs.classifier()[1]
    rows = jobs.named([{"input_ids": row["input_ids"], "start_positions": 1, "end_positions": 2} for row in rows])
    heads = Heads({"start": ["cross_entropy"], "end": ["cross_entropy"]})
    assert "Heads need fields=" in refusal(jobs, jobs.trainer_of(model, rows), heads)
    trainer = jobs.trainer_of(model, rows)
    jobs.attach(trainer, heads, fields=fields, ids="name", by="lang")
    found = trainer.evaluate()
    loss = jobs.mean_loss(model, rows, lambda row: 1)
    assert (found["eval_start/cross_entropy"] + found["eval_end/cross_entropy"]) / 2 == pytest.approx(loss, rel=1e-5)


def test_each_open_reading_comes_with_its_function(jobs):
    model, tokens = jobs.tiny.module("gpt2", "CausalLM"), torch.randint(9, (7, 5), generator=torch.manual_seed(0))
    rows = [{"input_ids": own, "labels": other} for own, other in zip(tokens, tokens.flip(1), strict=True)]

    def start():
        trainer = jobs.trainer_of(model, rows)
        trainer.compute_loss_func = lambda outputs, labels, num_items_in_batch: outputs.logits.mean()
        return trainer

    message = refusal(jobs, start(), ["cross_entropy"])
    trainer = start()
    jobs.attach(trainer, ["cross_entropy"], fields=suggested(message.partition("for classes, or")[2])[0])
    assert trainer.evaluate()["eval_cross_entropy"] == pytest.approx(model(tokens, labels=tokens.flip(1)).loss.item())


def test_outputs_are_not_cut_or_resized_to_fit_without_the_loss_s_proof(jobs):
    class OwnLoss(jobs.Plain):
        def forward(self, pixel_values, labels):
            logits = self.inner(pixel_values).logits
            return {"loss": logits.mean(), "logits": logits}

    rows = [{"pixel_values": torch.randn(3, 16, 16), "labels": torch.zeros(16, 16).long()}] * 7
    message = refusal(jobs, jobs.trainer_of(OwnLoss(jobs.segformer()), rows), ["mean_iou"])
    assert "logits (3, 2, 4, 4), labels (3, 16, 16)" in message

    model = jobs.transformers.AutoModelForCTC.from_pretrained(jobs.tiny_audio.ctc())
    rows = [{"input_values": jobs.tiny_audio.tones(1), "labels": [5, 6]}] * 7
    assert "its loss does not show how they fit" in refusal(jobs, jobs.trainer_of(model, rows), ["accuracy"])


def test_a_further_label_is_left_aside_only_if_the_loss_does_not_use_it(jobs):
    class Weighted(torch.nn.Module):
        def forward(self, x, labels, weights):
            return {
                "loss": (torch.nn.functional.cross_entropy(x, labels, reduction="none") * weights).mean(),
                "logits": x,
            }

    def start(weight):
        rows = [{"x": torch.tensor([0.0, 1.0]), "labels": 1, "weights": weight}] * 7
        return jobs.trainer_of(Weighted(), rows, label_names=["weights", "labels"])

    assert "labels[1]}" in refusal(jobs, start(2.0), ["accuracy"])
    jobs.attach(trainer := start(1.0), ["accuracy"])
    assert trainer.evaluate()["eval_accuracy"] == 1


@pytest.mark.parametrize(
    ("metrics", "arguments", "options", "words"),
    [
        (["bleu"], {}, {}, "predict_with_generate=True"),
        (["bleu"], {"generate": True}, {}, "tokenizer=tokenizer"),
        (["accuracy"], {"generate": True}, {}, "exact_match"),
        (["span_f1"], {}, {}, "id2label"),
        (["cross_entropy"], {}, {"by": "langs"}, "did you mean 'lang'"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_training(jobs, metrics, arguments, options, words):
    model, _, rows = jobs.t5()
    data = jobs.datasets.Dataset.from_list(jobs.named(rows))
    trainer = jobs.trainer_of(model, data, eval_strategy="epoch", **arguments)
    assert words in refusal(jobs, trainer, metrics, "train", **options)


@pytest.mark.parametrize("kind", ["Stream", None])
def test_a_missing_column_is_named_on_the_first_batch(jobs, kind):
    model, rows = jobs.classifier()
    data = jobs.Stream(jobs.named(rows)) if kind else jobs.named(rows)
    assert "did you mean 'name'" in refusal(jobs, jobs.trainer_of(model, data, max_steps=1), ["f1"], ids="names")


def test_columns_that_cannot_be_read_say_what_to_change(jobs):
    model, rows = jobs.classifier()
    table = jobs.datasets.Dataset.from_list(jobs.named(rows))
    trainer = jobs.trainer_of(model, table, accelerator_config={"dispatch_batches": True})
    with pytest.raises(sy.InputError, match="by="):
        jobs.attach(trainer, ["accuracy"], groups="lang")
    assert "leave dispatch_batches unset" in refusal(jobs, trainer, ["accuracy"], by="lang")


def test_ids_that_repeat_are_refused(jobs):
    model, rows = jobs.classifier()
    jobs.attach(trainer := jobs.trainer_of(model, jobs.named(rows)), ["cross_entropy"], ids="lang")
    with pytest.raises(sy.InputError, match="an id must name one example"):
        trainer.evaluate()


def test_a_decoder_only_model_needs_a_prompt_that_ends_where_it_starts_to_write(jobs):
    model, tokenizer = jobs.tiny.module("gpt2", "CausalLM"), jobs.tiny.tokenizer("gpt2")
    tokenizer.pad_token = tokenizer.eos_token
    collator = jobs.transformers.DataCollatorForSeq2Seq(tokenizer)
    trainer = jobs.trainer_of(model, jobs.causal_rows(), collator, generate=True)
    assert "one prompt and then one answer" in refusal(jobs, trainer, ["bleu"])

    prompts = tokenizer(jobs.SOURCES).input_ids
    written = [model.generate(torch.tensor([ids]), max_new_tokens=3)[0, len(ids) :] for ids in prompts]
    texts = [text.strip() for text in tokenizer.batch_decode(written, skip_special_tokens=True)]
    rows = [{"input_ids": ids, "answer": text} for ids, text in zip(prompts, texts, strict=True)]
    trainer = jobs.trainer_of(model, rows, jobs.transformers.DataCollatorWithPadding(tokenizer), tokenizer, True)
    jobs.attach(trainer, ["exact_match"], references="answer")
    with pytest.raises(sy.InputError, match="padding_side"):
        trainer.evaluate(max_new_tokens=3)
    tokenizer.padding_side = "left"
    assert trainer.evaluate(max_new_tokens=3)["eval_exact_match"] == 1


def test_predict_is_left_unscored_without_labels_or_metrics(jobs):
    model, rows = jobs.classifier()
    trainer = jobs.trainer_of(model, rows, dataloader_drop_last=True)
    validation = jobs.attach(trainer, {"eval": ["accuracy"], "test": ["f1"]}, ids="absent")
    assert len(trainer.predict([{"input_ids": row["input_ids"]} for row in rows]).predictions) == 7
    assert len(trainer.predict(rows, metric_key_prefix="other").predictions) == 7
    assert not validation.reports
    with pytest.raises(sy.InputError, match="no labels, only input_ids"):
        trainer.evaluate([{"input_ids": row["input_ids"]} for row in rows])


@pytest.mark.parametrize("positions", [True, False])
@pytest.mark.parametrize("kind", ["list", "stream"])
def test_a_packed_row_keeps_examples_that_are_empty_or_one_token_long(jobs, kind, positions):
    model, rows = jobs.tiny.module("llama", "CausalLM", use_cache=False), jobs.causal_rows()
    rows[1] = {"input_ids": [], "labels": []}
    collator = jobs.transformers.DataCollatorWithFlattening(return_position_ids=positions)
    trainer = jobs.trainer_of(model, jobs.Stream(rows[:6]) if kind == "stream" else rows[:6], collator, max_steps=1)
    validation = jobs.attach(trainer, ["cross_entropy", "accuracy"])
    trainer.evaluate()
    batches = [collator(rows[:3]), collator(rows[3:6])]
    counts = [(batch["labels"] != -100).sum().item() for batch in batches]
    loss = sum(model(**batch).loss.item() * count for batch, count in zip(batches, counts, strict=True)) / sum(counts)
    assert (validation.reports["eval"].examples, validation.reports["eval"]["cross_entropy"]) == (
        6,
        pytest.approx(loss),
    )


def test_a_batch_s_mean_is_refused_beside_a_head_of_a_packed_batch(jobs):
    def fields(logits, labels):
        mean = {"mean": logits.mean(), "count": logits.numel()}
        return {"next": {"logits": logits[:, :-1], "target": labels[:, 1:]}, "kl": mean}

    model, rows = jobs.tiny.module("llama", "CausalLM", use_cache=False), jobs.causal_rows()
    trainer = jobs.trainer_of(model, rows, jobs.transformers.DataCollatorWithFlattening())
    message = refusal(jobs, trainer, Heads({"next": ["accuracy"]}, losses=["kl"]), fields=fields)
    assert re.search("kl: .*packed.*'values': loss", message)
