"""Is a faster variant of a text model still the same model? Both run on one plan, and are compared."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.analysis.comparing.changes import Outputs, compare_outputs
from steelyard.analysis.comparing.comparison import CHANGED, MOVED
from steelyard.analysis.comparing.estimates import LEVEL
from steelyard.analysis.comparing.margins import Margin, check_margin
from steelyard.analysis.comparing.runs import ComparedRun, Side, compare_runs, margin_without_targets
from steelyard.arrays.frameworks import Array
from steelyard.errors import InputError, suggest
from steelyard.metrics.registry import resolve
from steelyard.text import probes
from steelyard.text.crew import Crew, Effort
from steelyard.text.models import machine, onnx, variants
from steelyard.text.models.base import Model
from steelyard.text.models.outputs import run_batch
from steelyard.text.plan import Plan, make_plan, read_sets
from steelyard.text.results import TextRun
from steelyard.text.runner import Progress, open_model, run_plan, scorer_for
from steelyard.text.settings import Settings
from steelyard.text.tasks import find_task

Watching = Callable[[str], AbstractContextManager[Progress | None]]


@dataclass(frozen=True)
class _Ran:
    model: Model
    plan: Plan
    outputs: dict[str, Array]
    effort: Effort
    run: TextRun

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
        **options: The other options of `evaluate`.
    """
    settings = Settings.of(**options)
    with Crew(settings, local=True) as crew:
        return lead_verification(crew, os.fspath(model), data, os.fspath(candidate), settings, margin, layers=layers)[0]


def _open_candidate(source: str, name: str, baseline: Model, settings: Settings) -> Model:
    if name.casefold() in variants.VARIANTS:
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


def _check_margin_names(margin: Margin, settings: Settings) -> None:
    """A slip in a name should not cost two evaluations."""
    check_margin(margin)
    named = resolve(settings.metrics or [])
    if isinstance(margin, Mapping):
        judged = [name for name in margin if name not in (CHANGED, MOVED)]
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
    ours, theirs = a.model.labels, b.model.labels
    return compare_outputs(old, new[:, [theirs.index(label) for label in ours]] if {*ours} == {*theirs} else new)


def _costs(a: _Ran, b: _Ran) -> dict[str, Any]:
    seconds, sizes = (a.effort.seconds, b.effort.seconds), (a.model.weight_bytes, b.model.weight_bytes)
    return {
        "speed": {"a_seconds": seconds[0], "b_seconds": seconds[1], "ratio": seconds[0] / seconds[1]},
        "size": {"a_bytes": sizes[0], "b_bytes": sizes[1], "ratio": sizes[1] / max(sizes[0], 1)},
        "timing": {"model_seconds": sum(seconds), "workers": a.effort.workers},
    }


@contextlib.contextmanager
def _unwatched(label: str) -> Iterator[None]:
    yield


def lead_verification(
    crew: Crew,
    source: str,
    data: Any,
    name: str,
    settings: Settings,
    margin: Margin,
    *,
    layers: bool = False,
    watching: Watching = _unwatched,
) -> tuple[ComparedRun, Any]:
    """Rank 0's part, for the candidate that `name` stands for. With `layers`, their result comes second."""
    _check_margin_names(margin, settings)
    if layers and (onnx.matches(name) or onnx.matches(source)):
        raise InputError("--layers looks into torch modules, and an ONNX file has none; leave it out")
    sets = read_sets(data, settings)
    if find_task(settings.task).target and any("target" not in each.table.column_names for each in sets.values()):
        margin_without_targets(margin)
    baseline = open_model(source, settings)
    candidate = _open_candidate(source, name, baseline, settings)
    models = [replace(model, pads=baseline.pads and candidate.pads) for model in (baseline, candidate)]
    plans = [make_plan(sets, models[0], settings)]
    plans.append(plans[0] if name.casefold() in variants.VARIANTS else make_plan(sets, models[1], settings))
    notes = [] if settings.interval in (None, LEVEL) else [f"paired intervals are {LEVEL:.0%}, whatever --interval is"]
    if plans[0].signature["plan"]["sha256"] != plans[1].signature["plan"]["sha256"]:
        if layers:
            raise InputError("--layers needs two models with the same tokenizer and length limit; leave it out")
        notes.append("the two models' tokenizers or length limits differ, so each ran on batches of its own")
    for model, plan in zip(models, plans, strict=True):  # a candidate that cannot run says so now, and both are warm
        with machine.threads(model.spec.threads):
            run_batch(model, plan.inputs(int(np.argmin(plan.costs))))
    names, ran = (source, name), []
    for model, plan, label in zip(models, plans, names, strict=True):
        scorer = scorer_for(model, plan, replace(settings, interval=None))
        if isinstance(margin, Mapping):
            more = resolve([key for key in margin if key not in (CHANGED, MOVED)])
            scorer = replace(scorer, metrics=scorer.metrics or list({**scorer.chosen, **more}))
        with watching(label) as progress:
            outputs, effort = run_plan(
                crew, model, plan, progress=progress, meanwhile=functools.partial(scorer.rehearse, len(model.labels))
            )
        try:
            ran.append(_Ran(model, plan, outputs, effort, scorer.score(outputs, {}, effort.warnings)))
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
    a, b = ran
    compared = compare_runs(a.sides, b.sides, names, settings.metrics, margin)
    filled = {key: replace(each, outputs=each.outputs or _distance(a, b, key)) for key, each in compared.sets.items()}
    details = {**_costs(a, b), "batching": probes.try_batching(b.model, b.plan, b.outputs)}
    by_layer = probes.check_layers(a.model, b.model, a.plan) if layers else None
    details |= {} if by_layer is None else {"layers": by_layer.to_json()}
    warnings = list(dict.fromkeys([*a.run.warnings, *b.run.warnings, *notes, *compared.warnings]))
    return replace(compared, sets=filled, warnings=warnings, details=details), by_layer
