"""The Collector, on batches of 8 to 64 tokens an example, as float32 scores and int64 labels.

Small batches are the hard case: the Collector pays mostly by the batch, and `nested_concat` by the byte. Every side
ends with the same padded arrays.
"""

from functools import partial

import torch
from accelerate import Accelerator
from harness import FLOOR, OURS, Job
from transformers.trainer_pt_utils import nested_concat

import steelyard as sy

BATCHES = 5000


def make_batches(count, rows=4, seed=0):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(8, 65, (int(count),), generator=generator).tolist()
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


def in_one_process(rows, scale):
    batches = make_batches(BATCHES * scale, rows)
    return {
        OURS: partial(collect, batches),
        "nested_concat": partial(concat_loop, batches),
        FLOOR: lambda: [part.clone() for batch in batches for part in batch],
    }


def on_each_rank(scale):
    accelerator = Accelerator(cpu=True)
    rank, size = accelerator.process_index, accelerator.num_processes
    batches = make_batches(BATCHES * scale // size, seed=rank)
    return {OURS: partial(collect, batches, rank, size), "accelerate": partial(gather_each_step, batches, accelerator)}


def jobs():
    job = partial(Job, agree=partial(torch.testing.assert_close, rtol=0, atol=0), rounds=1)
    title = "Collector: 5,000 ragged batches of"
    yield job(f"{title} 4", partial(in_one_process, 4), goal=20, floor="a copy", rounds=3)
    yield job(f"{title} 8", partial(in_one_process, 8), goal=20, floor="a copy")
    yield job("Collector: the batches of 4 over two ranks", on_each_rank, goal=3, ranks=2)
