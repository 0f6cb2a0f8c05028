"""The whole job of `verify`: a baseline and a candidate run on one plan, and are compared."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from steelyard.analysis.comparing.margins import Margin
from steelyard.analysis.comparing.runs import ComparedRun
from steelyard.distributed.exchange import position
from steelyard.distributed.pool import WorkerPool
from steelyard.errors import InputError, option, warn
from steelyard.models import runs_in_torch
from steelyard.runner import candidates, probes
from steelyard.runner.decoding import check_decoding
from steelyard.runner.high_precision import plan_high_precision
from steelyard.runner.looks import Looks, Sides, plan_of_sample
from steelyard.runner.margins import check_margin_suits, check_outputs_pair, read_margin
from steelyard.runner.passes import make_passes
from steelyard.runner.plan import Plan
from steelyard.runner.rounding import Rounding
from steelyard.runner.running import ProgressCallback, ProgressListener, fork_workers, is_named, make_pool
from steelyard.runner.servers import repeat_server
from steelyard.runner.sets import read_sets
from steelyard.runner.settings import Settings
from steelyard.runner.sides import check_sides, compare_sides, make_sides
from steelyard.runner.speed import measure_speed


@dataclass(frozen=True)
class Request:
    """What `verify` is asked, beside the settings that it shares with `eval`. `names` are the two models'."""

    names: tuple[str, str]
    margin: Margin = None
    layers: bool = False
    stop_early: bool = False
    one_at_a_time: bool | None = None

    def __post_init__(self) -> None:
        if self.stop_early and self.margin is None:
            raise InputError(
                f"{option('stop_early', True)} ends once the verdict is certain; give a {option('margin')}"
            )
        if self.layers and self.one_at_a_time:
            raise InputError(
                f"{option('layers', True)} needs both models in memory; leave out {option('one_at_a_time')}"
            )
        if self.layers and not all(map(runs_in_torch, self.names)):
            raise InputError(
                f"{option('layers', True)} looks into torch modules, which exports and servers lack; leave it out"
            )


def verify(
    model: str | os.PathLike[str],
    data: Any,
    *,
    candidate: str | os.PathLike[str],
    margin: Margin = None,
    layers: bool = False,
    stop_early: bool = False,
    one_at_a_time: bool | None = None,
    **options: Any,
) -> ComparedRun:
    """Do what `steelyard verify` does, for any task. `steelyard.text.verify` describes the arguments."""
    if not (is_named(model) and is_named(candidate) and is_named(options.get("tokenizer") or "")):
        raise InputError(
            "verify takes models and tokenizers by name: a folder, a name on the hub, or module:function. "
            "For models in memory, call evaluate on each, and steelyard.compare on the reports"
        )
    settings = Settings.of(**options)
    request = Request((os.fspath(model), os.fspath(candidate)), margin, layers, stop_early, one_at_a_time)
    with make_pool(settings, local=True) as pool:
        run = lead_verification(pool, request, data, settings, ProgressCallback())
    for warning in run.warnings if position()[0] == 0 else ():
        warn(warning)
    return run


def lead_verification(
    pool: WorkerPool,
    request: Request,
    data: Any,
    settings: Settings,
    progress: ProgressListener,
    parts: Path | None = None,
) -> ComparedRun:
    """Do rank 0's part. Finished work is saved in the folder `parts`, and taken up again from there."""
    names = request.names
    margin, of_outputs = read_margin(request.margin, names[0], settings)
    progress.step("reading the data")
    sets = read_sets(data, settings)
    check_margin_suits(margin, sets, settings)

    progress.step("loading the models")
    fork_workers(pool, settings)
    models = candidates.open_models(*names, settings, False if request.layers else request.one_at_a_time)
    progress.step("preparing the examples")
    sides = make_sides(sets, models, settings, margin, variant=candidates.is_variant(names[1]))
    notes = check_sides(sides, names, settings, margin, layers=request.layers)
    check_outputs_pair(of_outputs, sides)
    plans = sides[0].plan, sides[1].plan
    if looks := Looks.of(sides, settings) if request.stop_early else None:
        sides = looks.staged(sides[0]), looks.staged(sides[1])
    passes = make_passes(sides, parts)
    rounding = Rounding(models[0], names[1], plans[0], settings, progress, models[1].info.top_tokens)

    def judge(sides: Sides, settings: Settings) -> ComparedRun:
        return rounding.judge(compare_sides(sides, passes, names, settings, margin), of_outputs)

    if looks is None:
        passes.run(pool, progress)
        progress.step("comparing")
        run = judge(sides, settings)
    else:
        run = looks.run(sides, passes, pool, progress, judge, settings, margin)
    details = candidates.describe(models) | {**run.details, "timing": passes.timing}
    run = replace(run, warnings=[*notes, *run.warnings], details=details)
    run = _with_further_steps(run, sides, plans, progress, layers=request.layers)
    for model in models:
        model.info.check_files()
    return run


def _with_further_steps(
    run: ComparedRun, sides: Sides, plans: tuple[Plan, Plan], progress: ProgressListener, *, layers: bool
) -> ComparedRun:
    """Return the run with all that is measured on samples of the whole `plans`, after the sets have been judged."""
    old, new = sides
    models, has_scores = (old.model, new.model), all(each.failure is None for each in run.sets.values())
    progress.step("timing both models")
    details = {**run.details, **measure_speed(models, plans)}
    if has_scores and new.model.info.is_server:
        progress.step("running the server again")
        details |= repeat_server(new.model, plan_of_sample(plans[1], new), new.outputs())
    elif has_scores and new.plan.task.probes_batching:
        progress.step("trying other batch shapes")
        details["batching"] = probes.try_batching(new.model, plan_of_sample(plans[1], new), new.outputs())
    if layers:
        progress.step("measuring the layers")
        details["layers"] = probes.check_layers(*models, plans[0]).to_json()
    if layers and has_scores:
        progress.step("finding what to keep in high precision")
        details |= plan_high_precision(*models, plans[0])
    run = replace(run, details=details)
    return check_decoding(run, models, plans, progress) if has_scores else run
