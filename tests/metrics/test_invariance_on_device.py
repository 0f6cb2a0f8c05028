"""The invariance suite down the device path: on a GPU, or else on CPU tensors that are treated as if they were on one.

A machine that is lent for its GPU may lack an oracle's library. Only that oracle's cases are skipped then.
"""

import importlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import steelyard as sy
from steelyard.arrays import device, from_numpy, is_float, tree
from steelyard.inputs import staging
from steelyard.inputs.keywords import FIELDS, OPTIONS, OUTPUTS
from steelyard.testing import check_metric
from tests.devices import DEVICE, device_path, waits_forbidden


def all_cases():
    for path in sorted(Path(__file__).parent.glob("oracles_*.py")):
        try:
            yield from importlib.import_module(f"tests.metrics.{path.stem}").CASES
        except ImportError as error:
            yield pytest.param(path.stem, marks=pytest.mark.skip(f"{path.name} needs {error.name}"))


CASES = list(all_cases())

pytestmark = pytest.mark.filterwarnings("ignore::steelyard.errors.SteelyardWarning")


def to_device(value):
    def move(leaf):
        if not (isinstance(leaf, np.ndarray) and (leaf.dtype.kind in "biu" or is_float(leaf.dtype))):
            return leaf
        leaf = leaf.astype(leaf.dtype.newbyteorder("="))
        return from_numpy(leaf, "torch").to(DEVICE).requires_grad_(is_float(leaf.dtype))

    return tree.map_leaves(move, value)


def everything(name, value):
    return to_device(value)


def only_outputs(name, value):
    return to_device(value) if name in ("preds", "values", *OUTPUTS) else value


def only_ids(name, value):
    return to_device(value) if name == "ids" else value


def lists_of_outputs(name, value):
    """One tensor an example, each with a graph."""
    moved = to_device(value)
    return [row.clone() for row in moved] if name in OUTPUTS and hasattr(moved, "is_cpu") else moved


@pytest.fixture
def place_inputs(monkeypatch):
    """Gives a function after which `update` gets its arrays on the device, as `placement(keyword, value)` says."""
    update = sy.Evaluator.update
    monkeypatch.setattr(staging, "_BULK_BATCHES", 3)
    monkeypatch.setattr(staging, "_FEW_CLASSES", 1)
    monkeypatch.setattr(device, "_WIDE_BLOCK", 200)

    def place(placement):
        def placed_update(self, **inputs):
            placed = {name: value if name in OPTIONS else placement(name, value) for name, value in inputs.items()}
            with waits_forbidden():
                update(self, **placed)

        monkeypatch.setattr(sy.Evaluator, "update", placed_update)

    with device_path():
        yield place


def assert_same(found, expected):
    """Require every bit, unless the device has worked out exponentials."""
    if found.digest != expected.digest:
        assert found.signature == {"class_scores": "reduced on the device"}
        assert dict(found) == pytest.approx(dict(expected), rel=1e-11)


def test_every_metric_has_the_score_of_the_host(place_inputs):
    one_each = {case.name: case for case in reversed(CASES) if hasattr(case, "make")}
    inputs = {name: case.make(np.random.default_rng(0), 8) | {"ids": np.arange(8)} for name, case in one_each.items()}
    expected = {name: sy.evaluate([name], **own) for name, own in inputs.items()}
    place_inputs(everything)
    for name, own in inputs.items():
        assert_same(sy.evaluate([name], **own), expected[name])


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_its_oracle_and_keeps_its_bits(place_inputs, case):
    inputs = case.make(np.random.default_rng(1), 10) | {"groups": {"half": np.arange(10) % 2}}
    expected = case.oracle({name: value for name, value in inputs.items() if name != "groups"})
    on_host = sy.evaluate([case.name], **inputs, ids=np.arange(10))
    place_inputs(everything)
    assert_same(check_metric(case.name, expected=expected, tolerance=case.tolerance, **inputs), on_host)
    for placement in (only_outputs, only_ids, lists_of_outputs):
        place_inputs(placement)
        assert_same(sy.evaluate([case.name], **inputs, ids=np.arange(10)), on_host)


NAMES = ["ant", "bee", "cat", "dog"]
# Each changes the keywords of a batch of sequences, given its logits and targets. Some name other `metrics`.
INPUT_OPTIONS = {
    "class_axis": lambda x, y: {"logits": x.transpose(0, 2, 1), "class_axis": np.int64(1)},
    "negative class_axis": lambda x, y: {"logits": x.transpose(0, 2, 1), "class_axis": -2},
    "names of classes": lambda x, y: {"classes": dict(enumerate(NAMES)).values()},
    "text targets": lambda x, y: {"classes": NAMES, "target": np.array(NAMES)[y]},
    "numbered classes": lambda x, y: {"classes": [7, 5, 9, 1], "target": np.array([7, 5, 9, 1])[y]},
    "ignored targets": lambda x, y: {"target": np.where(y == 1, -100, y)},
    "ignored name": lambda x, y: {"classes": NAMES, "ignore_index": "bee"},
    "mask of positions": lambda x, y: {"mask": (y != 1).astype(np.int64)},
    "mask of examples": lambda x, y: {"mask": y[:, 0] != 1},
    "weights and clusters": lambda x, y: {"weight": y[:, 0] + 0.5, "cluster": y[:, 1]},
    "groups and inputs": lambda x, y: {"groups": {"name": [NAMES[at] for at in y[:, 0]], "id": y[:, 1]}, "inputs": y},
    "targets as lists": lambda x, y: {"target": y.tolist()},
    "ragged lists": lambda x, y: {
        "logits": [row[: 1 + at % 3] for at, row in enumerate(x)],
        "target": [row[: 1 + at % 3] for at, row in enumerate(y)],
    },
    "a column of targets": lambda x, y: {"logits": x[:, 0], "target": y[:, :1]},
    "bytes as targets": lambda x, y: {"target": y.astype(np.uint8)},
    "big-endian targets": lambda x, y: {"target": y.astype(">i4")},
    "floats as targets": lambda x, y: {"target": y.astype(np.float32)},
    "probabilities": lambda x, y: {"logits": None, "probs": np.exp(x) / np.exp(x).sum(-1, keepdims=True)},
    "bfloat16": lambda x, y: {"logits": x.astype(ml_dtypes.bfloat16)},
    "float16": lambda x, y: {"logits": x.astype(np.float16)},
    "float8": lambda x, y: {"logits": x.astype(ml_dtypes.float8_e4m3fn)},
    "ruled-out classes": lambda x, y: {"logits": np.where(np.arange(4) == (y[..., None] + 1) % 4, -np.inf, x)},
    "missing targets": lambda x, y: {"target": np.where(y == 1, np.nan, y), "missing": np.nan},
    "labels": lambda x, y: {"metrics": ["f1_macro"], "logits": None, "preds": x.argmax(-1)},
    "multilabel": lambda x, y: {"metrics": ["f1_macro"], "logits": x[..., 0], "target": y > 1, "multilabel": True},
    "values": lambda x, y: {"metrics": ["mean"], "logits": None, "target": None, "values": x},
    "queries": lambda x, y: {
        "metrics": ["ndcg"],
        "logits": None,
        "scores": x[:, 0, 0],
        "target": y[:, 0],
        "query": y[:, 1],
    },
    "box_format": lambda x, y: {
        "metrics": ["box_ap"],
        "logits": None,
        "preds": [{"boxes": abs(row) + 3.5, "labels": own, "scores": row[:, 0]} for row, own in zip(x, y, strict=True)],
        "target": [{"boxes": abs(row) + 3, "labels": own} for row, own in zip(x, y, strict=True)],
        "box_format": "cxcywh",
    },
    "totals": lambda x, y: {"keep": "totals"},
}


def inputs_with(option):
    """Return the metrics and the inputs of an option."""
    random = np.random.default_rng(2)
    logits, target = random.normal(size=(9, 3, 4)).astype(np.float32), random.integers(0, 4, (9, 3))
    inputs = {"logits": logits, "target": target} | INPUT_OPTIONS[option](logits, target)
    return inputs.pop("metrics", ["f1_macro", "cross_entropy", "top_2_accuracy"]), inputs


def test_every_keyword_of_update_is_among_the_input_options():
    assert (FIELDS | OPTIONS) - {name for option in INPUT_OPTIONS for name in inputs_with(option)[1]} == {"ids"}


@pytest.mark.parametrize("option", INPUT_OPTIONS)
def test_every_input_option_has_the_scores_of_the_host(place_inputs, option):
    names, inputs = inputs_with(option)
    expected = sy.evaluate(names, **inputs, ids=np.arange(9))
    for placement in (everything, only_outputs, lists_of_outputs):
        place_inputs(placement)
        assert_same(sy.evaluate(names, **inputs, ids=np.arange(9)), expected)


@pytest.mark.heavy
@pytest.mark.parametrize("option", sorted(INPUT_OPTIONS.keys() - {"totals"}))
def test_every_input_option_keeps_its_bits(place_inputs, option):
    names, inputs = inputs_with(option)
    on_host = [check_metric(name, **inputs) for name in names]
    place_inputs(everything)
    for name, expected in zip(names, on_host, strict=True):
        assert_same(check_metric(name, **inputs), expected)
