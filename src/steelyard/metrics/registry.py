"""Metrics by name: the names that the library and the command share."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from steelyard.errors import InputError, suggest
from steelyard.metrics.protocol import Metric, Statistic

Metrics: TypeAlias = "str | Metric | Iterable[Any] | Mapping[str, Any]"


@dataclasses.dataclass(frozen=True)
class Family:
    """What the layers above need to know of the metrics of one kind of target.

    Attributes:
        defaults: the names of the metrics that are scored when none are asked for.
        sources: the statistics that keep their inputs whole, so that other metrics can be scored from a record later.
        revealing: metrics that are asked for their plots, errors and predictions whenever a record can serve them,
            though it was not made for them.
    """

    defaults: tuple[str, ...] = ()
    sources: tuple[Statistic, ...] = ()
    revealing: tuple[Metric, ...] = ()

    @property
    def statistics(self) -> tuple[Statistic, ...]:
        """The sources, and then the statistics of the revealing metrics."""
        return (*self.sources, *(metric.statistic for metric in self.revealing))


FAMILIES: dict[str, Family] = {}
"""By `Metric.target_kind`. Each family adds itself when `steelyard.metrics` imports it."""
_NAMED: dict[str, Metric] = {}
_NUMBERED: dict[str, Callable[[Any], Metric]] = {}
_UNNAMED: list[Metric] = []
# What other libraries call ours, where the nearest spelling would mislead or be too far.
_ELSEWHERE = {
    **dict.fromkeys(("auc", "roc_auc", "roc_auc_score"), "auroc"),
    **dict.fromkeys(("ap", "auprc", "pr_auc"), "average_precision"),
    **dict.fromkeys(("loss", "log_loss", "nll"), "cross_entropy"),
    **dict.fromkeys(("matthews_correlation", "matthews_corrcoef"), "mcc"),
    **dict.fromkeys(("iou", "miou"), "mean_iou"),
    **{
        f"{average}_{name}": f"{name}_{average}"
        for average in ("macro", "micro", "weighted")
        for name in ("f1", "precision", "recall")
    },
    **dict.fromkeys(("bbox", "coco", "mean_average_precision"), "box_ap"),
    "acc": "accuracy",
    "ece": "calibration_error",
    "f1_score": "f1",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "ppl": "perplexity",
    "r2_score": "r2",
    "root_mean_squared_error": "rmse",
    "segm": "mask_ap",
    "sensitivity": "recall",
    "seqeval": "span_f1",
    "squad": "answer_f1",
}
_NUMBER = re.compile(r"\d+(\.\d+)?")
_WITH_OPTIONS = re.compile(r"\s*([^()]+?)\s*\(([^()]*)\)\s*")
_LIST = re.compile(r"\[(?:[-+.,\deE\s]|inf)*\]")  # of numbers; a label such as [PAD] stays a word
_OPTION = re.compile(rf"(?:{_LIST.pattern}|[^,])+")  # a comma within a list does not end it
_CONSTANTS = {"true": True, "false": False, "none": None}


def register(**metrics: Metric) -> None:
    """Give metrics the names that `Evaluator` and `--metrics` take. The first name of a metric is its usual one."""
    _NAMED.update(metrics)


def register_numbered(template: str, make: Callable[[Any], Metric]) -> None:
    """Register names with a number in them, as `top_{}_accuracy` serves `top_5_accuracy`."""
    _NUMBERED[template] = make


def register_unnamed(*classes: Callable[[], Metric]) -> None:
    """Let records be scored again by metrics that cannot be asked for by a name."""
    _UNNAMED.extend(make() for make in classes)


def default_metrics(kind: str) -> tuple[str, ...]:
    """Return the names of the metrics that are scored for this kind of target when none are asked for."""
    return FAMILIES[kind].defaults


def names() -> list[str]:
    """Return the names of the built-in metrics, but for those that take a number, such as `top_5_accuracy`."""
    return list(_NAMED)


def templates() -> list[str]:
    """Return every name that takes a number, with `{}` in the number's place."""
    return list(_NUMBERED)


def _option_value(text: str) -> Any:
    """Return the number, constant or word that the text spells, or its list of numbers. Quotes keep it a word."""
    if _LIST.fullmatch(text):
        return tuple(_option_value(item.strip()) for item in text[1:-1].split(",") if item.strip())
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _CONSTANTS.get(text.lower(), text)


def split_options(text: str) -> tuple[str, dict[str, Any]]:
    """Return a metric's name, and the options in brackets after it. The text is parsed, and never evaluated.

    >>> split_options("f1(threshold=0.3, average=macro)")
    ('f1', {'threshold': 0.3, 'average': 'macro'})
    """
    call = _WITH_OPTIONS.fullmatch(text)
    if call is None:
        return text, {}
    options = {}
    for pair in filter(str.strip, _OPTION.findall(call[2])):
        key, _, value = map(str.strip, pair.partition("="))
        if not value or key in options:
            raise InputError(f"{text}: give each option once, with its value, as in f1(threshold=0.3)")
        options[key] = value if (key, value) == ("tokenize", "none") else _option_value(value)  # a tokenizer's name
    return call[1], options


def named(text: str) -> Metric:
    """Return the metric of this name, in any case. Options may follow in brackets, as in `f1(threshold=0.3)`."""
    name, options = split_options(text)
    metric: Any = _registered(name)
    for key, value in options.items():
        types = {field.name: str(field.type).split(" | ") for field in dataclasses.fields(metric) if field.init}
        if key not in types:
            raise InputError(f"{name} has no option {key!r}; {suggest(key, types) if types else 'it takes none'}")
        if isinstance(value, tuple) and not any(kind.startswith("Sequence") for kind in types[key]):
            raise InputError(f"{text}: {key} takes no list; if this is its one value, put it in quotes")
        if isinstance(value, str) and {*types[key]} <= {"bool", "int", "float", "Sequence[float]", "None"}:
            raise InputError(f"{text}: {key} takes {'true or false' if 'bool' in types[key] else 'a number'}")
    chosen: Metric = dataclasses.replace(metric, **options) if options else metric
    return chosen


def _registered(name: str) -> Metric:
    folded = name.strip().lower().replace("-", "_")
    if folded in _NAMED:
        return _NAMED[folded]
    if (number := _NUMBER.search(folded)) and (make := _NUMBERED.get(_NUMBER.sub("{}", folded, count=1))):
        return make(float(number.group()) if number.group(1) else int(number.group()))
    options = [*_NAMED, *(template.format(number.group() if number else 5) for template in _NUMBERED)]
    advice = "give each name apart, in a list" if "," in name else suggest(_ELSEWHERE.get(folded, name), options)
    raise InputError(f"there is no metric named {name!r}; {advice}")


def _one(item: Any) -> Metric:
    if isinstance(item, str):
        return named(item)
    if isinstance(item, Metric):
        return item
    if isinstance(item, type) and issubclass(item, Metric):
        raise InputError(f"{item.__name__} is a class; pass {item.__name__}()")
    raise InputError(
        f"{item!r:.80} is not one of Steelyard's metrics; give a name such as 'accuracy' (sy.metrics.names() lists "
        "them), or wrap a function in sy.metrics.WholeSet or sy.metrics.PerExample"
    )


def _name_of(item: str | Metric) -> str:
    if isinstance(item, str):
        return split_options(item)[0]
    return next((name for name, metric in _NAMED.items() if metric == item), item.default_name)


def resolve(metrics: Metrics) -> dict[str, Metric]:
    """Return metrics by their names in a report. Different ones that would share a name are named by their options."""
    if isinstance(metrics, Mapping):
        resolved = {str(name): _one(item).with_name(str(name)) for name, item in metrics.items()}
    else:
        items = list(metrics) if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics]
        found = [(_one(item), _name_of(item)) for item in items]
        pairs = [pair for at, pair in enumerate(found) if pair not in found[:at]]
        uses = Counter(name for _, name in pairs)
        resolved = {}
        for metric, name in pairs:
            item = items[found.index((metric, name))]
            in_full = item if isinstance(item, str) else metric.key
            resolved[name if uses[name] == 1 or _NAMED.get(name) == metric else in_full] = metric
        if len(resolved) < len(pairs):
            raise InputError("two different metrics have the same name; pass a dict of name to metric")
    return resolved


def rebuild(stored: Mapping[str, Any]) -> Metric | None:
    """Return the built-in metric that a record describes; None for a user's own."""
    known = [*_NAMED.values(), *_UNNAMED, *(make(1) for make in _NUMBERED.values())]
    for metric in known:
        if type(metric).__name__ == stored["class"] and stored["module"] == "steelyard":
            try:
                return type(metric)(**stored["options"])
            except TypeError as error:
                raise InputError(
                    f"the record has an option that is not known here ({error}); upgrade Steelyard"
                ) from None
    return None
