"""The Collector's speed: `python benchmarks/collecting.py [one|ranks]`.

A batch has 4 or 8 examples of 8 to 64 tokens, as float32 scores and int64 labels. Small batches are the hard case:
the Collector pays mostly by the batch, and `nested_concat` by the byte. Every side ends with the same padded arrays,
which is checked.
"""

import os
import sys
from functools import partial

import torch
from harness import OURS, race, show
from launch import launch

import steelyard as sy

BATCHES = 5000


def make_batches(count, rows=4, seed=0):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(8, 65, (count,), generator=generator).tolist()
    return [
        (torch.rand(rows, n, generator=generator), torch.randint(9, (rows, n), generator=generator)) for n in lengths
    ]


def collect(batches, rank=0, size=1):
    collector, rows = sy.Collector(), len(batches[0][0])
    for step, batch in enumerate(batches):
        start = (step * size + rank) * rows
        collector.add(batch, ids=torch.arange(start, start + rows))
    return collector.gather().padded(framework="original")


def concat_loop(batches):
    from transformers.trainer_pt_utils import nested_concat

    result = batches[0]
    for batch in batches[1:]:
        result = nested_concat(result, batch)
    return result


def gather_each_step(batches, accelerator):
    """The steps' results are joined once at the end, so this side pays for no repeated copying."""
    steps = [
        accelerator.gather_for_metrics(accelerator.pad_across_processes(batch, dim=1, pad_index=-100))
        for batch in batches
    ]
    joined = []
    for parts in zip(*steps, strict=True):
        whole = parts[0].new_full((sum(map(len, parts)), max(part.shape[1] for part in parts)), -100)
        for rows, part in zip(whole.split(len(parts[0])), parts, strict=True):
            rows[:, : part.shape[1]] = part
        joined.append(whole)
    return tuple(joined)


def compare(sides, rounds):
    results = {}

    def keeping(name):
        return lambda: results.__setitem__(name, sides[name]())

    seconds = race({name: keeping(name) for name in sides}, rounds=rounds, warm_up=False)
    torch.testing.assert_close(*results.values(), rtol=0, atol=0)
    return seconds


def on_one_process(count):
    batches = make_batches(count)
    collect(batches[:9]), concat_loop(batches[:9])
    seconds = race({"few": lambda: collect(batches[: count // 10]), "many": lambda: collect(batches)})
    ratio = seconds["many"] / seconds["few"]
    print(f"ten times the batches: {ratio:.1f}x the time (goal: under 20x); {seconds}", flush=True)
    for rows in (4, 8):
        batches = make_batches(count, rows)
        sides = {OURS: partial(collect, batches), "nested_concat": partial(concat_loop, batches)}
        show(f"{count:,} ragged batches of {rows}", compare(sides, rounds=3), goal=20)


def on_each_rank(count):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    rank, size = accelerator.process_index, accelerator.num_processes
    batches = make_batches(count // size, seed=rank)
    collect(batches[:9], rank, size), gather_each_step(batches[:9], accelerator)
    sides = {OURS: lambda: collect(batches, rank, size), "accelerate": lambda: gather_each_step(batches, accelerator)}
    seconds = compare(sides, rounds=3)
    if rank == 0:
        show(f"{count:,} ragged batches on {size} ranks", seconds, goal=3)


if __name__ == "__main__":
    if "RANK" in os.environ:
        on_each_rank(BATCHES)
        sys.exit()
    if "ranks" not in sys.argv:
        on_one_process(BATCHES)
    if "one" not in sys.argv:
        launch(2)
