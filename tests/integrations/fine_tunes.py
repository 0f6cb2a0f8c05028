"""Fine-tunes as people set them up, on tiny random models. Each job returns what was logged and what is right.

The oracles run one example at a time, with no padding and no Trainer. There are 7 examples in batches of 3, so two
ranks pad the last batch.
"""

import functools
import math

import datasets
import jiwer
import peft
import sacrebleu
import torch
import transformers
from rouge_score.rouge_scorer import RougeScorer
from seqeval.metrics import f1_score
from torch.nn import functional

from steelyard.integrations.transformers import attach
from tests.audio import tiny as tiny_audio
from tests.text import tiny

JOBS = {}
SOURCES, TARGETS = tiny.sentences(7, seed=1), tiny.sentences(7, seed=2)
LANGUAGES = ["de", "en", "en", "fr", "de", "en", "en"]
NAMES = [f"text-{number}" for number in (5, 3, 9, 1, 8, 2, 7)]


def job(function=None, /, **variants):
    """Register a job, once for each variant of its keywords."""
    if function is None:
        return functools.partial(job, **variants)
    for variant, keywords in (variants or {"": {}}).items():
        JOBS[f"{function.__name__} {variant}".strip()] = functools.partial(function, **keywords)
    return function


def trainer_of(model, data, collator=None, tokenizer=None, generate=False, **arguments):
    kinds = ("Seq2SeqTrainer", "Seq2SeqTrainingArguments") if generate else ("Trainer", "TrainingArguments")
    settings = {"use_cpu": True, "per_device_eval_batch_size": 3, "disable_tqdm": True, "save_strategy": "no"}
    settings |= {"predict_with_generate": True} if generate else {}
    settings |= {"ddp_backend": "gloo"} if torch.distributed.is_initialized() else {}
    made = getattr(transformers, kinds[1])(**settings | arguments)
    return getattr(transformers, kinds[0])(model, made, collator, data, data, processing_class=tokenizer)


def logged(values, names, prefix="eval_"):
    return {name: values[prefix + name] for name in names}


def alone(row):
    return {key: torch.as_tensor(value)[None] for key, value in row.items() if not isinstance(value, str)}


@torch.no_grad()
def mean_loss(model, rows, count=lambda row: len(row["labels"])):
    """The model's own losses, each weighted by the number of tokens in it."""
    return sum(model(**alone(row)).loss.item() * count(row) for row in rows if count(row)) / sum(map(count, rows))


def text_scores(predictions, references):
    scorer = RougeScorer(["rougeLsum"])
    rouge = [
        scorer.score_multi(own, text)["rougeLsum"].fmeasure for own, text in zip(references, predictions, strict=True)
    ]
    by_reference = list(zip(*references, strict=True))
    return {
        "bleu": sacrebleu.corpus_bleu(predictions, by_reference).score,
        "chrf": sacrebleu.corpus_chrf(predictions, by_reference).score,
        "rouge_lsum": sum(rouge) / len(rouge),
    }


def t5():
    tokenizer = tiny.tokenizer()
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "initializer_factor": 3.0}
    sizes |= {"dropout_rate": 0.0}
    config = transformers.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, eos_token_id=3, **sizes)
    torch.manual_seed(1)
    rows = [
        {"input_ids": tokenizer(source).input_ids, "labels": tokenizer(target).input_ids[1:]}
        for source, target in zip(SOURCES, TARGETS, strict=True)
    ]
    return transformers.T5ForConditionalGeneration(config).eval(), tokenizer, rows


def with_adapter(model, kind, task):
    if kind is None:
        return model
    torch.manual_seed(0)
    configs = {
        "lora": lambda: peft.LoraConfig(task_type=task, r=2, init_lora_weights=False),
        "prompt": lambda: peft.PromptTuningConfig(task_type=task, num_virtual_tokens=3),
        "prefix": lambda: peft.PrefixTuningConfig(task_type=task, num_virtual_tokens=3),
    }
    return peft.get_peft_model(model, configs[kind]()).eval()


@job(
    plain={},
    smoothed={"label_smoothing_factor": 0.1, "generation_num_beams": 2},
    lora={"adapter": "lora"},
    references={"references": "accepted", "prediction_loss_only": True},
)
def translation(adapter=None, references=None, **arguments):
    model, tokenizer, rows = t5()
    model = with_adapter(model, adapter, "SEQ_2_SEQ_LM")
    beams = arguments.get("generation_num_beams", 1)
    tokens = [model.generate(input_ids=alone(row)["input_ids"], max_length=9, num_beams=beams)[0] for row in rows]
    texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    targets = [[tokenizer.decode(row["labels"], skip_special_tokens=True)] for row in rows]
    if references:
        targets = [[target, f"{text} zebra"] for target, text in zip(TARGETS, texts, strict=True)]
    expected = text_scores(texts, targets) | {"cross_entropy": mean_loss(model, rows)}
    assert expected["chrf"] > 0

    data = datasets.Dataset.from_list(rows).add_column("accepted", targets)
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    trainer = trainer_of(model, data, collator, generate=True, generation_max_length=9, **arguments)
    attach(trainer, list(expected), references=references)
    return logged(trainer.evaluate(), expected), expected


@job
def own_compute_metrics_and_predict():
    model, tokenizer, rows = t5()
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    trainer = trainer_of(
        model, rows, collator, tokenizer, True, generation_max_length=9, include_for_metrics=["inputs"]
    )
    trainer.compute_metrics = lambda found: {"tokens": found.predictions.sum(), "inputs": found.inputs.sum()}
    before, unlabelled = trainer.predict(rows), [{"input_ids": row["input_ids"]} for row in rows]
    generated = before.predictions[: len(rows)].clip(0)  # Seq2SeqTrainer keeps the filler of the last batch
    texts = tokenizer.batch_decode(generated, skip_special_tokens=True)
    targets = [[tokenizer.decode(row["labels"], skip_special_tokens=True)] for row in rows]
    expected = logged(before.metrics, ["tokens", "inputs", "loss"], "test_") | text_scores(texts, targets)
    attach(trainer, ["bleu", "chrf", "rouge_lsum"])
    trainer.data_collator = transformers.DataCollatorWithPadding(tokenizer)
    without = trainer.predict(unlabelled)
    assert "test_bleu" not in without.metrics and (without.predictions == before.predictions).all()
    trainer.data_collator = collator
    return logged(trainer.predict(rows).metrics, expected, "test_"), expected


@job(answers_follow={}, prompt_tuning={"adapter": "prompt"})
def decoder_only_generation(adapter=None):
    tokenizer = tiny.tokenizer("llama")
    tokenizer.pad_token = tokenizer.eos_token
    model = with_adapter(tiny.module("llama", "CausalLM", eos_token_id=0, pad_token_id=0), adapter, "CAUSAL_LM")
    prompts, answers = tokenizer(SOURCES).input_ids, [[*ids, 0] for ids in tokenizer(TARGETS).input_ids]
    rows = [{"input_ids": p + a, "labels": [-100] * len(p) + a} for p, a in zip(prompts, answers, strict=True)]
    texts = []
    for prompt in prompts:
        inputs = alone({"input_ids": prompt, "attention_mask": [1] * len(prompt)})
        tokens = model.generate(**inputs, max_new_tokens=5)[0, len(prompt) :]
        texts.append(tokenizer.decode(tokens, skip_special_tokens=True).strip())
    expected = text_scores(texts, [[target] for target in TARGETS])
    expected["cross_entropy"] = mean_loss(model, rows, lambda row: sum(label != -100 for label in row["labels"]))
    # Virtual tokens stand before the padding, so under prompt tuning a text depends on its batch.
    size = 1 if adapter else 3
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    trainer = trainer_of(model, rows, collator, tokenizer, True, per_device_eval_batch_size=size)
    attach(trainer, list(expected))
    return logged(trainer.evaluate(max_new_tokens=5), expected), expected


def on_first_rank(save):
    """Return the folder that it saves a model in, since transformers saves nothing on the other ranks."""
    folder = [save()]
    if torch.distributed.is_initialized():
        torch.distributed.broadcast_object_list(folder)
    return folder[0]


class SpeechCollator:
    def __init__(self, processor, name):
        self.processor, self.name = processor, name

    def __call__(self, rows):
        batch = self.processor.feature_extractor.pad([{self.name: row[self.name]} for row in rows], return_tensors="pt")
        labels = [torch.tensor(row["labels"]) for row in rows]
        return {**batch, "labels": torch.nn.utils.rnn.pad_sequence(labels, True, -100)}


@job(processor={}, feature_extractor={"whole": False})
def whisper(whole=True):
    folder = on_first_rank(tiny_audio.whisper)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    targets = [" ".join(["the", "cat", "sat", "on", "a", "mat"][start % 5 :]) for start in range(7)]
    rows = []
    for seed, target in enumerate(targets):
        pieces = ["<|en|>", "<|transcribe|>", "<|notimestamps|>", *(f"Ġ{word}" for word in target.split())]
        features = processor(tiny_audio.tones(1, seed), sampling_rate=16000).input_features[0]
        labels = processor.tokenizer.convert_tokens_to_ids([*pieces, "<|endoftext|>"])
        rows.append({"input_features": features, "labels": labels})
    tokens = [model.generate(alone(row)["input_features"], max_new_tokens=6, language="en")[0] for row in rows]
    texts = processor.batch_decode(tokens, skip_special_tokens=True)
    expected = {
        "wer": jiwer.wer(targets, texts),
        "cer": jiwer.cer(targets, texts),
        "cross_entropy": mean_loss(model, rows),
    }
    collator = SpeechCollator(processor, "input_features")
    trainer = trainer_of(model, rows, collator, processor if whole else processor.feature_extractor, True)
    attach(trainer, list(expected))
    return logged(trainer.evaluate(max_new_tokens=6, language="en"), expected), expected


@job
def ctc():
    processor = tiny_audio.ctc_processor(return_attention_mask=True)
    config = transformers.AutoConfig.from_pretrained(on_first_rank(tiny_audio.ctc), feat_extract_norm="layer")
    torch.manual_seed(0)
    model, targets = transformers.Wav2Vec2ForCTC(config).eval(), ["A TALL CAT", "ALL", "A CAT"] * 2 + ["TALL"]
    rows = [
        {"input_values": tiny_audio.tones(0.3 + seed / 20, seed), "labels": processor.tokenizer(target).input_ids}
        for seed, target in enumerate(targets)
    ]
    texts = [processor.decode(model(alone(row)["input_values"]).logits[0].argmax(-1)) for row in rows]
    expected = {"cer": jiwer.cer(targets, texts), "wer": jiwer.wer(targets, texts)}
    trainer = trainer_of(model, rows, SpeechCollator(processor, "input_values"), processor)
    attach(trainer, list(expected))
    return logged(trainer.evaluate(), expected), expected


@job(id2label={}, features={"labels": len(tiny.TAGS)}, lora={"adapter": "lora"})
def token_classification(labels=tiny.TAGS, adapter=None):
    tokenizer, generator = tiny.tokenizer(), torch.Generator().manual_seed(0)
    model = with_adapter(tiny.module("bert", "TokenClassification", labels), adapter, "TOKEN_CLS")
    rows, true, predicted = [], [], []
    for text in SOURCES:
        ids = tokenizer(f"cats {text}").input_ids
        pieces = tokenizer.convert_ids_to_tokens(ids)
        starts = [at for at, piece in enumerate(pieces) if piece not in ("[CLS]", "[SEP]", "##s")]
        own = model(**alone({"input_ids": ids, "attention_mask": [1] * len(ids)})).logits[0].argmax(-1)
        tags = torch.where(torch.rand(len(ids), generator=generator) < 0.3, 0, own).tolist()
        rows.append({"input_ids": ids, "labels": [tag if at in starts else -100 for at, tag in enumerate(tags)]})
        true.append([tiny.TAGS[tags[at]] for at in starts])
        predicted.append([tiny.TAGS[own[at]] for at in starts])
    expected = {"span_f1": f1_score(true, predicted)}
    assert 0 < expected["span_f1"] < 1
    data = datasets.Dataset.from_list(rows)
    if isinstance(labels, int):
        data = data.cast_column("labels", datasets.List(datasets.ClassLabel(names=tiny.TAGS))).with_format(None)
    trainer = trainer_of(model, data, transformers.DataCollatorForTokenClassification(tokenizer))
    attach(trainer, ["span_f1", "accuracy"])
    return logged(trainer.evaluate(), expected), expected


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


class SizedStream(Stream):
    def __len__(self):
        return len(self.rows)


def named(rows):
    return [{**row, "name": name, "lang": lang} for row, name, lang in zip(rows, NAMES, LANGUAGES, strict=True)]


def by_language(rows, loss):
    return {lang: loss([row for row, own in zip(rows, LANGUAGES, strict=True) if own == lang]) for lang in LANGUAGES}


def with_slices(report):
    slices = {lang: part["cross_entropy"] for lang, part in report.slices["lang"].items()}
    return {"all": report["cross_entropy"], "examples": report.examples, **slices}


def causal_rows():
    sequences = tiny.tokenizer("llama")(SOURCES).input_ids
    return [{"input_ids": ids, "labels": ids} for ids in [*sequences[:3], sequences[3][:1], *sequences[4:]]]


UNDISPATCHED = {"accelerator_config": {"dispatch_batches": False}, "max_steps": 1}


@job(
    table={"kind": datasets.Dataset.from_list, "ids": "name"},
    list={"kind": list},
    lora={"kind": list, "adapter": "lora"},
    stream={"kind": SizedStream, **UNDISPATCHED},
    stream_with_ids={"kind": Stream, "ids": "name", **UNDISPATCHED},
)
def packed(kind, ids=None, adapter=None, **arguments):
    model, rows = with_adapter(tiny.module("llama", "CausalLM", use_cache=False), adapter, "CAUSAL_LM"), causal_rows()
    loss = functools.partial(mean_loss, model, count=lambda row: len(row["labels"]) - 1)
    rows[3] = rows[0]  # or French would have no token
    trainer = trainer_of(model, kind(named(rows)), transformers.DataCollatorWithFlattening(), **arguments)
    validation = attach(trainer, ["cross_entropy"], ids=ids, by="lang")
    trainer.evaluate()
    return with_slices(validation.reports["eval"]), {"all": loss(rows), "examples": 7, **by_language(rows, loss)}


@job(lora={"adapter": "lora"}, prompt={"adapter": "prompt"}, prefix={"adapter": "prefix"})
def causal(adapter):
    model, tokenizer = with_adapter(tiny.module("llama", "CausalLM"), adapter, "CAUSAL_LM"), tiny.tokenizer("llama")
    tokenizer.pad_token = tokenizer.eos_token
    rows = [{**row, "attention_mask": [1] * len(row["labels"])} for row in causal_rows()]
    # The last virtual token of prompt tuning predicts the first real one.
    loss = mean_loss(model, rows, lambda row: len(row["labels"]) - (adapter != "prompt"))
    trainer = trainer_of(model, rows, transformers.DataCollatorForSeq2Seq(tokenizer))
    attach(trainer, ["perplexity"])
    return logged(trainer.evaluate(), ["perplexity"]), {"perplexity": math.exp(loss)}


@job
def prompt_tuning_of_an_encoder_decoder():
    model, tokenizer, rows = t5()
    model = with_adapter(model, "prompt", "SEQ_2_SEQ_LM")
    rows = [{**row, "attention_mask": [1] * len(row["input_ids"])} for row in rows]
    trainer = trainer_of(model, rows, transformers.DataCollatorForSeq2Seq(tokenizer))
    attach(trainer, ["cross_entropy"])
    return logged(trainer.evaluate(), ["cross_entropy"]), {"cross_entropy": mean_loss(model, rows)}


class Plain(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, pixel_values, labels, **kwargs):
        return self.inner(pixel_values, labels=labels)


def segformer(**settings):
    sizes = {"num_encoder_blocks": 1, "depths": [1], "sr_ratios": [1], "hidden_sizes": [8], "patch_sizes": [7]}
    sizes |= {"strides": [4], "num_attention_heads": [1], "mlp_ratios": [1], "decoder_hidden_size": 8}
    torch.manual_seed(0)
    config = transformers.SegformerConfig(**sizes, **settings, initializer_range=0.5)
    return transformers.SegformerForSemanticSegmentation(config).eval()


@job(plain={}, wrapped={"wrap": Plain}, void_is_a_class={"void": 0}, binary={"classes": 1})
def segmentation(wrap=lambda model: model, void=255, classes=4):
    model = segformer(num_labels=classes, semantic_loss_ignore_index=void)
    images, labels = torch.randn(7, 3, 16, 24), torch.randint(max(classes, 2), (7, 16, 24))
    labels[:, 5:7] = labels[:3] = void  # the first batch has nothing to prove the reading with
    logits = functional.interpolate(model(images).logits, (16, 24), mode="bilinear", align_corners=False)
    counted = labels != void
    if classes == 1:
        predicted = logits[:, 0] > 0
        loss = functional.binary_cross_entropy_with_logits(logits[:, 0][counted], labels[counted].float())
    else:
        predicted, loss = logits.argmax(1), model(images, labels=labels).loss
    true, predicted = labels[counted], predicted[counted].long()
    overlaps = [((true == c) & (predicted == c)).sum() / ((true == c) | (predicted == c)).sum() for c in range(4)]
    expected = {"cross_entropy": loss.item(), "accuracy": (true == predicted).double().mean().item()}
    if void == 255:
        expected["mean_iou"] = torch.stack(overlaps).nanmean().item()
    trainer = trainer_of(wrap(model), [{"pixel_values": x, "labels": y} for x, y in zip(images, labels, strict=True)])
    attach(trainer, list(expected))
    return logged(trainer.evaluate(), expected), expected


def classifier():
    encoded = tiny.tokenizer()(SOURCES, padding=True)
    rows = [
        {"input_ids": ids, "attention_mask": mask, "labels": len(text) % 2}
        for ids, mask, text in zip(encoded.input_ids, encoded.attention_mask, SOURCES, strict=True)
    ]
    return tiny.module("bert"), rows


def transformed(rows):
    """A table whose transform gives only the model's inputs."""
    table = datasets.Dataset.from_list([{**row, "at": at} for at, row in enumerate(rows)])
    return table.with_transform(lambda batch: {key: batch[key] for key in ("input_ids", "attention_mask", "labels")})


def shuffled_table(rows):
    return datasets.Dataset.from_list(rows[::-1]).shuffle(seed=0).with_format("torch")


@job(
    table={"kind": shuffled_table},
    by_length={"kind": datasets.Dataset.from_list, "train_sampling_strategy": "group_by_length"},
    transform={"kind": transformed, "remove_unused_columns": False},
    list={"kind": list},
    list_kept={"kind": list, "remove_unused_columns": False},
    workers={"kind": list, "dataloader_num_workers": 1, "dataloader_persistent_workers": True},
    stream={"kind": Stream, "max_steps": 1},
    stream_by_position={"kind": Stream, "ids": None, "max_steps": 1},
    stream_of_a_table={"kind": lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(), "max_steps": 1},
    stream_undispatched={"kind": Stream, **UNDISPATCHED},
    stream_split={"kind": Stream, "accelerator_config": {"split_batches": True}, "max_steps": 1, "size": 4},
)
def columns(kind, ids="name", size=3, **arguments):
    model, rows = classifier()
    loss = functools.partial(mean_loss, model, count=lambda row: 1)
    trainer = trainer_of(model, kind(named(rows)), per_device_eval_batch_size=size, **arguments)
    validation = attach(trainer, ["cross_entropy"], ids=ids, by=["lang"])
    for _ in range(2):
        trainer.evaluate()
    report = validation.reports["eval"]
    if report.record is not None and ids:
        assert report.record.table["id"].to_pylist() == sorted(NAMES)
    return with_slices(report), {"all": loss(rows), "examples": 7, **by_language(rows, loss)}


@job(table={"kind": datasets.Dataset.from_list}, list={"kind": list}, stream={"kind": Stream, "max_steps": 1})
def fields_see_the_batch(kind, **arguments):
    def fields(logits, labels, *, batch):
        assert len(batch["input_ids"]) == len(labels)
        return {"logits": logits, "target": labels, "ids": batch["name"], "groups": {"lang": batch["lang"]}}

    model, rows = classifier()
    loss = functools.partial(mean_loss, model, count=lambda row: 1)
    trainer = trainer_of(model, kind(named(rows)), **arguments)
    validation = attach(trainer, ["cross_entropy"], fields=fields)
    trainer.predict(trainer.eval_dataset)
    return with_slices(validation.reports["test"]), {"all": loss(rows), "examples": 7, **by_language(rows, loss)}


@job
def several_sets_during_training():
    model, rows = classifier()
    table = datasets.Dataset.from_list(named(rows))
    trainer = trainer_of(model, table, eval_strategy="epoch", eval_on_start=True, num_train_epochs=1)
    trainer.eval_dataset = {"dev": table, "news": table.select([1, 2, 4])}
    loss = functools.partial(mean_loss, model, count=lambda row: 1)
    expected = {"at the start": loss(rows)}
    validation = attach(trainer, ["cross_entropy"], ids="name", by="lang")
    trainer.train()
    model.eval()
    expected |= {"all": loss([rows[1], rows[2], rows[4]]), "examples": 3, "en": loss(rows[1:3]), "de": loss([rows[4]])}
    found = {"at the start": trainer.state.log_history[0]["eval_dev_cross_entropy"]}
    return found | with_slices(validation.reports["news"]), expected


@job(packed={}, of_generation={"generate": True})
def training_batches(generate=False):
    """The learning rate is 0, so the epoch's loss is that of an evaluation."""
    if generate:
        model, tokenizer, rows = t5()
        collator, loss = transformers.DataCollatorForSeq2Seq(tokenizer), mean_loss(model, rows)
    else:
        model, rows = tiny.module("llama", "CausalLM", use_cache=False), causal_rows()
        collator = transformers.DataCollatorWithFlattening()
        loss = mean_loss(model, rows, lambda row: len(row["labels"]) - 1)
    settings = {"learning_rate": 0.0, "per_device_train_batch_size": 3, "gradient_accumulation_steps": 2}
    trainer = trainer_of(model, rows, collator, generate=generate, num_train_epochs=1, **settings)
    attach(trainer, ["cross_entropy"], train_metrics=["cross_entropy"])
    trainer.train()
    found = [entry["train_cross_entropy"] for entry in trainer.state.log_history if "train_cross_entropy" in entry]
    return found, [loss]
