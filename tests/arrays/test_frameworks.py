"""Every framework gives the same bits, in the array layer and in everything built on it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import steelyard as sy
from steelyard.arrays import dtype_named, framework_of, from_numpy, is_float, to_numpy


def as_torch(values, dtype):
    import torch

    return torch.tensor(values.tolist(), dtype=getattr(torch, dtype))


def as_paddle(values, dtype):
    import paddle

    if dtype in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
        return paddle.to_tensor(values.astype(np.float32)).astype(dtype)
    return paddle.to_tensor(values)


def as_jax(values, dtype):
    import jax

    with jax.enable_x64(True):
        return jax.numpy.array(values.tolist(), dtype)


def as_pandas(values, dtype):
    return pd.Series(values, index=range(len(values), 0, -1)) if values.ndim == 1 else pd.Series(list(values))


def as_arrow(values, dtype):
    if values.ndim == 1:
        return pa.chunked_array([values[:1], values[1:]])
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


TENSORS = {"torch": as_torch, "paddle": as_paddle, "jax": as_jax}
MAKERS = {**TENSORS, "pandas": as_pandas, "arrow": as_arrow}
NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]


def cases(common, tensors_only=()):
    return [
        pytest.param(name, dtype, marks=[pytest.mark.heavy] if name in ("paddle", "jax") else [])
        for name in MAKERS
        for dtype in [*common, *(tensors_only if name in TENSORS else ())]
    ]


def sample(shape, dtype):
    rng = np.random.default_rng(0)
    if is_float(dtype_named(dtype)):
        return (rng.normal(size=shape) * 8).astype(dtype)
    return rng.integers(0, 2 if dtype == "bool" else np.iinfo(dtype).max, shape).astype(dtype)


def bits(array):
    array = to_numpy(array)
    return array.dtype, array.shape, array.tobytes()


@pytest.mark.parametrize(("name", "dtype"), cases(["bool", "uint8", "int64", "float16", "float32", "float64"], NARROW))
def test_arrays_collect_and_concatenate_to_the_same_bits(name, dtype):
    shapes = [(3,), (2,)] if name == "pandas" else [(3, 4), (2, 5)]
    sources = [sample(shape, dtype) for shape in shapes]
    theirs = [MAKERS[name](source, dtype) for source in sources]
    assert (framework_of(theirs[0]), bits(theirs[0])) == (name, bits(sources[0]))

    expected = sy.nested.nested_concat(*sources)
    joined = sy.nested.nested_concat(*theirs)
    collector = sy.Collector()
    for batch in theirs:
        collector.add(batch)
    result = collector.gather()
    original, items = result.padded(framework="original"), result.to_list(framework="original")
    assert bits(joined) == bits(result.padded()) == bits(original) == bits(expected)
    assert {framework_of(joined), framework_of(original), framework_of(items[0])} == {
        name if name in TENSORS else "numpy"
    }
    assert bits(items[4]) == bits(sources[1][1])
    for helper in (sy.nested.nested_numpify, sy.nested.nested_detach, lambda x: sy.nested.nested_truncate(x, 2)):
        assert bits(helper([theirs[0]])[0]) == bits(helper([sources[0]])[0])


@pytest.mark.parametrize(("name", "dtype"), cases(["float16", "float32", "float64"], ["bfloat16"]))
def test_the_evaluator_gives_the_same_bits(name, dtype):
    logits, target, ids = sample((40, 3), dtype), np.arange(40) % 3, np.arange(40) + 2**40

    def reports(make):
        fields = {"target": make(target, "int64"), "ids": make(ids, "int64")}
        classes = sy.evaluate(["accuracy", "cross_entropy"], logits=make(logits, dtype), **fields)
        total = sy.evaluate(["sum"], values=make(logits[:, 0].copy(), dtype), ids=fields["ids"])
        return [(dict(report), report.digest) for report in (classes, total)]

    assert reports(MAKERS[name]) == reports(lambda values, dtype: values)


@pytest.mark.heavy
def test_paddle_s_bit_patterns_are_never_taken_for_values():
    import paddle

    half = paddle.to_tensor([1.5, 131072], stop_gradient=False).astype("bfloat16")
    collector = sy.Collector()
    collector.add({"half": half, "loss": half[0]})
    padded = collector.gather().padded()
    assert (padded["half"].tolist(), padded["loss"].tolist()) == ([1.5, 131072], [1.5, 1.5])
    assert sy.nested.nested_detach(half).stop_gradient
    assert from_numpy(np.array([65535], np.uint16), "paddle").tolist() == [65535]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([2**62 + 1, None], dtype="Int64"),
        pd.Series([2**62 + 1, None], dtype="int64[pyarrow]"),
        pa.array([2**62 + 1, None]),
        pa.array([2**62 + 1, None]).dictionary_encode(),
        np.ma.array([2**62 + 1, 0], mask=[False, True]),
    ],
)
def test_a_gap_becomes_none_and_leaves_integers_whole(column):
    assert to_numpy(column).tolist() == [2**62 + 1, None]


def test_a_torch_tensor_with_a_graph_or_strides_is_read():
    import torch

    tensor = torch.arange(6.0, requires_grad=True).reshape(2, 3).bfloat16().T
    assert to_numpy(tensor).tolist() == [[0, 3], [1, 4], [2, 5]]
