"""`steelyard demo`."""

from __future__ import annotations

from pathlib import Path

from steelyard import text
from steelyard.cli.commands.eval import Out, run_eval
from steelyard.cli.options import Json
from steelyard.render.console import tell
from steelyard.runner.settings import Settings

EXAMPLES = """
steelyard demo
steelyard demo --out runs/demo  # then open runs/demo/report.html
"""
MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def command(out: Out = None, as_json: Json = False) -> None:
    """Evaluate DistilBERT on a small sample of reviews that ships with Steelyard."""
    sample = str(Path(text.__file__).with_name("sample.tsv"))
    tell("The sample was written for Steelyard, and is model-labelled. The first run downloads the model (268 MB).")
    tell(f"$ steelyard eval {MODEL} {sample} --task sst2 --by topic")
    run_eval(MODEL, [sample], Settings.of("sst2", by="topic"), out, None, as_json)
