import re

import numpy as np
import pytest
import torch

from benchmarks.parity_cases import quantized
from steelyard import InputError
from steelyard.testing import assert_parity


def rows(m, n):
    return np.random.standard_normal((m, n)).astype(np.float16)


def total(x):
    return x.sum(-1, dtype=np.result_type(x, np.float32)).astype(x.dtype)


def failure(candidate, reference=total, inputs=rows, **options):
    with pytest.raises(AssertionError) as caught:
        assert_parity(candidate, reference, inputs, **options)
    return str(caught.value)


def drops_the_tail(x):
    return total(x[:, : x.shape[1] // 32 * 32 or None])


def test_the_smallest_failing_shape_is_given_with_a_line_that_reproduces_it():
    with pytest.raises(AssertionError, match="smallest shape that fails is m=1, n=33, with seed") as caught:
        assert_parity(lambda x: drops_the_tail(x), total, rows, sizes={"m": (1, 100), "n": (1, 300)}, threads=1)
    line = re.search(r"^    (assert_parity.*)$", str(caught.value), re.MULTILINE)[1]
    assert line.startswith("assert_parity(lambda x: drops_the_tail(x), total, rows, sizes={'m': 1, 'n': 33}")
    with pytest.raises(AssertionError, match="m=1, n=33") as again:
        eval(line)
    assert str(again.value).split("\n\n")[2:] == str(caught.value).split("\n\n")[2:]


def test_shrinking_finds_a_size_between_the_notable_ones_and_keeps_to_multiples():
    def short_buffer(x):
        return total(x[:, :203])

    assert "is m=64, n=204," in failure(short_buffer, sizes={"m": (64, 65), "n": (1, 300)}, tries=10)
    assert "is m=64, n=208," in failure(short_buffer, sizes={"m": 64, "n": range(8, 301, 8)}, tries=10)


def test_a_kernel_that_raises_fails_and_a_reference_that_raises_is_not_held_against_it():
    def needs_two_rows(x):
        return total(x) + 0 * x[1, 0]

    assert re.search(r"(?s)is m=1, n=4,.*raised IndexError", failure(needs_two_rows, sizes={"m": (1, 9), "n": [4, 8]}))
    with pytest.raises(IndexError) as caught:
        assert_parity(needs_two_rows, needs_two_rows, rows, sizes={"m": (1, 9), "n": 4})
    assert "at m=1, n=4, and not by the candidate" in caught.value.__notes__[-1]


@pytest.mark.parametrize(
    ("kernel", "smallest"),
    [
        (lambda x: x.as_strided(x.shape, (x.shape[1], 1)) * 2, "m=2, n=1 in the padded layout"),
        (lambda x: x.as_strided(x.shape, (x.stride(0), 1)) * 2, "m=1, n=2 in the stepped layout"),
        (lambda x: x.as_strided(x.shape, x.stride(), x.storage_offset() % 2**16) * 2, "m=1, n=1 in the offset layout"),
    ],
)
def test_strides_and_offsets_are_tried(kernel, smallest):
    functions = kernel, lambda x: x * 2, lambda m, n: torch.randn(m, n)
    layouts = ["given", smallest.split()[-2]]
    assert smallest in failure(*functions, sizes={"m": (1, 3), "n": (1, 3)}, layouts=layouts)
    assert_parity(*functions, sizes={"m": 3, "n": 3}, layouts="given")


def test_gradients_and_writes_in_place_are_judged_in_every_layout():
    class Doubling(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.contiguous = x.is_contiguous()
            return x * 2

        @staticmethod
        def backward(context, gradient):
            return gradient * (2 if context.contiguous else 1)

    sizes, make = {"m": 8, "n": 9}, lambda m, n: torch.randn(m, n)
    assert_parity(lambda x: x.mul_(2), lambda x: x.add_(x.clone()), make, sizes=sizes, gradients=True)
    assert "gradient of input" in failure(Doubling.apply, lambda x: x * 2, make, sizes=sizes, gradients=True)


def test_a_sound_kernel_passes_at_every_notable_size_although_single_seeds_are_rejected():
    seen = set()

    def in_two_halves(x):
        seen.add(x.shape[1])
        return total(x[:, ::2]) + total(x[:, 1::2])

    result = assert_parity(in_two_halves, total, rows, sizes={"m": 1, "n": (1, 130)}, tries=40, layouts="given")
    assert {1, 2, 31, 32, 33, 37, 63, 64, 65, 96, 127, 128, 129, 130} <= seen
    assert result.tensors[0].name == "m=1, n=1: output"
    with pytest.raises(AssertionError):
        assert_parity(in_two_halves, total, lambda: rows(1, 64), seeds=100)


def test_one_seed_fails_a_shape_only_if_it_is_far_past_a_limit():
    def make(n, seed):
        return np.random.uniform(1, 2, n).astype(np.float16), seed

    def reference(x, seed):
        return x * x

    def off_on_one_seed(share):
        def kernel(x, seed):
            return x * x * np.where(np.arange(len(x)) == 5, 1 + share * (seed == 0), 1).astype(x.dtype)

        return kernel

    options = {"sizes": {"n": 256}, "layouts": "given", "stray_ratio": np.inf}
    with pytest.raises(AssertionError):
        assert_parity(off_on_one_seed(0.006), reference, lambda: make(256, 0), stray_ratio=np.inf)
    assert_parity(off_on_one_seed(0.006), reference, make, **options)
    assert "with seed 0" in failure(off_on_one_seed(0.1), reference, make, **options)


def test_pooled_seeds_show_a_fault_that_a_few_values_hide():
    def truncating(x):
        exact = x.astype(np.float32) * np.float32(np.pi)
        nearest = exact.astype(np.float16)
        return np.where(abs(nearest) > abs(exact), np.nextafter(nearest, np.float16(0)), nearest)

    def reference(x):
        return (x * np.float64(np.pi)).astype(x.dtype)

    assert_parity(truncating, reference, lambda: rows(1, 4))
    assert "seeds pooled" in failure(truncating, reference, sizes={"m": 1, "n": 4})


def test_a_shape_without_a_right_answer_is_inconclusive_and_can_be_skipped():
    def make(n):
        return torch.randn(64, n)

    def variance(x):
        return (x - x.mean(-1, keepdim=True)).square().sum(-1) / (x.shape[-1] - 1)

    options = {"sizes": {"n": (1, 3)}, "layouts": "given"}
    assert re.search("1 of 3 cases are inconclusive.*n=1", failure(variance, variance, make, **options))
    assert len(assert_parity(variance, variance, lambda n: make(n) if n > 1 else None, **options).tensors) == 2


@pytest.mark.heavy
def test_quantised_products_are_searched_too():
    def make(m, k, seed):
        return quantized.inputs((m, 4, k), seed=seed)

    options = {"sizes": {"m": [1, 17], "k": [1, 64]}, "quantization": quantized.W8A8, "layouts": "given"}
    assert_parity(quantized.int8, torch.nn.functional.linear, make, **options)
    wrong = failure(lambda x, w: quantized.int8(x[:, :32], w[:, :32]), torch.nn.functional.linear, make, **options)
    assert "is m=1, k=64," in wrong


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (rows, {"sizes": {"m": (9, 1), "n": 1}}, "the size 'm' is"),
        (rows, {"sizes": {"m": (1, 2, 3), "n": 1}}, "a list of values"),
        (rows, {"sizes": [(1, 2)]}, "by name"),
        (rows, {"sizes": {"m": 1, "k": 1}}, "lambda m, k"),
        (rows(1, 1), {"sizes": {"m": 1}}, "must be a function"),
        (rows, {"sizes": {"m": 1, "n": 1}, "layouts": "transpose"}, "did you mean 'transposed'"),
        (rows, {"sizes": {"m": 1, "n": 1}, "tries": 0}, "runs nothing"),
        (lambda m: None, {"sizes": {"m": 1}}, "nothing was judged"),
        (rows(1, 1), {"tries": 5}, "also give sizes="),
    ],
)
def test_a_bad_search_is_refused(inputs, options, message):
    with pytest.raises(InputError, match=message):
        assert_parity(total, total, inputs, **options)
