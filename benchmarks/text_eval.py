"""`steelyard eval` against transformers' own ways, as whole processes that each have the whole machine.

python benchmarks/text_eval.py [sst2|ner|lm ...] [--rounds N]
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import OURS, show

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TYPES = "person=PER,location=LOC,corporation=ORG,group=ORG,product=MISC,creative-work=MISC"


def ours(model, data, *options):
    return ["-m", "steelyard", "eval", model, data, *options, "--json"]


def peer(name, model, data):
    return [Path(__file__).with_name("text_sides.py"), name, model, data]


def memory_of(process):
    """Bytes over a process and its descendants, with shared pages counted once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            total += each.memory_full_info().pss
    return total


def measure(arguments, watch_memory):
    """Model seconds, process seconds, peak bytes and the score."""
    variables = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *arguments], stdout=out, stderr=errors, env=variables)
        while watch_memory and process.poll() is None:
            peak = max(peak, memory_of(process))
            time.sleep(0.1)
        status, whole = process.wait(), time.perf_counter() - start
        out.seek(0), errors.seek(0)
        if status:
            raise subprocess.CalledProcessError(status, f"{arguments}\n{errors.read()}")
        printed = out.read()
    if "--json" not in arguments:
        seconds, score = json.loads(printed.splitlines()[-1])
        return seconds, whole, peak, score
    run = json.loads(printed)
    [found] = run["sets"].values()
    return run["timing"]["model_seconds"], whole, peak, next(iter(found["metrics"].values()))["value"]


def race(job, sides, rounds, goal, *, watch_memory=False):
    runs = {name: [] for name in sides}
    for _ in range(rounds):
        for name, arguments in sides.items():
            runs[name].append(measure(arguments, watch_memory))
    model, whole, peak, score = (
        {name: statistics.median(run[at] for run in own) for name, own in runs.items()} for at in range(4)
    )
    for title, seconds, wanted in (("model time", model, goal), ("whole process", whole, None)):
        show(
            f"{job}, {title}",
            {name: value for name, value in seconds.items() if name == OURS or OURS not in name},
            wanted,
        )
    for name in sides:
        memory = f", peak {peak[name] / 2**20:,.0f} MiB" * watch_memory
        print(f"  {name}: model {model[name]:.2f} s, process {whole[name]:.1f} s{memory}, score {score[name]:.5f}")


def sst2(rounds, scratch):
    job = DISTILBERT, DATA / "glue/SST-2/dev.tsv"
    sides = {OURS: ours(*job, "--task", "sst2"), "Trainer": peer("trainer", *job), "pipeline": peer("pipeline", *job)}
    race("DistilBERT on SST-2 dev", sides, rounds, 1.6)


def ner(rounds, scratch):
    sentences = (DATA / "wnut17/emerging.test.annotated").read_text().split("\n\n")
    (scratch / "wnut.conll").write_text("\n\n".join(sentences[::3]))
    job = "dslim/bert-base-NER", scratch / "wnut.conll"
    sides = {OURS: ours(*job, "--task", "ner", "--label-map", TYPES), "Trainer": peer("ner_trainer", *job)}
    race("BERT on every third sentence of WNUT-17", sides, rounds, 1.6)


def lm(rounds, scratch):
    lines = (DATA / "wikitext-2-raw/wiki.test.raw").read_text().splitlines(keepends=True)
    (scratch / "wiki.txt").write_text("".join(lines[:100]))
    job = "distilbert/distilgpt2", scratch / "wiki.txt"
    sides = {
        OURS: ours(*job, "--task", "lm"),
        f"{OURS}, one process": ours(*job, "--task", "lm", "--workers", "1", "--threads", str(os.cpu_count())),
        "plain loop": peer("sliding_window", *job),
    }
    race("DistilGPT-2 on 100 lines of WikiText-2", sides, rounds, 1.0, watch_memory=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (sst2, ner, lm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(jobs))
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in asked.jobs:
            jobs[name](asked.rounds, Path(folder))
