"""Which GPU each rank and worker takes. torch is told here that it has four."""

import contextlib
from dataclasses import asdict
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import transformers

from steelyard.distributed import torch_transport
from steelyard.errors import command_line
from steelyard.models import load_model, loads_onto_device, machine
from steelyard.models.protocol import ModelSpec
from steelyard.runner import running, worker
from steelyard.runner.settings import Settings
from tests.text import tiny


class LoadingError(BaseException):
    """Ends a load before it needs a real GPU."""


@pytest.fixture
def loads(monkeypatch):
    """The current GPU and the `device_map` of each load."""
    current, seen = ["cuda:0"], []

    @contextlib.contextmanager
    def device(name):
        current.append(name)
        try:
            yield
        finally:
            current.pop()

    def from_pretrained(*_, device_map, **__):
        seen.append((current[-1], device_map))
        raise LoadingError

    tiny.saved()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(transformers.AutoModelForSequenceClassification, "from_pretrained", from_pretrained)
    return seen


def load(**options):
    with pytest.raises(LoadingError):
        load_model(ModelSpec(tiny.saved(), **options), Settings.of().task.head)


@pytest.mark.parametrize("inherited", [0, 1])
def test_each_local_worker_loads_straight_onto_its_own_gpu_which_is_current(loads, monkeypatch, inherited):
    monkeypatch.setenv("LOCAL_RANK", str(inherited))
    load(device="cuda")
    for number in "123":
        monkeypatch.setenv("STEELYARD_WORKER", number)
        load(device="cuda")
    assert sorted(loads) == [(f"cuda:{index}", {"": f"cuda:{index}"}) for index in range(4)]
    assert loads[0][0] == f"cuda:{inherited}"


@pytest.mark.parametrize(("asked", "expected"), [("cuda:3", "cuda:3"), ("cuda", "cuda:2"), (None, "cuda:2")])
def test_a_rank_of_a_group_takes_the_device_that_it_was_given_and_not_rank_0s(loads, monkeypatch, asked, expected):
    monkeypatch.setenv("LOCAL_RANK", "2")
    settings, spec = Settings.of(device=asked), ModelSpec(tiny.saved(), device="cuda:0")
    job = {"task": {"name": settings.task.name}, "specs": [asdict(spec)], "step": "predict"}
    with pytest.raises(LoadingError):
        running.follow(mock.Mock(follow=lambda load_job: load_job(job)), settings)
    assert loads == [(expected, {"": expected})]


def test_a_variant_is_quantised_on_the_host_and_then_the_hosts_memory_limits_the_workers(loads, monkeypatch):
    load(device="cuda:1", dtype="int8-weights")
    assert loads == [("cuda:1", None)]
    monkeypatch.setattr("steelyard.distributed.pool.usable_memory", lambda: 80 << 30)
    monkeypatch.setattr(running.WorkerPool, "_resize", resize := mock.Mock())
    for dtype, workers in {"float32": 4, "int8-weights": 2}.items():
        info = SimpleNamespace(spec=ModelSpec(tiny.saved(), dtype, "cuda"), weight_bytes=32 << 30, is_server=False)
        with running.make_pool(Settings.of()) as pool:
            running.reserve_workers(pool, worker.Job(Settings.of().task, (mock.Mock(info=info),)), batches=100)
            resize.assert_called_with(workers)


def test_loading_onto_a_device_gives_the_same_weights(monkeypatch):
    spec, head = ModelSpec(tiny.saved()), Settings.of().task.head
    assert not loads_onto_device(spec)
    expected = load_model(spec, head).info.module.state_dict()
    monkeypatch.setattr("steelyard.models.checkpoint.loads_onto_device", lambda spec: True)
    torch.testing.assert_close(load_model(spec, head).info.module.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("current", "held", "expected"),
    [
        pytest.param(0, [0, 9, 0, 0], 1, id="model.to(rank)"),
        pytest.param(0, [9, 5, 0, 0], 1, id="and a checkpoint that was loaded onto GPU 0"),
        pytest.param(0, [0, 0, 0, 9], 3, id="another GPU than its number"),
        pytest.param(0, [9, 0, 0, 0], 0, id="GPU 0 by choice"),
        pytest.param(0, [0, 0, 0, 0], 1, id="no GPU in use yet"),
        pytest.param(2, [0, 9, 0, 0], 2, id="set_device"),
    ],
)
def test_nccl_moves_data_on_the_ranks_own_gpu(loads, monkeypatch, current, held, expected):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    monkeypatch.setattr(torch.cuda, "memory_reserved", held.__getitem__)
    monkeypatch.setattr(torch.cuda, "set_device", set_device := mock.Mock(side_effect=LoadingError))
    dist = mock.Mock(ProcessGroup=mock.Mock, get_backend_config=lambda group: "cuda:nccl", get_rank=lambda *_: 5)
    dist.get_process_group_ranks.return_value = range(8)
    dist.group.WORLD.bound_device_id = None
    with pytest.raises(LoadingError):
        torch_transport.connect(dist, None).spread(bytearray(1), 0)
    set_device.assert_called_once_with(torch.device("cuda", expected))


@pytest.mark.parametrize(
    ("platform", "has_gpu", "options", "forks"),
    [
        ("linux", False, {}, True),
        ("linux", False, {"device": "cpu"}, True),
        ("linux", False, {"device": "cuda:1"}, False),
        ("linux", False, {"threads": 2}, False),
        ("linux", True, {}, False),
        ("linux", True, {"device": "cpu"}, False),
        ("darwin", False, {}, False),
        ("win32", False, {}, False),
    ],
)
def test_the_command_forks_only_on_linux_without_a_gpu_or_threads(platform, has_gpu, options, forks, monkeypatch):
    monkeypatch.setattr(running, "sys", SimpleNamespace(platform=platform, modules={}))
    monkeypatch.setattr(machine, "has_gpu_driver", lambda: has_gpu)
    settings = Settings.of(**options)
    with command_line():
        assert running.make_pool(settings).forks == forks
    assert not running.make_pool(settings).forks
