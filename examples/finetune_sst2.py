"""Fine-tune a small encoder on part of SST-2, stop early, restore the best checkpoint, and score it again.

    torchrun --nproc-per-node 2 examples/finetune_sst2.py path/to/SST-2

The folder holds GLUE's train.tsv and dev.tsv.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import steelyard as sy
from steelyard.integrations import Validation


def read(path: Path) -> list[tuple[str, int]]:
    lines = path.read_text(encoding="utf-8").splitlines()[1:]
    return [(sentence, int(label)) for sentence, label in (line.split("\t") for line in lines)]


def train(options: argparse.Namespace) -> tuple[Path, sy.Report]:
    """The best checkpoint's folder, and the restored model's report."""
    torch.manual_seed(0)
    say = print if dist.get_rank() == 0 else lambda *_: None
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForSequenceClassification.from_pretrained(options.model, id2label={0: "negative", 1: "positive"})
    model.get_input_embeddings().requires_grad_(False)  # half of the weights, and little to learn from so few examples
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def loader(rows: list[tuple[str, int]], shuffle: bool) -> DataLoader:
        def collate(batch: list[tuple[str, int]]) -> tuple[dict, torch.Tensor]:
            sentences, labels = zip(*batch, strict=True)
            return tokenizer(list(sentences), padding=True, truncation=True, return_tensors="pt"), torch.tensor(labels)

        return DataLoader(rows, 16, sampler=DistributedSampler(rows, shuffle=shuffle), collate_fn=collate)

    rows = read(options.data / "train.tsv")
    training = loader(random.Random(0).sample(rows, min(options.examples, len(rows))), shuffle=True)
    sets = {"dev": loader(sorted(read(options.data / "dev.tsv"), key=lambda row: len(row[0])), shuffle=False)}

    def save(folder: Path) -> None:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)

    @torch.no_grad()
    def step(batch: tuple[dict, torch.Tensor]) -> dict:
        return {"logits": model(**batch[0]).logits, "target": batch[1]}

    best = sy.BestCheckpoints(options.out, "cross_entropy", "dev", save=save)
    stopper = sy.EarlyStopper("cross_entropy", "dev", patience="2checks")
    validation = Validation(["accuracy", "cross_entropy"], stopper=stopper, checkpoints=best)

    for epoch in range(1, options.epochs + 1):
        model.train()
        training.sampler.set_epoch(epoch)
        for inputs, labels in training:
            parallel(**inputs, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.eval()
        decision = validation.run(sets, step, epoch=epoch)
        say(f"epoch {epoch}: accuracy {validation.reports['dev']['accuracy']:.4f}; {decision.reason}")
        if decision.stop:
            break

    checkpoint = best.restore(lambda folder: model.load_state_dict(model.from_pretrained(folder).state_dict()))
    say(f"restored epoch {checkpoint.epoch} from {checkpoint.path}")
    return checkpoint.path, validation.score(sets, step)["dev"]


def score_again(folder: Path, data: Path, report: sy.Report) -> None:
    """`steelyard eval` makes other batches, which move the logits' last bits, and so the loss's last digits."""
    arguments = ["eval", folder, data / "dev.tsv", "--task", "sst2", "--metrics", ",".join(report), "--json"]
    alone = {name: value for name, value in os.environ.items() if name not in ("RANK", "LOCAL_RANK", "WORLD_SIZE")}
    printed = subprocess.check_output([sys.executable, "-m", "steelyard", *arguments], env=alone)
    for name, again in json.loads(printed)["sets"]["dev"]["metrics"].items():
        print(f"{name}: {report[name]:.6f} restored, {again['value']:.6f} from steelyard eval")
        if abs(again["value"] - report[name]) > 1e-5:
            sys.exit(f"{name} was not reproduced")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--examples", type=int, default=768, help="how many training examples to use")
    parser.add_argument("--epochs", type=int, default=12, help="the most epochs to run")
    parser.add_argument("--out", type=Path, default=Path("runs/sst2"), help="where the best checkpoint is kept")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this with: torchrun --nproc-per-node 2")
    if sy.BestCheckpoints(options.out, "cross_entropy", "dev").kept:
        parser.error(f"{options.out} holds an earlier run's checkpoint; remove it, or pass another --out")
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    folder, report = train(options)
    dist.destroy_process_group()
    if rank == 0:
        score_again(folder, options.data, report)
