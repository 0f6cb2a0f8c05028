"""The same 41 predictions, scored on 1, 2 and 3 ranks: the usual ways give three answers, and Steelyard one.

    torchrun --nproc-per-node 3 examples/rank_counts.py

It needs torch and torchmetrics.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler
from torchmetrics.classification import MulticlassAccuracy

import steelyard as sy

generator = torch.Generator().manual_seed(0)
target = torch.randint(3, (41,), generator=generator)
logits = torch.randn(41, 3, generator=generator) + 1.5 * torch.eye(3)[target]


def validate(group, size):
    sampler = DistributedSampler(target, size, dist.get_rank(), shuffle=False)  # repeats examples to even out the ranks
    usual, losses = MulticlassAccuracy(3, average="micro", process_group=group), []
    with sy.Evaluator(["accuracy", "cross_entropy"], expect=41, group=group) as evaluator:
        for ids in DataLoader(range(41), batch_size=4, sampler=sampler):
            usual.update(logits[ids], target[ids])
            losses.append(torch.nn.functional.cross_entropy(logits[ids], target[ids]))
            evaluator.update(logits=logits[ids], target=target[ids], ids=ids)
        report = evaluator.compute()
    mean_of_means = torch.stack(losses).mean() / size
    dist.all_reduce(mean_of_means, group=group)
    return usual.compute().item(), mean_of_means.item(), report["accuracy"], report["cross_entropy"]


if "RANK" not in os.environ:
    sys.exit("start this with: torchrun --nproc-per-node 3 examples/rank_counts.py")
dist.init_process_group("gloo")
if dist.get_rank() == 0:
    print("ranks  torchmetrics  averaged loss  Steelyard accuracy  Steelyard loss")
for size in range(1, dist.get_world_size() + 1):
    group = dist.new_group(list(range(size)))
    if dist.get_rank() < size:
        scores = validate(group, size)
        if dist.get_rank() == 0:
            print("{:5}  {:12.6f}  {:13.6f}  {:18.16f}  {:.16f}".format(size, *scores))
    dist.barrier()
dist.destroy_process_group()
