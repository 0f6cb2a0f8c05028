import pytest
import torch

import steelyard as sy
from tests.text import tiny

ROWS = [{"text": "the cat sat on the mat"}]


class Window(torch.nn.Module):
    """A language model whose prediction at each position reads the token that is `ahead` of it."""

    def __init__(self, ahead):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.ahead = torch.nn.Embedding(30, 30), ahead

    def forward(self, input_ids):
        padded = torch.nn.functional.pad(input_ids, (1, 1))
        return self.table(input_ids) + 0.01 * self.table(padded[:, 1 + self.ahead :][:, : input_ids.shape[1]])


def run(model):
    return sy.text.evaluate(model, ROWS, tokenizer=tiny.tokenizer(), task="lm", max_length=16)


@pytest.mark.parametrize("family", ["xlnet", "xlm", "bert"])
def test_a_head_that_sees_later_tokens_is_refused(family):
    with pytest.raises(sy.InputError, match="sees later tokens"):
        run(tiny.module(family, "CausalLM", initializer_range=0.02))


@pytest.mark.parametrize(("family", "setting"), [("xlm", "causal"), ("bert", "is_decoder")])
def test_the_same_classes_are_scored_when_they_are_causal(family, setting):
    assert run(tiny.module(family, "CausalLM", **{setting: True})).sets["data"]["perplexity"] > 1


def test_the_users_own_module_is_judged_by_what_it_does():
    assert run(Window(ahead=-1)).sets["data"]["perplexity"] > 1
    with pytest.raises(sy.InputError, match="sees later tokens"):
        run(Window(ahead=1))


def test_the_decoder_of_a_translation_model_is_not_scored_alone(tmp_path):
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    tiny.module("bart", "Seq2SeqLM", decoder_attention_heads=2, **sizes).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    with pytest.raises(sy.InputError, match="has an encoder and a decoder"):
        sy.text.evaluate(tmp_path, ROWS, task="lm", workers=1)
