"""Every job against its fastest peer, as the Markdown tables of docs/benchmarks.md. This is `make bench`.

Each argument is a family in jobs/, such as `metrics`, or a family and words of a job's title: `metrics:AUROC`.
Jobs that fall short of their goal are listed at the end, on standard error.
"""

import argparse
import compileall
import importlib
import itertools
import json
import os
import subprocess
import sys

from harness import measure
from launch import launch

import steelyard

# Each family of jobs/, and the heading of the table that its rows go in.
FAMILIES = {
    "commands": "Start-up and scoring files",
    "models": "Running models",
    "divergence": "Running models",
    "generation": "Running models",
    "tasks": "Running models",
    "metrics": "Metrics in a loop",
    "ranking_text": "Metrics in a loop",
    "detection": "Detection, images and retrieval",
    "fields": "Detection, images and retrieval",
    "collecting": "Collecting outputs",
    "parity": "Parity",
    "intervals": "Intervals and comparisons",
    "comparing": "Intervals and comparisons",
    "adapters": "Trainers",
    "trainer": "Trainers",
    "gpu": "GPUs",
}
HEADINGS = ("Job", "Seconds", "Fastest peer", "Ratio", "Peak MiB (peer's)", "At 10x the size", "Over the floor")
MARK = "row "


def measure_family(choice):
    """Measure the chosen jobs in this process, and print each row as JSON."""
    family, _, words = choice.partition(":")
    for job in importlib.import_module(f"jobs.{family}").jobs():
        if words not in job.title:
            continue
        if job.ranks > int(os.environ.get("WORLD_SIZE", 1)):
            launch(job.ranks, ["--here", f"{family}:{job.title}"])
            continue
        print(f"{family}: {job.title}", file=sys.stderr, flush=True)
        for row in measure(job):
            if os.environ.get("RANK", "0") == "0":
                print(MARK + json.dumps(row), flush=True)


def short(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}" if number >= 1 else f"{number:.2g}"


def mebibytes(size):
    return f"{size / 2**20:,.0f}"


def cells(row):
    peer = ratio = growth = floor = ""
    memory = mebibytes(row["memory"])
    if "peer" in row:
        peer, ratio = row["peer"], short(row["ratio"])
        memory += f" ({mebibytes(row['peer_memory'])})"
    if "growth" in row:
        small, large = map(mebibytes, row["memories"])
        growth = f"{row['growth']:.1f}x the time, "
        growth += f"from a tenth in {small} MiB" if row["from_a_tenth"] else f"{large} MiB"
    if "floor" in row:
        floor = f"{row['over_floor']:.1f}x {row['floor']}"
    return row["job"], short(row["seconds"]), peer, ratio, memory, growth, floor


def show(heading, rows):
    """Print one table, without the columns that none of its rows fills."""
    columns = [column for column in zip(HEADINGS, *map(cells, rows), strict=True) if any(column[1:])]
    first, *lines = zip(*columns, strict=True)
    print(f"### {heading}\n")
    for line in [first, ["---"] * len(first), *lines]:
        print("|", " | ".join(line), "|")
    print(flush=True)


def measured(choice):
    """Return the rows of a family's jobs, which run in a process of their own, and whether all of them finished."""
    one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, __file__, "--here", choice], stdout=subprocess.PIPE, text=True, env=one_thread
    )
    lines = [line.removeprefix(MARK) for line in done.stdout.splitlines() if line.startswith(MARK)]
    return list(map(json.loads, lines)), done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Families: {', '.join(FAMILIES)}.")
    parser.add_argument("choices", nargs="*", default=list(FAMILIES), metavar="FAMILY[:WORDS]")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return measure_family(*options.choices)
    if unknown := [choice for choice in options.choices if choice.partition(":")[0] not in FAMILIES]:
        parser.error(f"{unknown[0]} names no family; choose from {', '.join(FAMILIES)}")
    compileall.compile_dir(steelyard.__path__[0], quiet=1)  # as pip has done for the peers; a checkout may lack it
    under_goal, failed = [], []
    for heading, choices in itertools.groupby(options.choices, lambda choice: FAMILIES[choice.partition(":")[0]]):
        results = {choice: measured(choice) for choice in choices}
        failed += [choice for choice, (_, finished) in results.items() if not finished]
        if rows := [row for own, _ in results.values() for row in own]:
            show(heading, rows)
            under_goal += [row for row in rows if row.get("goal") and row["ratio"] < row["goal"]]
    for row in under_goal:
        print(f"under its goal of {short(row['goal'])}: {row['job']}, at {short(row['ratio'])}", file=sys.stderr)
    return sys.exit(f"not finished, for the reasons above: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
