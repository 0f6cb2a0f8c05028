"""How the outputs of real transformers models are read. The oracle is each model's own loss on one batch."""

import copy

import pytest
import torch

from steelyard.integrations import Validation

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

    import steelyard as sy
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

    import steelyard as sy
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
