"""What `steelyard verify` costs beside the two evaluations in it: DistilBERT against int8, on SST-2 dev."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from harness import OURS, race

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DATA = Path(__file__).resolve().parents[2] / "shared/data/glue/SST-2/dev.tsv"
GOAL = 1.2


def command(name: str, *more: str) -> None:
    arguments = [sys.executable, "-m", "steelyard", name, MODEL, str(DATA), "--task", "sst2", *more]
    subprocess.run(arguments, capture_output=True, check=True)


def in_process() -> tuple[float, float]:
    """With the libraries loaded, so that verify gains nothing from starting once where two evaluations start twice."""
    import steelyard as sy

    options = {"task": "sst2", "workers": 1}
    sy.text.verify(MODEL, DATA, candidate="int8", limit=8, **options)
    start = time.perf_counter()
    for dtype in ("float32", "int8"):
        sy.text.evaluate(MODEL, DATA, dtype=dtype, **options)
    middle = time.perf_counter()
    sy.text.verify(MODEL, DATA, candidate="int8", **options)
    return time.perf_counter() - middle, middle - start


def tell(job: str, ours: float, both: float) -> None:
    verdict = "met" if ours <= GOAL * both else "MISSED"
    print(f"{job}: {ours / both:.2f}x (goal {GOAL}x: {verdict}); verify {ours:.1f} s, two evaluations {both:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    sides = {
        "evaluations": lambda: [command("eval", "--dtype", dtype) for dtype in ("float32", "int8")],
        OURS: lambda: command("verify", "--candidate", "int8"),
    }
    seconds = race(sides, rounds=parser.parse_args().rounds, warm_up=False)
    tell("commands", seconds[OURS], seconds["evaluations"])
    tell("in one process", *in_process())


if __name__ == "__main__":
    main()
