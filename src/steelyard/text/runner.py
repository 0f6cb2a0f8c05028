"""Running a model over text: the steps, and the one call that takes them all."""

from __future__ import annotations

import functools
import importlib.metadata
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import steelyard
from steelyard.arrays.frameworks import Array
from steelyard.core import strict_json
from steelyard.distributed.exchange import reduce
from steelyard.errors import InputError
from steelyard.files.run_folder import claim
from steelyard.metrics.registry import resolve
from steelyard.text.batching import deal
from steelyard.text.crew import Crew, Effort
from steelyard.text.journal import Journal, Outputs
from steelyard.text.kinds import KINDS
from steelyard.text.models import factory, hub, load_model, machine
from steelyard.text.models.base import Model, ModelSpec
from steelyard.text.models.torch_module import wrap
from steelyard.text.plan import Plan, make_plan, read_sets
from steelyard.text.results import TextRun, write_run
from steelyard.text.scoring import Scorer
from steelyard.text.settings import Settings
from steelyard.text.shards import Shard, describe_shard
from steelyard.text.tasks import find_task

Progress: TypeAlias = Callable[[int, int], None]
"""Called with the number of batches done, and of all."""


def evaluate(
    model: Any,
    data: Any,
    *,
    tokenizer: Any = None,
    out: str | os.PathLike[str] | None = None,
    local: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> TextRun:
    """Do what `steelyard eval` does, and return a report for each set.

    Args:
        model: A name on the hub, a folder, `module:function`, or a torch module. A module runs in evaluation mode,
            in this process, and is left as it was.
        data: A path, `NAME=PATH`, a table (Arrow, pandas or a list of dicts), or a list or a dict of these.
        tokenizer: The tokenizer of a module, or a name or folder to take one from.
        out: A folder for the report, the records and the predictions. A run that broke off goes on from there.
        local: Work alone, though a process group is running. Otherwise all its ranks make this call and share the
            work, and all get the result.
        progress: Called with the number of batches done, and of all.
        **options: The command's other options, as keywords: `task`, `text`, `label_map`, `metrics`, `workers`, ...
    """
    named = isinstance(tokenizer, str | os.PathLike)
    settings = Settings.of(**options, tokenizer=os.fspath(tokenizer) if named else None)
    in_memory = not isinstance(model, str | os.PathLike)
    if in_memory and (named or tokenizer is None):
        tokenizer = _tokenizer_for(model, settings)
    elif not in_memory and tokenizer is not None and not named:
        raise InputError("a tokenizer in memory goes with a model in memory; give both as objects, or both by name")
    crew, run = Crew(settings, alone=in_memory, local=local), None
    shared = crew.size > 1
    with crew:
        if crew.leading:
            run = lead(crew, model, data, settings, tokenizer=tokenizer, out=out, progress=progress)
        else:
            crew.follow((model, tokenizer) if in_memory else None)
    if not shared and run is not None:
        return run
    sent = reduce(
        bytes, lambda _: b"" if run is None else run.to_bytes(), topic="text.evaluate", timeout=settings.timeout
    )
    return TextRun.from_bytes(sent) if run is None else run


def _tokenizer_for(module: Any, settings: Settings) -> Any:
    source = settings.tokenizer or getattr(module, "name_or_path", None)
    if not source:
        raise InputError("a model in memory needs its tokenizer; pass tokenizer=")
    return hub.load_tokenizer(source, trust_remote_code=settings.trust_remote_code)


def open_model(model: Any, settings: Settings, tokenizer: Any = None) -> Model:
    """Load a model by its name, or take up a module and its tokenizer, as the settings say."""
    in_memory = not isinstance(model, str | os.PathLike)
    spec = ModelSpec(
        source=(getattr(model, "name_or_path", None) or type(model).__name__) if in_memory else os.fspath(model),
        head=KINDS[find_task(settings.task).kind].HEAD,
        dtype=settings.dtype,
        device=machine.choose_device(settings.device, model),
        threads=settings.threads,
        revision=None if in_memory else settings.revision,
        tokenizer=settings.tokenizer,
        trust_remote_code=settings.trust_remote_code,
    )
    return wrap(model, tokenizer, spec, ours=False) if in_memory else load_model(spec)


def scorer_for(model: Model, plan: Plan, settings: Settings) -> Scorer:
    """What scores this model's outputs. Its signature has all that the bits depend on, and so no count of workers."""
    packages = {name: importlib.metadata.version(name) for name in ("torch", "transformers", "tokenizers", "numpy")}
    signature = {
        "model": model.spec.source,
        "revision": model.revision,
        **plan.signature,
        "dtype": model.dtype,
        "threads": model.spec.threads,
        "hardware": machine.describe(model.spec.device),
        "versions": {"steelyard": steelyard.__version__, **packages},
    }
    return Scorer(plan.task, plan.scheme, plan.sheets, settings.metrics, settings.interval, signature)


def run_plan(
    crew: Crew,
    model: Model,
    plan: Plan,
    *,
    numbers: Sequence[int] | None = None,
    outputs: Outputs | None = None,
    progress: Progress | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> tuple[Outputs, Effort]:
    """Run the plan's batches, or those in `numbers`, but for any that are in `outputs` already."""
    found = Outputs(plan.output_rows) if outputs is None else outputs
    wanted = range(len(plan)) if numbers is None else numbers
    tell = progress or (lambda done, total: None)

    def keep(number: int, values: Array) -> None:
        found.add(number, *plan.places(number), values)
        tell(len(found.batches), len(wanted))

    def begin() -> None:
        meanwhile()
        tell(len(found.batches), len(wanted))

    return found, crew.run(model, plan, [n for n in wanted if n not in found.batches], keep, begin)


def lead(
    crew: Crew,
    source: Any,
    data: Any,
    settings: Settings,
    *,
    tokenizer: Any = None,
    out: str | os.PathLike[str] | None = None,
    shard: Shard | None = None,
    progress: Progress | None = None,
) -> TextRun:
    """Rank 0's part of an evaluation, from the files to the results."""
    if settings.metrics is not None:
        resolve(settings.metrics)
    sets = read_sets(data, settings)
    for name, examples in sets.items():
        if out is None and find_task(settings.task).target and "target" not in examples.table.column_names:
            raise InputError(
                f"the set {name!r} has no labels, so it gives only predictions; name its column of labels with "
                "--target, or a folder for the predictions with --out"
            )
    model = open_model(source, settings, tokenizer)
    plan = make_plan(sets, model, settings)
    scorer = scorer_for(model, plan, settings)
    identity = {**scorer.identity, **({} if shard is None else {"shard": str(shard)})}
    numbers = None if shard is None else deal(plan.costs, range(len(plan)), shard.count)[shard.index]
    outputs = Outputs(plan.output_rows)

    def work(progress: Progress | None, warnings: Sequence[str] = ()) -> TextRun:
        resumed, rehearse = len(outputs.batches), functools.partial(scorer.rehearse, len(model.labels))
        _, effort = run_plan(crew, model, plan, numbers=numbers, outputs=outputs, progress=progress, meanwhile=rehearse)
        counts = {"workers": effort.workers, "batches_run": effort.batches, "batches_resumed": resumed}
        about = {"model_seconds": effort.seconds, **counts}, [*effort.warnings, *warnings]
        return scorer.score(outputs, *about) if shard is None else TextRun({}, scorer.signature, *about)

    if out is None:
        return work(progress)
    with claim(out, identity) as folder:
        # The signature cannot see a change in a user's code, so such a model's finished run is made again.
        reuse = not (model.held or factory.matches(model.spec.source) or settings.trust_remote_code)
        journal = Journal(folder, strict_json.dumps(identity), scorer.signature["hardware"], outputs, reuse=reuse)

        def after_batch(done: int, total: int) -> None:
            journal.save_if_due()
            if progress is not None:
                progress(done, total)

        with journal.saving_on_failure():
            run = work(after_batch, journal.warnings)
            write_run(run, folder, journal.whole(*(({}, {}) if shard is None else describe_shard(shard, scorer))))
    return run
