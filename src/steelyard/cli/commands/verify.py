"""`steelyard verify`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from steelyard.cli import comparing
from steelyard.cli.options import Json
from steelyard.cli.text_options import Data, ModelName, leading_crew, with_text_options

if TYPE_CHECKING:
    from steelyard.runner.settings import Settings

EXAMPLES = """
steelyard verify ./checkpoint dev.tsv --task sst2 --candidate int8 --margin 0.01 --layers
steelyard verify ./checkpoint dev.tsv --task sst2 --candidate model.onnx --margin 0.01 --out report.html
steelyard verify ./checkpoint texts.csv --target none --candidate bf16 --margin 0.01  # under 1% of labels may change
"""
# With another value of these, a folder's verdict is on another question, and must not be written over.
_DEFINING = ("task", "text", "text_pair", "target", "label_map", "limit", "max_length", "stride", "dtype", "revision")


@with_text_options
def command(
    model: ModelName,
    data: Data,
    candidate: Annotated[str, typer.Option(metavar="X", help="bf16, fp16, int8, an ONNX file or another checkpoint.")],
    margin: comparing.MarginOption = None,
    layers: Annotated[bool, typer.Option("--layers", help="Also find the modules that add the error.")] = False,
    *,
    settings: Settings,
    out: comparing.OutOption = None,
    as_json: Json = False,
) -> None:
    """Run a model and a faster variant of it on the same batches: is it still the same model?

    With --margin, the status is 0 for pass, 1 for fail and 3 for inconclusive. Without labels, the margin bounds the
    share of labels that change.
    """
    from steelyard.runs.comparisons import comparison_writer

    limit = comparing.read_margin(margin)
    identity = {"command": "verify", "model": model, "data": data, "candidate": candidate}
    identity |= {name: getattr(settings, name) for name in _DEFINING}
    with leading_crew(settings) as crew, comparison_writer(out, identity) as write:
        from steelyard.render.progress import showing_progress
        from steelyard.runner.verification import lead_verification

        with showing_progress("verify") as progress:
            run, _ = lead_verification(crew, model, data, candidate, settings, limit, progress, layers=layers)
            progress.step(f"writing {out}")
            write(run)
    comparing.finish(run, out, as_json=as_json)
