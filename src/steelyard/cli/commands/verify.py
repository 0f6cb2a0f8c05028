"""`steelyard verify`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from steelyard.cli import comparing
from steelyard.cli.options import Json
from steelyard.cli.running import Data, ModelName, leading_pool, with_settings
from steelyard.models import server
from steelyard.runner.settings import Settings

EXAMPLES = """
steelyard verify ./checkpoint dev.tsv --task sst2 --candidate int8 --margin 0.01 --layers
steelyard verify ./checkpoint dev.tsv --task sst2 --candidate model.onnx --margin 0.01 --out report.html
steelyard verify ./checkpoint texts.csv --target none --candidate bf16 --margin 0.01  # under 1% of labels may change
steelyard verify ./language-model wiki.txt --task lm --max-length 256 --candidate int4-weights --margin rounding
"""
Candidate = Annotated[
    str,
    typer.Option(
        metavar="VARIANT",
        help="The model to judge: MODEL in bf16, fp16, int8, int8-weights or int4-weights, or else an ONNX or GGUF "
        "file, another checkpoint, or the address of a server.",
    ),
]
Layers = Annotated[
    bool,
    typer.Option("--layers", help="Also find the modules that add the error, and those to keep in high precision."),
]
StopEarly = Annotated[
    bool, typer.Option("--stop-early", help="Take the examples in a random order, and end once the verdict is certain.")
]
OneAtATime = Annotated[
    bool | None,
    typer.Option(
        "--one-at-a-time/--no-one-at-a-time",
        help="Whether to load one model at a time. Default: only if both do not fit in memory.",
    ),
]


def _defining_options(settings: Settings) -> dict[str, Any]:
    """Return the options that say what a verdict is on, so that a folder with another verdict is not written over."""
    options = {
        name: value for name, value in settings.task.options.items() if name not in ("batch_tokens", "batch_size")
    }
    options |= {"limit": settings.selection.limit, "dtype": settings.model.dtype, "revision": settings.model.revision}
    if settings.model.server_model is not None:
        options["server_model"] = settings.model.server_model
    return {"task": settings.task.name, **{name: value for name, value in options.items() if value is not False}}


@with_settings
def command(
    model: ModelName,
    data: Data,
    candidate: Candidate,
    margin: comparing.MarginOption = None,
    layers: Layers = False,
    stop_early: StopEarly = False,
    one_at_a_time: OneAtATime = None,
    *,
    settings: Settings,
    out: comparing.OutOption = None,
    as_json: Json = False,
) -> None:
    """Run a model and a faster variant of it on the same batches: is it still the same model?

    With --margin, the exit status is 0 for pass, 1 for fail and 3 for inconclusive. Without labels, the margin bounds
    the share of predictions that change. In the output, a is MODEL and b is the candidate.
    """
    from steelyard.runs.comparisons import comparison_writer

    limit = comparing.read_margin(margin, runs_models=True)
    for address in filter(server.matches, (model, candidate)):
        server.base_address(address)  # One that holds a secret must be refused before the folder stores it.
    identity = {"command": "verify", "model": model, "data": data, "candidate": candidate}
    identity |= _defining_options(settings)
    with leading_pool(settings) as pool, comparison_writer(out, identity) as writer:
        from steelyard.render.progress import showing_progress
        from steelyard.runner.verification import Request, lead_verification

        request = Request((model, candidate), limit, layers, stop_early, one_at_a_time)
        with showing_progress("verify") as progress:
            run = lead_verification(pool, request, data, settings, progress, writer.parts)
            progress.step(f"writing {out}")
            writer.write(run)
    comparing.finish(run, out, as_json=as_json)
