"""Real FSDP and tensor parallelism on gloo: on two ranks, and on a mesh of two by two."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import steelyard as sy
from steelyard.integrations import Validation
from tests.devices import cpu_as_device
from tests.ranks import attempt, run_scenarios, values

pytestmark = pytest.mark.heavy

METRICS = ["accuracy", "cross_entropy"]
EXAMPLES, CLASSES = 9, 40  # in batches of 2, one of two ranks would have a batch more than the other
PATHS = {"host": torch.no_grad, "device": cpu_as_device}


def make_dataset():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randint(-3, 4, (EXAMPLES, 4), generator=generator).float()
    target = make_model()(inputs).argmax(-1)
    target[::3] = 0
    return TensorDataset(inputs, target)


def make_model():
    """Its weights are eighths, so its sums are exact, and sharding it changes no bit of its logits."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, CLASSES))
    for parameter in model.parameters():
        parameter.data = torch.randint(-4, 5, parameter.shape) / 8
    return model


def expected():
    inputs, target = make_dataset().tensors
    logits = make_model()(inputs).double()
    loss = torch.nn.functional.cross_entropy(logits, target).item()
    return pytest.approx([(logits.argmax(-1) == target).double().mean().item(), loss, EXAMPLES], rel=1e-12)


def summary(report):
    return [*report.values(), report.examples]


def sharded_model(mesh):
    """The model under tensor parallelism and FSDP, as far as the mesh has ranks for each."""
    model = make_model()
    if mesh["tensor"].size() > 1:
        parallelize_module(model, mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    if mesh["data"].size() > 1:
        for part in (model[0], model[2], model):
            fully_shard(part, mesh=mesh["data"])
    return model


def on_each_mesh(work, size):
    shapes = [(2, 2)] if size == 4 else [(2, 1), (1, 2)]
    return {str(shape): work(init_device_mesh("cpu", shape, mesh_dim_names=("data", "tensor"))) for shape in shapes}


def evaluator_loop(rank, size, folder):
    def work(mesh):
        model, dataset, found = sharded_model(mesh), make_dataset(), {}
        sampler = sy.ShardSampler(dataset, even=True, group=mesh["data"])
        for path, context in PATHS.items():
            for name, options in (("all ranks", {}), ("the data group", {"group": mesh["data"]})):
                with context(), sy.Evaluator(METRICS, expect=EXAMPLES, timeout=60, **options) as evaluator:
                    for (x, y), ids, mask in sampler.batches(DataLoader(dataset, batch_size=2, sampler=sampler)):
                        evaluator.update(logits=model(x), target=y, ids=ids, mask=mask)
                    found[f"{path}, {name}"] = summary(evaluator.compute())
        return found

    return on_each_mesh(work, size)


def validation_with_checkpoints(rank, size, folder):
    """The model gets worse after the first evaluation, and the best checkpoint brings it back."""

    def work(mesh):
        model, dataset, data = sharded_model(mesh), make_dataset(), mesh["data"]
        samplers = [
            DistributedSampler(dataset, data.size(), data.get_local_rank()),
            sy.ShardSampler(dataset, even=True, group=data),
        ]

        @torch.no_grad()
        def step(batch):
            return {"logits": model(batch[0]), "target": batch[1]}

        def load(path):
            state = model.state_dict()
            dcp.load(state, checkpoint_id=path)
            model.load_state_dict(state)

        def save(path):
            dcp.save(model.state_dict(), checkpoint_id=path)

        best = sy.BestCheckpoints(f"{folder}/{mesh.shape}", "accuracy", save=save, sharded=True, timeout=60)
        validation = Validation(METRICS, checkpoints=best, timeout=60)
        loaders = [DataLoader(dataset, batch_size=2, sampler=sampler) for sampler in samplers]
        validation.run({"dev": loaders[0]}, step, epoch=0)
        first = summary(validation.reports["dev"])
        model.load_state_dict({name: -weight for name, weight in copy.deepcopy(model.state_dict()).items()})
        validation.run({"dev": loaders[0]}, step, epoch=1)
        worse = validation.reports["dev"]["accuracy"] < first[0]
        epoch = best.restore(load).epoch
        return [first, worse, epoch, summary(validation.score({"dev": loaders[1]}, step)["dev"])]

    return on_each_mesh(work, size)


def dtensor_logits(rank, size, folder):
    mesh, (inputs, target) = init_device_mesh("cpu", (size,)), make_dataset().tensors
    logits = make_model()(inputs)
    forms = {
        "replicated": DTensor.from_local(logits, mesh, [Replicate()]),
        "partial": DTensor.from_local(logits / size, mesh, [Partial()]),
        "by example": distribute_tensor(logits.detach(), mesh, [Shard(0)]),
        "by class": distribute_tensor(logits.detach(), mesh, [Shard(1)]),
    }
    forms["made whole"] = forms["by class"].full_tensor()
    forms["being gathered"] = forms["by class"].redistribute(mesh, [Replicate()], async_op=True).to_local()

    def score(given):
        evaluator = sy.Evaluator(METRICS)
        evaluator.update(logits=given, target=target, ids=range(EXAMPLES))
        return summary(evaluator.compute(local=True))

    def collect(given):
        collector = sy.Collector()
        collector.add({"logits": given})
        return collector.gather(local=True).padded()["logits"].tolist() == logits.tolist()

    found = {}
    for path, context in PATHS.items():
        with context(), CommDebugMode() as communication:
            found[path] = {name: [attempt(score, given), attempt(collect, given)] for name, given in forms.items()}
        found[path]["collectives"] = communication.get_total_counts()
    dist.barrier()
    return found


@pytest.fixture(scope="module", params=[2, 4])
def ran(request, tmp_path_factory):
    scenarios = [evaluator_loop, validation_with_checkpoints, dtensor_logits]
    outcomes = run_scenarios(scenarios, request.param, tmp_path_factory.mktemp("meshes"))
    return lambda scenario: values(outcomes[scenario.__name__])


def test_uneven_shards_and_tensor_parallel_replicas_count_once(ran):
    for meshes in ran(evaluator_loop):
        for found in meshes.values():
            assert list(found.values()) == [expected()] * 4


def test_validation_keeps_and_restores_a_sharded_checkpoint(ran):
    for meshes in ran(validation_with_checkpoints):
        for found in meshes.values():
            assert found == [expected(), True, 0, expected()]


@pytest.mark.parametrize("path", PATHS)
def test_dtensors_are_right_or_refused_with_no_collective(ran, path):
    for found in ran(dtensor_logits):
        assert found[path]["collectives"] == 0
        for name in ("replicated", "made whole", "being gathered"):
            assert [outcome["value"] for outcome in found[path][name]] == [expected(), True], found[path][name]
        for name in ("partial", "by example", "by class"):
            for outcome in found[path][name]:
                assert outcome["error"] == "InputError"
                assert "full_tensor()" in outcome["message"]
                assert ("to_local()" in outcome["message"]) == (name == "by example")
