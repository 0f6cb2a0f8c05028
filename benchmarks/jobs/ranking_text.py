"""Ranking, span and text metrics, in batches, with input checks on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import seqeval.metrics
import torch
import torcheval.metrics as torcheval
import torchmetrics
from harness import OURS, Job
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp
from torchmetrics import retrieval, text

import steelyard as sy

Contests = Iterator[tuple[str, dict[str, Callable[[], list[float]]]]]


def cut(size: int, **columns) -> list[dict]:
    total = len(next(iter(columns.values())))
    return [{name: values[at : at + size] for name, values in columns.items()} for at in range(0, total, size)]


def ours(metrics, batches: list[dict]) -> list[float]:
    for tokenizer in (Tokenizer13a, TokenizerRegexp):  # or later rounds would find every sentence in a cache
        tokenizer.__call__.cache_clear()
    evaluator = sy.Evaluator(metrics)
    for batch in batches:
        evaluator.update(**batch)
    return list(evaluator.compute().values())


def theirs(make: Callable, batches: list[tuple], read: Callable = lambda value: [value]) -> list[float]:
    metric = make()
    for batch in batches:
        metric.update(*batch)
    return [float(value) for value in read(metric.compute())]


def ranking(scale: float) -> Contests:
    queries, random = int(2000 * scale), torch.Generator().manual_seed(0)
    target = (torch.rand(queries, 100, generator=random) < 0.05).long()
    target[:, 0] = 1
    scores = torch.rand(queries, 100, generator=random) + 0.3 * target
    query = torch.arange(queries).repeat_interleave(100)
    flat = cut(1024, scores=scores.ravel(), target=target.ravel(), query=query)
    names = ["ndcg@10", "mrr", "map", "precision@10", "recall@10", "hit_rate@10"]
    kinds = ["NormalizedDCG", "MRR", "MAP", "Precision", "Recall", "HitRate"]
    makers = [
        partial(getattr(retrieval, f"Retrieval{kind}"), top_k=10 if "@" in name else None)
        for name, kind in zip(names, kinds, strict=True)
    ]

    def collection():
        return torchmetrics.MetricCollection({name: make() for name, make in zip(names, makers, strict=True)})

    arguments = [tuple(batch.values()) for batch in flat]
    yield (
        "Six ranking metrics: 2,000 queries of 100, with `query=`",
        {
            OURS: partial(ours, names, flat),
            "torchmetrics": partial(theirs, collection, arguments, lambda values: map(values.get, names)),
        },
    )
    peers = {"torchmetrics": partial(theirs, makers[3], arguments)}
    yield "`precision@10` of the same", {OURS: partial(ours, ["precision@10"], flat), **peers}
    rows = cut(64, scores=scores.repeat(10, 1), target=target.repeat(10, 1))

    def by_rows():
        return [
            torch.cat(
                [
                    torcheval.functional.retrieval_precision(*batch.values(), k=10, num_tasks=len(batch["target"]))
                    for batch in rows
                ]
            )
            .mean()
            .item()
        ]

    yield "`precision@10`: 20,000 rows of 100", {OURS: partial(ours, ["precision@10"], rows), "torcheval": by_rows}
    size = int(50_000 * scale)
    indexed = cut(
        256, scores=torch.randn(size, 1000, generator=random), target=torch.randint(1000, (size,), generator=random)
    )
    arguments = [tuple(batch.values()) for batch in indexed]
    for name, make in {"mrr": torcheval.ReciprocalRank, "hit_rate@10": partial(torcheval.HitRate, k=10)}.items():
        peer = partial(theirs, make, arguments, lambda values: [values.mean()])
        yield f"`{name}`: 50,000 rows of 1,000", {OURS: partial(ours, [name], indexed), "torcheval": peer}


def spans(scale: float) -> Contests:
    random = np.random.default_rng(0)
    tags = np.array(["O", *(f"{letter}-{kind}" for kind in ("PER", "LOC", "ORG", "MISC") for letter in "BI")])
    target, preds = [], []
    for length in random.integers(5, 40, int(10_000 * scale)):
        true = random.integers(1, len(tags), length) * (random.random(length) < 0.15)
        target.append(tags[true].tolist())
        preds.append(tags[np.where(random.random(length) < 0.03, random.integers(0, len(tags), length), true)].tolist())
    yield (
        "`span_f1`: 10,000 sentences",
        {
            OURS: partial(ours, ["span_f1"], cut(32, preds=preds, target=target)),
            "seqeval": lambda: [seqeval.metrics.f1_score(target, preds)],  # it takes no batches, so it gets all at once
        },
    )


def sentences(count: int, low: int, high: int) -> list[dict]:
    """Batches of made-up words of Zipf's frequencies, with a fifth of the prediction's words changed."""
    random = np.random.default_rng(0)
    words = np.array(["".join(random.choice(list("etoinshrdlucmfw"), n)) for n in random.integers(2, 9, 5000)])
    target, preds = [], []
    for length in random.integers(low, high, count):
        true, other = words[random.zipf(1.2, (2, length)) % len(words)]
        target.append(" ".join(true))
        preds.append(" ".join(np.where(random.random(length) < 0.2, other, true)))
    return cut(32, preds=preds, target=target)


def texts(scale: float) -> Contests:
    batches = sentences(int(640 * scale), 10, 30)
    plain = [(batch["preds"], batch["target"]) for batch in batches]
    nested = [(preds, [[own] for own in target]) for preds, target in plain]

    def percent(value):
        return [100 * value]

    keys = ("rouge1", "rouge2", "rougeL")
    peers = {
        "wer": {
            "torchmetrics": partial(theirs, text.WordErrorRate, plain),
            "torcheval": partial(theirs, torcheval.WordErrorRate, plain),
        },
        "cer": {"torchmetrics": partial(theirs, text.CharErrorRate, plain)},
        "bleu": {
            "torchmetrics": partial(theirs, text.SacreBLEUScore, nested, percent),
            "torchmetrics untokenized": partial(theirs, text.BLEUScore, nested, percent),
            "torcheval": partial(theirs, partial(torcheval.BLEUScore, n_gram=4), nested, percent),
        },
        "chrf": {"torchmetrics": partial(theirs, partial(text.CHRFScore, n_word_order=0), nested, percent)},
        "rouge_1 rouge_2 rouge_l": {
            "torchmetrics": partial(
                theirs,
                partial(text.ROUGEScore, rouge_keys=keys),
                plain,
                lambda all_: [all_[f"{k}_fmeasure"] for k in keys],
            )
        },
    }
    for names, sides in peers.items():
        yield f"`{names}`: 640 sentences", {OURS: partial(ours, names.split(), batches), **sides}
    answers = sentences(int(5000 * scale), 1, 6)
    records = [
        (
            [{"prediction_text": own, "id": str(at)} for at, own in enumerate(batch["preds"])],
            [{"answers": {"text": [own]}, "id": str(at)} for at, own in enumerate(batch["target"])],
        )
        for batch in answers
    ]
    yield (
        "`exact_match_squad answer_f1`: 5,000 answers",
        {
            OURS: partial(ours, ["exact_match_squad", "answer_f1"], answers),
            "torchmetrics": partial(
                theirs, text.SQuAD, records, lambda both: [both["exact_match"] / 100, both["f1"] / 100]
            ),
        },
    )


def jobs() -> Iterator[Job]:
    agree = partial(np.testing.assert_allclose, rtol=1e-4)
    for family in (ranking, spans, texts):
        at = cache(lambda scale, family=family: dict(family(scale)))
        for title in at(1):
            sides = partial(lambda at, title, scale: at(scale)[title], at, title)
            yield Job(title, sides, rounds=1 if "chrf" in title else 2, agree=agree)
