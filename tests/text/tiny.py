"""Tiny saved models with random weights, a little data for them, and the plain loops that are their oracles."""

import functools
import json
import random
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

WORDS = [*"the a cat dog bird sat ran flew on under mat tree good bad very not paris anna acme and".split(), *",.?"]  # noqa: SIM905
NLI = ("contradiction", "neutral", "entailment")
TAGS = ("O", "B-PER", "I-PER", "B-LOC", "I-LOC")
_HOME = tempfile.TemporaryDirectory(prefix="steelyard-tiny-")
_ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
_SIZES = {
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64, "bos_token_id": 0, "eos_token_id": 0},
    "llama": {**_ENCODER, "max_position_embeddings": 64},
    "falcon": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2},
    "mixtral": {**_ENCODER, "num_key_value_heads": 2, "num_local_experts": 4, "max_position_embeddings": 64},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 1, "state_size": 4},
    "xlnet": {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 32},
    "xlm": {"emb_dim": 16, "n_layers": 1, "n_heads": 2},
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 32, "max_position_embeddings": 64},
    "roberta": {**_ENCODER, "max_position_embeddings": 514, "type_vocab_size": 1},
    "xlm-roberta": {**_ENCODER, "max_position_embeddings": 514, "type_vocab_size": 1},
}


def sentences(count, seed=0, longest=14):
    generator = random.Random(seed)
    words = [*WORDS, "cats", "dogs", "zebra"]
    return [" ".join(generator.choices(words, k=generator.randint(1, longest))) for _ in range(count)]


@functools.cache
def _byte_pairs():
    trained = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(sentences(300), vocab_size=330, special_tokens=special, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def tokenizer(family="bert"):
    """None of them states a length limit."""
    if family in ("gpt2", "llama", "falcon", "mixtral", "mamba"):
        return transformers.GPT2Tokenizer(**_byte_pairs(), bos_token="<s>", eos_token="<s>", unk_token="<s>")
    if family.endswith("roberta"):
        return transformers.RobertaTokenizer(**_byte_pairs())
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "##s"]
    return transformers.BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})


def framing_tokenizer(template):
    """GPT-2's, but it adds special tokens to each text, as in the template `<s> $A </s>`."""
    made = transformers.GPT2Tokenizer(**_byte_pairs(), bos_token="<s>", eos_token="</s>", unk_token="<unk>")
    special = [("<s>", made.bos_token_id), ("</s>", made.eos_token_id)]
    made.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(template, special_tokens=special)
    return made


def module(family="bert", head="SequenceClassification", labels=2, seed=0, **settings):
    """A new module, in evaluation mode. `labels` is their number or their names; `settings` go to its configuration."""
    names = {"num_labels": labels} if isinstance(labels, int) else {"id2label": dict(enumerate(labels))}
    sizes = _SIZES.get(family, {**_ENCODER, "max_position_embeddings": 64})
    settings = {"vocab_size": len(tokenizer(family)), "initializer_range": 0.5, **sizes, **names, **settings}
    config = transformers.AutoConfig.for_model(family, **settings)
    torch.manual_seed(seed)
    return getattr(transformers, f"AutoModel{'For' * bool(head)}{head}").from_config(config).eval()


@functools.cache
def saved(family="bert", head="SequenceClassification", labels=2, seed=0):
    """The folder of that module and its tokenizer."""
    folder = tempfile.mkdtemp(dir=_HOME.name)
    module(family, head, labels, seed).save_pretrained(folder)
    tokenizer(family).save_pretrained(folder)
    return folder


def plain_logits(model, encoder, texts, pairs=None, **options):
    """One example at a time, with no padding."""
    rows = zip(texts) if pairs is None else zip(texts, pairs, strict=True)
    with torch.no_grad():
        return np.stack([model(**encoder(*row, return_tensors="pt", **options)).logits[0].numpy() for row in rows])


def plain_losses(model, ids, length, stride, opening=()):
    """The usual sliding window: the loss of each token but the first, or of all if each window has an `opening`."""
    losses, done = [], 0 if opening else 1
    for start in range(0, len(ids), stride):
        text = ids[start : start + length - len(opening)]
        with torch.no_grad():
            logs = model(torch.tensor([[*opening, *text]])).logits[0].double().log_softmax(-1)
        losses += [-logs[len(opening) + at - start - 1, ids[at]].item() for at in range(done, start + len(text))]
        done = start + len(text)
        if done == len(ids):
            break
    return losses


def write_table(path, **columns):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    Path(path).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return str(path)


def reviews(path, count=40, seed=0):
    """A file in SST-2's layout."""
    return write_table(path, sentence=sentences(count, seed), label=random.Random(seed).choices([0, 1], k=count))


def tagged(path, count=20, seed=0, longest=14):
    """A CoNLL file; returns its words and tags too."""
    generator = random.Random(seed)
    words = [sentence.split() for sentence in sentences(count, seed, longest)]
    tags = [generator.choices(TAGS, k=len(sentence)) for sentence in words]
    blocks = ["".join(f"{w} {t}\n" for w, t in zip(*pair, strict=True)) for pair in zip(words, tags, strict=True)]
    Path(path).write_text("-DOCSTART- O\n\n" + "\n".join(blocks))
    return str(path), words, tags
