"""Is a faster variant of a text model still the same model? Both run on one plan, and are compared."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.analysis.comparing.comparison import CHANGED, MOVED
from steelyard.analysis.comparing.estimates import LEVEL
from steelyard.analysis.comparing.margins import Margin, check_margin, check_reach
from steelyard.analysis.comparing.outputs import Outputs, compare_outputs
from steelyard.analysis.comparing.results import Comparison
from steelyard.analysis.comparing.runs import ComparedRun, Side, compare_runs, margin_without_targets
from steelyard.analysis.values import blaming
from steelyard.arrays.frameworks import Array
from steelyard.distributed.exchange import position
from steelyard.errors import InputError, suggest, warn
from steelyard.metrics.registry import resolve
from steelyard.models import factory, machine, onnx, variants
from steelyard.models.base import Model
from steelyard.models.outputs import run_batch
from steelyard.record.record import Record
from steelyard.runner import candidates, probes
from steelyard.runner.plan import Plan, make_plan, read_sets, unlabelled
from steelyard.runner.pool import Crew, Effort
from steelyard.runner.scorer import Scorer
from steelyard.runner.settings import Settings
from steelyard.runner.steps import Counter, Watcher, is_named, open_model, run_plan, scorer_for
from steelyard.runs.results import TextRun
from steelyard.text.kinds.base import Examples
from steelyard.text.tasks import find_task


@dataclass(frozen=True)
class _Ran:
    model: Model
    plan: Plan
    outputs: dict[str, Array]
    order: list[int] | None
    """Which of its outputs stands for each of the baseline's labels, if the two models have the same labels."""
    effort: Effort
    run: TextRun
    faults: Mapping[str, str]
    """The sets that have no report, since some of their outputs are not numbers."""

    @property
    def sides(self) -> dict[str, Side]:
        sets = self.run.sets.items()
        return {name: Side(r.record, self.run.predictions[name]) for name, r in sets if r.record is not None}


def verify(
    model: str | os.PathLike[str],
    data: Any,
    *,
    candidate: str | os.PathLike[str],
    margin: Margin = None,
    layers: bool = False,
    **options: Any,
) -> ComparedRun:
    """Do what `steelyard verify` does, in this process and its workers.

    Args:
        model: The baseline: a name on the hub, a folder, `module:function` or an ONNX file.
        data: As for `evaluate`. It needs no labels.
        candidate: `bf16`, `fp16` or `int8` for that variant of the model, or another model.
        margin: As for `steelyard.compare`.
        layers: Also measure the error that each module adds.
        **options: The other options of `evaluate`, but for `out`, `local` and `progress`.
    """
    if not (is_named(model) and is_named(candidate) and is_named(options.get("tokenizer") or "")):
        raise InputError(
            "verify takes models and tokenizers by name: a folder, a name on the hub, or module:function. "
            "For models in memory, call steelyard.text.evaluate on each, and steelyard.compare on the reports"
        )
    settings, source, name = Settings.of(**options), os.fspath(model), os.fspath(candidate)
    with Crew(settings, local=True) as crew:
        run, _ = lead_verification(crew, source, data, name, settings, margin, Counter(), layers=layers)
    for warning in run.warnings if position()[0] == 0 else ():
        warn(warning)
    return run


def _open_models(source: str, name: str, settings: Settings) -> tuple[Model, Model]:
    baseline = open_model(source, settings)
    if baseline.module is None or not factory.matches(name):
        return baseline, _open_candidate(source, name, baseline, settings)
    before = candidates.snapshot(baseline)
    candidate = _open_candidate(source, name, baseline, settings)
    candidates.refuse_spoiled_baseline(baseline, candidate, before)
    return baseline, candidate


def _open_candidate(source: str, name: str, baseline: Model, settings: Settings) -> Model:
    if name.casefold() in variants.VARIANTS:
        candidates.refuse_idle_variant(baseline, variants.find(name).name)
        return open_model(source, replace(settings, dtype=variants.find(name).name, revision=baseline.spec.revision))
    if not onnx.matches(name):
        try:
            return open_model(name, replace(settings, revision=None))
        except InputError as error:
            hint = "" if "/" in name or os.path.exists(name) else f"; for a dtype, {suggest(name, variants.VARIANTS)}"  # noqa: PTH110
            raise InputError(f"--candidate: {error}{hint}") from None
    # An export takes from the baseline whatever does not lie beside it.
    own = settings.tokenizer is None and onnx.home_of(name, "tokenizer_config.json")
    origin = own or settings.tokenizer or baseline.tokenizer.name_or_path
    revision = baseline.spec.revision if origin == source else None
    export = open_model(name, replace(settings, dtype=None, tokenizer=origin, revision=revision))
    if onnx.home_of(name, "config.json") is None and len(export.labels) == len(baseline.labels):
        return replace(export, labels=baseline.labels)
    return export


def _judged(margin: Mapping[str, float]) -> list[str]:
    """The metrics that have a margin of their own."""
    return [name for name in margin if name not in (CHANGED, MOVED)]


def _margins(margin: Margin, settings: Settings) -> dict[str, float]:
    """The margin of each metric that a labelled set is judged by."""
    if isinstance(margin, Mapping):
        return {name: margin[name] for name in _judged(margin)}
    named = resolve(settings.metrics or find_task(settings.task).official)
    return {} if margin is None else dict.fromkeys(named, margin)


def _check_margin_names(margin: Margin, settings: Settings) -> None:
    """A slip in a name should not cost two evaluations."""
    check_margin(margin)
    named = resolve(settings.metrics or [])
    if isinstance(margin, Mapping):
        judged = _judged(margin)
        if settings.metrics is None:
            resolve(judged)
        elif set(judged) != set(named):
            raise InputError(
                f"--margin is for {', '.join(margin)}, and --metrics is {', '.join(named)}; make them agree"
            )


def _distance(a: _Ran, b: _Ran, name: str) -> Outputs | None:
    """Of outputs that the record does not keep."""
    if name not in a.outputs:
        return None
    if a.model.spec.head == "causal":
        same_tokens = a.plan.encodings[name].sha256 == b.plan.encodings[name].sha256
        return probes.next_token_outputs(a.model, b.model, a.plan, name) if same_tokens else None
    old, new = a.outputs[name], b.outputs[name]
    if old.shape != new.shape or not len(old):
        return None
    if a.plan.task.kind == "regression":
        return compare_outputs(old, new, ("values", "values"))
    return compare_outputs(old, new if b.order is None else new[:, b.order])


def _costs(a: _Ran, b: _Ran) -> dict[str, Any]:
    seconds, sizes = (a.effort.seconds, b.effort.seconds), (a.model.weight_bytes, b.model.weight_bytes)
    return {
        "speed": {"a_seconds": seconds[0], "b_seconds": seconds[1], "ratio": seconds[0] / seconds[1]},
        "size": {"a_bytes": sizes[0], "b_bytes": sizes[1], "ratio": sizes[1] / max(sizes[0], 1)},
        "timing": {"model_seconds": sum(seconds), "workers": a.effort.workers},
    }


def _plans(sets: Mapping[str, Examples], models: Sequence[Model], settings: Settings, *, variant: bool) -> list[Plan]:
    """A plan for each model. They are the same wherever the two encode the texts alike.

    Numbers in the data and in --label-map are the baseline's ids, in whatever order the candidate has its labels.
    """
    baseline, candidate = models
    if candidates.label_order(baseline, candidate) is not None:
        candidate = replace(candidate, labels=baseline.labels)
    pads = baseline.pads and candidate.pads
    planned = [baseline] if variant else [baseline, candidate]
    plans = [make_plan(sets, replace(model, pads=pads), settings) for model in planned]
    return [plans[0], plans[-1]]


def _run(crew: Crew, model: Model, plan: Plan, scorer: Scorer, watcher: Watcher, baseline: Model) -> _Ran:
    rehearse = functools.partial(scorer.rehearse, len(model.labels))
    outputs, effort = run_plan(crew, model, plan, progress=watcher, meanwhile=rehearse)
    order = None if model is baseline else candidates.label_order(baseline, model)
    ordered = outputs if order is None else {name: values[:, order] for name, values in outputs.items()}
    faults = {} if model is baseline else scorer.faults(ordered)
    run = scorer.ran_on(outputs.hardware()).score(ordered, {}, outputs.warnings, leave_out=faults)
    return _Ran(model, plan, outputs, order, effort, run, faults)


def _failed(comparison: Comparison, fault: str, empty: Record) -> Comparison:
    """The baseline's comparison with itself, as one with a candidate that has no scores, and so misses any margin."""
    nothing: dict[str, Any] = {"b": math.nan, "difference": math.nan, "interval": (math.nan, math.nan), "p": math.nan}
    metrics = {
        name: replace(each, **nothing, method="none", needed=None, verdict=each.verdict and "fail")
        for name, each in comparison.metrics.items()
    }
    metrics = {name: replace(each, reason=each.verdict and f"b's {fault}") for name, each in metrics.items()}
    records = comparison.records[0], empty
    return replace(comparison, metrics=metrics, changes=None, outputs=None, slices=(), warnings=(), records=records)


def _compare(a: _Ran, b: _Ran, names: tuple[str, str], settings: Settings, margin: Margin) -> ComparedRun:
    compared = compare_runs(a.sides, a.sides | b.sides, names, settings.metrics, margin)
    sets, sides = dict(compared.sets), dict(compared.sides)
    for name, comparison in compared.sets.items():
        if name in b.faults:
            empty = Side(a.sides[name].record.take([]).signed(b.run.signature))
            sets[name], sides[name] = _failed(comparison, b.faults[name], empty.record), (a.sides[name], empty)
        elif comparison.outputs is None:
            sets[name] = replace(comparison, outputs=_distance(a, b, name))
    return replace(compared, sets=sets, sides=sides)


def lead_verification(
    crew: Crew,
    source: str,
    data: Any,
    name: str,
    settings: Settings,
    margin: Margin,
    watcher: Watcher,
    *,
    layers: bool = False,
) -> tuple[ComparedRun, Any]:
    """Rank 0's part, for the candidate that `name` stands for. With `layers`, their result comes second."""
    _check_margin_names(margin, settings)
    if layers and (onnx.matches(name) or onnx.matches(source)):
        raise InputError("--layers looks into torch modules, and an ONNX file has none; leave it out")
    watcher.step("reading the data")
    sets = read_sets(data, settings)
    if unlabelled(sets, settings):
        margin_without_targets(margin)
    else:
        margins = _margins(margin, settings)
        for key, metric in resolve(settings.metrics or list(margins)).items():
            if key in margins:
                check_reach(key, margins[key], metric.bounds)
    watcher.step("loading the models")
    models = _open_models(source, name, settings)
    watcher.step("encoding the texts")
    plans = _plans(sets, models, settings, variant=name.casefold() in variants.VARIANTS)
    candidates.refuse_other_tokens(plans[0], plans[1], _margins(margin, settings))
    notes = [] if settings.interval in (None, LEVEL) else [f"paired intervals are {LEVEL:.0%}, whatever --interval is"]
    if plans[0].signature["plan"]["sha256"] != plans[1].signature["plan"]["sha256"]:
        if layers:
            raise InputError("--layers needs two models with the same tokenizer and length limit; leave it out")
        notes.append("the two models' tokenizers or length limits differ, so each ran on batches of its own")
    for model, plan in zip(models, plans, strict=True):  # a candidate that cannot run says so now, and both are warm
        with machine.threads(model.spec.threads):
            run_batch(model, plan.inputs(int(np.argmin(plan.costs))))
    ran = []
    for model, plan, role in zip(models, plans, ("baseline", "candidate"), strict=True):
        scorer = scorer_for(model, plan, replace(settings, interval=None))
        if isinstance(margin, Mapping):
            scorer = replace(scorer, metrics=scorer.metrics or list({**scorer.chosen, **resolve(_judged(margin))}))
        watcher.step(f"running the {role}")
        with blaming(f"the {role}"):
            ran.append(_run(crew, model, plan, scorer, watcher, models[0]))
    a, b = ran
    watcher.step("comparing")
    compared, details = _compare(a, b, (source, name), settings, margin), candidates.describe(*models) | _costs(a, b)
    notes += [f"{key}: the candidate has no scores, since its {fault}" for key, fault in b.faults.items()]
    if not b.faults:
        watcher.step("trying other batch shapes")
        details["batching"] = probes.try_batching(b.model, b.plan, b.outputs)
    by_layer = None
    if layers:
        watcher.step("measuring the layers")
        by_layer = probes.check_layers(a.model, b.model, a.plan)
        details["layers"] = by_layer.to_json()
    warnings = list(dict.fromkeys([*a.run.warnings, *b.run.warnings, *notes, *compared.warnings]))
    return replace(compared, warnings=warnings, details=details), by_layer
