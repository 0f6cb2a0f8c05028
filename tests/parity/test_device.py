"""Tensors on an accelerator. Without a GPU, CPU tensors go down its path, and the `meta` device shows what waits."""

import ml_dtypes
import numpy as np
import pytest
import torch

from steelyard import parity
from steelyard.arrays import from_numpy, to_numpy
from steelyard.parity import checking
from steelyard.parity.measuring import chunks, device, scan
from tests.parity.samples import cancelling, noisy
from tests.parity.test_measuring import assert_same_measures, check

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=CUDA)])
def place(request, monkeypatch):
    monkeypatch.setattr(device, "_CHUNK", 1000)
    if request.param == "cpu":
        monkeypatch.setattr(checking, "on_device", torch.is_tensor)
    return lambda array: None if array is None else from_numpy(np.asarray(array), "torch").to(request.param)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("shape", [(1, 1), (50, 64), (1001, 5), (1, 3000)])
@pytest.mark.parametrize("with_baseline", [True, False])
def test_a_device_gives_the_measures_of_the_host(place, monkeypatch, dtype, shape, with_baseline):
    x, b, g = noisy(shape, dtype)
    x[-1] *= 2
    for side in (x, b, g):
        side[3:4, 1:], side[9:30] = -1e4, 0
    x[20:21] = 1e-3 * np.arange(shape[1])
    sides = x, b if with_baseline else None, g
    (host,) = check(*sides).tensors
    monkeypatch.setattr(checking, "as_tensor", None)  # so nothing can be copied to the host
    (found,) = check(*map(place, sides)).tensors
    assert found.verdict == host.verdict
    assert_same_measures(found.measures, host.measures, rel=1e-9)


@pytest.mark.parametrize("shape", [(300, 40), (140, 4099)])
def test_a_device_raises_the_scales_of_the_rows_that_the_host_raises(place, monkeypatch, shape):
    monkeypatch.setattr(device, "_CHUNK", 50 * shape[1])
    monkeypatch.setattr(scan, "_SMALL", np.inf)  # so the host computes in float64 too
    sides = cancelling(shape, np.float16)
    (host,), (found,) = check(*sides).tensors, check(*map(place, sides)).tensors
    assert_same_measures(found.measures, host.measures, rel=1e-9)


def test_what_the_device_cannot_measure_goes_to_the_host(place):
    x, b, g = noisy((8, 64), np.float16)
    x[2, 3] = np.nan
    sides = [[side, side.astype(np.complex64), side > 0, side[:0], side[0, 0]] for side in (x, b, g)]
    found = check(*([*map(place, side)] for side in sides))
    assert [tensor.reasons for tensor in found.tensors] == [tensor.reasons for tensor in check(*sides).tensors]


@pytest.mark.parametrize("rows", [1, 2])
def test_rows_that_are_longer_than_a_chunk_get_the_measures_of_the_host(place, monkeypatch, rows):
    monkeypatch.setattr(chunks, "CHUNK", 500)
    monkeypatch.setattr(device, "CHUNK", 500)
    sides = noisy((rows, 1700), np.float16)
    for side in sides:
        side[-1, :600] /= 64
    (host,), (found,) = check(*sides).tensors, check(*map(place, sides)).tensors
    assert_same_measures(found.measures, host.measures, rel=1e-9)


def test_the_only_wait_is_for_the_sums_of_all_chunks(monkeypatch):
    fetched = []
    monkeypatch.setattr(device, "to_numpy", lambda tensor: fetched.append(tensor.shape) or to_numpy(tensor))
    half = torch.empty(3000, 4096, dtype=torch.float16, device="meta")
    with pytest.raises(NotImplementedError, match="meta"):
        parity.check(half, baseline=half, golden=half.float())
    assert fetched == [(4, 102)]
