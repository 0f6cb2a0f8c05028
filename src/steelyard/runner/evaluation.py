"""Running a model over text and scoring it: the whole job, from the files to the `--out` folder."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.distributed.exchange import reduce
from steelyard.errors import InputError, warn
from steelyard.models import hub
from steelyard.runner.batching import deal
from steelyard.runner.own_code import CodeCheck, has_own_code
from steelyard.runner.plan import make_plan, read_sets
from steelyard.runner.pool import Crew
from steelyard.runner.settings import Settings
from steelyard.runner.steps import Counter, Watcher, is_named, open_model, run_plan, scorer_for
from steelyard.runs.folder import claim
from steelyard.runs.journal import Journal, Outputs
from steelyard.runs.results import TextRun, run_from_bytes, run_to_bytes, write_run
from steelyard.runs.shards import Shard, describe_shard
from steelyard.text.kinds.base import Examples
from steelyard.utils import strict_json


def evaluate(
    model: Any,
    data: Any,
    *,
    tokenizer: Any = None,
    out: str | os.PathLike[str] | None = None,
    local: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> TextRun:
    """Do what `steelyard eval` does, and return a report for each set.

    Args:
        model: A name on the hub, a folder, `module:function`, or a torch module. A module runs in evaluation mode,
            in this process, and is left as it was.
        data: A path, `NAME=PATH`, a table (Arrow, pandas or a list of dicts), or a list or a dict of these.
        tokenizer: The tokenizer of a module, or a name or folder to take one from.
        out: A folder for the report, its page, the records and the predictions. A run that broke off resumes there.
        local: Work alone, though a process group is running. Otherwise all its ranks make this call and share the
            work, and all get the result.
        progress: Called with the number of batches done, and of all.
        **options: The command's other options, but for `--shard`, as keywords: `task`, `text`, `label_map`, ...
    """
    settings = Settings.of(**options, tokenizer=tokenizer if is_named(tokenizer) else None)
    in_memory, held_tokenizer = not is_named(model), tokenizer is not None and not is_named(tokenizer)
    if held_tokenizer and not in_memory:
        raise InputError("a tokenizer in memory goes with a model in memory; give both as objects, or both by name")
    if in_memory and not held_tokenizer:
        tokenizer = _tokenizer_for(model, settings)
    crew, run = Crew(settings, alone=in_memory, local=local), None
    shared = crew.size > 1
    with crew:
        if crew.leading:
            sets = read_sets(data, settings)
            run = lead_evaluation(crew, model, sets, settings, Counter(progress), tokenizer=tokenizer, out=out)
        else:
            crew.follow((model, tokenizer) if in_memory else None)
    for warning in run.warnings if run is not None else ():
        warn(warning)
    if not shared and run is not None:
        return run
    sent = reduce(
        bytes, lambda _: b"" if run is None else run_to_bytes(run), topic="text.evaluate", timeout=settings.timeout
    )
    return run_from_bytes(sent) if run is None else run


def _tokenizer_for(module: Any, settings: Settings) -> Any:
    source = settings.tokenizer or getattr(module, "name_or_path", None)
    if not source:
        raise InputError("a model in memory needs its tokenizer; pass tokenizer=")
    return hub.load_tokenizer(source, trust_remote_code=settings.trust_remote_code)


def lead_evaluation(
    crew: Crew,
    source: Any,
    sets: Mapping[str, Examples],
    settings: Settings,
    watcher: Watcher,
    *,
    tokenizer: Any = None,
    out: str | os.PathLike[str] | None = None,
    shard: Shard | None = None,
) -> TextRun:
    """Rank 0's part of an evaluation, from the sets to the results."""
    watcher.step("loading the model")
    model = open_model(source, settings, tokenizer, autocast=True)
    watcher.step("encoding the texts")
    plan = make_plan(sets, model, settings)
    model = replace(model, tokenizer=None)  # its work is done, and the batches can use its memory
    scorer = scorer_for(model, plan, settings)
    numbers = None if shard is None else deal(plan.costs, range(len(plan)), shard.count)[shard.index]
    outputs = Outputs(plan.output_rows)

    def work(progress: Callable[[int, int], None], warnings: Sequence[str] = ()) -> TextRun:
        resumed, rehearse = len(outputs.batches), functools.partial(scorer.rehearse, len(model.labels))
        watcher.step("resuming" if resumed else "running the model")
        _, effort = run_plan(crew, model, plan, numbers=numbers, outputs=outputs, progress=progress, meanwhile=rehearse)
        watcher.step("scoring")
        counts = {"workers": effort.workers, "batches_run": effort.batches, "batches_resumed": resumed}
        about = {"model_seconds": effort.seconds, **counts}, [*outputs.warnings, *warnings]
        signed = scorer.ran_on(outputs.hardware())
        return signed.score(outputs, *about) if shard is None else TextRun({}, signed.signature, *about)

    if out is None:
        return work(watcher)
    # Shards are scored together later, so they must agree on how.
    identity = scorer.identity | ({} if shard is None else {**scorer.asked, "shard": str(shard)})
    with claim(out, identity) as folder:
        code = CodeCheck(model, plan) if has_own_code(model) else None
        journal = Journal(folder, strict_json.dumps(identity), outputs, code)

        def after_batch(done: int, total: int) -> None:
            journal.save_if_due()
            watcher(done, total)

        with journal.saving_on_failure():
            run = work(after_batch, journal.warnings)
            watcher.step(f"writing {out}")
            write_run(run, folder, journal.whole(*(({}, {}) if shard is None else describe_shard(shard, scorer))))
        if shard is None:
            from steelyard.runs.pages import render_page  # slow to load, and only `out` needs it

            render_page(run).save(Path(out) / "report.html")
    return run
