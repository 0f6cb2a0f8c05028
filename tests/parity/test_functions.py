import functools
import types

import numpy as np
import pytest
import torch
from torch.nn import functional

from steelyard import InputError, parity


def names(result, verdict):
    return [tensor.name for tensor in result.tensors if tensor.verdict == verdict]


def operands():
    return torch.randn(32, 128).half(), torch.randn(128, 32).half()


def test_a_sound_kernel_passes_on_every_seed_and_a_faulty_one_fails():
    sound = parity.check_function(lambda a, b: (a.float() @ b.float()).half(), torch.matmul, operands, seeds=3)
    assert names(sound, "pass") == ["seed 0: output", "seed 1: output", "seed 2: output"]
    assert len({tensor.measures.golden_rms for tensor in sound.tensors}) == 3
    assert {tensor.measures.golden_dtype for tensor in sound.tensors} == {"float64"}
    faulty = parity.check_function(lambda a, b: a.bfloat16().half() @ b, torch.matmul, operands, seeds=[7, 9])
    assert names(faulty, "fail") == ["seed 7: output", "seed 9: output"]


def test_runs_repeat_and_leave_the_generators_alone():
    before = torch.get_rng_state()
    first, second = (parity.check_function(torch.matmul, torch.matmul, operands).to_json() for _ in range(2))
    assert first == second
    assert torch.equal(before, torch.get_rng_state())


def test_each_run_gets_its_own_inputs_with_their_strides():
    values = torch.linspace(-1, 1, 128).view(8, 16)[1:, ::2]
    kept, strides = values.clone(), []

    def in_place(x, index):
        strides.append(x.stride())
        return x.mul_(2)[index]

    inputs = {"x": values, "index": torch.tensor([0, 3])}
    assert parity.check_function(in_place, in_place, inputs).tensors[0].measures.candidate.rmse == 0
    assert torch.equal(values, kept)
    assert strides[0] == (16, 2)


def test_functions_that_share_an_output_buffer_are_told_apart():
    buffer = np.empty(50, np.float32)
    result = parity.check_function(
        lambda x: np.add(x, 1, out=buffer), lambda x: np.add(x, 2, out=buffer), np.float32(range(50))
    )
    assert result.verdict == "fail"


def test_a_wrong_backward_is_found_only_with_gradients():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, gradient):
            return 2.1 * context.saved_tensors[0] * gradient

    sides = (
        lambda x, y, n: Square.apply(x) + n * y,
        lambda x, y, n: x * x + n * y,
        lambda: (*torch.randn(2, 99).bfloat16(), 2),
    )
    assert parity.check_function(*sides).verdict == "pass"
    result = parity.check_function(*sides, gradients=True)
    assert (names(result, "pass"), names(result, "fail")) == (
        ["output", "gradient of input[1]"],
        ["gradient of input[0]"],
    )


def test_a_gradient_that_the_candidate_lacks_fails():
    result = parity.check_function(lambda x: x.detach().exp(), torch.exp, torch.ones(3), gradients=True)
    assert names(result, "fail") == ["gradient of input"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_fused_attention_and_its_gradients_pass_against_the_plain_formula(dtype):
    def plain(q, k, v):
        future = torch.ones(48, 48, dtype=torch.bool).triu(1)
        return (q @ k.mT / 32**0.5).masked_fill(future, -torch.inf).softmax(-1) @ v

    def fused(*inputs):
        return functional.scaled_dot_product_attention(*inputs, is_causal=True)

    result = parity.check_function(
        fused, plain, lambda: tuple(torch.randn(3, 2, 2, 48, 32).to(dtype)), seeds=3, gradients=True
    )
    assert len(names(result, "pass")) == 12, result


def test_a_module_as_the_reference_is_copied_to_float64():
    layer = torch.nn.Linear(16, 16).half()
    assert parity.check_function(layer, layer, torch.ones(4, 16).half()).tensors[0].measures.golden_dtype == "float64"
    assert layer.weight.dtype == torch.float16


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (np.exp, {"seeds": 2}, "pass a function"),
        (np.exp, {"seeds": 0}, "at least 1"),
        (np.exp, {"gradients": True}, "torch, JAX or Paddle"),
        (lambda x: None, {}, "return no tensor"),
        (np.ones(3), {}, "must be functions"),
    ],
)
def test_misuse_is_refused(function, options, words):
    with pytest.raises(InputError, match=words):
        parity.check_function(function, function, np.ones(3, np.float32), **options)


@pytest.mark.heavy
@pytest.mark.parametrize("framework", ["jax", "paddle"])
def test_gradients_in_other_frameworks(framework):
    library = pytest.importorskip("jax.numpy" if framework == "jax" else framework)
    values = (library.asarray if framework == "jax" else library.to_tensor)(np.linspace(-2, 2, 200, dtype=np.float32))
    sound = parity.check_function(lambda x: library.sin(x) * 2, lambda x: library.sin(x) / 0.5, values, gradients=True)
    assert names(sound, "pass") == ["output", "gradient of input"]
    assert {tensor.measures.golden_dtype for tensor in sound.tensors} == {"float64"}
    faulty = parity.check_function(lambda x: library.sin(x * 1.001), library.sin, values, gradients=True)
    assert len(names(faulty, "fail")) == 2


def test_a_parameter_with_a_default_is_not_the_seed():
    def shapes(maker):
        return [each.measures.shape for each in parity.check_function(np.exp, np.exp, maker, seeds=[1, 2]).tensors]

    assert shapes(lambda size=5: np.ones(size, np.float32)) == [(5,), (5,)]
    assert shapes(functools.partial(np.ones, 5, dtype=np.float32)) == [(5,), (5,)]
    assert shapes(lambda size=5, seed=0: np.ones(size + seed, np.float32)) == [(6,), (7,)]
    assert shapes(lambda number: np.ones(number, np.float32)) == [(1,), (2,)]


@pytest.mark.parametrize("view", [np.s_[:, :8], np.s_[::-1, ::2]])
def test_a_numpy_kernel_gets_the_strides_of_its_input(view):
    values, seen = np.arange(128, dtype=np.float32).reshape(8, 16)[view], []
    assert parity.check_function(lambda x: seen.append(x) or x + 1, lambda x: x + 1, values)
    assert (seen[0].strides, np.shares_memory(seen[0], values)) == (values.strides, False)


def test_a_reference_that_cannot_run_in_float64_is_told_why_it_had_to():
    weight = torch.ones(4, 4)
    with pytest.raises(RuntimeError, match="Pass its weights among the inputs"):
        parity.check_function(lambda x: x @ weight, lambda x: x @ weight, torch.ones(2, 4))


def test_a_failure_on_many_seeds_is_told_in_full_once():
    told = str(parity.check_function(lambda a, b: a @ b + 1, torch.matmul, operands, seeds=25))
    assert told.count("largest ULPs") == 1
    assert "seed 1: output: fail: rms_ratio is" in told
    assert told.endswith("and 4 more")


class Scale(torch.autograd.Function):
    """x * weight, whose backward pass gives the weight a share of its gradient."""

    @staticmethod
    def forward(context, x, weight, share):
        context.save_for_backward(x, weight)
        context.share = share
        return x * weight

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        return gradient * weight, context.share * (gradient * x).sum(0), None


class Scaling(torch.nn.Module):
    def __init__(self, share=1.0, name="weight"):
        super().__init__()
        self.share, self.name = share, name
        self.register_parameter(name, torch.nn.Parameter(torch.linspace(1, 2, 32)))

    def forward(self, x):
        return Scale.apply(x, getattr(self, self.name), self.share)


@pytest.mark.parametrize(
    "make",
    [
        Scaling,
        lambda share: Scaling(share, "gain"),
        lambda share: Scaling(share).forward,
        lambda share: functools.partial(lambda module, x: module(x), Scaling(share)),
    ],
)
def test_the_gradients_of_parameters_are_judged(make):
    def inputs():
        return torch.randn(8, 32)

    sound = parity.check_function(make(1.0), Scaling(), inputs, gradients=True)
    assert names(sound, "pass") == ["output", "gradient of input", "gradient of weight"]
    assert names(parity.check_function(make(0.0), Scaling(), inputs, gradients=True), "fail") == ["gradient of weight"]


def test_a_module_of_whole_number_inputs_has_gradients_too():
    table = torch.nn.Embedding(5, 8)
    result = parity.check_function(table, table, torch.tensor([0, 3, 3]), gradients=True)
    assert names(result, "pass") == ["output", "gradient of weight"]
    assert table.weight.grad is None


def writing(row):
    def step(cache, key):
        cache[row] = key
        return key * 2

    return step


@pytest.mark.parametrize("library", [np, torch])
def test_what_a_function_writes_in_place_is_judged(library):
    cache, key = library.zeros((8, 16), dtype=library.float32), library.ones(16, dtype=library.float32)
    assert names(parity.check_function(writing(3), writing(3), (cache, key)), "pass") == [
        "output",
        "input[0] after the call",
    ]
    assert names(parity.check_function(writing(4), writing(3), (cache, key)), "fail") == ["input[0] after the call"]
    assert not parity.check_function(writing(4), lambda cache, key: key * 2, (cache, key))
    for inputs, exclude in [
        ((cache, key), "input[0]"),
        ((cache, key), "cache"),
        ({"cache": cache, "key": key}, "cache"),
    ]:
        result = parity.check_function(writing(4), writing(3), inputs, exclude=exclude)
        assert (result.verdict, result.warnings) == ("pass", ())
    assert not parity.check_function(writing(4), writing(3), (cache, key), exclude="key")


def test_a_module_s_buffers_are_judged_and_put_back():
    reference, x = torch.nn.BatchNorm1d(32), torch.linspace(0, 3, 256).view(8, 32)
    assert parity.check_function(reference, reference, x)
    failed = names(parity.check_function(torch.nn.BatchNorm1d(32, momentum=0.9), reference, x), "fail")
    assert failed == ["buffer running_mean after the call", "buffer running_var after the call"]
    assert (reference.num_batches_tracked, reference.running_mean.any()) == (0, False)


def in_half(x, weight):
    return functional.conv1d(x.half().to(x.dtype), weight.half().to(x.dtype))


def as_cudnn(x, weight):
    """A convolution that keeps TF32's ten bits of its float32 inputs while that is allowed."""
    allowed = torch.backends.cudnn.allow_tf32 and torch.backends.cudnn.conv.fp32_precision == "tf32"
    return (in_half if allowed and x.dtype == torch.float32 else functional.conv1d)(x, weight)


def test_tf32_in_the_baseline_does_not_hide_a_candidate_in_16_bits():
    def inputs():
        return torch.randn(2, 8, 64), torch.randn(8, 8, 3)

    assert parity.check_function(functional.conv1d, as_cudnn, inputs).verdict == "pass"
    assert parity.check_function(in_half, as_cudnn, inputs).verdict == "fail"
    assert (torch.backends.cudnn.allow_tf32, torch.backends.cudnn.conv.fp32_precision) == (True, "tf32")


def test_autocast_applies_to_the_baseline_only_if_the_result_has_16_bits():
    def inputs():
        return torch.randn(16, 32), torch.randn(32, 16)

    def widened(a, b):
        return (a @ b).to(a.dtype)

    with torch.autocast("cpu", torch.bfloat16):
        assert parity.check_function(torch.matmul, torch.matmul, inputs).verdict == "pass"
        assert parity.check_function(widened, widened, inputs).verdict == "fail"


def test_layers_runs_its_golden_and_a_float32_baseline_without_autocast():
    model, x = torch.nn.Sequential(torch.nn.Linear(32, 32)), torch.linspace(-1, 1, 256).view(8, 32)
    with torch.autocast("cpu", torch.bfloat16):
        assert parity.layers(model, baseline=model, golden=model, inputs=x).culprit == "0"


def test_an_output_that_only_one_side_has_is_not_in_the_gradients():
    def reference(x):
        return x.exp(), x.sin()

    inputs, options = torch.linspace(-1, 1, 64), {"gradients": True, "exclude": "output[1]"}
    sound = parity.check_function(lambda x: (x.exp(), None), reference, inputs, **options)
    assert names(sound, "pass") == ["output[0]", "gradient of input"]
    faulty = parity.check_function(lambda x: (x.exp() + x - x.detach(), None), reference, inputs, **options)
    assert "gradient of input" in names(faulty, "fail")


def test_gradients_that_were_asked_for_and_never_made_are_no_pass():
    with torch.inference_mode(), pytest.raises(InputError, match="no gradient to judge"):
        parity.check_function(torch.exp, torch.exp, torch.ones(3), gradients=True)


def test_no_gradient_is_the_same_as_one_of_zeros():
    inputs = tuple(torch.linspace(-1, 1, 64).view(2, 32))
    assert parity.check_function(lambda x, y: x * y.detach().sign(), lambda x, y: x * y.sign(), inputs, gradients=True)


def test_an_array_that_is_passed_twice_is_one_array_with_two_gradients():
    def wrong_if_aliased(x, out):
        return out.zero_().add_(x)

    x = torch.linspace(1, 2, 32)
    assert parity.check_function(wrong_if_aliased, lambda x, out: out.copy_(x), (x, x.clone()))
    assert not parity.check_function(wrong_if_aliased, lambda x, out: out.copy_(x), (x, x))
    swapped = parity.check_function(lambda a, b: 2 * a + b, lambda a, b: a + 2 * b, (x, x), gradients=True)
    assert names(swapped, "fail") == ["gradient of input[0]", "gradient of input[1]"]


def test_each_run_gets_its_own_copy_of_an_object():
    def noisy(x, random):
        return x + random.integers(9, size=len(x)).astype(x.dtype)

    assert parity.check_function(noisy, noisy, (np.ones(50, np.float32), np.random.default_rng(0)))


def test_a_conjugated_view_keeps_its_values():
    x, seen = torch.tensor([[1 + 2j, 3j], [4 - 1j, 5j]]).mH, []
    result = parity.check_function(lambda x: seen.append(x) or x + 1, lambda x: x + 1, x)
    assert (torch.equal(seen[0], x), names(result, "pass")) == (True, ["output"])


def test_a_module_s_method_as_the_reference_is_copied_to_float64():
    layer = torch.nn.Linear(8, 8)
    assert parity.check_function(layer, layer.forward, functools.partial(torch.randn, 4, 8))
    assert layer.weight.dtype == torch.float32


def test_an_extra_output_does_not_put_a_float32_baseline_under_autocast():
    def widened(a):
        return {"product": (a @ a).to(a.dtype)}

    with torch.autocast("cpu", torch.bfloat16):
        result = parity.check_function(
            lambda a: {**widened(a), "a": a}, widened, lambda: torch.randn(32, 32), exclude="a"
        )
    assert names(result, "fail") == ["product"]


def test_the_arrays_inside_an_object_are_judged_after_the_call():
    class Layer:
        def __init__(self, owner):
            self.keys, self.owner = torch.zeros(8, 4), owner

    class Cache:
        def __init__(self):
            self.layers = [Layer(self)]

    def writing(row):
        def step(cache, key):
            cache.layers[0].keys[row] = key / 3
            return key * 2

        return step

    inputs = (Cache(), torch.arange(1.0, 5))
    wrong = parity.check_function(writing(4), writing(3), inputs)
    assert names(wrong, "fail") == ["input[0].layers[0].keys after the call"]
    assert {tensor.measures.golden_dtype for tensor in wrong.tensors} == {"float64"}
    assert parity.check_function(writing(3), writing(3), inputs)
    assert parity.check_function(writing(4), writing(3), inputs, exclude="cache")
    assert not inputs[0].layers[0].keys.any()


def test_an_input_is_excluded_by_the_candidates_name_for_it():
    inputs = (torch.linspace(-1, 1, 50),)
    assert not parity.check_function(lambda x: x.relu_(), torch.relu, inputs)
    assert parity.check_function(lambda x: x.relu_(), torch.relu, inputs, exclude="x")


def test_the_gradient_of_a_trainable_tensor_inside_an_object_is_judged():
    def reference(holder, x):
        return holder.scale * x

    inputs = (types.SimpleNamespace(scale=torch.full((8,), 2.0, requires_grad=True)), torch.arange(8.0))
    assert parity.check_function(reference, reference, inputs, gradients=True)
    frozen = parity.check_function(lambda holder, x: holder.scale.detach() * x, reference, inputs, gradients=True)
    assert names(frozen, "fail") == ["gradient of parameter[0]"]
