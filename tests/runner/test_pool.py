import dataclasses

import psutil
import pytest
import torch

import steelyard as sy
from steelyard.runner import pool as crew_module
from steelyard.runner.plan import make_plan, read_sets
from steelyard.runner.pool import Crew
from steelyard.runner.settings import Settings
from steelyard.runner.steps import open_model, run_plan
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
        common, bits[workers] = Settings(workers=workers, max_length=12, batch_tokens=40), []
        with Crew(common) as crew:
            for source, data, options in jobs:
                settings = dataclasses.replace(common, **options)
                model = open_model(source, settings)
                outputs, effort = run_plan(crew, model, make_plan(read_sets(data, settings), model, settings))
                assert effort.workers == workers < effort.batches
                bits[workers] += [array.tobytes() for array in outputs.values()]
            if workers > 1:
                assert torch.distributed.get_world_size() == 3
                ours = {psutil.Process(), *psutil.Process().children(recursive=True)} - before
                sockets = [each for process in ours for each in process.net_connections() if each.status == "LISTEN"]
                assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert bits[1] == bits[3]
    assert set(psutil.Process().children(recursive=True)) <= before
    assert not torch.distributed.is_initialized()


@pytest.mark.parametrize(
    ("cores", "gigabytes", "threads", "batches", "expected"),
    [(8, 64, 1, 100, 8), (8, 64, 4, 100, 2), (8, 5, 1, 100, 3), (8, 0, 1, 100, 1), (8, 64, 1, 2, 2)],
)
def test_by_default_there_is_a_worker_for_each_core_that_memory_allows(
    cores, gigabytes, threads, batches, expected, monkeypatch
):
    monkeypatch.setattr(crew_module, "usable_cores", lambda: cores)
    monkeypatch.setattr(crew_module, "usable_memory", lambda: gigabytes << 30)
    model = dataclasses.replace(open_model(tiny.saved(), Settings(threads=threads, device="cpu")), weight_bytes=1 << 30)
    assert crew_module.usual_size(model, batches) == expected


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
    assert "rank 1 did not come within 1 s" in first["one rank only"]["message"]
