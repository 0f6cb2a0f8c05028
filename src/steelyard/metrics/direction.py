"""Whether a higher or a lower score is better, for metrics that do not say so themselves."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Mapping, Sequence

from steelyard.errors import InputError, suggest
from steelyard.metrics.protocol import Metric

# A hyphen in these words stands for an optional space. Digits may follow any of them, as in `acc5`.
_LOSS = "loss losses error errors err"
_LOWER = f"""{_LOSS} ade bce bits-per-byte bpb bpc bpd brier ce cer chamfer cross-entropy crps der divergence ece
    edit-distance edits eer epe false-negative-rate false-positive-rate fde fid fnr fpr frechet fvd hamming hausdorff
    hd95 hinge huber kid kl kld kldiv latency log-loss lpips mae mape miss-rate mlogloss mpjpe mse msle nll nmse nrmse
    perplexity pinball ppl regret rmse rmsle smape ter wasserstein wer xent"""
_LIKELIHOOD = "likelihood log-lik log-likelihood log-prob"
_HIGHER = f"""{_LIKELIHOOD} acc accuracy ap auc aupr auprc auroc bert-score bleu bleurt chrf cider corr correlation dice
    em exact-match explained-variance f1 f1-score f2 fbeta fscore hamming-score hit-rate hits iou jaccard kappa kendall
    map mcc meteor miou mrr ndcg pearson pearsonr pesq precision psnr r2 recall reward rewards rouge rougel rougelsum
    sacrebleu sdr sensitivity snr spearman spearmanr specificity ssim stoi success-rate tnr tpr win-rate
    box-ar mask-ar hit-at pass-at"""
# Beside one of these, a known word names something else: `accuracy_drop`, `loss_scale`, `error_free`.
_UNCLEAR = """change decrease degradation delta diff difference drop free gain gap improvement increase inv inverse
    minus no non ratio reduction scale std var variance weight without"""


def _pattern(*vocabularies: str) -> re.Pattern[str]:
    longest_first = sorted(" ".join(vocabularies).split(), key=len, reverse=True)
    return re.compile(rf"\b(?:{'|'.join(longest_first).replace('-', ' ?')})\d*\b")


_KNOWN, _IS_HIGHER, _IS_LOSS = _pattern(_LOWER, _HIGHER), _pattern(_HIGHER), _pattern(_LOSS)
_IS_LIKELIHOOD, _IS_UNCLEAR, _IS_NEGATION = _pattern(_LIKELIHOOD), _pattern(_UNCLEAR), _pattern("neg negative negated")


def _words(name: str) -> str:
    """Return the name in lower case with spaces between its words. `valLoss` is two words, and `mIoU` is one."""
    # `1-acc` is an error rate, also after the name of a set. `top-1-acc` is not.
    name = re.sub(r"(^|[/(]|(?:train|dev|val|valid|validation|test)_)1 ?-", r"\1 minus ", name)
    tokens = re.split(r"[\W_]+", name.replace("@", " at "))
    split = (t if _KNOWN.fullmatch(t.lower()) else re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", t) for t in tokens)
    return " ".join(split).lower().strip()


def _deciding_word(words: str) -> re.Match[str] | None:
    """Return the known word that the name is about, or None if there is none or such words contradict each other."""
    found = list(_KNOWN.finditer(words))
    if len({bool(_IS_HIGHER.fullmatch(match[0])) for match in found}) < 2:
        return found[0] if found else None
    *_, before, last = found
    adjacent, ends = before.end() + 1 == last.start(), last.end() == len(words)
    if _IS_LOSS.fullmatch(last[0]):  # `dice_loss`
        return last if adjacent or ends else None
    if _IS_LOSS.fullmatch(before[0]) and ends and not (adjacent and before[0] == "loss"):  # `error_detection_f1`
        return last
    return None


def _subject(words: str, prepositions: str) -> str:
    """Return the words before the first of these prepositions if a known word is among them, and otherwise all."""
    before = re.split(f" (?:{prepositions}) ", words)[0]
    return before if _KNOWN.search(before) else words


@functools.lru_cache
def direction_of_name(name: str) -> bool | None:
    """Return whether higher is better, going by the whole words of a name; None if they do not say.

    >>> [direction_of_name(name) for name in ("val_nll", "neg_log_loss", "glossary_acc", "val_quux")]
    [False, True, True, None]
    """
    whole = _subject(_words(name), "on|per")  # What follows these is the name of a set or a class.
    words = _subject(whole, "at")  # `tpr_at_fpr` is about the first of its two rates.
    word = _deciding_word(words)
    if word is None or _IS_UNCLEAR.search(_KNOWN.sub("", whole)):
        return None
    higher = bool(_IS_HIGHER.fullmatch(word[0]))
    if not _IS_NEGATION.search(words[: word.start()]):
        return higher
    if higher and not _IS_LIKELIHOOD.fullmatch(word[0]):  # `negative_recall` may be the recall of the negative class
        return None
    return not higher


def direction_of(metric: Metric, name: str, key: str | None = None) -> bool | None:
    """Return whether higher is better for the metric that a report calls `name`; None if nothing says.

    `key` is one of several values that the metric returns. They need not all run the same way, so the name of a value
    other than the main one outranks what the metric says.
    """
    own = metric.greater_is_better
    if key not in (None, name, metric.main_metric):
        candidates = (direction_of_name(str(key)), own)
    else:
        candidates = (own, direction_of_name(name))
    fallback = direction_of_name(metric.main_metric or metric.default_name) if key in (None, name) else None
    return next((higher for higher in candidates if higher is not None), fallback)


def given_directions(
    own: Mapping[str, bool | None], higher: Sequence[str], lower: Sequence[str]
) -> dict[str, bool | None]:
    """Return these directions by name, with those that the caller gives in place of None. Refuse contradictions."""
    if both := sorted(set(higher) & set(lower)):
        raise InputError(f"{both[0]} is given both directions; say either that higher or that lower is better")
    given = {**dict.fromkeys(higher, True), **dict.fromkeys(lower, False)}
    for name, wanted in given.items():
        if name not in own:
            raise InputError(f"a direction is given for {name!r}, which is not a metric here; {suggest(name, own)}")
        if own[name] not in (None, wanted):
            better = "lower" if wanted else "higher"
            raise InputError(f"for {name}, {better} is better; give directions only to metrics that have none")
    return {**own, **given}


def with_direction(metric: Metric, greater_is_better: bool | None) -> Metric:
    """Return the metric with this direction."""
    if metric.greater_is_better == greater_is_better:
        return metric
    directed = copy.copy(metric)
    object.__setattr__(directed, "greater_is_better", greater_is_better)  # most metrics are frozen dataclasses
    return directed


def with_directions(metrics: Mapping[str, Metric], higher: Sequence[str], lower: Sequence[str]) -> dict[str, Metric]:
    """Return the metrics, with the directions that the caller gives to some of them by name."""
    directions = given_directions({name: metric.greater_is_better for name, metric in metrics.items()}, higher, lower)
    return {name: with_direction(metric, directions[name]) for name, metric in metrics.items()}
