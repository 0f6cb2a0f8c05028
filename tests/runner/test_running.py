import psutil
import pytest
import torch

import steelyard as sy
from steelyard.runner.evaluation import lead_evaluation
from steelyard.runner.running import ProgressCallback, make_pool
from steelyard.runner.sets import read_sets
from steelyard.runner.settings import Settings
from tests.ranks import attempt, run_ranks, values
from tests.text import tiny

ROWS = [{"text": text, "label": at % 2} for at, text in enumerate(tiny.sentences(60))]


def test_every_kind_of_task_has_the_same_bits_on_three_workers_as_on_one(tmp_path):
    (tmp_path / "book.txt").write_text(" ".join(tiny.sentences(40)))
    jobs = [
        (tiny.saved(), ROWS, {}),
        (tiny.saved(), ROWS, {"dtype": "int8"}),
        (tiny.saved(labels=1), ROWS, {"task": "regression", "threads": 2}),
        (tiny.saved("bert", "TokenClassification", tiny.TAGS), tiny.tagged(tmp_path / "dev")[0], {"task": "ner"}),
        (tiny.saved("gpt2", "CausalLM"), tmp_path / "book.txt", {"task": "lm"}),
    ]
    before, bits = set(psutil.Process().children(recursive=True)), {}
    for workers in (1, 3):
        common, bits[workers] = {"workers": workers, "max_length": 12, "batch_tokens": 40, "interval": 0}, []
        with make_pool(Settings.of(**common)) as pool:
            for index, (source, data, options) in enumerate(jobs):
                settings, out = Settings.of(**common, **options), tmp_path / f"{index} on {workers}"
                run = lead_evaluation(pool, source, read_sets(data, settings), settings, ProgressCallback(), out=out)
                assert run.timing["workers"] == workers < run.timing["batches_run"]
                bits[workers].append((out / "outputs.parquet").read_bytes())
            ours = {psutil.Process(), *psutil.Process().children(recursive=True)} - before
            sockets = [each for process in ours for each in process.net_connections() if each.status == "LISTEN"]
            assert {each.laddr.ip for each in sockets} <= {"127.0.0.1"}
    assert bits[1] == bits[3]
    assert set(psutil.Process().children(recursive=True)) <= before
    assert not torch.distributed.is_initialized()


def test_a_model_in_memory_cannot_go_to_workers():
    with pytest.raises(sy.InputError, match="in memory cannot be sent"):
        sy.text.evaluate(tiny.module(), ROWS, tokenizer=tiny.tokenizer(), workers=2)


def in_a_training_job(rank, size):
    def digest(model, data=ROWS, **options):
        run = sy.text.evaluate(model, data, tokenizer=tiny.tokenizer(), batch_tokens=40, **options)
        return [run.sets["data"].digest, run.sets["data"]["cross_entropy"], run.timing["workers"]]

    failing = tiny.module()
    failing.register_forward_hook(lambda *_: 1 / (1 - rank) and None)
    return {
        "other weights": attempt(digest, tiny.module(seed=rank)),
        "no file": attempt(digest, tiny.module(), "absent.tsv"),
        "failure": attempt(digest, failing),
        "together": digest(torch.nn.parallel.DistributedDataParallel(tiny.module().train())),
        "alone": digest(tiny.module(), local=True),
        "one rank only": attempt(lambda: digest(tiny.module(), timeout=1)) if rank == 0 else None,
    }


def test_the_ranks_of_a_running_group_share_the_work_the_result_and_the_errors():
    first, second = values(run_ranks(in_a_training_job, 2))
    for seen in (first, second):
        assert seen["together"] == [*first["alone"][:2], 2]
        assert seen["alone"] == [*first["alone"][:2], 1]
        assert "rank 1 has other weights" in seen["other weights"]["message"]
        assert (seen["no file"]["error"], "absent.tsv" in seen["no file"]["message"]) == ("InputError", True)
    assert (first["failure"]["error"], second["failure"]["error"]) == ("RankError", "ZeroDivisionError")
    assert "rank 1: ZeroDivisionError" in first["failure"]["message"]
    assert "rank 1 never came" in first["one rank only"]["message"]
