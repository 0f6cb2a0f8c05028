"""`BestCheckpoints` with Lightning's own `save_checkpoint`, which ends in a barrier, on two ranks of its DDP."""

import json
import sys
from pathlib import Path

import pytest
import torch

import steelyard as sy
from tests.ranks import attempt, run_script


def train(folder):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def on_train_epoch_end(self):
            for name, (save, sharded) in saves.items():
                best = sy.BestCheckpoints(folder / name, "loss", save=save, sharded=sharded, timeout=60)
                messages[name] = attempt(best.offer, 0.5)["message"]

    def into_file(path):
        trainer.save_checkpoint(path / "model.ckpt")

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer, messages = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet), {}
    saves = {"bare": (trainer.save_checkpoint, False), "file": (into_file, False), "sharded": (into_file, True)}
    saves["bare, sharded"] = (trainer.save_checkpoint, True)
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(4, 1)))
    print(json.dumps(messages))


@pytest.mark.heavy
def test_the_error_names_sharded_on_both_ranks_and_with_that_the_save_works(tmp_path):
    for process in run_script(["-m", "tests.stopping.test_lightning_ranks", tmp_path], 2, env={"NODE_RANK": "0"}):
        assert process.returncode == 0, process.stderr
        messages = json.loads(process.stdout.splitlines()[-1])
        assert all("sharded=True" in messages[name] for name in ("bare", "file")), messages
        assert messages["sharded"] == messages["bare, sharded"] == ""
    assert sy.BestCheckpoints(tmp_path / "file", "loss").kept == []
    saved = sy.BestCheckpoints(tmp_path / "sharded", "loss").best.path / "model.ckpt"
    assert torch.load(saved)["state_dict"].keys() == {"layer.weight", "layer.bias"}
    folder = sy.BestCheckpoints(tmp_path / "bare, sharded", "loss").best.path
    assert (folder.stat().st_mode & 0o700, len(list(folder.iterdir()))) == (0o700, 2)


if __name__ == "__main__":
    train(Path(sys.argv[1]))
