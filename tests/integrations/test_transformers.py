"""How the outputs of real transformers models are read. The oracle is each model's own loss on one batch."""

import copy
import gc
import weakref

import pytest
import torch
from torch.nn import functional

import steelyard as sy
from steelyard.integrations import Validation
from tests.ranks import run_ranks, values

pytestmark = pytest.mark.heavy

SMALL = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
TOKENS = torch.randint(20, (7, 5), generator=torch.Generator().manual_seed(0))


def trainer_of(model, labels, folder, **arguments):
    from transformers import Trainer, TrainingArguments

    rows = [{"input_ids": tokens, "labels": label} for tokens, label in zip(TOKENS, labels, strict=True)]
    arguments = TrainingArguments(folder, use_cpu=True, per_device_eval_batch_size=3, disable_tqdm=True, **arguments)
    return Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)


@pytest.mark.parametrize(
    ("kind", "options", "labels", "metric"),
    [
        ("BertForSequenceClassification", {"num_labels": 3}, TOKENS[:, 0] % 3, "cross_entropy"),
        ("BertForSequenceClassification", {"num_labels": 1}, TOKENS[:, 0] / 7, "mse"),
        ("BertForSequenceClassification", {"num_labels": 5}, (TOKENS % 2).float(), "cross_entropy"),
        ("BertForTokenClassification", {"num_labels": 3}, torch.where(TOKENS > 5, TOKENS % 3, -100), "cross_entropy"),
        ("BertForMaskedLM", {}, torch.where(TOKENS > 9, TOKENS, -100), "cross_entropy"),
        ("GPT2LMHeadModel", {}, TOKENS, "cross_entropy"),
    ],
)
def test_outputs_are_read_as_the_model_s_own_loss_reads_them(kind, options, labels, metric, tmp_path):
    import transformers

    from steelyard.integrations.transformers import attach

    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**SMALL, **options, initializer_range=1.0))
    trainer = trainer_of(model, labels, tmp_path)
    assert isinstance(attach(trainer, [metric]), Validation)
    value = trainer.evaluate()[f"eval_{metric}"]
    assert value == pytest.approx(model(input_ids=TOKENS, labels=labels).loss.item(), rel=1e-5)
    assert len(trainer.predict(trainer.eval_dataset).predictions) == len(TOKENS)


def test_it_stops_between_epochs_on_the_trainer_s_own_loss_and_compute_metrics_still_runs(tmp_path):
    import transformers

    from steelyard.integrations.transformers import attach

    model = transformers.BertForSequenceClassification(transformers.BertConfig(**SMALL))
    schedule = {"eval_strategy": "steps", "eval_steps": 2, "per_device_train_batch_size": 1, "save_strategy": "no"}
    trainer = trainer_of(model, TOKENS[:, 0] % 2, tmp_path, **schedule)
    trainer.compute_metrics = lambda gathered: {"rows": len(gathered.predictions)}
    attach(trainer, ["accuracy"], stopper=sy.EarlyStopper("eval_loss", min_delta=9, patience="2checks"))
    for _ in range(2):  # a second run starts afresh
        assert trainer.train().global_step == 6
    assert trainer.evaluate()["eval_rows"] == 7


def test_a_token_classifier_is_not_shifted_for_having_a_generate(tmp_path):
    import transformers

    from steelyard.integrations.transformers import attach

    class AsUnderPeft(transformers.BertForTokenClassification):
        def __getattr__(self, name):
            return print if name == "generate" else super().__getattr__(name)

    model, labels = AsUnderPeft(transformers.BertConfig(**SMALL, num_labels=3, initializer_range=1.0)), TOKENS % 3
    trainer = trainer_of(model, labels, tmp_path)
    attach(trainer, ["cross_entropy"])
    value = trainer.evaluate()["eval_cross_entropy"]
    assert value == pytest.approx(model(input_ids=TOKENS, labels=labels).loss.item(), rel=1e-5)


def test_what_a_callback_evaluates_or_predicts_is_no_check(tmp_path):
    import transformers

    from steelyard.integrations.transformers import attach

    class Curious(transformers.TrainerCallback):
        def on_epoch_end(self, args, state, control, **kwargs):
            due = copy.copy(control)
            trainer.evaluate(trainer.train_dataset[:2], metric_key_prefix="train")
            return due

        def on_evaluate(self, args, state, control, **kwargs):
            trainer.predict([{"input_ids": TOKENS[0]}])

    model = transformers.BertForSequenceClassification(transformers.BertConfig(**SMALL))
    trainer = trainer_of(model, TOKENS[:, 0] % 2, tmp_path, eval_strategy="epoch", num_train_epochs=1)
    trainer.add_callback(Curious())
    validation = attach(trainer, ["cross_entropy"], stopper=sy.EarlyStopper("cross_entropy"))
    trainer.train()
    assert validation.reports["train"].examples == 2
    assert validation.stopper.best == validation.reports["eval"]["cross_entropy"]


def tiny(name, spread=1.0, **options):
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, name)
    if name.startswith("Bart"):
        sizes = {"d_model": 8, "vocab_size": 20, "init_std": spread}
        for side in ("encoder", "decoder"):
            sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 1, f"{side}_ffn_dim": 8}
        return kind(kind.config_class(**sizes, **options)).eval()
    sizes = {**SMALL, "intermediate_size": 8, "num_key_value_heads": 1, "initializer_range": spread}
    return kind(kind.config_class(**sizes, **options)).eval()


class Wrapped(torch.nn.Module):
    """A plain module whose loss is the inner model's, or `loss(logits, labels, attention_mask)`."""

    def __init__(self, inner, loss=None):
        super().__init__()
        self.inner, self.loss = inner, loss

    def forward(self, input_ids, labels, attention_mask=None):
        if self.loss is None:
            return tuple(self.inner(input_ids, labels=labels)[:2])
        logits = self.inner(input_ids).logits
        return {"loss": self.loss(logits, labels, attention_mask), "logits": logits}


def scored(model, labels, folder, metric="cross_entropy", columns=None, loss=None, **arguments):
    from steelyard.integrations.transformers import attach

    trainer = trainer_of(model, labels, folder, remove_unused_columns=False, **arguments)
    for name, column in (columns or {}).items():
        for row, value in zip(trainer.eval_dataset, column, strict=True):
            row[name] = value
    if loss is not None:
        trainer.compute_loss_func = lambda outputs, labels, num_items_in_batch: loss(outputs.logits, labels)
    attach(trainer, [metric])
    return trainer.evaluate()[f"eval_{metric}"]


def aligned(logits, labels, **options):
    return functional.cross_entropy(logits.float().flatten(0, -2), labels.flatten(), **options)


def shifted(logits, labels, **options):
    return aligned(logits[:, :-1], labels[:, 1:], **options)


def close(loss):
    return pytest.approx(loss.item(), rel=1e-4)


OTHER = TOKENS.flip(0)
NEXT = functional.pad(TOKENS[:, 1:], (0, 1), value=-100)
WEIGHTS = torch.linspace(0.2, 3, 20)


@pytest.mark.parametrize("labels", [TOKENS, OTHER], ids=["the inputs", "other tokens"])
@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "BartForCausalLM", "BartForConditionalGeneration"])
def test_the_loss_shows_whether_labels_are_shifted(name, wrap, labels, tmp_path):
    model = tiny(name)
    expected = close(model(input_ids=TOKENS, labels=labels).loss)
    assert scored(Wrapped(model) if wrap else model, labels, tmp_path) == expected


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "BartForCausalLM"])
def test_a_first_batch_without_labels_decides_nothing(name, tmp_path):
    model, labels = tiny(name), torch.cat([torch.full((3, 5), -100), TOKENS[3:]])
    assert scored(Wrapped(model), labels, tmp_path) == close(model(input_ids=TOKENS, labels=labels).loss)


def score_a_language_model(rank, size, folder):
    return scored(tiny("LlamaForCausalLM"), OTHER, folder, ddp_backend="gloo")


def test_a_loss_that_is_divided_by_the_labels_of_all_ranks_proves_the_reading(tmp_path):
    expected = close(shifted(tiny("LlamaForCausalLM")(TOKENS).logits, OTHER))
    assert values(run_ranks(score_a_language_model, 2, str(tmp_path))) == [expected] * 2


def test_shift_labels_are_the_targets(tmp_path):
    model = tiny("LlamaForCausalLM")
    expected = close(aligned(model(TOKENS).logits, OTHER))
    assert scored(model, TOKENS, tmp_path, columns={"shift_labels": OTHER}) == expected


@pytest.mark.parametrize("labels", [TOKENS, OTHER])
def test_a_router_s_logits_and_loss_are_left_out(labels, tmp_path):
    model = tiny("MixtralForCausalLM", output_router_logits=True, router_aux_loss_coef=0.1, num_local_experts=2)
    assert scored(model, labels, tmp_path) == close(shifted(model(TOKENS).logits, labels))


@pytest.mark.parametrize(
    ("name", "labels", "oracle"),
    [
        ("GPT2LMHeadModel", OTHER, shifted),
        ("BartForConditionalGeneration", TOKENS, aligned),
        ("BertForTokenClassification", TOKENS % 2, aligned),
        ("BertForSequenceClassification", TOKENS[:, 0] % 2, aligned),
    ],
)
def test_label_smoothing_needs_no_option(name, labels, oracle, tmp_path):
    model = tiny(name)
    expected = close(oracle(model(TOKENS).logits, labels))
    assert scored(model, labels, tmp_path, label_smoothing_factor=0.1) == expected


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize(
    ("name", "labels", "oracle"),
    [
        ("GPT2LMHeadModel", TOKENS, shifted),
        ("GPT2LMHeadModel", NEXT, aligned),
        ("BertForTokenClassification", TOKENS % 2, aligned),
        ("BertForSequenceClassification", TOKENS[:, 0] % 2, aligned),
    ],
)
def test_a_loss_with_class_weights_needs_no_option(name, labels, oracle, wrap, tmp_path):
    def loss(logits, labels, attention_mask=None):
        return oracle(logits, labels, weight=WEIGHTS[: logits.shape[-1]])

    model = tiny(name)
    value = scored(Wrapped(model, loss), labels, tmp_path) if wrap else scored(model, labels, tmp_path, loss=loss)
    assert value == close(oracle(model(TOKENS).logits, labels))


def test_tokens_that_nothing_ties_to_their_labels_are_refused(tmp_path):
    with pytest.raises(sy.InputError, match=r"several ways \(classes; the next token\).*fields="):
        scored(tiny("GPT2LMHeadModel"), OTHER, tmp_path, loss=lambda *batch: shifted(*batch, weight=WEIGHTS))


@pytest.mark.parametrize("spread", [0.02, 1.0])
@pytest.mark.parametrize(
    ("name", "labels", "oracle"),
    [("GPT2LMHeadModel", TOKENS, shifted), ("BertForTokenClassification", TOKENS % 2, aligned)],
)
def test_a_model_in_bfloat16_needs_no_option(name, labels, oracle, spread, tmp_path):
    model = tiny(name, spread).bfloat16()
    logits = torch.cat([model(batch).logits for batch in TOKENS.split(3)])
    assert scored(model, labels, tmp_path) == close(oracle(logits, labels))


def test_padding_that_the_loss_skips_is_not_scored(tmp_path):
    attention = torch.ones_like(TOKENS)
    attention[4:, 3:] = 0  # none in the first batch

    def by_attention(logits, labels, attention_mask):
        return aligned(logits, labels.masked_fill(attention_mask == 0, -100))

    def weighted(logits, labels, attention_mask):
        return aligned(logits, labels, weight=WEIGHTS[:3])

    model, labels = tiny("BertForTokenClassification", num_labels=3), TOKENS % 3
    logits, columns = model(TOKENS).logits, {"attention_mask": attention}
    value = scored(Wrapped(model, by_attention), labels, tmp_path, columns=columns)
    assert value == close(by_attention(logits, labels, attention))
    value = scored(Wrapped(model, lambda logits, labels, _: aligned(logits, labels, ignore_index=0)), labels, tmp_path)
    assert value == close(aligned(logits, labels, ignore_index=0))
    with pytest.raises(sy.InputError, match="classes without padding"):
        scored(Wrapped(model, weighted), labels, tmp_path, columns=columns)


@pytest.mark.parametrize(
    ("width", "loss", "metric"),
    [
        (3, functional.binary_cross_entropy_with_logits, "cross_entropy"),
        (3, functional.cross_entropy, "cross_entropy"),
        (3, functional.mse_loss, "mse"),
        (1, functional.binary_cross_entropy_with_logits, "cross_entropy"),
    ],
)
def test_the_loss_shows_what_rows_of_zeros_and_ones_are(width, loss, metric, tmp_path):
    model, labels = tiny("BertForSequenceClassification", num_labels=width), torch.eye(3)[TOKENS[:, 0] % 3, :width]
    value = scored(Wrapped(model, lambda logits, labels, _: loss(logits, labels)), labels, tmp_path, metric)
    assert value == close(loss(model(TOKENS).logits, labels))


def test_a_custom_compute_loss_that_pops_the_labels_of_a_multilabel_model_needs_no_option(tmp_path):
    from steelyard.integrations.transformers import attach

    def compute_loss(model, inputs, return_outputs=False, num_items_in_batch=None):
        labels, outputs = inputs.pop("labels"), model(**inputs)
        return functional.binary_cross_entropy_with_logits(outputs.logits, labels, pos_weight=WEIGHTS[:3]), outputs

    model, labels = tiny("BertForSequenceClassification", num_labels=3), torch.eye(3)[TOKENS[:, 0] % 3]
    trainer = trainer_of(model, labels, tmp_path)
    trainer.compute_loss = compute_loss
    attach(trainer, ["cross_entropy"])
    expected = functional.binary_cross_entropy_with_logits(model(TOKENS).logits, labels)
    assert trainer.evaluate()["eval_cross_entropy"] == close(expected)


def test_outputs_that_were_read_in_a_way_that_the_metric_cannot_take_ask_for_fields(tmp_path):
    model = Wrapped(tiny("BertForSequenceClassification", num_labels=1), lambda x, y, _: (x[:, 0] - y).abs().mean())
    with pytest.raises(sy.InputError, match=r"read as binary logits.*pass fields="):
        scored(model, torch.tensor([0, 1, 0, 2.5, 3, 1, 0]), tmp_path, "mse")


def classifier_trainer(folder, **arguments):
    schedule = {"eval_strategy": "epoch", "save_strategy": "epoch", "num_train_epochs": 1}
    return trainer_of(tiny("BertForSequenceClassification"), TOKENS[:, 0] % 2, folder, **{**schedule, **arguments})


@pytest.mark.parametrize(
    ("wrong", "mended", "words"),
    [
        ({"metric_for_best_model": "cross_entropy"}, {"greater_is_better": False}, "greater_is_better=False"),
        ({"metric_for_best_model": "wer"}, {"greater_is_better": False}, "greater_is_better=False"),
        (
            {"metric_for_best_model": "eval_accuracy", "greater_is_better": False},
            {"greater_is_better": None},
            "greater_is_better=True",
        ),
        (
            {"metric_for_best_model": "accuracy", "lr_scheduler_type": "reduce_lr_on_plateau"},
            {"lr_scheduler_kwargs": {"mode": "max"}},
            "lr_scheduler_kwargs={'mode': 'max'}",
        ),
    ],
)
def test_settings_that_seek_the_worst_are_refused_before_training(wrong, mended, words, tmp_path):
    from steelyard.integrations.transformers import attach

    def start(settings):
        trainer = classifier_trainer(tmp_path, load_best_model_at_end=True, **settings)
        trainer.compute_metrics = lambda gathered: {"wer": 0.5}
        attach(trainer, ["accuracy", "cross_entropy"])
        return trainer

    trainer = start(wrong)
    with pytest.raises(sy.InputError, match=words):
        trainer.train()
    assert trainer.state.global_step == 0
    assert start({**wrong, **mended}).train().global_step == 1


@pytest.mark.parametrize(
    ("name", "sets", "meant"), [("f1Macro", None, "'f1_macro'"), ("f1_macro", "ab", "'a_f1_macro' or")]
)
def test_a_best_model_by_a_name_that_is_not_logged_is_refused_before_training(name, sets, meant, tmp_path):
    from steelyard.integrations.transformers import attach

    trainer = classifier_trainer(tmp_path, load_best_model_at_end=True, metric_for_best_model=name)
    if sets:
        trainer.eval_dataset = dict.fromkeys(sets, trainer.eval_dataset)
    attach(trainer, ["f1_macro"])
    with pytest.raises(sy.InputError, match=meant):
        trainer.train()
    assert trainer.state.global_step == 0


@pytest.mark.parametrize("method", ["evaluate", "train"])
def test_no_batch_s_logits_outlive_it_even_without_garbage_collection(method, tmp_path, request):
    from steelyard.integrations.transformers import attach

    model, storages = tiny("GPT2LMHeadModel"), []
    model.resize_token_embeddings(20_000, mean_resizing=False)
    model.lm_head.register_forward_hook(lambda _, x, logits: storages.append(weakref.ref(logits.untyped_storage())))
    trainer = trainer_of(model, TOKENS, tmp_path, save_strategy="no", per_device_train_batch_size=7)
    attach(trainer, ["accuracy", "cross_entropy"], train_metrics=["cross_entropy"])
    gc.disable()
    request.addfinalizer(gc.enable)
    getattr(trainer, method)()
    assert [storage() for storage in storages] == [None] * 3


def test_drop_last_is_for_training_only(tmp_path):
    from steelyard.integrations.transformers import attach

    trainer = classifier_trainer(tmp_path, dataloader_drop_last=True)
    validation = attach(trainer, ["accuracy"])
    trainer.evaluate()
    assert (validation.reports["eval"].examples, trainer.args.dataloader_drop_last) == (7, True)


def test_checkpoints_need_evaluations_and_a_folder_of_their_own_run(tmp_path):
    from steelyard.integrations.transformers import attach

    def start(**arguments):
        trainer = classifier_trainer(tmp_path / "run", **arguments)
        best = sy.BestCheckpoints(tmp_path / "best", "accuracy", save=lambda folder: (folder / "model").touch())
        attach(trainer, ["accuracy"], checkpoints=best)
        return trainer

    with pytest.raises(sy.InputError, match="eval_strategy"):
        start(eval_strategy="no").train()
    start().train()
    with pytest.raises(sy.InputError, match="earlier run"):
        start().train()
    assert start(num_train_epochs=2).train(resume_from_checkpoint=True).global_step == 2
