"""What test_devices.py shows with pretended GPUs, on real ones."""

import pytest
import torch

for package in ("transformers", "loky", "webencodings"):
    pytest.importorskip(package, reason=f"running a model needs {package}")

import steelyard as sy  # noqa: E402
from steelyard.distributed.worker import local_rank  # noqa: E402
from steelyard.models import load_model  # noqa: E402
from steelyard.models.protocol import ModelSpec  # noqa: E402
from steelyard.runner.settings import Settings  # noqa: E402
from tests.ranks import run_scenarios, values  # noqa: E402
from tests.text import tiny  # noqa: E402

GPUS = torch.cuda.device_count()
ROWS = [{"text": text, "label": at % 2} for at, text in enumerate(tiny.sentences(60))]

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(GPUS < 1, reason="needs a GPU")]
needs_two = pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")


def test_a_checkpoint_goes_straight_onto_the_gpu(monkeypatch):
    pytest.importorskip("accelerate")
    folder, last = tiny.saved(), torch.device("cuda", GPUS - 1)
    monkeypatch.setattr(torch.nn.Module, "to", lambda *_, **__: pytest.fail("the model was on the host first"))
    module = load_model(ModelSpec(folder, device=str(last)), Settings.of().task.head).info.module
    assert {each.device for each in [*module.parameters(), *module.buffers()]} == {last}


def on_the_current_gpu():
    """A model that fails unless it is made, and runs, with its worker's own GPU as the current one."""

    def check(*_):
        assert torch.cuda.current_device() == local_rank() % GPUS

    check()
    module = tiny.module()
    module.register_forward_pre_hook(check)
    return module, tiny.tokenizer()


def test_local_workers_have_a_gpu_each_and_give_one_workers_digest(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    source = "tests.runner.test_devices_on_gpus:on_the_current_gpu"
    runs = [sy.text.evaluate(source, ROWS, device="cuda", batch_tokens=40, workers=count) for count in (1, 2)]
    assert runs[0].sets["data"].digest == runs[1].sets["data"].digest


def without_set_device(rank, size):
    group = torch.distributed.new_group(backend="nccl")
    ids = torch.arange(rank, 100_001, size).to(rank)
    evaluator = sy.Evaluator(["sum"], group=group, expect=100_001, timeout=60)
    evaluator.update(values=ids.double(), ids=ids)
    return evaluator.compute()["sum"], torch.cuda.memory_reserved(1 - rank)


def with_a_device_for_each_rank(rank, size):
    run = sy.text.evaluate(tiny.saved(), ROWS, device=f"cuda:{rank}", batch_tokens=40)
    return run.timing["workers"], torch.cuda.memory_reserved(1 - rank)


@needs_two
def test_each_rank_of_a_group_keeps_to_its_own_gpu():
    ran = run_scenarios([without_set_device, with_a_device_for_each_rank], 2)
    assert values(ran["without_set_device"]) == [[5_000_050_000, 0]] * 2
    assert values(ran["with_a_device_for_each_rank"]) == [[2, 0]] * 2
